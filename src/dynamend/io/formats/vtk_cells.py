"""The cells of a VTK mesh: their faces, and what the points on its boundary hold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.mesh import Faces
from dynamend.core.sites import Boundary
from dynamend.io.components import component_names

_BOOKKEEPING = ("vtk", "cellID", "patchID", "procID")
_POLYGON, _PIXEL, _POLYHEDRON = 7, 8, 42
_LINEAR = (5, _POLYGON, _PIXEL, *range(9, 17), _POLYHEDRON)


def variables_of(arrays: Any) -> list[str]:
    return [name for name in arrays if not name.startswith(_BOOKKEEPING) and arrays[name].dtype.kind in "iuf"]


def columns_of(arrays: Any) -> dict[str, Floats]:
    """Each component of each variable."""
    found: dict[str, Floats] = {}
    for name in (names := variables_of(arrays)):
        values = np.asarray(arrays[name], float).reshape(len(arrays[name]), -1)
        found |= zip(component_names(name, values.shape[1], names), values.T, strict=True)
    return found


@dataclass(frozen=True, eq=False)
class VtkGeometry:
    read: Callable[[], Any]

    def faces(self, spherical: bool) -> Faces | None:
        grid = self.read().cast_to_unstructured_grid()
        if spherical or not np.isin(grid.celltypes, _LINEAR).all():
            return None
        parts = list(_faces(grid))
        widths = {corners.shape[1] for _, corners in parts}
        if min(widths) == 2 < max(widths):  # surfaces among volumes
            return None
        corners = [np.pad(each, ((0, 0), (0, max(widths) - each.shape[1])), "edge") for _, each in parts]
        return Faces(np.array(grid.points, float), np.vstack(corners), np.concatenate([c for c, _ in parts]))

    def boundary(self) -> Boundary | None:
        """Solvers of cell values often write them on the points too, with the boundary conditions applied."""
        mesh = self.read()
        if not set(variables_of(mesh.point_data)) & set(mesh.cell_data.keys()):
            return None
        faces = self.faces(spherical=False)
        if faces is None:
            return None
        centres = np.ptp(np.array(mesh.cell_centers().points, float), axis=0)
        rim = faces.rim(np.flatnonzero(centres > 1e-6 * centres.max()).tolist())
        return Boundary(faces.points[rim], {name: v[rim] for name, v in columns_of(mesh.point_data).items()})

    def as_vtk(self) -> Any:
        mesh = self.read().copy()
        for arrays in (mesh.cell_data, mesh.point_data):
            for name in variables_of(arrays):
                arrays.remove(name)
        mesh.clear_field_data()
        return mesh


def _faces(grid: Any) -> Iterator[tuple[Ints, Ints]]:
    """(cell, corners) in batches of one width. Cells of one type and size have the faces of the first."""
    offsets, nodes = np.asarray(grid.cell_offsets), np.asarray(grid.cell_connectivity, int)
    kinds = np.diff(offsets) * 256 + grid.celltypes
    for kind in np.unique(kinds[grid.celltypes != _POLYHEDRON]):
        cells = np.flatnonzero(kinds == kind)
        for ring in _rings(grid.get_cell(cells[0])):
            yield cells, nodes[offsets[cells, None] + ring]
    if (grid.celltypes == _POLYHEDRON).any():
        yield from _polyhedral_faces(grid)


def _rings(cell: Any) -> list[list[int]]:
    """Each face's corners, counted within the cell. A pixel lists its corners row by row."""
    for number in range(cell.n_points):
        cell.GetPointIds().SetId(number, number)
    if cell.dimension == 2:
        return [edge.point_ids for edge in cell.edges]
    return [[f.point_ids[k] for k in (0, 1, 3, 2)] if f.type == _PIXEL else f.point_ids for f in cell.faces]


def _polyhedral_faces(grid: Any) -> Iterator[tuple[Ints, Ints]]:
    from vtkmodules.util.numpy_support import vtk_to_numpy

    (starts, face), (offsets, nodes) = (
        (vtk_to_numpy(array.GetOffsetsArray()), vtk_to_numpy(array.GetConnectivityArray()).astype(int))
        for array in (grid.GetPolyhedronFaceLocations(), grid.GetPolyhedronFaces())
    )
    cell, widths = np.arange(len(starts) - 1).repeat(np.diff(starts)), np.diff(offsets)[face]
    for width in np.unique(widths):
        yield cell[widths == width], nodes[offsets[face[widths == width], None] + np.arange(width)]
