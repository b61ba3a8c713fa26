"""The cells of a mesh, which go with a dataset in the encoding of a coordinate."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.mesh import Faces, edges_of
from dynamend.core.sites import Boundary, Sites
from dynamend.io.extras import needed

_KEY = "mesh_geometry"


class Geometry(Protocol):
    def faces(self, spherical: bool) -> Faces | None:
        """None if its cells have no area, or are of a kind that is not supported."""

    def boundary(self) -> Boundary | None:
        """With x, y and z as its positions."""

    def as_vtk(self) -> Any:
        """A new PyVista object, without the variables."""


class Placement(NamedTuple):
    """A coordinate's values lie on the nodes or in the cells of a `geometry`, while they are still `along`."""

    geometry: Geometry
    on_nodes: bool
    along: Floats


def note_geometry(data: Any, coordinate: str, geometry: Geometry, on_nodes: bool) -> None:
    variable = data.variables[coordinate]
    variable.encoding[_KEY] = Placement(geometry, on_nodes, variable.values)


def placement_of(coordinate: Any) -> Placement | None:
    """None too if sites have since been picked or put in another order."""
    found = coordinate.encoding.get(_KEY)
    return found if found and np.array_equal(found.along, coordinate.values) else None


@dataclass(frozen=True, eq=False)
class Polygons:
    """`corners` (cell, k) count the nodes at `x` and `y` from `first`. Any of them may still be on disk."""

    x: Any
    y: Any
    corners: Any
    first: int = 0

    def faces(self, spherical: bool) -> Faces:
        points = self._points()
        return edges_of(Sites(("lon", "lat"), points[:, :2]).embedded if spherical else points, self._rings())

    def boundary(self) -> None:
        return None

    def as_vtk(self) -> Any:
        rings = self._rings()
        counted = np.c_[(rings >= 0).sum(axis=1), rings]
        return needed("pyvista", "VTK output").PolyData(self._points(), counted[counted >= 0])

    def _points(self) -> Floats:
        return np.c_[np.asarray(self.x, float), np.asarray(self.y, float), np.zeros(len(self.x))]

    def _rings(self) -> Ints:
        index = np.asarray(self.corners, float) - self.first
        return np.where((index >= 0) & (index < len(self.x)), index, -1).astype(int)  # the rest is padding
