"""Noticing a station whose error has shifted, as when a gauge is moved or given a new datum."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import usual_step
from dynamend.storable import storable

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


@storable
class Watch:
    """A station has shifted if its median contrast over one of the last `spans` passes its `limits` (station, span).

    A contrast is a residual less the other stations' at that time. Those of the longest span are kept.
    """

    spans: Floats
    limits: Floats
    times: Floats
    station: Ints
    contrasts: Floats

    @classmethod
    def of(cls, times: Floats, station: Ints, residuals: Floats, stations: int) -> Watch:
        """From held-out residuals. A limit is five deviations, and half as much again as anything they showed."""
        moments, contrasts = np.unique(times), pd.Series(_contrasts(times, residuals))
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

    def told(self, times: Floats, station: Ints, residuals: Floats) -> tuple[Watch, list[Shift]]:
        if not len(self.spans) or not len(times):
            return self, []
        contrasts = np.r_[self.contrasts, _contrasts(times, residuals)]
        times, station = np.r_[self.times, times], np.r_[self.station, station]
        order = np.lexsort((times, station))
        times, station, contrasts, shifts = times[order], station[order], contrasts[order], []
        numbers, firsts = np.unique(station, return_index=True)
        records = list(
            zip(numbers, np.split(times, firsts[1:]), np.split(contrasts, firsts[1:]), strict=True)
        )
        excess = np.array([self._excess(*record) for record in records])
        # Where many stations stray, the simulation's error has changed, not a gauge.
        usual = np.quantile(excess, 0.75, method="lower") if len(excess) > 1 else 0
        for number, when, own in (records[k] for k in np.flatnonzero(excess > max(1, _STANDS_OUT * usual))):
            onset = _onset(own)
            shifts.append(Shift(int(number), when[onset], float(np.median(own[onset:])), len(own) - onset))
            own[onset:] -= shifts[-1].size
        kept = times > times.max() - self.spans[-1]
        return replace(self, times=times[kept], station=station[kept], contrasts=contrasts[kept]), shifts

    def _excess(self, station: int, times: Floats, contrasts: Floats) -> float:
        """In limits. A window counts only once the readings reach back through most of it."""
        windows = [contrasts[times > times[-1] - span] for span in self.spans if np.ptp(times) > 0.7 * span]
        pairs = zip(windows, self.limits[station] + 1e-150, strict=False)
        return max((abs(np.median(w)) / limit for w, limit in pairs if len(w) >= _FEWEST_READINGS), default=0)


def _contrasts(times: Floats, residuals: Floats) -> Floats:
    together = pd.Series(residuals).groupby(times)
    return residuals - together.transform("median").where(together.transform("size") > 2, 0).to_numpy()


def _onset(contrasts: Floats) -> int:
    """Where a step away from zero fits best."""
    tails = np.cumsum(contrasts[::-1])[::-1] ** 2 / np.arange(len(contrasts), 0, -1)
    return int(tails[: len(tails) - _FEWEST_READINGS + 1].argmax())
