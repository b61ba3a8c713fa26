"""Setting data aside, and free-running forecasts on it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy

from dynamend.arrays import Floats, Ints
from dynamend.core.gridded import GriddedTrajectories, columns
from dynamend.core.trajectories import Run, Trajectories
from dynamend.core.windows import RUNS_TO_HOLD_WHOLE
from dynamend.errors import InputError
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.stepper import HISTORY_ROWS, History, Stepper

_SHARE = 0.15  # for validation, and again for the test
_FOLDS, _FOLD_WINDOWS, _FOLD_STEPS = 3, 24, 200
_FEWEST_ROWS = 20
_FIELD_WIDTH, _FIELD_VALUES = 24, 600_000  # so many states get only as many windows as hold these values
_TWINS = 0.05  # standard deviations
_NUDGE, _CHAOTIC_GROWTH = 1e-6, 10
_WORST_ERROR = 3.0  # standard deviations; a forecast that is further off is no more useless


class Part(NamedTuple):
    """Held-out runs. The first `history` rows of each are only there to start forecasts from."""

    runs: list[Run]
    history: int

    def starts(self, steps: int) -> list[tuple[Run, int]]:
        """Rows with a history and a state of their own, and with a third of `steps` or more still to come."""
        found = []
        for run in self.runs:
            rows = np.flatnonzero(np.isfinite(run.states).any(axis=1))
            usable = (rows >= self.history - 1) & (rows < rows.max(initial=0) - (steps - 1) // 3)
            found += [(run, row) for row in rows[usable].tolist()]
        return found


def split(data: Trajectories, seed: int) -> tuple[Trajectories, Part, Part]:
    """Training, validation and test data."""
    if (rows := data.measured_rows) < _FEWEST_ROWS:
        raise InputError(
            f"only {rows} rows follow one another closely enough to learn from. Give {_FEWEST_ROWS} or more."
        )
    (_, test), (train, validation) = _blocks(data, seed, 2)
    return train, validation, test


def _blocks(data: Trajectories, seed: int, count: int) -> list[tuple[Trajectories, Part]]:
    """Blocks from the last backwards, each with the rows before it: whole runs if there are many alike."""
    lengths = np.array([len(run) for run in data.runs])
    if len(lengths) >= RUNS_TO_HOLD_WHOLE and lengths.max() <= 2 * _SHARE * lengths.sum():
        order, edges = _holding_order(data, seed), [0]
        while len(edges) <= count and edges[-1] < len(order) - 1:
            edges.append(edges[-1] + _runs_for(_SHARE * lengths.sum(), lengths[order[edges[-1] : -1]]))
        history = int(np.clip(np.median(lengths) // 10, 1, HISTORY_ROWS))
        return [
            (
                data.with_runs(data.runs[i] for i in sorted(order[stop:])),
                _part([data.runs[i] for i in sorted(order[first:stop])], history),
            )
            for first, stop in pairwise(edges)
        ]
    history, blocks = whole(data).history, []
    for number in range(count):
        before, held = [], []
        for run in data.runs:
            size = _block_rows(run)
            first = len(run) - (number + 1) * size
            long = size and len(run) - 2 * size >= history
            before.append(run[:first] if long else run)
            held += [run[first - history : first + size]] if long and first >= history else []
        blocks.append((data.with_runs(before), Part(held, history)))
    return blocks


def _holding_order(data: Trajectories, seed: int) -> Ints:
    """At random. But the runs of a field may be windows of one record, so its latest come first."""
    order = np.random.default_rng(seed).permutation(len(data.runs))
    if not isinstance(data, GriddedTrajectories):
        return order
    return order[np.argsort([-data.runs[i].times[0] for i in order], kind="stable")]


def _block_rows(run: Run) -> int:
    """Fewer than their share where the logger slows down, or all of its slow rows would be held out."""
    late = (run.times > run.times[-1] - _SHARE * np.ptp(run.times)).sum()
    return int(min(max(late, len(run) // 30), round(_SHARE * len(run))))


def whole(data: Trajectories) -> Part:
    return Part(list(data.runs), int(np.clip(max(map(len, data.runs)) // 4, 1, HISTORY_ROWS)))


def forward_folds(data: Trajectories, train: Trajectories, seed: int) -> list[Windows]:
    """Short forecasts of the validation data and of two blocks before them. Each `train`s on the earlier rows."""
    _, (_, validation), *earlier = _blocks(data, seed, 1 + _FOLDS)
    return [
        Windows.over(part, before, _FOLD_WINDOWS, _FOLD_STEPS)
        for before, part in [(train, validation), *earlier]
        if part.starts(1) and before.runs and before.complete.any()
    ]


def check_shown(train: Trajectories) -> None:
    """Each state must have values to train on. Of a field, any of its cells will do."""
    counts = np.isfinite(train.states).sum(axis=0)
    for _, part in columns(train.layers) if isinstance(train, GriddedTrajectories) else ():
        counts[part] = counts[part].sum()
    if (unseen := counts < 2).any():
        raise InputError(
            f"{train.schema.states[unseen.argmax()]!r} has values only in the rows that are held out to test the"
            " model. Cut the record to the time in which it was measured, or name the other states with --state."
        )


def _runs_for(rows: float, lengths: Ints) -> int:
    return 1 + int(np.abs(np.cumsum(lengths) - rows).argmin())


def _part(runs: list[Run], history: int) -> Part:
    return Part(runs, min(history, max(map(len, runs)) // 2))


def lead_bins(steps: int, growth: float) -> Ints:
    """Edges, from 0 to `steps`, of bins of lead that widen by `growth`."""
    count = int(np.ceil(np.log(max(steps, 2)) / np.log(growth)))
    return np.unique(np.r_[0, np.round(np.geomspace(1, steps, count + 1))]).astype(int)


@dataclass(frozen=True)
class Windows:
    """Forecasts to make on held-out data. `truth` is (step, window, state), NaN past a run's end."""

    history: History
    course: Course
    truth: Floats
    train: Trajectories

    @classmethod
    def over(cls, part: Part, train: Trajectories, count: int, longest: int) -> Windows:
        """Up to `count` evenly spread windows of up to `longest` steps."""
        steps = min(longest, max(map(len, part.runs)) - part.history)
        if not (starts := part.starts(steps) or part.starts(1)):
            raise InputError("the held-out rows have too few states to test a forecast on. Give more data.")
        if (width := len(train.schema.states)) >= _FIELD_WIDTH:
            count = min(count, max(_FIELD_VALUES // (steps * width), 3))
        chosen = [starts[i] for i in np.unique(np.linspace(0, len(starts) - 1, count).round().astype(int))]
        past = [run[row + 1 - part.history : row + 1] for run, row in chosen]
        times, states, inputs = stacked([run[row : row + steps + 1] for run, row in chosen], train.schema.dt)
        return cls(History(*stacked(past, 0)), Course(times, inputs), states[:, 1:].swapaxes(0, 1), train)

    @cached_property
    def rows(self) -> int:
        """How many different rows are forecast."""
        return len(np.unique(np.nan_to_num(self.truth[np.isfinite(self.truth).any(axis=2)]), axis=0))

    @cached_property
    def complete_stretch(self) -> int:
        """The most training rows in a row that have every state."""
        return max(
            int(np.diff(np.flatnonzero(np.r_[True, np.isnan(run.states).any(axis=1), True])).max()) - 1
            for run in self.train.runs
        )

    @cached_property
    def repeats_training(self) -> bool:
        """Whether a stretch of the training rows matches most windows, in the states and in the inputs."""
        seen = np.hstack([self.train.interpolated, self.train.inputs])
        centre, size = seen.mean(axis=0), seen.std(axis=0) + 1e-300
        seen = (seen - centre) / size
        asked = (
            np.concatenate([self.truth.swapaxes(0, 1), self.course.inputs[:, 1:]], axis=2) - centre
        ) / size
        gaps = []
        for window in asked[:: 1 + len(asked) // 5, : len(seen)]:
            known = np.isfinite(window) & np.isfinite(window[:, : len(self.train.spread)]).any(
                axis=1, keepdims=True
            )
            window = np.where(known, window, 0)
            squares = scipy.signal.correlate(seen**2, 1.0 * known, "valid") - 2 * scipy.signal.correlate(
                seen, window, "valid"
            )
            gaps.append((squares.min() + (window**2).sum()) / max(known.sum(), 1))
        return bool(np.median(gaps) < _TWINS**2)

    @cached_property
    def extent(self) -> Extent:
        return Extent.of(self.train)

    def forecast(self, stepper: Stepper, nudge: float = 0) -> Floats:
        """`nudge` moves the history's states by so many standard deviations."""
        history = self.history.last(stepper.history_rows)
        with np.errstate(all="ignore"):
            hidden = stepper.init(history._replace(states=history.states + nudge * self.train.spread))
        return self.extent.bounded(np.concatenate(list(rollout(stepper, hidden, self.course))))

    def chaotic(self, stepper: Stepper) -> bool:
        """Whether a small change of the start typically goes on growing, to many times its first effect."""
        with np.errstate(all="ignore"):
            gaps = np.abs(self.forecast(stepper, _NUDGE) - self.forecast(stepper)) / self.train.spread
        early, late = (part.max(axis=(0, 2), initial=_NUDGE) for part in np.split(gaps, [len(gaps) // 10]))
        return bool(np.median(late / early) > _CHAOTIC_GROWTH)

    def horizon(self, stepper: Stepper) -> float:
        """The steps until its error first exceeds that of the mean, or else all of them."""
        lost = self.error_by_lead(self.forecast(stepper), self._edges) > self._error_of_mean
        return float(self._edges[1:][lost].min(initial=self._edges[-1]))

    def squared_errors(self, states: Floats) -> Floats:
        """In variances of the states, capped; NaN where there is no truth."""
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.abs(self.train.schema.difference(states, self.truth)) / self.train.spread
        return np.where(np.isnan(self.truth), np.nan, np.fmin(errors, _WORST_ERROR) ** 2)

    def error_by_lead(self, states: Floats, edges: Ints) -> Floats:
        """The root mean square in each bin of lead; NaN for a bin with no truth."""
        squares = self.squared_errors(states)
        total = np.add.reduceat(np.nansum(squares, axis=(1, 2)), edges[:-1])
        count = np.add.reduceat(np.isfinite(squares).sum(axis=(1, 2)), edges[:-1])
        return np.sqrt(total / np.where(count, count, np.nan))

    @cached_property
    def _edges(self) -> Ints:
        return lead_bins(len(self.truth), 1.3)

    def _tracking(self, states: Floats) -> Floats:
        """By bin of lead, the geometric mean over windows of the largest error so far, up to the mean's error.

        Where chaos erases the start, a plain RMS is ruled by the forecasts that are lost, and rewards coming to rest.
        """
        squares, firsts = self.squared_errors(states), self._edges[:-1]
        total, count = (
            np.add.reduceat(part.sum(axis=2), firsts)
            for part in (np.nan_to_num(squares), np.isfinite(squares))
        )
        worst = np.fmax.accumulate(np.sqrt(total / np.where(count, count, np.nan)))
        logs = np.log(np.minimum(worst, self._error_of_mean) + 1e-17)
        return np.exp(np.ma.masked_array(logs, count == 0).mean(axis=1).filled(np.nan))

    @cached_property
    def _error_of_mean(self) -> float:
        return float(np.sqrt(np.nanmean(self.squared_errors(self.extent.mean))))

    def typical_error(self, stepper: Stepper) -> float:
        return self.error_of(self.forecast(stepper))

    def error_of(self, states: Floats) -> float:
        """The geometric mean over lead, so that early, small errors count too. Divergence multiplies it."""
        errors = (
            self.error_by_lead(states, self._edges) if self.train.schema.driven else self._tracking(states)
        )
        weights = np.diff(np.sqrt(self._edges))
        known = np.isfinite(errors)
        mean = np.exp(np.average(np.log(errors[known] + 1e-17), weights=weights[known]))
        # Steps past a run's end have made-up inputs, but still test stability.
        lost = self.extent.diverged(states).any(axis=0).mean()
        return float(mean + (1 + 9 * lost if lost else 0))


def stacked(runs: list[Run], dt: float) -> tuple[Floats, Floats, Floats]:
    """Times, states and inputs by (run, row). Short runs go on in steps of `dt`, with their last inputs."""
    rows = np.arange(max(map(len, runs)))
    padded = [run[np.minimum(rows, len(run) - 1)] for run in runs]
    beyond = np.maximum(rows - np.array([len(run) - 1 for run in runs])[:, None], 0)
    states = np.where(beyond[..., None] > 0, np.nan, np.stack([run.states for run in padded]))
    return np.stack([run.times for run in padded]) + beyond * dt, states, np.stack([r.inputs for r in padded])
