"""Distributional regression: how the median, the two sides and the tails of held-out errors depend on features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.predictive.distribution import Bend
from dynamend.predictive.quantiles import tail

_SCORES = np.array([-2.05, -1.6449, -0.85, -0.25, 0.25, 0.85, 1.6449, 2.05])
_MOST_ROWS = 5000
_TAILS_CURVATURE = 0.1  # of the others, which only speeds the search
_ROUNDING = 0.03  # of the scale, by which the loss's corner is rounded
_CONSTANT_PRIOR, _SLOPE_PRIOR = 0.3, 0.15  # standard deviations
_INFORMATION = 4.0  # about the curvature of a normal log likelihood over that of the log loss


@dataclass(frozen=True)
class Residuals:
    """Held-out rows on the transformed scale, where values are censored at `ends`.

    `interval` is the first guess of the central 90%, in scales. Errors of one `cluster` go together, and all are worth
    so many `independent` ones.
    """

    observed: Floats
    location: Floats
    scale: Floats
    weight: Floats
    cluster: Ints
    ends: tuple[float, float]
    interval: tuple[float, float]
    independent: float

    def take(self, rows: Ints | Bools) -> Residuals:
        arrays = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        share = len(arrays["observed"]) / len(self.observed)
        return replace(self, **arrays, independent=self.independent * np.sqrt(share))


def bend_of(terms: Floats | list[float]) -> Bend:
    """From (shift, width, skew) along the first axis. The last two are logarithms."""
    shift, width, skew = terms
    return Bend(shift, np.exp(width - skew), np.exp(width + skew))


def fit_shape(errors: Residuals, features: Floats, sizes: Sequence[int]) -> tuple[Floats, float]:
    """Weights (term, 1 + feature) for `bend_of`, and the tails, that minimise the quantile loss.

    `sizes` lists how many leading `features` each candidate has. A larger one must lower the loss on the other half
    of the clusters by a standard error.
    """
    rows = np.random.default_rng(0).permutation(len(features))[:_MOST_ROWS]
    errors, design = errors.take(rows), np.c_[np.ones(len(rows)), features[rows]]
    cluster = np.unique(errors.cluster, return_inverse=True)[1]
    chosen, least = 0, None
    for size in [0, *sizes] if cluster.max() >= 3 else ():
        own, losses = design[:, : 1 + size], np.zeros(len(rows))
        for half in (cluster % 2 == 0, cluster % 2 == 1):
            found = _minimised(errors.take(~half), own[~half])
            losses[half] = _loss(found, errors.take(half), own[half])[0]
        totals = np.bincount(cluster, losses)
        if least is None or (gain := least - totals).mean() > gain.std(ddof=1) / np.sqrt(len(gain)):
            chosen, least = size, totals
    found = _minimised(errors, design[:, : 1 + chosen])
    return found[1:].reshape(3, -1), float(np.exp(found[0]))


def _minimised(errors: Residuals, design: Floats) -> Floats:
    """The loss over its mean is a likelihood, that of an asymmetric Laplace law, so normal priors can be added."""
    from scipy.optimize import minimize

    prior = np.r_[_CONSTANT_PRIOR, np.tile(np.r_[_CONSTANT_PRIOR, [_SLOPE_PRIOR] * (design.shape[1] - 1)], 3)]
    precision = 1 / (_INFORMATION * max(errors.independent, 1) * prior**2)
    curvature = np.r_[_TAILS_CURVATURE, np.tile(np.mean(design**2, axis=0), 3)] / _INFORMATION
    unit, first = 1 / np.sqrt(curvature + precision), _loss(0 * prior, errors, design)[0].sum() + 1e-300

    def objective(scaled: Floats) -> tuple[float, Floats]:
        losses, gradient = _loss(weights := unit * scaled, errors, design)
        total = losses.sum() + 1e-300
        return np.log(total / first) + precision @ weights**2 / 2, unit * (
            gradient / total + precision * weights
        )

    start, limits = (
        np.zeros(len(prior)),
        [(-0.7 / unit[0], 1 / unit[0]), *[(-3 / u, 3 / u) for u in unit[1:]]],
    )
    options = {"maxiter": 30, "ftol": 1e-6}
    return np.asarray(unit * minimize(objective, start, jac=True, bounds=limits, options=options).x)


def _loss(weights: Floats, errors: Residuals, design: Floats) -> tuple[Floats, Floats]:
    """Each row's quantile loss, and the gradient of their sum. Levels count by 1 / density, so tails do too."""
    from scipy.special import ndtr

    tails, scale = np.exp(weights[0]), errors.scale
    bend = bend_of((weights[1:].reshape(3, -1) @ design.T).clip(-5, 5))
    sides = np.array([-errors.interval[0] * bend.below, errors.interval[1] * bend.above]) * scale
    side, shape = sides[(_SCORES > 0).astype(int)], tail(_SCORES, tails)
    quantiles = errors.location + scale * bend.shift + side * shape[:, None]
    held = quantiles.clip(*errors.ends)
    miss, lean = errors.observed - held, ndtr(_SCORES)[:, None] - 0.5
    rounded, counts = np.sqrt(miss**2 + (_ROUNDING * scale) ** 2) + 1e-300, np.exp(_SCORES**2 / 2)
    slopes = -(miss / rounded / 2 + lean) * (held == quantiles) * counts[:, None] * errors.weight
    by_side = slopes * side
    by_tails = (tail(_SCORES, tails * 1.0001) - shape) / 1e-4 @ by_side.sum(axis=1)
    by_terms = np.array([scale * slopes.sum(axis=0), shape @ by_side, np.abs(shape) @ by_side]) @ design
    return counts @ (rounded / 2 + lean * miss) * errors.weight, np.r_[by_tails, by_terms.ravel()]
