"""Runs of a dynamical system: states and inputs in time."""

from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.intervals import SUFFIXES
from dynamend.numerics.gaps import bridged
from dynamend.store.schema import UNSTORED, storable

LONGEST_FILLED_GAP = 10  # steps
SLOWEST_RUN = 200  # steps; filling in longer gaps would take memory out of all proportion
_STRAY_SHARE = 0.01  # of the rows; so few between outages do not make a record uneven


def longest_filled_gap(gaps: Ints) -> float:
    """More than the usual limit for a series that is logged at a steady, slower rate of its own."""
    usual = float(np.median(gaps)) if len(gaps) > 2 else 0
    steady = usual > 0 and np.mean(np.abs(gaps - usual) <= usual / 4) > 0.75
    return max(LONGEST_FILLED_GAP, 2 * usual * bool(steady))


@storable("run")
class Run:
    """`times` ascend strictly. `states` (row, state) may hold NaN; `inputs` (row, input) never do.

    Angles are unwrapped. Dates are seconds since the schema's `epoch`.
    """

    times: Floats
    states: Floats
    inputs: Floats

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Ints) -> Run:
        return Run(self.times[rows], self.states[rows], self.inputs[rows])

    @property
    def measured_rows(self) -> int:
        """How many rows have a state."""
        return int(np.isfinite(self.states).any(axis=1).sum())

    def subdivided(self, counts: Ints) -> tuple[Run, Ints]:
        """Cut each interval into `counts` equal steps, and say where the rows went.

        The new rows have no states, and inputs on a straight line.
        """
        rows = np.concatenate([[0], np.cumsum(counts)]).astype(int)
        if rows[-1] == len(self) - 1:
            return self, rows
        every = np.arange(rows[-1] + 1)
        filled = np.column_stack([np.interp(every, rows, c) for c in (self.times, *self.inputs.T)])
        states = np.full((len(every), self.states.shape[1]), np.nan)
        states[rows] = self.states
        return Run(filled[:, 0], states, filled[:, 1:]), rows


@storable("trajectory schema")
class Schema:
    """What the columns are and how they were sampled.

    `dt` is the usual step. Sampling is `regular` when every interval is a whole number of steps, give or take
    `jitter` steps. An angle has a period (others have 0) and, if the record wraps it, the value at which its
    range begins (others have NaN). `bounds` is (2, state), infinite where there is none. `constants`
    are the inputs that never change within a run. `epoch` is in seconds since 1970, if times were dates.
    `units` has those of the columns that state any.
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float
    periods: Floats
    wraps_from: Floats
    bounds: Floats
    regular: bool = True
    jitter: float = 0.0
    constants: tuple[str, ...] = ()
    epoch: float | None = None
    time_name: str | None = None
    run_name: str | None = None
    units: dict[str, str] | None = None
    time_units: str | None = None

    @classmethod
    def plain(cls, states: Iterable[str], inputs: Iterable[str], dt: float) -> Schema:
        """Regular sampling, no angles and no bounds."""
        names = tuple(states)
        free = np.full(len(names), np.inf)
        return cls(names, tuple(inputs), dt, np.zeros(len(names)), free * np.nan, np.stack([-free, free]))

    @property
    def driven(self) -> bool:
        """Whether an input changes within a run."""
        return len(self.inputs) > len(self.constants)

    def difference(self, estimate: Floats, truth: Floats) -> Floats:
        """`estimate - truth`, the short way round for angles."""
        gap = estimate - truth
        if not self.periods.any():
            return gap
        return gap - self.periods * np.round(gap / np.where(self.periods > 0, self.periods, np.inf))

    def wrapped(self, states: Floats) -> Floats:
        """Angles brought into one turn: the record's own, or else the one around zero."""
        if not self.periods.any():
            return states
        middle = np.nan_to_num(self.wraps_from + self.periods / 2)
        return np.where(self.periods > 0, middle + self.difference(states, middle), states)


@storable("trajectories")
class Trajectories:
    runs: tuple[Run, ...]
    schema: Schema

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    @property
    def measured_rows(self) -> int:
        return sum(run.measured_rows for run in self.runs)

    def with_runs(self, runs: Iterable[Run]) -> Trajectories:
        return replace(self, runs=tuple(run for run in runs if len(run) > 1))

    @cached_property
    def states(self) -> Floats:
        """The rows of all runs, stacked."""
        return np.concatenate([run.states for run in self.runs])

    @cached_property
    def inputs(self) -> Floats:
        return np.concatenate([run.inputs for run in self.runs])

    @cached_property
    def times(self) -> Floats:
        return np.concatenate([run.times for run in self.runs])

    @cached_property
    def interpolated(self) -> Floats:
        """`states` with straight lines across gaps, and the mean where a run never shows a state."""
        mean = np.nanmean(self.states, axis=0)
        return np.concatenate([bridged(run.states, run.times, mean) for run in self.runs])

    @cached_property
    def rows_left(self) -> Ints:
        """For each stacked row, how many follow it in its run."""
        return np.concatenate([np.arange(len(run))[::-1] for run in self.runs])

    @cached_property
    def complete(self) -> Bools:
        """For each stacked row, whether it has every state."""
        return np.isfinite(self.states.sum(axis=1))

    @cached_property
    def mean(self) -> Floats:
        return np.nanmean(self.schema.wrapped(self.states), axis=0)

    @cached_property
    def spread(self) -> Floats:
        """Each state's standard deviation; 1 for a constant."""
        states = self.schema.wrapped(self.states)
        return np.where(np.nanmax(states, axis=0) > np.nanmin(states, axis=0), np.nanstd(states, axis=0), 1.0)

    @cached_property
    def longest_step(self) -> float:
        return max(float(np.diff(run.times).max()) for run in self.runs)

    @property
    def uneven(self) -> bool:
        """Whether some steps are far longer than `dt`, even after `evened`."""
        return self.longest_step > 2 * self.schema.dt

    def evened(self) -> Trajectories:
        """Runs cut at long gaps, with rows filled in so that one row is one step.

        With irregular sampling the steps differ, and none is much longer than `dt`. But where long gaps
        follow one another, they are the record's own spacing. Then it is `uneven`: it keeps its steps, and is
        cut only at outages.
        """
        pieces = []
        for run in self.runs:
            steps = np.diff(run.times) / self.schema.dt
            counts = (np.round(steps) if self.schema.regular else np.ceil(steps / 1.5)).astype(int)
            long = counts > min(longest_filled_gap(counts), SLOWEST_RUN)
            pieces += [run[a:b].subdivided(counts[a : b - 1])[0] for a, b in _between(long)]
        filled = self.with_runs(pieces)
        if filled.measured_rows >= (1 - _STRAY_SHARE) * self.measured_rows:
            return filled
        uneven = replace(self, schema=replace(self.schema, regular=False, jitter=0.0))
        return uneven.with_runs(run[a:b] for run in self.runs for a, b in _between(_outages(run.times)))


def _between(cut: Bools) -> Iterable[tuple[int, int]]:
    """The first row and the stop of each piece, given which intervals are cut."""
    return pairwise([0, *(np.flatnonzero(cut) + 1), len(cut) + 1])


def _outages(times: Floats) -> Bools:
    """The intervals that are far longer than both of their neighbours."""
    steps = np.pad(np.diff(times), 1, constant_values=np.inf)
    return steps[1:-1] > LONGEST_FILLED_GAP * np.maximum(steps[:-2], steps[2:])


@storable("forecast")
class Forecast:
    """One run's forecast rows, each array (row, state). The interval is the central 90%, if there is one.

    `more` has further columns by suffix, of which the probabilities have `thresholds`. Until draws are made of them,
    `members` holds each row's lead and the (member, row, state) departures of an ensemble from its mean.
    """

    states: Floats
    std: Floats | None = None
    lower: Floats | None = None
    upper: Floats | None = None
    more: Mapping[str, Floats] = field(default_factory=dict, metadata=UNSTORED)
    thresholds: Mapping[str, Floats | float] = field(default_factory=dict, metadata=UNSTORED)
    members: tuple[Floats, Floats] | None = field(default=None, metadata=UNSTORED)

    def shifted(self, offset: Floats) -> Forecast:
        lower, upper = (None if side is None else side + offset for side in (self.lower, self.upper))
        return replace(self, states=self.states + offset, lower=lower, upper=upper)

    def columns(self, given: Floats) -> dict[str, tuple[Floats, Floats]]:
        """By suffix, the `given` rows and the forecast's. A given value has an interval of no width."""
        if self.std is None or self.lower is None or self.upper is None:
            return {"": (given, self.states)}
        parts = (given, self.states), (0 * np.abs(given), self.std), (given, self.lower), (given, self.upper)
        more = {
            suffix: (
                0 * given + (given > self.thresholds[suffix]) if suffix in self.thresholds else given,
                values,
            )
            for suffix, values in self.more.items()
        }
        return dict(zip(SUFFIXES, parts, strict=True)) | more
