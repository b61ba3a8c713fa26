"""A linear trend of station values in the few static covariates that explain them."""

from itertools import combinations
from math import comb

import numpy as np
from scipy.linalg import solve_triangular

from dynamend.arrays import Floats
from dynamend.correction.spatial.kernel_space import Places
from dynamend.numerics.kriging import Kernel
from dynamend.store.schema import storable

_MOST_TERMS, _CANDIDATES, _STATIONS = 3, 8, 300
_MARGIN = 0.25  # of the stations' range


@storable("covariate trend")
class Trend:
    """Σ slopes · (covariates - centre), with the covariates held between `low` and `high`."""

    slopes: Floats
    centre: Floats
    low: Floats
    high: Floats

    def __call__(self, places: Places) -> Floats:
        return (places.covariates.clip(self.low, self.high) - self.centre) @ self.slopes


def fit_trend(stations: Places, values: Floats, kernel: Kernel | None = None) -> Trend:
    """Generalised least squares under the `kernel`, averaged over subsets of covariates by their evidence.

    With Zellner's g-prior, k covariates that explain R² of n values have the Bayes factor
    (1 + g)^((n - 1 - k) / 2) / (1 + g · (1 - R²))^((n - 1) / 2) (Liang and others, 2008).
    """
    covariates = stations.covariates
    margin, some = _MARGIN * np.ptp(covariates, axis=0), slice(None, None, 1 + len(values) // _STATIONS)
    table = np.c_[np.ones(len(values)), covariates, values][some]
    if kernel:
        scaled = stations.coordinates[some] * kernel.scales
        covariance = kernel.between(scaled, scaled) + max(kernel.nugget, 1e-8) * np.eye(len(scaled))
        table = solve_triangular(np.linalg.cholesky(covariance), table, lower=True)
    constant, rest = table[:, :1], table[:, 1:]
    rest = rest - constant @ np.linalg.lstsq(constant, rest)[0]
    slopes = _averaged(rest[:, :-1], rest[:, -1], np.flatnonzero(margin > 1e-9))
    return Trend(
        slopes, covariates.mean(axis=0), covariates.min(axis=0) - margin, covariates.max(axis=0) + margin
    )


def _averaged(design: Floats, values: Floats, varying: np.ndarray) -> Floats:
    count, total = len(values), values @ values
    gram, cross = design.T @ design, design.T @ values
    if not total:
        return np.zeros(len(gram))
    best = varying[np.argsort(-(cross**2 / (gram.diagonal() + 1e-300))[varying])][:_CANDIDATES]
    slopes, evidence = [np.zeros(len(gram))], [0.0]
    for size in range(1, min(_MOST_TERMS, len(best), (count - 2) // 2) + 1):
        for subset in map(list, combinations(best, size)):
            fit = np.linalg.lstsq(gram[np.ix_(subset, subset)], cross[subset], rcond=1e-10)[0]
            left, freedom = max(1 - fit @ cross[subset] / total, 1e-12), count - 1 - size
            g = max((1 - left) / size / (left / freedom) - 1, count)
            factor = freedom / 2 * np.log1p(g) - (count - 1) / 2 * np.log1p(g * left)
            evidence.append(factor - np.log(comb(len(varying), size)))  # each size is as likely
            slopes.append(np.bincount(subset, fit * g / (1 + g), len(gram)))
    odds = np.exp(np.array(evidence) - max(evidence))
    return odds @ np.array(slopes) / odds.sum()
