"""Columns that only repeat others: a conserved sum, other units, or a second sensor.

The data cannot tell a term in such a column from the same term in the others, so a regression on both gets huge
coefficients that cancel, and a forecast diverges at the first slip.
"""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.trajectories import Trajectories
from dynamend.numerics.collinearity import dependent

_MOST_ROWS = 5000
# What the earlier columns leave of a redundant one, as a share of its spread.
_ROUND_OFF, _ROUNDING, _NOISE = 1e-9, 1e-3, 0.15
_CHANCE = 4  # standard errors of a correlation


def without_redundant(data: Trajectories, variables: Floats) -> Floats:
    """`variables` are the states, the inputs and perhaps their changes. The redundant ones become zero."""
    inputs = redundant_inputs(data)
    return np.where(np.r_[redundant_states(data), inputs, inputs][: variables.shape[1]], 0, variables)


def redundant_states(data: Trajectories) -> Bools:
    """Affine in the earlier states, but for round-off or a little white noise. Motion persists from row to row."""
    complete = data.complete
    rows = np.flatnonzero(complete & np.roll(complete, -1) & (data.rows_left > 0))
    rows, redundant = rows[:: 1 + len(rows) // _MOST_ROWS], np.zeros(len(data.spread), bool)
    if len(rows) <= len(redundant):
        return redundant
    plain = np.flatnonzero(data.schema.periods == 0)

    def negligible(left: Floats) -> bool:
        (now, later), size = np.split(left, 2), left.std()
        return bool(
            size < _ROUND_OFF or (size < _NOISE and now @ later < _CHANCE * size**2 * len(rows) ** 0.5)
        )

    redundant[plain] = dependent(data.states[np.r_[rows, rows + 1]][:, plain], negligible)
    return redundant


def redundant_inputs(data: Trajectories) -> Bools:
    """Affine in the earlier inputs, but for rounding. White noise in an input may be a real excitation."""
    return dependent(data.inputs, lambda left: bool(left.std() < _ROUNDING))
