"""A file's cells, in the order and along the axes of the sites that were found in it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from dynamend.arrays import Floats, Ints
from dynamend.core.mesh import Mesh
from dynamend.core.sites import Boundary, Sites
from dynamend.io.geometry import Placement, placement_of
from dynamend.io.interpret.coordinates import Space


def with_connectivity(data: xr.Dataset, space: Space) -> Sites:
    """The sites of a variable that has one value for each cell or node of a mesh know its cells."""
    for name in space.roles.values() if len(space.dims) == 1 else ():
        if name in data.variables and (placement := placement_of(data.variables[name])):
            order = np.arange(len(space.sites)) if space.order is None else space.order
            return replace(space.sites, connectivity=FileMesh(placement, order, space.sites))
    return space.sites


@dataclass(frozen=True, eq=False)
class FileMesh:
    """Site k is the file's cell or node `order[k]`."""

    placement: Placement
    order: Ints
    sites: Sites

    @cached_property
    def mesh(self) -> Mesh | None:
        if (faces := self.placement.geometry.faces(self.sites.spherical)) is None:
            return None
        mesh = (faces.of_nodes if self.placement.on_nodes else faces.of_cells)(self._axes)
        if len(mesh.sizes) != len(self.order):
            return None
        mesh = mesh.reordered(self.order)
        areas = _east_and_north(mesh) if self.sites.spherical else mesh.areas[:, self._axes]
        return replace(mesh, positions=self.sites.positions, areas=areas)

    @cached_property
    def boundary(self) -> Boundary | None:
        found = None if self.placement.on_nodes else self.placement.geometry.boundary()
        return found and found._replace(positions=found.positions[:, self._axes])

    @property
    def _axes(self) -> list[int]:
        return [0, 1, 2] if self.sites.spherical else ["xyz".index(axis) for axis in self.sites.axes]


def _east_and_north(mesh: Mesh) -> Floats:
    """The faces' vectors on a sphere round the origin, in the directions that hold at each face."""
    up = mesh.positions[mesh.links].sum(axis=1)
    east = np.cross([0, 0, 1], up)
    ways = np.stack([east, np.cross(up, east)], axis=1)
    return np.matvec(ways / np.linalg.norm(ways, axis=-1, keepdims=True).clip(1e-300), mesh.areas)
