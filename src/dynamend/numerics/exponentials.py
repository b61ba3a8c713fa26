"""Sums of decays and oscillations that never grow: their rates by the matrix pencil, and their sizes."""

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.numerics.gaps import projections

_COLUMNS = 128
_WINDOWS = 1500
_RESOLVED = 1e-11  # of the largest singular value
_STEADY = 0.15  # e-folds over the record, under which an oscillation may be one that lasts


class Pencil:
    """The leading patterns in time of (row, series) `values` and their delayed copies, from `usable` rows.

    A sum of exponentials spans a space that a shift by one row maps to itself, and the eigenvalues of that
    map are its rates (Hua and Sarkar, 1990).
    """

    def __init__(self, values: Floats, usable: Bools) -> None:
        self.rows = rows = len(values)
        lags = np.unique(np.linspace(0, rows // 8, _COLUMNS // values.shape[1]).astype(int))
        starts = np.arange(rows - 1 - lags[-1])
        starts = starts[(usable[:-1] & usable[1:])[starts[:, None] + lags].all(axis=1)]
        windows = starts[:: 1 + len(starts) // _WINDOWS, None] + lags
        self.most = len(windows) // 2
        if self.most:
            now, then = (values[windows + shift].reshape(len(windows), -1) for shift in (0, 1))
            patterns, sizes, directions = np.linalg.svd(now - now.mean(axis=0), full_matrices=False)
            self.most = most = min(self.most, int((sizes > _RESOLVED * sizes[0]).sum()))
            self.shift = (
                patterns[:, :most].T @ (then - then.mean(axis=0)) @ directions[:most].T / sizes[:most]
            )

    def rates(self, order: int, lasting: bool) -> Floats:
        """(term, decay and angle per row). With `lasting`, oscillations that hardly fade do not fade at all."""
        if not (order := min(order, self.most)):
            return np.empty((0, 2))
        roots = np.linalg.eigvals(self.shift[:order, :order])
        roots = roots[(roots.imag >= 0) & (np.abs(roots) > 1e-6)]
        decay, angle = -np.log(np.abs(roots)), np.abs(np.angle(roots))
        steady = (decay * self.rows < _STEADY * lasting) & (angle * self.rows > 2 * np.pi)
        return np.c_[np.where(steady, 0, np.abs(decay)), angle]


def exponentials(rates: Floats, age: Floats | Ints) -> Floats:
    """(age, term): a constant, each rate's cosine, and the sines that do not vanish on whole rows."""
    decay, angle = rates.T
    size, phase = np.exp(-age[:, None] * decay), age[:, None] * angle
    return np.c_[np.ones(len(age)), size * np.cos(phase), (size * np.sin(phase))[:, has_sine(rates)]]


def has_sine(rates: Floats) -> Bools:
    return rates[:, 1] % np.pi > 0


def least_squares(terms: Floats, values: Floats) -> Floats:
    """Coefficients of `exponentials`, (term, series), for (row, series) `values` in which NaN is missing.

    Coefficients are expected to be about as large as the values, which keeps terms that look alike from
    cancelling each other on noise. A first fit tells how much noise there is.
    """
    basis, sizes, directions = np.linalg.svd(terms, full_matrices=False)
    missing = np.isnan(values)
    mean = values.sum(axis=0, where=~missing) / np.maximum((~missing).sum(axis=0), 1)
    anomalies, noise = values - mean, _RESOLVED**2
    for _ in range(2):
        shares = projections(basis, noise / (sizes**2 + 1e-100), anomalies)
        noise += np.nansum((basis @ shares - anomalies) ** 2) / (np.nansum(anomalies**2) + 1e-300)
    coefficients = (directions.T / (sizes + 1e-100)) @ shares
    coefficients[0] += mean
    return coefficients
