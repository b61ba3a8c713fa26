"""Holding a run's estimates to its limits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import tee
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import bracket
from dynamend.core.interpolation import interpolation
from dynamend.core.intervals import UNBOUNDED
from dynamend.core.observations import Points
from dynamend.correction.conservation import Divergence, Integral
from dynamend.correction.limits import Limits

type Block = tuple[int, int, dict[str, Floats]]

_MOVED = ("", "_lower", "_upper")


def limited(runs: Mapping[str, Any], limits: Limits | None) -> dict[str, Any]:
    """The runs, of which those that have limits are wrapped."""
    if limits is None:
        return dict(runs)
    joints = [_Joint(law, [runs[name] for name in law.names]) for law in limits.conserved]
    joint = {name: each for each in joints for name in each.law.names}
    return dict(runs) | {
        name: LimitedRun(runs[name], limits.bounds.get(name, UNBOUNDED), joint.get(name))
        for name in (*limits.bounds, *joint)
    }


@dataclass
class LimitedRun:
    """Has the interface of the `free` run. An interval moves with its estimate, and is cut at the bounds."""

    free: Any
    bounds: tuple[float, float]
    joint: _Joint | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "free"), name)

    def blocks(self, frames: Ints | None = None) -> Iterator[Block]:
        parts = self.joint.blocks(self.field.name, frames) if self.joint else self.free.blocks(frames)
        return ((start, stop, self._held(columns)) for start, stop, columns in parts)

    def at(self, points: Points) -> dict[str, Floats]:
        columns = self.free.at(points)
        if self.joint:
            columns["shift"] = self._shifts(self.joint, points)
        return self._held(columns)

    def _shifts(self, joint: _Joint, points: Points) -> Floats:
        """What conserving does to the grid, interpolated."""
        before, share, covered = bracket(self.times, points.times)
        operator, shifts = interpolation(self.field.sites, points.places), np.zeros(len(points))
        rows = np.flatnonzero(covered)
        rows = rows[np.argsort(before[rows], kind="stable")]
        ordered = before[rows]
        for start, stop, columns in joint.blocks(self.field.name, None):
            grid = _on_all_sites(columns["shift"], self.free)
            for later, weight in enumerate((1 - share, share)):
                some = rows[slice(*np.searchsorted(ordered, [start - later, stop - later]))]
                found = operator.at(grid, before[some] + later - start, points.place[some])
                shifts[some] += weight[some] * np.nan_to_num(found)
        return shifts

    def _held(self, columns: dict[str, Floats]) -> dict[str, Floats]:
        name, shift, (low, high) = self.field.name, columns.pop("shift", 0), self.bounds
        if self.joint and isinstance(self.joint.law, Integral):
            low = self.joint.law.low
        return columns | {name + end: (columns[name + end] + shift).clip(low, high) for end in _MOVED}


@dataclass
class _Joint:
    """The runs that one law ties together. Read side by side, they share one pass."""

    law: Integral | Divergence
    runs: list[Any]
    _waiting: dict[str, Iterator[list[Block]]] = field(default_factory=dict)

    def blocks(self, name: str, frames: Ints | None) -> Iterator[Block]:
        """With the "shift" that the law asks for."""
        names = self.law.names
        if frames is None and name not in self._waiting:
            self._waiting = dict(zip(names, tee(self._all(None), len(names)), strict=True))
        passing = self._waiting.pop(name) if frames is None else self._all(frames)
        return (parts[names.index(name)] for parts in passing)

    def _all(self, frames: Ints | None) -> Iterator[list[Block]]:
        project = self.law.projection(self.runs[0].field.sites)
        for start, stop, parts in _in_step([run.blocks(frames) for run in self.runs]):
            pairs = list(zip(self.runs, parts, strict=True))
            values, std = (
                np.array([_on_all_sites(part[run.field.name + end], run) for run, part in pairs])
                for end in ("", "_std")
            )
            shifts = (
                project(np.array([run.field.read(start, stop) for run in self.runs]), values, std) - values
            )
            yield [
                (start, stop, part | {"shift": shift if run.present is None else shift[:, run.present]})
                for (run, part), shift in zip(pairs, shifts, strict=True)
            ]


def _in_step(streams: list[Iterator[Block]]) -> Iterator[tuple[int, int, list[dict[str, Floats]]]]:
    """Streams of the same frames, cut at the same places."""
    heads = [next(stream, None) for stream in streams]
    while blocks := [head for head in heads if head]:
        start, stop = blocks[0][0], min(end for _, end, _ in blocks)
        yield (
            start,
            stop,
            [{key: v[: stop - start] for key, v in columns.items()} for _, _, columns in blocks],
        )
        heads = [
            (stop, end, {key: v[stop - start :] for key, v in columns.items()})
            if end > stop
            else next(s, None)
            for (_, end, columns), s in zip(blocks, streams, strict=True)
        ]


def _on_all_sites(values: Floats, run: Any) -> Floats:
    if run.present is None:
        return values
    whole = np.full((len(values), len(run.field.sites)), np.nan)
    whole[:, run.present] = values
    return whole
