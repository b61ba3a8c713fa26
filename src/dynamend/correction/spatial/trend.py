"""A linear trend of station values in the few static covariates that explain them."""

from collections.abc import Sequence
from itertools import combinations
from math import comb

import numpy as np
from scipy.linalg import solve_triangular

from dynamend.arrays import Floats
from dynamend.correction.spatial.kernel_space import Places
from dynamend.numerics.kriging import Kernel
from dynamend.store.schema import storable

_MOST_TERMS, _CANDIDATES, _STATIONS = 3, 8, 300
_MARGIN = 0.5  # of the stations' range, without its outermost twentieths


@storable("covariate trend")
class Trend:
    """Σ slopes · (covariates - centre), with the covariates held between `low` and `high`."""

    slopes: Floats
    centre: Floats
    low: Floats
    high: Floats

    def __call__(self, places: Places) -> Floats:
        return (places.covariates.clip(self.low, self.high) - self.centre) @ self.slopes


def fit_trend(stations: Places, values: Floats, kernel: Kernel, certain: Sequence[int] = ()) -> Trend:
    """Generalised least squares under the `kernel`, averaged over subsets of covariates by their evidence.

    With Zellner's g-prior, k covariates that explain R² of n values have the Bayes factor
    (1 + g)^((n - 1 - k) / 2) / (1 + g · (1 - R²))^((n - 1) / 2) (Liang and others, 2008). The `certain` ones are in
    every subset, if there are enough stations.
    """
    low, high = np.quantile(stations.covariates, [0.05, 0.95], axis=0)
    margin, some = _MARGIN * (high - low), slice(None, None, 1 + len(values) // _STATIONS)
    covariates = stations.covariates.clip(low - margin, high + margin)
    table = np.c_[np.ones(len(values)), covariates, values][some]
    root = np.linalg.cholesky(kernel.covariance(stations.coordinates[some]))
    table = solve_triangular(root, table, lower=True)
    constant, rest = table[:, :1], table[:, 1:]
    rest = rest - constant @ np.linalg.lstsq(constant, rest)[0]
    slopes = _averaged(rest[:, :-1], rest[:, -1], np.flatnonzero(margin > 1e-9).tolist(), certain)
    return Trend(slopes, covariates.mean(axis=0), low - margin, high + margin)


def _averaged(design: Floats, values: Floats, varying: list[int], certain: Sequence[int]) -> Floats:
    count, total = len(values), values @ values
    gram, cross = design.T @ design, design.T @ values
    if not total:
        return np.zeros(len(gram))
    always = [column for column in certain if column in varying and count > len(certain) + 2]
    others = sorted(
        set(varying) - set(always), key=lambda column: -(cross[column] ** 2) / (gram[column, column] + 1e-300)
    )
    slopes, evidence = [], []
    for size in range(max(min(_MOST_TERMS, len(others), (count - 2 - len(always)) // 2), 0) + 1):
        for subset in ([*always, *more] for more in combinations(others[:_CANDIDATES], size)):
            fit = np.linalg.solve(
                gram[np.ix_(subset, subset)] * (1 + 1e-9 * np.eye(len(subset))), cross[subset]
            )
            left, freedom = max(1 - fit @ cross[subset] / total, 1e-12), count - 1 - len(subset)
            g = max((1 - left) / max(len(subset), 1) * freedom / left - 1, count)
            factor = freedom / 2 * np.log1p(g) - (count - 1) / 2 * np.log1p(g * left)
            evidence.append(factor - np.log(comb(len(others), size)))  # each size is as likely
            slopes.append(np.bincount(np.array(subset, int), fit * g / (1 + g), len(gram)))
    odds = np.exp(np.array(evidence) - max(evidence))
    return odds @ np.array(slopes) / odds.sum()
