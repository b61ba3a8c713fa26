"""Fitting a state-space model to its free-running error: multiple shooting by Levenberg-Marquardt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.flowmap.models.state_space import lanes
from dynamend.flowmap.models.state_space.dynamics import Dynamics
from dynamend.flowmap.models.state_space.record import Record
from dynamend.numerics.gauss_newton import damped_steps, levenberg_marquardt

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
    record, starts = fit.record, _safe_starts(fit, length)
    shooting = _Shooting(fit, starts)
    start = np.concatenate([fit.dynamics.weights, fit.states[starts].ravel()])
    damping = float(np.clip(0.1 * np.mean(fit.errors**2), 1e-9, 1e-2))
    with np.errstate(all="ignore"):
        point, _ = levenberg_marquardt(shooting.cost, shooting.linearise, start, iterations, damping, 5e-4)
        path = shooting.path(point)
    dynamics, rows = fit.dynamics.with_weights(point[: shooting.size]), slice(len(record))
    return replace(
        fit,
        dynamics=dynamics,
        states=path.states[rows],
        errors=path.errors[rows],
        starts=starts,
        length=LANE if length > record.age.max() else length,
        work=fit.work + shooting.work,
    )


def amplification(fit: Fit, length: int) -> float:
    """How much a small error in a segment's start has typically grown by the segment's end."""
    starts = every(fit.record, length)
    nudge = 1e-7 * np.random.default_rng(0).normal(size=fit.states.shape[1])
    gaps = _path(fit, starts, nudge).states - _path(fit, starts).states
    return float(np.median(_segment_peaks(gaps, starts)) / np.abs(nudge).max())


def every(record: Record, length: int) -> Bools:
    """The starts of segments of `length` rows."""
    return np.minimum(record.age, np.arange(len(record)) % LANE) % length == 0


def _safe_starts(fit: Fit, length: int) -> Bools:
    """Where a longer segment would go astray, and swamp all the others, the present ones stay."""
    starts = every(fit.record, length)
    if not (fit.starts & ~starts).any():
        return starts
    peaks = _segment_peaks(_path(fit, starts).errors, starts)
    astray = peaks > max(1, 3 * np.abs(fit.errors).max(), np.quantile(peaks, 0.8))
    return starts | (fit.starts & (astray | (peaks > _DIVERGED)))


def _path(fit: Fit, starts: Bools, nudge: Floats | float = 0.0) -> _Path:
    point = np.concatenate([fit.dynamics.weights, (fit.states[starts] + nudge).ravel()])
    path, rows = _Shooting(fit, starts).path(point), slice(len(starts))
    return _Path(path.states[rows], path.errors[rows], path.counted[rows])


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


class _Shooting:
    """The unknowns are the weights, then each segment's start."""

    def __init__(self, fit: Fit, starts: Bools) -> None:
        record = fit.record
        padding = (0, -len(record) % LANE)
        self.arrays, self.scaling = fit.dynamics.arrays, record.scaling
        self.size, self.order = len(fit.stiffness), fit.states.shape[1]
        self.inputs = np.pad(record.inputs, (padding, (0, 0)))
        self.outputs = np.pad(record.outputs, (padding, (0, 0)), constant_values=np.nan)
        self.starts = np.pad(starts, padding)
        self.lanes = [
            (slice(first, first + LANE), np.array(min(len(record) - first, LANE)))
            for first in range(0, len(record), LANE)
        ]
        self.decay = fit.decay * fit.stiffness
        self.work = 0.0
        self._latest: tuple[Floats, _Path] | None = None

    def path(self, point: Floats) -> _Path:
        if self._latest is None or self._latest[0] is not point:
            weights, resets = point[: self.size], np.zeros((len(self.starts), self.order))
            resets[self.starts] = point[self.size :].reshape(-1, self.order)
            along = (resets, self.starts, self.inputs)
            both = np.vstack(
                [
                    lanes.run(self.arrays, weights, *(a[lane] for a in along), rows)
                    for lane, rows in self.lanes
                ]
            )
            predicted = both[:, self.order :]
            counted = self.scaling.informative(predicted, self.outputs)
            errors = np.where(counted, predicted - self.outputs, 0)
            self._latest = point, _Path(both[:, : self.order], errors, counted)
        return self._latest[1]

    def cost(self, point: Floats) -> float:
        return float((self.path(point).errors ** 2).sum() + self.decay @ point[: self.size] ** 2)

    def linearise(self, point: Floats) -> Callable[[float], Floats]:
        self.work += iteration_work(len(self.starts), self.order, self.outputs.shape[1], self.size)
        weights, path = point[: self.size], self.path(point)
        normal, gradient = np.diag(self.decay), self.decay * weights
        couplings, pulls = [], []
        for lane, rows in self.lanes:
            along = (path.states, self.starts, self.inputs, path.counted)
            errors = path.errors[lane][:rows].ravel()
            slopes = lanes.slopes(self.arrays, weights, *(a[lane] for a in along), rows)[: len(errors)]
            normal += (slopes.T @ slopes)[: self.size, : self.size]
            gradient += (errors @ slopes)[: self.size]
            edges = np.append(np.flatnonzero(self.starts[lane]), LANE) * self.outputs.shape[1]
            for first, end in pairwise(edges):
                own = slopes[first:end, self.size :].T
                couplings.append(own @ slopes[first:end])
                pulls.append(own @ errors[first:end])
        return _without_starts(
            normal, gradient, np.array(couplings), np.array(pulls), int(path.counted.sum())
        )


def _without_starts(
    normal: Floats, gradient: Floats, couplings: Floats, pulls: Floats, readings: int
) -> Callable[[float], Floats]:
    """Damped steps, with each segment's start eliminated (a Schur complement).

    `couplings` (segment, order, weight + order) and `pulls` (segment, order) are the starts' rows of the
    normal matrix and of the gradient.
    """
    size, (segments, order) = len(gradient), pulls.shape
    shared, own = couplings[..., :size], couplings[..., size:]
    flat = shared.reshape(-1, size)

    def step(damping: float) -> Floats:
        floor = 0.1 * damping * readings / segments + 1e-13 * np.trace(own, axis1=1, axis2=2)[:, None, None]
        inverse = np.linalg.inv(own + (floor + 1e-12) * np.eye(order))
        follow, settle = (inverse @ shared).reshape(-1, size), (inverse @ pulls[..., None]).ravel()
        scale = np.full(size, float(max(readings, 1)))
        move = damped_steps(normal - flat.T @ follow, gradient - settle @ flat, scale)(damping)
        return np.concatenate([move, -settle - follow @ move])

    return step
