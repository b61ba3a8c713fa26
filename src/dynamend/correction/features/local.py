"""Reading the inputs at given places: their values, neighbourhoods and memory."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.frames import between, spans
from dynamend.core.sites import Sites
from dynamend.core.stencil import Corners, gather, neighbours
from dynamend.correction.features.inputs import ECHO, Frames, Inputs
from dynamend.correction.features.summary import FieldSummary
from dynamend.numerics.memory import Memory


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


class Filtered(NamedTuple):
    """One source in one block: (value and its memories, time, site) near the places, and (time, the same) overall."""

    channels: Floats
    overall: Floats


class _SourceFeatures:
    """One source at the places. Memory is kept for the sites that the stencil uses, or `everywhere`."""

    def __init__(
        self, source: FieldSummary, corners: Corners, offsets: list[tuple[int, int]], everywhere: bool
    ) -> None:
        self.source, self.corners, self.ring = source, corners, _ring(offsets)
        centres, index = np.unique(corners.site, return_inverse=True)
        around = neighbours(source.sites, source.wet, centres, offsets)
        used = np.full(len(source.sites), everywhere)
        used[around] = True
        self.used = np.flatnonzero(used)
        self.level = source.level.astype(np.float32)[self.used]
        self.around = (np.cumsum(used, dtype=np.int32) - 1)[around.T]
        self.centre = index.reshape(corners.site.shape)

    def filtered(self, frames: Frames, memories: Floats) -> Filtered:
        name, persistence = self.source.name, self.source.persistence
        anomalies = frames.anomalies[name]
        own: Any = anomalies.take(self.used, axis=1).astype(np.float32)
        past = frames.memory.smooth(f"near {name}", frames.times, own, memories, persistence)
        channels: Any = np.empty((1 + len(memories), *own.shape), np.float32)
        for channel, values in zip(channels, (own, *past.swapaxes(0, 1)), strict=True):
            np.add(values, self.level, out=channel)
        mean = anomalies.sum(axis=1, keepdims=True) / self.source.wet.sum()
        past = frames.memory.smooth(f"mean {name}", frames.times, mean, memories, persistence)
        return Filtered(channels, np.c_[mean, past[:, :, 0]].astype(np.float32))

    def stencil(self, channels: Floats, frame: Ints, share: Floats, place: Ints, points: slice) -> Floats:
        """(channel, stencil point, ...)."""
        sites = self.around[points].take(_of_places(self.centre, place), axis=1)
        return gather(channels, frame, share, sites, _of_places(self.corners.weight, place))


class LocalFeatures:
    """The design matrix at a set of places: `filtered` for each block in turn, then `rows` for rows inside it."""

    def __init__(
        self, inputs: Inputs, places: Sites, near: bool, wide: bool, everywhere: bool = False
    ) -> None:
        self.inputs, self.near, self.wide = inputs, near or wide, wide
        self.corners = corners_of(inputs, places)
        self.covariates = inputs.covariates(self.corners, places).astype(np.float32)
        self.sources = [
            _SourceFeatures(
                source, self.corners[source.name], offsets[: None if wide else _ring(offsets)], everywhere
            )
            for source, offsets in zip(inputs.moving, inputs.offsets, strict=True)
            if self.near
        ]

    def portions(self, rows: Ints, each: int = 1) -> list[Ints]:
        """`rows`, which stand for `each` rows apiece, cut so that the work on one portion stays small."""
        width = 32 + sum(4 * len(source.around) * source.centre[0].size for source in self.sources)
        return [rows[start:stop] for start, stop in spans(len(rows), width * each)]

    def recalled(self, everywhere: Memory | None) -> Memory:
        """A memory that was kept for every site, cut down to those in use here; or an empty one."""
        memory = everywhere.copy() if everywhere else Memory()
        for source in self.sources:
            if (name := f"near {source.source.name}") in memory.held:
                time, last, state = memory.held[name]
                memory.held[name] = (time, last[source.used], state[:, source.used])
        return memory

    def filtered(self, frames: Frames) -> list[Filtered]:
        return [
            source.filtered(frames, self.inputs.step * self.inputs.memory_steps) for source in self.sources
        ]

    def rows(self, frames: Frames, filtered: list[Filtered], frame: Ints, share: Floats, place: Ints) -> Rows:
        shape, target = np.broadcast_shapes(frame.shape, place.shape), self.inputs.target

        def at_rows(name: str, values: Floats) -> Floats:
            corners = self.corners[name]
            return gather(
                values, frame, share, *(_of_places(x, place) for x in (corners.site, corners.weight))
            )

        times = between(frames.times, frame, share)
        anomaly = np.zeros(shape) if target.static else at_rows(target.name, frames.anomalies[target.name])
        beyond = np.zeros(shape)
        for name, excess in frames.beyond.items():
            beyond = np.maximum(beyond, at_rows(name, excess) * (1 if name == target.name else 0.5))
        near: list[Floats] = [np.empty((0, *shape))]
        wide = near.copy()
        if self.near:
            covariates = np.moveaxis(_of_places(self.covariates, place), -1, 0)
            phases = np.moveaxis(self.inputs.phases(times), -1, 0)
            near += [covariates, phases]
            wide += [covariates[1:], phases] if self.wide else []
        for source, (channels, overall) in zip(self.sources, filtered, strict=True):
            own = source.stencil(channels, frame, share, place, slice(1))[:, 0]
            ring = source.stencil(channels[:1], frame, share, place, slice(1, 1 + source.ring))[0]
            ring -= own[0]
            both = [own, own - np.moveaxis(between(overall, frame, share), -1, 0)]
            if source.source.name != ECHO:  # as changes, memories are nearly independent of the value
                for values in both:
                    values[1:] -= values[0]
            near += [*both, ring]
            if self.wide:
                wide += [*source.stencil(channels, frame, share, place, slice(None)).swapaxes(0, 1)]
        return Rows(times, frame, share, place, anomaly, beyond, _joined(near, shape), _joined(wide, shape))


def corners_of(inputs: Inputs, places: Sites) -> dict[str, Corners]:
    """The places as weighted means of each source's sites."""
    corners: dict[str, Corners] = {}
    for source in inputs.sources:
        twin = next(s for s in inputs.sources if _alike(s, source))
        corners[source.name] = corners.get(twin.name) or Corners.of(source.sites, source.wet, places)
    return corners


def near_labels(inputs: Inputs) -> list[list[str]]:
    """What each column of `Rows.near` is, for penalties that related columns share."""
    labels = [["static"]] * len(inputs.statics) + [["phase"]] * (2 * len(inputs.cycles))
    for source, offsets in zip(inputs.moving, inputs.offsets, strict=True):
        own = ["echo"] if source.name == ECHO else [f"~{source.name}"]
        for kind in ("value", "contrast"):
            labels += [[kind, *own]]
            labels += [
                [kind, *own] if source.name == ECHO else ["memory", f"{kind} memory", f"~{steps}", *own]
                for steps in inputs.memory_steps
            ]
        labels += [["slope", *own]] * _ring(offsets)
    return labels


def _ring(offsets: list[tuple[int, int]]) -> int:
    return sum(abs(cells) == 1 for _, cells in offsets)


def _alike(first: FieldSummary, second: FieldSummary) -> bool:
    return first.sites.positions is second.sites.positions and np.array_equal(first.wet, second.wet)


def _of_places(values: np.ndarray, place: Ints) -> np.ndarray:
    return values[None, place[0, 0] : place[0, -1] + 1] if place.ndim == 2 else values[place]


def _joined(parts: list[Floats], shape: tuple[int, ...]) -> Floats:
    """Parts of (column, ...) to (..., column). Only a list is laid out row by row, since it is cut by rows."""
    whole: Any = np.concatenate(
        [np.broadcast_to(part, (len(part), *shape)) for part in parts], dtype=np.float32
    )
    return np.ascontiguousarray(whole.T) if len(shape) == 1 else np.moveaxis(whole, 0, -1)
