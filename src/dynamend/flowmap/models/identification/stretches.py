"""Stretches of a field's record, and how far an equation's single steps miss them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynamend.arrays import Floats
from dynamend.core.trajectories import Run, Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.field_prior import FieldPrior, Rows
from dynamend.flowmap.held_out import stacked
from dynamend.numerics.gaps import bridged

_BATCH_VALUES = 1 << 15
_FORGOTTEN, _LONGEST_LAG = 0.02, 6  # the share of cells whose last reading may be older than the lag
_LENGTH = 30  # frames, after the lag


@dataclass(frozen=True)
class Stretches:
    """Arrays are (frame, stretch, ...). Within `lag` frames all cells but the share `stale` have a reading.

    `fill` (stretch, state) stands in for the gaps of the first frame.
    """

    times: Floats
    readings: Floats
    inputs: Floats
    fill: Floats
    lag: int
    stale: float

    @classmethod
    def of(cls, data: Trajectories, frames: int) -> Stretches:
        """About so many frames, evenly spread."""
        length = min(max(frames, 8), _LENGTH)
        pieces = [(run, at) for run in data.runs if len(run) > 2 for at in range(0, len(run) - 2, length)]
        if not pieces:
            raise InputError("the parameters of a prior need runs of three frames or more. Give longer runs.")
        picked = np.unique(np.linspace(0, len(pieces) - 1, -(-frames // length)).round().astype(int))
        pieces = [pieces[number] for number in picked]
        runs = [run[at : at + length + 1] for run, at in pieces]
        times, readings, inputs = (part.swapaxes(0, 1) for part in stacked(runs, data.schema.dt))
        fill = np.array([bridged(run.states, run.times, data.mean)[0] for run in runs])
        lags = range(1, min(_LONGEST_LAG, max((len(times) - 2) // 2, 1)) + 1)
        lag = next((lag for lag in lags if _stale(runs, lag) <= _FORGOTTEN), lags[-1])
        return cls(times[..., None], readings, inputs, fill, lag, _stale(runs, lag))

    @cached_property
    def probes(self) -> Rows:
        """A few frames without gaps."""
        own = np.unique(np.linspace(0, len(self.fill) - 1, 2).astype(int))
        later = bridged(self.readings[:, 0], empty=self.fill[0])[-1:]
        return (
            np.vstack([self.fill[own], later]),
            np.vstack([self.inputs[0, own], self.inputs[-1, :1]]),
            np.vstack([self.times[0, own], self.times[-1, :1]]),
        )

    def with_noise(self, noise: Floats) -> Stretches:
        return replace(self, readings=self.readings + noise)

    def forecasts(self, prior: FieldPrior) -> Floats:
        """The step from each frame but the last. A gap takes the forecast from the frame before."""
        if self._complete:
            return self.stepped(prior, np.where(np.isnan(self.readings), self.fill, self.readings)[:-1], 0)
        found = [self.fill]
        for frame, readings in enumerate(self.readings[:-1]):
            found.append(
                self.stepped(prior, np.where(np.isnan(readings), found[-1], readings)[None], frame)[0]
            )
        return np.array(found[1:])

    def misses(self, prior: FieldPrior) -> Floats:
        """Of the frames after the `lag`; 0 where there is no reading."""
        targets = self.readings[self.lag + 1 :]
        return np.where(np.isnan(targets), 0, self.forecasts(prior)[self.lag :] - targets)

    def free_runs(self, prior: FieldPrior) -> Floats:
        """For each frame of `misses`, the state before it, forecast from readings that are `lag` frames older."""
        states = self.forecasts(prior)[: -self.lag]
        for frame in range(1, self.lag):
            states = self.stepped(prior, states, frame)
        return states

    def stepped(self, prior: FieldPrior, states: Floats, first: int) -> Floats:
        """The states are those of the frames from `first` on."""
        frames, count = slice(first, first + len(states)), states[..., 0].size
        rows = [
            part.reshape(count, part.shape[2]) for part in (states, self.inputs[frames], self.times[frames])
        ]
        size = max(_BATCH_VALUES // states.shape[2], 1)
        with np.errstate(all="ignore"):
            parts = [prior.stepped(*(part[at : at + size] for part in rows)) for at in range(0, count, size)]
        return np.concatenate(parts).reshape(states.shape)

    @cached_property
    def _complete(self) -> bool:
        """But for the padding of short stretches."""
        absent = np.isnan(self.readings)
        padding = np.logical_and.accumulate(absent.all(axis=2)[::-1])[::-1]
        return bool((padding | ~absent.any(axis=2))[:-1].all())


def _stale(runs: list[Run], lag: int) -> float:
    windows = (sliding_window_view(np.isnan(run.states), lag, axis=0) for run in runs if len(run) >= lag)
    return float(np.mean([each.all(axis=2).mean() for each in windows]))
