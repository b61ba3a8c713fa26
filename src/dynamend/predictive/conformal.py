"""Intervals from the quantiles of held-out errors, widened where those are few."""

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.intervals import Z90

LEVEL = 0.9


def central_range(standardised: Floats) -> tuple[float, float]:
    """The range that holds the central 90% of such errors.

    It may be lopsided, as rain's is, but a chance bias in the sample does not close either side.
    """
    low, high = np.quantile(standardised, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    least = max((high - low) / 4, 1e-3)
    return float(min(low, -least)), float(max(high, least))


def small_sample_factor(independent: float) -> float:
    """Student's prediction interval from that many values over the normal one: t(n - 1) · √(1 + 1/n) / z."""
    from scipy.special import stdtrit

    count = max(independent, 2.5)
    return float(stdtrit(count - 1, (1 + LEVEL) / 2) * np.sqrt(1 + 1 / count) / Z90)


def independent_values(errors: Floats, series: Ints) -> float:
    """The effective size n · (1 - ρ) / (1 + ρ) of errors that are in order of time within each `series`.

    ρ is the correlation of neighbours, with Kendall's (1954) allowance for its bias in short series.
    """
    follows = series[1:] == series[:-1]
    if not follows.any():
        return float(len(errors))
    centred = errors - errors.mean()
    early, late = centred[:-1][follows], centred[1:][follows]
    correlation = 2 * (early @ late) / (early @ early + late @ late + 1e-300)
    correlation = np.clip(correlation + (1 + 3 * correlation) / follows.sum(), 0, 1)
    return float(len(errors) * (1 - correlation) / (1 + correlation))
