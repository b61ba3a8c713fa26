"""A random process as a state-space model in innovations form."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.flowmap.models.stochastic.innovations import Innovations
from dynamend.flowmap.models.stochastic.terms import Terms
from dynamend.flowmap.paths import POOL, RandomStepper
from dynamend.flowmap.stepper import Drive, History, by_columns
from dynamend.store.schema import storable

_NUDGE = 1e-3  # of a step's noise
MOST_MEASURED = 0.98  # of an innovation's variance; the filter must still follow the readings


@storable("random variables")
class Variables:
    """What a step reads: the states, their last changes, the inputs at its end, and their change.

    States that are `relative` are kept as logarithms. `low` and `high` are the variables' range in the data.
    """

    relative: Bools
    low: Floats
    high: Floats

    @staticmethod
    def joined(hidden: Any, drive: Drive) -> Any:
        if not drive.after.shape[1]:
            return hidden
        parts = [hidden.T, drive.after.T, (drive.after - drive.before).T]
        return hidden.__array_namespace__().concatenate(parts).T

    def held(self, variables: Any) -> Any:
        return variables.__array_namespace__().clip(variables, self.low, self.high)

    def natural(self, values: Any) -> Any:
        """States, or all variables, in the data's own units."""
        if not self.relative.any():
            return values
        xp, relative = (
            values.__array_namespace__(),
            np.pad(self.relative, (0, values.shape[1] - len(self.relative))),
        )
        return xp.where(relative, xp.exp(xp.minimum(values, 300)), values)

    def working(self, states: Floats) -> Floats:
        """The inverse of `natural`. A value with no logarithm counts as the least that was seen."""
        logs = np.where(states <= 0, self.low[: len(self.relative)], np.log(np.abs(states) + 1e-300))
        return np.where(self.relative, logs, states)


class Transition(NamedTuple):
    """The next reading's `mean` and the `scale` of its noise, as (batch, state), and the variables read."""

    mean: Any
    scale: Any
    variables: Any


@storable("random map")
class RandomMap(RandomStepper):
    """y' = x + f + s ε is the next reading, and x' = y' - R S⁻¹ s ε the next state.

    The second is a Kalman filter's update, for measurement noise of variance R = `noise`² and innovations of
    covariance S. `precision` is the inverse covariance of ε, which comes from the `innovations`. f is
    `terms @ drift + s offset`, and log s is `terms @ log_scale`, within `scale_limits`. Outside the range of the
    data s stays as it is, and f goes on with the slopes `beyond`. The hidden state is x and its last changes.
    It was fitted to so many `rows`.
    """

    variables: Variables
    terms: Terms
    drift: Floats
    beyond: Floats
    log_scale: Floats
    scale_limits: Floats
    offset: Floats
    precision: Floats
    innovations: Innovations
    lags: int
    rows: int
    bounds: Floats
    mean: Floats
    noise: Floats
    process_noise: Floats

    def transition(self, hidden: Any, drive: Drive) -> Transition:
        xp, count = hidden.__array_namespace__(), len(self.mean)
        free = self.variables.joined(by_columns(hidden), drive)
        held = self.variables.held(free)
        values = (self._coefficients @ self.terms(self.variables.natural(held), free).T).T
        scale = xp.exp(xp.clip(values[:, count:], *self.scale_limits))
        change = values[:, :count] + self.offset * scale + (self.beyond.T @ (free - held).T).T
        return Transition(free[:, :count] + change, scale, held)

    @cached_property
    def _coefficients(self) -> Floats:
        return np.hstack([self.drift, self.log_scale]).T.copy()

    def slopes(self, hidden: Floats, drive: Drive) -> Floats:
        """(batch, hidden, state): the derivative of the transition's mean."""
        here, nudges = (
            self.transition(hidden, drive).mean,
            _NUDGE * np.tile(self.process_noise[: len(self.mean)], self.lags),
        )
        moved = [self.transition(hidden + nudge, drive).mean for nudge in np.diag(nudges)]
        return np.asarray((np.stack(moved, axis=1) - here[:, None]) / (nudges[:, None] + 1e-300))

    def reading_covariance(self, hidden: Floats, drive: Drive) -> Floats:
        """S, as (batch, state, state)."""
        _, scale, variables = self.transition(hidden, drive)
        pools = self.innovations.pools
        return np.asarray(
            (pools.mT @ pools / POOL)[self.innovations.cells(variables)] * scale[:, None] * scale[..., None]
        )

    def step(self, hidden: Any, drive: Drive) -> Any:
        return self.shifted(hidden, self._bounded(self.transition(hidden, drive).mean))

    @property
    def positive(self) -> Bools:
        return self.variables.relative

    def draw(self, hidden: Floats, drive: Drive, picks: Ints) -> tuple[Floats, Floats]:
        mean, scale, variables = self.transition(hidden, drive)
        readings = self._bounded(mean + scale * by_columns(self.innovations(variables, picks)))
        states = readings - self._measurement_error(readings - mean, scale) if self.noise.any() else readings
        return self.shifted(hidden, states), self.variables.natural(readings)

    def observe(self, hidden: Any, inputs: Any) -> Any:
        return self.variables.natural(hidden[:, : len(self.mean)])

    def shifted(self, hidden: Any, states: Any) -> Any:
        """The hidden state that follows `hidden`, if `states` do."""
        if self.lags == 1:
            return states
        count = len(self.mean)
        parts = [states.T, (states - hidden[:, :count]).T, hidden[:, count:-count].T]
        return hidden.__array_namespace__().concatenate(parts[: self.lags]).T

    def init(self, history: History) -> Floats:
        return self.init_otherwise(history, np.zeros(len(self.mean)))

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        firsts = np.isnan(history.states).all(axis=2)
        firsts = np.c_[np.ones(len(firsts), bool), np.logical_and.accumulate(firsts, axis=1)[:, :-1]]
        return self.filtered(history, firsts, self.mean + offset)[-1]

    def filtered(self, history: History, firsts: Bools, guess: Floats) -> Floats:
        """(row, batch, hidden). The filter starts anew at the `firsts` (batch, row), with a `guess` for gaps."""
        readings = self.variables.working(history.states).swapaxes(0, 1)
        padding = ((0, 0), (0, 0), (0, (self.lags - 1) * len(guess)))
        path = np.pad(np.where(np.isnan(readings), self.variables.working(guess), readings), padding)
        for row in range(1, len(path)):
            mean, scale, _ = self.transition(path[row - 1], history.drive(row - 1))
            seen = np.isfinite(readings[row])
            # After a gap the prediction is worth less than the filter assumes, so the reading stands.
            trusted = seen & np.isfinite(readings[row - 1])
            error = self._measurement_error(np.where(trusted, readings[row] - mean, 0), scale) * trusted
            states = np.where(seen, readings[row] - error, self._bounded(mean))
            path[row] = np.where(firsts[:, row, None], path[row], self.shifted(path[row - 1], states))
        return path

    def _measurement_error(self, innovation: Floats, scale: Floats) -> Floats:
        """Its expectation, R S⁻¹ e."""
        share = np.minimum((self.noise / scale) ** 2, MOST_MEASURED / np.diag(self.precision))
        return np.asarray(share * scale * (self.precision @ (innovation / scale).T).T)

    def _bounded(self, states: Any) -> Any:
        return states.__array_namespace__().clip(states, *self.bounds) if self._has_bounds else states

    @cached_property
    def _has_bounds(self) -> bool:
        return bool(np.isfinite(self.bounds).any())

    @property
    def history_needed(self) -> int:
        return self.lags

    @property
    def arithmetic(self) -> tuple[float, float]:
        return 30, 10.0 * len(self.drift) + 4 * self.drift.size
