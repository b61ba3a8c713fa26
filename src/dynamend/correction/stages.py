"""The stages that apply a blend: features, increments from observations, and estimates or residuals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.intervals import SUFFIXES
from dynamend.core.sites import Sites
from dynamend.correction.assimilation.increments import Increments
from dynamend.correction.assimilation.kalman import Progress
from dynamend.correction.blend import Blend, Predictor, Series
from dynamend.correction.features.excursions import Excursions
from dynamend.correction.features.inputs import Frames
from dynamend.correction.features.local import Filtered, LocalFeatures, Rows
from dynamend.correction.pipeline import Block
from dynamend.correction.target import Request, Target
from dynamend.numerics.memory import Memory
from dynamend.numerics.threads import in_threads
from dynamend.predictive.quantiles import Predictive


class _Features(NamedTuple):
    frames: Frames
    filtered: list[Filtered]
    series: Series


@dataclass(frozen=True)
class ReadSimulation:
    field: Field
    target: Target
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if block.asked:
            block = block.noting(self.field.name, simulated=self.target.simulated(self.field, block.request))
        return state, block


class ReadFeatures:
    """Reads the fields and filters them. With `local`, it has the local predictors even if no model needs them."""

    def __init__(
        self,
        blend: Blend,
        fields: Mapping[str, Field],
        places: Sites,
        memory: Memory | None,
        local: bool = False,
        everywhere: bool = False,
    ) -> None:
        self.name = blend.inputs.variable
        self.inputs = blend.inputs
        self.fields = blend.inputs.prepared(fields)
        self.local = LocalFeatures(
            blend.inputs, places, local or blend.reads("near"), blend.reads("wide"), everywhere
        )
        self.predictor = Predictor(blend, blend.space.describe(blend.inputs, places, self.local.corners))
        self.start = self.local.recalled(memory)

    def step(self, state: Memory, block: Block) -> tuple[Memory, Block]:
        frames = self.inputs.read(self.fields, block.start, block.stop, memory := state.copy())
        features = _Features(frames, self.local.filtered(frames), self.predictor.series(frames))
        return memory, block.noting(self.name, features=features)

    def each_portion[T](self, block: Block, work: Callable[[Series, Rows, slice], T]) -> list[T]:
        """`work` on portions that fit the cache: some of the points, or some of the places at all frames."""
        frames, filtered, series = block.features[self.name]
        request: Request = block.request

        def portion(some: Ints) -> T:
            part = slice(some[0], some[-1] + 1)
            if request.place is None:
                where = request.frame[:, None], request.share[:, None], some[None]
            else:
                where = request.frame[part], request.share[part], request.place[part]
            return work(series, self.local.rows(frames, filtered, *where), part)

        if request.place is None:
            return in_threads(
                portion, self.local.portions(np.arange(len(self.predictor.places)), len(request.wanted))
            )
        return in_threads(portion, self.local.portions(np.arange(len(request.wanted))))


@dataclass(frozen=True)
class Assimilate:
    name: str
    increments: Increments
    times: Floats

    @property
    def start(self) -> Progress:
        return self.increments.filter.start

    def step(self, state: Progress, block: Block) -> tuple[Progress, Block]:
        request = block.request
        if not block.asked:
            return self.increments.filter.at(state, self.times[block.stop - 1 : block.stop])[0], block
        if request.place is None:
            state, increment = self.increments.everywhere(state, request.times)
        else:
            state, increment = self.increments.at(state, request.times, request.place)
        return state, block.noting(self.name, increments=increment)


@dataclass(frozen=True)
class Predict:
    """With `odds`, it notes the whole distribution too."""

    features: ReadFeatures
    odds: bool = False
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        name, predictor = self.features.name, self.features.predictor
        simulated, increment = block.simulated[name], block.increments.get(name)
        columns = np.empty((len(SUFFIXES) + 3 * self.odds, *simulated.shape))

        def fill(series: Series, rows: Rows, part: slice) -> Excursions:
            found = predictor.estimate(series, rows, simulated[..., part], increment and increment.part(part))
            for column, values in zip(columns, found, strict=False):
                column[..., part] = values
            return Excursions.of(rows)

        frames, _, series = block.features[name]
        departed = np.inf if series.departed is None else frames.times[series.departed].min(initial=np.inf)
        excursions = sum(self.features.each_portion(block, fill), Excursions(departed=departed))
        if self.odds:
            law = predictor.blend.distribution
            median, below, above = columns[len(SUFFIXES) :]
            odds = Predictive(median, below, above, law.tails, law.transform, simulated, law.trace)
            block = block.noting(
                name, predictive=odds, regimes=predictor.regimes(block.request.place, increment)
            )
        return state, block.noting(name, columns=columns[: len(SUFFIXES)], excursions=excursions)


@dataclass(frozen=True)
class Compare:
    """What the blend leaves of the `errors` at points, as the columns of `Readings`. With `local`, then `Rows.near`."""

    features: ReadFeatures
    errors: Floats
    local: bool
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        errors = self.errors[block.request.wanted]

        def left(series: Series, rows: Rows, part: slice) -> Any:
            residuals = self.features.predictor.residuals(series, rows, errors[part])
            return np.c_[residuals[:, :1], rows.near] if self.local else residuals

        return state, block.noting(
            self.features.name, columns=np.vstack(self.features.each_portion(block, left)).T
        )
