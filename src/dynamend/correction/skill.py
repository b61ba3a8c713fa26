"""The evidence that comes with a correction."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.observations import Points
from dynamend.evaluation import metrics
from dynamend.storable import storable

LATER = "later times"
UNSEEN = "unseen places"
BOTH = "unseen places, later times"


@storable
class Candidate:
    """A method's cross-validated RMSE and its weight, at stations and between them. These chose the blend."""

    method: str
    rmse_at_stations: float
    rmse_between: float
    weight_at_stations: float
    weight_between: float
    note: str

    def scaled(self, share: float) -> Candidate:
        """When only that share of the correction is applied, and the raw simulation takes the rest."""
        rest = (1 - share) * (self.method == "raw")
        at, between = (share * weight + rest for weight in (self.weight_at_stations, self.weight_between))
        return replace(self, weight_at_stations=at, weight_between=between)


@storable
class HeldOut:
    """A test on rows that chose nothing. With `analysis`, other sensors' readings of the same time were used.

    `scores` cover all its rows; the rows themselves are thinned if there are many.
    """

    test: str
    analysis: bool
    scores: dict[str, float]
    points: Points
    observed: Floats
    raw: Floats
    estimate: Floats
    lower: Floats
    upper: Floats


@storable
class Evidence:
    """For one variable. `dropped` counts observations by reason; `outliers` were left out of fits and tests."""

    observations: int
    dropped: dict[str, int]
    outliers: Points
    outlier_values: Floats
    free_running: bool
    candidates: list[Candidate]
    tests: list[HeldOut]
    reason: str
    cautions: list[str]


def scores(
    observed: Floats, raw: Floats, estimate: Floats, interval: tuple[Floats, Floats]
) -> dict[str, float]:
    return {
        "count": len(observed),
        "raw_rmse": metrics.rmse(raw, observed),
        "rmse": metrics.rmse(estimate, observed),
        "raw_bias": metrics.bias(raw, observed),
        "bias": metrics.bias(estimate, observed),
        "coverage": metrics.coverage(interval, observed),
    }


def distribution_scores(
    observed: Floats, raw: Floats, estimate: Floats, place: np.ndarray
) -> dict[str, float]:
    """Means over stations, of the Wasserstein distance and of the errors in the 99th percentile and dry share."""
    own = [place == number for number in np.unique(place)[:200]]
    measures = {
        "wasserstein": metrics.wasserstein,
        "p99_error": lambda values, truth: abs(metrics.p99_error(values, truth)),
        "zero_share_error": lambda values, truth: abs(np.mean(values == 0) - np.mean(truth == 0)),
    }
    return {
        prefix + name: float(np.mean([measure(values[rows], observed[rows]) for rows in own]))
        for name, measure in measures.items()
        for prefix, values in (("raw_", raw), ("", estimate))
    }
