"""Pairs of rows a fixed number of steps apart, and the noise that one-step errors reveal."""

from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.stepper import HISTORY_ROWS, Drive, History

_NOISE_PAIRS, _LEAST_CHOICE = 5000, 50_000
_FACTORS = (0.1, 0.3, 1, 3)  # of a first estimate of the process noise
_FEWEST_HISTORIES, _HISTORIES, _FILTER_WORK = 6, 32, 50_000  # the last is histories × states³


@dataclass(frozen=True)
class Pairs:
    """`rows` are the stacked rows of `data` that the pairs start at."""

    data: Trajectories
    rows: Ints
    lag: int = 1

    @classmethod
    def of(cls, data: Trajectories, most: int, lag: int = 1, span: int = 1) -> Pairs:
        """Up to `most` pairs. Each is followed by `span - 1` more that are complete too.

        When some must go, those from crowded parts of the state space go first.
        """
        complete = data.complete
        rows = np.flatnonzero(complete & (data.rows_left >= span * lag))
        for ahead in range(1, span + 1):
            rows = rows[complete[rows + ahead * lag]]
        return cls(data, rows[spread_out(data, rows, most)], lag)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def before(self) -> Floats:
        return self.data.states[self.rows]

    @property
    def after(self) -> Floats:
        return self.data.states[self.rows + self.lag]

    @property
    def drive(self) -> Drive:
        return drive_between(self.data, self.rows, self.rows + self.lag)

    def misses(self, stepper: Observed) -> Floats:
        with np.errstate(all="ignore"):
            return stepper.step(self.before, self.drive) - self.after


def drive_between(data: Trajectories, rows: Ints, later: Ints) -> Drive:
    times = data.times[rows, None]
    lengths = data.times[later, None] - times
    # A difference of two times carries their round-off, which the step itself does not have.
    exact = np.round(lengths / data.schema.dt) * data.schema.dt
    return Drive(
        data.inputs[rows],
        data.inputs[later],
        times,
        np.where(np.abs(lengths - exact) < 1e-9 * exact, exact, lengths),
    )


def spread_out(data: Trajectories, rows: Ints, most: int) -> Ints:
    """Up to `most` positions in `rows`, drawn so that rarely visited states, such as transients, are kept."""
    if len(rows) <= most:
        return np.arange(len(rows))
    if (stride := len(rows) // max(10 * most, _LEAST_CHOICE)) > 1:
        return stride * spread_out(data, rows[::stride], most)
    states = np.nan_to_num((data.schema.wrapped(data.states[rows]) - data.mean) / data.spread)
    rng = np.random.default_rng(0)
    cells = np.floor(2 * states) @ rng.normal(size=states.shape[1:])
    _, cell, crowd = np.unique(cells, return_inverse=True, return_counts=True)
    return np.sort(np.argpartition(rng.exponential(size=len(rows)) * crowd[cell] ** 0.7, most)[:most])


def stepper_for[S: Observed](kind: type[S], law: object, data: Trajectories, **options: float) -> S:
    none = np.zeros_like(data.spread)
    return kind(law, data.schema.bounds, data.mean, data.spread, none, none, **options)


def with_likeliest_process_noise[S: Observed](stepper: S, data: Trajectories) -> S:
    """With the multiple of its `process_noise` under which the filter finds the data likeliest."""
    length = min(HISTORY_ROWS, max(map(len, data.runs)))
    firsts = np.flatnonzero(data.rows_left >= length - 1)
    affordable = max(_FILTER_WORK // len(data.spread) ** 3, _FEWEST_HISTORIES)
    count = min(_HISTORIES, affordable, -(-len(data) // length))
    firsts = firsts[np.linspace(0, len(firsts) - 1, count).round().astype(int)]
    rows = np.tile(firsts, len(_FACTORS))[:, None] + np.arange(length)
    history = History(data.times[rows], data.states[rows], data.inputs[rows])
    with np.errstate(all="ignore"):
        likelihood = stepper.tracked(history, np.outer(np.repeat(_FACTORS, count), stepper.process_noise))[1]
    factor = _FACTORS[likelihood.reshape(-1, count).sum(axis=1).argmax()]
    return replace(stepper, process_noise=factor * stepper.process_noise)


def with_error_levels[S: Observed](stepper: S, data: Trajectories) -> S:
    """Measurement noise makes one-step errors undo each other; the model's own error does not."""
    pairs = Pairs.of(data, _NOISE_PAIRS, span=2)
    if len(pairs) < 5:
        return stepper
    misses = (each.misses(stepper) for each in (pairs, replace(pairs, rows=pairs.rows + 1)))
    noise, process_noise = error_levels(data.spread, *misses)
    return replace(stepper, noise=noise, process_noise=process_noise, worst_miss=worst_miss(stepper, data))


def error_levels(spread: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """The noise and the process noise, from the misses of some steps and of those that follow them."""
    first, second = (np.clip(np.nan_to_num(m, nan=np.inf), -3 * spread, 3 * spread) for m in (first, second))
    variance = (first**2 + second**2).mean(axis=0) / 2
    noise = np.clip(-(first * second).mean(axis=0), 0, variance / 2) * (variance > (1e-11 * spread) ** 2)
    return np.sqrt(noise), np.sqrt(np.maximum(variance - 2 * noise, 0.01 * variance))


def worst_miss(stepper: Observed, data: Trajectories) -> Floats | None:
    """Each state's largest error of one step that is the model's own.

    A step that the model gets wrong also spoils the double steps that begin or end with it. A spike in the
    data spares one of these three.
    """
    pairs = Pairs.of(data, _NOISE_PAIRS, span=3)
    if not len(pairs):
        return None
    first, second, third = (replace(pairs, rows=pairs.rows + k) for k in range(3))
    with np.errstate(all="ignore"):
        alone = stepper.step(second.before, second.drive)
        ending = stepper.step(stepper.step(first.before, first.drive), second.drive)
        misses = alone - second.after, ending - second.after, stepper.step(alone, third.drive) - third.after
    return np.nan_to_num(np.fmin.reduce(np.abs(misses))).max(axis=0)
