"""Opening and saving data in the format that a name shows."""

import atexit
import glob
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from dynamend.errors import InputError
from dynamend.io.names import label_of
from dynamend.io.reading import DEFAULT, Data, Reading, Source
from dynamend.io.write.saving import is_zarr

# Each reader is "module.function", imported on first use. Any other file is read as a text table.
_READERS = {
    "netcdf.read_netcdf": ".nc .nc3 .nc4 .cdf .netcdf .h5 .hdf5",
    "netcdf.read_zarr": ".zarr",
    "grib.read_grib": ".grib .grib1 .grib2 .grb .grb1 .grb2",
    "binary_tables.read_parquet": ".parquet .pq",
    "binary_tables.read_workbook": ".xlsx .xlsm .xls .ods",
    "binary_tables.read_matlab": ".mat",
    "binary_tables.read_numpy": ".npy .npz",
    "mike.read_mike": ".dfsu .dfs0 .dfs1 .dfs2 .dfs3",
    "vtk.read_vtk": ".pvd .series .vtk .vtu .vti .vtr .vts .vtp .vtm .pvtu",
    "openfoam.read_openfoam": ".foam .openfoam",
}
_BY_SUFFIX = {suffix: reader for reader, suffixes in _READERS.items() for suffix in suffixes.split()}
_ZIPPED_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods", ".npz")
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
    paths = [member for path in paths_of(source) for member in _unzipped(path)]
    together = all(_reader(path) == _BY_SUFFIX[".grib"] for path in paths)  # its messages stand alone
    data = _read(paths[0], reading, *(paths[1:] if together else ()))
    if len(paths) > 1 and not together:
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


def _unzipped(path: Path) -> list[Path]:
    """The data files of a zip, which the Climate Data Store sends under any name. They last as the process does."""
    if path.suffix.lower() in _ZIPPED_FORMATS or not path.is_file() or _start(path) != b"PK\3\4":
        return [path]
    with _reading(path, "a zip"), zipfile.ZipFile(path) as archive:
        members = [
            m
            for m in archive.infolist()
            if not m.is_dir() and not re.search(r"(^|/)(\.|__MACOSX)", m.filename)
        ]
        data = [
            m for m in members if Path(m.filename).suffix.lower() in (*_BY_SUFFIX, ".csv", ".tsv")
        ] or members
        if not data or "[Content_Types].xml" in archive.namelist():
            raise InputError(f"{path}: is a zip with no data files, or a workbook. Check its extension.")
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="dynamend-"), ignore_errors=True)
        if sum(member.file_size for member in data) > shutil.disk_usage(folder).free / 2:
            raise InputError(
                f"{path}: is too large to unpack in {Path(folder).parent}. Unpack it elsewhere first."
            )
        return sorted(Path(archive.extract(member, folder)) for member in data)


def _as_dataset(source: Any) -> Data:
    import xarray as xr

    from dynamend.io.interpret.decoding import decoded

    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "value")
    if not isinstance(source, xr.Dataset):
        raise InputError(
            f"Cannot read a {type(source).__name__}. Pass a path, or an xarray or pandas object."
        )
    return decoded(source, label_of(source, "the dataset"))


def _read(path: Path, reading: Reading, *others: Path) -> Data:
    """By its absolute path, so that frames are found from any working folder."""
    module, function = _reader(path).split(".")
    read = getattr(import_module(f"dynamend.io.formats.{module}"), function)
    lazy = module in ("grib", "mike", "vtk", "openfoam")
    with _reading(path, function.removeprefix("read_").replace("_", " ")):
        data = read(path.absolute() if lazy else path, reading, *(other.absolute() for other in others))
        if module not in ("netcdf", "grib"):
            return data
        from dynamend.io.interpret.decoding import decoded

        return decoded(data, str(path), raw=module == "netcdf")


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except (
        Exception
    ) as error:  # each library has its own kinds, and none tells a bad file from its own limits
        cause = f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:200]}"
        raise InputError(
            f"{path}: reading it as {kind} failed ({cause}). If other programs open it, save it as NetCDF or CSV; "
            "if not, it may be cut short, so copy or write it again."
        ) from error


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise InputError(f"{path}: cannot open it ({error.strerror}). Check its permissions.") from error


def _reader(path: Path) -> str:
    suffix = path.suffix.lower()
    if path.is_dir():
        if (path / "system" / "controlDict").exists():
            return _BY_SUFFIX[".foam"]
        if is_zarr(path):
            return _BY_SUFFIX[".zarr"]
        if (
            suffix in (".parquet", ".pq")
            or any(path.glob("*=*/**/*.parquet"))
            or any(path.glob("part-*.parquet"))
        ):
            return _BY_SUFFIX[".parquet"]
        raise InputError(f"{path}: is a folder. Name a file, or several as a quoted pattern: '{path}/*.nc'.")
    if not (start := _start(path)) and _BY_SUFFIX.get(suffix) != _BY_SUFFIX[".foam"]:
        raise InputError(f"{path}: is empty. Check that it is the right file.")
    return _BY_SUFFIX.get(_SIGNATURES.get(start, suffix), "text_tables.read_text_table")
