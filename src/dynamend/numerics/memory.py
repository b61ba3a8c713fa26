"""Causal exponential filters on elapsed time, whose state carries from one block to the next."""

from dataclasses import field

import numpy as np

from dynamend.arrays import Floats
from dynamend.store.schema import storable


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
        for row, share in zip(result, kept.astype(values.dtype), strict=True):
            row += share * state
            state = row
        self.held[name] = (np.array(times[-1]), values[-1].copy(), state.copy())
        return result
