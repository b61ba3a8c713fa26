"""Ridge and Gaussian process regression on a table of predictors, stacked on folds of whole runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from dynamend.arrays import Bools, Floats
from dynamend.effort import by_effort
from dynamend.numerics.kriging import Kernel, fit_kernels
from dynamend.numerics.ridge import Sums
from dynamend.numerics.threads import in_threads
from dynamend.store.schema import storable
from dynamend.validation.runs import RunSplits

_TUNING_ROWS = 128
_WORK = (1e9, 3e9, 1.2e10)  # rows · landmarks², by effort
_RIDGES = (1e-5, 3e-2)  # of the rows
_CACHED_ROWS = 64
_JITTER = 1e-9
_LEAST_RATE = 0.1  # ranges for each standard deviation, so that no predictor may be just anything
_UNVARIED = 0.1  # of its value: the standard deviation that a constant predictor is given


@storable("column scaling")
class Scaling:
    """z = (x - `centre`) / `spread`, or with a `width` arcsinh(z / width), which draws the tails in. Missing is 0."""

    centre: Floats
    spread: Floats
    width: Floats | None = None
    stretch: Floats | None = None

    @classmethod
    def both(cls, table: Floats) -> list[Scaling]:
        known = np.where(np.isfinite(table).any(axis=0), table, 0)
        low, centre, high = np.nanquantile(known, [0.25, 0.5, 0.75], axis=0)
        spread = np.nanstd(known, axis=0)
        spread = np.where(spread > 1e-7 * np.abs(centre), spread, _UNVARIED * np.abs(centre) + (centre == 0))
        width = np.where(high > low, ((high - low) / spread).clip(0.01), 1)
        stretch = cls(centre, spread, width, np.ones(len(width)))(table).std(axis=0)
        return [cls(centre, spread), cls(centre, spread, width, np.where(stretch > 1e-6, stretch, 1))]

    def without(self, columns: Bools) -> Scaling:
        return replace(self, spread=np.where(columns, np.inf, self.spread))

    def __call__(self, table: Floats) -> Floats:
        scaled = np.nan_to_num((table - self.centre) / self.spread)
        return scaled if self.width is None else np.arcsinh(scaled / self.width) / self.stretch


class Learner(Protocol):
    def __call__(self, table: Floats) -> Floats:
        """(row, estimate)."""


@storable("table learner")
class TableLearner:
    """On one `scaling` z, several estimates: [1, z] · `slopes`, and `mean` + k(z, `landmarks`) · `heights`."""

    scaling: Scaling
    slopes: Floats
    kernel: Kernel
    landmarks: Floats
    mean: float
    heights: Floats

    def __call__(self, table: Floats) -> Floats:
        scaled = self.scaling(table)
        bent = in_chunks(
            lambda points: self.kernel.between(points, self.landmarks) @ self.heights,
            scaled * self.kernel.scales,
        )
        return np.c_[self.slopes[0] + scaled @ self.slopes[1:], self.mean + bent]


@storable("experience")
class Experience:
    """Some `rows` of the fit, each predictor multiplied by its rate: how many ranges of the error one unit spans."""

    scaling: Scaling
    rates: Floats
    rows: Floats

    @classmethod
    def of(cls, scaling: Scaling, kernel: Kernel, table: Floats) -> Experience:
        rates = np.maximum(kernel.scales, _LEAST_RATE)
        return cls(scaling, rates, (scaling(table) * rates).astype(np.float32))

    def untried(self, table: Floats) -> Bools:
        """Rows that differ in a predictor that never varied."""
        unvaried = np.ptp(self.rows, axis=0) < 1e-6
        return (np.abs(self.scaling(table)[:, unvaried]) > 1e-4).any(axis=1)

    def distance(self, table: Floats) -> Floats:
        """To the nearest row, in ranges."""
        asked, rows = self.scaling(table) * self.rates, self.rows.astype(float)
        others = np.c_[-2 * rows, (rows**2).sum(axis=1)].T  # |a - b|² = |a|² + [a, 1] · [-2b, |b|²]
        least = in_chunks(lambda part: (part @ others).min(axis=1), np.c_[asked, np.ones(len(asked))])
        return np.sqrt((least + (asked**2).sum(axis=1)).clip(0))


class Learned(NamedTuple):
    """`held_out` is (row of the splits, estimate), each from a fit without that row. `kinds` names the estimates."""

    learner: Learner
    held_out: Floats
    kinds: list[str]


def fit_ridge(scaled: Floats, error: Floats, splits: RunSplits) -> tuple[Floats, Floats]:
    """Slopes as (1 + column, penalty), and the held-out estimates."""
    design, free = np.c_[np.ones(len(error)), scaled], np.r_[0, np.ones(scaled.shape[1])]
    return _solved(design, error, splits, [ridge * len(error) * free for ridge in _RIDGES])


def fit_learner(
    scaling: Scaling, table: Floats, error: Floats, splits: RunSplits, effort: str, blocks: int
) -> Learned:
    """The process is exact if all rows can be landmarks, and else Nyström's approximation.

    The rows are in random order, and so many `blocks` of them tune the kernel.
    """
    scaled, mean = scaling(table), float(error.mean())
    slopes, straight = fit_ridge(scaled, error, splits)
    kernel = _likeliest_kernel(scaled, error - mean, blocks)
    points = scaled * kernel.scales
    landmarks = points[: int(np.sqrt(by_effort(effort, *_WORK) / len(points)))]
    root = cholesky(kernel.between(landmarks, landmarks) + _JITTER * np.eye(len(landmarks)), lower=True)
    features = solve_triangular(root, kernel.between(landmarks, points), lower=True, check_finite=False).T
    # The likeliest noise takes no account of errors that rows share, so a larger one competes.
    nugget = max(kernel.nugget, 100 * _JITTER)
    noises = [np.full(len(root), noise) for noise in (nugget, 3 * np.sqrt(nugget))]
    weights, bent = _solved(features, error - mean, splits, noises)
    learner = TableLearner(scaling, slopes, kernel, landmarks, mean, solve_triangular(root.T, weights))
    return Learned(
        learner, np.c_[straight, mean + bent], ["regression"] * len(_RIDGES) + ["process"] * len(noises)
    )


def in_chunks(work: Callable[[Floats], Floats], rows: Floats) -> Floats:
    return np.concatenate(in_threads(work, np.array_split(rows, 1 + len(rows) // _CACHED_ROWS)))


def _likeliest_kernel(scaled: Floats, error: Floats, blocks: int) -> Kernel:
    """Each predictor has its own range, under a prior that it hardly matters. Blocks of rows count as independent."""
    varies = np.ptp(scaled, axis=0) > 1e-5
    count = int(varies.sum())
    if not (count and error.any()):
        return Kernel(1.5, np.zeros(len(varies)), common=0.0, local=1.0, nugget=1.0)
    rows = np.arange(min(len(error), blocks * _TUNING_ROWS))
    parts = np.array_split(rows, max(len(rows) // _TUNING_ROWS, 1))
    samples = [(scaled[block][:, varies], error[block, None]) for block in parts]
    kernel = fit_kernels(samples, np.arange(count), np.full(count, -2.0), np.full(count, 1.5))[0]
    return replace(kernel, scales=kernel.scales @ np.eye(len(varies))[varies])


def _solved(
    design: Floats, error: Floats, splits: RunSplits, penalties: list[Floats]
) -> tuple[Floats, Floats]:
    """Weights as (column, penalty), and the held-out estimates."""
    gram, cross = design.T @ design, design.T @ error[:, None]
    held_out = np.empty((len(splits.rows), len(penalties)))

    def weights(gram: Floats, cross: Floats) -> Floats:
        return np.hstack([Sums(gram[None], cross[None], np.zeros(1)).solve(each[None]) for each in penalties])

    for out, at in splits:
        own = design[out]
        held_out[at] = own @ weights(gram - own.T @ own, cross - own.T @ error[out, None])
    return weights(gram, cross), held_out
