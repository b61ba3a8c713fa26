"""Monomials of several variables, in order of total degree, so that a lower degree is a prefix."""

from collections.abc import Callable
from functools import cache, partial
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints


def term_count(variables: int, degree: int) -> int:
    return comb(variables + degree, degree)


@cache
def exponents(variables: int, degree: int) -> Ints:
    """(term, variable) powers, in the order of `monomials`."""
    picks = (p for d in range(degree + 1) for p in combinations_with_replacement(range(variables), d))
    return np.array([np.bincount(np.array(pick, int), minlength=variables) for pick in picks])


def monomials(points: Any, degree: int) -> Any:
    """(batch, term) from (batch, variable), NumPy or JAX. Each term costs one product."""
    xp, (batch, count) = points.__array_namespace__(), points.shape
    if xp is np:  # in place, which halves the work
        rows = np.empty((term_count(count, max(degree, 0)), batch), points.dtype)
        rows[0], rows[1 : 1 + count] = 1, points.T[: len(rows) - 1]
        for level in _products(count, degree):
            for variable, below, place in level:
                np.multiply(rows[variable], rows[below], out=rows[place])
        return rows.T
    rows = xp.concatenate([xp.ones((1, batch), points.dtype), points.T][: degree + 1])
    for level in _products(count, degree):
        rows = xp.concatenate([rows, *(rows[variable] * rows[below] for variable, below, _ in level)])
    return rows.T


@cache
def _products(variables: int, degree: int) -> list[list[tuple[slice, slice, slice]]]:
    """For each degree from 2 on: a variable, the terms that it multiplies, and where the products go."""
    levels = []
    for below in range(1, degree):
        end = at = term_count(variables, below)
        # Variable i multiplies the terms that hold no earlier variable, and those come last.
        tails = [term_count(variables - i - 1, below) for i in range(variables)]
        levels.append(
            [
                (slice(i + 1, i + 2), slice(end - tail, end), slice(at, at := at + tail))
                for i, tail in enumerate(tails)
            ]
        )
    return levels


def polynomial(coefficients: Any, variables: int, degree: int) -> Callable[[Any], Any]:
    """The function `monomials(points, degree) @ coefficients`, whose result is in column order.

    A high degree is taken as a polynomial in the first variable whose coefficients are polynomials in the
    others. That needs far fewer monomials, and leaves the rest to one matrix product.
    """
    terms, outputs = coefficients.shape
    fewer = term_count(max(variables - 1, 0), degree)
    if variables < 2 or terms < 1.5 * (fewer + (degree + 1) * outputs) + 30:
        return partial(_expanded, coefficients, degree)
    table = np.zeros((degree + 1, outputs, fewer))
    table[exponents(variables, degree)[:, 0], :, _without_first(variables, degree)] = coefficients
    return partial(_nested, table)


def _expanded(coefficients: Any, degree: int, points: Any) -> Any:
    return (coefficients.T @ monomials(points, degree).T).T


def _nested(table: Floats, points: Any) -> Any:
    """`table` is (power of the first variable, output, term of the others)."""
    degree, (outputs, terms) = len(table) - 1, table.shape[1:]
    factors = table.reshape(-1, terms) @ monomials(points[:, 1:], degree).T
    first, value = points.T[0], factors[-outputs:]
    for power in reversed(range(degree)):
        value = value * first + factors[power * outputs : (power + 1) * outputs]
    return value.T


@cache
def _without_first(variables: int, degree: int) -> list[int]:
    """For each term, the place of what is left of it among the terms of the other variables."""
    place = {tuple(powers): term for term, powers in enumerate(exponents(variables - 1, degree))}
    return [place[tuple(powers[1:])] for powers in exponents(variables, degree)]


def differentiate(coefficients: Floats, variables: int, degree: int) -> Floats:
    """From (term, output), the derivatives' coefficients (term of one degree less, output, variable)."""
    above, powers = _raised(variables, degree)
    return (coefficients[above] * powers[..., None]).swapaxes(1, 2)


@cache
def _raised(variables: int, degree: int) -> tuple[Ints, Ints]:
    """For each term below `degree` and each variable: the term with one more of it, and that power."""
    place = {tuple(powers): term for term, powers in enumerate(exponents(variables, degree))}
    lower = exponents(variables, degree - 1)
    above = [[place[tuple(powers + unit)] for unit in np.eye(variables, dtype=int)] for powers in lower]
    return np.array(above), lower + 1
