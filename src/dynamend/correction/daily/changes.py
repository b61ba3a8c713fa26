"""Noticing a station whose error has shifted, as when a gauge is moved or given a new datum."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import usual_step
from dynamend.store.schema import storable

ALL_STATIONS = -1
_WINDOW_STEPS = 6.0 * 4 ** np.arange(4)
_FEWEST_READINGS = 4
_FEWEST_WINDOWS = 8
_DEVIATIONS = 5.0
_OVER_RECORD = 1.5
_STANDS_OUT = 3.0


class Shift(NamedTuple):
    """`readings` counts those since its `time`."""

    station: int
    time: float
    size: float
    readings: int


@storable("change detector")
class ChangeDetector:
    """A station has shifted if its median contrast over one of the last `spans` passes its `limits` (station, span).

    A contrast is a residual less the other stations' at that time. Those of the longest span are kept. What the
    stations share is watched as one more, the last; it has shifted only if that lasts throughout a long span.
    """

    spans: Floats
    limits: Floats
    times: Floats
    station: Ints
    contrasts: Floats

    @classmethod
    def of(cls, times: Floats, station: Ints, residuals: Floats, stations: int) -> ChangeDetector:
        """From held-out residuals. A limit is five deviations, and half as much again as anything they showed."""
        times, station, found = _contrasts(times, station, residuals)
        moments = np.unique(times)
        contrasts = pd.Series(found)
        station = station % (stations + 1)
        stations = stations + 1
        spans = _WINDOW_STEPS * usual_step(moments)
        spans = spans[usual_step(moments) * len(moments) >= _FEWEST_WINDOWS * spans]
        limits = np.full((stations, len(spans)), np.inf)
        for column, span in enumerate(spans):
            windows = contrasts.groupby([station, times // span])
            sizes = windows.median()[windows.size() >= _FEWEST_READINGS].abs()
            if len(sizes):
                squares = (sizes**2).groupby(level=0).mean().clip(lower=(sizes**2).median())
                found = np.maximum(_DEVIATIONS * squares**0.5, _OVER_RECORD * sizes.groupby(level=0).max())
                limits[:, column] = found.reindex(range(stations), fill_value=found.max())
        return cls(spans, limits, times[:0], station[:0], residuals[:0])

    def told(self, times: Floats, station: Ints, residuals: Floats) -> tuple[ChangeDetector, list[Shift]]:
        if not len(self.spans) or not len(times):
            return self, []
        times, station, contrasts = _contrasts(times, station, residuals)
        contrasts = np.r_[self.contrasts, contrasts]
        times, station = np.r_[self.times, times], np.r_[self.station, station]
        order = np.lexsort((times, station))
        times, station, contrasts, shifts = times[order], station[order], contrasts[order], []
        numbers, firsts = np.unique(station, return_index=True)
        records = list(
            zip(numbers, np.split(times, firsts[1:]), np.split(contrasts, firsts[1:]), strict=True)
        )
        excess = np.array([self._excess(int(number), when, own) for number, when, own in records], float)
        # Where many stations stray, the simulation's error has changed, not a gauge.
        single = excess[numbers != ALL_STATIONS]
        usual = (
            np.quantile(single, 0.75, method="lower") * (numbers != ALL_STATIONS) if len(single) > 1 else 0
        )
        if ALL_STATIONS in numbers and excess[0] > 1 and len(single) == 2:  # two stations have no contrasts
            usual = np.where(numbers == ALL_STATIONS, 0, np.inf)
        for number, when, own in (
            records[k] for k in np.flatnonzero(excess > np.maximum(1, _STANDS_OUT * usual))
        ):
            onset = _onset(own)
            shifts.append(Shift(int(number), when[onset], float(np.median(own[onset:])), len(own) - onset))
            own[onset:] -= shifts[-1].size
            if number == ALL_STATIONS and len(single) == 2:
                contrasts[(station != number) & (times >= when[onset])] -= shifts[-1].size
        kept = times > times.max() - self.spans[-1]
        return replace(self, times=times[kept], station=station[kept], contrasts=contrasts[kept]), shifts

    def _excess(self, station: int, times: Floats, contrasts: Floats) -> float:
        """In limits. A window counts only once the readings reach back through most of it."""
        if station == ALL_STATIONS:
            span = self.spans[column := min(len(self.spans) - 1, 2)]
            least, most = np.quantile(contrasts[times > times[-1] - span], [0.1, 0.9])
            return (
                max(least, -most, 0) / (self.limits[station, column] + 1e-150) * (np.ptp(times) > 0.7 * span)
            )
        windows = [contrasts[times > times[-1] - span] for span in self.spans if np.ptp(times) > 0.7 * span]
        pairs = zip(windows, self.limits[station] + 1e-150, strict=False)
        return max((abs(np.median(w)) / limit for w, limit in pairs if len(w) >= _FEWEST_READINGS), default=0)


def _contrasts(times: Floats, station: Ints, residuals: Floats) -> tuple[Floats, Ints, Floats]:
    """The rows, and then one for each time at which several stations report."""
    together = pd.Series(residuals).groupby(times)
    own = residuals - together.transform("median").where(together.transform("size") > 2, 0).to_numpy()
    # Of two, both must have moved.
    smaller = together.min().clip(lower=0) + together.max().clip(upper=0)
    shared = together.median().where(together.size() > 2, smaller)[together.size() > 1]
    return np.r_[times, shared.index], np.r_[station, np.full(len(shared), ALL_STATIONS)], np.r_[own, shared]


def _onset(contrasts: Floats) -> int:
    """Where a step away from zero fits best."""
    tails = np.cumsum(contrasts[::-1])[::-1] ** 2 / np.arange(len(contrasts), 0, -1)
    return int(tails[: len(tails) - _FEWEST_READINGS + 1].argmax())
