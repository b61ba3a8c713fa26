"""Quantile mapping that keeps the change signal, for runs that do not follow real weather.

Values are mapped onto the observed distribution of their month. Then each window, a season of one year, is shifted
or scaled so that its mean is the simulation's, corrected for the usual bias alone. So any change of the seasonal
means survives, and a window's result does not depend on the rest of the run.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import spans
from dynamend.core.interpolation import interpolation
from dynamend.core.sites import Sites
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.spatial.proximity import Proximity
from dynamend.io.calendars import to_dates
from dynamend.predictive.distribution import Distribution, Estimate
from dynamend.store.schema import storable


@storable("climate calendar")
class Seasons:
    """Each month has its `table` and its `window` within the year. Without dates, windows have one `length`."""

    calendar: str | None
    table: Ints
    window: Ints
    length: float

    def __call__(self, times: Floats) -> tuple[Ints, Ints]:
        """Each time's table, and the number of its window."""
        if not self.calendar:
            return np.zeros(len(times), int), (times // self.length).astype(int)
        year, month = np.divmod(to_dates(times, self.calendar).astype("datetime64[M]").astype(int), 12)
        return self.table[month], 12 * year + self.window[month]


class Where(NamedTuple):
    """For each value: its time, its table, and along a last axis the stations that serve it, with their weights."""

    times: Floats
    table: Ints
    station: Ints
    weight: Floats

    def of(self, values: Floats) -> Floats:
        """From (station, table)."""
        return (self.weight * values[self.station, self.table[..., None]]).sum(axis=-1)


@storable("quantile mapping")
class QuantileMapping:
    """A value x, less `centre` and its window's mean of that, is mapped from `simulated` to `observed` quantiles.

    Those are (station, table, level). The window's mean then becomes that of `intercept` + `slope` · x. A `scaled`
    variable is mapped as it is, after zeros are told apart by a `jitter`, and is brought there by a factor of at
    most `most_factor`. Each station has the `std` of its errors, and its `readings`, their `total` and the
    time up to which they were `taken`.
    """

    variable: str
    seasons: Seasons
    stations: Sites
    size: float
    scaled: bool
    centre: Floats
    simulated: Floats
    observed: Floats
    intercept: Floats
    slope: Floats
    jitter: float
    most_factor: float
    std: Floats
    distribution: Distribution
    readings: Floats
    total: Floats
    taken: Floats

    @property
    def bounds(self) -> tuple[float, float]:
        return self.distribution.transform.low, self.distribution.transform.high

    def at(self, fields: Mapping[str, Field], places: Sites) -> _Placed:
        field = fields[self.variable]
        known, wanted = (
            Places(each, each.embedded / self.size, each.embedded.shape[1], np.empty((len(each), 0)))
            for each in (self.stations, places)
        )
        close = Proximity.of(known, wanted)
        close = replace(close, taper=close.taper * close.weight.sum(axis=1))
        operator = None if places is field.sites else interpolation(field.sites, places)
        return _Placed(self, field, operator, close, *self.seasons(np.asarray(field.times)))

    def level(self, values: Floats, where: Where) -> Floats:
        """Its mean over a window is what `mapped` takes off."""
        return 0 * values if self.scaled else values - where.of(self.centre)

    def anomalies(self, values: Floats, where: Where, level: Floats) -> Floats:
        if self.scaled:
            return np.maximum(values, self.jitter * (np.sin(where.times) * 1e4 % 1))
        return values - where.of(self.centre) - level

    def mapped(self, values: Floats, where: Where, level: Floats) -> Floats:
        """All tables are laid end to end, so that one interpolation serves every value. Beyond one it is shifted."""
        anomalies, tables = self.anomalies(values, where, level)[..., None], self.simulated.shape[1]
        simulated, observed = (each.reshape(-1, each.shape[-1]) for each in (self.simulated, self.observed))
        row, width = where.station * tables + where.table[..., None], 2 * np.ptp(simulated) or 1.0
        edge = anomalies.clip(simulated[row, 0], simulated[row, -1])
        knots = simulated + width * np.arange(len(simulated))[:, None]
        found = np.interp(edge + width * row, knots.ravel(), observed.ravel()) + anomalies - edge
        found = (where.weight * found).sum(axis=-1)
        return found * (found > 2 * self.jitter) if self.scaled else values + found - anomalies[..., 0]

    def wanted(self, values: Floats, where: Where) -> Floats:
        return where.of(self.intercept) + where.of(self.slope) * values

    def adjusted(self, mapped: Floats, where: Where, got: Floats, wanted: Floats) -> Floats:
        """`got` and `wanted` are the window's means. No factor takes a value past the station's record."""
        if not self.scaled:
            return mapped + wanted - got
        record = (where.weight * self.observed.max(axis=(1, 2))[where.station]).sum(axis=-1)
        factor = (wanted / (got + 1e-300)).clip(1 / self.most_factor, self.most_factor)
        return np.minimum(mapped * factor, np.maximum(mapped, record))


@dataclass(frozen=True)
class _Placed:
    model: QuantileMapping
    field: Field
    operator: Any
    close: Proximity
    table: Ints
    window: Ints

    def values(self, state: Any, start: int, stop: int) -> tuple[Any, Floats]:
        """The state is the last window's number and means."""
        parts = []
        edges = [start, *(start + 1 + np.flatnonzero(np.diff(self.window[start:stop]))), stop]
        for first, last in pairwise(edges):
            if not state or state[0] != self.window[first]:
                state = self._means(self.window[first])
            (_, level, got, wanted), (raw, where) = state, self._read(first, last)
            corrected = self.model.adjusted(self.model.mapped(raw, where, level), where, got, wanted)
            parts.append(self.close.taper * corrected + (1 - self.close.taper) * raw)
        return state, np.concatenate(parts)

    def estimate(self, times: Floats, place: Ints, simulated: Floats, values: Floats) -> Estimate:
        own = self.close.mean(self.model.std)
        std = np.where(own > 0, own, self.model.std.mean())[place] + 0 * values
        return self.model.distribution(simulated, values, std, std**2)

    def _means(self, window: int) -> tuple[int, Floats, Floats, Floats]:
        first, stop = np.searchsorted(self.window, [window, window + 1]).tolist()

        def mean(function: Callable[[Floats, Where], Floats]) -> Floats:
            total, count = np.zeros((2, len(self.close.taper)))
            for start, end in spans(stop - first, 8 * max(len(total), len(self.field.sites))):
                found = function(*self._read(first + start, first + end))
                total, count = total + np.nansum(found, axis=0), count + np.isfinite(found).sum(axis=0)
            return total / count.clip(1)

        level = mean(self.model.level)
        return window, level, mean(partial(self.model.mapped, level=level)), mean(self.model.wanted)

    def _read(self, start: int, stop: int) -> tuple[Floats, Where]:
        values, frames = self.field.read(start, stop), np.s_[start:stop, None]
        where = Where(
            np.asarray(self.field.times)[frames], self.table[frames], self.close.neighbour, self.close.weight
        )
        return self.operator(values) if self.operator else values, where
