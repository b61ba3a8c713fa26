"""The evidence that comes with a correction."""

import math
from dataclasses import dataclass, field

from dynamend.arrays import Floats
from dynamend.core.observations import Points
from dynamend.core.transforms import KINDS
from dynamend.predictive.copula import coordinates_of
from dynamend.predictive.fit_copula import Scored
from dynamend.store.schema import UNSTORED, storable

LATER = "later times"
UNSEEN = "unseen places"
BOTH = "unseen places, later times"
NEW_RUN = "unseen runs"


@storable("candidate")
class Candidate:
    """A method's cross-validated RMSE and its weight, at stations and between them. These chose the blend.

    The RMSE is that of the transformed error, with each station weighed by its own scale.
    """

    method: str
    rmse_at_stations: float
    rmse_between: float
    weight_at_stations: float
    weight_between: float
    note: str


@dataclass(frozen=True, eq=False)
class TestRows:
    """`pit` is the predicted probability of a lower value, drawn at random within the mass on a bound."""

    points: Points
    observed: Floats
    raw: Floats
    estimate: Floats
    lower: Floats
    upper: Floats
    pit: Floats


@storable("held-out test")
class HeldOut:
    """A test on rows that chose nothing. With `analysis`, other sensors' readings of the same time were used.

    Its `rows` copy observations, and so stay out of files.
    """

    test: str
    analysis: bool
    scores: dict[str, float]
    rows: TestRows | None = field(default=None, metadata=UNSTORED)


@storable("evidence")
class Evidence:
    """For one variable. `dropped` counts observations by reason; `outliers` were left out of the fit alone.

    `scored` are cross-validated errors for a copula to be fitted to, if the method has them.
    """

    observations: int
    dropped: dict[str, int]
    outliers: Points
    outlier_values: Floats
    free_running: bool
    candidates: list[Candidate]
    tests: list[HeldOut]
    reason: str
    cautions: list[str]
    error: str = "additive"
    scored: list[Scored | None] = field(default_factory=list, metadata=UNSTORED)


def scored_errors(evidence: Evidence) -> list[Scored | None]:
    """The cross-validated errors, or else those of the held-out tests."""
    from scipy.special import ndtri

    def scored(later: bool) -> Scored | None:
        for rows in (each.rows for each in evidence.tests if (each.test == LATER) == later and each.rows):
            score = ndtri(rows.pit.clip(1e-4, 1 - 1e-4))
            return Scored(
                rows.points.times, rows.points.place, coordinates_of(rows.points.places), score, 1 + 0 * score
            )
        return None

    return evidence.scored or [scored(later=True), scored(later=False), None]


def described(name: str, evidence: Evidence, bounds: tuple[float, float], with_tests: bool) -> str:
    outliers = f", of which {len(evidence.outliers)} were left out of the fit" * bool(len(evidence.outliers))
    limits = [
        f"{word} {end:g}"
        for word, end in zip(("at least", "at most"), bounds, strict=True)
        if math.isfinite(end)
    ]
    error = f"The error is {KINDS[evidence.error]}" + f", and values are {' and '.join(limits)}" * bool(
        limits
    )
    lines = [f"{name}: {evidence.observations} observations{outliers}. {error}. {evidence.reason}"]
    measure, label = ("wasserstein", "Wasserstein distance") if evidence.free_running else ("rmse", "RMSE")
    for test in evidence.tests if with_tests else ():
        scores, by_station = test.scores, ""
        if "station_ratio" in scores:
            by_station = (
                f"; stations keep {scores['station_ratio']:.0%} of their raw RMSE, "
                f"the worst {scores['worst_station_ratio']:.0%}"
            )
        lines.append(
            f"  {test.test}{', with same-time observations' * test.analysis}: {label} {scores[measure]:.3g} "
            f"(raw {scores['raw_' + measure]:.3g}){by_station}; 90% interval covers {scores['coverage']:.0%}"
        )
    return "\n".join(lines)
