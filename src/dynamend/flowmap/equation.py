"""A vector field's right-hand side: a regression, plus any prior and periodic forces."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.flowmap.prior import Prior
from dynamend.flowmap.regression import Regression
from dynamend.storable import storable

_NUDGE = 1e-7


@storable
class Equation:
    """`regression + prior + size * (extras @ weights)`, of the states, the inputs and, last, the time.

    The extras are the prior's own values, so that a wrong factor can be undone, then the forces' cosines
    and sines. A force's phase is `(turns + detuning) * (time - middle) / span`.
    """

    regression: Regression
    prior: Prior | None
    weights: Floats
    active: Bools
    turns: Floats
    detuning: Floats
    middle: float = 0.0
    span: float = 1.0

    @classmethod
    def of(cls, regression: Regression, prior: Prior | None = None) -> "Equation":
        active = np.eye(len(regression.size), dtype=bool)[: None if prior else 0]
        return cls(regression, prior, np.zeros(active.shape), active, np.empty(0), np.empty(0))

    def forced(self, frequency: float, times: Floats) -> "Equation":
        """With one more force, of no strength yet, at `frequency` in radians per unit of time."""
        middle, span = float(times.max() + times.min()) / 2, float(np.ptp(times))
        at = [len(self.weights) - len(self.turns), len(self.weights)]
        weights, active = np.insert(self.weights, at, 0, axis=0), np.insert(self.active, at, True, axis=0)
        turns, detuning = np.r_[self.turns, frequency * span], np.r_[self.detuning, 0]
        return Equation(self.regression, self.prior, weights, active, turns, detuning, middle, span)

    def around(self, regression: Regression) -> "Equation":
        """The same prior and forces beside another regression."""
        weights, known = (
            self.weights * self.regression.size / regression.size,
            len(self.weights) - 2 * len(self.turns),
        )
        weights[:known] = self.weights[:known]
        return replace(self, regression=regression, weights=weights)

    @property
    def frequencies(self) -> Floats:
        return (self.turns + self.detuning) / self.span

    def __call__(self, variables: Any) -> Any:
        value = self.regression(variables)
        if not len(self.weights):
            return value
        extras, size = self._extras(variables), self.regression.size
        return value + size * (extras @ self.weights + (extras[:, : len(size)] if self.prior else 0))

    def _extras(self, variables: Any) -> Any:
        xp, phases = variables.__array_namespace__(), (variables[:, -1:] - self.middle) * self.frequencies
        known = [self.prior(variables) / self.regression.size] if self.prior else []
        return xp.concatenate([*known, xp.cos(phases), xp.sin(phases)], axis=1)

    @property
    def effort(self) -> tuple[float, float]:
        operations, flops = self.regression.effort
        return (
            (0, flops + 2000)
            if self.prior
            else (operations + 8 * len(self.turns), flops + 40 * len(self.turns))
        )

    @cached_property
    def parameters(self) -> Floats:
        return np.concatenate([self.regression.parameters, self.weights[self.active], self.detuning])

    def with_parameters(self, values: Floats) -> "Equation":
        own, chosen, detuning = self._parts(values)
        weights = np.zeros_like(self.weights)
        weights[self.active] = chosen
        return replace(
            self, regression=self.regression.with_parameters(own), weights=weights, detuning=detuning
        )

    def restricted(self, kept: Bools, values: Floats) -> "Equation":
        """With new `values`, and only the `kept` of its coefficients still free."""
        equation, (own, chosen, _) = self.with_parameters(values), self._parts(kept)
        terms, extras = self.regression.active.copy(), self.active.copy()
        terms[self.regression.active], extras[self.active] = own[: terms.sum()], chosen
        return replace(equation, regression=replace(equation.regression, active=terms), active=extras)

    def _parts(self, values: Any) -> list[Any]:
        return np.split(values, np.cumsum([len(self.regression.parameters), self.active.sum()]))

    def slopes(self, variables: Floats) -> Floats:
        """Along the states only, as far as the prior goes."""
        slopes, size = self.regression.slopes(variables), self.regression.size
        if self.prior:
            states, gain = len(size), 1 + np.diag(self.weights)
            nudges = _NUDGE * np.abs(self.prior.probes[:, :states]).max(axis=0, initial=1e-30)
            shifts = np.eye(states + 1, variables.shape[1], -1) * np.r_[0, nudges][:, None]
            values = self.prior(np.concatenate(variables + shifts[:, None])).reshape(states + 1, -1, states)
            slopes[..., :states] += np.moveaxis(values[1:] - values[0], 0, 2) / nudges * gain[:, None]
        return slopes

    def sensitivity(self, variables: Floats, seed: Floats) -> Floats:
        own = self.regression.sensitivity(variables, seed)
        if not len(self.weights):
            return own
        extras, seed, (rows, outputs) = (
            self._extras(variables),
            seed * self.regression.size,
            np.nonzero(self.active),
        )
        forces = slice(len(self.weights) - 2 * len(self.turns), None)
        (cosine, sine), (a, b) = np.hsplit(extras[:, forces], 2), np.vsplit(self.weights[forces], 2)
        turning = (seed @ b.T * cosine[:, None] - seed @ a.T * sine[:, None]) * (
            variables[:, None, -1:] - self.middle
        )
        return np.concatenate([own, seed[..., outputs] * extras[:, None, rows], turning / self.span], axis=2)
