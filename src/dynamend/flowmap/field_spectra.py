"""How a field's variance is shared among its scales."""

import numpy as np
from scipy.fft import irfft, rfft

from dynamend.arrays import Floats
from dynamend.core.gridded import Layer

_FEWEST_CELLS = 8


def spectrum(layer: Layer, anomalies: Floats) -> Floats:
    """The variance at 0, 1, 2 ... waves along the grid's longest axis, of (frame, cell) values. Empty off a grid.

    It is the transform of the autocovariance, in which each lag counts the pairs that it has, so that gaps and
    land add no power. An axis that does not wrap is tapered by Hann's window.
    """
    shape, periods = layer.sites.shape, layer.sites.periods
    if max(shape, default=0) < _FEWEST_CELLS:
        return np.empty(0)
    axis, size = int(np.argmax(shape)), max(shape)
    lines = np.moveaxis(layer.on_sites(anomalies).reshape(-1, *shape), 1 + axis, -1).reshape(-1, size)
    window = np.ones(size) if periods and periods[axis] else np.hanning(size + 2)[1:-1]

    def products(values: Floats) -> Floats:
        return irfft((np.abs(rfft(values * window)) ** 2).sum(axis=0), size)

    pairs, whole = products(np.isfinite(lines)), products(np.ones((1, size)))
    covariance = np.divide(
        products(np.nan_to_num(lines)), pairs, np.zeros(size), where=pairs > 1e-9 * pairs[0]
    )
    waves = np.arange(size // 2 + 1)
    return rfft(covariance * whole / whole[0]).real / size * np.where(2 * waves % size, 2, 1)
