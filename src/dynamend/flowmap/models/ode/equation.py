"""A vector field's right-hand side: a regression, plus any prior and special terms."""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.flowmap.models.ode.terms import Bend, Force, Term
from dynamend.flowmap.models.polynomial.regression import Regression
from dynamend.flowmap.prior import Prior
from dynamend.store.schema import storable

_NUDGE = 1e-7


@storable("equation")
class Equation:
    """`regression + prior + size * (extras @ weights)`, of the states, the inputs and, last, the time.

    The extras are the prior's own values, so that a wrong factor can be undone, and then the terms'.
    The parameters are the regression's, the `active` weights and the terms' shapes.
    """

    regression: Regression
    prior: Prior | None
    terms: tuple[Term, ...]
    weights: Floats
    active: Bools

    @classmethod
    def of(cls, regression: Regression, prior: Prior | None = None) -> Equation:
        active = np.eye(len(regression.size), dtype=bool)[: None if prior else 0]
        return cls(regression, prior, (), np.zeros(active.shape), active)

    def with_term(self, term: Term) -> Equation:
        """With one more, of no strength yet."""
        added = np.ones((term.count, self.weights.shape[1]), bool)
        weights, active = np.vstack([self.weights, 0.0 * added]), np.vstack([self.active, added])
        return replace(self, terms=(*self.terms, term), weights=weights, active=active)

    def without_bends(self) -> Equation:
        kept = [not isinstance(term, Bend) for term in self.terms]
        counts = [self._first_row, *(term.count for term in self.terms)]
        rows, terms = np.repeat([True, *kept], counts), tuple(compress(self.terms, kept))
        return replace(self, terms=terms, weights=self.weights[rows], active=self.active[rows])

    def around(self, regression: Regression) -> Equation:
        """The same prior and terms beside another regression."""
        weights = self.weights * self.regression.size / regression.size
        weights[: self._first_row] = self.weights[: self._first_row]
        return replace(self, regression=regression, weights=weights)

    def __call__(self, variables: Any) -> Any:
        if self.prior and not len(self.parameters):
            return self.prior(variables)
        value = self.regression(variables)
        if not len(self.weights):
            return value
        extras, size = self.extras(variables), self.regression.size
        added = (self.weights.T @ extras.T).T
        return value + size * (added + extras[:, : len(size)] if self.prior else added)

    def extras(self, variables: Any) -> Any:
        columns = [self.prior(variables) / self.regression.size] if self.prior else []
        columns += [term(variables) for term in self.terms]
        return variables.__array_namespace__().concatenate(columns or [variables[:, :0]], axis=1)

    @cached_property
    def reads_time(self) -> bool:
        return bool(self.prior) or any(isinstance(term, Force) for term in self.terms)

    @property
    def arithmetic(self) -> tuple[float, float]:
        (operations, flops), terms = self.regression.arithmetic, len(self.terms)
        return (0, flops + 2000) if self.prior else (operations + 12 * terms, flops + 100 * terms)

    @cached_property
    def parameters(self) -> Floats:
        shapes = (term.shape for term in self.terms)
        return np.concatenate([self.regression.parameters, self.weights[self.active], *shapes])

    @property
    def coefficient_count(self) -> int:
        return len(self.regression.parameters) + int(self.active.sum())

    def with_parameters(self, values: Floats) -> Equation:
        own, chosen, *shapes = self._parts(values)
        weights = np.zeros_like(self.weights)
        weights[self.active] = chosen
        terms = tuple(replace(term, shape=shape) for term, shape in zip(self.terms, shapes, strict=True))
        return replace(self, regression=self.regression.with_parameters(own), terms=terms, weights=weights)

    def restricted(self, kept: Bools, values: Floats) -> Equation:
        """With new `values`, and only the `kept` of its coefficients still free."""
        equation, (own, chosen, *_) = self.with_parameters(values), self._parts(kept)
        monomials, extras = self.regression.active.copy(), self.active.copy()
        monomials[self.regression.active], extras[self.active] = own, chosen
        return replace(equation, regression=replace(equation.regression, active=monomials), active=extras)

    def slopes(self, variables: Floats) -> Floats:
        """Only those along the states are complete."""
        slopes, size = self.regression.slopes(variables), self.regression.size
        if self.prior:
            slopes[..., : len(size)] += self.prior.slopes(variables) * (1 + np.diag(self.weights))[:, None]
        for term, weights in self._weighted_terms:
            if isinstance(term, Bend):
                moved, nudge = variables.copy(), _NUDGE * term.scale
                moved[:, term.column] += nudge
                slopes[..., term.column] += (term(moved) - term(variables)) @ weights * size / nudge
                if term.factor is not None:
                    profile = term.profile(variables[:, term.column])
                    slopes[..., term.factor] += profile @ weights * size / term.factor_scale
        return slopes

    def sensitivity(self, variables: Floats, seed: Floats) -> Floats:
        own = self.regression.sensitivity(variables, seed)
        if not len(self.weights):
            return own
        seed, (rows, outputs) = seed * self.regression.size, np.nonzero(self.active)
        parts = [own, seed[..., outputs] * self.extras(variables)[:, None, rows]]
        for term, weights in self._weighted_terms:
            value = term(variables)
            for nudge in _NUDGE * np.eye(len(term.shape)):
                change = (replace(term, shape=term.shape + nudge)(variables) - value) @ weights / _NUDGE
                parts.append(seed @ change[..., None])
        return np.concatenate(parts, axis=2)

    @property
    def _first_row(self) -> int:
        return len(self.regression.size) if self.prior else 0

    @cached_property
    def _weighted_terms(self) -> list[tuple[Term, Floats]]:
        stops = self._first_row + np.cumsum([term.count for term in self.terms], dtype=int)
        return [
            (term, self.weights[stop - term.count : stop])
            for term, stop in zip(self.terms, stops, strict=True)
        ]

    def _parts(self, values: Any) -> list[Any]:
        sizes = [
            len(self.regression.parameters),
            int(self.active.sum()),
            *(len(term.shape) for term in self.terms),
        ]
        return np.split(values, np.cumsum(sizes)[:-1])
