"""The two halves of an extended Kalman filter, on any leading batch axes."""

import numpy as np

from dynamend.arrays import Floats


def propagate(covariance: Floats, slope: Floats, process_noise: Floats) -> Floats:
    """The covariance after a step whose own error has the variances `process_noise`."""
    return slope @ covariance @ slope.mT + process_noise[..., None] * np.eye(slope.shape[-2])


def update(
    mean: Floats, covariance: Floats, surprise: Floats, slope: Floats, noise: Floats
) -> tuple[Floats, Floats, Floats]:
    """The mean and covariance after a measurement, and the measurement's log-likelihood less a constant.

    `surprise` (..., out) is measured minus predicted, NaN where nothing was measured. `slope` (..., out, state)
    is the prediction's. The errors are independent, with the positive variances `noise`.
    """
    likelihood, start = np.zeros(mean.shape[:-1]), mean
    for out in range(surprise.shape[-1]):
        seen = np.isfinite(surprise[..., out])
        row = slope[..., out, :] * seen[..., None]
        gap = np.where(seen, surprise[..., out] - np.vecdot(row, mean - start), 0)
        shared = np.vecdot(covariance, row[..., None, :])
        variance = np.maximum(np.vecdot(row, shared), 0) + noise[..., out]
        mean = mean + shared * (gap / variance)[..., None]
        covariance = covariance - shared[..., None] * shared[..., None, :] / variance[..., None, None]
        likelihood -= (gap**2 / variance + seen * np.log(variance)) / 2
    return mean, (covariance + covariance.mT) / 2, likelihood
