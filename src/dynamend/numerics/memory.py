"""Causal exponential filters on elapsed time, whose state carries from one block to the next."""

from dataclasses import field
from math import isqrt

import numpy as np

from dynamend.arrays import Floats
from dynamend.store.schema import storable

_NARROW = 64  # values in a row


@storable("filter memory")
class Memory:
    """What a pass over a record carries along, by name. A block may begin with the frame that ended the last."""

    held: dict[str, tuple[Floats, ...]] = field(default_factory=dict)
    parts: dict[str, Memory] = field(default_factory=dict)

    def copy(self) -> Memory:
        """Held arrays are replaced and never changed, so the copy shares them."""
        return Memory(dict(self.held), {name: part.copy() for name, part in self.parts.items()})

    def part(self, name: str) -> Memory:
        """A memory inside this one, whose names cannot clash with those of other parts."""
        return self.parts.setdefault(name, Memory())

    def smooth(self, name: str, times: Floats, values: Floats, spans: Floats, persistence: float) -> Floats:
        """(time, series) of zero mean to (time, span, series): the solution of span · dy/dt = x - y.

        Exact for series that are linear between frames. Before the first frame, and inside long gaps, a
        series is taken to fall back to zero over its `persistence`.
        """
        spans = spans[:, None]
        start = (np.array(-np.inf), values[0], np.zeros((len(spans), values.shape[1]), values.dtype))
        last_time, last_value, state = self.held.get(name, start)
        elapsed = np.diff(times, prepend=last_time)[:, None, None]
        kept = np.exp(-elapsed / spans)
        with np.errstate(invalid="ignore"):
            mean_kept = np.where(elapsed > 0, -np.expm1(-elapsed / spans) * spans / elapsed, 1.0)
        new, old = 1 - mean_kept, mean_kept - kept
        gap = elapsed > 8 * persistence
        new = np.where(gap, (1 - kept) * persistence / (persistence + spans), new)
        old = np.where(gap, kept * np.minimum(persistence / spans, 1 - kept), old)
        result = new.astype(values.dtype) * values[:, None]
        result[0] += old[0] * last_value
        result[1:] += old[1:].astype(values.dtype) * values[:-1, None]
        _accumulate(result, kept.astype(values.dtype), state)
        self.held[name] = (np.array(times[-1]), values[-1].copy(), result[-1].copy())
        return result


def _accumulate(rows: Floats, kept: Floats, state: Floats) -> None:
    """rows[t] += kept[t] · rows[t - 1], in place, from `state`.

    A long, narrow record is cut into stretches that are summed side by side, which spares most of the loop.
    """
    length = isqrt(len(rows)) if rows[0].size < _NARROW else 0
    whole = length * (len(rows) // length) if length > 3 else 0
    if whole:
        stretches, shares = (
            each[:whole].reshape(whole // length, length, *each.shape[1:]) for each in (rows, kept)
        )
        for step in range(1, length):
            stretches[:, step] += shares[:, step] * stretches[:, step - 1]
        for stretch, share in zip(stretches, shares.cumprod(axis=1), strict=True):
            stretch += share * state
            state = stretch[-1]
    for row, share in zip(rows[whole:], kept[whole:], strict=True):
        row += share * state
        state = row
