"""OpenFOAM cases, through VTK's reader: values at cell centres, and the boundary's patches."""

import gzip
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynamend.core.mesh import Faces
from dynamend.core.sites import Boundary
from dynamend.errors import InputError
from dynamend.io.extras import needed
from dynamend.io.formats.vtk import TimedReader, interior, series, whole
from dynamend.io.formats.vtk_cells import VtkGeometry, columns_of
from dynamend.io.reading import Reading
from dynamend.io.write.saving import TIME_NAME

_WALLS = ("wall", "mappedWall")
_SEALED = (*_WALLS, "symmetry", "symmetryPlane", "wedge")
_COMMENT = r"(?s)/\*.*?\*/|//[^\n]*"


def read_openfoam(path: Path, reading: Reading) -> xr.Dataset:
    case = path if path.is_dir() else path.parent
    times = _case_reader(case).time_values
    if not times:
        raise InputError(f"{path}: the case has no results. Run the solver first.")
    mesh_at = TimedReader(partial(_case_reader, case))
    geometry = CaseGeometry(partial(interior, mesh_at, times[-1]), case, times[-1])
    data = series(path, times[-1:] if _is_steady(case) else times, mesh_at, geometry)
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
    text = re.sub(_COMMENT, "", "".join(f.read_text("latin-1") for f in files if f.exists()))
    scheme = re.search(r"ddtSchemes\s*\{[^}]*?default\s+(\w+)", text)
    return (
        scheme[1] in ("steadyState", "localEuler")
        if scheme
        else bool(re.search(r"application\s+\w*[sS]imple", text))
    )


def _case_reader(case: Path) -> Any:
    # VTK takes controlDict in place of a .foam file, so nothing is written into the case.
    reader = needed("pyvista", case).POpenFOAMReader(case / "system" / "controlDict")
    if is_decomposed(case):
        reader.case_type = "decomposed"
        reader.reader.Modified()
        reader.reader.UpdateInformation()
    reader.cell_to_point_creation = False
    reader.disable_all_patch_arrays()
    reader.enable_patch_array("internalMesh")
    return reader


@dataclass(frozen=True, eq=False)
class CaseGeometry(VtkGeometry):
    """The mesh of the case in `folder`, at its last `time`."""

    folder: Path
    time: float

    def faces(self, spherical: bool) -> Faces | None:
        faces = super().faces(spherical)
        centres = [patch.cell_centers().points for patch in self._patches(_SEALED)]
        return faces and replace(faces, sealed=np.vstack([np.empty((0, 3)), *centres]))

    def boundary(self) -> Boundary | None:
        """The walls, but no inlet or outlet: what is imposed there is the modeller's guess."""
        if not (patches := self._patches(_WALLS)):
            return None
        columns = [columns_of(patch.cell_data) for patch in patches]
        shared = [name for name in columns[0] if all(name in each for each in columns)]
        return Boundary(
            np.vstack([patch.cell_centers().points for patch in patches], dtype=float),
            {name: np.concatenate([each[name] for each in columns]) for name in shared},
            walls=True,
        )

    def _patches(self, types: tuple[str, ...]) -> list[Any]:
        reader = _case_reader(self.folder)
        names = [name for name, kind in patch_types(self.folder).items() if kind in types]
        if not (names := [name for name in names if f"patch/{name}" in reader.patch_array_names]):
            return []
        for name in names:
            reader.enable_patch_array(f"patch/{name}")
        reader.set_active_time_value(self.time)
        return [patch for patch in reader.read()["boundary"] if patch is not None and patch.n_cells]


def patch_types(case: Path) -> dict[str, str]:
    mesh = (case / "processor0" if is_decomposed(case) else case) / "constant" / "polyMesh"
    files = [path for path in (mesh / "boundary", mesh / "boundary.gz") if path.exists()]
    text = re.sub(_COMMENT, "", contents(files[0]).decode("latin-1")) if files else ""
    return dict(re.findall(r"([^\s(){};]+)\s*\{[^{}]*?(?<!\w)type\s+(\w+)", text))


def contents(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def cell_count(case: Path) -> int:
    return int(whole(_case_reader(case).read()).n_cells)


def is_decomposed(case: Path) -> bool:
    """Whether its latest results are still in parts."""
    return max(time_folders(case / "processor0"), default=-1) > max(time_folders(case), default=-1)


def time_folders(case: Path) -> dict[float, Path]:
    return {float(entry.name): entry for entry in case.glob("[0-9]*") if TIME_NAME.fullmatch(entry.name)}
