"""A local ensemble transform Kalman filter, with the deterministic update of Sakov and Oke (2008).

The forecast's covariance is the ensemble's plus a diagonal one for the step's own error, so that exact readings
are taken exactly, however few the members.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.assimilation.localisation import Localisation
from dynamend.flowmap.stepper import Drive, History
from dynamend.numerics.network import orthonormal
from dynamend.store.schema import storable

type Step = Callable[[Floats, Drive], Floats]

MEMBERS = 24
_LOST = 100  # standard deviations from the mean, at which a member is drawn anew
_SURPRISING = 4  # times the variance that the filter expects


class Analysis(NamedTuple):
    """The (run, state, member) `ensemble` after a row's readings, and the (run, block, member, member) `transform`.

    `innovation` (run, state) is reading minus forecast, or NaN, and `variance` is what the filter expected of it.
    """

    ensemble: Floats
    transform: Floats
    innovation: Floats
    variance: Floats


@lru_cache(maxsize=2)
def _localised(positions: bytes, shape: tuple[int, ...], reach: int) -> Localisation:
    """Shared by the many filters that differ only in their noise."""
    return Localisation.of(np.frombuffer(positions).reshape(shape), reach)


@storable("ensemble filter")
class EnsembleFilter:
    """`noise` (state,) is a reading's standard deviation, and `model_error` that of one step.

    `climate` (state, member) holds states of the record, which stand in for what is not measured. A reading acts
    on about the `reach` states that are nearest by their `positions`. The states of one of the `groups` are tuned
    alike. The share `smooth` of the model error's variance has the climate's patterns, and the rest is white.
    """

    noise: Floats
    model_error: Floats
    climate: Floats
    spread: Floats
    positions: Floats
    reach: int
    groups: Ints
    smooth: float

    @property
    def local(self) -> Localisation:
        return _localised(self.positions.tobytes(), self.positions.shape, self.reach)

    def ensemble(self, step: Step, history: History) -> Floats:
        """(run, state, member) at the history's last row. Each run gets the same draws, whatever runs beside it."""
        rng, rows = np.random.default_rng(0), history.states.swapaxes(0, 1)
        members = self.first(rows[0], rng)
        for number, row in enumerate(rows[1:]):
            members = self.updated(self.forecast(step, members, history.drive(number)), row, rng).ensemble
        return members

    def first(self, row: Floats, rng: np.random.Generator) -> Floats:
        """The readings, and in their gaps the record's states drawn towards them."""
        members = np.broadcast_to(self.climate, (len(row), *self.climate.shape))
        if np.isnan(row).any():
            members = self._analysis(members, row, (1 - self.smooth) ** 0.5 * self.spread, rng).ensemble
        readings = row[..., None] + self.noise[:, None] * self._draws(rng)
        return np.where(np.isnan(readings), members, readings)

    def forecast(self, step: Step, members: Floats, drive: Drive) -> Floats:
        """Any members beyond the filter's own are stepped too."""
        runs, states, count = members.shape
        with np.errstate(all="ignore"):
            rows = step(
                members.mT.reshape(-1, states), Drive(*(np.repeat(part, count, axis=0) for part in drive))
            )
            stepped = rows.reshape(runs, count, states).mT
            sound = np.abs(stepped - self.climate.mean(axis=1, keepdims=True)) < _LOST * self.spread[:, None]
        return (
            stepped if sound.all() else np.where(sound, stepped, np.resize(self.climate.T, (count, states)).T)
        )

    def updated(self, forecast: Floats, row: Floats, rng: np.random.Generator) -> Analysis:
        """The forecast, with a step's error added, after the row's readings."""
        patterns = (self.climate - self.climate.mean(axis=1, keepdims=True)) / self.spread[:, None]
        mixed = patterns @ orthonormal(patterns.shape[1], patterns.shape[1], rng)
        drawn = self.smooth**0.5 * self.model_error[:, None] * (mixed - mixed.mean(axis=1, keepdims=True))
        return self._analysis(forecast + drawn, row, (1 - self.smooth) ** 0.5 * self.model_error, rng)

    def _analysis(self, forecast: Floats, row: Floats, error: Floats, rng: np.random.Generator) -> Analysis:
        """`error` (state,) is the size of the forecast's error that the members do not show."""
        local, count = self.local, forecast.shape[2]
        mean, seen = forecast.mean(axis=2), np.isfinite(row)
        anomalies, innovation = forecast - mean[..., None], row - mean
        spread = (anomalies**2).sum(axis=2) / (count - 1)
        variance = spread + self.noise**2 + error**2
        # A filter that has lost the track finds it again.
        surprise = np.nansum(innovation**2 / variance, axis=1) / np.maximum(seen.sum(axis=1), 1)
        error = np.sqrt(error**2 + 1e-4 * spread + np.maximum(surprise - _SURPRISING, 0)[:, None] * variance)
        unshown = self.noise**2 + error**2
        roots = np.sqrt(local.weights * (seen / unshown / (count - 1))[:, local.near])
        scaled = anomalies[:, local.near] * roots[..., None]
        inverse = np.linalg.inv(scaled.mT @ scaled + np.eye(count))
        shift = inverse @ (scaled.mT @ (roots * np.where(seen, innovation, 0)[:, local.near])[..., None])
        transform = shift + (np.eye(count) + inverse) / 2
        members = self.transformed(forecast, transform)
        gain = seen * error**2 / unshown
        members += gain[..., None] * (np.where(seen, row, mean)[..., None] - members)
        members += (error * np.sqrt(1 - gain))[..., None] * self._draws(rng)
        return Analysis(members, transform, innovation, variance)

    def transformed(self, members: Floats, transform: Floats) -> Floats:
        """The members after an analysis. On those of earlier rows it is the smoother's update."""
        mean = members.mean(axis=2, keepdims=True)
        blocks = (members - mean)[:, self.local.states] @ transform
        return np.asarray(mean + blocks.reshape(len(members), -1, members.shape[2])[:, self.local.order])

    def _draws(self, rng: np.random.Generator) -> Floats:
        draws = rng.normal(size=self.climate.shape)
        return draws - draws.mean(axis=1, keepdims=True)
