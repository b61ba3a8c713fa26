"""Which readings may change which states: blocks of neighbouring states, and Gaussian weights round each."""

from typing import NamedTuple

import numpy as np
import scipy

from dynamend.arrays import Floats, Ints

_WIDTHS = 2.5  # standard deviations of the weights, at the last reading that counts
_BLOCKS_PER_REACH = 8


class Localisation(NamedTuple):
    """`states` (block, state) are updated from the readings of `near` (block, reading), with those `weights`.

    Short blocks repeat a state, and `order` picks each state once from the flattened blocks.
    """

    states: Ints
    near: Ints
    weights: Floats
    order: Ints

    @classmethod
    def of(cls, positions: Floats, reach: int) -> Localisation:
        """Each block reads the `reach` nearest states. Positions with no axis are all in one place."""
        every = np.arange(len(positions))
        if not positions.shape[1]:
            return cls(every[None], every[None], np.ones((1, len(every))), every)
        blocks = _halved(every, positions, max(reach // _BLOCKS_PER_REACH, 1))
        centres = np.array([positions[block].mean(axis=0) for block in blocks])
        count = min(reach, len(positions))
        distances, near = scipy.spatial.KDTree(positions).query(centres, list(range(1, count + 1)))
        width = distances[:, -1:] * reach / count / _WIDTHS + 1e-300
        states = np.array([np.resize(block, max(map(len, blocks))) for block in blocks])
        order = np.unique(states, return_index=True)[1]
        return cls(states, near, np.exp(-0.5 * (distances / width) ** 2), order)


def _halved(chosen: Ints, positions: Floats, most: int) -> list[Ints]:
    if len(chosen) <= most:
        return [chosen]
    own = positions[chosen]
    halves = np.array_split(chosen[np.argsort(own[:, own.var(axis=0).argmax()], kind="stable")], 2)
    return [block for half in halves for block in _halved(half, positions, most)]
