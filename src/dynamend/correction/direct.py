"""Corrections that give the corrected value itself, from the fields alone, and the stage that applies them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.sites import Sites
from dynamend.correction.pipeline import Block
from dynamend.predictive.distribution import Estimate
from dynamend.predictive.quantiles import Predictive


class Placed(Protocol):
    def values(self, state: Any, start: int, stop: int) -> tuple[Any, Floats]:
        """(time, place). `state` begins as None, and holds what the next call need not compute again."""

    def estimate(self, times: Floats, place: Ints, simulated: Floats, values: Floats) -> Estimate: ...


class Direct(Protocol):
    @property
    def bounds(self) -> tuple[float, float]: ...

    def at(self, fields: Mapping[str, Field], places: Sites) -> Placed: ...


@dataclass(frozen=True)
class EstimateDirectly:
    name: str
    placed: Placed
    start = None

    def step(self, state: Any, block: Block) -> tuple[Any, Block]:
        if not block.asked:
            return state, block
        _, times, frame, share, place = block.request
        first, later = frame.min(), frame + (share > 0)
        state, values = self.placed.values(state, block.start + first, block.start + later.max() + 1)
        if place is None:
            times, place, found = times[:, None], np.arange(values.shape[1])[None], values[frame - first]
        else:
            found = (1 - share) * values[frame - first, place] + share * values[later - first, place]
        estimate = self.placed.estimate(times, place, block.simulated[self.name], found)
        odds = Predictive.between(estimate.value, estimate.lower, estimate.upper)
        return state, block.noting(self.name, columns=np.array(estimate), predictive=odds)
