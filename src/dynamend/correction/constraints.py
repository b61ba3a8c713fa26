"""The stages that hold estimates to their limits. An interval moves with its estimate, and is cut at the bounds."""

from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Floats
from dynamend.correction.pipeline import Block
from dynamend.predictive.conservation import Projection

_MOVED = [0, 2, 3]  # all columns but the standard deviation


def _moved(block: Block, name: str, shift: Floats) -> Block:
    columns = block.columns[name].copy()
    columns[_MOVED] += shift
    return block.noting(name, columns=columns)


@dataclass(frozen=True)
class Clip:
    name: str
    low: float
    high: float
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        columns = block.columns[self.name].copy()
        columns[_MOVED] = columns[_MOVED].clip(self.low, self.high)
        return state, block.noting(self.name, columns=columns)


@dataclass(frozen=True)
class Conserve:
    """On a grid."""

    names: tuple[str, ...]
    project: Projection
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        values, std = (np.array([block.columns[name][column] for name in self.names]) for column in (0, 1))
        shifts = self.project(np.array([block.simulated[name] for name in self.names]), values, std) - values
        for name, shift in zip(self.names, shifts, strict=True):
            block = _moved(block, name, shift).noting(name, shifts=shift)
        return state, block


@dataclass(frozen=True)
class Shift:
    """At points, what conserving did to the grid around them."""

    name: str
    shifts: Floats
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        shift = self.shifts[block.request.wanted]
        return state, _moved(block, self.name, shift).noting(self.name, shifts=shift)


@dataclass(frozen=True)
class Order:
    """Where the simulation has `low` ≤ `high` and the estimates do not, they change places."""

    low: str
    high: str
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        low, high = block.columns[self.low], block.columns[self.high]
        crossed = (low[0] > high[0]) & (block.simulated[self.low] <= block.simulated[self.high])
        block = block.noting(self.low, columns=np.where(crossed, high, low))
        return state, block.noting(self.high, columns=np.where(crossed, low, high))
