"""Where the training data lay, and so where a forecast stops being supported by it."""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.trajectories import Schema, Trajectories
from dynamend.store.schema import storable

_MARGIN = 0.05  # of the range
_FAR = 1e3  # standard deviations from the mean


@storable("extent")
class Extent:
    """`mean` and `spread` are the states'; `low` and `high` list the states and then the inputs."""

    schema: Schema
    mean: Floats
    spread: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, data: Trajectories) -> Extent:
        columns = np.hstack([data.schema.wrapped(data.states), data.inputs])
        low, high = np.fmin.reduce(columns), np.fmax.reduce(columns)
        return cls(data.schema, data.mean, data.spread, low, high)

    def bounded(self, states: Floats) -> Floats:
        return np.clip(states, *self.schema.bounds) if np.isfinite(self.schema.bounds).any() else states

    def diverged(self, states: Floats) -> Bools:
        """Whether each of the states (..., state) is not finite or absurdly far away."""
        with np.errstate(invalid="ignore", over="ignore"):
            near = np.abs(self.schema.difference(states, self.mean)) < _FAR * self.spread
        return np.asarray(~near.all(axis=-1))

    def amplitude(self, columns: Floats) -> Floats:
        """For each row of states, and perhaps inputs, the largest distance from mid-range, in half-ranges, or 1."""
        count = columns.shape[1]
        low, high = self.low[:count], self.high[:count]
        counted = (high > low) & (np.pad(self.schema.periods, (0, count - len(self.spread))) == 0)
        with np.errstate(all="ignore"):
            return np.max(
                np.abs(2 * columns - low - high)[:, counted] / (high - low)[counted], axis=1, initial=1
            )

    def holds(self, states: Floats, inputs: Floats) -> Bools:
        """For each run of (step, run, column) arrays, whether no step has diverged or departed."""
        with np.errstate(invalid="ignore"):
            own, given = (
                np.array([a.min(axis=0), a.max(axis=0)]) for a in (self.schema.wrapped(states), inputs)
            )
        departed = self._outside(np.concatenate([own, given], axis=2)).any(axis=2)
        return np.asarray(~(self.diverged(own) | departed).any(axis=0))

    def departure(self, states: Floats, inputs: Floats) -> tuple[int, str] | None:
        """The first row that is clearly outside the training range, and how."""
        columns = np.hstack([self.schema.wrapped(states), inputs])
        if not (outside := self._outside(columns)).any():
            return None
        row, column = divmod(int(outside.argmax()), outside.shape[1])
        name = (self.schema.states + self.schema.inputs)[column]
        seen = f"{self.low[column]:.4g} to {self.high[column]:.4g}"
        return row, f"{name} is {columns[row, column]:.4g}, and was {seen} in training"

    def _outside(self, columns: Floats) -> Bools:
        margin = _MARGIN * (self.high - self.low) + 1e-9 * np.abs(self.high)
        return (columns < self.low - margin) | (columns > self.high + margin)
