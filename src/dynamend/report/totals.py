"""Totals of a variable that adds up, such as rain or discharge."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from dynamend.arrays import Floats
from dynamend.core.frames import usual_step
from dynamend.correction.evidence import TestRows
from dynamend.io.calendars import time_text, to_dates
from dynamend.io.interpret.quantities import falls
from dynamend.io.interpret.units import are_alike, relation
from dynamend.report import correction_fields, maps, plots
from dynamend.report.page import Page
from dynamend.report.subject import Subject
from dynamend.report.verdict import forecasts

_MOST_POINTS = 1000
_WHOLE_RECORD = 0.9  # of the longest, for a station's total to be set beside the map


def add(page: Page, subject: Subject) -> None:
    if not subject.adds_up:
        return
    tests = [(t.test, t.rows) for t in forecasts(subject.evidence) if t.rows and t.rows.observed.sum() > 0][
        :2
    ]
    mapped = len(subject.run.field.sites.shape) > 1
    if tests or mapped:
        page.heading("Totals", 3)
    if mapped:
        _map(page, subject)
    if tests:
        caption = "Running totals of the held-out values, over all their places, and where each ends."
        with page.figure(caption, 1, len(tests), 2.7, sharey=True) as axes:
            for panel, (title, rows) in zip(axes[0], tests, strict=True):
                _draw_running(panel, rows, subject.calendar).set_title(title)
            axes[0, 0].set_ylabel("% of the observed total")


def _draw_running(axes: Axes, test: TestRows, calendar: str | None) -> Axes:
    times, frame = np.unique(test.points.times, return_inverse=True)
    some = np.unique(np.linspace(0, len(times) - 1, _MOST_POINTS).astype(int))
    for label, values in {"observed": test.observed, "raw": test.raw, "corrected": test.estimate}.items():
        running = 100 * np.bincount(frame, values).cumsum() / test.observed.sum()
        legend = label if values is test.observed else f"{label}: {running[-1]:.0f}%"
        axes.plot(to_dates(times[some], calendar), running[some], color=plots.colour_of(label), label=legend)
    axes.legend()
    return plots.time_axis(axes, calendar, narrow=True)


def _map(page: Page, subject: Subject) -> None:
    matches, times = subject.matches, subject.run.times
    first, last = subject.nearest.min(), subject.nearest.max()
    factor, label = to_total(subject, last + 1 - first)
    index, sites = maps.plan(subject.run.field.sites, subject.places)
    raw, corrected = factor * means(subject, first, last + 1)[:, index]
    counts = np.bincount(matches.points.place)
    whole = subject.stations[counts[subject.stations] >= _WHOLE_RECORD * counts.max()]
    observed = factor * np.bincount(matches.points.place, matches.observed)[whole] / counts[whole]
    period = " to ".join(time_text(times[frame], subject.calendar) for frame in (first, last))
    caption = f"The output from {period}. Gaps count as the mean, and stations with many are left out."
    with page.figure(caption, 1, 3, maps.row_height(sites, 3), sharex=True, sharey=True) as axes:
        colours = maps.scale(raw, corrected, observed)
        seen = subject.places.take(whole), observed
        correction_fields.draw_values(axes[0], sites, raw, corrected, seen, colours, label)


def to_total(subject: Subject, frames: int) -> tuple[float, str]:
    """What turns the mean of so many frames into their total, and its label. It stays a mean in other units."""
    field, units = subject.run.field, subject.run.field.units
    if field.spans and field.spans.statistic == "sum":
        return frames, f"total {subject.label}"
    rate = units and any(are_alike(units, usual) for usual in ("m s-1", "kg m-2 s-1"))
    if units and rate and field.calendar and (falls(field.name) or falls(field.description)):
        scale, _ = relation(units, "mm s-1", field.name, field.description, timed=False)
        return scale.factor * frames * usual_step(subject.run.times), f"total {field.name} (mm)"
    return 1.0, f"mean {subject.label}"


def means(subject: Subject, first: int, stop: int) -> Floats:
    """(raw or corrected, site) over those frames, in one pass."""
    estimates, field = subject.estimates, subject.run.field
    (tied,) = (names for names in estimates.limits.groups(estimates.applications) if subject.name in names)
    streams = replace(estimates, applications={n: estimates.applications[n] for n in tied}, as_stored=False)
    total, count = np.zeros((2, len(field.sites))), np.zeros(len(field.sites))
    for blocks in zip(*streams.blocks().values(), strict=True):
        start, end, columns = blocks[tied.index(subject.name)]
        rows = slice(max(first - start, 0), stop - start)
        both = np.array([field.read(start, end)[rows], columns[subject.name][rows]])
        known = np.isfinite(both).all(axis=0)
        total, count = total + both.sum(axis=1, where=known), count + known.sum(axis=0)
        if end >= stop:
            break
    return total / np.where(count, count, np.nan)
