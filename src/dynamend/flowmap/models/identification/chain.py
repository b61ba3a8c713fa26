"""Least squares for the states at all rows at once, where each row is tied only to the next.

Residuals are shaped (2, row, state, ...): a state less its reading, and the next row's state less the step to it.
The normal matrix is banded, so time and memory grow in proportion to the rows (Bell 1994, the iterated Kalman
smoother as a Gauss-Newton method).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from dynamend.arrays import Floats

_JITTER = 1e-13  # of the diagonal; it settles a state that nothing shows


@dataclass(frozen=True)
class Chain:
    """`weights` (2, row, state) are 0 where there is no reading or no next row, and `slopes` are each step's.

    `damping` (state,) is added to the normal matrix's diagonal.
    """

    weights: Floats
    slopes: Floats
    damping: Floats | float = 0.0

    def fitted(self, residuals: Floats) -> tuple[Floats, Floats]:
        """For each column of weighted residuals, the best change (row, state, column) of the states, and the rest."""
        seen, tied = self.weights[..., None]
        pull = tied * residuals[1]
        gradient = seen * residuals[0] - self.slopes.mT @ pull
        gradient[1:] += pull[:-1]
        flat = gradient.reshape(self.weights[0].size, -1)
        change = -scipy.linalg.cho_solve_banded((self._factor, True), flat, check_finite=False)
        change = change.reshape(gradient.shape)
        moved = np.roll(change, -1, axis=0) - self.slopes @ change
        return change, residuals + np.stack([seen * change, tied * moved])

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self._factor[0]).sum())

    @cached_property
    def _factor(self) -> Floats:
        (seen, tied), (rows, count) = self.weights**2, self.slopes.shape[:2]
        own, blocks = np.arange(count), np.zeros((rows, 3 * count, count))
        blocks[:, count : 2 * count] = -tied[..., None] * self.slopes
        blocks[:, :count] = -self.slopes.mT @ blocks[:, count : 2 * count]
        blocks[:, own, own] += seen + np.roll(tied, 1, axis=0) + self.damping
        band = blocks[:, own[:, None] + np.arange(2 * count), own[:, None]].reshape(rows * count, -1).T
        band[0] = band[0] * (1 + _JITTER) + 1e-300
        return np.asarray(scipy.linalg.cholesky_banded(band, lower=True, check_finite=False))
