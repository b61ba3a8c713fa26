"""Which columns of a table are affine functions of the ones before them."""

from collections.abc import Callable

import numpy as np

from dynamend.arrays import Bools, Floats


def dependent(table: Floats, negligible: Callable[[Floats], bool]) -> Bools:
    """By Gram-Schmidt. `negligible` judges what the independent columns so far leave of a standardised one."""
    basis, found = np.empty(table.shape[::-1]), np.ones(table.shape[1], bool)
    for k in np.flatnonzero(np.ptp(table, axis=0)):
        known, left = (
            basis[: np.count_nonzero(~found)],
            (table[:, k] - table[:, k].mean()) / table[:, k].std(),
        )
        for _ in range(2):  # once leaves rounding errors
            left = left - known @ left @ known
        if not negligible(left):
            basis[len(known)], found[k] = left / np.linalg.norm(left), False
    return found
