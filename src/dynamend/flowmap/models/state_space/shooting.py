"""A state-space model as a problem of multiple shooting: its segments, paths and their derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.flowmap.models.state_space import lanes
from dynamend.flowmap.models.state_space.dynamics import Dynamics
from dynamend.flowmap.models.state_space.record import Record
from dynamend.flowmap.shooting.solver import GaussNewton, Products, solved

LANE = 1024  # rows in one compiled call, and so the longest segment
_SLOW_ROWS = 32
_DIVERGED = 20  # standard deviations
_STRONGEST_DECAY = 0.3


@dataclass(frozen=True)
class Fit:
    """A model with its states (row, order) and errors (row, output) along a record.

    Segments begin at `starts`, normally every `length` rows. `stiffness` scales each weight's decay.
    `work` is the effort so far, in nominal seconds.
    """

    record: Record
    dynamics: Dynamics
    stiffness: Floats
    states: Floats
    errors: Floats
    starts: Bools
    length: int = 0
    work: float = 0.0

    @property
    def chaotic(self) -> bool:
        """Whether the segments are shorter than they could be, as they stay when errors grow along them."""
        return self.length < LANE

    @property
    def decay(self) -> float:
        """A unit prior on the weights against the error's power at low frequencies.

        Errors that persist count as fewer readings, so short smooth records get the strongest decay.
        """
        whole = self.errors[: len(self.errors) // _SLOW_ROWS * _SLOW_ROWS]
        sums = whole.reshape(-1, _SLOW_ROWS, whole.shape[1]).sum(axis=1)
        power = max(np.mean(self.errors**2), (sums**2).sum() / max(whole.size, 1))
        return float(np.clip(2 * power, 1e-12, _STRONGEST_DECAY))


def refined(fit: Fit, length: int, iterations: int) -> Fit:
    """Improve the weights and the start of each segment of `length` rows."""
    starts = _safe_starts(fit, length)
    damping = float(np.clip(0.1 * np.mean(fit.errors**2), 1e-9, 1e-2))
    with np.errstate(all="ignore"):
        shot = solved(_Shot.of(fit, starts), iterations, damping, 5e-4)
        path = shot.path
    return replace(
        fit,
        dynamics=fit.dynamics.with_weights(shot.weights),
        states=path.states,
        errors=path.errors,
        starts=starts,
        length=LANE if length > fit.record.age.max() else length,
        work=fit.work + sum(shot.work),
    )


def amplification(fit: Fit, length: int) -> float:
    """How much a small error in a segment's start has typically grown by the segment's end."""
    starts = every(fit.record, length)
    nudge = 1e-7 * np.random.default_rng(0).normal(size=fit.states.shape[1])
    shot = _Shot.of(fit, starts)
    gaps = shot.moved(0 * shot.weights, nudge).path.states - shot.path.states
    return float(np.median(_segment_peaks(gaps, starts)) / np.abs(nudge).max())


def every(record: Record, length: int) -> Bools:
    """The starts of segments of `length` rows."""
    return np.minimum(record.age, np.arange(len(record)) % LANE) % length == 0


def _safe_starts(fit: Fit, length: int) -> Bools:
    """Where a longer segment would go astray, and swamp all the others, the present ones stay."""
    starts = every(fit.record, length)
    if not (fit.starts & ~starts).any():
        return starts
    peaks = _segment_peaks(_Shot.of(fit, starts).path.errors, starts)
    astray = peaks > max(1, 3 * np.abs(fit.errors).max(), np.quantile(peaks, 0.8))
    return starts | (fit.starts & (astray | (peaks > _DIVERGED)))


def _segment_peaks(values: Floats, starts: Bools) -> Floats:
    """For each row, the largest size of the (row, column) values in its segment."""
    return np.maximum.reduceat(np.abs(values).max(axis=1), np.flatnonzero(starts))[np.cumsum(starts) - 1]


def iteration_work(rows: int, order: int, outputs: int, weights: int) -> float:
    """Nominal seconds: a measure of effort that is the same on every machine."""
    return -(-rows // LANE) * (2e-3 + 6e-6 * (order + outputs) * weights + 4e-8 * outputs * weights**2)


class _Path(NamedTuple):
    states: Floats
    errors: Floats
    counted: Bools


@dataclass(frozen=True, eq=False)
class _Shot:
    """A fit with other `weights`, whose segments set out from `origins` at the rows that are `starts`.

    `work` lists the effort of each linearisation since the first shot.
    """

    fit: Fit
    starts: Bools
    decay: Floats
    weights: Floats
    origins: Floats
    work: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, fit: Fit, starts: Bools) -> _Shot:
        return cls(fit, starts, fit.decay * fit.stiffness, fit.dynamics.weights, fit.states[starts])

    def moved(self, parameters: Floats, starts: Floats) -> _Shot:
        return replace(self, weights=self.weights + parameters, origins=self.origins + starts)

    @cached_property
    def path(self) -> _Path:
        record, resets = self.fit.record, np.zeros_like(self.fit.states)
        resets[self.starts] = self.origins
        both = np.vstack(
            [
                lanes.run(self.fit.dynamics.arrays, self.weights, *lane)
                for lane in _in_lanes(resets, self.starts, record.inputs)
            ]
        )
        states, predicted = np.split(both[: len(record)], [resets.shape[1]], axis=1)
        counted = record.scaling.informative(predicted, record.outputs)
        return _Path(states, np.where(counted, predicted - record.outputs, 0), counted)

    @property
    def cost(self) -> float:
        return float((self.path.errors**2).sum() + self.decay @ self.weights**2)

    @property
    def linearised(self) -> GaussNewton:
        (states, errors, counted), size = self.path, len(self.weights)
        order, outputs = states.shape[1], errors.shape[1]
        self.work.append(iteration_work(len(states), order, outputs, size))
        shared, own = np.zeros((1 + size, 1 + size)), []
        for number, lane in enumerate(_in_lanes(states, self.starts, self.fit.record.inputs, counted)):
            rows = slice(number * LANE, (number + 1) * LANE)
            residuals = errors[rows].ravel()
            slopes = lanes.slopes(self.fit.dynamics.arrays, self.weights, *lane)[: len(residuals)]
            shared[1:, 1:] += (slopes.T @ slopes)[:size, :size]
            shared[0] += np.r_[residuals @ residuals, (residuals @ slopes)[:size]]
            for first, end in pairwise([*outputs * np.flatnonzero(self.starts[rows]), len(residuals)]):
                along = slopes[first:end, size:].T
                coupling = along @ slopes[first:end]
                own.append(
                    np.column_stack([coupling[:, size:], along @ residuals[first:end], coupling[:, :size]])
                )
        shared[1:, 0] = shared[0, 1:]
        return GaussNewton(
            Products(shared, np.array(own)),
            self.weights,
            self.decay,
            np.full(order, 1e-12),
            float(max(counted.sum(), 1)),
        )


def _in_lanes(*arrays: Any) -> Iterator[tuple[Any, ...]]:
    """For each lane, its rows of the arrays, padded with zeros; and last, how many rows are real."""
    for first in range(0, len(arrays[0]), LANE):
        rows = min(len(arrays[0]) - first, LANE)
        parts = [array[first : first + rows] for array in arrays]
        if rows < LANE:
            parts = [np.concatenate([p, np.zeros((LANE - rows, *p.shape[1:]), p.dtype)]) for p in parts]
        yield (*parts, np.array(rows))
