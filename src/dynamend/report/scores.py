"""The page of `dynamend score`."""

from os import PathLike

import numpy as np

from dynamend.arrays import Floats
from dynamend.evaluation.comparison import Comparison
from dynamend.evaluation.scoring import Scores
from dynamend.report import maps, plots
from dynamend.report.page import Page, writing

_MOST_PLOTTED = 8


def write_report(scores: Scores, path: str | PathLike[str], subtitle: str = "") -> None:
    with writing(path, "Scores", subtitle) as page:
        for note in scores.notes():
            page.caution(note)
        table = scores.to_frame()
        for number, name in enumerate(scores.estimate):
            page.heading(name)
            page.table(table.loc[name].reset_index().to_dict("records"))
            if name in scores.comparisons and number < _MOST_PLOTTED:
                _plot(page, name, scores.comparisons[name])
                _ranks(page, scores.rank_histograms.get(name, {}))


def _ranks(page: Page, sides: dict[str, list[float]]) -> None:
    if not sides:
        return
    caption = "How many members lie below the truth. Flat is calibrated; high ends mean too little spread."
    with page.figure(caption, 1, len(sides)) as axes:
        for panel, (side, shares) in zip(axes[0], sides.items(), strict=True):
            panel.bar(range(len(shares)), shares)
            panel.axhline(1 / len(shares), color="black", linestyle=":")
            panel.set(title=side, xlabel="members below the truth", ylabel="share")


def _plot(page: Page, name: str, comparison: Comparison) -> None:
    points, truth = comparison.points, comparison.columns["truth"]
    sides: dict[str, Floats] = {
        side: comparison.columns[side] for side in ("baseline", "estimate") if side in comparison.columns
    }
    errors = {side: values - truth for side, values in sides.items()}
    label, rmse = plots.with_units(name, comparison.units), plots.with_units("RMSE", comparison.units)
    with page.figure("Values and quantiles against the truth's, and the error in time.", 1, 3) as axes:
        plots.draw_agreement(axes[0, 0], truth, sides).set(title="Values", xlabel="truth", ylabel=label)
        plots.draw_quantiles(axes[0, 1], truth, sides).set(title="Quantiles", xlabel="truth")
        plots.draw_error_in_time(axes[0, 2], points.times, errors, comparison.calendar).set(title=rmse)
    if len(points.places.axes) < 2 or len(points.places) < 2 or np.isnan(points.places.positions).all():
        return
    index, places = maps.plan(points.places)
    sizes = {
        side: plots.rms_by(points.place, error, len(points.places))[index] for side, error in errors.items()
    }
    colours = maps.scale(*sizes.values(), kind="sizes")
    with page.figure("The error at each place.", 1, len(sizes), maps.row_height(places, 2)) as axes:
        for panel, (side, size) in zip(axes[0], sizes.items(), strict=True):
            maps.draw_map(panel, places, size, colours).set_title(side)
        maps.colour_bar(axes, colours, rmse)
