"""Finding the walls on which a solver imposes a variable's value, from what its output shows."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import at_frames, sample_frames
from dynamend.core.rim import on_rim
from dynamend.core.velocity import velocity_of

NO_SLIP, LID, FIXED, UNIFORM = "no-slip wall", "moving wall", "fixed value on a wall", "fixed boundary value"

_FEWEST = 9  # points of a wall: symmetry alone makes up to eight alike
_LEAST_SHARE = 0.05  # of the boundary, for any value but rest: a line across an extruded mesh is uniform too
_MOST = 0.9
_VANISHES = 0.25  # of a variable's median size, beside the wall that a distance marks
_DISTANCE_NAME = r"(y|d|dist|distance(to)?)?wall(dist|distance)?|walld"


@dataclass(frozen=True)
class Wall:
    """The `distance` to it from each site. At its slope there, the simulation takes `thickness` to reach its usual
    departure from the wall's value. `nearest` are the sites on it, or else beside it.
    """

    kind: str
    distance: Floats
    thickness: float
    nearest: Ints


def find_walls(fields: Mapping[str, Field], name: str) -> list[Wall]:
    """Of a field in a plane or a volume. The other `fields` may hold a velocity or a wall distance."""
    field, sites = fields[name], fields[name].sites
    if field.circular or sites.spherical or not sites.axes or len(sites) < _FEWEST:
        return []
    beside = {
        key: other
        for key, other in fields.items()
        if other.sites is sites or np.array_equal(other.sites.positions, sites.positions)
    }
    search = _Search(beside, name)
    return list(search.walls()) or list(search.at_distance())


class _Search:
    """Walls are sought among `points`: the boundary that the file has beside its cells, or else the sites."""

    def __init__(self, fields: Mapping[str, Field], name: str) -> None:
        self.fields, self.name, self.sites = fields, name, fields[name].sites
        count = _frame_count(fields[name])
        moving = [key for key, field in fields.items() if _frame_count(field) == count]
        flows = (velocity_of(key, moving) for key in (name, *moving))
        self.flow = next((flow for flow in flows if len(flow) > 1), {})
        self.own = list(self.flow.values()) if name in self.flow.values() else [name]
        boundary = self.sites.connectivity and self.sites.connectivity.boundary
        self.boundary = (
            boundary if boundary and {name, *self.flow.values()} <= boundary.values.keys() else None
        )
        self.points = self.boundary.positions if self.boundary else self.sites.positions
        self.frames = (
            sample_frames(fields[name]) if count > 1 and not self.boundary else np.array([count - 1])
        )
        self._inside: dict[str, Floats] = {}

    def inside(self, names: list[str]) -> Floats:
        """(variable, frame, site)."""
        for name in set(names) - self._inside.keys():
            self._inside[name] = at_frames(self.fields[name], self.frames)
        return np.array([self._inside[name] for name in names])

    def at_points(self, names: list[str]) -> Floats:
        if not self.boundary:
            return self.inside(names)
        return np.array(
            [self.fields[name].stored.inverse(self.boundary.values[name])[None] for name in names]
        )

    def walls(self) -> Iterator[Wall]:
        solid = np.full(len(self.points), bool(self.boundary and self.boundary.walls))
        free = np.ones(len(self.points), bool)
        for kind, group in self._solid():
            solid[group] = True
            if len(self.own) > 1 and (wall := self._wall(kind, group, self.own)):
                free[group] = False
                yield wall
        for group in self._alike([self.name], solid & free, everywhere=False):
            free[group] = False
            if wall := self._wall(FIXED, group, [self.name]):
                yield wall
        for group in self._alike([self.name], free & ~solid):
            if (wall := self._wall(UNIFORM, group, [self.name])) and self._stands_out(group, wall):
                yield wall

    def _solid(self) -> Iterator[tuple[str, Ints]]:
        """Where the fluid is at rest for good, and then where the boundary slides along itself."""
        if not self.flow:
            return
        velocity = self.at_points(names := list(self.flow.values()))
        still = (velocity == 0).all(axis=0)
        rest = still.all(axis=0)
        found = rest.sum() >= self._fewest and (self.boundary or self._is_solid(rest, still))
        if found:
            yield NO_SLIP, np.flatnonzero(rest)
        for group in self._alike(names, ~rest) if found or (self.boundary and self.boundary.walls) else ():
            if self._slides(group, velocity):
                yield LID, group

    def _is_solid(self, rest: Bools, still: Bools) -> bool:
        """Whether the sites at `rest` lie on the boundary or form bodies, as calm stations do not.

        Nor is the fluid ahead of a front a body, since what is `still` (frame, site) changes.
        """
        solid, sites = self._rim(rest), self.sites
        steady = rest.sum() >= max(_FEWEST, _MOST * still.sum(axis=1)[~still.all(axis=1)].max(initial=0))
        if steady and (sites.connectivity or (sites.shape and not sites.names)):
            solid[rest] |= rest[sites.tree.query(sites.embedded[rest], [2, 3, 4, 5])[1]].any(axis=1)
        return bool(rest.mean() < 0.5 and solid.sum() >= _MOST * rest.sum())

    def _slides(self, group: Ints, velocity: Floats) -> bool:
        """A uniform inlet does not."""
        centred = self.points[group] - self.points[group].mean(axis=0)
        normal = dict(zip(self.sites.axes, np.linalg.eigh(centred.T @ centred)[1][:, 0], strict=True))
        own = velocity[..., group[0]]
        across = np.array([normal.get(axis, 0.0) for axis in self.flow]) @ own
        return bool(np.linalg.norm(across) < (1 - _MOST) * np.linalg.norm(own))

    def _alike(self, names: list[str], among: Bools, everywhere: bool = True) -> list[Ints]:
        """Groups of points that have exactly the same values in every frame.

        With `everywhere`, a group counts only if the value is nearly absent inside the domain, as dry weather is not.
        """
        values = self.at_points(names).reshape(-1, len(self.points))
        keys = (values * np.random.default_rng(0).uniform(1, 2, (len(values), 1))).sum(axis=0)
        among = among & np.isfinite(keys)
        _, group, counts = np.unique(np.where(among, keys, np.nan), return_inverse=True, return_counts=True)
        large = among & (counts[group] >= max(self._fewest, _LEAST_SHARE * self._boundary_size))
        rim = self._rim(large) if everywhere and large.any() else large
        chosen = np.flatnonzero(np.bincount(group, rim) >= _MOST * counts)
        return [np.flatnonzero(rim & (group == number)) for number in chosen]

    def _stands_out(self, group: Ints, wall: Wall) -> bool:
        """Whether the value stays put while those beside it vary, as on a plain ramp they do not.

        It must also be rare off the wall, as zero is not for rain.
        """
        own, values = self.at_points([self.name])[0][:, group[0]], self.inside([self.name])[0]
        beside = values[:, _first(wall.distance, max(len(group) // 2, 1), self._wet)]
        shares = (values[:, (wall.distance > 0) & self._wet] == own[0]).mean(axis=1)
        return bool(np.ptp(own) == 0 < np.ptp(beside) and np.median(shares) < 1 - _MOST)

    def _wall(self, kind: str, group: Ints, names: list[str]) -> Wall | None:
        from scipy.spatial import KDTree

        distance = KDTree(self.points[group]).query(self.sites.positions)[0]
        count = len(group) if self.boundary else min(len(group), self._boundary_size)
        departure = self.inside(names) - self.at_points(names)[..., group[:1]]
        return self._layered(kind, distance, departure, count)

    def at_distance(self) -> Iterator[Wall]:
        """A field of distances marks a wall for the variables that vanish towards it."""
        for key, field in self.fields.items():
            if key == self.name or not re.fullmatch(_DISTANCE_NAME, re.sub(r"[\W_]", "", key.lower())):
                continue
            distance, values = field.read(0, 1)[0], self.inside(self.own)
            if not distance.min() >= 0 or len(np.unique(distance)) < _FEWEST:
                continue
            size, count = np.sqrt((values**2).sum(axis=(0, 1))), self._boundary_size // 2
            vanishes = np.median(size[_first(distance, count, self._wet)]) < _VANISHES * np.nanmedian(size)
            if vanishes and (wall := self._layered(NO_SLIP, distance, values, count)):
                yield wall

    def _layered(self, kind: str, distance: Floats, departure: Floats, count: int) -> Wall | None:
        """None if the simulation does not leave the wall's value within the domain, as with zero gradient."""
        square, first = (departure**2).sum(axis=0).mean(axis=0), _first(distance, count, self._wet)
        if not len(first) or not (slope := np.sqrt(np.mean(square[first] / distance[first] ** 2))) > 0:
            return None
        thickness = float(np.sqrt(np.nanmean(square[distance > 0])) / slope)
        if thickness > distance.max():
            return None
        on = np.flatnonzero(distance == 0)
        return Wall(kind, distance, thickness, on if len(on) else first)

    def _rim(self, asked: Bools) -> Bools:
        return asked if self.boundary else on_rim(self.sites, self._wet, asked)

    @cached_property
    def _wet(self) -> Bools:
        return np.isfinite(self.inside([self.name])[0]).all(axis=0)

    @property
    def _fewest(self) -> int:
        return _FEWEST if len(self.sites.axes) > 1 else 1

    @property
    def _boundary_size(self) -> int:
        """About how many points the boundary has, were the domain a cube."""
        axes = len(self.sites.axes)
        return len(self.points) if self.boundary else round(2 * axes * len(self.sites) ** (1 - 1 / axes))


def _frame_count(field: Field) -> int:
    return 1 if field.times is None else len(field.times)


def _first(distance: Floats, count: int, wet: Bools) -> Ints:
    """The first layer of sites off a wall."""
    off = np.flatnonzero((distance > 0) & wet)
    return off[np.argsort(distance[off], kind="stable")[:count]]
