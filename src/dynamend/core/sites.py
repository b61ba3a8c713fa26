"""Where values live: a grid, a mesh or a list of stations."""

from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.mesh import Mesh
from dynamend.store.schema import UNSTORED, storable

if TYPE_CHECKING:
    from scipy.spatial import KDTree

EARTH_RADIUS_KM = 6371.0


class Boundary(NamedTuple):
    """Points of a mesh's boundary that are no sites, and each variable's value there at the last time.

    With `walls`, the file says that they all lie on walls.
    """

    positions: Floats
    values: dict[str, Floats]
    walls: bool = False


class Connectivity(Protocol):
    """What a file says of the cells round some sites. It is worked out only when asked for."""

    @property
    def mesh(self) -> Mesh | None: ...

    @property
    def boundary(self) -> Boundary | None: ...


@storable("sites")
class Sites:
    """Positions as (site, axis).

    `axes` is ("lon", "lat") in degrees, with or without a vertical "z", or some of ("x", "y", "z") in that
    order, or empty for a plain time series and for stations known only by name.

    A grid has a `shape`, one dimension per axis, and lists its sites in C order. In a rectilinear grid
    dimension k follows axis k and ascends, also across the date line (170 to 190). `periods` is empty, or
    gives for each plain axis the length after which it wraps (0 if it does not). Stations may state their
    `altitude` in metres, which is no axis but a predictor.
    """

    axes: tuple[str, ...]
    positions: Floats
    shape: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    periods: tuple[float, ...] = ()
    altitude: Floats | None = None
    connectivity: Connectivity | None = field(default=None, metadata=UNSTORED)

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, chosen: Ints | Bools | slice) -> Sites:
        names = tuple(np.array(self.names, dtype=object)[chosen]) if self.names else ()
        altitude = None if self.altitude is None else self.altitude[chosen]
        return Sites(self.axes, self.positions[chosen], (), names, self.periods, altitude)

    def at(self, positions: Floats) -> Sites:
        """Other positions in the same space."""
        return Sites(self.axes, positions, periods=self.periods)

    @property
    def spherical(self) -> bool:
        return self.axes[:2] == ("lon", "lat")

    @property
    def mesh(self) -> Mesh | None:
        return self.connectivity.mesh if self.connectivity else None

    @cached_property
    def lines(self) -> tuple[Floats, ...]:
        """The coordinates along each axis of a rectilinear grid; empty for any other sites."""
        if not self.shape:
            return ()
        lines = []
        for axis, size in enumerate(self.shape):
            along = np.moveaxis(self.positions[:, axis].reshape(self.shape), axis, 0).reshape(size, -1)
            if (along != along[:, :1]).any():
                return ()
            lines.append(along[:, 0])
        return tuple(lines)

    @cached_property
    def columns(self) -> tuple[Sites, Ints] | None:
        """If sites are stacked in z: their plan, and (column, level) sites from below, padded with -1."""
        if self.axes[-1:] != ("z",) or not (len(self.axes) > 1 or self.names):
            return None
        station = np.unique(self.names, return_inverse=True)[1] if self.names else np.zeros(len(self))
        keys = np.column_stack([self.positions[:, :-1], station])
        order = np.lexsort((self.positions[:, -1], *keys.T[::-1]))
        flat = self.positions[order, :-1]
        firsts = np.flatnonzero(np.r_[True, np.diff(keys[order], axis=0).any(axis=1)])
        counts = np.diff(firsts, append=len(order))
        if len(order) < 2 * len(firsts) or len(firsts) * counts.max() > 50 * len(order):
            return None
        levels = np.full((len(firsts), counts.max()), -1)
        levels[np.arange(counts.max()) < counts[:, None]] = order
        shape = tuple(len(np.unique(along)) for along in flat[firsts].T)
        names = tuple(self.names[site] for site in order[firsts]) if self.names else ()
        return Sites(
            self.axes[:-1], flat[firsts], shape if np.prod(shape) == len(firsts) else (), names
        ), levels

    @cached_property
    def embedded(self) -> Floats:
        """Coordinates in which distance is Euclidean: chords in km on the sphere, circles where axes wrap."""
        parts: list[Floats] = [np.empty((len(self), 0))]
        if self.spherical:
            lon, lat = np.radians(self.positions[:, :2].T)
            parts.append(
                EARTH_RADIUS_KM * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
            )
        for axis in range(2 * self.spherical, len(self.axes)):
            along = self.positions[:, axis]
            if self.periods and (radius := self.periods[axis] / (2 * np.pi)):
                parts.append(radius * np.c_[np.cos(along / radius), np.sin(along / radius)])
            else:
                parts.append(along[:, None])
        return np.hstack(parts)

    @cached_property
    def tree(self) -> KDTree:
        from scipy.spatial import KDTree

        return KDTree(self.embedded)

    def offsets(self, origins: Floats, targets: Floats) -> Floats:
        """Vectors between positions along this space's axes: km east and north on the sphere."""
        vectors = targets - origins
        if self.spherical:
            vectors[..., 0] = ((vectors[..., 0] + 180) % 360 - 180) * np.cos(np.radians(origins[..., 1]))
            vectors[..., :2] *= np.radians(EARTH_RADIUS_KM)
        for axis, period in enumerate(self.periods):
            if period:
                vectors[..., axis] = (vectors[..., axis] + period / 2) % period - period / 2
        return vectors
