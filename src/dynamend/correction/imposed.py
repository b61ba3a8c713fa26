"""Keeping the values that a solver imposes on walls: the correction and its spread taper to zero towards them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.interpolation import interpolation
from dynamend.core.matching import Matches
from dynamend.core.sites import Sites
from dynamend.core.transforms import Transform
from dynamend.core.walls import FIXED, LID, NO_SLIP, UNIFORM, Wall, find_walls
from dynamend.correction.pipeline import Block
from dynamend.predictive.quantiles import Predictive
from dynamend.progress import log
from dynamend.store.schema import storable

# In layer thicknesses, how near a reading must be to contradict a wall. The surer the wall, the nearer.
_REACH = {NO_SLIP: 0.25, LID: 0.5, FIXED: 0.5, UNIFORM: np.inf}
_NEGLIGIBLE = 1 / 3  # of the error further out: so much on a wall may be noise


@storable("wall taper")
class WallTaper:
    """The `shares` of the correction that are applied at the fit's `sites`.

    For each kind of wall that is kept, `widths` has the taper's width over the thickness of the simulation's layer.
    """

    sites: Sites
    shares: Floats
    widths: dict[str, float]

    def at(self, fields: Mapping[str, Field], name: str, places: Sites) -> Floats:
        """The walls of a run on another mesh are found anew."""
        sites, shares = fields[name].sites, self.shares
        if not np.array_equal(sites.positions, self.sites.positions):
            walls = [wall for wall in find_walls(fields, name) if wall.kind in self.widths]
            shares = _shares(sites, walls, [self.widths[wall.kind] for wall in walls])
        if np.array_equal(places.positions, sites.positions):
            return shares
        return np.nan_to_num(interpolation(sites, places, clamp=True)(shares[None])[0], nan=1)


def fit_wall_taper(
    field: Field, walls: Sequence[Wall], matches: Matches, changes: Floats
) -> WallTaper | None:
    """`changes` (frame, site) are what the correction does to the field when it knows of no wall."""
    to_readings = interpolation(field.sites, matches.points.places, clamp=True)
    errors, kept, widths = matches.observed - matches.simulated, [], []
    for wall in walls:
        distance = to_readings(wall.distance[None])[0][matches.points.place] / wall.thickness
        left = _left_on(wall, changes)
        if left > _NEGLIGIBLE and _stay_level(distance, errors, _REACH[wall.kind]):
            log.info("%s: the observations contradict a %s, so it is corrected too", field.name, wall.kind)
            continue
        log.info("%s: keeping a %s", field.name, wall.kind)
        kept.append(wall)
        widths.append(left)  # a correction that vanishes by itself stays as it is
    by_kind = {wall.kind: width for wall, width in zip(kept, widths, strict=True)}
    return WallTaper(field.sites, _shares(field.sites, kept, widths), by_kind) if kept else None


def _stay_level(distance: Floats, errors: Floats, reach: float) -> bool:
    """Whether errors do not fall towards the wall, as they must if its value is right.

    Of the n readings in its layer, the nearest √n are compared with those further out. They should be smaller by
    the ratio of the distances, or by its root where the error levels off early.
    """
    inside = np.count_nonzero(distance <= 1) or len(distance)
    edge = min(np.sort(distance)[round(np.sqrt(inside)) - 1], reach)
    near, further = distance <= edge, distance > edge
    if not (near.any() and further.any()):
        return bool(near.any())
    if (around := further & (distance <= 2)).any():
        further = around
    expected = np.sqrt(_rms(distance[near]) / _rms(distance[further]))
    return bool(_rms(errors[near]) > (_NEGLIGIBLE + (1 - _NEGLIGIBLE) * expected) * _rms(errors[further]))


def _left_on(wall: Wall, changes: Floats) -> float:
    """The size of the correction on the wall, as a share of its largest size across the layer."""
    levels = wall.thickness * np.array([0.25, 0.5, 1])
    rows = (np.argsort(np.abs(wall.distance - level))[: len(wall.nearest)] for level in levels)
    return min(_rms(changes[:, wall.nearest]) / (max(_rms(changes[:, row]) for row in rows) or np.inf), 1.0)


def _shares(sites: Sites, walls: Sequence[Wall], widths: Sequence[float]) -> Floats:
    """The product of s (2 - s) over the walls, where s = min(distance / width, 1)."""
    shares = np.ones(len(sites))
    for wall, width in zip(walls, widths, strict=True):
        along = np.minimum(wall.distance / max(width * wall.thickness, 1e-300), 1)
        shares *= along * (2 - along)
    return shares


def _rms(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(np.sqrt(known @ known / max(len(known), 1)))


@dataclass(frozen=True)
class KeepWalls:
    """The stage that draws an estimate and its interval towards the simulation, by `shares` at the target's places."""

    name: str
    shares: Floats
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        place, simulated = block.request.place, block.simulated[self.name]
        share = self.shares if place is None else self.shares[place]
        columns = share * block.columns[self.name]
        columns[np.arange(len(columns)) != 1] += (1 - share) * simulated  # all but the standard deviation
        if odds := block.predictive.get(self.name):
            block = block.noting(self.name, predictive=_Tapered(odds, simulated, share))
        return state, block.noting(self.name, columns=columns)


@dataclass(frozen=True)
class _Tapered:
    """The distribution of simulated + share · (y - simulated), where y has the `whole` one."""

    whole: Predictive
    simulated: Floats
    share: Floats

    @property
    def transform(self) -> Transform:
        return self.whole.transform

    def at(self, score: Floats | float) -> Floats:
        return self.share * self.whole.at(score) + (1 - self.share) * self.simulated

    def quantile(self, level: float) -> Floats:
        return self.share * self.whole.quantile(level) + (1 - self.share) * self.simulated

    def exceedance(self, value: Floats) -> Floats:
        free = self.share > 0
        stretched = (value - (1 - self.share) * self.simulated) / np.where(free, self.share, 1)
        return np.where(free, self.whole.exceedance(stretched), np.heaviside(self.simulated - value, 0))
