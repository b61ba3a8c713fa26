"""The paper's inputs: k values along time and each axis, of every field and coordinate."""

from collections.abc import Mapping

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import components, on_times
from dynamend.core.sites import Sites
from dynamend.core.stencil import Corners, neighbours, stencil_offsets


def cube_sites(sites: Sites, wet: Bools, k: int) -> Ints:
    """(site, k^axes) neighbours. Stations too few to form a mesh have only themselves."""
    around: Ints = np.arange(len(sites), dtype=np.int32)[:, None]
    for axis in sorted({axis for axis, _ in stencil_offsets(sites, 100)}):
        offsets = [(axis, cells - k // 2) for cells in range(k)]
        around = neighbours(sites, wet, np.arange(len(sites)), offsets)[:, 1:][around].reshape(len(sites), -1)
    return around


class Channels:
    """The fields on the frames and sites of the first, followed by the position and the time."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        first = next(iter(fields.values()))
        self.sites, self.times = first.sites, np.asarray(first.times)
        self.parts = [on_times(part, self.times) for field in fields.values() for part in components(field)]
        self.corners = [
            Corners.of(part.sites, np.isfinite(part.read(0, 1)[0]) | (part.sites is self.sites), self.sites)
            for part in self.parts
        ]
        self.count = len(self.parts) + len(self.sites.axes) + 1
        self.width = max(self.count * len(self.sites), *(len(part.sites) for part in self.parts))

    def read(self, start: int, stop: int) -> Floats:
        """(time, site, channel)."""
        values = np.empty((stop - start, len(self.sites), self.count))
        for channel, (part, corners) in enumerate(zip(self.parts, self.corners, strict=True)):
            block = part.read(start, stop)
            values[..., channel] = block if part.sites is self.sites else corners(block.T).T
        values[..., len(self.parts) : -1] = self.sites.positions
        values[..., -1] = self.times[start:stop, None]
        return values
