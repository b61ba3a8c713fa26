"""Every metric that applies to an estimate, beside a baseline's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.evaluation import metrics, patterns
from dynamend.evaluation.comparison import Comparison, compare, same_rows
from dynamend.io.names import require
from dynamend.io.read.pairing import Variables
from dynamend.io.reading import DEFAULT, Reading, Source

_POINTWISE = (metrics.rmse, metrics.mse, metrics.bias, metrics.mae)
_NOT_FOR_DIRECTIONS = (metrics.correlation, metrics.spread_ratio, metrics.p99_error)
_FEWEST_FRAMES = 16


@dataclass(frozen=True, eq=False)
class Scores:
    """`estimate[name][metric]`, and the same for the `baseline`. A vector's name is like "u,v"."""

    estimate: dict[str, dict[str, float]]
    baseline: dict[str, dict[str, float]] | None
    comparisons: dict[str, Comparison]

    def to_frame(self) -> pd.DataFrame:
        sides = {"estimate": self.estimate, "baseline": self.baseline}
        columns = {
            side: {(name, metric): value for name, found in scores.items() for metric, value in found.items()}
            for side, scores in sides.items()
            if scores
        }
        keys = list(dict.fromkeys(key for column in columns.values() for key in column))
        index = pd.MultiIndex.from_tuples(keys, names=["variable", "metric"])
        return pd.DataFrame(
            {side: [c.get(key, np.nan) for key in keys] for side, c in columns.items()}, index
        )

    def summary(self) -> dict[str, Any]:
        dropped = {name: comparison.dropped for name, comparison in self.comparisons.items()}
        ranks = {"rank_histograms": self.rank_histograms} if self.rank_histograms else {}
        return {"estimate": self.estimate, "baseline": self.baseline, "dropped": dropped} | ranks

    @property
    def rank_histograms(self) -> dict[str, dict[str, list[float]]]:
        """By variable and side, for ensembles."""
        found: dict[str, dict[str, list[float]]] = {}
        for name, comparison in self.comparisons.items():
            for side in ("baseline", "estimate"):
                if (members := comparison.columns.get(f"{side} members")) is not None:
                    shares = metrics.rank_histogram(members, comparison.columns["truth"])
                    found.setdefault(name, {})[side] = shares.tolist()
        return found

    def notes(self) -> list[str]:
        return [
            f"{name}: {count:,} values {reason}, and were not scored."
            for name, comparison in self.comparisons.items()
            for reason, count in comparison.dropped.items()
        ]

    def __repr__(self) -> str:
        table = self.to_frame().to_string(
            float_format=lambda value: f"{value:,.0f}" if 1e4 <= value < 1e10 else f"{value:.4g}", na_rep="-"
        )
        ranks = [
            f"{name}: rank histogram of the {side} (%): " + " ".join(f"{100 * share:.0f}" for share in shares)
            for name, sides in self.rank_histograms.items()
            for side, shares in sides.items()
        ]
        return "\n".join([table, *ranks, *self.notes()])


def score(
    estimate: Source,
    truth: Source,
    baseline: Source | None = None,
    *,
    variables: Variables = None,
    vector: Sequence[str] | None = None,
    reading: Reading = DEFAULT,
) -> Scores:
    """Score `estimate`, and `baseline` on the same values, at the times and places of `truth`.

    `vector` names the components of a velocity, where they are not spelt like u and v.
    """
    comparisons = compare(estimate, truth, baseline, variables, reading)
    vectors = _vectors(comparisons, vector)

    def scores_of(side: str) -> dict[str, dict[str, float]]:
        found = {name: _scalar_scores(comparison, side) for name, comparison in comparisons.items()}
        found |= {",".join(names): _vector_scores([comparisons[n] for n in names], side) for names in vectors}
        alone = [[name] for name in comparisons if not any(name in names for names in vectors)]
        for names in (*alone, *vectors):
            found[",".join(names)] |= _pattern_scores([comparisons[name] for name in names], side)
        return found

    return Scores(scores_of("estimate"), None if baseline is None else scores_of("baseline"), comparisons)


def _scalar_scores(comparison: Comparison, side: str) -> dict[str, float]:
    columns = comparison.columns
    values, truth = columns[side], columns["truth"]
    chosen = _POINTWISE if comparison.circular else _POINTWISE + _NOT_FOR_DIRECTIONS
    found = {"count": len(truth)} | {metric.__name__: metric(values, truth) for metric in chosen}
    if not comparison.circular:
        own, true = comparison.matrix(side), comparison.matrix("truth")
        if own is None or true is None or len(true) < _FEWEST_FRAMES:
            own, true = values, truth
        found["wasserstein"] = metrics.wasserstein(own, true)
    if (members := columns.get(f"{side} members")) is not None:
        found |= {
            metric.__name__: metric(members, truth) for metric in (metrics.crps, metrics.rank_unevenness)
        }
    elif columns.keys() & {"estimate members", "baseline members"}:
        found["crps"] = found["mae"]
    if side == "estimate" and {"lower", "upper"} <= columns.keys():
        found["coverage"] = metrics.coverage((columns["lower"], columns["upper"]), truth)
        found["interval_width"] = metrics.mae(columns["upper"], columns["lower"])
    return found


def _vectors(comparisons: dict[str, Comparison], asked: Sequence[str] | None) -> list[list[str]]:
    def aligned(names: list[str]) -> bool:
        return all(same_rows(comparisons[names[0]].points, comparisons[name].points) for name in names[1:])

    if asked:
        names = [require(name, comparisons, "The scored variables", "--vector") for name in asked]
        if len(set(names)) < 2 or not aligned(names):
            raise InputError("--vector needs two or more variables with values at the same times and places.")
        return [names]
    spellings = [
        [other for letter in "vw" if (other := partner(name, letter)) in comparisons] for name in comparisons
    ]
    groups = [[name, *others] for name, others in zip(comparisons, spellings, strict=True) if others]
    return [names for names in groups if aligned(names)]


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
