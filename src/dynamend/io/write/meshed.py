"""What the writers of VTK and OpenFOAM share: a result as frames on one set of sites, and the checks before a fit."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io.geometry import Geometry, placement_of
from dynamend.io.interpret.archives import archive_of
from dynamend.io.interpret.meshes import FileMesh
from dynamend.io.names import find, listed
from dynamend.io.read.files import open_data
from dynamend.io.read.layouts import Opened, layout_of
from dynamend.io.reading import Data, Reading
from dynamend.io.write.output import is_chunked
from dynamend.io.write.saving import MESHED, VTK, format_of, save_data, staged


@dataclass(frozen=True)
class Frames:
    """The `fields` that lie on `sites`, or on the same mesh. Without `times` there is one frame."""

    fields: dict[str, Field]
    sites: Sites
    times: Floats | None

    @classmethod
    def of(cls, source: Opened, path: Path, corrected: Sequence[str] = ()) -> Frames:
        """The sites are those of the `corrected` variables, which a result shows by their `_std`."""
        data = source.data
        present = list(map(str, data.columns if isinstance(data, pd.DataFrame) else data.variables))
        if "sample" in present or "sample" in getattr(data, "dims", ()):
            raise no_axis_for("samples", path)
        if source.members or archive_of(data, source.reading):
            raise no_axis_for("members or leads", path)
        layout = layout_of(source, source.reading, "the result")
        fields = {name: layout.field(name, layout.is_static(name)) for name in layout.variables}
        wanted = [found for name in corrected if (found := find(name, fields))]
        wanted = wanted or [name for name in fields if name + "_std" in fields] or list(fields)[:1]
        if not wanted or not (main := fields[wanted[0]]).sites.axes:
            raise InputError(
                f"{path.name}: needs values with positions, and these have none. Write .nc or .csv."
            )
        fields = {name: field for name, field in fields.items() if _together(field.sites, main.sites)}
        if apart := [name for name in wanted if name not in fields]:
            raise InputError(
                f"{path.name}: holds one mesh, but {listed(apart)} and {main.name} lie on different ones. Correct "
                "them one at a time with --var, or write .nc."
            )
        timed = [field.times for field in fields.values() if layout.timed and field.times is not None]
        return cls(fields, main.sites, timed[0] if timed else None)

    def __len__(self) -> int:
        return 1 if self.times is None else len(self.times)

    @property
    def geometry(self) -> Geometry | None:
        return _geometry(self.sites)

    def in_cells(self, name: str) -> bool:
        cells = self.fields[name].sites.connectivity
        return isinstance(cells, FileMesh) and not cells.placement.on_nodes

    def values(self, name: str, frame: int) -> Floats:
        """On a mesh, in the order of its file."""
        field = self.fields[name]
        frame = 0 if field.times is None else frame
        values, cells = field.read(frame, frame + 1)[0], field.sites.connectivity
        return values[np.argsort(cells.order)] if isinstance(cells, FileMesh) else values


def _geometry(sites: Sites) -> Geometry | None:
    return sites.connectivity.placement.geometry if isinstance(sites.connectivity, FileMesh) else None


def _together(sites: Sites, others: Sites) -> bool:
    return sites is others or (_geometry(sites) is not None and _geometry(sites) is _geometry(others))


def no_axis_for(what: str, path: Path) -> InputError:
    return InputError(f"{path.name}: its format has no axis for {what}. Write .nc, .zarr or a table.")


def _writer(frames: Frames, path: Path) -> Callable[[Path], None]:
    """Making one does every check that can refuse the data."""
    from dynamend.io.write import openfoam_output, vtk_output

    return (vtk_output.VtkWriter if format_of(path) in VTK else openfoam_output.CaseWriter)(frames, path)


def check_writable(
    path: str | os.PathLike[str], layout: Callable[[], Opened], corrected: Sequence[str], samples: int = 0
) -> None:
    """Refuse, before any work, a result that the format cannot hold. `layout` gives what it is laid out as."""
    if format_of(path) in MESHED:
        if samples:
            raise no_axis_for("samples", Path(path))
        like = layout()
        _writer(Frames.of(Opened(like.data, like.reading), Path(path), corrected), Path(path))


def write(data: Data, path: str | os.PathLike[str], reading: Reading) -> None:
    writer = _writer(Frames.of(Opened(data, reading), Path(path)), Path(path))
    if is_chunked(data):  # frame by frame, Dask would compute each chunk many times
        return write_through_netcdf(partial(save_data, data, reading=reading), data, path, reading)
    with staged(path) as scratch:
        return writer(scratch)


def write_through_netcdf(
    write_netcdf: Callable[[Path], None], like: Any, path: str | os.PathLike[str], reading: Reading
) -> None:
    """So that a long run is never whole in memory. The cells are those of the dataset that it is `like`."""
    with tempfile.TemporaryDirectory(prefix=".dynamend-", dir=Path(path).parent) as folder:
        write_netcdf(scratch := Path(folder) / "result.nc")
        result: Any = open_data(scratch, reading)
        with result:
            placing = {name: v.compute() for name, v in like.variables.items() if placement_of(v)}
            save_data(result.assign(placing), path, reading)
