"""Kriging with a Matérn kernel whose ranges, smoothness and nugget are learned by likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial import KDTree

from dynamend.arrays import Floats, Ints
from dynamend.numerics.pod import triangle
from dynamend.numerics.threads import in_threads
from dynamend.store.schema import storable

ALL_AT_ONCE = 64
_SMOOTHNESS = (0.5, 1.5, 2.5, np.inf)
_NEIGHBOURS = 32
_CHUNK, _SLAB, _CACHED_VALUES = 64, 8192, 2**16
_LEAST_NUGGET = 1e-11
_CAUTIOUS_NUGGET = 1e-9
_INTERPOLATED_AT_ONCE = 800


@storable("matern kernel")
class Kernel:
    """Covariance = `common` + `local` · Matérn(distance), plus the `nugget` at a point itself.

    Distance is Euclidean after each coordinate is multiplied by its entry in `scales`. Each of `mirrors` is
    (coordinate, correlation with the image in which that coordinate changes sign).
    """

    smoothness: float
    scales: Floats
    common: float
    local: float
    nugget: float
    mirrors: tuple[tuple[int, float], ...] = ()

    def between(self, first: Floats, second: Floats) -> Floats:
        """Covariances of distinct points, whose coordinates are already scaled. Leading axes are batches."""
        # One product gives the squared distances: |a|² + |b|² - 2 a·b.
        left = np.concatenate([first, _lengths(first), np.ones_like(first, shape=(*first.shape[:-1], 1))], -1)
        ends = np.ones_like(lengths := _lengths(second)), lengths
        total: Floats | float = float(self.common)
        for signs, weight in _images(first.shape[-1], self.mirrors):
            squares = left @ np.concatenate([second * (-2 * signs).astype(second.dtype), *ends], -1).mT
            part = _matern(self.smoothness, np.abs(squares, out=squares))
            part *= float(weight * self.local)
            total = np.add(part, total, out=part)
        return np.asarray(total)

    def covariance(self, points: Floats) -> Floats:
        """Of readings at these points, which are not scaled yet. It has enough of a nugget to be inverted."""
        scaled = points * self.scales
        return self.between(scaled, scaled) + max(self.nugget, _CAUTIOUS_NUGGET) * np.eye(len(points))

    def weights(self, known: Floats, wanted: Floats) -> tuple[sparse.csr_array, Floats]:
        """(wanted, known) kriging weights, and the share of the variance that they explain.

        Among many known points only the nearest are used, so the work is linear in both counts.
        """
        kernel, known, wanted = self._scaled(known, wanted)
        variance = kernel.between(wanted[:, None], wanted[:, None])[:, 0, 0] + self.nugget
        if len(known) <= ALL_AT_ONCE:
            reach = kernel.between(known, wanted)
            shares = kernel._solve(known, reach)
            return sparse.csr_array(shares.T), (shares * reach).sum(axis=0) / variance
        tree, slabs = KDTree(known), np.array_split(wanted, 1 + len(wanted) // _SLAB)
        near, shares, explained = map(
            np.concatenate, zip(*in_threads(partial(kernel._from_nearest, tree), slabs), strict=True)
        )
        entries = (shares.ravel(), near.ravel(), np.arange(len(near) + 1) * _NEIGHBOURS)
        return sparse.csr_array(entries, (len(wanted), len(known))), explained / variance

    def _from_nearest(self, known: KDTree, wanted: Floats) -> tuple[Ints, Floats, Floats]:
        """Neighbours, their weights and the variance explained. Points with the same neighbours share a solve."""
        near = np.sort(known.query(wanted, _NEIGHBOURS)[1]).astype(np.int32)
        shares, explained, teams = np.empty(near.shape), np.empty(len(near)), _teams(near)
        for rows in np.array_split(teams, 1 + len(teams) // _CHUNK):
            origin = wanted[rows[:, :1]] * (not self.mirrors)  # nearby, so that short distances stay exact
            around = known.data[near[rows[:, 0]]] - origin
            reach = self.between(around, wanted[rows] - origin)
            found = self._solve(around, reach)
            shares[rows], explained[rows] = found.mT, (found * reach).sum(axis=1)
        return near, shares, explained

    def interpolate(self, known: Floats, wanted: Floats, values: Floats) -> Floats:
        """(known, k) to (wanted, k). It keeps no weights, so it can afford to use more points at once."""
        if len(known) > _INTERPOLATED_AT_ONCE:
            return self.weights(known, wanted)[0] @ values
        kernel, known, wanted = self._scaled(known, wanted)
        heights = kernel._solve(known, values)
        parts = np.array_split(wanted, 1 + len(wanted) * len(known) // _CACHED_VALUES)
        return np.vstack(in_threads(lambda part: kernel.between(part, known) @ heights, parts))

    def _scaled(self, known: Floats, wanted: Floats) -> tuple[Kernel, Floats, Floats]:
        """Without the coordinates that do not count."""
        used = self.scales > 0
        kernel = replace(self, mirrors=tuple((int(used[:c].sum()), value) for c, value in self.mirrors))
        return kernel, known[:, used] * self.scales[used], wanted[:, used] * self.scales[used]

    def _solve(self, known: Floats, right: Floats) -> Floats:
        """A kernel with next to no nugget swings beyond the outermost points, so it is averaged with a stiffer one."""
        covariance, eye = self.between(known, known), np.eye(known.shape[-2])
        nuggets = {self.nugget, max(self.nugget, _CAUTIOUS_NUGGET)}
        return np.mean(
            [np.linalg.solve(covariance + nugget * eye, right) for nugget in sorted(nuggets)], axis=0
        )


def fit_kernels(
    samples: Sequence[tuple[Floats, Floats]],
    group: Ints,
    expected: Floats,
    freedom: Floats,
    mirrored: Sequence[int] = (),
) -> list[Kernel]:
    """The likeliest kernel, then those of the other smoothnesses that were tried.

    `samples` are (coordinates, values as (point, independent draw)), of zero mean.
    Coordinates in one `group` share a scale. Its logarithm is a level common to all groups, plus a part of
    its own that is `expected` within about `freedom`. Coordinates should span about 1. For the `mirrored`
    ones it also learns how far the values are even or odd about zero.
    """
    from scipy.optimize import minimize

    likelihood, none = _Likelihood(samples, group, expected, freedom, mirrored), np.zeros(len(mirrored))
    bounds = [
        (np.log(_LEAST_NUGGET), 6),
        (-8, 6),
        (-4, 7),
        *[(e - 6, e + 6) for e in expected],
        *[(-5, 5)] * len(none),
    ]
    options = {"maxiter": 25, "maxfun": 30, "ftol": 1e-3}

    def best(order: int, start: Floats) -> tuple[float, Floats]:
        origin = likelihood(start, _SMOOTHNESS[order])[0]

        def gain(
            logs: Floats,
        ) -> tuple[float, Floats]:  # measured from the start, so that units do not matter
            value, slope = likelihood(logs, _SMOOTHNESS[order])
            return (value - origin) / steep, slope / steep

        found = minimize(gain, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
        return origin + found.fun * steep, found.x

    steep = max(likelihood.size / 10, 20)
    starts = (np.r_[nugget, -1, level, expected, none] for nugget in (-1, -6) for level in (0, 1.5, 3))
    order, tried = 1, {1: best(1, min(starts, key=lambda logs: likelihood(logs, _SMOOTHNESS[1])[0]))}
    for direction in (1, -1):
        while 0 <= order + direction < len(_SMOOTHNESS) and order + direction not in tried:
            tried[order + direction] = best(order + direction, tried[order][1])
            if tried[order + direction][0] > tried[order][0] - 1:
                break
            order += direction
    lone = not any(len(points) > 1 for points, _ in samples)  # one station cannot tell what is local to it
    kernels = []
    for each in sorted(tried, key=lambda each: each != order):
        sizes, level, own, mirrors = np.split(tried[each][1], [2, 3, 3 + len(expected)])
        shares = np.exp([0, -8, 0] if lone else np.r_[sizes, 0])
        nugget, common, local = shares / shares.sum()
        pairs = tuple(zip(map(int, mirrored), map(float, np.tanh(mirrors)), strict=True))
        kernels.append(Kernel(_SMOOTHNESS[each], np.exp(level + own[group]), common, local, nugget, pairs))
    return kernels


class _Likelihood:
    """Negative log posterior, and its gradient, of (log nugget, log common, level, groups' parts, mirrors)."""

    def __init__(
        self,
        samples: Sequence[tuple[Floats, Floats]],
        group: Ints,
        expected: Floats,
        freedom: Floats,
        mirrored: Sequence[int],
    ) -> None:
        member, self.groups = np.eye(len(expected))[group], len(expected)
        signs = np.array([signs for signs, _ in _images(len(group), [(column, 1.0) for column in mirrored])])
        self.flipped = signs[:, list(mirrored)] < 0
        self.parts = [
            (
                (points[:, None] - points * signs[:, None, None]) ** 2 @ member,
                triangle(values.T).T / np.sqrt(values.shape[1]),
                values.shape[1],
            )
            for points, values in samples
        ]
        self.size = sum(values.size for _, values in samples)
        self.centre = np.r_[-2, -1, 0.5, expected, np.zeros(len(mirrored))]
        self.width = np.r_[4, 2, 1.5, freedom, np.ones(len(mirrored))]

    def __call__(self, logs: Floats, smoothness: float) -> tuple[float, Floats]:
        (nugget, common), mirrors = np.exp(logs[:2]), np.tanh(logs[3 + self.groups :])
        scales = np.exp(2 * (logs[2] + logs[3 : 3 + self.groups]))
        factors = np.where(self.flipped, mirrors, 1)
        weights = factors.prod(axis=1)
        by_mirror = [
            self.flipped[:, m] * np.delete(factors, m, axis=1).prod(axis=1) * (1 - mirrors[m] ** 2)
            for m in range(len(mirrors))
        ]
        volume, misfit, slopes = 0.0, 1e-300, np.zeros((2, len(logs)))
        for squares, values, draws in self.parts:
            distances, eye = squares @ scales, np.eye(len(values))
            shapes = _matern(smoothness, distances)
            covariance = np.tensordot(weights, shapes, 1) + common + (nugget + 1e-13 * len(eye)) * eye
            factor = cho_factor(covariance, check_finite=False)
            inverse = cho_solve(factor, eye, check_finite=False)
            pulled = cho_solve(factor, values, check_finite=False)
            volume += draws * np.log(np.diag(factor[0])).sum()
            misfit += draws * abs((pulled * values).sum())
            rates = _matern_slope(smoothness, distances) * weights[:, None, None]
            for row, matrix in zip(slopes, (draws * inverse, draws * pulled @ pulled.T), strict=True):
                own = 2 * scales * ((matrix * rates).ravel() @ squares.reshape(-1, self.groups))
                images = shapes.reshape(len(shapes), -1) @ matrix.ravel()
                row += [
                    nugget * np.trace(matrix),
                    common * matrix.sum(),
                    own.sum(),
                    *own,
                    *(w @ images for w in by_mirror),
                ]
        away = (logs - self.centre) / self.width
        value = volume + self.size / 2 * np.log(misfit) + away @ away / 2
        return value, (slopes[0] - self.size / misfit * slopes[1]) / 2 + away / self.width


def _lengths(points: Floats) -> Floats:
    return np.einsum("...k,...k->...", points, points)[..., None]


def _teams(rows: Ints) -> Ints:
    """(team, member) numbers of equal rows. Teams have one size, so a short one repeats its last member."""
    keys = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1])))[:, 0]
    _, kind, counts = np.unique(keys, return_inverse=True, return_counts=True)
    order, size = np.argsort(kind, kind="stable"), max(len(rows) // max(len(counts), 1), 1)
    ends = np.cumsum(counts)[kind[order]]
    firsts = np.flatnonzero((np.arange(len(rows)) - ends + counts[kind[order]]) % size == 0)
    return order[np.minimum(firsts[:, None] + np.arange(size), ends[firsts, None] - 1)]


def _images(columns: int, mirrors: Sequence[tuple[int, float]]) -> list[tuple[Floats, float]]:
    """(signs of the coordinates, weight) of a point itself and of each combination of its mirror images."""
    images: list[tuple[Floats, float]] = []
    for flips in product((False, True), repeat=len(mirrors)):
        signs, weight = np.ones(columns), 1.0
        for (column, correlation), flip in zip(mirrors, flips, strict=True):
            signs[column], weight = (-1, weight * correlation) if flip else (1, weight)
        images.append((signs, weight))
    return images


def _matern(smoothness: float, squares: Floats) -> Floats:
    """The correlation at squared distances."""
    if np.isinf(smoothness):
        return np.exp(-0.5 * squares)
    falling = np.sqrt(squares)
    falling *= -((2 * smoothness) ** 0.5)
    correlation = np.exp(falling)
    if smoothness > 1:
        correlation *= 1 - falling if smoothness < 2 else (falling / 3 - 1) * falling + 1
    return correlation


def _matern_slope(smoothness: float, squares: Floats) -> Floats:
    """Its derivative by the squared distance, which is a Matérn function one step rougher."""
    if np.isinf(smoothness):
        return -_matern(smoothness, squares) / 2
    if smoothness == 0.5:
        return -_matern(smoothness, squares) / (2 * np.sqrt(squares + 1e-300))
    ratio = smoothness / (smoothness - 1)
    return -ratio / 2 * _matern(smoothness - 1, ratio * squares)
