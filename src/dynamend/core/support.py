"""Bringing observations to the support of a simulation's values: its cells in space and its periods in time."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.core.interpolation import interpolation
from dynamend.core.observations import Observations, Points
from dynamend.core.periods import DAY, Periods
from dynamend.core.sites import Sites
from dynamend.core.spans import Spans, logging_steps, summarised

ALIKE = 1.5  # lengths within this ratio count as the same
COVERED = 0.75  # of a period, by the readings that stand for it


def in_cells(field: Field, pixels: Observations) -> Observations:
    """Gridded observations as their mean in each simulated cell, if they are finer than the cells."""
    sites, places = field.sites, pixels.points.places
    if not sites.axes or sites.names or len(sites) < 2 or _are_nodes(sites, places):
        return pixels
    if "z" in sites.axes and not sites.lines:
        return pixels
    weights = interpolation(sites, places).weights
    inside = np.diff(weights.indptr) > 0
    cells, cell = np.unique(weights[np.flatnonzero(inside)].argmax(axis=1), return_inverse=True)
    if inside.sum() < 2 * len(cells) or not len(cells):
        return pixels
    centres = np.column_stack([np.bincount(cell, along) for along in places.positions[inside].T])
    outside = np.flatnonzero(~inside)  # they stay, and are counted as such
    positions = np.vstack([centres / np.bincount(cell)[:, None], places.positions[outside]])
    number = np.empty(len(places), int)
    number[inside], number[outside] = cell, len(cells) + np.arange(len(outside))
    points = Points(pixels.points.times, number[pixels.points.place], places.at(positions))
    known = replace(pixels, points=points).take(np.isfinite(pixels.values))
    return _pooled(
        known, np.ones(len(known.values), bool), np.ones(len(known.values)), "mean", field.circular
    )[0]


def _are_nodes(sites: Sites, places: Sites) -> bool:
    """Plane grids with the same first and last lines sample one domain at points; cells would reach further."""
    if sites.spherical or not sites.lines:
        return not sites.spherical and not sites.shape and len(sites.axes) < 2
    ends = [
        np.array([np.nanmin(each.positions, axis=0), np.nanmax(each.positions, axis=0)])
        for each in (sites, places)
    ]
    return bool(np.isclose(*ends, rtol=0, atol=1e-6 * np.ptp(ends[0], axis=0).max()).any(axis=0).all())


def in_periods(field: Field, readings: Observations, pooling: bool = True) -> Observations:
    """Readings that share a period become one, and one that fills a period is dated as its frame.

    Only those that are longer than a period keep their spans. They are dated at their middles.
    """
    points, spans = readings.points, readings.spans
    if not (spans or field.spans) or not len(points):
        return readings
    length = spans.length if spans else np.zeros(len(points))
    middle = points.times + (spans.before + spans.after) / 2 if spans else points.times
    own = Periods.of(field, points, spans).around(middle)
    longer, finer, steps = length >= ALIKE * own.length, np.zeros(len(points), bool), length
    # Within a day, interpolation follows a smooth signal better than the nearest frame does.
    moved = (own.length > 0.9 * DAY) & bool(field.calendar)
    if field.spans:
        steps = np.maximum(length, logging_steps(points.times, points.place, np.inf))
        finer = ALIKE * steps <= own.length
        moved |= finer | bool(spans)
    else:
        moved &= ALIKE * length > own.length
    times = np.where(longer, middle, np.where(moved, own.times, points.times))
    before = np.where(longer, -length / 2, own.start - times)
    spans = Spans(spans.statistic if spans else "mean", before, before + np.where(longer, length, own.length))
    readings = Observations(replace(points, times=times), readings.values, spans)
    if pooling and field.spans and finer.any():
        kept = np.isfinite(readings.values) | ~finer
        shares = np.where(finer, steps / own.length, 1)[kept]
        readings, covered = _pooled(
            readings.take(kept), finer[kept], shares, field.spans.statistic, field.circular
        )
        readings.values[covered < COVERED] = np.nan
    return readings if longer.any() else replace(readings, spans=None)


def frame_lengths(field: Field, readings: Observations) -> Floats:
    """The length of the frame at each reading, or the mean length of those in its span."""
    points, spans = readings.points, readings.spans
    if not (field.spans or spans):
        return np.full(len(points), usual_step(np.asarray(field.times)))
    return Periods.of(field, points, spans).usual_length(points, spans)


def _pooled(
    readings: Observations, pooling: Bools, weight: Floats, statistic: str, circular: bool
) -> tuple[Observations, Floats]:
    """The `pooling` rows of one time and place as one, and the weight of each row that results."""
    points = readings.points
    key: Ints = np.unique(points.times, return_inverse=True)[1] * len(points.places) + points.place
    _, first, group = np.unique(np.where(pooling, key, -1 - np.arange(len(key))), True, True)
    values = summarised(readings.values, group, weight, statistic, circular)
    return replace(readings.take(first), values=values), np.bincount(group, weight)
