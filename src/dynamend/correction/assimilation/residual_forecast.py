"""Forecasting what a correction will leave at the stations, from what it left up to the issue time.

The Kalman filter can only let a residual fade. Real ones also swing, and fade differently where all
stations share them, so each lead has a regression on a station's recent residuals and on everyone's mean.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import usual_step
from dynamend.correction.assimilation.analysis import Analysis, Readings
from dynamend.numerics.memory import Memory
from dynamend.store.schema import storable

_LAGS = np.array([0, 1, 2, 4, 6, 8, 12])
_MEMORY_STEPS = np.array([6.0, 48.0, 300.0])
_LEADS = 24
_FEWEST_TIMES = 500
_ROWS = 20_000
_MOST_CELLS = 2**21
_WORTHWHILE = 0.98  # of the held-out squares that a station's own fading residuals leave


@storable("residual forecast")
class ResidualForecast:
    """`weights` are (lead, term) for 1, 2, ... `step`s after `origin` or a later step. NaN means no gain.

    Terms are residuals at `lags`, and their exponential means over `memory_steps`.
    """

    origin: float
    step: float
    weights: Floats
    lags: Ints
    memory_steps: Floats


def fit_residual_forecast(
    analysis: Analysis, times: Floats, station: Ints, residuals: Floats
) -> ResidualForecast | None:
    """From held-out residuals. None if the record is short, or if fading does as well."""
    moments = np.unique(times)
    if len(moments) < _FEWEST_TIMES:
        return None
    forecast = ResidualForecast(moments[0], usual_step(moments), np.empty(0), _LAGS, _MEMORY_STEPS)
    tick = _ticks(forecast, times)
    if (tick.max() + 1) * (station.max() + 1) > _MOST_CELLS:
        return None
    table = _table(analysis, tick, station, residuals, (tick.max() + 1 + _LEADS, station.max() + 1))
    rows = np.random.default_rng(0).permutation(np.lexsort((station, tick)))[:_ROWS]
    tick, station = tick[rows], station[rows]
    terms = _terms(forecast, _series(analysis, forecast, table), tick, station)
    half = tick * 8 // len(table) % 2
    weights = np.array(
        [_regression(terms, table[tick + lead, station], half) for lead in range(1, _LEADS + 1)]
    )
    return None if np.isnan(weights).all() else replace(forecast, weights=weights)


@dataclass(frozen=True)
class ResidualForecaster:
    """Amends a `KalmanFilter`'s forecasts. `series` start at the `first` step."""

    forecast: ResidualForecast
    gate: float
    issued: Callable[[Floats], Floats]
    first: int
    series: Floats

    @classmethod
    def of(
        cls,
        forecast: ResidualForecast,
        analysis: Analysis,
        readings: Readings,
        issued: Callable[[Floats], Floats],
    ) -> ResidualForecaster:
        tick = np.repeat(_ticks(forecast, readings.times), np.diff(readings.first))
        first = tick.min() - 1
        shape = (tick.max() - first + 1 + len(forecast.weights), len(readings.anchors))
        table = _table(analysis, tick - first, readings.anchor, readings.values[:, 0], shape)
        return cls(forecast, analysis.gate, issued, first, _series(analysis, forecast, table))

    def __call__(self, times: Floats, means: Floats) -> Floats:
        forecast = self.forecast
        tick = np.floor((self.issued(times) - forecast.origin) / forecast.step + 1e-3).astype(int)
        lead, tick = np.round((times - forecast.origin) / forecast.step).astype(int) - tick, tick - self.first
        rows = np.flatnonzero(
            (lead > 0) & (lead <= len(forecast.weights)) & (tick > 0) & (tick < len(self.series))
        )
        terms = _terms(forecast, self.series, tick[rows, None], np.arange(means.shape[1])[None])
        change = np.einsum("tak,tk->ta", terms, forecast.weights[lead[rows] - 1]) - means[rows, :, 0]
        means[rows] += np.where(np.abs(means[rows, :, 0]) < self.gate, np.nan_to_num(change), 0)[..., None]
        return means


def _ticks(forecast: ResidualForecast, times: Floats) -> Ints:
    return np.ceil((times - forecast.origin) / forecast.step - 1e-3).astype(int)


def _table(analysis: Analysis, tick: Ints, station: Ints, values: Floats, shape: tuple[int, int]) -> Floats:
    table, sound = np.full(shape, np.nan), np.abs(values) <= analysis.gate
    table[tick[sound], station[sound]] = values[sound]
    return table


def _series(analysis: Analysis, forecast: ResidualForecast, table: Floats) -> Floats:
    """(step, station and then the mean of all, value and then its memories). A gap holds the last value, fading."""
    known, step = np.isfinite(table), forecast.step
    count = known.sum(axis=1)
    table, known = np.c_[table, np.nansum(table, axis=1) / count.clip(1)], np.c_[known, count > 0]
    ticks = np.arange(len(table))
    last = np.maximum.accumulate(known * ticks[:, None])
    kept = np.exp(-ticks[:, None] * step / analysis.spans) @ analysis.shares
    values = np.nan_to_num(np.take_along_axis(table, last, axis=0)) * kept[ticks[:, None] - last]
    longest = max(analysis.spans[analysis.shares > 0].max() / step, 1)
    past = Memory().smooth("", ticks.astype(float), values, np.minimum(forecast.memory_steps, longest), 1.0)
    return np.dstack([values, past.transpose(0, 2, 1)])


def _terms(forecast: ResidualForecast, series: Floats, tick: Ints, station: Ints) -> Floats:
    """A station's memories and last value come first."""
    tick, station = np.broadcast_arrays(tick, station)
    earlier = (tick[..., None] - forecast.lags).clip(0)
    own = [series[tick, station, 1:], series[earlier, station[..., None], 0]]
    return np.concatenate([*own, series[tick, -1, 1:], series[earlier, -1, 0]], axis=-1)


def _regression(terms: Floats, target: Floats, half: Ints) -> Floats:
    parts = [np.c_[terms[rows], target[rows]] for k in (0, 1) for rows in [np.isfinite(target) & (half == k)]]
    grams = [part.T @ part for part in parts]

    def solved(gram: Floats, used: int) -> Floats:
        weights, ridge = np.zeros(len(gram) - 1), 1e-3 * gram[-1, -1] + 1e-300
        weights[:used] = np.linalg.solve(gram[:used, :used] + ridge * np.eye(used), gram[:used, -1])
        return weights

    def held_out(used: int) -> float:
        misses = [np.r_[solved(gram, used), -1] for gram in grams[::-1]]
        return sum(miss @ gram @ miss for miss, gram in zip(misses, grams, strict=True))

    every = terms.shape[1]
    better = held_out(every) < _WORTHWHILE * held_out(len(_MEMORY_STEPS) + 1)
    return solved(grams[0] + grams[1], every) if better else np.full(every, np.nan)
