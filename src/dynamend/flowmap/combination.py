"""Several steppers run side by side, whose robust mean is the forecast."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.store.schema import storable

_LOST = 1e100  # stands in for a member that has diverged


@storable("combination of steppers")
class Combination(Stepper):
    """The mean of the middle half of the members' states, which one that goes astray cannot ruin.

    The best member comes first. Chaotic members part, and their mean is then no trajectory, so between `patience`
    steps and twice as many the forecast passes over to the first. The hidden state is the members' own, divided
    at `edges`, and then the number of steps taken.
    """

    members: tuple[Stepper, ...]
    edges: Ints
    patience: float

    @classmethod
    def of(cls, members: list[Stepper], patience: float) -> Combination:
        return cls(
            tuple(members), np.cumsum([0, *(len(member.process_noise) for member in members)]), patience
        )

    @cached_property
    def _shares(self) -> list[tuple[Stepper, slice]]:
        edges = self.edges.tolist()
        return list(zip(self.members, map(slice, edges, edges[1:], strict=False), strict=True))

    @property
    def noise(self) -> Floats:
        return np.median([member.noise for member in self.members], axis=0)

    @property
    def process_noise(self) -> Floats:
        return np.concatenate([member.process_noise for member in self.members] + [[0.0]])

    @property
    def any_step(self) -> bool:  # type: ignore[override]
        return all(member.any_step for member in self.members)

    @property
    def leader(self) -> Stepper:
        return self.members[0].leader

    def init(self, history: History) -> Floats:
        return _counted([member.init(history.last(member.history_rows)) for member in self.members])

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        return _counted(
            [member.init_otherwise(history.last(member.history_rows), offset) for member in self.members]
        )

    def step(self, hidden: Any, drive: Drive) -> Any:
        stepped = [member.step(hidden[:, share], drive) for member, share in self._shares]
        return hidden.__array_namespace__().concatenate([*stepped, hidden[:, -1:] + 1], axis=1)

    def observe(self, hidden: Any, inputs: Any) -> Any:
        xp, each = (
            hidden.__array_namespace__(),
            [member.observe(hidden[:, share], inputs) for member, share in self._shares],
        )
        middle = interquartile_mean(each)
        if np.isinf(self.patience):
            return middle
        share = xp.clip(hidden[:, -1:] / self.patience - 1, 0, 1)
        return (1 - share) * middle + share * _finite(each[0])

    @property
    def history_rows(self) -> int:
        return max(member.history_rows for member in self.members)

    @property
    def history_needed(self) -> int:
        """Enough for most members."""
        return sorted(member.history_needed for member in self.members)[len(self.members) // 2]

    @property
    def arithmetic(self) -> tuple[float, float]:
        operations, flops = np.sum([member.arithmetic for member in self.members], axis=0)
        return operations + len(self.members) ** 2, flops


def interquartile_mean(arrays: list[Any]) -> Any:
    """Element by element, by a sorting network, which compiles and exports. Of three it is the median."""
    xp, ranked, cut = arrays[0].__array_namespace__(), list(map(_finite, arrays)), (len(arrays) + 1) // 4
    for low, high in combinations(range(len(ranked)), 2):
        ranked[low], ranked[high] = (
            xp.minimum(ranked[low], ranked[high]),
            xp.maximum(ranked[low], ranked[high]),
        )
    return sum(ranked[cut : len(ranked) - cut]) / (len(ranked) - 2 * cut)


def _finite(values: Any) -> Any:
    xp = values.__array_namespace__()
    return xp.where(xp.abs(values) < _LOST, values, _LOST)


def _counted(hidden: list[Floats]) -> Floats:
    return np.pad(np.hstack(hidden), ((0, 0), (0, 1)))
