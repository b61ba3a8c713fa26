"""Scoring a correction on later times and withheld sensors, which had no part in making it."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.disaggregation import disaggregated
from dynamend.core.intervals import SUFFIXES
from dynamend.core.matching import Matches
from dynamend.core.odds import Odds
from dynamend.core.transforms import wrapped
from dynamend.correction import evidence
from dynamend.correction.application import Application
from dynamend.correction.blend import Blend
from dynamend.correction.estimates import Estimates
from dynamend.correction.evidence import HeldOut, TestRows
from dynamend.correction.limits import Limits
from dynamend.evaluation import metrics
from dynamend.validation.splits import Holdout

_SCORED_ROWS = 100_000
KEPT_ROWS = 20_000
_ROWS_AT_A_STATION = 10
_LEVELS = Odds(tuple(range(5, 100, 5)))


def held_out_tests(
    application: Application, matches: Matches, split: Holdout, limits: Limits, distributions: bool = False
) -> list[HeldOut]:
    """Of a correction that was fitted without the held-out rows, as `apply` would deliver it."""
    later, withheld, fixed = split.later, split.withheld, split.sensors.fixed
    tests = {
        evidence.LATER: later & ~(withheld & fixed),
        evidence.UNSEEN: withheld & ~later,
        evidence.BOTH: withheld & later & fixed,
    }
    rows = _some(np.flatnonzero(later | withheld), _SCORED_ROWS)
    found = _estimated(application, matches.take(rows), limits) if len(rows) else None
    scored = [
        HeldOut(name, False, scores_of(part := _part(found, own[rows]), distributions), _kept(part))
        for name, own in tests.items()
        if found and own[rows].any()
    ]
    if isinstance(application.correction, Blend) and application.correction.analysis:
        times = matches.points.times
        early = times <= np.quantile(times, min(2 * _SCORED_ROWS / len(times), 1))
        if (asked := np.flatnonzero(early & tests[evidence.UNSEEN])).size:
            given = matches.take(early & ~withheld & ~later)
            aided = replace(application, observations=given.observations)
            part = _estimated(aided, matches.take(asked), limits)
            scored.append(HeldOut(evidence.UNSEEN, True, scores_of(part, False), _kept(part)))
    return scored


def _some(rows: Ints, most: int) -> Ints:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _estimated(application: Application, matches: Matches, limits: Limits) -> TestRows:
    name, spread = application.name, disaggregated(application.field, matches)
    found = Estimates({name: application}, limits, quiet=True, odds=_LEVELS).at(
        {name: spread.frames.points}, {name: spread.frames.simulated}
    )
    value, _, lower, upper = (spread.aggregated(found[name + suffix]) for suffix in SUFFIXES)
    observed, raw = matches.observed, matches.simulated
    misses = np.array([spread.aggregated(found[name + end]) for end in _LEVELS.suffixes(name)]) - observed
    misses = wrapped(misses) if application.field.circular else misses
    below, equal = (misses < 0).sum(axis=0), (misses == 0).sum(axis=0)
    pit = (below + (1 + equal) * np.random.default_rng(0).random(len(observed))) / (1 + len(misses))
    if application.field.circular:
        observed = raw + wrapped(observed - raw)
        value, lower, upper = np.array([value, lower, upper]) + observed + wrapped(value - observed) - value
    return TestRows(matches.points, observed, raw, value, lower, upper, pit)


def _part(rows: TestRows, chosen: Bools | Ints) -> TestRows:
    points, *columns = vars(rows).values()
    return TestRows(points.take(chosen), *(column[chosen] for column in columns))


def _kept(rows: TestRows) -> TestRows:
    return _part(rows, _some(np.arange(len(rows.observed)), KEPT_ROWS))


def scores_of(rows: TestRows, distributions: bool) -> dict[str, float]:
    observed, raw, estimate, place = rows.observed, rows.raw, rows.estimate, rows.points.place
    scores = {
        "count": len(observed),
        "raw_rmse": metrics.rmse(raw, observed),
        "rmse": metrics.rmse(estimate, observed),
        "raw_bias": metrics.bias(raw, observed),
        "bias": metrics.bias(estimate, observed),
        "coverage": metrics.coverage((rows.lower, rows.upper), observed),
    }
    if distributions:
        return scores | _distribution_scores(observed, raw, estimate, place)
    before, after = (np.bincount(place, (side - observed) ** 2) for side in (raw, estimate))
    stations = (np.bincount(place) >= _ROWS_AT_A_STATION) & (before > 1e-6 * before.mean())
    if stations.sum() > 1:
        ratios = np.sqrt(after[stations] / before[stations])
        scores |= {"station_ratio": float(ratios.mean()), "worst_station_ratio": float(ratios.max())}
    return scores


def _distribution_scores(observed: Floats, raw: Floats, estimate: Floats, place: Ints) -> dict[str, float]:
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
