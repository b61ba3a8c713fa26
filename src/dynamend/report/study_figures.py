"""Pictures of the studies: RMSE against whatever each one varies."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dynamend.report.page import ESTIMATE, OTHER, RAW, TRUTH, Page

_CAPTIONS = {
    "noise": "Noise is a share of the readings' standard deviation (additive) or of each reading (multiplicative).",
    "sparsity": "Sensors are drawn at random from the paper's training points.",
    "wrongness": "The truth has D = 15, Re = 100 and a force of 120. A model that is right has no error to show.",
    "oscillator": "The model has the wrong mass, damping and stiffness, and lacks one of two forces.",
}
_AXES = {"sensors": "sensors", "D": "the model's D", "Re": "the model's Re", "force": "the model's force"}
_STYLES = {"multiplicative": (OTHER, "s"), "additive and outliers": (TRUTH, "x")}


def fill(page: Page, study: str, rows: pd.DataFrame, paths: Mapping[str, Any]) -> None:
    page.text(
        "RMSE is against the clean truth. The local set is unobserved points in the observed period, and the future "
        "set is every point after it. Under t = -2, auto is significantly worse than the raw model."
    )
    if paths:
        with page.figure("Only the displacement is observed, up to the dotted line.") as axes:
            draw_paths(axes[0, 0], paths)
    with page.figure(_CAPTIONS[study], 1, len(panels(rows))) as axes:
        draw(axes[0], rows)
    page.table([{str(name): value for name, value in row.items()} for row in rows.to_dict("records")])


def panels(rows: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
    """((system, what is varied), its rows)."""
    return list(rows.groupby([rows.system, rows.series.map(_AXES).fillna("noise, %")], sort=False))


def draw(axes: np.ndarray, rows: pd.DataFrame) -> None:
    """One of `panels` on each Axes. Levels are evenly spaced, since they span zero and several decades."""
    for panel, ((system, varied), own) in zip(axes, panels(rows), strict=True):
        levels = np.unique(own.level)
        for (series, part), line in own.groupby(["series", "set"], sort=False):
            colour, marker = _STYLES.get(str(series), (ESTIMATE, "o"))
            style: dict[str, Any] = {"ls": "--" if part == "local" else "-", "ms": 4}
            at, shown = np.searchsorted(levels, line.level), line[["raw", "auto"]].where(line.raw > 0)
            if series not in _STYLES:
                panel.plot(at, shown.raw, color=RAW, label=f"raw, {part}", **style)
            label = f"{'auto' if series in _AXES else series}, {part}"
            panel.plot(at, shown.auto, color=colour, marker=marker, label=label, **style)
        panel.set_xticks(range(len(levels)), [f"{level:g}" for level in levels], fontsize=8)
        panel.set(title=system, xlabel=varied, yscale="log")
    axes[0].set_ylabel("RMSE")
    axes[-1].legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))


def draw_paths(panel: Axes, paths: Mapping[str, Any]) -> None:
    for label, colour, width in (("raw", RAW, 1), ("truth", TRUTH, 2.6), ("auto", ESTIMATE, 1.2)):
        panel.plot(paths["time"], paths[label], color=colour, lw=width, label=label)
    panel.axvline(paths["time"][paths["seen"] - 1], color=TRUTH, ls=":")
    panel.set(xlabel="time", ylabel="displacement")
    panel.legend(ncols=3)
