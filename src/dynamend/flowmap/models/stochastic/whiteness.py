"""Whether a fit leaves only noise: residuals that neither their past nor their neighbours predict."""

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.flowmap.models.stochastic.fitting import Fit
from dynamend.flowmap.models.stochastic.random_map import Variables
from dynamend.flowmap.models.stochastic.record import Record

_LAGS, _NEIGHBOUR_ROWS = 40, 3000
_CHANCE = 4  # standard errors
_NEGLIGIBLE = 0.02  # of the innovations' variance


def importance(fit: Fit) -> Floats:
    """Each state's share of the noise. What is left of a state that has none is the error of the fit."""
    readings = fit.record.next_readings
    spread = np.where(np.ptp(readings, axis=0) > 0, readings.std(axis=0), np.inf)
    variance = (np.median(fit.scale, axis=0) / spread) ** 2
    return np.asarray(variance / (variance.sum() + 1e-300))


def is_white(fit: Fit) -> bool:
    residuals = _standardised(fit.residuals.clip(-5, 5))
    return all(importance(fit) @ share(fit, residuals) < _NEGLIGIBLE for share in (_by_past, _by_neighbours))


def remembers(fit: Fit, longer: Record) -> bool:
    """Whether the `longer` past predicts some state's residuals, by a score test at the BIC's price."""
    _, own, others = np.intersect1d(fit.record.rows, longer.rows, return_indices=True)
    past, residuals = _standardised(longer.hidden[others]), _standardised(fit.residuals[own].clip(-5, 5))
    explained = ((past @ np.linalg.lstsq(past, residuals)[0]) ** 2).sum(axis=0)
    return bool(explained.max() > (1 + past.shape[1] - fit.hidden.shape[1]) * np.log(max(len(own), 2)))


def _by_past(fit: Fit, residuals: Floats) -> Floats:
    """The share of each state's variance, beyond chance, that its earlier residuals or an input's changes
    explain: Box and Pierce's statistic over the rows."""
    record, (rows, count) = fit.record, residuals.shape
    lags, changes = min(_LAGS, rows // 10), _standardised(record.drive.after - record.drive.before)
    squares = np.zeros((count, 1 + changes.shape[1]))
    for lag in range(1, lags + 1):
        own = (residuals[lag:] * residuals[:-lag]).sum(axis=0)
        squares += (np.c_[own, residuals[lag:].T @ changes[:-lag]] / rows) ** 2
    return np.asarray((squares.max(axis=1) - (lags + _CHANCE * np.sqrt(2 * lags)) / rows).clip(0))


def _by_neighbours(fit: Fit, residuals: Floats) -> Floats:
    """The same for a smooth function of the present and the last states, from the covariance of nearest
    neighbours' residuals (the delta test of Pi and Peterson, 1994)."""
    points = Variables.joined(fit.hidden, fit.record.drive)[:_NEIGHBOUR_ROWS]
    points, residuals = _standardised(points), residuals[:_NEIGHBOUR_ROWS]
    shares = []
    for seen in (points[1:], np.hstack([points[1:], points[:-1]])):
        pairs = scipy.spatial.KDTree(seen).query(seen, 2)[1]
        # Among equal points a row need not be its own nearest.
        other = np.where(pairs[:, 0] == np.arange(len(seen)), pairs[:, 1], pairs[:, 0])
        shares.append((residuals[1:] * residuals[1:][other]).mean(axis=0) - _CHANCE * np.sqrt(2 / len(seen)))
    return np.asarray(np.max(shares, axis=0).clip(0))


def _standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300))
