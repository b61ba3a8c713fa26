"""How near places are to the sensors, and how far a correction may carry from them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from dynamend.arrays import Floats, Ints
from dynamend.core.interpolation import same_place
from dynamend.correction.spatial.kernel_space import Places

CARRY = 1.5
_LEAST_REACH = 0.3  # of the usual distance between two observed places
_NEIGHBOURS = 4


@dataclass(frozen=True)
class Proximity:
    """For each place: its `distance` from the nearest known one, in usual spacings, and two weights.

    `nearness` is 1 at a known place and gone half a spacing away. `taper` is 1 out to `carry` times the
    wider gaps between known places, which is what holding them out can vouch for, and 0 at twice that.
    """

    distance: Floats
    nearness: Floats
    taper: Floats
    neighbour: Ints
    weight: Floats

    @classmethod
    def of(cls, known: Places, places: Places, carry: float = CARRY) -> Proximity:
        same = same_place(known.sites, places.sites)
        if not known.spatial:
            apart = (same < 0).astype(float)
            return cls(apart, 1 - apart, np.ones(len(same)), same.clip(0)[:, None], (1 - apart)[:, None])
        tree = KDTree(known.positions)
        gaps = tree.query(known.positions, [2])[0] if len(known) > 1 else np.zeros(1)
        spacing, reach = np.median(gaps) or _LEAST_REACH, max(np.quantile(gaps, 0.9), _LEAST_REACH) * carry
        distances, neighbour = tree.query(
            np.nan_to_num(places.positions), range(1, min(_NEIGHBOURS, len(known)) + 1)
        )
        distance = np.where(same < 0, distances[:, 0], 0)
        weight = 1 / (distances + 1e-9) ** 2
        neighbour[same >= 0] = same[same >= 0, None]
        return cls(
            distance=np.minimum(distance, 2 * reach) / spacing,
            nearness=np.exp(-((4 * distance / spacing) ** 2)),
            taper=np.exp(-((2 * distance / reach - 2).clip(0) ** 2)),
            neighbour=neighbour,
            weight=weight / weight.sum(axis=1, keepdims=True),
        )

    @property
    def remoteness(self) -> Floats:
        return (1 - self.nearness) * (1 + self.distance**2) / 2

    def mean(self, values: Floats) -> Floats:
        """Values at the known places, weighted by inverse square distance."""
        return np.einsum("pk,pk...->p...", self.weight, values[self.neighbour])
