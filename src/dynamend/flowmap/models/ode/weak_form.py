"""The weak form of x' = f(x): tested against a smooth bump φ, it reads -∫ φ' x dt = ∫ φ f(x) dt.

That needs no derivative of the data, averages their noise, and is exact to high order by the trapezoid rule
(Messenger and Bortz, 2021).
"""

from dataclasses import dataclass

import numpy as np
import scipy

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories

_SMOOTHNESS = 6  # φ = (1 - s²)^6
_MOST_WINDOWS, _STRETCH = 1500, 30
_DENSEST = 3  # windows in a bump's reach that a long record keeps


@dataclass(frozen=True)
class WeakForm:
    """`bump` (window, row) gives ∫ φ g dt from g at the data's `rows`, and `rates` (window, state) is -∫ φ' x dt.

    Overlapping windows share their noise, and are worth rows · Σφ² / (Σφ)² `independent` ones.
    """

    rows: Ints
    bump: scipy.sparse.csr_array
    rates: Floats
    independent: float

    @classmethod
    def of(cls, data: Trajectories, reach: int) -> WeakForm:
        """With bumps of `reach` rows on each side."""
        firsts = window_starts(data, reach)
        firsts = firsts[:: int(np.clip(2 * len(firsts) // _MOST_WINDOWS, 1, reach // _DENSEST))]
        if len(firsts) > _MOST_WINDOWS:  # whole stretches, whose windows share their rows
            heads = np.linspace(0, len(firsts) - _STRETCH, _MOST_WINDOWS // _STRETCH).astype(int)
            firsts = firsts[(heads[:, None] + np.arange(_STRETCH)).ravel()]
        rows, place = np.unique(firsts[:, None] + np.arange(2 * reach + 1), return_inverse=True)

        def integral(weights: Floats) -> scipy.sparse.csr_array:
            starts = np.arange(len(firsts) + 1) * len(weights)
            return scipy.sparse.csr_array((np.tile(weights, len(firsts)), place.ravel(), starts))

        along = np.linspace(-1, 1, 2 * reach + 1)
        bump = (1 - along**2) ** _SMOOTHNESS
        fall = 2 * _SMOOTHNESS * along * (1 - along**2) ** (_SMOOTHNESS - 1) / (reach * data.schema.dt)
        rates = integral(fall) @ (data.states[rows] - data.states[rows[0]])
        return cls(rows, integral(bump), rates, len(rows) * (bump @ bump) / bump.sum() ** 2)


def window_starts(data: Trajectories, reach: int) -> Ints:
    """The rows that begin 2 · reach + 1 complete ones."""
    gaps, firsts = np.r_[0, np.cumsum(~data.complete)], np.flatnonzero(data.rows_left >= 2 * reach)
    return firsts[gaps[firsts + 2 * reach + 1] == gaps[firsts]]
