"""PySINDy with a polynomial library: a map on delayed states, or a vector field in its plain or weak form.

Forecasts evaluate the fitted polynomial here, for all runs at once, as PySINDy's `simulate` is far slower.
"""

import numpy as np
import pysindy as ps
from scipy.interpolate import CubicSpline
from scipy.signal import savgol_filter

from benchmarks.speed.peers.runs import flat, free_run, pairs, read


def fit(task, clock, form, degree, threshold=0.0, alpha=0.0, margin=3.0, **settings):
    # Centring conditions the fit, but spoils any sparsity.
    data, library = read(task, centred=not threshold), ps.PolynomialLibrary(degree)
    # Without a threshold there is nothing to refit. Unpenalised, only an SVD is accurate enough.
    solver = {"solver": "cholesky" if alpha else "svd"}
    optimizer = ps.STLSQ(
        threshold, alpha, ridge_kw=solver, unbias=threshold > 0, max_iter=20 if threshold else 1
    )
    forecast = FORMS[form](data.train, library, optimizer, **settings)
    yield lambda test: data.in_units(forecast(data.start(test), data.bounds(margin)))


def polynomial(powers, coefficients):
    """A function of (run, variable)."""
    used = coefficients.any(axis=0)
    powers, coefficients = powers[used], coefficients[:, used]
    count, degree = powers.shape[1], powers.max(initial=0)
    rows = (powers * count + np.arange(count)).T

    def evaluate(values):
        table = np.ones((degree + 1, count, len(values)))
        table[1:] = values.T
        return (coefficients @ flat(table.cumprod(axis=0)).take(rows, axis=0).prod(axis=0)).T

    return evaluate


def _map(train, library, optimizer, lags=1, every=1):
    features, increments = (flat(side)[::every] for side in pairs(train, lags))
    terms = np.asarray(library.fit_transform(features))
    sizes = np.sqrt(np.mean(terms**2, axis=0))
    optimizer.fit(terms / sizes, increments)
    increment = polynomial(library.powers_, optimizer.coef_ / sizes)
    return lambda start, bounds: free_run(increment, start, lags, bounds)


def _field(train, library, optimizer, smoothing=None, rates=None, weak=None, substeps=1):
    """Time counts steps. `smoothing` and `rates` are the window and order of a Savitzky-Golay filter: for the
    derivatives, and for a rate that stands in for a hidden state. `weak` is the number and half-width of windows.
    """

    def with_rates(states):
        return (
            np.concatenate([states, savgol_filter(states, *rates, deriv=1, axis=1)], axis=2)
            if rates
            else states
        )

    states, times = with_rates(train.states), np.arange(train.states.shape[1], dtype=float)
    inputs = list(train.inputs) if train.inputs.size else None
    if weak:
        np.random.seed(0)  # noqa: NPY002 (PySINDy draws its windows from the global generator)
        windows = ps.WeakPDELibrary(library, spatiotemporal_grid=times, K=weak[0], H_xt=weak[1])
        ps.SINDy(optimizer, windows).fit(list(states), 1.0, u=inputs)
    else:
        smooth, slopes = (list(savgol_filter(states, *smoothing, deriv=order, axis=1)) for order in (0, 1))
        ps.SINDy(optimizer, library).fit(smooth, 1.0, x_dot=slopes, u=inputs)
    library.fit(np.concatenate([states, train.inputs], axis=2)[0])
    rate = polynomial(library.powers_, optimizer.coef_)

    def forecast(start, bounds):
        path = _integrate(rate, with_rates(start.states)[:, -1], start, substeps, np.abs(bounds).max())
        return path[..., : start.states.shape[2]].clip(*bounds)

    return forecast


def _integrate(rate, state, start, substeps, limit):
    """Fourth-order Runge-Kutta, with the inputs on a spline."""
    rows, first, step = start.inputs.shape[1], start.states.shape[1] - 1, 1 / substeps
    times = np.linspace(first, rows - 1, 2 * substeps * (rows - 1 - first) + 1)
    drives = np.empty((len(times), len(state), 0))
    if start.inputs.size:
        drives = CubicSpline(np.arange(rows), start.inputs.swapaxes(0, 1))(times)

    def slope(state, drive):
        return step * rate(np.concatenate([state, drive], axis=1))

    path = []
    for before, midway, after in zip(drives[:-1:2], drives[1::2], drives[2::2], strict=True):
        a = slope(state, before)
        b = slope(state + a / 2, midway)
        c = slope(state + b / 2, midway)
        state = (state + (a + 2 * (b + c) + slope(state + c, after)) / 6).clip(-limit, limit)
        path.append(state)
    return np.stack(path[substeps - 1 :: substeps], axis=1)


FORMS = {"map": _map, "field": _field}
