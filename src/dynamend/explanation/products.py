"""Named products of variables."""

from collections.abc import Mapping, Sequence

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.numerics.basis import exponents, monomials, term_count

_MOST_TERMS = 130


def products(variables: Mapping[str, Floats], degree: int) -> dict[str, Floats]:
    """Every monomial up to `degree`, such as "x^2 y", the lowest first."""
    values, names = np.stack(list(variables.values())), list(variables)
    columns = monomials(values.reshape(len(values), -1).T, degree).T.reshape(-1, *values.shape[1:])
    return {_name(names, p): column for p, column in zip(exponents(len(names), degree), columns, strict=True)}


def affordable_degrees(variables: int, highest: int) -> list[int]:
    return [d for d in range(1, highest + 1) if d == 1 or term_count(variables, d) <= _MOST_TERMS]


def symbol(name: str) -> str:
    """A name that could be misread as a product or a number goes in brackets."""
    return name if name.isidentifier() and name != "prior" else f"[{name}]"


def _name(names: Sequence[str], powers: Ints) -> str:
    factors = (
        name if power == 1 else f"{name}^{power}" for name, power in zip(names, powers, strict=True) if power
    )
    return " ".join(factors) or "1"
