"""The steps of a record that a random map is fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.trajectories import Run, Trajectories
from dynamend.flowmap.models.stochastic.random_map import RandomMap
from dynamend.flowmap.pairs import drive_between
from dynamend.flowmap.stepper import Drive, History

_MOST_ROWS = 40_000
_SLOW = 0.7  # as for a correlation of 0.75 from row to row
_UNUSUAL = 0.005  # of the readings, on each side
_LANE_ROWS, _SETTLING_ROWS = 64, 32


def without_spikes(data: Trajectories) -> Trajectories:
    """A reading counts as missing if it lies half the usual range outside that range, and its neighbours inside.

    It would decide the drift out there alone, and come back in the draws as a jump. In a state that
    moves fast anyway it may be real, and stays.
    """
    low, high = np.nanquantile(data.states, [_UNUSUAL, 1 - _UNUSUAL], axis=0)
    step, distance = (
        np.nanmean(np.abs(gaps), axis=0)
        for gaps in (np.diff(data.interpolated, axis=0), data.states - data.mean)
    )

    def cleaned(run: Run) -> Run:
        beyond = np.pad(np.fmax(low - run.states, run.states - high), ((1, 1), (0, 0)))
        lone = (
            (beyond[1:-1] > (high - low) / 2)
            & (step < _SLOW * distance)
            & ~(beyond[:-2] > 0)
            & ~(beyond[2:] > 0)
        )
        return replace(run, states=np.where(lone, np.nan, run.states))

    return data.with_runs(map(cleaned, data.runs))


@dataclass(frozen=True)
class Record:
    """The steps of `data` that have `lags` complete rows before them. States that are `relative` are logged."""

    data: Trajectories
    lags: int
    relative: Bools

    @cached_property
    def rows(self) -> Ints:
        """Stacked rows at which a step starts. Of very many, whole stretches are left out."""
        data = self.data
        whole = data.complete & np.roll(data.complete, -1) & (data.rows_left > 0)
        rows = np.flatnonzero(np.convolve(whole, np.ones(self.lags, int))[: len(whole)] == self.lags)
        return rows[rows // (16 * _LANE_ROWS) % -(-max(len(rows), 1) // _MOST_ROWS) == 0]

    @cached_property
    def readings(self) -> Floats:
        states = self.data.states
        return np.log(states, where=self.relative, out=states.copy())

    @cached_property
    def next_readings(self) -> Floats:
        return self.readings[self.rows + 1]

    @cached_property
    def drive(self) -> Drive:
        return drive_between(self.data, self.rows, self.rows + 1)

    @cached_property
    def hidden(self) -> Floats:
        """At the `rows`, if the readings are exact."""
        past = self.readings[self.rows - np.arange(self.lags)[:, None]]
        return np.hstack([past[0], *-np.diff(past, axis=0)])

    def filtered(self, model: RandomMap) -> Floats:
        """The hidden states at the `rows`. Stretches of the record go through the filter side by side."""
        data, (lanes, lane) = self.data, np.unique(self.rows // _LANE_ROWS, return_inverse=True)
        rows = (_LANE_ROWS * lanes[:, None] + np.arange(-_SETTLING_ROWS, _LANE_ROWS)) % len(data)
        history = History(data.times[rows], data.states[rows], data.inputs[rows])
        path = model.filtered(history, data.rows_left[rows - 1] == 0, data.mean)
        return path[_SETTLING_ROWS + self.rows % _LANE_ROWS, lane]
