"""Recognising amounts, such as rain and flow, which cannot be negative."""

import numpy as np

from dynamend.arrays import Floats


def is_amount(observed: Floats) -> bool:
    """Never negative, and with many values near zero. A few faulty readings do not change the verdict."""
    scale = np.quantile(observed, 0.98)
    never_negative = observed.min() >= 0 or (
        np.mean(observed < 0) <= 0.003 and np.mean(observed == 0) >= 0.02
    )
    return bool(never_negative and np.mean(observed <= 0.06 * scale) >= 0.08)
