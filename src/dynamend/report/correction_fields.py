"""The raw, corrected and observed field, side by side."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.sites import Sites
from dynamend.io.calendars import time_text
from dynamend.report import maps, plots, profiles
from dynamend.report.page import ESTIMATE, RAW, TRUTH, Page
from dynamend.report.subject import Subject

_FEWEST_SITES, _SCALE_READINGS, _MOST_DOTS = 6, 300, 5000


def add(page: Page, subject: Subject) -> None:
    sites = subject.run.field.sites
    if not sites.axes or len(sites) < _FEWEST_SITES or (subject.evidence.free_running and not sites.shape):
        return
    if len(sites.axes) == 1:
        page.heading("The field", 3)
        return _profiles(page, subject)
    page.heading("The field" if subject.steady else "The field in the largest event", 3)
    frames = subject.frames(subject.event.frames)
    columns = {key: np.mean([frame[key] for frame in frames], axis=0) for key in frames[0]}
    _maps(page, subject, columns)
    profiles.add(page, subject, columns)


def _well_observed(nearest: Ints) -> Ints:
    counts = np.bincount(nearest)
    return np.flatnonzero(counts >= 0.8 * counts.max())


def _profiles(page: Page, subject: Subject) -> None:
    nearest = subject.nearest
    run, matches, last = subject.run, subject.matches, len(subject.run.times) - 1
    observed = _well_observed(nearest)
    ahead = min(last, observed[-1] + (observed[-1] - observed[0]) // 2)
    late = observed[-1 if ahead > observed[-1] else len(observed) // 2]
    frames = np.unique([subject.event.frame, late, ahead])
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
            if frame == subject.event.frame and not subject.steady:
                title += ", the largest event"
            panel.set(title=title, xlabel=sites.axes[0])
        axes[0, 0].set_ylabel(subject.label)
        axes[0, 0].legend()


def _maps(page: Page, subject: Subject, frame: dict[str, Floats]) -> None:
    matches = subject.matches
    index, sites = maps.plan(subject.run.field.sites, subject.places)
    raw, value, std = (frame[key][index] for key in ("raw", "value", "std"))
    rows = _in_view(subject, subject.event.rows, sites)
    places, observed = subject.places.take(matches.points.place[rows]), matches.observed[rows]
    change, missed, units = subject.difference(value, raw), subject.errors[rows], subject.run.field.units
    if subject.logarithmic:
        change, std, units = maps.percent(change, raw), maps.percent(std, value), "%"
        missed = maps.percent(missed, matches.simulated[rows])
    wide = maps.is_wide(sites)
    shape = (3, 2) if wide else (2, 3)
    height = maps.row_height(sites, shape[1]) - 0.3 * wide
    with page.figure(_caption(subject, sites), *shape, height, sharex=True, sharey=True) as axes:
        values, others = axes.T if wide else axes
        # Many readings set the scale, so that a fast lid or a hot wall does not drown the rest.
        ranged = (matches.simulated[rows],) if len(rows) > _SCALE_READINGS else (raw, value)
        kind = "directions" if subject.run.field.circular else "factors" if subject.logarithmic else "values"
        colours = maps.scale(*ranged, observed, kind=kind)
        draw_values(values, sites, raw, value, (places, observed), colours, subject.label)
        changes, sizes = maps.scale(change, missed, kind="differences"), maps.scale(std, kind="sizes")
        maps.draw_map(others[0], sites, std, sizes).set_title("standard deviation of the error")
        if len(sites) > 10 * len(places) or sites.shape:
            maps.mark_places(others[0], places, sites)
        maps.colour_bar(others[0], sizes, units or "", "right" if wide else "left")
        maps.draw_map(others[1], sites, change, changes).set_title("corrected − raw")
        _dots(others[2], sites, raw, places, missed, changes).set_title("observed − raw")
        maps.colour_bar(others[1:] if wide else others, changes, plots.with_units("difference", units))


def _caption(subject: Subject, sites: Sites) -> str:
    frames = subject.event.frames
    first, last = (time_text(time, subject.calendar) for time in subject.run.times[frames[[0, -1]]])
    when = f"at {first}" if len(frames) == 1 else f"as means of the frames from {first} to {last}"
    whose = "simulated values" if subject.evidence.free_running else "observations"
    event = f" {when}, when the {whose} were furthest from usual" * (not subject.steady)
    spans = " Each is of a longer span." * bool(subject.matches.spans and len(frames) == 1)
    return f"The output{_layer_text(sites)}{event}. It has seen these observations.{spans}"


def draw_values(
    row: Any,
    sites: Sites,
    raw: Floats,
    corrected: Floats,
    seen: tuple[Sites, Floats],
    colours: Any,
    label: str,
) -> None:
    """The raw and the corrected map, and the places and values that were `seen`, on three Axes."""
    maps.draw_map(row[0], sites, raw, colours).set_title("raw")
    maps.draw_map(row[1], sites, corrected, colours).set_title("corrected")
    _dots(row[2], sites, raw, *seen, colours).set_title("observed")
    maps.colour_bar(row, colours, label)


def _in_view(subject: Subject, rows: Ints, layer: Sites) -> Ints:
    """In three dimensions, the rows nearest to the layer that is drawn."""
    if len(layer.axes) == 3 and len(subject.places.axes) == 3:
        heights = subject.places.positions[subject.matches.points.place[rows], 2]
        gap = np.nan_to_num(np.abs(heights - np.nanmedian(layer.positions[:, 2])))
        rows = rows[gap <= np.quantile(gap, 0.25)]
    return rows[plots.some_rows(len(rows), _MOST_DOTS)]


def _layer_text(layer: Sites) -> str:
    return f" near z = {np.nanmedian(layer.positions[:, 2]):.3g}" if len(layer.axes) == 3 else ""


def _dots(axes: Any, sites: Sites, raw: Floats, places: Sites, values: Floats, colours: Any) -> Any:
    maps.draw_outline(axes, sites, np.isfinite(raw))
    return maps.draw_map(axes, places, values, colours, within=sites)
