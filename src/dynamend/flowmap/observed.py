"""Steppers whose hidden state is the measured state: a map of increments, and a vector field."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.stepper import Drive, History, Stepper, repeat
from dynamend.numerics import kalman
from dynamend.numerics.runge_kutta import STAGES, runge_kutta_step
from dynamend.storable import storable


@storable
class Observed(Stepper):
    """`mean` and `spread` stand in for a state that a history never shows."""

    law: Any  # a `Regression` or an `Equation`
    bounds: Floats
    mean: Floats
    spread: Floats
    noise: Floats
    wobble: Floats

    def linearised(
        self, states: Floats, drive: Drive, tangents: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """A step, and its derivative (batch, state, state); or else `tangents` carried through it.

        Their last columns belong to the law's parameters, which also act on the step directly.
        """
        raise NotImplementedError

    def with_parameters(self, values: Floats) -> Self:
        return replace(self, law=self.law.with_parameters(values))

    def with_prior(self, prior: Callable[..., Any] | None) -> Stepper:
        known = getattr(self.law, "prior", None)
        if known is None:
            return super().with_prior(prior)
        return replace(self, law=replace(self.law, prior=known.restored(prior)))

    def start(self, history: History) -> Floats:
        """An extended Kalman filter, unless the last row is exact and complete."""
        rows = history.states.swapaxes(0, 1)
        if not self.noise.any() and np.isfinite(rows[-1]).all():
            return rows[-1]
        noise, wobble = (np.maximum(level, 1e-7 * self.spread) ** 2 for level in (self.noise, self.wobble))
        states, covariance = self._restarted(rows[0], noise)
        for number, row in enumerate(rows[1:]):
            states, jacobian = self.linearised(states, history.drive(number))
            covariance = kalman.propagate(covariance, jacobian, wobble)
            states, covariance, _ = kalman.update(states, covariance, row - states, np.eye(len(noise)), noise)
            # A filter that has lost the track starts again from the measurement.
            lost = ~np.isfinite(states).all(axis=1) | (np.abs(states - row) > 6 * np.sqrt(noise)).any(axis=1)
            states[lost], covariance[lost] = self._restarted(row[lost], noise)
        return states

    def start_otherwise(self, history: History, offset: Floats) -> Floats:
        return replace(self, mean=self.mean + offset).start(history)

    def _restarted(self, row: Floats, noise: Floats) -> tuple[Floats, Floats]:
        variance = np.where(np.isnan(row), self.spread**2, noise)
        return np.where(np.isnan(row), self.mean, row), variance[:, None] * np.eye(len(noise))

    def _bounded(self, states: Any) -> Any:
        return states.__array_namespace__().clip(states, *self.bounds) if self._has_bounds else states

    @property
    def _has_bounds(self) -> bool:
        return bool(np.isfinite(self.bounds).any())

    def _carried(
        self, after: Floats, variables: Floats, tangents: Floats | None, jacobian: Floats, seed: Floats
    ) -> Floats:
        if self._has_bounds:
            free = ((after > self.bounds[0]) & (after < self.bounds[1]))[..., None]
            jacobian, seed = jacobian * free, seed * free
        if tangents is None:
            return jacobian
        tangents = jacobian @ tangents
        tangents[..., tangents.shape[2] - len(self.law.parameters) :] += self.law.sensitivity(variables, seed)
        return tangents


@storable
class IncrementMap(Observed):
    """x + law(x, u, Δu), at one fixed step."""

    @staticmethod
    def variables(states: Any, drive: Drive) -> Any:
        if not drive.before.shape[1]:
            return states
        return states.__array_namespace__().concatenate(
            [states, drive.before, drive.after - drive.before], axis=1
        )

    def step(self, hidden: Any, drive: Drive) -> Any:
        return self._bounded(hidden + self.law(self.variables(hidden, drive)))

    def linearised(
        self, states: Floats, drive: Drive, tangents: Floats | None = None
    ) -> tuple[Floats, Floats]:
        variables, after, unit = (
            self.variables(states, drive),
            self.step(states, drive),
            np.eye(states.shape[1]),
        )
        jacobian = unit + self.law.slopes(variables)[..., : len(unit)]
        return after, self._carried(
            after, variables, tangents, jacobian, np.broadcast_to(unit, jacobian.shape)
        )

    @property
    def effort(self) -> tuple[float, float]:
        return self.law.effort


@storable
class VectorField(Observed):
    """x' = law(x, u, t), by `substeps` Runge-Kutta steps of order 4 or 8.

    Over a step the inputs follow a straight line if `ramp` is 1, and are held if it is 0.
    """

    order: int = 4
    substeps: int = 1
    ramp: float = 1.0
    any_step = True

    def variables(self, states: Any, drive: Drive, share: Any) -> Any:
        """At `share` of the way through the step."""
        inputs = drive.before + self.ramp * share * (drive.after - drive.before)
        return states.__array_namespace__().concatenate(
            [states, inputs, drive.time + share * drive.dt], axis=1
        )

    def step(self, hidden: Any, drive: Drive) -> Any:
        return repeat(lambda done, states: self._substep(states, drive, done), self.substeps, hidden)

    def _substep(self, states: Any, drive: Drive, done: Any) -> Any:
        def rate(share: Any, point: Any) -> Any:
            return self.law(self.variables(point, drive, (done + share) / self.substeps))

        return self._bounded(runge_kutta_step(rate, states, drive.dt / self.substeps, self.order))

    def linearised(
        self, states: Floats, drive: Drive, tangents: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The derivatives follow the exponential midpoint rule. They only steer a search or a filter."""
        unit, length = np.eye(states.shape[1]), drive.dt[..., None] / self.substeps
        total = tangents
        for done in range(self.substeps):
            after = self._substep(states, drive, done)
            middle = self.variables((states + after) / 2, drive, (done + 0.5) / self.substeps)
            slope = self.law.slopes(middle)[..., : len(unit)] * length / 2
            # The series below fails for a stiff decay, such as friction's near rest.
            slope = np.where(unit, np.maximum(slope, -1.5), slope)
            half = unit + slope @ (unit + slope @ (unit + slope / 3) / 2)
            carried = self._carried(
                after, middle, None if tangents is None else total, half @ half, half * length
            )
            states, total = after, carried @ total if tangents is None and total is not None else carried
        assert total is not None
        return states, total

    @property
    def effort(self) -> tuple[float, float]:
        (operations, flops), calls = self.law.effort, self.substeps * STAGES[self.order]
        return calls * (operations + 12) if operations else 0, calls * flops
