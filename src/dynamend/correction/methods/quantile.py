"""Quantile mapping that keeps the simulation's trend, for runs that do not follow real weather.

The slow trend is taken out, what is left is mapped onto the observed distribution of that month, and the
trend is put back (detrended quantile mapping). Amounts such as rain are scaled, other variables shifted.
"""

from typing import Any, ClassVar

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import bracket
from dynamend.correction.amounts import is_amount
from dynamend.correction.inputs import Frames, Inputs
from dynamend.correction.landscape import Places
from dynamend.correction.probe import Rows, gather
from dynamend.correction.reach import Closeness
from dynamend.correction.stencil import Corners
from dynamend.correction.training import Fitted, Training
from dynamend.evaluation.splits import FOLDS
from dynamend.storable import storable

_LEVELS = np.r_[0.001, 0.004, np.linspace(0.01, 0.97, 33), 0.98, 0.99, 0.995, 0.999]
_TREND_YEARS = {False: 4, True: 12}  # the running mean of an amount is far noisier
_TREND_WAVES = 2  # those of the first cycle, since summers and winters warm differently
_JITTER = 1e-6  # tells apart dry frames, of which some must become wet if the simulation has too many


@storable
class Detrending:
    """The trend is a running mean of the past, of the anomalies less each site's `seasonal` cycle."""

    seasonal: Floats
    span: float
    amount: bool

    def __call__(self, inputs: Inputs, frames: Frames) -> Floats:
        """(3, time, site): the value, and the origin and unit in which it is mapped."""
        target, free = inputs.target, np.asarray(frames.unheld)
        phases, spans = inputs.phases(frames.times), self.span * np.array([1.0, 2.0])
        left, waves = (
            free - phases @ self.seasonal,
            np.c_[np.ones(len(free)), np.sqrt(2) * phases[:, :_TREND_WAVES]],
        )
        series = np.c_[(waves[:, :, None] * left[:, None]).reshape(len(free), -1), waves[:, 0]]
        past = frames.memory.smooth("trend", frames.times, series, spans, target.persistence)
        # Two running means lag by their spans, so this combination does not lag at all.
        means = np.array([2, -1]) @ (past[..., :-1] / (past[..., -1:] + 0.02 * self.span / spans[:, None]))
        usual = target.mean + target.scale * np.einsum("tw,tws->ts", waves, means.reshape(*waves.shape, -1))
        if self.amount:
            origin, unit = 0 * usual, np.maximum(usual, 0.3 * target.mean + 1e-6 * target.scale)
        else:
            origin, unit = usual, 0 * usual + target.deviation + 1e-6 * target.scale
        return np.stack([target.mean + target.scale * free, origin, unit])

    def standard(self, local: Floats, times: Floats) -> Floats:
        value = (local[0] - local[1]) / local[2]
        return np.maximum(value, _JITTER * (np.sin(times) * 1e4 % 1)) if self.amount else value


@storable
class QuantileMember:
    """`simulated` and `observed` quantiles are (station, season, level)."""

    reads: ClassVar[tuple[str, ...]] = ("fields",)
    detrending: Detrending
    stations: Places
    simulated: Floats
    observed: Floats
    year: float

    def patterns(self, inputs: Inputs, places: Places) -> tuple[Corners, Closeness]:
        return Corners.of(inputs.target.sites, inputs.target.wet, places.sites), Closeness.of(
            self.stations, places
        )

    def series(self, inputs: Inputs, frames: Frames) -> Floats:
        return self.detrending(inputs, frames)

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


def fit_quantile(training: Training) -> Fitted | None:
    inputs, every, stations = training.inputs, training.every, training.stations
    if not len(stations) or inputs.target.static or training.fields[inputs.variable].circular:
        return None
    rows = np.flatnonzero(every.sensors.fixed)
    times, observed = every.times[rows], (every.simulated + every.error)[rows]
    detrending = _fit_detrending(training, is_amount(observed))
    local = _at_rows(training, detrending, rows)
    simulated, observed = detrending.standard(local, times), (observed - local[1]) / local[2]
    year = inputs.year or 1.0
    seasons = 12 if inputs.year in inputs.cycles else 1
    season, station = _season(times, year, seasons), np.searchsorted(stations, every.place[rows])
    order = np.argsort(station, kind="stable")
    own_rows = np.split(order, np.flatnonzero(np.diff(station[order])) + 1)
    members = []
    for k in range(FOLDS + 1):
        trains = training.every_fold.trains(k)[rows]
        kept = [number for number, own in enumerate(own_rows) if trains[own].any()]
        used = [own_rows[number][trains[own_rows[number]]] for number in kept]
        tables = np.array([_quantiles(simulated[own], observed[own], season[own], seasons) for own in used])
        places = training.places.take(stations[kept])
        members.append(QuantileMember(detrending, places, tables[:, :, 0], tables[:, :, 1], year))
    note = f"{'scaled' if detrending.amount else 'shifted'}{', month by month' * (seasons > 1)}, trend kept"
    return Fitted(members[-1], [*members[:-1]], note)


def _fit_detrending(training: Training, amount: bool) -> Detrending:
    inputs = training.inputs
    gram, cross = np.eye(2 * len(inputs.cycles)), np.zeros((2 * len(inputs.cycles), len(inputs.target.sites)))
    for start, frames, _ in training.stream():
        fresh = (frames.times >= inputs.start) & (np.arange(len(frames.times)) >= (start > 0))
        phases = inputs.phases(frames.times[fresh])
        gram, cross = gram + phases.T @ phases, cross + phases.T @ np.asarray(frames.unheld)[fresh]
    span = min(_TREND_YEARS[amount] * (inputs.year or np.inf), (inputs.end - inputs.start) / 3) or 1.0
    return Detrending(np.linalg.solve(gram, cross), span, amount)


def _at_rows(training: Training, detrending: Detrending, rows: Ints) -> Floats:
    inputs, place = training.inputs, training.every.place[rows]
    corners = Corners.of(inputs.target.sites, inputs.target.wet, training.places.sites)
    frame, share, _ = bracket(training.frames.times, training.every.times[rows], inputs.step)
    local = np.empty((3, len(rows)))
    for start, frames, some in inputs.stream(training.fields, frame):
        around = corners.site[place[some]], corners.weight[place[some]]
        local[:, some] = gather(detrending(inputs, frames), frame[some] - start, share[some], *around)
    return local


def _season(times: Floats, year: float, seasons: int) -> Ints:
    return np.minimum((times / year % 1 * seasons).astype(int), seasons - 1)


def _quantiles(simulated: Floats, observed: Floats, season: Ints, seasons: int) -> Floats:
    """(season, side, level). A month borrows from its neighbours until it has enough values."""
    tables = []
    for month in range(seasons):
        apart = np.abs((season - month + seasons // 2) % seasons - seasons // 2)
        near = apart <= np.sort(apart)[min(600, len(apart) - 1)]
        levels = np.sort(np.r_[_LEVELS, np.clip(np.mean(observed[near] == 0), _LEVELS[0], _LEVELS[-1])])
        tables.append(
            [np.quantile(values[near], levels, method="inverted_cdf") for values in (simulated, observed)]
        )
    return np.array(tables)
