"""One explicit Runge-Kutta step, for NumPy and JAX arrays alike."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dynamend.arrays import Floats

STAGES = {4: 4, 8: 12}


@cache
def _tableau(order: int) -> tuple[Floats, Floats, Floats]:
    """The classical method, or Dormand and Prince's of order 8."""
    if order == 4:
        return np.diag([0.5, 0.5, 1], -1), np.array([1, 2, 2, 1]) / 6, np.array([0, 0.5, 0.5, 1])
    from scipy.integrate import DOP853

    return DOP853.A, DOP853.B, DOP853.C


def runge_kutta_step(rate: Callable[[float, Any], Any], state: Any, length: Any, order: int) -> Any:
    """`rate(share, state)` is the derivative at that share of the step."""
    stages, weights, shares = _tableau(order)
    if order > 4 and isinstance(state, np.ndarray):
        return _in_one_table(rate, state, length, order)
    slopes: list[Any] = []

    def advanced(row: Floats) -> Any:
        terms = [float(weight) * slope for weight, slope in zip(row, slopes, strict=False) if weight]
        return state + length * sum(terms[1:], terms[0]) if terms else state

    for row, share in zip(stages, shares, strict=True):
        slopes.append(rate(float(share), advanced(row)))
    return advanced(weights)


def _in_one_table(rate: Callable[[float, Any], Any], state: Floats, length: Any, order: int) -> Floats:
    """With many stages, one product for each is far quicker in NumPy than a sum of terms."""
    stages, weights, shares = _tableau(order)
    slopes, shape, point = np.empty((len(shares), state.size)), state.shape[::-1], state
    for done, (row, share) in enumerate(zip([*stages[1:], weights], shares.tolist(), strict=True), 1):
        slopes[done - 1].reshape(shape)[:] = rate(share, point).T
        point = state + length * (row[:done] @ slopes[:done]).reshape(shape).T
    return point
