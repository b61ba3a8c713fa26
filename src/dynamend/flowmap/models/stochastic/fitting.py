"""Fitting a random map's drift and noise level by quasi-likelihood, given its hidden states."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.flowmap.models.stochastic.innovations import Innovations, whitening
from dynamend.flowmap.models.stochastic.random_map import RandomMap, Variables
from dynamend.flowmap.models.stochastic.record import Record
from dynamend.flowmap.models.stochastic.terms import Terms

_HUBER = 4.0  # mean absolute residuals; 3.2 standard deviations of normal noise
_SCORING_STEPS = 5
_LEAST_SCALE = 1e-9  # of a state's spread


class Design(NamedTuple):
    """All the `terms` on offer, as functions of the `variables`."""

    record: Record
    variables: Variables
    terms: Terms

    @classmethod
    def of(cls, record: Record, hidden: Floats) -> Design:
        values, periods = Variables.joined(hidden, record.drive), record.data.schema.periods
        reach = np.where(np.pad(periods, (0, values.shape[1] - len(periods))) > 0, np.inf, 0)
        variables = Variables(record.relative, values.min(axis=0) - reach, values.max(axis=0) + reach)
        return cls(record, variables, Terms.over(variables.natural(values), periods))

    def table(self, hidden: Floats) -> Floats:
        """(row, term)."""
        values = Variables.joined(hidden, self.record.drive)
        return np.asarray(self.terms(self.variables.natural(self.variables.held(values)), values))


class Fit(NamedTuple):
    """`drift` and `log_scale` (term, state) are the coefficients of all the design's terms, most of them zero.

    `residuals` (row, state) are centred, and standardised by `scale`. `measured` is the share of each state's
    innovation variance that is measurement noise.
    """

    design: Design
    hidden: Floats
    drift: Floats
    log_scale: Floats
    residuals: Floats
    scale: Floats
    measured: Floats

    @property
    def record(self) -> Record:
        return self.design.record

    @property
    def weights(self) -> Floats:
        """The square roots of Huber's weights, over the scale."""
        return np.asarray(np.sqrt(_HUBER / np.maximum(np.abs(self.residuals), _HUBER)) / self.scale)

    @property
    def counts(self) -> Ints:
        """Each state's parameters."""
        return np.asarray(np.count_nonzero(np.vstack([self.drift, self.log_scale, self.measured]), axis=0))

    @property
    def costs(self) -> Floats:
        """Each state's BIC for a row, from the log of the mean absolute error in the data's own units."""
        rows, jacobian = len(self.residuals), self.record.next_readings * self.record.relative
        width = (np.log(self.scale) + jacobian).mean(axis=0) + np.log(
            np.abs(self.residuals).mean(axis=0) + 1e-300
        )
        return np.asarray(2 * width + (self.counts + self.record.lags) * np.log(rows) / rows)

    @property
    def criterion(self) -> float:
        """Their sum, plus the log determinant of the residuals' correlations."""
        to_white = whitening(self.residuals / (self.residuals.std(axis=0) + 1e-300))
        return float(self.costs.sum() - 2 * np.log(np.diag(to_white)).sum())


def fitted(record: Record) -> Fit:
    """With exact readings. The second pass weighs the rows by the noise level that the first found."""
    design, exact = Design.of(record, record.hidden), np.zeros(len(record.relative))
    first = regressed(design, record.hidden, np.ones_like(record.next_readings), exact)
    return regressed(design, record.hidden, first.weights, exact)


def regressed(design: Design, hidden: Floats, weights: Floats, measured: Floats) -> Fit:
    """The terms of each state's drift are chosen and fitted by weighted least squares."""
    table, changes = design.table(hidden), design.record.next_readings - hidden[:, : len(measured)]
    drift = np.zeros((table.shape[1], len(measured)))
    for state, (change, weight) in enumerate(zip(changes.T, weights.T, strict=True)):
        weighted = table * weight[:, None]
        kept = design.terms.chosen(weighted, change * weight)
        drift[kept, state] = np.linalg.lstsq(weighted[:, kept], change * weight)[0]
    return with_noise_level(design, hidden, drift, measured)


def with_noise_level(
    design: Design, hidden: Floats, drift: Floats, measured: Floats, kept: Bools | None = None
) -> Fit:
    """The level of what the `drift` leaves. Its terms are chosen, unless those to be `kept` are given."""
    record, table = design.record, design.table(hidden)
    errors = record.next_readings - hidden[:, : len(measured)] - table @ drift
    sizes = np.abs(errors) + _LEAST_SCALE * np.where(record.relative, 1, record.data.spread)
    log_scale = np.column_stack(
        [
            _log_scale(design.terms, table, size, kept if kept is None else kept[:, k])
            for k, size in enumerate(sizes.T)
        ]
    )
    residuals = errors / (scale := np.exp(table @ log_scale))
    return Fit(design, hidden, drift, log_scale, residuals - residuals.mean(axis=0), scale, measured)


def finished(fit: Fit) -> RandomMap:
    """With the residuals as its noise, enlarged by √((n + p) / (n - p)) for the error of p coefficients."""
    rows = len(fit.residuals)
    spent = np.minimum(np.count_nonzero(fit.drift, axis=0), rows / 2)
    residuals = fit.residuals * np.sqrt((rows + spent) / (rows - spent))
    innovations = Innovations.of(residuals, Variables.joined(fit.hidden, fit.record.drive))
    return replace(as_filter(fit), innovations=innovations)


def as_filter(fit: Fit) -> RandomMap:
    """The model, as yet without noise to draw."""
    (record, variables, terms), count = fit.design, len(fit.measured)
    change, states = fit.design.table(fit.hidden) @ fit.drift, fit.hidden[:, :count]
    offset = ((record.next_readings - states - change) / fit.scale).mean(axis=0)
    to_white, usual = whitening(fit.residuals), np.median(fit.scale, axis=0)
    precision, values = to_white.T @ to_white, Variables.joined(fit.hidden, record.drive)
    terms, used = terms.only(fit.drift.any(axis=1) | fit.log_scale.any(axis=1))
    return RandomMap(
        variables,
        terms,
        drift=fit.drift[used],
        beyond=_slopes_beyond(values, change + offset * fit.scale, variables, record.lags),
        log_scale=fit.log_scale[used],
        scale_limits=np.log([fit.scale.min(axis=0), fit.scale.max(axis=0)]),
        offset=offset,
        precision=precision,
        innovations=Innovations(np.zeros((1, 0, count)), 0, np.empty(0)),
        lags=record.lags,
        rows=len(states),
        bounds=_bounds(record, states, fit.scale),
        mean=record.data.mean,
        noise=usual * np.sqrt(fit.measured / np.diag(precision)),
        process_noise=np.pad(usual * fit.residuals.std(axis=0), (0, (record.lags - 1) * count)),
    )


def _log_scale(terms: Terms, table: Floats, sizes: Floats, fixed: Bools | None) -> Floats:
    """The coefficients of log E|residual|, by Fisher scoring of a gamma regression.

    Absolute residuals, with the largest capped, keep a few jumps from passing for a place of high noise.
    """

    def working(log_scale: Floats) -> Floats:
        return np.asarray(log_scale + np.minimum(sizes * np.exp(-log_scale), _HUBER) - 1)

    target = np.log(sizes + 0.1 * np.median(sizes))
    for _ in range(2 if fixed is None else 1):
        kept = terms.chosen(table, target, linear_price=None) if fixed is None else fixed
        inverse = np.linalg.pinv(columns := table[:, kept])
        for _ in range(_SCORING_STEPS):
            target = working(columns @ (inverse @ target))
    coefficients = np.zeros(table.shape[1])
    coefficients[kept] = inverse @ target
    return coefficients


def _slopes_beyond(values: Floats, change: Floats, variables: Variables, lags: int) -> Floats:
    """(variable, state): the drift's linear trend, damped until it cannot grow."""
    count, sizes = change.shape[1], values.std(axis=0) + 1e-300
    scaled = (
        (values - values.mean(axis=0)) / sizes * np.isfinite(variables.low) * (variables.high > variables.low)
    )
    slopes = np.linalg.lstsq(scaled, change - change.mean(axis=0), rcond=1e-6)[0] / sizes[:, None]
    slopes[variables.high <= variables.low] = 0
    own, unit = slopes[: lags * count], np.eye(lags * count, count)
    older = np.eye(lags * count, k=count)[:, 2 * count :]
    while (growth := np.abs(np.linalg.eigvals(np.hstack([own + unit, own, older][:lags]))).max()) > 1 + 1e-7:
        own[:] = (own + unit) / max(growth, 1.001) - unit
    return slopes


def _bounds(record: Record, states: Floats, scale: Floats) -> Floats:
    """In working units. A state that is never negative stays so if it reaches zero, or its noise fades there."""
    low, high = record.data.schema.bounds
    lowest, near = states.argmin(axis=0), np.nanmin(record.readings, axis=0)
    fades = scale[lowest, np.arange(len(lowest))] < np.median(scale, axis=0) / 2
    returns = (record.next_readings == 0).any(axis=0)
    low = np.where(((near > 0) & fades | (near == 0) & returns) & ~record.relative, np.maximum(low, 0), low)
    with np.errstate(divide="ignore"):
        return np.where(record.relative, np.log(np.maximum([low, high], 0)), [low, high])
