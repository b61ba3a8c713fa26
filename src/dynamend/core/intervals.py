"""What both jobs say of an estimate's error, and the limits that a user may put on it."""

import numpy as np

from dynamend.errors import InputError

SUFFIXES = ("", "_std", "_lower", "_upper")  # an estimate's columns; the last two bound a 90% interval
Z90 = 1.6449  # standard deviations from the middle of a Gaussian's 90% interval to its ends
UNBOUNDED = (-np.inf, np.inf)


def checked_bounds(name: object, low: float | None, high: float | None) -> tuple[float, float]:
    ends = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    if not ends[0] < ends[1]:
        raise InputError(f"--bounds {name}: the lower limit must be below the upper one.")
    return ends
