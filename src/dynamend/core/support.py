"""Bringing observations to the support of a simulation's values: its cells in space and its periods in time."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.core.interpolation import interpolation
from dynamend.core.matching import sample, sample_over
from dynamend.core.observations import Observations, Points
from dynamend.core.periods import DAY, Periods
from dynamend.core.sites import Sites
from dynamend.core.spans import Spans, logging_steps, summarised

ALIKE = 1.5  # lengths within this ratio count as the same
COVERED = 0.75  # of a period, by the readings that stand for it
_TESTED_READINGS, _FEWEST_READINGS = 5000, 10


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
    periods = Periods.of(field, points, spans)
    own = periods.around(middle)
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
    values = readings.values
    if field.spans:  # a period in a gap cannot be interpolated
        first, last = np.asarray(field.times)[[0, -1]]
        values = np.where(
            moved & ~longer & (first < times) & (times < last) & ~np.isin(times, periods.times),
            np.nan,
            values,
        )
    readings = Observations(replace(points, times=times), values, spans)
    if pooling and field.spans and finer.any():
        kept = np.isfinite(readings.values) | ~finer
        shares = np.where(finer, steps / own.length, 1)[kept]
        readings, covered = _pooled(
            readings.take(kept), finer[kept], shares, field.spans.statistic, field.circular
        )
        readings.values[covered < COVERED] = np.nan
    return readings if longer.any() else replace(readings, spans=None)


def follow_instants(field: Field, readings: Observations) -> bool:
    """Whether readings that may be means over their spans are clearly snapshots instead.

    They are if the simulation's instants leave under half the variance that its means leave, 1 - r², at each place.
    """
    known = np.flatnonzero(
        np.isfinite(readings.values) & (readings.points.times >= np.asarray(field.times)[0])
    )
    some = readings.take(known[np.argsort(readings.points.times[known], kind="stable")[:_TESTED_READINGS]])
    if len(some.values) < _FEWEST_READINGS or not some.spans or field.circular:
        return False
    operator = interpolation(field.sites, some.points.places)
    sides = np.c_[
        some.values,
        sample(field, some.points, operator),
        sample_over(field, some.points, some.spans, operator)[0],
    ]
    place, sides = some.points.place[both := np.isfinite(sides).all(axis=1)], sides[both]
    anomalies = (
        sides
        - np.column_stack([np.bincount(place, side) / np.bincount(place).clip(1) for side in sides.T])[place]
    )
    if len(place) < _FEWEST_READINGS or not anomalies.any(axis=0).all():
        return False
    instants, means = 1 - np.corrcoef(anomalies.T)[0, 1:] ** 2
    return bool(instants < means / 2)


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
