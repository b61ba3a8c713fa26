"""What both jobs say of an estimate's error, and the limits that a user may put on it."""

import re
from collections.abc import Iterable

import numpy as np

from dynamend.errors import InputError

SUFFIXES = ("", "_std", "_lower", "_upper")  # an estimate's columns; the last two bound a 90% interval
SPREAD = " spread"  # after a variable's name: its standard deviation among an ensemble's members
Z90 = 1.6449  # standard deviations from the middle of a Gaussian's 90% interval to its ends
UNBOUNDED = (-np.inf, np.inf)
_COMPANION = re.compile(r"_(std|lower|upper|q[\d.]+|above_-?[\d.]+|sample_\d+)")


def companions[T](name: str, names: Iterable[T]) -> list[T]:
    """Those of `names` that describe the estimate `name`: its interval, quantiles, probabilities and draws."""
    return [
        each for each in names if str(each).startswith(name) and _COMPANION.fullmatch(str(each), len(name))
    ]


def threshold_of(probability: str) -> float:
    return float(probability.rpartition("_")[2])


def is_probability(column: str) -> bool:
    return bool(re.search(r"_above_-?[\d.]+$", column))


def checked_bounds(name: object, low: float | None, high: float | None) -> tuple[float, float]:
    ends = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    if not ends[0] < ends[1]:
        raise InputError(f"--bounds {name}: the lower limit must be below the upper one.")
    return ends
