"""The page of `dynamend score`."""

from os import PathLike

import numpy as np

from dynamend.arrays import Floats
from dynamend.evaluation.comparison import Comparison
from dynamend.evaluation.forecast import forecasts_of, thresholds_of
from dynamend.evaluation.results import SIZE_NOTE, Scores
from dynamend.report import maps, plots
from dynamend.report.page import Page, writing

_MOST_PLOTTED, _MOST_THRESHOLDS = 8, 3


def write_report(scores: Scores, path: str | PathLike[str], subtitle: str = "") -> None:
    with writing(path, "Scores", subtitle) as page:
        for note in scores.notes():
            page.caution(note)
        table, by = scores.to_frame(), {kind: scores.main_by(kind) for kind in scores.by}
        for number, name in enumerate(scores.estimate):
            page.heading(name)
            page.table(table.loc[name].reset_index().to_dict("records"))
            if name in scores.comparisons and number < _MOST_PLOTTED:
                _plot(page, name, scores.comparisons[name])
                _ranks(page, scores.rank_histograms.get(name, {}))
                _reliability(page, scores.comparisons[name], scores.odds.thresholds(name))
            for kind in (kind for kind in by if name in by[kind]):
                page.heading(f"By {kind}", 3)
                if kind == "size":
                    page.text(SIZE_NOTE)
                page.table(by[kind][name].reset_index().to_dict("records"))


def _reliability(page: Page, comparison: Comparison, above: list[float]) -> None:
    truth, sides = comparison.columns["truth"], forecasts_of(comparison.columns)
    if not (thresholds := thresholds_of(sides.values(), above)[:_MOST_THRESHOLDS]):
        return
    caption = "How often an event followed each stated chance. Reliable chances lie on the line; larger dots hold more."
    with page.figure(caption, 1, _MOST_THRESHOLDS, 2.8) as axes:
        for panel in axes[0, len(thresholds) :]:
            panel.remove()
        for panel, threshold in zip(axes[0], thresholds, strict=False):
            chances = {side: forecast.chance(threshold) for side, forecast in sides.items()}
            plots.draw_reliability(panel, truth > threshold, chances).set_title(f"above {threshold:g}")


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
