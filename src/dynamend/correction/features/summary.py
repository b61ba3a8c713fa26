"""What a corrector knows of one input field: its usual values, its range and its leading patterns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import spans, usual_step
from dynamend.core.passes import each_block
from dynamend.core.sites import Sites
from dynamend.core.wrapping import with_detected_periods
from dynamend.numerics.memory import Memory
from dynamend.numerics.pod import pod
from dynamend.store.schema import storable

_SAMPLE_VALUES = 2**24
_FEWEST_FRAMES = 24
_MOST_MODES = 32
_WEAKEST_MODE = 1e-3
_ROUND_OFF = 1e-12


@storable("field summary")
class FieldSummary:
    """Statistics over the observed period. An anomaly is (value - the site's `mean`) / `scale`.

    `low` and `high` bound the anomalies seen at any site. The `modes` are orthonormal, and `strengths` are the
    root mean squares of their coefficients. `wet` sites had a value. A static source has no modes.
    """

    name: str
    sites: Sites
    wet: Bools
    mean: Floats
    centre: float
    scale: float
    low: float
    high: float
    modes: Floats
    strengths: Floats
    persistence: float

    @property
    def static(self) -> bool:
        return not len(self.strengths)

    @property
    def level(self) -> Floats:
        """Each site's mean, on the anomalies' scale."""
        return (self.mean - self.centre) / self.scale

    def anomalies(self, times: Floats, values: Floats, memory: Memory) -> Floats:
        """With gaps filled: the last frame, fading, moved as the sites that do have a value suggest."""
        anomalies = values - self.mean
        anomalies /= self.scale
        anomalies[:, ~self.wet] = 0
        missing = ~np.isfinite(anomalies)
        last_time, last = memory.held.get(f"frame {self.name}", (-np.inf, np.zeros(len(self.wet))))
        kept = np.exp(-np.diff(times, prepend=last_time) / (4 * self.persistence))
        gains: dict[bytes, tuple[Ints, Floats]] = {}
        for row in np.flatnonzero(missing.any(axis=1)).tolist():
            frame, guess = anomalies[row], kept[row] * (anomalies[row - 1] if row else last)
            if (key := missing[row].tobytes()) not in gains:
                gains = gains if len(gains) * self.modes.size < _SAMPLE_VALUES // 4 else {}
                empty = np.flatnonzero(missing[row])
                gains[key] = empty, self.modes[empty] @ self._gain(empty)
            gaps, gain = gains[key]
            frame[gaps] = guess[gaps]
            frame[gaps] += gain.dot((frame - guess).dot(self.modes))
        memory.held[f"frame {self.name}"] = (np.array(times[-1]), anomalies[-1].copy())
        return anomalies

    def _gain(self, gaps: Ints) -> Floats:
        noise = 0.01 * (self.strengths**2).sum() / self.wet.sum()
        seen = np.eye(len(self.strengths)) - self.modes[gaps].T @ self.modes[gaps]
        return np.linalg.inv(seen + np.diag(noise / self.strengths**2))


def summarise(field: Field, first: int, stop: int, noise: float = 0.0) -> FieldSummary | None:
    """From frames `first` to `stop`, in one pass. None if the field is constant, to round-off.

    Values on both sides of zero are round-off if their spread is below `noise`.
    """
    times = np.zeros(1) if field.times is None else field.times[first:stop]
    first, width = first * (field.times is not None), len(field.sites)
    chosen = np.zeros(len(times), bool)
    chosen[
        np.random.default_rng(0).permutation(len(times))[: max(_SAMPLE_VALUES // width, _FEWEST_FRAMES)]
    ] = True
    count, total, changes = np.zeros(width), np.zeros(width), np.zeros(2)
    lowest, highest, sample = np.full(width, np.nan), np.full(width, np.nan), np.empty((chosen.sum(), width))
    blocks = [(first + start, chosen[start:end], start > 0) for start, end in spans(len(times), width)]
    done = 0
    for part in each_block(_summed, field, blocks):
        count, total, changes = count + part.known, total + part.total, changes + part.changes
        lowest, highest = np.fmin(lowest, part.lowest), np.fmax(highest, part.highest)
        sample[done : done + len(part.sample)], done = part.sample, done + len(part.sample)
    wet = count > 0
    if not wet.any() or np.nanmax(highest) - np.nanmin(lowest) <= _ROUND_OFF * np.nanmax(np.abs(highest)):
        return None
    centre = total.sum() / count.sum()
    mean = np.where(wet, total / np.maximum(count, 1), centre)
    sample -= mean
    known = np.isfinite(sample)
    variance = np.square(sample).sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    varies = bool((highest > lowest).any()) and variance.any()
    scale = np.sqrt(variance[wet].mean() + mean[wet].var())
    if scale < noise and np.nanmin(lowest) < 0 < np.nanmax(highest):
        return None
    roughness = changes[0] / max(changes[1], 1) / (2 * variance[wet].mean()) if varies else 1.0
    source = FieldSummary(
        name=field.name,
        sites=with_detected_periods(field.sites, sample[:256]) if varies else field.sites,
        wet=wet,
        mean=mean,
        centre=float(centre),
        scale=float(scale),
        low=float(np.nanmin(lowest - mean) / scale),
        high=float(np.nanmax(highest - mean) / scale),
        modes=np.zeros((width, 0)),
        strengths=np.zeros(0),
        persistence=usual_step(times) * float(np.clip(1 / np.sqrt(2 * roughness + 1e-12), 1, 100)),
    )
    if not varies:
        return source
    sample += mean
    for _ in range(1 if known[:, wet].all() else 2):  # the first modes fill the gaps better for the second
        source = _with_modes(source, source.anomalies(times[chosen], sample, Memory()))
    return source


class _Sums(NamedTuple):
    """Of one block. `changes` are the sum and the number of squared steps from frame to frame, at some sites."""

    known: Ints
    total: Floats
    lowest: Floats
    highest: Floats
    changes: Floats
    sample: Floats


def _summed(field: Field, start: int, chosen: Bools, follows: bool) -> _Sums:
    frames = field.read(start - follows, start + len(chosen))
    known = np.isfinite(frames)
    frames = frames if known.all() else np.where(known, frames, np.nan)
    squares = np.diff(frames[:, :: 1 + frames.shape[1] // 2000], axis=0) ** 2
    block, known = frames[follows:], known[follows:]
    changes = np.array([np.nansum(squares), np.isfinite(squares).sum()], float)
    ends: tuple[Floats, Floats] = np.fmin.reduce(block), np.fmax.reduce(block)
    return _Sums(known.sum(axis=0), block.sum(axis=0, where=known), *ends, changes, block[chosen])


def _with_modes(source: FieldSummary, anomalies: Floats) -> FieldSummary:
    rank = int(np.clip(_SAMPLE_VALUES // 2 // anomalies.shape[1], 4, _MOST_MODES))
    modes, singular = pod(lambda: [anomalies], anomalies.shape[1], rank)
    strong = singular > _WEAKEST_MODE * singular[0]
    return replace(source, modes=modes[:, strong], strengths=singular[strong] / np.sqrt(len(anomalies)))
