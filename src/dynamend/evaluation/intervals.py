"""Learning how large errors are from held-out ones."""

import numpy as np

from dynamend.arrays import Floats

LEVEL = 0.9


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


def central_range(standardised: Floats) -> tuple[float, float]:
    """The range that holds the central 90% of such errors, allowing for a small sample.

    It may be lopsided, as rain's is, but a chance bias in the sample does not close either side.
    """
    tail = max((1 - LEVEL) / 2 - 0.5 / len(standardised), 0)
    low, high = np.quantile(standardised, [tail, 1 - tail])
    least = max((high - low) / 4, 1e-3)
    return float(min(low, -least)), float(max(high, least))


def widening(errors: Floats, room: Floats) -> float:
    """The factor by which the `room` on each error's side must grow to cover 90% of them."""
    return float(np.quantile(np.abs(errors) / np.maximum(np.abs(room), 1e-300), LEVEL))
