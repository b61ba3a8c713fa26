"""The raw, corrected and observed field, side by side."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import bracket
from dynamend.core.sites import Sites
from dynamend.io.calendars import time_text
from dynamend.report import maps, plots
from dynamend.report.page import ESTIMATE, RAW, TRUTH, Page
from dynamend.report.subject import Subject

_FEWEST_SITES, _SCALE_READINGS, _MOST_DOTS = 6, 300, 5000


def add(page: Page, subject: Subject) -> None:
    sites = subject.run.field.sites
    if not sites.axes or len(sites) < _FEWEST_SITES or (subject.evidence.free_running and not sites.shape):
        return
    page.heading("The field", 3)
    before, share, _ = bracket(subject.run.times, subject.matches.points.times)
    nearest = before + (share > 0.5)
    if len(sites.axes) == 1:
        _profiles(page, subject, nearest)
    else:
        _maps(page, subject, nearest)


def _well_observed(nearest: Ints) -> Ints:
    counts = np.bincount(nearest)
    return np.flatnonzero(counts >= 0.8 * counts.max())


def _profiles(page: Page, subject: Subject, nearest: Ints) -> None:
    run, matches, last = subject.run, subject.matches, len(subject.run.times) - 1
    observed = _well_observed(nearest)
    ahead = min(last, observed[-1] + (observed[-1] - observed[0]) // 2)
    frames = np.unique(
        [observed[len(observed) // 4], observed[-1 if ahead > observed[-1] else len(observed) // 2], ahead]
    )
    index, sites = maps.plan(run.field.sites)
    order = np.argsort(sites.positions[:, 0])
    index, x = index[order], sites.positions[order, 0]
    caption = "The raw and the corrected profile, with its 90% interval and what was observed then."
    with page.figure(caption, 1, len(frames), sharey=True) as axes:
        for panel, frame, columns in zip(axes[0], frames, subject.frames(frames), strict=True):
            panel.fill_between(
                x, columns["lower"][index], columns["upper"][index], color=ESTIMATE, alpha=0.2, lw=0
            )
            panel.plot(x, columns["raw"][index], color=RAW, label="raw")
            panel.plot(x, columns["value"][index], color=ESTIMATE, label="corrected")
            rows = np.flatnonzero(nearest == frame)[:_MOST_DOTS]
            where = subject.places.positions[matches.points.place[rows], 0]
            panel.plot(where, matches.observed[rows], ".", color=TRUTH, ms=4, label="observed")
            title = time_text(run.times[frame], subject.calendar) + ", not observed" * (not len(rows))
            panel.set(title=title, xlabel=sites.axes[0])
        axes[0, 0].set_ylabel(subject.label)
        axes[0, 0].legend()


def _maps(page: Page, subject: Subject, nearest: Ints) -> None:
    run, matches, circular = subject.run, subject.matches, subject.run.field.circular
    frame = _typical_frame(subject, nearest)
    index, sites = maps.plan(run.field.sites, subject.places)
    columns = {key: values[index] for key, values in subject.frames(np.array([frame]))[0].items()}
    rows = _in_view(subject, np.flatnonzero(nearest == frame), sites)
    places, observed = subject.places.take(matches.points.place[rows]), matches.observed[rows]
    change, missed = subject.difference(columns["value"], columns["raw"]), subject.errors[rows]
    caption = (
        f"{time_text(run.times[frame], subject.calendar)}{_layer_text(sites)}: a well-observed time "
        "with a typical raw error. Below are the uncertainty and the change that was made."
    )
    with page.figure(caption, 2, 3, maps.row_height(sites, 3), sharex=True, sharey=True) as axes:
        shown = (columns["raw"], columns["value"])
        # Many readings set the scale, so that a fast lid or a hot wall does not drown the rest.
        ranged = (matches.simulated[rows],) if len(rows) > _SCALE_READINGS else shown
        colours = maps.scale(*ranged, observed, kind="directions" if circular else "values")
        for panel, title, values in zip(axes[0], ("raw", "corrected"), shown, strict=False):
            maps.draw_map(panel, sites, values, colours).set_title(title)
        _dots(axes[0, 2], sites, columns["raw"], places, observed, colours).set_title("observed")
        maps.colour_bar(axes[0], colours, subject.label)
        changes = maps.scale(change, missed, kind="differences")
        sizes = maps.scale(columns["std"], kind="sizes")
        maps.draw_map(axes[1, 0], sites, columns["std"], sizes).set_title("standard deviation of the error")
        if sites.shape:
            maps.mark_places(axes[1, 0], places, sites)
        maps.colour_bar(axes[1, 0], sizes, side="left")
        maps.draw_map(axes[1, 1], sites, change, changes).set_title("corrected − raw")
        _dots(axes[1, 2], sites, columns["raw"], places, missed, changes).set_title("observed − raw")
        maps.colour_bar(axes[1], changes, plots.with_units("difference", run.field.units))


def _typical_frame(subject: Subject, nearest: Ints) -> int:
    frames = _well_observed(nearest)
    sizes = plots.rms_by(nearest, subject.errors, nearest.max() + 1)[frames]
    return int(frames[np.argsort(sizes, kind="stable")[len(frames) // 2]])


def _in_view(subject: Subject, rows: Ints, layer: Sites) -> Ints:
    """In three dimensions, the rows nearest to the layer that is drawn."""
    if len(layer.axes) == 3 and len(subject.places.axes) == 3:
        heights = subject.places.positions[subject.matches.points.place[rows], 2]
        gap = np.nan_to_num(np.abs(heights - np.nanmedian(layer.positions[:, 2])))
        rows = rows[gap <= np.quantile(gap, 0.25)]
    return rows[plots.some_rows(len(rows), _MOST_DOTS)]


def _layer_text(layer: Sites) -> str:
    return f", near z = {np.nanmedian(layer.positions[:, 2]):.3g}" if len(layer.axes) == 3 else ""


def _dots(axes: Any, sites: Sites, raw: Floats, places: Sites, values: Floats, colours: Any) -> Any:
    if sites.shape:
        maps.draw_outline(axes, sites, np.isfinite(raw))
    return maps.draw_map(axes, places, values, colours, within=sites)
