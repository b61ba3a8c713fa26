"""Format 1's quantile mapping, which took out a running mean of the past and put it back afterwards."""

from typing import Any, ClassVar

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.stencil import Corners, gather
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import Rows
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.spatial.proximity import Proximity
from dynamend.store.schema import storable

_TREND_WAVES = 2  # those of the first cycle, since summers and winters warm differently
_JITTER = 1e-6  # tells apart dry frames, of which some must become wet if the simulation has too many


@storable("running trend")
class RunningTrend:
    """The trend is a running mean of the past, of the anomalies less each site's `seasonal` cycle."""

    seasonal: Floats
    span: float
    amount: bool

    def __call__(self, inputs: Inputs, frames: Frames, deviation: Floats) -> Floats:
        """(3, time, site): the value, and the origin and unit in which it is mapped."""
        target, free = inputs.target, np.asarray(frames.unheld)
        phases, spans = inputs.phases(frames.times), self.span * np.array([1.0, 2.0])
        left = free - phases @ self.seasonal
        waves = np.c_[np.ones(len(free)), np.sqrt(2) * phases[:, :_TREND_WAVES]]
        series = np.c_[(waves[:, :, None] * left[:, None]).reshape(len(free), -1), waves[:, 0]]
        past = frames.memory.smooth("trend", frames.times, series, spans, target.persistence)
        # Two running means lag by their spans, so this combination does not lag at all.
        means = np.array([2, -1]) @ (past[..., :-1] / (past[..., -1:] + 0.02 * self.span / spans[:, None]))
        usual = target.mean + target.scale * np.einsum("tw,tws->ts", waves, means.reshape(*waves.shape, -1))
        if self.amount:
            origin, unit = 0 * usual, np.maximum(usual, 0.3 * target.mean + 1e-6 * target.scale)
        else:
            origin, unit = usual, 0 * usual + deviation + 1e-6 * target.scale
        return np.stack([target.mean + target.scale * free, origin, unit])

    def standard(self, local: Floats, times: Floats) -> Floats:
        value = (local[0] - local[1]) / local[2]
        return np.maximum(value, _JITTER * (np.sin(times) * 1e4 % 1)) if self.amount else value


@storable("running-trend quantile model")
class RunningTrendQuantiles:
    """`simulated` and `observed` quantiles are (station, season, level)."""

    reads: ClassVar[tuple[str, ...]] = ()
    detrending: RunningTrend
    stations: Places
    simulated: Floats
    observed: Floats
    year: float
    deviation: Floats

    def patterns(self, inputs: Inputs, places: Places) -> tuple[Corners, Proximity]:
        return Corners.of(inputs.target.sites, inputs.target.wet, places.sites), Proximity.of(
            self.stations, places
        )

    def series(self, inputs: Inputs, frames: Frames) -> Floats:
        return self.detrending(inputs, frames, self.deviation)

    def predict(self, patterns: Any, series: Floats, rows: Rows) -> Floats:
        corners, close = patterns
        local = gather(series, rows.frame, rows.share, corners.site[rows.place], corners.weight[rows.place])
        value = self.detrending.standard(local, rows.times)
        season = _season(rows.times, self.year, self.simulated.shape[1])
        mapped = sum(
            weight[rows.place] * self._map(value, station[rows.place] * self.simulated.shape[1] + season)
            for station, weight in zip(close.neighbour.T, close.weight.T, strict=True)
        )
        if self.detrending.amount:  # just below zero, so that the floor makes a dry frame exactly dry
            mapped = np.where(mapped > _JITTER, mapped, -_JITTER)
        return local[1] + mapped * local[2] - local[0]

    def _map(self, value: Floats, table: Ints) -> Floats:
        """All tables are laid end to end, so that one interpolation serves every row."""
        simulated, observed = (q.reshape(-1, q.shape[-1]) for q in (self.simulated, self.observed))
        edge = value.clip(simulated[table, 0], simulated[table, -1])
        width = np.ptp(simulated) + 1
        knots = simulated + width * np.arange(len(simulated))[:, None]
        mapped = np.interp(edge + width * table, knots.ravel(), observed.ravel())
        return (
            mapped * np.maximum(value / np.maximum(edge, 0.1), 1)
            if self.detrending.amount
            else mapped + value - edge
        )


def _season(times: Floats, year: float, seasons: int) -> Ints:
    return np.minimum((times / year % 1 * seasons).astype(int), seasons - 1)
