"""Proper orthogonal decomposition of snapshots that arrive in blocks."""

from collections.abc import Callable, Iterable

import numpy as np

from dynamend.arrays import Floats

_SPARE_COLUMNS = 12


def pod(
    blocks: Callable[[], Iterable[Floats]], width: int, rank: int, passes: int = 2
) -> tuple[Floats, Floats]:
    """Leading modes (width, rank) and singular values of the (time, width) blocks stacked, uncentred.

    Randomised subspace iteration from a fixed start, so the result does not depend on the block size. It is
    exact when `rank` nears `width`. Each mode's largest entry is positive.
    """
    if rank + _SPARE_COLUMNS >= width:
        basis = np.eye(width)
    else:
        basis = np.random.default_rng(0).normal(size=(width, rank + _SPARE_COLUMNS))
        for _ in range(passes):
            basis = np.linalg.qr(sum(block.T @ (block @ basis) for block in blocks()))[0]
    upper: Floats = np.empty((0, basis.shape[1]))
    for block in blocks():
        upper = triangle(np.vstack([upper, block @ basis]))
    _, singular, rotation = np.linalg.svd(upper, full_matrices=False)
    modes = basis @ rotation[:rank].T
    largest = modes[np.abs(modes).argmax(axis=0), np.arange(modes.shape[1])]
    return modes * np.sign(largest), singular[:rank]


def triangle(rows: Floats) -> Floats:
    """At most as many rows as columns, with the same sums of products: the R of a QR factorisation."""
    return np.asarray(np.linalg.qr(rows, mode="r"))
