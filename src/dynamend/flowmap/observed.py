"""Steppers whose hidden state is the measured state, started by an extended Kalman filter."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.numerics import kalman
from dynamend.store.schema import storable

_LOST = 6  # standard deviations of the noise


@storable("observed stepper")
class Observed(Stepper):
    """`mean` and `spread` stand in for a state that a history never shows.

    `worst_miss` is each state's largest error over one step of the training data, spikes aside.
    """

    law: Any  # a `Regression`, an `Equation` or a `SparseLaw`
    bounds: Floats
    mean: Floats
    spread: Floats
    noise: Floats
    process_noise: Floats
    worst_miss: Floats | None = field(default=None, kw_only=True)

    def derivatives(
        self, states: Floats, after: Floats, drive: Drive, parameters: bool = False
    ) -> tuple[Floats, Floats | None]:
        """Of the step that led to `after`: along the states (batch, state, state), and along the law's
        `parameters` (batch, state, parameter) if they are asked for."""
        raise NotImplementedError

    def with_parameters(self, values: Floats) -> Self:
        return replace(self, law=self.law.with_parameters(values))

    def with_prior(self, prior: Callable[..., Any] | None) -> Stepper:
        known = getattr(self.law, "prior", None)
        if known is None:
            return super().with_prior(prior)
        return replace(self, law=replace(self.law, prior=known.restored(prior)))

    def init(self, history: History) -> Floats:
        """An extended Kalman filter, unless the last row is exact and complete."""
        if not self.noise.any() and np.isfinite(last := history.states[:, -1]).all():
            return last
        return self.tracked(history, self.process_noise)[0]

    def tracked(self, history: History, process_noise: Floats) -> tuple[Floats, Floats]:
        """The last states, and each history's log-likelihood. `process_noise` may differ between them."""
        rows, total = history.states.swapaxes(0, 1), np.zeros(len(history.states))
        noise, process_noise = (np.maximum(v, 1e-7 * self.spread) ** 2 for v in (self.noise, process_noise))
        states, covariance = self._restarted(rows[0], noise)
        for number, row in enumerate(rows[1:]):
            before, drive = states, history.drive(number)
            states = self.step(before, drive)
            jacobian = self.derivatives(before, states, drive)[0]
            covariance = kalman.propagate(covariance, jacobian, process_noise)
            states, covariance, likelihood = kalman.update(
                states, covariance, row - states, np.eye(len(noise)), noise
            )
            # A row counts for no worse than an outlier, so that one spike decides nothing.
            total += np.fmax(likelihood, -(np.log(noise).sum() + _LOST**2 + len(noise)) / 2)
            # A filter that has lost the track starts again from the measurement.
            lost = ~np.isfinite(states).all(axis=1) | (np.abs(states - row) > _LOST * noise**0.5).any(axis=1)
            states[lost], covariance[lost] = self._restarted(row[lost], noise)
        return states, total

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        return replace(self, mean=self.mean + offset).init(history)

    def _restarted(self, row: Floats, noise: Floats) -> tuple[Floats, Floats]:
        variance = np.where(np.isnan(row), self.spread**2, noise)
        return np.where(np.isnan(row), self.mean, row), variance[:, None] * np.eye(len(noise))

    def _bounded(self, states: Any) -> Any:
        return states.__array_namespace__().clip(states, *self.bounds) if self._has_bounds else states

    @cached_property
    def _has_bounds(self) -> bool:
        return bool(np.isfinite(self.bounds).any())

    def _unless_bounded(self, after: Floats, derivative: Floats) -> Floats:
        if not self._has_bounds:
            return derivative
        return derivative * ((after > self.bounds[0]) & (after < self.bounds[1]))[..., None]
