"""Where values live: a grid, a mesh or a list of stations."""

from functools import cached_property

import numpy as np

from dynamend.arrays import Floats
from dynamend.storable import storable

EARTH_RADIUS_KM = 6371.0


@storable
class Sites:
    """Positions as (site, axis).

    `axes` is ("lon", "lat") in degrees, with or without a vertical "z", or some of ("x", "y", "z") in that
    order, or empty for a plain time series and for stations known only by name.

    A grid has a `shape`, one dimension per axis, and lists its sites in C order. In a rectilinear grid
    dimension k follows axis k and ascends, also across the date line (170 to 190).
    """

    axes: tuple[str, ...]
    positions: Floats
    shape: tuple[int, ...] = ()
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def spherical(self) -> bool:
        return self.axes[:2] == ("lon", "lat")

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
