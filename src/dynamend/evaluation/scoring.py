"""Every metric that applies to an estimate, beside a baseline's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.odds import Odds, Thresholds
from dynamend.errors import InputError
from dynamend.evaluation import metrics, patterns
from dynamend.evaluation.alignment import compare
from dynamend.evaluation.comparison import Comparison, same_rows
from dynamend.evaluation.forecast import distribution_scores
from dynamend.evaluation.groups import checked_kinds, groups_of
from dynamend.evaluation.leads import compare_archive
from dynamend.evaluation.results import Scores
from dynamend.evaluation.sides import opened_sides
from dynamend.io.interpret.archives import archive_of
from dynamend.io.names import find, label_of, require
from dynamend.io.read.pairing import Variables
from dynamend.io.reading import DEFAULT, Reading, Source

_POINTWISE = (metrics.rmse, metrics.mse, metrics.bias, metrics.mae)
_NOT_FOR_DIRECTIONS = (metrics.correlation, metrics.spread_ratio, metrics.p99_error, metrics.nse, metrics.kge)
_FEWEST_FRAMES = 16


def score(
    estimate: Source,
    truth: Source,
    baseline: Source | None = None,
    *,
    variables: Variables = None,
    vector: Sequence[str] | None = None,
    above: Thresholds = (),
    by: str | Iterable[str] = (),
    reading: Reading = DEFAULT,
) -> Scores:
    """Score `estimate`, and `baseline` on the same values, at the times and places of `truth`.

    `vector` names the components of a velocity, where they are not spelt like u and v. `above` has thresholds of
    events, for all variables or by name. `by` has some of "station", "season", "size" and "lead".
    """
    odds, kinds = Odds.of(above=above), checked_kinds(by)
    sides, seen = opened_sides(estimate, truth, baseline, reading)
    aligned = compare_archive if archive_of(sides["estimate"].data, reading) else compare
    comparisons = aligned(sides, seen, variables, reading)
    odds = odds.spelt(lambda name: find(name, comparisons))
    odds.require(comparisons, [name for name, comparison in comparisons.items() if comparison.circular])
    vectors, label = _vectors(comparisons, vector), label_of(seen, "the truth")
    groups = {kind: _grouped(comparisons, kind, label) for kind in kinds}
    by_group = {
        kind: {group: _scores(part, vectors, odds) for group, part in parts.items()}
        for kind, parts in groups.items()
    }
    return replace(_scores(comparisons, vectors, odds, whole=True), by=by_group)


def _grouped(comparisons: dict[str, Comparison], kind: str, label: str) -> dict[str, dict[str, Comparison]]:
    found: dict[str, dict[str, Comparison]] = {}
    for name, comparison in comparisons.items():
        for group, rows in groups_of(comparison, kind, label).items():
            found.setdefault(group, {})[name] = replace(comparison.take(rows), dropped={}, notes=())
    return found


def _scores(
    comparisons: dict[str, Comparison], vectors: list[list[str]], odds: Odds, whole: bool = False
) -> Scores:
    """Patterns in time and space are scored only on the `whole`."""
    vectors = [names for names in vectors if _aligned(comparisons, names)]

    def scores_of(side: str) -> dict[str, dict[str, float]]:
        found = {
            name: _scalar_scores(each, side, odds.thresholds(name)) for name, each in comparisons.items()
        }
        found |= {",".join(names): _vector_scores([comparisons[n] for n in names], side) for names in vectors}
        alone = [[name] for name in comparisons if not any(name in names for names in vectors)]
        for names in (*alone, *vectors) if whole else ():
            found[",".join(names)] |= _pattern_scores([comparisons[name] for name in names], side)
        return found

    rival = all("baseline" in comparison.columns for comparison in comparisons.values())
    return Scores(scores_of("estimate"), scores_of("baseline") if rival else None, comparisons, odds)


def _scalar_scores(comparison: Comparison, side: str, thresholds: list[float]) -> dict[str, float]:
    columns = comparison.columns
    values, truth = columns[side], columns["truth"]
    chosen = _POINTWISE if comparison.circular else _POINTWISE + _NOT_FOR_DIRECTIONS
    found = {"count": len(truth)} | {metric.__name__: metric(values, truth) for metric in chosen}
    if not comparison.circular:
        own, true = comparison.matrix(side), comparison.matrix("truth")
        if own is None or true is None or len(true) < _FEWEST_FRAMES:
            own, true = values, truth
        elif true.shape[1] > 1:
            found |= {"median_nse": metrics.nse(own, true), "median_kge": metrics.kge(own, true)}
        found["wasserstein"] = metrics.wasserstein(own, true)
    found |= distribution_scores(columns, side, thresholds)
    if (members := columns.get(f"{side} members")) is not None:
        found["rank_unevenness"] = metrics.rank_unevenness(members, truth)
    if interval := comparison.interval(side):
        found["coverage"] = metrics.coverage(interval, truth)
        found["interval_width"] = metrics.mae(*interval)
    return found


def _aligned(comparisons: dict[str, Comparison], names: list[str]) -> bool:
    return set(names) <= comparisons.keys() and all(
        same_rows(comparisons[names[0]].points, comparisons[name].points) for name in names[1:]
    )


def _vectors(comparisons: dict[str, Comparison], asked: Sequence[str] | None) -> list[list[str]]:
    if asked:
        names = [require(name, comparisons, "The scored variables", "--vector") for name in asked]
        if len(set(names)) < 2 or not _aligned(comparisons, names):
            raise InputError("--vector needs two or more variables with values at the same times and places.")
        return [names]
    spellings = [
        [other for letter in "vw" if (other := partner(name, letter)) in comparisons] for name in comparisons
    ]
    groups = [[name, *others] for name, others in zip(comparisons, spellings, strict=True) if others]
    return [names for names in groups if _aligned(comparisons, names)]


def partner(name: str, letter: str) -> str | None:
    """The other component of u, uo, ua, u10, ubar, u_wind and the like."""
    if not re.fullmatch(r"u(o|a|as|bar|wnd|vel|\d+|_.*)?", name, re.IGNORECASE):
        return None
    return (letter.upper() if name[0] == "U" else letter) + name[1:]


def _vector_scores(components: list[Comparison], side: str) -> dict[str, float]:
    values, truth = (np.stack([c.columns[column] for c in components], axis=-1) for column in (side, "truth"))
    return {m.__name__: m(values, truth) for m in (metrics.mse, metrics.mmsd, metrics.mean_cosine)}


def _pattern_scores(components: list[Comparison], side: str) -> dict[str, float]:
    """Over the places that have a value at every time."""
    values, truth = (_complete(components, column) for column in (side, "truth"))
    if len(truth) < _FEWEST_FRAMES or not truth.any() or components[0].circular:
        return {}
    found = {}
    if truth.shape[1] > len(components):
        found["cs_pod"] = float(patterns.cs_pod(values, truth).mean())
    steps = np.diff(components[0].frames[1])
    if np.ptp(steps) < 1e-2 * steps.mean():
        found["peak_frequency_difference"] = patterns.peak_frequency_difference(values, truth)
    return found


def _complete(components: list[Comparison], column: str) -> Floats:
    matrices = [matrix for comparison in components if (matrix := comparison.matrix(column)) is not None]
    return np.hstack([m[:, ~np.isnan(m).any(axis=0)] for m in matrices]) if matrices else np.empty((0, 0))
