"""The estimates for one run: by blocks of frames, as Dask arrays, or at points."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Scale
from dynamend.core.frames import bracket
from dynamend.core.interpolation import interpolation
from dynamend.core.intervals import SUFFIXES, UNBOUNDED
from dynamend.core.matching import sample
from dynamend.core.observations import Points
from dynamend.core.odds import NO_ODDS, Odds
from dynamend.correction.application import Application
from dynamend.correction.blend import Blend
from dynamend.correction.constraints import Clip, Conserve, Order, Shift
from dynamend.correction.features.excursions import Excursions
from dynamend.correction.imposed import KeepWalls
from dynamend.correction.limits import Limits
from dynamend.correction.odds import Describe, OrderOdds
from dynamend.correction.pipeline import Block, Pipeline, Stage, States, in_chunks
from dynamend.correction.target import AtPoints, OnSites, Target
from dynamend.predictive.copula import Copula, Scores, coordinates_of
from dynamend.progress import log

type Columns = dict[str, Floats]


@dataclass(frozen=True)
class Estimates:
    """Variables that a limit ties together go through one pipeline. A `quiet` one gives no warnings.

    Named columns are in the units of the fit, or with `as_stored` in those of the simulation's file. The `odds`
    add columns, of which draws need the `copulas` and the `seed`.
    """

    applications: Mapping[str, Application]
    limits: Limits = field(default_factory=Limits)
    quiet: bool = False
    as_stored: bool = False
    odds: Odds = NO_ODDS
    copulas: Mapping[str, Copula] = field(default_factory=dict)
    seed: int = 0

    def blocks(self) -> dict[str, Iterator[tuple[int, int, Columns]]]:
        """For each variable, (start, stop, columns as (time, site)) at the run's own frames and sites."""
        found = {}
        for names in self.limits.groups(self.applications):
            for name, blocks in zip(names, _shared(self._on_sites(names), len(names)), strict=True):
                found[name] = self._own_part(name, blocks)
        return {name: found[name] for name in self.applications}

    def lazy(self) -> dict[str, dict[str, Any]]:
        """Each variable's columns as Dask arrays (time, site)."""
        found: dict[str, dict[str, Any]] = {}
        for names in self.limits.groups(self.applications):
            lead = self.applications[names[0]]
            make = partial(self._site_pipeline, names)
            shape = (sum(len(self._suffixes(name)) for name in names), len(lead.places))
            arrays = in_chunks(make, partial(self._stacked, names), lead.first, len(lead.times), shape)
            for name in names:
                found[name], arrays = (
                    self._named(name, self._present(name, arrays)),
                    arrays[len(self._suffixes(name)) :],
                )
        return {name: found[name] for name in self.applications}

    def frames(self, name: str, frames: Ints) -> Floats:
        """(column, frame, site) at some frames, which ascend, and at all sites of the fit."""
        (names,) = (group for group in self.limits.groups(self.applications) if name in group)
        return np.concatenate([block.columns[name] for block in self._on_sites(names, frames)], axis=1)

    def at(self, points: Mapping[str, Points], simulated: Mapping[str, Floats] | None = None) -> Columns:
        """One value for each point; NaN where the simulation has none. `simulated` spares reading those."""
        found: Columns = {}
        for names in self.limits.groups(self.applications):
            if asked := [name for name in names if name in points]:
                given = simulated or {
                    name: sample(self.applications[name].field, points[asked[0]]) for name in names
                }
                found |= self._at_points(names, points[asked[0]], {name: given[name] for name in names})
        return found

    def _at_points(self, names: Sequence[str], points: Points, simulated: Columns) -> Columns:
        known = np.flatnonzero(np.isfinite(np.array([*simulated.values()])).any(axis=0))
        columns = {name: np.full((len(self._suffixes(name)), len(points)), np.nan) for name in names}
        if len(known) < len(points) and not self.quiet:
            log.warning(
                "%s: %d of %d points are on land or outside the simulation, and are left empty.",
                ", ".join(names),
                len(points) - len(known),
                len(points),
            )
        if len(known):
            values = {name: each[known] for name, each in simulated.items()}
            target = AtPoints.of(self.applications[names[0]].field, points.take(known), values)
            for block in self._reported(names, self._pipeline(names, target).run()):
                for name in names:
                    columns[name][:, known[block.request.wanted]] = block.columns[name]
        return {key: v for name, own in columns.items() for key, v in self._named(name, own).items()}

    def _pipeline(self, names: Sequence[str], target: Target) -> Pipeline:
        readers: list[Stage] = []
        stages: list[Stage] = []
        for name in names:
            own_readers, own_stages = self.applications[name].stages(target, bool(self.odds))
            readers, stages = readers + own_readers, stages + own_stages
        for name in (name for name in names if name in self.limits.walls):
            shares = self.limits.walls[name].at(self.applications[name].fields, name, target.places)
            stages.append(KeepWalls(name, shares))
        pairs = [pair for pair in self.limits.ordered if pair[0] in names]
        stages += [Order(*pair) for pair in pairs] * len(pairs)  # as a bubble sort
        laws = [law for law in self.limits.conserved if law.names[0] in names]
        if isinstance(target, OnSites):
            stages += [Conserve(law.names, law.projection(target.places)) for law in laws]
        elif laws:
            stages += [Shift(name, shifts) for name, shifts in self._shifts(names, target.points).items()]
        stages += [Clip(name, *ends) for name in names if (ends := self.limits.range_of(name))]
        if self.odds:
            stages += [self._describe(name, target) for name in names]
            stages += [OrderOdds(*pair, len(self.odds.quantiles), self.odds.samples) for pair in pairs] * len(
                pairs
            )
        columns = max(len(self._suffixes(name)) for name in names) + 2 * self.odds.samples
        values = len(target.places) if isinstance(target, OnSites) else 0
        width = max(columns * values, *(self.applications[n].width for n in names))
        return Pipeline(target, width, readers, stages)

    def _describe(self, name: str, target: Target) -> Describe:
        application, scores = self.applications[name], None
        stored = application.field.stored.inverse if self.as_stored else Scale()
        if self.odds.samples:
            scores = Scores(self.copulas[name], coordinates_of(target.places), self.seed, self.odds.samples)
        bounds = self.limits.range_of(name) or UNBOUNDED
        if not isinstance(application.correction, Blend):
            low, high = application.correction.bounds
            bounds = max(low, bounds[0]), min(high, bounds[1])
        thresholds = [stored(value) for value in self.odds.thresholds(name)]
        return Describe(name, self.odds.quantiles, thresholds, scores, bounds)

    def _suffixes(self, name: str) -> list[str]:
        return [*SUFFIXES, *self.odds.suffixes(name)]

    def _site_pipeline(self, names: Sequence[str], frames: Ints | None = None) -> Pipeline:
        lead = self.applications[names[0]]
        frames = np.arange(lead.first, len(lead.times)) if frames is None else frames
        return self._pipeline(names, lead.on_sites(frames))

    def _on_sites(self, names: Sequence[str], frames: Ints | None = None) -> Iterator[Block]:
        yield from self._reported(names, self._site_pipeline(names, frames).run())

    def _reported(self, names: Sequence[str], run: Iterable[tuple[States, Block]]) -> Iterator[Block]:
        """The blocks that hold estimates, and then the warnings."""
        excursions = dict.fromkeys(names, Excursions())
        for _, block in run:
            excursions |= {name: excursions[name] + found for name, found in block.excursions.items()}
            if block.asked:
                yield block
        for name in () if self.quiet else names:
            excursions[name].report(self.applications[name].field)

    def _stacked(self, names: Sequence[str], run: Iterable[tuple[States, Block]]) -> Iterator[Floats]:
        return (
            np.concatenate([block.columns[name] for name in names]) for block in self._reported(names, run)
        )

    def _shifts(self, names: Sequence[str], points: Points) -> Columns:
        """What conserving does to the grid, interpolated."""
        lead = self.applications[names[0]]
        before, share, _ = bracket(lead.times, points.times)
        operator, shifts = interpolation(lead.field.sites, points.places), dict[str, Floats]()
        for _, block in self._site_pipeline(names, np.unique(np.r_[before, before + (share > 0)])).run():
            for name, grid in block.shifts.items():
                total = shifts.setdefault(name, np.zeros(len(points)))
                for frame, weight in ((before, 1 - share), (before + 1, share)):
                    rows = np.flatnonzero(np.isin(frame, block.request.wanted) & (weight > 0))
                    found = operator.at(
                        grid, np.searchsorted(block.request.wanted, frame[rows]), points.place[rows]
                    )
                    total[rows] += weight[rows] * np.nan_to_num(found)
        return shifts

    def _own_part(self, name: str, blocks: Iterable[Block]) -> Iterator[tuple[int, int, Columns]]:
        for block in blocks:
            start, last = block.request.wanted[[0, -1]] - self.applications[name].first
            yield int(start), int(last) + 1, self._named(name, self._present(name, block.columns[name]))

    def _present(self, name: str, columns: Any) -> Any:
        present = self.applications[name].present
        return columns if present is None or self.applications[name].regridding else columns[..., present]

    def _named(self, name: str, columns: Any) -> dict[str, Any]:
        stored = self.applications[name].field.stored if self.as_stored else Scale()
        return {
            name + suffix: stored.of_column(columns[k], suffix)
            for k, suffix in enumerate(self._suffixes(name))
        }


def _shared(blocks: Iterator[Block], count: int) -> list[Iterator[Block]]:
    """As `itertools.tee`, which would keep some fifty blocks alive after their use."""
    queues = [deque[Block]() for _ in range(count)]

    def pulled() -> bool:
        if (block := next(blocks, None)) is not None:
            for queue in queues:
                queue.append(block)
        return block is not None

    def own(queue: deque[Block]) -> Iterator[Block]:
        while queue or pulled():
            yield queue.popleft()

    return [own(queue) for queue in queues]
