"""Profiles across a field in two or three dimensions: along the lines that were measured, or else evenly spaced."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.interpolation import interpolation
from dynamend.core.sites import Sites
from dynamend.evaluation.groups import rows_by_number
from dynamend.report.page import ESTIMATE, OTHER, RAW, TRUTH, Page
from dynamend.report.subject import Subject
from dynamend.report.verdict import forecasts

_WIDTH = 0.02  # of the domain: places this close across a line lie on it
_FEWEST_ON_A_LINE, _FEWEST_SITES, _MOST_LINES, _STEPS = 5, 50, 6, 400


class Line(NamedTuple):
    """It runs along an `axis`, `through` a position."""

    axis: int
    through: Floats

    def holds(self, positions: Floats, extent: Floats) -> Bools:
        return np.delete(np.abs(positions - self.through) <= _WIDTH * extent, self.axis, axis=1).all(axis=1)


def measured_lines(positions: Floats, extent: Floats) -> list[Line]:
    """Lines along the axis that puts most of the places on one, if that is over half of them."""
    best, most = [], len(positions) / 2
    for axis in reversed(np.flatnonzero(extent).tolist()):
        across = np.delete(positions / np.where(extent, extent, 1), axis, axis=1)
        cluster = np.unique([_clusters(column) for column in across.T], axis=1, return_inverse=True)[1]
        lines = [
            rows
            for rows in rows_by_number(cluster.ravel()).values()
            if len(rows) >= _FEWEST_ON_A_LINE and np.ptp(across[rows], axis=0).max() <= _WIDTH
        ]
        if sum(map(len, lines)) > most:
            best, most = (
                [Line(axis, np.median(positions[rows], axis=0)) for rows in lines],
                sum(map(len, lines)),
            )
    return best


def _clusters(values: Floats) -> Ints:
    """Numbers that ascend with the values, and change at each gap wider than a line."""
    ordered = np.sort(values)
    return np.searchsorted(ordered[1:][np.diff(ordered) > _WIDTH], values, side="right")


def add(page: Page, subject: Subject, columns: dict[str, Floats]) -> None:
    """`columns` are the frame of the largest event, at all sites."""
    sites, places = subject.run.field.sites, subject.places
    if sites.spherical or len(sites) < _FEWEST_SITES or places.axes != sites.axes:
        return
    extent, rows = np.ptp(sites.positions, axis=0), subject.event.rows
    positions = places.positions[subject.matches.points.place[rows]]
    lines = measured_lines(np.unique(positions, axis=0), extent) or (
        _even_lines(sites) if subject.steady else []
    )
    if not lines:
        return
    lines = [lines[k] for k in np.unique(np.linspace(0, len(lines) - 1, _MOST_LINES).round().astype(int))]
    caption = "Profiles of that field, with its 90% interval. It has seen the observations"
    tests = [test.rows for test in forecasts(subject.evidence) if test.rows and subject.steady]
    caption += "; any rings are a trial fit's estimates where it had not." if tests else "."
    page.heading("Profiles", 3)
    with page.figure(caption, 1, len(lines), 3.8, sharex=True, sharey=True) as axes:
        for panel, line in zip(axes[0], lines, strict=True):
            _draw_line(panel, sites, line, columns)
            on = line.holds(positions, extent)
            observed = subject.matches.observed[rows[on]]
            panel.plot(observed, positions[on, line.axis], ".", color=TRUTH, ms=5, label="observed")
            for test in tests[:1]:
                own = test.points.places.positions[test.points.place]
                on = line.holds(own, extent)
                panel.plot(
                    test.estimate[on], own[on, line.axis], "o", color=OTHER, mfc="none", label="held out"
                )
            panel.set_xlabel(subject.label)
        axes[0, 0].set_ylabel(sites.axes[lines[0].axis])
        axes[0, 0].figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=4)


def _even_lines(sites: Sites) -> list[Line]:
    """Across the longest axis, and along the next longest."""
    low, extent = sites.positions.min(axis=0), np.ptp(sites.positions, axis=0)
    longest, axis = np.argsort(-extent, kind="stable")[:2].tolist()
    shares = np.full((_MOST_LINES - 1, len(extent)), 0.5)
    shares[:, longest] = (np.arange(len(shares)) + 0.5) / len(shares)
    return [Line(axis, low + share * extent) for share in shares]


def _draw_line(axes: Axes, sites: Sites, line: Line, columns: dict[str, Floats]) -> None:
    frame = np.array([columns[key] for key in ("raw", "value", "lower", "upper")])
    along, (raw, value, lower, upper) = along_line(sites, line, frame)
    axes.fill_betweenx(along, lower, upper, color=ESTIMATE, alpha=0.2, lw=0)
    axes.plot(raw, along, color=RAW, label="raw")
    axes.plot(value, along, color=ESTIMATE, label="corrected")
    others = [f"{name} = {line.through[k]:.3g}" for k, name in enumerate(sites.axes) if k != line.axis]
    axes.set_title(", ".join(others))
    axes.locator_params(axis="x", nbins=4)


def along_line(sites: Sites, line: Line, values: Floats) -> tuple[Floats, Floats]:
    """Positions along the line, and (column, site) values there; NaN inside a solid.

    The flat cells at a wall may defeat interpolation. There the nearest site stands in, if it is no further than
    the widest cell on the line.
    """
    heights, positions = sites.positions[:, line.axis], np.tile(line.through, (_STEPS, 1))
    positions[:, line.axis] = np.linspace(heights.min(), heights.max(), _STEPS)
    operator = interpolation(sites, places := sites.at(positions))
    along, found = positions[:, line.axis], operator(values)
    if not sites.lines:
        distance, nearest = sites.tree.query(places.embedded)
        widest = sites.tree.query(sites.embedded[nearest], 2 * len(sites.axes) + 1)[0].max()
        beside = ~operator.inside & (distance <= widest)
        along, found = np.where(beside, heights[nearest], along), np.where(beside, values[:, nearest], found)
    return along, found
