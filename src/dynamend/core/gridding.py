"""Readings at stations, as frames of a grid that are empty elsewhere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.interpolation import interpolation, located
from dynamend.core.observations import Observations, Points
from dynamend.core.sites import Sites
from dynamend.numerics.kriging import ALL_AT_ONCE, Kernel, fit_kernels

OFF_GRID, ON_LAND = -1, -2
_BRIDGED_STEPS = 1.5
_SAMPLE_FRAMES = 32


def cells_of(places: Sites, sites: Sites, wet: Bools) -> Ints:
    """For each place, the nearest wet one of the sites round it, or else `OFF_GRID` or `ON_LAND`."""
    operator = interpolation(sites, places)
    weights = operator.weights.multiply(wet).tocsr()
    cells = np.where(weights.sum(axis=1) > 0, weights.argmax(axis=1), ON_LAND)
    return np.where(operator.inside, cells, OFF_GRID)


def at_steps(readings: Observations, origin: float, dt: float) -> Observations:
    """For each place, a value at each time `origin + k dt` that has a reading within half a step.

    It is linear between the readings on either side if those are close together, and else the nearest one.
    Repeated readings count as their mean. The result is in order of time.
    """
    points = readings.points
    keys, group = np.unique(np.c_[points.place, points.times], axis=0, return_inverse=True)
    values = np.bincount(group, readings.values) / np.bincount(group)
    place, elapsed = keys[:, 0].astype(int), (keys[:, 1] - origin) / dt
    step = np.round(elapsed)
    order = np.lexsort((np.abs(elapsed - step), place, step))
    nearest = order[np.r_[True, (np.diff(step[order]) != 0) | (np.diff(place[order]) != 0)][: len(order)]]
    offset = (step - elapsed)[nearest]
    other = (nearest + np.sign(offset).astype(int)).clip(0, len(order) - 1)
    gap = elapsed[other] - elapsed[nearest]
    close = (place[other] == place[nearest]) & (gap != 0) & (np.abs(gap) <= _BRIDGED_STEPS)
    share = offset / np.where(close, gap, np.inf)
    found = values[nearest] + share * (values[other] - values[nearest])
    return Observations(Points(origin + dt * step[nearest], place[nearest], points.places), found)


@dataclass(frozen=True, eq=False)
class Gridding:
    """`readings` are in order of time, and each of their places has one of `cells` among the `sites`.

    A reading y at p gives its cell c the value y + f(c) - f(p), where f is kriged from all readings of that time.
    So close stations supply the slope, and a lone one is taken as it is. Several in a cell give their mean.
    """

    readings: Observations
    cells: Ints
    sites: Sites

    def frames(self, times: Floats) -> Floats:
        """(time, site), with the readings that were taken at exactly these ascending `times`."""
        points, width = self.readings.points, len(self.sites)
        rows = np.arange(
            np.searchsorted(points.times, times[0]), np.searchsorted(points.times, times[-1], "right")
        )
        rows = rows[np.isin(points.times[rows], times)]
        frame, place = np.searchsorted(times, points.times[rows]), points.place[rows]
        values = self._centred(frame, place, self.readings.values[rows])
        targets, group = np.unique(frame * width + self.cells[place], return_inverse=True)
        result = np.full((len(times), width), np.nan)
        result.flat[targets] = np.bincount(group, values) / np.bincount(group)
        return result

    def _centred(self, frame: Ints, place: Ints, values: Floats) -> Floats:
        if not len(values) or self._kernel is None:
            return values
        (stations, centres), moved = self._positions, values.copy()
        alike: dict[bytes, list[Ints]] = {}
        for rows in _by_time(frame):
            alike.setdefault(place[rows].tobytes(), []).append(rows)
        for group in alike.values():
            rows, own = np.array(group).T, place[group[0]]
            wanted = np.vstack([centres[own], stations[own]])
            anomalies = values[rows] - values[rows].mean(axis=0)
            at_centres, at_stations = np.split(self._kernel.interpolate(stations[own], wanted, anomalies), 2)
            moved[rows] += at_centres - at_stations
        return moved

    @cached_property
    def _positions(self) -> tuple[Floats, Floats]:
        """Of the stations and of their cells, in units of the grid's size."""
        grid = self.sites.embedded
        size = np.nanmax(grid, axis=0) - np.nanmin(grid, axis=0)
        size = np.array([size[self._axes == axis].max() or 1 for axis in self._axes])
        stations = self.sites.at(located(self.readings.points.places, self.sites).positions).embedded
        middle = np.nanmean(grid, axis=0)
        return (stations - middle) / size, (grid[self.cells] - middle) / size

    @cached_property
    def _axes(self) -> Ints:
        """For each embedded coordinate. The sphere's three count as one."""
        return (np.arange(self.sites.embedded.shape[1]) - 2 * self.sites.spherical).clip(0)

    @cached_property
    def _kernel(self) -> Kernel | None:
        """Fitted to a cluster of stations at each of a few times; None if there is nothing to move or no slope."""
        (stations, centres), points = self._positions, self.readings.points
        if np.allclose(stations, centres, rtol=0, atol=1e-6) or np.isnan(stations).any():
            return None
        groups = [rows for rows in _by_time(points.times) if len(rows) > 1]
        samples, rng, mean = [], np.random.default_rng(0), self.readings.values.mean()
        for rows in groups[:: 1 + len(groups) // _SAMPLE_FRAMES]:
            where = stations[points.place[rows]]
            near = np.argsort(np.linalg.norm(where - rng.choice(where), axis=1))[:ALL_AT_ONCE]
            samples.append((where[near], self.readings.values[rows[near], None] - mean))
        count = self._axes.max() + 1
        return fit_kernels(samples, self._axes, np.zeros(count), np.ones(count))[0] if samples else None


def _by_time(times: Floats | Ints) -> list[Ints]:
    return np.split(np.arange(len(times)), np.flatnonzero(np.diff(times)) + 1)
