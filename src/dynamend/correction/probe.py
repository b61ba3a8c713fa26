"""Reading the inputs at given places: their values, neighbourhoods and memory."""

from copy import deepcopy
from dataclasses import dataclass, fields
from functools import reduce

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.frames import between, spans
from dynamend.core.sites import Sites
from dynamend.correction.inputs import ECHO, Frames, Inputs
from dynamend.correction.source import Source
from dynamend.correction.stencil import Corners, neighbours, reaches
from dynamend.numerics.memory import Memory

MEMORY_STEPS = np.array([2.0, 8.0, 32.0])
_WIDE_POINTS = 52


@dataclass(frozen=True)
class Rows:
    """Inputs at (time, place) pairs: a list of them, or a tile, with times down and consecutive places across.

    A row lies `share` of the way from its `frame` to the next. `anomaly` is the corrected variable's, and
    `beyond` is how far the inputs are outside their training range. The tabular predictors `near` and the
    stencil `wide` have one more axis, which is empty if they were not asked for.
    """

    times: Floats
    frame: Ints
    share: Floats
    place: Ints
    anomaly: Floats
    beyond: Floats
    near: Floats
    wide: Floats

    def take(self, rows: Ints | Bools) -> Rows:
        return Rows(*(getattr(self, column.name)[rows] for column in fields(self)))

    def of_frames(self, series: Floats) -> Floats:
        return between(series, self.frame, self.share)

    def of_places(self, values: Floats) -> Floats:
        return _of_places(values, self.place)

    def weighted(self, weights: Floats) -> Floats:
        """Σ near(..., k) · weights(k). A tile keeps each predictor's values together."""
        if self.frame.ndim == 2:  # spares a float64 copy of the tile
            weights = weights.astype(self.near.dtype)
        return np.tensordot(weights, np.moveaxis(self.near, -1, 0), 1)

    def product(self, series: Floats, patterns: Floats) -> Floats:
        """Σ series(time, k) · patterns(place, k)."""
        if self.frame.ndim == 2:
            return self.of_frames(series)[:, 0] @ self.of_places(patterns)[0].T
        if len(series) * len(patterns) > 20 * len(self.frame):
            return np.einsum("nk,nk->n", self.of_frames(series), patterns[self.place])
        table = series @ patterns.T
        first = table[self.frame, self.place]
        return first + self.share * (table[self.frame + (self.share > 0), self.place] - first)


class Tap:
    """One source at the places. Memory is kept only for the sites that the stencil uses."""

    def __init__(self, source: Source, corners: Corners, offsets: list[tuple[int, int]]) -> None:
        self.source, self.corners, self.level = source, corners, source.level.astype(np.float32)
        centres, index = np.unique(corners.site, return_inverse=True)
        around = neighbours(source.sites, source.wet, centres, offsets)
        used = np.zeros(len(source.sites), bool)
        used[around] = True
        self.used = np.flatnonzero(used)
        self.around = (np.cumsum(used, dtype=np.int32) - 1)[around.T]
        self.centre = index.reshape(corners.site.shape)

    def advance(self, frames: Frames, step: float) -> None:
        anomalies = frames.anomalies[self.source.name]
        own = anomalies.take(self.used, axis=1).astype(np.float32)
        name, persistence = f"near {self.source.name}", self.source.persistence
        past = frames.memory.smooth(name, frames.times, own, step * MEMORY_STEPS, persistence)
        self.channels = np.empty((1 + len(MEMORY_STEPS), *own.shape), np.float32)
        level = self.level.take(self.used)
        for channel, values in zip(self.channels, (own, *past.swapaxes(0, 1)), strict=True):
            np.add(values, level, out=channel)
        mean = anomalies.sum(axis=1, keepdims=True) / self.source.wet.sum()
        past = frames.memory.smooth(
            f"mean {self.source.name}", frames.times, mean, step * MEMORY_STEPS, persistence
        )
        self.overall = np.c_[mean, past[:, :, 0]].astype(np.float32)

    def stencil(
        self, frame: Ints, share: Floats, place: Ints, points: slice, channels: int | None = None
    ) -> Floats:
        """(value and then its memories, stencil point, ...)."""
        sites = self.around[points].take(_of_places(self.centre, place), axis=1)
        return gather(self.channels[:channels], frame, share, sites, _of_places(self.corners.weight, place))


class Probe:
    """Call `advance` with each block in turn, then `rows` for any rows inside it."""

    def __init__(self, inputs: Inputs, places: Sites, near: bool, wide: bool) -> None:
        self.inputs, self.near, self.wide = inputs, near or wide, wide
        self.corners: dict[str, Corners] = {}
        for source in inputs.sources:
            twin = next(s for s in inputs.sources if _alike(s, source))
            self.corners[source.name] = self.corners.get(twin.name) or Corners.of(
                source.sites, source.wet, places
            )
        statics: list[Floats] = [
            self.corners[s.name](s.level) for s in inputs.sources if s.static or s is inputs.target
        ]
        self.statics = np.stack(statics, axis=-1).astype(np.float32)
        self.taps = [
            Tap(
                source,
                self.corners[source.name],
                _offsets(inputs, source)[: None if wide else _ring(inputs, source)],
            )
            for source in (inputs.moving if self.near else ())
        ]

    def portions(self, rows: Ints, each: int = 1) -> list[Ints]:
        """`rows`, which stand for `each` rows apiece, cut so that the work on one portion stays small."""
        width = 32 + sum(4 * len(tap.around) * tap.centre[0].size for tap in self.taps)
        return [rows[start:stop] for start, stop in spans(len(rows), width * each)]

    def recalled(self, everywhere: Memory | None) -> Memory:
        """A copy of a memory that was kept for every site, cut down to those in use here; or an empty one."""
        memory = deepcopy(everywhere) or Memory()
        for tap in self.taps:
            if (name := f"near {tap.source.name}") in memory.held:
                time, last, state = memory.held[name]
                memory.held[name] = (time, last[tap.used], state[:, tap.used])
        return memory

    def advance(self, frames: Frames) -> None:
        self.frames = frames
        for tap in self.taps:
            tap.advance(frames, self.inputs.step)

    def rows(self, frame: Ints, share: Floats, place: Ints) -> Rows:
        shape, target = np.broadcast_shapes(frame.shape, place.shape), self.inputs.target

        def at_rows(name: str, values: Floats) -> Floats:
            corners = self.corners[name]
            return gather(
                values, frame, share, *(_of_places(x, place) for x in (corners.site, corners.weight))
            )

        times = between(self.frames.times, frame, share)
        anomaly = (
            np.zeros(shape) if target.static else at_rows(target.name, self.frames.anomalies[target.name])
        )
        beyond = np.zeros(shape)
        for name, excess in self.frames.beyond.items():
            beyond = np.maximum(beyond, at_rows(name, excess) * (1 if name == target.name else 0.5))
        near: list[Floats] = [np.empty((0, *shape))]
        wide = near.copy()
        if self.near:
            shared = [
                np.moveaxis(x, -1, 0) for x in (_of_places(self.statics, place), self.inputs.phases(times))
            ]
            near += shared
            wide += [shared[0][1:], shared[1]] if self.wide else []
        for tap in self.taps:
            own = tap.stencil(frame, share, place, slice(1))[:, 0]
            ring = tap.stencil(frame, share, place, slice(1, 1 + _ring(self.inputs, tap.source)), 1)[0]
            ring -= own[0]
            both = [own, own - np.moveaxis(between(tap.overall, frame, share), -1, 0)]
            if tap.source.name != ECHO:  # as changes, memories are nearly independent of the value
                for values in both:
                    values[1:] -= values[0]
            near += [*both, ring]
            wide += [*tap.stencil(frame, share, place, slice(None)).swapaxes(0, 1)] if self.wide else []
        return Rows(times, frame, share, place, anomaly, beyond, _joined(near, shape), _joined(wide, shape))


def near_labels(inputs: Inputs) -> list[list[str]]:
    """What each column of `Rows.near` is, for penalties that related columns share."""
    labels = [["static"] for source in inputs.sources if source.static or source is inputs.target]
    labels += [["phase"]] * (2 * len(inputs.cycles))
    for source in inputs.moving:
        own = ["echo"] if source.name == ECHO else [f"~{source.name}"]
        for kind in ("value", "contrast"):
            labels += [[kind, *own]]
            labels += [
                [kind, *own] if source.name == ECHO else ["memory", f"{kind} memory", f"~{steps}", *own]
                for steps in MEMORY_STEPS
            ]
        labels += [["slope", *own]] * _ring(inputs, source)
    return labels


def _offsets(inputs: Inputs, source: Source) -> list[tuple[int, int]]:
    return reaches(source.sites, _WIDE_POINTS // len(inputs.moving) - 1)


def _ring(inputs: Inputs, source: Source) -> int:
    return sum(abs(cells) == 1 for _, cells in _offsets(inputs, source))


def _alike(first: Source, second: Source) -> bool:
    return first.sites.positions is second.sites.positions and np.array_equal(first.wet, second.wet)


def gather(values: Floats, frame: Ints, share: Floats, sites: Ints, weights: Floats) -> Floats:
    """`values` (..., time, site) at rows. `sites` and `weights` have a corner axis after the rows' axes."""
    flat, weights = values.reshape(*values.shape[:-2], -1), weights.astype(values.dtype, copy=False)

    def at(frames: Ints) -> Floats:
        parts = [flat.take(frames * values.shape[-1] + site, axis=-1) for site in np.moveaxis(sites, -1, 0)]
        return (
            parts[0]
            if len(parts) == 1
            else reduce(np.add, map(np.multiply, np.moveaxis(weights, -1, 0), parts))
        )

    now = at(frame)
    return now + share.astype(values.dtype) * (at(frame + (share > 0)) - now) if share.any() else now


def _of_places(values: np.ndarray, place: Ints) -> np.ndarray:
    return values[None, place[0, 0] : place[0, -1] + 1] if place.ndim == 2 else values[place]


def _joined(parts: list[Floats], shape: tuple[int, ...]) -> Floats:
    """Parts of (column, ...) to (..., column). Only a list is laid out row by row, since it is cut by rows."""
    whole = np.concatenate([np.broadcast_to(part, (len(part), *shape)) for part in parts], dtype=np.float32)
    return np.ascontiguousarray(whole.T) if len(shape) == 1 else np.moveaxis(whole, 0, -1)
