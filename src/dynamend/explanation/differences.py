"""Derivatives on a line of points, evenly spaced or not."""

from math import factorial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynamend.arrays import Floats


def difference_weights(points: Floats, order: int, reach: int) -> Floats:
    """From (..., point) the matrices (..., inner point, point) that give the derivative of that `order`.

    It is that of the polynomial through the `reach` points on each side; inner points have them all.
    """
    around = sliding_window_view(points, 2 * reach + 1, axis=-1)
    length = (around[..., -1:] - around[..., :1]) / 2 if reach else np.ones_like(around)
    powers = ((around - around[..., [reach]]) / length)[..., None] ** np.arange(2 * reach + 1)
    stencils = np.linalg.inv(powers)[..., order, :] * factorial(order) / length**order
    weights, inner = np.zeros((*around.shape[:-1], points.shape[-1])), np.arange(around.shape[-2])[:, None]
    weights[..., inner, inner + np.arange(2 * reach + 1)] = stencils
    return weights
