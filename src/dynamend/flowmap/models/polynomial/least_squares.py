"""Least-squares polynomials of every degree up to one, from a single factorisation."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.polynomial.regression import Coordinates, Regression
from dynamend.flowmap.redundancy import without_redundant
from dynamend.numerics.basis import monomials, term_count
from dynamend.numerics.pod import triangle
from dynamend.numerics.threads import in_threads

_FASTEST_ANGLE = 4 * np.pi  # a row
_BLOCK_ROWS, _SHARED_FLOPS = 4096, 2e8
_RIDGE = 1e-15  # of a column's norm: enough to tame exact dependence, too little to cost accuracy


class Polynomials:
    """QR of the scaled monomials beside the targets. The normal equations would lose half the digits."""

    def __init__(self, coordinates: Coordinates, variables: Floats, targets: Floats, degree: int) -> None:
        self.coordinates, self.rows = coordinates, len(targets)
        size = np.sqrt((targets**2).mean(axis=0))
        self.size = np.where(size > 0, size, 1e-100)
        self._points, self._targets = coordinates(variables), targets / self.size
        terms = term_count(len(coordinates), degree)
        # The parts depend on the work alone, so that any number of cores gives the same sums.
        shared = self.rows * terms**2 > _SHARED_FLOPS and self.rows > 8 * terms
        parts = np.array_split(np.arange(self.rows), 1 + shared * (1 + 2 * (self.rows > 100 * terms)))
        factor: Floats = np.vstack(in_threads(partial(self._factor, degree), parts))
        self._norms = np.linalg.norm(factor[:, :terms], axis=0) + 1e-300
        ridge = (
            np.eye(terms, factor.shape[1])
            * self._norms[:, None]
            * (1e-9 if len(coordinates.waves) else _RIDGE)
        )
        self._triangle, self._terms = triangle(np.vstack([factor, ridge])), terms

    def _factor(self, degree: int, rows: Ints) -> Floats:
        factor: Floats = np.empty((0, term_count(len(self.coordinates), degree) + len(self.size)))
        for block in _blocks(rows[0], rows[-1] + 1):
            below = np.vstack([monomials(self._points[block], degree).T, self._targets[block].T])
            factor = triangle(np.hstack([factor.T.copy(), below]).T)
        return factor

    def misfit(self, degree: int) -> Floats:
        """Each output's root-mean-square residual, inflated for the coefficients spent."""
        terms = term_count(len(self.coordinates), degree)
        squares = (self._triangle[terms:, self._terms :] ** 2).sum(axis=0)
        return self.size * np.sqrt(squares * self.rows) / max(self.rows - terms, 1e-3)

    def fit(self, degree: int) -> Regression:
        terms = term_count(len(self.coordinates), degree)
        upper = self._triangle[:terms, :terms]
        values = scipy.linalg.solve_triangular(upper, self._triangle[:terms, self._terms :])
        if (self.misfit(degree) < 1e-9 * self.size).any():
            values = values + self._correction(degree, upper, values)
        return Regression(self.coordinates, degree, values, np.ones(values.shape, bool), self.size, [])

    def _correction(self, degree: int, upper: Floats, values: Floats) -> Floats:
        """One step of iterative refinement removes the factorisation's own round-off."""
        gradient = np.zeros_like(values)
        for rows in _blocks(0, self.rows):
            basis = monomials(self._points[rows], degree)
            gradient += basis.T @ (self._targets[rows] - basis @ values)
        return scipy.linalg.cho_solve((upper, False), gradient)


def _blocks(first: int, stop: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK_ROWS, stop)) for start in range(first, stop, _BLOCK_ROWS))


def highest_degree(variables: int, most_terms: float, limit: int = 16) -> int:
    return max(
        degree for degree in range(1, limit + 1) if degree == 1 or term_count(variables, degree) <= most_terms
    )


def coordinate_choices(data: Trajectories, variables: Floats, most_guessed: int = 6) -> list[Coordinates]:
    """The plain choice; and, if some states span enough to be radians, one with their sines too."""
    periods, variables = data.schema.periods, without_redundant(data, variables)
    span = (np.nanmax(data.states, axis=0) - np.nanmin(data.states, axis=0)) * variables[
        :, : len(periods)
    ].any(axis=0)
    # The sine of a state that turns many times from row to row is only noise, with a huge slope.
    pace = np.median(np.abs(np.diff(data.interpolated, axis=0)), axis=0)
    guessed = np.flatnonzero((periods == 0) & (span > 2) & (pace < _FASTEST_ANGLE)).tolist()
    choices = [Coordinates.spanning(variables, periods)]
    return (
        [*choices, Coordinates.spanning(variables, periods, guessed)]
        if 0 < len(guessed) <= most_guessed
        else choices
    )
