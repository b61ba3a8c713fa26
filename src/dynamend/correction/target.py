"""Where estimates are wanted: at all sites of the simulation or of another grid, or at points."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import bracket, components
from dynamend.core.interpolation import Interpolation, located
from dynamend.core.observations import Points
from dynamend.core.sites import Sites


class Request(NamedTuple):
    """The rows that are wanted inside a block, each `share` of the way from its `frame` there to the next.

    With a `place` for each, `wanted` numbers points. Without, it numbers frames, at all places.
    """

    wanted: Ints
    times: Floats
    frame: Ints
    share: Floats
    place: Ints | None = None


@dataclass(frozen=True)
class OnSites:
    """Places that are not the simulation's own have an `operator` that interpolates it."""

    places: Sites
    times: Floats
    frames: Ints
    operator: Interpolation | None = None
    overlap = 0

    @property
    def end(self) -> int:
        return int(self.frames.max(initial=-1)) + 1

    @property
    def asked_times(self) -> Floats:
        return self.times[self.frames]

    def request(self, start: int, stop: int) -> Request:
        frames = self.frames[slice(*np.searchsorted(self.frames, [start, stop]))]
        return Request(frames, self.times[frames], frames - start, np.zeros(len(frames)))

    def simulated(self, field: Field, request: Request) -> Floats:
        if self.operator and field.circular:
            sine, cosine = (self.simulated(part, request) for part in components(field))
            return np.degrees(np.arctan2(sine, cosine)) % 360
        first, last = request.wanted[[0, -1]]
        values = field.read(first, last + 1)
        values = values if len(values) == len(request.wanted) else values[request.wanted - first]
        return self.operator(values) if self.operator else values


@dataclass(frozen=True)
class AtPoints:
    """`points` in the order `index`, which is that of time. `values` has each variable's simulated ones."""

    places: Sites
    times: Floats
    points: Points
    index: Ints
    frame: Ints
    share: Floats
    values: dict[str, Floats]
    overlap = 1  # a point needs the frame after it

    @classmethod
    def of(cls, field: Field, points: Points, values: dict[str, Floats]) -> AtPoints:
        times, index = np.asarray(field.times), np.argsort(points.times, kind="stable")
        frame, share, _ = bracket(times, points.times[index])
        return cls(located(points.places, field.sites), times, points, index, frame, share, values)

    @property
    def end(self) -> int:
        return int(self.frame.max(initial=-1)) + 1

    @property
    def asked_times(self) -> Floats:
        return self.points.times

    def request(self, start: int, stop: int) -> Request:
        rows = slice(*np.searchsorted(self.frame, np.array([start, stop], self.frame.dtype)))
        index = self.index[rows]
        times, place = self.points.times[index], self.points.place[index]
        return Request(index, times, self.frame[rows] - start, self.share[rows], place)

    def simulated(self, field: Field, request: Request) -> Floats:
        return self.values[field.name][request.wanted]


type Target = OnSites | AtPoints
