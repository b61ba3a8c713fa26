"""Scores against the lead of a forecast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.evaluation.alignment import compare
from dynamend.evaluation.comparison import Comparison, joined
from dynamend.evaluation.forecast import forecasts_of
from dynamend.evaluation.sides import ArchiveSide, Side, opened_sides
from dynamend.io.names import label_of
from dynamend.io.read.layouts import opened
from dynamend.io.read.pairing import Variables
from dynamend.io.reading import DEFAULT, Data, Reading, Source

SIDES = ("raw", "persistence", "corrected")
_ROLES = {"baseline": "raw", "estimate": "corrected"}
_MOST_PRINTED = 16


@dataclass(frozen=True, eq=False)
class LeadScores:
    """`table` has a row for each variable and lead, with the RMSE of each side and the interval's coverage.

    Leads are in hours if times are `dated`.
    """

    table: pd.DataFrame
    dated: bool
    note: str = ""

    @classmethod
    def of(cls, rows: Sequence[pd.DataFrame], dated: bool, note: str = "") -> LeadScores:
        """`rows` come from `misses`."""
        every = pd.concat(rows, ignore_index=True)
        every["lead"] = (every["lead"] / (3600 if dated else 1)).round(9)
        groups = every.groupby(["variable", "lead"])
        table = groups.mean()
        for side in table.columns.intersection(SIDES):
            table[side] **= 0.5
        table.insert(0, "count", groups.size())
        return cls(table.reset_index(), dated, note)

    def summary(self) -> dict[str, Any]:
        return {"lead_units": "hours" if self.dated else None, "by_lead": self.table.to_dict("records")}

    def __repr__(self) -> str:
        leads = np.unique(self.table["lead"])
        some = leads[np.geomspace(1, len(leads), _MOST_PRINTED).round().astype(int) - 1]
        table = self.table[self.table["lead"].isin(some if len(leads) > _MOST_PRINTED else leads)]
        measures = "RMSE and CRPS" if "crps" in table else "RMSE"
        title = f"{measures} by lead" + " in hours" * self.dated + ":"
        return f"{self.note}\n{title}\n{table.to_string(index=False, float_format='{:.4g}'.format)}".strip()


def misses(name: str, leads: Floats, truth: Floats, columns: Mapping[str, Floats]) -> pd.DataFrame:
    """Squared errors of those `SIDES` that `columns` has, and whether "lower" and "upper" hold the truth."""
    found = {side: (columns[side] - truth) ** 2 for side in SIDES if side in columns}
    if {"lower", "upper"} <= columns.keys():
        found["coverage"] = ((columns["lower"] <= truth) & (truth <= columns["upper"])).astype(float)
    return pd.DataFrame({"variable": name, "lead": leads, **found})


def score_by_lead(
    estimate: Source,
    truth: Source,
    baseline: Source | None = None,
    *,
    variables: Variables = None,
    reading: Reading = DEFAULT,
) -> LeadScores:
    """Score a forecast archive, and a `baseline` archive on the same values."""
    sides, seen = opened_sides(estimate, truth, baseline, reading)
    comparisons = compare_archive(sides, seen, variables, reading)
    rows = [_misses_with_crps(name, comparison) for name, comparison in comparisons.items()]
    return LeadScores.of(rows, any(comparison.calendar for comparison in comparisons.values()))


def _misses_with_crps(name: str, comparison: Comparison) -> pd.DataFrame:
    given = comparison.columns
    columns = {own: given[side] for side, own in _ROLES.items() if side in given}
    columns |= zip(("lower", "upper"), comparison.interval("estimate") or (), strict=False)
    table = misses(name, given["lead"], given["truth"], columns)
    forecasts = forecasts_of(given)
    if not all(forecast.certain for forecast in forecasts.values()):
        for side, forecast in forecasts.items():
            table["crps" if side == "estimate" else "raw_crps"] = forecast.crps(given["truth"])
    return table


def compare_archive(
    sides: Mapping[str, Side], truth: Data, variables: Variables, reading: Reading
) -> dict[str, Comparison]:
    """As `compare`, with a row for each forecast of each true value, and the column "lead"."""
    cut = {role: ArchiveSide.of(side, reading) for role, side in sides.items()}
    forecasts, seen, parts = cut["estimate"].sources[0], opened(truth, reading), dict[str, list[Comparison]]()
    if not (archive := forecasts.archive):
        raise InputError(f"{label_of(forecasts.data)}: has no issue times and leads. Score it with `score`.")
    banding = archive.banding
    for band, _ in forecasts.bands(banding):
        own = {role: side.beside(banding, band) for role, side in cut.items()}
        for name, found in compare(own, seen.beside(banding, band).data, variables, reading).items():
            columns = found.columns | {"lead": band.leads(found.points.times).round(9)}
            parts.setdefault(name, []).append(replace(found, columns=columns))
    return {name: joined(each) for name, each in parts.items()}
