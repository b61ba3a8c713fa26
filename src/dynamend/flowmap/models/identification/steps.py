"""Damped steps within bounds, for parameters that are measured in units of their own size."""

from collections.abc import Callable

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.numerics.gauss_newton import damped_descent

_NEGLIGIBLE = 0.01  # in χ²


def descended[P](cost: Callable[[P], float], trial: Callable[[float], P], start: P) -> P:
    """The `trial` of least damping, from 1 up, that gains or loses next to nothing."""
    return damped_descent(
        lambda at: cost(at) - _NEGLIGIBLE * (at is not start), lambda _: trial, start, 1, 1, 0
    )[0]


def bounded_step(jacobian: Floats, residuals: Floats, low: Floats, high: Floats) -> Floats:
    """argmin |residuals + jacobian @ step| between the bounds."""
    if not len(low):
        return low
    triangle = np.linalg.qr(np.column_stack([jacobian, residuals]), "r")
    return np.asarray(scipy.optimize.lsq_linear(triangle[:, :-1], -triangle[:, -1], (low, high), "bvls").x)


def on_bounds(values: Floats, sizes: Floats, low: Floats, high: Floats) -> Floats:
    """Between the bounds, and on one where only round-off would keep a value off it."""
    slack = 1e-12 * sizes
    return np.where(values < low + slack, low, np.where(values > high - slack, high, values))
