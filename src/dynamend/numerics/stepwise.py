"""Stepwise least squares by an information criterion, for an unknown level of noise."""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.numerics.pruning import sweep

_RESOLVED = 1e-12  # of a sum of squares; sweeps of a Gram matrix resolve no less


def stepwise(columns: Floats, target: Floats, price: Floats, start: Bools, most: int) -> tuple[Bools, float]:
    """Up to `most` columns, beside a constant, that make log(RSS) + Σ price small; and that criterion.

    Terms may help only together, so forward selection goes on to `most` whatever it gains, and backward
    elimination then prunes. It first takes the columns of `start`.
    """
    table = np.column_stack([columns, target])
    table -= table.mean(axis=0)
    sizes = np.linalg.norm(table, axis=0) + 1e-300
    gram, kept = table.T @ table / sizes / sizes[:, None], np.zeros(len(price), bool)
    pivots = np.einsum("ii->i", gram)[:-1]

    def left() -> float:
        return max(gram[-1, -1], 0) + _RESOLVED

    def worth() -> Floats:
        """How far the RSS changes if a column enters or leaves."""
        return gram[:-1, -1] ** 2 / np.maximum(pivots, _RESOLVED)

    while kept.sum() < most and left() > 2 * _RESOLVED and (free := ~kept & (pivots > 1e3 * _RESOLVED)).any():
        free = free & start if (free & start).any() else free
        gain = -np.log(np.maximum(left() - worth(), _RESOLVED)) - price
        sweep(gram, kept, int(np.where(free, gain, -np.inf).argmax()))
    while (loss := np.where(kept, np.log1p(worth() / left()) - price, np.inf)).min(initial=0) < 0:
        sweep(gram, kept, int(loss.argmin()))
    return kept, float(np.log(left()) + price @ kept)
