"""The predictors that mean the same in every run: local values and their memories, position and season."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import between, components
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.core.stencil import Corners, gather
from dynamend.correction.features.inputs import Inputs, aligned
from dynamend.correction.pipeline import Block, Pipeline
from dynamend.correction.target import AtPoints
from dynamend.numerics.memory import Memory
from dynamend.store.schema import storable

_LATEST = 0.5  # steps: a memory this short is the rate of change
_FOREVER = 1e300  # a run's first values stand for all its past


@storable("transferable predictors")
class Predictors:
    """The columns, in order: position, the `steady` fields, the `moving` ones with their memories, season and time.

    Memories fade over `spans`, and `inputs` defines the season. Time itself counts if the runs share a `clock`.
    """

    inputs: Inputs
    steady: list[str]
    moving: list[str]
    spans: Floats
    clock: bool

    @classmethod
    def of(cls, inputs: Inputs, runs: list[Mapping[str, Field]]) -> Predictors:
        moves: dict[str, bool] = {}
        for fields in runs:
            for field in fields.values():
                for part in components(field):
                    changes = field.times is not None and len(field.times) > 1
                    moves[part.name] = moves.get(part.name, False) or changes
        targets = [fields[inputs.variable] for fields in runs]
        ends = np.array([np.asarray(target.times)[[0, -1]] for target in targets])
        clock = len(runs) > 1 and not targets[0].calendar and ends[:, 0].max() < ends[:, 1].min()
        steady, moving = ([name for name in moves if moves[name] == kind] for kind in (False, True))
        return cls(inputs, steady, moving, inputs.step * np.r_[_LATEST, inputs.memory_steps], bool(clock))

    @property
    def spatial(self) -> int:
        sites = self.inputs.target.sites
        return len(sites.axes) + sites.spherical

    @property
    def static(self) -> int:
        """How many columns are the same at all times."""
        return self.spatial + len(self.steady)

    def width(self, fields: Mapping[str, Field]) -> int:
        return 3 * (2 + len(self.spans)) * sum(len(field.sites) for field in fields.values())

    def at(self, fields: Mapping[str, Field], points: Points) -> Floats:
        """(point, column), in one pass over the fields."""
        target = AtPoints.of(fields[self.inputs.variable], points, {})
        reader, parts = ReadPredictors(self, fields, target.places), list[Floats]()
        for _, block in Pipeline(target, self.width(fields), [reader], [_Tabulate(reader)]).run():
            parts += block.columns.values()
        return np.vstack(parts)[np.argsort(target.index)]


class ReadPredictors:
    """A stage that reads the fields around some places, and keeps their memories.

    Values that are `stated` for those places stand in for a steady field's.
    """

    def __init__(
        self,
        predictors: Predictors,
        fields: Mapping[str, Field],
        places: Sites,
        stated: Mapping[str, Floats] = {},
    ) -> None:
        self.predictors, self.name, self.start = predictors, predictors.inputs.variable, Memory()
        self.fields = aligned(fields, self.name)
        self.stated = {
            part.name: part.read(0, 1)[0]
            for name, values in stated.items()
            if name in fields
            for part in components(_on_places(fields[name], places, values))
            if part.name in predictors.steady
        }
        self.times = np.asarray(self.fields[self.name].times)
        self.positions = Sites(places.axes, places.positions).embedded
        self.around: dict[int, tuple[Ints, Corners]] = {}
        for sites in (field.sites for field in self.fields.values()):
            if id(sites) not in self.around:
                corners = Corners.of(sites, np.ones(len(sites), bool), places)
                used, index = np.unique(corners.site, return_inverse=True)
                self.around[id(sites)] = used, Corners(index.reshape(corners.site.shape), corners.weight)

    def step(self, state: Memory, block: Block) -> tuple[Memory, Block]:
        memory = state.copy()
        return memory, block.noting(self.name, features=self.read(block.start, block.stop, memory))

    def read(self, start: int, stop: int, memory: Memory) -> tuple[Floats, dict[str, Floats]]:
        """The times, and for each field (value and its memories, time, site in use)."""
        times, channels = self.times[start:stop], {}
        for name in (*self.predictors.steady, *self.predictors.moving):
            field = self.fields[name]
            values = field.read(start, stop)[:, self.around[id(field.sites)][0]]
            channels[name] = values[None]
            if name in self.predictors.moving:
                past = _memories(memory.part(name), times, values, self.predictors.spans)
                channels[name] = np.concatenate([values[None], past])
        return times, channels

    def table(
        self, read: tuple[Floats, dict[str, Floats]], frame: Ints, share: Floats, place: Ints
    ) -> Floats:
        """(row, column), for rows that lie `share` of the way from a `frame` of what was `read` to the next."""
        columns, times = [self.positions[place]], between(read[0], frame, share)
        for name, channels in read[1].items():
            if name in self.stated:
                columns.append(self.stated[name][place])
                continue
            corners = self.around[id(self.fields[name].sites)][1]
            where = frame, share, corners.site[place], corners.weight[place]
            found = gather(channels, *where)
            if np.isnan(found).any():  # land gives its weight to the other corners
                known = np.isfinite(channels)
                with np.errstate(invalid="ignore"):
                    found = gather(np.where(known, channels, 0), *where) / gather(known * 1.0, *where)
            columns.append(found.T)
        return np.column_stack(
            [*columns, self.predictors.inputs.phases(times), *[times] * self.predictors.clock]
        )

    def in_frame(self, frame: int, place: Ints) -> Floats:
        """As `table`, with no memory of earlier frames."""
        first = np.zeros(len(place), int)
        return self.table(self.read(frame, frame + 1, Memory()), first, 0.0 * first, place)


@dataclass(frozen=True)
class _Tabulate:
    reader: ReadPredictors
    start = None

    def step(self, state: Any, block: Block) -> tuple[Any, Block]:
        if not block.asked:
            return state, block
        _, _, frame, share, place = block.request
        assert place is not None
        name = self.reader.name
        return state, block.noting(name, columns=self.reader.table(block.features[name], frame, share, place))


def _on_places(field: Field, places: Sites, values: Floats) -> Field:
    return replace(field, sites=places, times=None, read=lambda start, stop: values[None])


def _memories(memory: Memory, times: Floats, values: Floats, spans: Floats) -> Floats:
    """(span, time, site): each exponential mean less the value itself. A missing value repeats the one before."""
    first, last = memory.held.get("ends", (values[0], values[0]))
    if np.isnan(values).any() or np.isnan(first).any():
        filled = pd.DataFrame(np.vstack([last, values])).ffill()
        values, first = filled.to_numpy()[1:], np.where(np.isnan(first), filled.bfill().to_numpy()[0], first)
    memory.held["ends"] = first, values[-1].copy()
    change = np.nan_to_num(values - first)
    return memory.smooth("change", times, change, spans, _FOREVER).swapaxes(0, 1) - change
