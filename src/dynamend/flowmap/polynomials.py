"""Least-squares polynomials of every degree up to one, from a single factorisation."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.regression import Coordinates, Regression
from dynamend.numerics.basis import monomials, term_count

_BLOCK_ROWS = 8192
_RIDGE = 1e-15  # of a column's norm: enough to tame exact dependence, too little to cost accuracy


class Polynomials:
    """QR of the scaled monomials beside the targets. The normal equations would lose half the digits."""

    def __init__(self, coordinates: Coordinates, variables: Floats, targets: Floats, degree: int) -> None:
        self.coordinates, self.rows = coordinates, len(targets)
        size = np.sqrt((targets**2).mean(axis=0))
        self.size = np.where(size > 0, size, 1e-100)
        self._points, self._targets = coordinates(variables), targets / self.size
        terms = term_count(len(coordinates), degree)
        triangle = np.empty((0, terms + targets.shape[1]))
        for rows in self._blocks():
            block = np.hstack([monomials(self._points[rows], degree), self._targets[rows]])
            triangle = _triangle(triangle, block)
        self._norms = np.linalg.norm(triangle[:, :terms], axis=0) + 1e-300
        ridge = (
            np.eye(terms, triangle.shape[1])
            * self._norms[:, None]
            * (1e-9 if len(coordinates.waves) else _RIDGE)
        )
        self._triangle, self._terms = _triangle(triangle, ridge), terms

    def misfit(self, degree: int) -> Floats:
        """Each output's root-mean-square residual, inflated for the coefficients spent."""
        terms = term_count(len(self.coordinates), degree)
        squares = (self._triangle[terms:, self._terms :] ** 2).sum(axis=0)
        return self.size * np.sqrt(squares * self.rows) / max(self.rows - terms, 1e-3)

    def fit(self, degree: int) -> Regression:
        terms = term_count(len(self.coordinates), degree)
        triangle = self._triangle[:terms, :terms]
        values = linalg.solve_triangular(triangle, self._triangle[:terms, self._terms :])
        if (self.misfit(degree) < 1e-9 * self.size).any():
            values = values + self._correction(degree, triangle, values)
        return Regression(self.coordinates, degree, values, np.ones(values.shape, bool), self.size, [])

    def _correction(self, degree: int, triangle: Floats, values: Floats) -> Floats:
        """One step of iterative refinement removes the factorisation's own round-off."""
        gradient = np.zeros_like(values)
        for rows in self._blocks():
            basis = monomials(self._points[rows], degree)
            gradient += basis.T @ (self._targets[rows] - basis @ values)
        return linalg.cho_solve((triangle, False), gradient)

    def _blocks(self) -> Iterator[slice]:
        return (slice(start, start + _BLOCK_ROWS) for start in range(0, self.rows, _BLOCK_ROWS))


def _triangle(above: Floats, below: Floats) -> Floats:
    stack = np.empty((len(above) + len(below), above.shape[1]), order="F")
    stack[: len(above)], stack[len(above) :] = above, below
    return np.triu(linalg.qr(stack, mode="raw", overwrite_a=True, check_finite=False)[1])


def highest_degree(variables: int, most_terms: float, limit: int = 16) -> int:
    return max(
        degree for degree in range(1, limit + 1) if degree == 1 or term_count(variables, degree) <= most_terms
    )


def coordinate_choices(data: Trajectories, variables: Floats) -> list[Coordinates]:
    """The plain choice; and, if some states span enough to be radians, one with their sines too."""
    periods = data.schema.periods
    span = np.nanmax(data.states, axis=0) - np.nanmin(data.states, axis=0)
    guessed = np.flatnonzero((periods == 0) & (span > 2)).tolist()
    choices = [Coordinates.spanning(variables, periods)]
    return [*choices, Coordinates.spanning(variables, periods, guessed)] if 0 < len(guessed) <= 6 else choices
