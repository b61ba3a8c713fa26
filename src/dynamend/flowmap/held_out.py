"""Setting data aside, and free-running forecasts on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Run, Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.stepper import HISTORY_ROWS, History, Stepper

_SHARE = 0.15  # for validation, and again for the test
_RUNS_TO_HOLD_WHOLE = 7
_FEWEST_ROWS = 20
_FIELD_WIDTH, _FIELD_VALUES = 24, 600_000  # so many states get only as many windows as hold these values
_WORST_ERROR = 3.0  # standard deviations; a forecast that is further off is no more useless


class Part(NamedTuple):
    """Held-out runs. The first `history` rows of each are only there to start forecasts from."""

    runs: list[Run]
    history: int


def split(data: Trajectories, seed: int) -> tuple[Trajectories, Part, Part]:
    """Training, validation and test data: whole runs if there are many alike, else the runs' ends."""
    if (rows := data.measured_rows) < _FEWEST_ROWS:
        raise InputError(
            f"only {rows} rows follow one another closely enough to learn from. Give {_FEWEST_ROWS} or more."
        )
    lengths = np.array([len(run) for run in data.runs])
    if len(lengths) >= _RUNS_TO_HOLD_WHOLE and lengths.max() <= 2 * _SHARE * lengths.sum():
        order = np.random.default_rng(seed).permutation(len(lengths))
        first = _runs_for_share(lengths[order], int(lengths.sum()))
        second = first + _runs_for_share(lengths[order[first:]], int(lengths.sum()))
        validation, test, train = (
            [data.runs[i] for i in sorted(p)] for p in np.split(order, [first, second])
        )
        history = int(np.clip(np.median(lengths) // 10, 1, HISTORY_ROWS))
        return data.with_runs(train), _part(validation, history), _part(test, history)
    held = [(run, round(_SHARE * len(run))) for run in data.runs]
    history = int(np.clip(lengths.max() // 4, 1, HISTORY_ROWS))
    long = [(run, count) for run, count in held if len(run) - 2 * count >= history and count]
    train = [run[: len(run) - 2 * count] if (run, count) in long else run for run, count in held]
    validation = [run[-2 * count - history : -count] for run, count in long]
    return (
        data.with_runs(train),
        Part(validation, history),
        Part([r[-n - history :] for r, n in long], history),
    )


def check_shown(train: Trajectories) -> None:
    if (unseen := np.isfinite(train.states).sum(axis=0) < 2).any():
        raise InputError(
            f"{train.schema.states[unseen.argmax()]!r} has values only in the rows that are held out to test the"
            " model. Cut the record to the time in which it was measured, or name the other states with --state."
        )


def _runs_for_share(lengths: Ints, total: int) -> int:
    return 1 + int(np.abs(np.cumsum(lengths) - _SHARE * total).argmin())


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
        starts = [(run, row) for run in part.runs for row in _start_rows(run, part.history, steps)]
        if not starts:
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
    def extent(self) -> Extent:
        return Extent.of(self.train)

    def forecast(self, stepper: Stepper) -> Floats:
        with np.errstate(all="ignore"):
            hidden = stepper.init(self.history.last(stepper.history_rows))
        return self.extent.bounded(np.concatenate(list(rollout(stepper, hidden, self.course))))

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

    def typical_error(self, stepper: Stepper) -> float:
        """The geometric mean over lead, so that early, small errors count too. Divergence multiplies it."""
        states, edges = self.forecast(stepper), lead_bins(len(self.truth), 1.3)
        errors, weights = self.error_by_lead(states, edges), np.diff(np.sqrt(edges))
        known = np.isfinite(errors)
        mean = np.exp(np.average(np.log(errors[known] + 1e-17), weights=weights[known]))
        # Steps past a run's end have made-up inputs, but still test stability.
        lost = self.extent.diverged(states).any(axis=0).mean()
        return float(mean + (1 + 9 * lost if lost else 0))


def _start_rows(run: Run, history: int, steps: int) -> Ints:
    """Rows with a history and a state of their own, and with a third of a window or more still to come."""
    known = np.isfinite(run.states).any(axis=1)
    rows = np.flatnonzero(known)
    return rows[(rows >= history - 1) & (rows < rows.max(initial=0) - (steps - 1) // 3)]


def stacked(runs: list[Run], dt: float) -> tuple[Floats, Floats, Floats]:
    """Times, states and inputs by (run, row). Short runs go on in steps of `dt`, with their last inputs."""
    rows = np.arange(max(map(len, runs)))
    padded = [run[np.minimum(rows, len(run) - 1)] for run in runs]
    beyond = np.maximum(rows - np.array([len(run) - 1 for run in runs])[:, None], 0)
    states = np.where(beyond[..., None] > 0, np.nan, np.stack([run.states for run in padded]))
    return np.stack([run.times for run in padded]) + beyond * dt, states, np.stack([r.inputs for r in padded])
