"""Refining a delay map on the error of free runs, by multiple shooting.

A fit of single steps takes the noise in its lags for signal, and its bias adds up over a forecast. Here
segments start from measured windows, as forecasts do, and then feed on their own output.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.models.delay.ridge import DelayRidge
from dynamend.flowmap.shooting.solver import GaussNewton, Products, solved

_MOST_PARAMETERS, _MOST_VALUES = 400, 6000
_ITERATIONS, _STALLED = 5, 0.03
_FAR = 3.0  # standard deviations; a segment that strays so far is given up


def refined(fits: DelayRidge, coefficients: Floats, ridge: float, steps: int) -> Floats:
    """The coefficients after a few iterations on segments of `steps`; only the strongest features' change."""
    data, count = fits.data, coefficients.shape[1]
    starts = fits.rows[data.rows_left[fits.rows] >= steps]
    if not len(starts):
        return coefficients
    picked = np.linspace(0, len(starts) - 1, max(_MOST_VALUES // (steps * count), 8)).round().astype(int)
    segments = _Segments(fits, starts[np.unique(picked)], steps)
    errors = segments.errors(segments.path(coefficients))
    # The ridge is the ratio of the errors' variance to the coefficients', and the errors have grown.
    weights = 1 / np.sqrt((errors**2).mean(axis=(0, 1)) + 1e-28)
    single = (fits.misfit(coefficients) / data.spread) ** 2 + 1e-28
    free = min(max(_MOST_PARAMETERS // count, 1), len(coefficients))
    penalty = np.tile(ridge / single, free) * errors[..., 0].size
    with np.errstate(all="ignore"):
        return solved(
            _Problem(segments, coefficients, weights, penalty), _ITERATIONS, 1e-9, _STALLED
        ).coefficients


@dataclass(frozen=True)
class _Problem:
    """The starts are fixed. The parameters are the leading coefficients, one for each `penalty`."""

    segments: _Segments
    coefficients: Floats
    weights: Floats
    penalty: Floats

    @property
    def _parameters(self) -> Floats:
        return self.coefficients.ravel()[: len(self.penalty)]

    @cached_property
    def _path(self) -> Floats:
        return self.segments.path(self.coefficients)

    @cached_property
    def cost(self) -> float:
        return float(
            ((self.segments.errors(self._path) * self.weights) ** 2).sum()
            + self.penalty @ self._parameters**2
        )

    @property
    def linearised(self) -> GaussNewton:
        errors, free = self.segments.errors(self._path), len(self.penalty) // len(self.weights)
        usable = (np.abs(errors) < _FAR) & np.isfinite(self.segments.truth)
        slopes = self.segments.slopes(self.coefficients, self._path, free)
        table = (
            np.concatenate([errors[..., None], slopes], axis=3)[usable]
            * np.broadcast_to(self.weights, errors.shape)[usable, None]
        )
        products = Products(table.T @ table, np.empty((0, 0, table.shape[1])))
        return GaussNewton(products, self._parameters, self.penalty, np.empty(0))

    def moved(self, parameters: Floats, starts: Floats) -> _Problem:
        change = np.pad(parameters, (0, self.coefficients.size - len(parameters)))
        return replace(self, coefficients=self.coefficients + change.reshape(self.coefficients.shape))


@dataclass(frozen=True)
class _Segments:
    fits: DelayRidge
    starts: Ints
    steps: int

    @cached_property
    def rows(self) -> Ints:
        """(segment, step): those that are forecast."""
        return self.starts[:, None] + np.arange(1, self.steps + 1)

    @cached_property
    def truth(self) -> Floats:
        return self.fits.data.states[self.rows]

    def path(self, coefficients: Floats) -> Floats:
        """(segment, row, column): states and inputs, from the first window's oldest row on."""
        data, lags, law = self.fits.data, self.fits.lags, self.fits.law(coefficients)
        rows, count = self.starts[:, None] + np.arange(1 - lags, self.steps + 1), len(data.spread)
        path = np.concatenate([data.states[rows], data.inputs[rows]], axis=2)
        with np.errstate(all="ignore"):
            for step in range(self.steps):
                states = path[:, step + lags - 1, :count] + law(self._variables(path, step))
                path[:, step + lags, :count] = np.clip(states, *data.schema.bounds)
        return path

    def _variables(self, path: Floats, step: int) -> Floats:
        lags, count = self.fits.lags, len(self.fits.data.spread)
        window = path[:, step : step + lags][:, ::-1]
        return np.hstack([window.reshape(len(path), -1), path[:, step + lags, count:]])

    def errors(self, path: Floats) -> Floats:
        """(segment, step, state) in standard deviations, up to `_FAR`; 0 where nothing was measured."""
        spread = self.fits.data.spread
        with np.errstate(all="ignore"):
            errors = (path[:, self.fits.lags :, : len(spread)] - self.truth) / spread
        return np.where(np.isnan(self.truth), 0, np.clip(np.nan_to_num(errors, nan=_FAR), -_FAR, _FAR))

    def slopes(self, coefficients: Floats, path: Floats, free: int) -> Floats:
        """Of the errors, along the coefficients of the first `free` features."""
        fits, law, spread = self.fits, self.fits.law(coefficients), self.fits.data.spread
        lags, count = fits.lags, len(spread)
        oldest_first = (np.arange(lags)[::-1, None] * path.shape[2] + np.arange(count)).ravel()
        scale = np.tile(spread, lags) / spread[:, None]
        slopes = np.zeros((len(path), (lags + self.steps) * count, free * count))
        for step in range(self.steps):
            variables, now = self._variables(path, step), (step + lags) * count
            pull = law.slopes(variables, oldest_first) * scale
            own = slopes[:, now : now + count]
            own[:] = slopes[:, now - count : now] + pull @ slopes[:, step * count : now]
            features = fits.features(variables, free)
            for state in range(count):
                own[:, state, state::count] += features
        return slopes[:, lags * count :].reshape(len(path), self.steps, count, -1)
