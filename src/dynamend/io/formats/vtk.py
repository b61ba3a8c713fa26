"""VTK files and series, and OpenFOAM cases, as values at cell centres or points."""

import json
import re
from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io.conventions import variable_name
from dynamend.io.extras import needed
from dynamend.io.lazy import lazy_variable
from dynamend.io.reading import Reading

_BOOKKEEPING = ("vtk", "cellID", "patchID", "procID")


def read_vtk(path: Path, reading: Reading) -> xr.Dataset:
    pyvista = needed("pyvista", path)
    if path.suffix.lower() == ".pvd":
        return _series(
            path, pyvista.get_reader(path).time_values, _TimedReader(partial(pyvista.get_reader, path))
        )
    if path.suffix.lower() == ".series":
        files = {
            float(file["time"]): path.parent / file["name"] for file in json.loads(path.read_bytes())["files"]
        }
        return _series(path, sorted(files), partial(_listed_file, files))
    stated = _whole(pyvista.read(path)).field_data
    time = next((float(stated[name][0]) for name in ("TimeValue", "TIME", "time") if name in stated), None)
    snapshot = _series(path, [0.0], partial(_listed_file, {0.0: path})).isel(time=0, drop=True)
    return snapshot if time is None else snapshot.assign_coords(time=time)


def read_openfoam(path: Path, reading: Reading) -> xr.Dataset:
    case = path if path.is_dir() else path.parent
    times = _case_reader(case).time_values
    if not times:
        raise InputError(f"{path}: the case has no results. Run the solver first.")
    data = _series(path, times[-1:] if _is_steady(case) else times, _TimedReader(partial(_case_reader, case)))
    for name, variable in data.variables.items():
        units = {"x": "m", "y": "m", "z": "m", "time": "s"}.get(str(name)) or _units(case, str(name))
        variable.attrs |= {"units": units} if units else {}
    return data


def _units(case: Path, name: str) -> str | None:
    """From the `dimensions` at the head of the field's file."""
    for stem in (name, name.rpartition("_")[0] or name):
        for path in islice(chain(case.glob(f"[0-9]*/{stem}"), case.glob(f"processor0/[0-9]*/{stem}")), 1):
            with path.open("rb") as file:
                found = re.search(rb"dimensions\s*\[([-\d\s]+)\]", file.read(4000))
            powers = zip(
                ("kg", "m", "s", "K", "mol", "A", "cd"),
                map(int, found[1].split()) if found else (),
                strict=False,
            )
            return (
                " ".join(unit if power == 1 else f"{unit}{power}" for unit, power in powers if power) or None
            )
    return None


def _is_steady(case: Path) -> bool:
    """Then its times count iterations, and only the last is a solution."""
    files = (case / "system" / name for name in ("fvSchemes", "controlDict"))
    text = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", "".join(f.read_text("latin-1") for f in files if f.exists()))
    scheme = re.search(r"ddtSchemes\s*\{[^}]*?default\s+(\w+)", text)
    return (
        scheme[1] in ("steadyState", "localEuler")
        if scheme
        else bool(re.search(r"application\s+\w*[sS]imple", text))
    )


def _case_reader(case: Path) -> Any:
    # VTK takes controlDict in place of a .foam file, so nothing is written into the case.
    reader = needed("pyvista", case).POpenFOAMReader(case / "system" / "controlDict")
    if _latest(case / "processor0") > _latest(case):
        reader.case_type = "decomposed"
        reader.reader.Modified()
        reader.reader.UpdateInformation()
    reader.cell_to_point_creation = False
    reader.disable_all_patch_arrays()
    reader.enable_patch_array("internalMesh")
    return reader


def _latest(folder: Path) -> float:
    names = [
        entry.name
        for entry in folder.glob("[0-9]*")
        if entry.name.replace(".", "").replace("e-", "").isdigit()
    ]
    return max(map(float, names), default=-1.0)


class _TimedReader:
    """Keeps its reader, which keeps the mesh between times."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._reader = make, None

    def __reduce__(self) -> tuple:
        return _TimedReader, (self._make,)

    def __call__(self, time: float) -> Any:
        reader = self._reader = self._reader or self._make()
        reader.set_active_time_value(time)
        return reader.read()


def _listed_file(files: dict[float, Path], time: float) -> Any:
    return needed("pyvista", files[time]).read(files[time])


def _whole(mesh: Any) -> Any:
    """One mesh from a tree of blocks: OpenFOAM's interior, or else all of them."""
    if not hasattr(mesh, "n_blocks"):
        return mesh
    inner = [name for name in ("internalMesh", "internal") if name in mesh.keys()]  # noqa: SIM118 (not a dict)
    return _whole(mesh[inner[0] if inner else 0]) if inner or mesh.n_blocks == 1 else mesh.combine()


def _series(path: Path, times: list[float], mesh_at: Callable[[float], Any]) -> xr.Dataset:
    last = _whole(mesh_at(times[-1]))  # the first time often lacks derived fields
    if not last.n_points:
        raise InputError(f"{path}: holds no mesh, or is cut short. Copy or write it again.")
    data = xr.Dataset(coords={"time": np.array(times, float)})
    taken: set[str] = set()
    for dim, arrays in (("cell", last.cell_data), ("point", last.point_data)):
        names = [
            n
            for n in arrays
            if n not in taken and not n.startswith(_BOOKKEEPING) and arrays[n].dtype.kind in "iuf"
        ]
        if not names:
            continue
        where = np.array(last.cell_centers().points if dim == "cell" else last.points, float)
        for axis, along in _spanned(where, last.points.dtype == np.float32).items():
            name, attrs = (f"point_{axis}", {"axis": axis.upper()}) if taken else (axis, {})
            data.coords[name] = (dim, along, attrs)
        for name in names:
            for label, component in _components(name, arrays[name]).items():
                read = partial(_frames, path, mesh_at, times, dim, name, component, len(where))
                dtype = np.result_type(arrays[name].dtype, np.float32)
                data[variable_name(label)] = lazy_variable(
                    {"time": len(times), dim: len(where)}, dtype, read, {}
                )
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


def _components(name: str, array: np.ndarray) -> dict[str, int]:
    width = array[0].size
    if width == 1:
        return {name: 0}
    return {f"{name}_{'xyz'[k] if width <= 3 else k}": k for k in range(width)}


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
        mesh = _whole(mesh_at(time))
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
