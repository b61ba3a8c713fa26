"""A result as a VTK file, or as a ParaView series with a file for each time."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from dynamend.core.sites import Sites
from dynamend.core.velocity import velocity_of
from dynamend.errors import InputError
from dynamend.io.components import arrays_of
from dynamend.io.conventions import variable_name
from dynamend.io.extras import needed
from dynamend.io.write.meshed import Frames
from dynamend.io.write.saving import format_of, frames_folder

_KINDS = {".vtp": "PolyData", ".vti": "ImageData", ".vtr": "RectilinearGrid", ".vts": "StructuredGrid"}


class VtkWriter:
    def __init__(self, frames: Frames, path: Path) -> None:
        self.frames, self.suffix = frames, format_of(path)
        if len(frames) > 1 and self.suffix != ".pvd":
            raise InputError(
                f"{path.name}: holds one time, but there are {len(frames):,}. Write the series as {path.stem}.pvd."
            )
        pyvista = needed("pyvista", path)
        self.mesh = frames.geometry.as_vtk() if frames.geometry else _mesh_of(frames.sites, pyvista)
        if self.suffix in (".vtu", ".pvd"):
            self.mesh = self.mesh.cast_to_unstructured_grid()
        elif self.suffix in _KINDS and not isinstance(self.mesh, getattr(pyvista, _KINDS[self.suffix])):
            raise InputError(
                f"{path.name}: that extension is for {_KINDS[self.suffix]}, which this mesh is not. Write .vtu."
            )

    def __call__(self, path: Path) -> None:
        if self.suffix != ".pvd":
            return self._save(0, path)
        (folder := frames_folder(path)).mkdir()
        root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
        collection = ElementTree.SubElement(root, "Collection")
        for frame, time in enumerate([0.0] if self.frames.times is None else self.frames.times.tolist()):
            self._save(frame, file := folder / f"frame_{frame:06}.vtu")
            ElementTree.SubElement(
                collection, "DataSet", timestep=repr(time), file=f"{folder.name}/{file.name}"
            )
        return ElementTree.ElementTree(root).write(path, "utf-8", xml_declaration=True)

    def _save(self, frame: int, path: Path) -> None:
        frames = self.frames
        for in_cells, arrays in ((True, self.mesh.cell_data), (False, self.mesh.point_data)):
            values = {
                name: frames.values(name, frame)
                for name in frames.fields
                if frames.in_cells(name) == in_cells
            }
            for name, parts in _arrays(list(values), frames.sites.axes).items():
                stacked = np.column_stack(
                    np.broadcast_arrays(*(values.get(part or "", 0.0) for part in parts))
                )
                arrays.set_array(self._ordered(stacked), variable_name(name))
        if frames.times is not None:
            self.mesh.field_data["TimeValue"] = frames.times[frame : frame + 1]
        self.mesh.save(path)
        if not path.exists():  # VTK only logs its failures
            raise InputError(f"{path.name}: cannot be written. Check that the disk has room.")

    def _ordered(self, values: Any) -> Any:
        """In a structured grid of VTK's, the first index changes fastest."""
        shape = () if self.frames.geometry else self.frames.sites.shape
        values = values.reshape(*shape, -1).reshape(values.shape, order="F") if shape else values
        return values[:, 0] if values.shape[1] == 1 else values


def _arrays(names: list[str], axes: tuple[str, ...]) -> dict[str, list[str | None]]:
    """Components such as u10 and v10 stay as they are, and also make up `velocity10`."""
    arrays = arrays_of(names, axes)
    for name in [name for name in names if name in arrays]:
        parts = velocity_of(name, names)
        if len(parts) > 1 and parts.get("x") == name and not name.startswith(tuple(f"{n}_" for n in names)):
            arrays.setdefault("velocity" + name[1:], [parts.get(axis) for axis in "xyz"])
    return arrays


def _mesh_of(sites: Sites, pyvista: Any) -> Any:
    """Longitude and latitude serve as x and y."""
    points = np.zeros((len(sites), 3))
    points[:, [{"lon": 0, "x": 0, "lat": 1, "y": 1, "z": 2}[axis] for axis in sites.axes]] = sites.positions
    if not sites.shape:
        return pyvista.PolyData(points)
    if sites.lines:
        return pyvista.RectilinearGrid(*(np.unique(along) for along in points.T))
    return pyvista.StructuredGrid(
        *(along.reshape(*sites.shape, *[1] * (3 - len(sites.shape))) for along in points.T)
    )
