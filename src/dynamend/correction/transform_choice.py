"""Choosing a variable's kind of error, by how well a regression on each scale foretells held-out values."""

from collections.abc import Callable, Sequence

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.transforms import Transform
from dynamend.correction.selection import ModelSelection
from dynamend.correction.training import Training

_LEVELS = np.arange(0.05, 1, 0.1)


def best_transform(
    transforms: Sequence[Transform], gather: Callable[[Transform], Training], trial: Bools, size: int
) -> tuple[Training, ModelSelection]:
    """The whole training set on the best scale, and the selection begun on its `trial` rows.

    A later transform must beat the best so far by a standard error of the paired loss, over stretches of time.
    """
    best: tuple[Training, ModelSelection, Floats] | None = None
    for transform in transforms:
        training = gather(transform)
        selection = ModelSelection(training.only(trial), size)
        losses = _quantile_losses(selection) if len(transforms) > 1 else np.zeros(1)
        if best is None or _clearly_positive(best[2] - losses):
            best = training, selection, losses
    assert best
    return best[:2]


def _clearly_positive(gains: Floats) -> bool:
    return bool(len(gains) > 1 and gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)))


def _quantile_losses(selection: ModelSelection) -> Floats:
    """For each cluster of rows. Each station has its own quantiles of the errors, and counts by its own spread."""
    training = selection.training
    by_time = bool(training.seen.any())
    rows = training.seen if by_time else training.unseen
    if not rows.any():
        return np.zeros(1)
    sample, transform = training.sample, training.inputs.transform
    misses = [
        sample.error - tried.held_out
        for tried in selection.fit(["regression"] if by_time else ["bias", "regression"]).values()
    ]
    left = min(misses, key=lambda each: np.mean((training.weights * each**2)[rows]))

    def own_scale(values: Floats) -> Floats:
        squares = training.place_means(values**2, rows)[sample.place]
        return np.sqrt(np.where(squares > 0, squares, np.mean(values[rows] ** 2)) + 1e-300)[rows]

    scale = own_scale(left)
    quantiles = (sample.simulated + sample.error - left)[rows, None] + scale[:, None] * np.quantile(
        left[rows] / scale, _LEVELS
    )
    excess = sample.observed[rows, None] - transform.inverse(quantiles).clip(transform.low, transform.high)
    losses = np.maximum(_LEVELS * excess, (_LEVELS - 1) * excess).mean(axis=1)
    spread = own_scale(sample.observed - training.place_means(sample.observed, rows)[sample.place])
    return np.bincount(
        np.unique(training.clusters(not by_time)[rows], return_inverse=True)[1], losses / spread
    )
