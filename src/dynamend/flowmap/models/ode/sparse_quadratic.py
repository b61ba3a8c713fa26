"""A vector field in which each state depends on a few products of two variables, among many."""

from typing import Any, ClassVar

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.store.schema import storable


@storable("sparse quadratic")
class SparseQuadratic:
    """The sum over terms of `coefficients * v[left] * v[right]`; v is 1, then the standardised variables.

    Each state has terms of its own, so the cost grows in step with the states.
    """

    centre: Floats
    scale: Floats
    left: Ints  # (term, state), as are the next two
    right: Ints
    coefficients: Floats
    reads_time: ClassVar[bool] = False

    def __call__(self, variables: Any) -> Any:
        xp, rows = variables.__array_namespace__(), factors(variables, self.centre, self.scale)
        products = (rows[self.left.ravel()] * rows[self.right.ravel()]).reshape(*self.left.shape, -1)
        return xp.sum(products * self.coefficients[..., None], axis=0).T

    def slopes(self, variables: Floats) -> Floats:
        """The derivative (batch, state, variable)."""
        rows, states = factors(variables, self.centre, self.scale), np.arange(self.left.shape[1])
        slopes = np.zeros((len(states), *rows.shape))
        for left, right, coefficients in zip(self.left, self.right, self.coefficients, strict=True):
            slopes[states, left] += coefficients[:, None] * rows[right]
            slopes[states, right] += coefficients[:, None] * rows[left]
        return slopes[:, 1:].transpose(2, 0, 1) / self.scale

    @property
    def arithmetic(self) -> tuple[float, float]:
        return 8, 20 * self.coefficients.size


def factors(variables: Any, centre: Floats, scale: Floats) -> Any:
    """(factor, batch): 1, then the standardised variables."""
    xp, scaled = variables.__array_namespace__(), ((variables[:, : len(centre)] - centre) / scale).T
    return xp.concatenate([xp.ones_like(scaled[:1]), scaled])
