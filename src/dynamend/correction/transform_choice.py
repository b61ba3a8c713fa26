"""Choosing a variable's kind of error, by how well cheap learners on each scale foretell held-out values."""

from collections.abc import Callable, Sequence

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.transforms import Transform
from dynamend.correction.selection import ModelSelection
from dynamend.correction.training import Training
from dynamend.predictive.distribution import Distribution

_NOISELESS = 0.005  # of the error's variance
_LEVELS = np.arange(0.05, 1, 0.1)


def best_transform(
    transforms: Sequence[Transform], gather: Callable[[Transform], Training], trial: Bools, size: int
) -> tuple[Training, ModelSelection]:
    """The whole training set on the best scale, and the selection begun on its `trial` rows.

    Transforms are for noise, so the first stays if it leaves next to none. Else the other must lower the quantile
    loss by a standard error of the paired differences, and must not raise the squared error by one.
    """

    def begun(transform: Transform) -> tuple[Training, ModelSelection]:
        training = gather(transform)
        return training, ModelSelection(training.only(trial), size)

    first = begun(transforms[0])
    if len(transforms) == 1 or (before := _losses(first[1])) is None:
        return first
    if (after := _losses((other := begun(transforms[1]))[1])) is None:
        return other
    better = _clearly_positive(before[0] - after[0]) and not _clearly_positive(after[1] - before[1])
    return other if better else first


def _clearly_positive(gains: Floats) -> bool:
    return bool(len(gains) > 1 and gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)))


def _losses(selection: ModelSelection) -> Floats | None:
    """(quantile loss and squared error, cluster of rows). Each station counts by its own spread.

    None if nothing is held out, or next to nothing is left.
    """
    training = selection.training
    by_time = bool(training.seen.any())
    rows = training.seen if by_time else training.unseen
    if not rows.any():
        return None
    sample, transform = training.sample, training.inputs.transform
    pilots = ["regression", "modal" if by_time else "bias"]
    misses = [sample.error - tried.held_out for tried in selection.fit(pilots).values()]
    left = min(misses, key=lambda each: np.mean((training.weights * each**2)[rows]))

    if np.mean(left[rows] ** 2) < _NOISELESS * np.var(sample.error[rows]):
        return None

    def own_scale(values: Floats) -> Floats:
        squares = training.place_means(values**2, rows)[sample.place]
        return np.sqrt(np.where(squares > 0, squares, np.mean(values[rows] ** 2)) + 1e-300)[rows]

    scale = own_scale(left)
    spread = own_scale(sample.observed - training.place_means(sample.observed, rows)[sample.place])
    weight = 1 / (spread + 0.1 * spread.mean())
    observed, location = sample.observed[rows], (sample.simulated + sample.error - left)[rows]
    quantiles = location[:, None] + scale[:, None] * np.quantile(left[rows] / scale, _LEVELS)
    excess = observed[:, None] - transform.inverse(quantiles).clip(transform.low, transform.high)
    pinball = np.maximum(_LEVELS * excess, (_LEVELS - 1) * excess).mean(axis=1)
    mean = Distribution(transform, (0, 0)).calibrated(observed, location, scale, weight).mean(location, scale)
    squares = (mean.clip(transform.low, transform.high) - observed) ** 2
    cluster = np.unique(training.clusters(not by_time)[rows], return_inverse=True)[1]
    return np.array([np.bincount(cluster, weight * pinball), np.bincount(cluster, weight**2 * squares)])
