"""Measurement noise in a random map, by the prediction error method (Ljung, 1999).

Regressing on the filter's states again and again need not converge, since they depend on the drift too. So
Gauss-Newton moves the drift and the shares of measurement noise together.
"""

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.stochastic.fitting import Design, Fit, as_filter, regressed, with_noise_level
from dynamend.flowmap.models.stochastic.innovations import whitening
from dynamend.flowmap.models.stochastic.random_map import MOST_MEASURED, RandomMap
from dynamend.numerics.pruning import worth_keeping

_STEPS, _LANE_ROWS = 5, 128
_MOST_VALUES = 4_000_000  # rows × states × parameters


def with_measurement_noise(exact: Fit) -> Fit:
    """The `exact` fit, unless one with measurement noise has a lower BIC."""
    if not (fit := _descended(exact)).measured.any():
        return exact
    # Noise in the states bends a regression, so the terms are chosen again on the filter's.
    again = regressed(Design.of(fit.record, fit.hidden), fit.hidden, fit.weights, fit.measured)
    return min(exact, fit, _descended(_refiltered(again)), key=lambda each: each.criterion)


def _descended(fit: Fit) -> Fit:
    for _ in range(_STEPS):
        drift, measured = _gauss_newton(fit)
        if not measured.any():
            break
        trials = (
            _refiltered(
                fit._replace(
                    drift=fit.drift + share * (drift - fit.drift),
                    measured=fit.measured + share * (measured - fit.measured),
                )
            )
            for share in (1, 0.5, 0.2)
        )
        last, fit = fit, next((trial for trial in trials if trial.criterion < fit.criterion), fit)
        if (last.criterion - fit.criterion) * len(fit.hidden) < 1:
            break
    return fit


def _refiltered(fit: Fit) -> Fit:
    hidden = fit.record.filtered(as_filter(fit))
    return with_noise_level(fit.design, hidden, fit.drift, fit.measured, fit.log_scale != 0)


@np.errstate(over="ignore", invalid="ignore")
def _gauss_newton(fit: Fit) -> tuple[Floats, Floats]:
    """The next drift and shares. A share that does not pay its price by the BIC is zero."""
    kept, count, to_white = fit.drift != 0, len(fit.measured), whitening(fit.residuals)
    slopes = _sensitivities(fit, as_filter(fit))
    weights, errors = (part[: len(slopes)] for part in (fit.weights, fit.residuals * fit.scale))
    columns = ((slopes * weights[:, None]) @ to_white.T).swapaxes(1, 2).reshape(-1, slopes.shape[1])
    normal = columns.T @ columns
    if not np.isfinite(normal).all():  # the filter is unstable, as on a record with no noise at all
        return fit.drift, np.zeros(count)
    normal += np.diag(1e-9 * np.diag(normal) + 1e-12)
    best = np.r_[fit.drift[kept], fit.measured]
    best += np.linalg.solve(normal, ((errors * weights) @ to_white.T).ravel() @ columns)
    values = worth_keeping(normal, best, np.r_[np.zeros(kept.sum()), np.full(count, np.log(len(slopes)))])[1]
    drift = np.zeros_like(fit.drift)
    drift[kept] = values[:-count]
    return drift, values[-count:].clip(0, MOST_MEASURED)


def _sensitivities(fit: Fit, model: RandomMap) -> Floats:
    """(row, parameter, state): the slopes of the predicted readings m, for as many rows as are affordable.

    With x' = y' - G e and e = y' - m: dm = F dx + ∂m/∂θ, and dx' = G dm - dG e.
    """
    record, (terms, states), count = fit.record, np.nonzero(fit.drift), len(fit.measured)
    size = len(terms) + count
    rows = min(len(fit.hidden), max(_MOST_VALUES // (size * count), _LANE_ROWS))
    slopes, jacobian = np.zeros((rows, size, count)), model.slopes(fit.hidden, record.drive)
    slopes[:, np.arange(len(terms)), states] = fit.design.table(fit.hidden)[:rows, terms]
    # G is the shares times this (row, state, state) matrix.
    unit = np.median(fit.scale, axis=0) ** 2 / np.diag(model.precision) / fit.scale
    unit = unit[..., None] * model.precision / fit.scale[:, None]
    by_shares = -np.matvec(unit, fit.residuals * fit.scale)
    follows = np.diff(record.rows, prepend=-2) == 1
    hidden = np.zeros((-(-rows // _LANE_ROWS), size, fit.hidden.shape[1]))
    for place in range(min(_LANE_ROWS, rows)):
        at = np.arange(place, rows, _LANE_ROWS)
        hidden = hidden[: len(at)] * follows[at, None, None]
        slopes[at] += hidden @ jacobian[at]
        moved = fit.measured * (slopes[at] @ unit[at].mT)
        moved[:, len(terms) :] += by_shares[at, None] * np.eye(count)
        hidden = model.shifted(hidden.reshape(-1, hidden.shape[2]), moved.reshape(-1, count)).reshape(
            hidden.shape
        )
    return slopes
