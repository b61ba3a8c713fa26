"""Kriging with a Matérn kernel whose ranges, smoothness and nugget are learned by likelihood."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial import KDTree

from dynamend.arrays import Floats, Ints
from dynamend.storable import storable

_SMOOTHNESS = (0.5, 1.5, 2.5, 3.5, np.inf)
_ALL_AT_ONCE = 64
_NEIGHBOURS = 40
_CHUNK = 512
_LEAST_NUGGET = 1e-11


@storable
class Kernel:
    """Correlation = `common` + `local` · Matérn(distance), and the `nugget` makes it 1 at a point itself.

    Distance is Euclidean after each coordinate is multiplied by its entry in `scales`.
    """

    smoothness: float
    scales: Floats
    common: float
    local: float
    nugget: float

    def between(self, first: Floats, second: Floats) -> Floats:
        """Correlations of distinct points, for coordinates that are already scaled; leading axes are batches."""
        squares = (first**2).sum(-1)[..., None] + (second**2).sum(-1)[..., None, :] - 2 * first @ second.mT
        return self.common + self.local * _matern(self.smoothness, squares.clip(0))[0]

    def weights(self, known: Floats, wanted: Floats) -> tuple[sparse.csr_array, Floats]:
        """(wanted, known) kriging weights, and the share of the variance that they explain.

        Among many known points only the nearest are used, so the work is linear in both counts.
        """
        centre = known.mean(axis=0)
        known, wanted = (known - centre) * self.scales, (wanted - centre) * self.scales
        if len(known) <= _ALL_AT_ONCE:
            reach = self.between(known, wanted)
            shares = np.linalg.solve(self.between(known, known) + self.nugget * np.eye(len(known)), reach)
            return sparse.csr_array(shares.T), (shares * reach).sum(axis=0)
        near = KDTree(known).query(wanted, _NEIGHBOURS)[1]
        shares, explained = np.empty(near.shape), np.empty(len(near))
        for start in range(0, len(near), _CHUNK):
            rows = slice(start, start + _CHUNK)
            around = known[near[rows]] - wanted[rows, None]
            reach = self.between(around, np.zeros_like(around[:, :1]))
            solved = np.linalg.solve(self.between(around, around) + self.nugget * np.eye(_NEIGHBOURS), reach)
            shares[rows], explained[rows] = solved[..., 0], (solved * reach).sum(axis=(1, 2))
        rows_start = np.arange(len(near) + 1) * _NEIGHBOURS
        return sparse.csr_array(
            (shares.ravel(), near.ravel(), rows_start), (len(wanted), len(known))
        ), explained


def fit_kernel(
    samples: Sequence[tuple[Floats, Floats]], group: Ints, expected: Floats, freedom: Floats
) -> Kernel:
    """`samples` are (coordinates, values as (point, independent draw)), of zero mean.

    Coordinates in one `group` share a scale. Its logarithm is a level common to all groups, plus a part of
    its own that is `expected` within about `freedom`. Coordinates should span about 1.
    """
    from scipy.optimize import minimize

    likelihood = _Likelihood(samples, group, expected, freedom)
    bounds = [(np.log(_LEAST_NUGGET), 6), (-8, 6), (-4, 7), *[(e - 6, e + 6) for e in expected]]
    options = {"maxiter": 30, "maxfun": 40, "ftol": 1e-5}

    def best(order: int, start: Floats) -> tuple[float, Floats]:
        found = minimize(
            likelihood, start, (_SMOOTHNESS[order],), "L-BFGS-B", True, bounds=bounds, options=options
        )
        return found.fun, found.x

    starts = (np.r_[nugget, -1, level, expected] for nugget in (-1, -6) for level in (0, 1.5, 3))
    order, tried = 1, {1: best(1, min(starts, key=lambda logs: likelihood(logs, _SMOOTHNESS[1])[0]))}
    for direction in (1, -1):
        while 0 <= order + direction < len(_SMOOTHNESS) and order + direction not in tried:
            tried[order + direction] = best(order + direction, tried[order][1])
            if tried[order + direction][0] > tried[order][0] - 1:
                break
            order += direction
    logs = tried[order][1]
    nugget, common, local = np.exp(np.r_[logs[:2], 0]) / (1 + np.exp(logs[:2]).sum())
    kernel = Kernel(_SMOOTHNESS[order], np.exp(logs[2] + logs[3:][group]), common, local, nugget)
    return kernel if likelihood.pairs else replace(kernel, common=0.0, local=0.5, nugget=0.5)


class _Likelihood:
    """Negative log posterior of (log nugget, log common, level, groups' own parts), and its gradient."""

    def __init__(
        self, samples: Sequence[tuple[Floats, Floats]], group: Ints, expected: Floats, freedom: Floats
    ):
        member = np.eye(len(expected))[group]
        self.parts = [
            (((points[:, None] - points) ** 2) @ member, values @ values.T, values.shape[1])
            for points, values in samples
        ]
        self.size = sum(values.size for _, values in samples)
        self.pairs = any(len(points) > 1 for points, _ in samples)
        self.centre = np.r_[-2, -1, 0.5, expected]
        self.width = np.r_[4, 2, 1.5, freedom]

    def __call__(self, logs: Floats, smoothness: float) -> tuple[float, Floats]:
        nugget, common = np.exp(logs[:2])
        scales = np.exp(2 * (logs[2] + logs[3:]))
        volume, misfit, slopes = 0.0, 1e-300, np.zeros((2, len(logs)))
        for squares, scatter, draws in self.parts:
            shape, rate = _matern(smoothness, squares @ scales)
            eye = np.eye(len(shape))
            factor = cho_factor(shape + common + (nugget + 1e-13 * len(eye)) * eye, check_finite=False)
            inverse = cho_solve(factor, eye, check_finite=False)
            pulled = inverse @ scatter
            volume += draws * np.log(np.diag(factor[0])).sum()
            misfit += abs(np.trace(pulled))
            for row, matrix in zip(slopes, (draws * inverse, pulled @ inverse), strict=True):
                own = 2 * scales * np.tensordot(matrix * rate, squares, 2)
                row += np.r_[nugget * np.trace(matrix), common * matrix.sum(), own.sum(), own]
        away = (logs - self.centre) / self.width
        value = volume + self.size / 2 * np.log(misfit) + away @ away / 2
        return value, (slopes[0] - self.size / misfit * slopes[1]) / 2 + away / self.width


def _matern(smoothness: float, squares: Floats) -> tuple[Floats, Floats]:
    """The correlation at squared distances, and its derivative by them."""
    if np.isinf(smoothness):
        shape = np.exp(-squares / 2)
        return shape, -shape / 2
    r = np.sqrt(2 * smoothness * squares)
    decay = np.exp(-r)
    if smoothness == 0.5:
        return decay, -decay / (2 * np.maximum(r, 1e-150))
    if smoothness == 1.5:
        return (1 + r) * decay, -1.5 * decay
    if smoothness == 2.5:
        return (1 + r * (1 + r / 3)) * decay, -5 / 6 * (1 + r) * decay
    return (1 + r * (1 + r * (0.4 + r / 15))) * decay, -0.7 * (1 + r * (1 + r / 3)) * decay
