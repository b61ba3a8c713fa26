"""Recognising amounts, such as rain and flow, which cannot be negative."""

import numpy as np

from dynamend.arrays import Floats


def is_amount(observed: Floats) -> bool:
    """Never negative, and with many values in the lowest twentieth of the way from zero to the highest."""
    return bool(observed.min() >= 0 and np.mean(observed <= 0.05 * np.quantile(observed, 0.999)) >= 0.08)
