"""Scores against the lead of a forecast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.evaluation.comparison import compare
from dynamend.io.names import label_of
from dynamend.io.read.layouts import opened
from dynamend.io.read.pairing import Variables
from dynamend.io.reading import DEFAULT, Reading, Source

SIDES = ("raw", "persistence", "corrected")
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
        title = "RMSE by lead" + " in hours" * self.dated + ":"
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
    forecasts, rows = opened(estimate, reading), []
    if not (archive := forecasts.archive):
        raise InputError(f"{label_of(forecasts.data)}: has no issue times and leads. Score it with `score`.")
    sides = [opened(side, reading) for side in (truth, baseline) if side is not None]
    for band, _ in forecasts.bands(archive.banding):
        seen, rival, *_ = (*(side.beside(archive.banding, band).data for side in sides), None)
        for name, found in compare(band.data, seen, rival, variables, reading).items():
            columns = {
                {"estimate": "corrected", "baseline": "raw"}.get(k, k): v for k, v in found.columns.items()
            }
            rows.append(misses(name, band.leads(found.points.times), columns["truth"], columns))
    return LeadScores.of(rows, archive.calendar is not None)
