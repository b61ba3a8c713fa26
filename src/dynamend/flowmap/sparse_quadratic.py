"""A vector field in which each state depends on a few products of two variables, among many."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.store.schema import storable


@storable("sparse quadratic")
class SparseQuadratic:
    """`(v[left] * v[right]) @ coefficients`, where v is 1 and then the standardised states and inputs."""

    centre: Floats
    scale: Floats
    left: Ints
    right: Ints
    coefficients: Floats  # (term, state)
    reads_time: ClassVar[bool] = False

    def factors(self, variables: Any) -> Any:
        xp, scaled = (
            variables.__array_namespace__(),
            (variables[:, : len(self.centre)] - self.centre) / self.scale,
        )
        return xp.concatenate([xp.ones_like(scaled[:, :1]), scaled], axis=1)

    def terms(self, variables: Any) -> Any:
        factors = self.factors(variables)
        return factors[:, self.left] * factors[:, self.right]

    def __call__(self, variables: Any) -> Any:
        return self.terms(variables) @ self.coefficients

    def slopes(self, variables: Floats) -> Floats:
        """The derivative (batch, state, variable)."""
        factors, (terms, states) = self.factors(variables), np.nonzero(self.coefficients)
        slopes = np.zeros((self.coefficients.shape[1], factors.shape[1], len(factors)))
        for one, other in (self.left, self.right), (self.right, self.left):
            np.add.at(
                slopes, (states, one[terms]), (factors[:, other[terms]] * self.coefficients[terms, states]).T
            )
        return slopes[:, 1:].transpose(2, 0, 1) / self.scale

    @cached_property
    def arithmetic(self) -> tuple[float, float]:
        return 8, self.coefficients.size + 8 * len(self.left)
