"""Scores as tables, text and JSON."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dynamend.core.odds import NO_ODDS, Odds
from dynamend.errors import InputError
from dynamend.evaluation import metrics
from dynamend.evaluation.comparison import Comparison

SIZE_NOTE = (
    "Size is the rank of the estimate, or of its mean with the baseline, at its place. It is not the truth's, "
    "which would reward crying wolf."
)
_MOST_RANKS = 21
_MAIN = re.compile(
    r"count|rmse|bias|nse|kge|crps|quantile_loss|coverage|mmsd|mean_cosine|(brier|hit_rate|false_alarm_rate)_.*"
)


@dataclass(frozen=True, eq=False)
class Scores:
    """`estimate[name][metric]`, and the same for the `baseline`. A vector's name is like "u,v".

    `by[kind][group]` has the scores of one group, as in `by["season"]["JJA"]`.
    """

    estimate: dict[str, dict[str, float]]
    baseline: dict[str, dict[str, float]] | None
    comparisons: dict[str, Comparison]
    odds: Odds = NO_ODDS
    by: dict[str, dict[str, Scores]] = field(default_factory=dict)

    def to_frame(self, by: str | None = None) -> pd.DataFrame:
        """A column for each side; or `by` a kind of group, a row for each variable, group and side."""
        if by:
            return self._by_group(by)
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

    def _by_group(self, kind: str) -> pd.DataFrame:
        if kind not in self.by:
            raise InputError(f"These scores are not by {kind}. Pass by={kind!r} to `score`.")
        rows = {
            (name, group, side): found[name]
            for name in self.estimate
            for group, scores in self.by[kind].items()
            for side, found in (("estimate", scores.estimate), ("baseline", scores.baseline))
            if found and name in found
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=["variable", kind, "side"])
        return pd.DataFrame(list(rows.values()), index)

    def main_by(self, kind: str) -> dict[str, pd.DataFrame]:
        """For each variable, as much of `to_frame(kind)` as fits a line."""
        table = self.to_frame(kind)
        table = table[[key for key in table.columns if _MAIN.fullmatch(key)]]
        table = table if self.baseline else table.droplevel("side")
        return {
            str(name): own.droplevel("variable").dropna(axis=1, how="all")
            for name, own in table.groupby("variable", sort=False)
        }

    def summary(self) -> dict[str, Any]:
        dropped = {name: comparison.dropped for name, comparison in self.comparisons.items()}
        by = {
            kind: {
                group: {"estimate": own.estimate, "baseline": own.baseline} for group, own in groups.items()
            }
            for kind, groups in self.by.items()
        }
        optional = {"rank_histograms": self.rank_histograms, "by": by, "notes": self._remarks()}
        found = {"estimate": self.estimate, "baseline": self.baseline, "dropped": dropped}
        return found | {key: value for key, value in optional.items() if value}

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
        ] + self._remarks()

    def _remarks(self) -> list[str]:
        return [f"{name}: {note}" for name, each in self.comparisons.items() for note in each.notes]

    def __repr__(self) -> str:
        ranks = [
            f"{name}: rank histogram of the {side} {_percents(shares)}"
            for name, sides in self.rank_histograms.items()
            for side, shares in sides.items()
        ]
        lines = [_text(self.to_frame()), *ranks, *self.notes()]
        for kind in self.by:
            lines += [f"\n{name} by {kind}:\n{_text(table)}" for name, table in self.main_by(kind).items()]
            lines += [SIZE_NOTE] * (kind == "size")
        return "\n".join(lines)


def _text(table: pd.DataFrame) -> str:
    return table.to_string(
        float_format=lambda value: f"{value:,.0f}" if 1e4 <= value < 1e10 else f"{value:.4g}", na_rep="-"
    )


def _percents(shares: list[float]) -> str:
    """Many ranks are pooled in tenths."""
    if pooled := len(shares) > _MOST_RANKS:
        below = np.interp(np.linspace(0, len(shares), 11), range(len(shares) + 1), np.cumsum([0, *shares]))
        shares = np.diff(below).tolist()
    return "in tenths " * pooled + "(%): " + " ".join(f"{100 * share:.0f}" for share in shares)
