"""VTK files and series, as values at cell centres or points."""

import json
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io.components import component_names
from dynamend.io.extras import needed
from dynamend.io.formats.vtk_cells import VtkGeometry, variables_of
from dynamend.io.geometry import note_geometry
from dynamend.io.lazy import lazy_variable
from dynamend.io.reading import Reading

_READING = threading.Lock()  # a reader holds one time, and Dask asks for several at once


def read_vtk(path: Path, reading: Reading) -> xr.Dataset:
    pyvista = needed("pyvista", path)
    if path.suffix.lower() == ".pvd":
        return series(
            path, pyvista.get_reader(path).time_values, TimedReader(partial(pyvista.get_reader, path))
        )
    if path.suffix.lower() == ".series":
        files = {
            float(file["time"]): path.parent / file["name"] for file in json.loads(path.read_bytes())["files"]
        }
        return series(path, sorted(files), partial(_listed_file, files))
    stated = whole(pyvista.read(path)).field_data
    time = next((float(stated[name][0]) for name in ("TimeValue", "TIME", "time") if name in stated), None)
    snapshot = series(path, [0.0], partial(_listed_file, {0.0: path})).isel(time=0, drop=True)
    return snapshot if time is None else snapshot.assign_coords(time=time)


class TimedReader:
    """Keeps its reader, which keeps the mesh between times."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._reader = make, None

    def __reduce__(self) -> tuple:
        return TimedReader, (self._make,)

    def __call__(self, time: float) -> Any:
        reader = self._reader = self._reader or self._make()
        reader.set_active_time_value(time)
        return reader.read()


def _listed_file(files: dict[float, Path], time: float) -> Any:
    return needed("pyvista", files[time]).read(files[time])


def whole(mesh: Any) -> Any:
    """One mesh from a tree of blocks: OpenFOAM's interior, or else all of them."""
    if not hasattr(mesh, "n_blocks"):
        return mesh
    inner = [name for name in ("internalMesh", "internal") if name in mesh.keys()]  # noqa: SIM118 (not a dict)
    return whole(mesh[inner[0] if inner else 0]) if inner or mesh.n_blocks == 1 else mesh.combine()


def interior(mesh_at: Callable[[float], Any], time: float) -> Any:
    with _READING:
        return whole(mesh_at(time)).copy(deep=False)


def series(
    path: Path, times: list[float], mesh_at: Callable[[float], Any], geometry: VtkGeometry | None = None
) -> xr.Dataset:
    geometry = geometry or VtkGeometry(partial(interior, mesh_at, times[-1]))
    last = whole(mesh_at(times[-1]))  # the first time often lacks derived fields
    if not last.n_points:
        raise InputError(f"{path}: holds no mesh, or is cut short. Copy or write it again.")
    data = xr.Dataset(coords={"time": np.array(times, float)})
    taken: set[str] = set()
    for dim, arrays in (("cell", last.cell_data), ("point", last.point_data)):
        names = [name for name in variables_of(arrays) if name not in taken]
        if not names and (taken or dim == "cell"):  # a bare mesh still has its points
            continue
        where = np.array(last.cell_centers().points if dim == "cell" else last.points, float)
        for axis, along in _spanned(where, last.points.dtype == np.float32).items():
            name, attrs = (f"point_{axis}", {"axis": axis.upper()}) if taken else (axis, {})
            data.coords[name] = (dim, along, attrs)
            note_geometry(data, name, geometry, on_nodes=dim == "point")
        for name in names:
            for component, label in enumerate(component_names(name, arrays[name][0].size, names)):
                read = partial(_frames, path, mesh_at, times, dim, name, component, len(where))
                dtype = np.result_type(arrays[name].dtype, np.float32)
                data[label] = lazy_variable({"time": len(times), dim: len(where)}, dtype, read, {})
        taken.update(names)
    return data


def _spanned(where: Floats, single: bool) -> dict[str, Floats]:
    """The axes along which the mesh extends. Coordinates that differ only by rounding become equal."""
    axes = {}
    for axis, along in zip("xyz", where.T, strict=True):
        distinct, index = np.unique(along, return_inverse=True)
        rounding = 5e-7 * (np.abs(along).max() if single else np.ptp(along))
        starts = np.append(True, np.diff(distinct) > rounding)
        if np.ptp(along) > 1e-6 * np.ptp(where, axis=0).max() and starts.sum() > 1:
            snapped = distinct[starts][np.cumsum(starts) - 1][index]
            axes[axis] = snapped if np.abs(snapped - along).max() <= 4 * rounding else along
    return axes


def _frames(
    path: Path,
    mesh_at: Callable[[float], Any],
    times: list[float],
    dim: str,
    name: str,
    component: int,
    size: int,
    start: int,
    stop: int,
) -> Floats:
    block = np.full((stop - start, size), np.nan)
    for frame, time in zip(block, times[start:stop], strict=True):
        with _READING:
            mesh = whole(mesh_at(time))
            if (mesh.n_cells if dim == "cell" else mesh.n_points) != size:
                raise InputError(
                    f"{path}: the mesh at time {time:g} differs or is damaged. Sample the run on one mesh."
                )
            arrays = mesh.cell_data if dim == "cell" else mesh.point_data
            if name in arrays:
                frame[:] = np.asarray(arrays[name]).reshape(size, -1)[:, component]
            if "vtkValidPointMask" in arrays:  # resampling writes zeros where it had no data
                frame[np.asarray(arrays["vtkValidPointMask"]) == 0] = np.nan
    return block
