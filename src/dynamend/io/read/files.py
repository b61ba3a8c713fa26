"""Opening and saving data in the format that a name shows."""

import glob
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from dynamend.errors import InputError
from dynamend.io.reading import DEFAULT, Data, Reading, Source
from dynamend.io.write.saving import is_zarr

# Each reader is "module.function", imported on first use. Any other file is read as a text table.
_READERS = {
    "netcdf.read_netcdf": ".nc .nc3 .nc4 .cdf .netcdf .h5 .hdf5",
    "netcdf.read_zarr": ".zarr",
    "netcdf.read_grib": ".grib .grib1 .grib2 .grb .grb1 .grb2",
    "binary_tables.read_parquet": ".parquet .pq",
    "binary_tables.read_workbook": ".xlsx .xlsm .xls .ods",
    "binary_tables.read_matlab": ".mat",
    "binary_tables.read_numpy": ".npy .npz",
    "mike.read_mike": ".dfsu .dfs0 .dfs1 .dfs2 .dfs3",
    "vtk.read_vtk": ".pvd .series .vtk .vtu .vti .vtr .vts .vtp .vtm .pvtu",
    "vtk.read_openfoam": ".foam .openfoam",
}
_BY_SUFFIX = {suffix: reader for reader, suffixes in _READERS.items() for suffix in suffixes.split()}
_SIGNATURES = {b"CDF\1": ".nc", b"CDF\2": ".nc", b"CDF\5": ".nc", b"\x89HDF": ".nc", b"GRIB": ".grib"}


def open_data(source: Source, reading: Reading = DEFAULT) -> Data:
    """A path, a glob, or an xarray or pandas object. Gridded files stay on disk until they are read.

    A text table's dates stay text, as pandas leaves them: `dates.row_times` reads them.
    """
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series):
        return source.to_frame(source.name or "value")
    if not isinstance(source, str | os.PathLike):
        return _as_dataset(source)
    paths = paths_of(source)
    data = _read(paths[0], reading)
    if len(paths) > 1:
        from dynamend.io.read.joining import joined

        data = joined(paths, [data, *(_read(path, reading) for path in paths[1:])], reading)
    (data.attrs if isinstance(data, pd.DataFrame) else data.encoding)["source"] = os.fspath(source)
    return data


def paths_of(source: str | os.PathLike[str]) -> list[Path]:
    """The file of that name, or else those that match it as a pattern."""
    if (path := Path(source).expanduser()).exists():
        return [path]
    if matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207 (Path.glob takes no absolute pattern)
        return list(map(Path, matches))
    raise InputError(f"{source}: no such file. Check the path.")


def _as_dataset(source: Any) -> Data:
    import xarray as xr

    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "value")
    if not isinstance(source, xr.Dataset):
        raise InputError(
            f"Cannot read a {type(source).__name__}. Pass a path, or an xarray or pandas object."
        )
    if any(" since " in str(variable.attrs.get("units", "")) for variable in source.variables.values()):
        return xr.decode_cf(source, decode_timedelta=False)
    return source


def _read(path: Path, reading: Reading) -> Data:
    try:
        module, function = _reader(path).split(".")
    except OSError as error:
        raise InputError(f"{path}: cannot open it ({error.strerror}). Check its permissions.") from error
    try:
        return getattr(import_module(f"dynamend.io.formats.{module}"), function)(path, reading)
    except InputError, MemoryError:
        raise
    except Exception as error:  # each format's library has its own kinds of error for a damaged file
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise InputError(
            f"{path}: is damaged, cut short, or not what its extension says ({cause}). Copy or write it "
            "again."
        ) from error


def _reader(path: Path) -> str:
    suffix = path.suffix.lower()
    if path.is_dir():
        if (path / "system" / "controlDict").exists():
            return _BY_SUFFIX[".foam"]
        if is_zarr(path):
            return _BY_SUFFIX[".zarr"]
        raise InputError(f"{path}: is a folder. Name a file, or several as a quoted pattern: '{path}/*.nc'.")
    with path.open("rb") as file:
        start = file.read(4)
    if not start and _BY_SUFFIX.get(suffix) != _BY_SUFFIX[".foam"]:
        raise InputError(f"{path}: is empty. Check that it is the right file.")
    if suffix not in _BY_SUFFIX:
        suffix = _SIGNATURES.get(start, suffix)
    return _BY_SUFFIX.get(suffix, "text_tables.read_text_table")
