"""Learning how the size of errors varies, from held-out ones."""

import numpy as np

from dynamend.arrays import Floats


def variance_regression(features: Floats, squares: Floats, evidence: float) -> Floats:
    """Weights of log E[squares] on (row, feature) `features`, after an intercept: a ridge gamma regression.

    `evidence` is about the number of independent rows.
    """
    design = np.c_[np.ones(len(squares)), features]
    weights = np.r_[np.log(squares.mean() + 1e-300), np.zeros(features.shape[1])]
    penalty = np.diag(np.r_[0, np.full(features.shape[1], 20 * len(squares) / evidence)])
    curvature = design.T @ design + penalty
    for _ in range(25):
        # Capped, so that a few freak errors do not set the width for all.
        ratio = np.minimum(squares * np.exp(-design @ weights), 16)
        weights += 0.7 * np.linalg.solve(curvature, design.T @ (ratio - 1) - penalty @ weights)
    return weights
