"""Monomials of several variables, in order of total degree, so that a lower degree is a prefix."""

from functools import cache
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
    xp, count = points.__array_namespace__(), points.shape[1]
    rows = points.T.copy() if xp is np else points.T
    blocks = [xp.ones_like(rows[:1]), rows][: degree + 1]
    for below in range(1, degree):
        # Variable i multiplies the terms that hold no earlier variable, and those come last.
        tails = (term_count(count - i - 1, below) for i in range(count))
        blocks.append(xp.concatenate([rows[i : i + 1] * blocks[-1][-tail:] for i, tail in enumerate(tails)]))
    return xp.concatenate(blocks).T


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
