"""Multiple shooting by Levenberg-Marquardt, for any model that supplies its paths and their derivatives.

The unknowns are the parameters and each segment's start, so a noisy row is never trusted. A start acts on its
own segment alone, and is eliminated there (a Schur complement), which keeps the cost linear in the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from dynamend.arrays import Floats
from dynamend.numerics.gauss_newton import damped_descent, damped_steps


class Products(NamedTuple):
    """Of the residuals r and their derivatives, J along the parameters and S along a segment's start.

    `shared` is [r J]ᵀ[r J], and `own` (segment, state, column) is each free segment's Sᵀ[S r J].
    """

    shared: Floats
    own: Floats


class Equations(NamedTuple):
    """The parameters' JᵀJ and Jᵀr with the starts eliminated, and (SᵀS)⁻¹ Sᵀ[r J], by which those follow."""

    normal: Floats
    gradient: Floats
    follow: Floats


@dataclass(frozen=True)
class GaussNewton:
    """The linearised problem. `ridge` is the precision of a prior on the `parameters`, about zero.

    `pull` is that of a prior on each start, about its present value. It settles a state that a segment never shows.
    Unknowns that share one scale may be damped alike (Levenberg), by a typical `curvature`.
    """

    products: Products
    parameters: Floats
    ridge: Floats | float
    pull: Floats
    curvature: float | None = None

    def eliminated(self, damping: float = 0.0) -> Equations:
        (cross, follow), columns = self._followers(damping), len(self.products.shared)
        reduced = self.products.shared - cross.reshape(-1, columns).T @ follow.reshape(-1, columns)
        normal = reduced[1:, 1:] + self.ridge * np.eye(columns - 1)
        return Equations(normal, reduced[1:, 0] + self.ridge * self.parameters, follow)

    def step(self, damping: float) -> tuple[Floats, Floats]:
        """The changes of the parameters and of the starts.

        A parameter is damped by its curvature plus the median one, so that idle ones stay put.
        """
        normal, gradient, follow = self.eliminated(damping)
        scale = (
            np.full(len(gradient), self.curvature)
            if self.curvature
            else self._curvature + np.median(self._curvature)
        )
        change = damped_steps(normal, gradient, scale)(damping)
        return change, -follow[..., 0] - follow[..., 1:] @ change

    @cached_property
    def _curvature(self) -> Floats:
        """The diagonal of the undamped `normal`."""
        return (np.diag(self.products.shared) - np.einsum("sij,sij->j", *self._followers(0)))[1:] + self.ridge

    def _followers(self, damping: float) -> tuple[Floats, Floats]:
        """Sᵀ[r J], and (SᵀS + pull + damping · the median segment's diagonal)⁻¹ times that."""
        square, cross = np.split(self.products.own, [len(self.pull)], axis=2)
        curvature = np.einsum("sii->si", square)
        typical = np.median(curvature, axis=0) if len(square) else 0
        if self.curvature:
            typical = 0.1 * self.curvature / len(square)
        added = self.pull + 1e-12 * curvature + damping * typical
        return cross, np.linalg.inv(square + added[..., None] * np.eye(len(self.pull))) @ cross


class Problem(Protocol):
    """A model's paths from the segments' starts."""

    @property
    def cost(self) -> float: ...

    @property
    def linearised(self) -> GaussNewton: ...

    def moved(self, parameters: Floats, starts: Floats) -> Self:
        """With these changes to its parameters, and to its (segment, state) starts."""
        ...


def solved[P: Problem](problem: P, iterations: int, damping: float, tolerance: float) -> P:
    def trials(at: P) -> Callable[[float], P]:
        linearised = at.linearised
        return lambda damping: at.moved(*linearised.step(damping))

    return damped_descent(lambda at: at.cost, trials, problem, iterations, damping, tolerance)[0]
