"""The page that shows skill against lead."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dynamend.evaluation.leads import LeadScores
from dynamend.report import verdict
from dynamend.report.page import ESTIMATE, OTHER, RAW, Page, writing

_COLOURS = {"raw": RAW, "persistence": OTHER, "corrected": ESTIMATE}


def write_report(scores: LeadScores, path: str | PathLike[str], notes: Sequence[str] = ()) -> None:
    label = "lead (hours)" if scores.dated else "lead"
    with writing(path, "Skill against lead", scores.note) as page:
        tables = (
            {str(name): own for name, own in scores.table.groupby("variable")} if len(scores.table) else {}
        )
        for name, table in tables.items():
            _verdict(
                page, name, table.assign(lead=[f"{lead:g}" + " h" * scores.dated for lead in table["lead"]])
            )
        for name, table in tables.items():
            page.heading(name)
            with page.figure("The error against lead, and the 90% interval's coverage.", 1, 2) as axes:
                draw_errors(axes[0, 0], table).set(title="RMSE", xlabel=label)
                axes[0, 1].axhline(90, color="#8a9099", linestyle="--")
                axes[0, 1].set(title="Inside the interval (%)", xlabel=label, ylim=(0, 100))
                if "coverage" in table:
                    axes[0, 1].plot(table["lead"], 100 * table["coverage"], ".-")
            losses = [row["corrected"] > row.get("raw", np.inf) for _, row in table.iterrows()]
            page.table(table.drop(columns="variable").to_dict("records"), losses)
        for note in notes:
            page.text(note)


def _verdict(page: Page, name: str, table: pd.DataFrame) -> None:
    if "raw" in table:
        page.verdict(*verdict.sentence_by_lead(name, table))
    if "coverage" in table and table["coverage"].notna().any():
        worst = table.loc[table["coverage"].idxmin()]
        page.cards(
            [verdict.coverage_card(worst["coverage"], worst["count"], f"{name} at lead {worst['lead']}")]
        )


def draw_errors(axes: Axes, table: pd.DataFrame) -> Axes:
    for side in table.columns.intersection(list(_COLOURS)):
        axes.plot(table["lead"], table[side], ".-", color=_COLOURS[side], label=side)
    axes.set_ylim(bottom=0)
    axes.legend()
    return axes
