"""Trajectories in standard units, laid end to end for the fits."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.numerics.gaps import bridged
from dynamend.store.schema import storable

_FEWEST_AT_RAIL = 5


@storable("state-space scaling")
class Scaling:
    """Centres and spreads. `rails` (2, output) are where a reading sticks, in standard units."""

    output_centre: Floats
    output_spread: Floats
    input_centre: Floats
    input_spread: Floats
    rails: Floats

    @classmethod
    def of(cls, data: Trajectories) -> Scaling:
        input_spread = np.where(np.ptp(data.inputs, axis=0) > 0, data.inputs.std(axis=0), 1.0)
        centre = np.nanmean(data.states, axis=0)
        return cls(centre, data.spread, data.inputs.mean(axis=0), input_spread, np.empty(0)).with_rails(data)

    def with_rails(self, data: Trajectories) -> Scaling:
        lower, upper = data.schema.bounds
        rails = [
            np.maximum(lower, [-_ceiling(-column) for column in data.states.T]),
            np.minimum(upper, [_ceiling(column) for column in data.states.T]),
        ]
        return replace(self, rails=self.outputs(np.array(rails)))

    def outputs(self, states: Floats) -> Floats:
        return (states - self.output_centre) / self.output_spread

    def inputs(self, inputs: Floats) -> Floats:
        return (inputs - self.input_centre) / self.input_spread

    def informative(self, predicted: Floats, measured: Floats) -> Bools:
        """False for a gap, and for a reading stuck at a rail that the prediction has passed too."""
        lower, upper = self.rails
        stuck = (np.minimum(predicted, measured) >= upper) | (np.maximum(predicted, measured) <= lower)
        return np.isfinite(measured) & ~stuck


def _ceiling(values: Floats) -> float:
    """The largest value if readings pile up on it, as when a sensor saturates; else infinity."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    piled = len(levels) > 10 and counts[-1] >= max(_FEWEST_AT_RAIL, 3 * counts[-6:-1].mean())
    return levels[-1] if piled else np.inf


@dataclass(frozen=True, eq=False)
class Record:
    """`age` counts the rows since the start of each row's run."""

    inputs: Floats
    outputs: Floats
    age: Ints
    scaling: Scaling

    @classmethod
    def of(cls, data: Trajectories, scaling: Scaling) -> Record:
        age = np.concatenate([np.arange(len(run)) for run in data.runs])
        return cls(scaling.inputs(data.inputs), scaling.outputs(data.states), age, scaling)

    def __len__(self) -> int:
        return len(self.age)

    def __getitem__(self, rows: Ints) -> Record:
        """Ascending `rows`; a new run starts wherever one is skipped."""
        count = np.arange(len(rows))
        starts = (self.age[rows] == 0) | (np.diff(rows, prepend=-2) != 1)
        age = count - np.maximum.accumulate(np.where(starts, count, 0))
        return Record(self.inputs[rows], self.outputs[rows], age, self.scaling)

    @cached_property
    def rows_left(self) -> Ints:
        firsts = np.flatnonzero(self.age == 0)
        lengths = np.diff(firsts, append=len(self))
        return np.repeat(lengths, lengths) - 1 - self.age

    @cached_property
    def run_length(self) -> int:
        """Of the run that a typical row belongs to."""
        return int(np.median(self.age + self.rows_left)) + 1

    @cached_property
    def filled(self) -> Floats:
        """The outputs with their gaps bridged, good enough for a first guess."""
        return bridged(self.outputs)

    @cached_property
    def memory(self) -> int:
        """The rows over which the outputs change by about their own spread."""
        lag = 1
        while 4 * lag < self.run_length:
            change = (self.filled[lag:] - self.filled[:-lag])[self.age[lag:] >= lag]
            if np.mean(change**2) > np.mean(self.filled.var(axis=0)):
                break
            lag += 1 + lag // 4
        return lag

    def around(self, rows: Ints, offsets: Ints) -> Ints:
        """(row, offset) row numbers that stay inside each row's run."""
        return rows[:, None] + np.clip(offsets, -self.age[rows, None], self.rows_left[rows, None])
