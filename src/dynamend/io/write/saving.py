"""Writing data, and checking beforehand that it can be written."""

import errno
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from dynamend.errors import InputError
from dynamend.io.extras import needed
from dynamend.io.interpret.masks import mask_option
from dynamend.io.names import without_index
from dynamend.io.reading import DEFAULT, Data, Reading
from dynamend.store.archive import require_replaceable
from dynamend.store.atomic import atomic, keep_permissions

GRIDDED = (".nc", ".nc4", ".zarr")
VTK = (".vtu", ".pvd", ".vtk", ".vtp", ".vti", ".vtr", ".vts")
TIME_FOLDER = "time folder"
_CASES = (".foam", TIME_FOLDER)
MESHED = (*VTK, *_CASES)
TIME_NAME = re.compile(r"\d+(\.\d*)?(e[+-]?\d+)?")  # of an OpenFOAM time folder
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_LIBRARIES = {".zarr": "zarr", ".parquet": "pyarrow", ".xlsx": "openpyxl"} | dict.fromkeys(MESHED, "pyvista")
_FORMATS = (*GRIDDED, *_SEPARATORS, ".parquet", ".xlsx", *VTK, ".foam")
_SHEET_ROWS = 1_048_575
# What a spreadsheet would run as a formula. A signed number is not one.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*([eE][+-]?\d+)?$)")


def check_outputs(
    data: Any = None, others: Iterable[Any] = (), inputs: Iterable[Any] = (), model: Any = None
) -> None:
    """Refuse, before any work, outputs that cannot be written or that would replace an input or each other.

    `data` is the output whose extension picks a format. `inputs` are paths, or objects that were read from some.
    """
    kind = None if data is None else format_of(data)
    outputs = [Path(path) for path in (data, model, *others) if path is not None]
    named = sources_of(inputs)
    sources = [Path(path) for source in named for path in (source, *glob.glob(source, recursive=True))]  # noqa: PTH207
    if kind in _CASES:
        _require_new(Path(data))
    elif kind == ".pvd":
        _require_only_frames(frames_folder(Path(data)), sources)
    for number, path in enumerate(outputs):
        if any(_overlap(path, source) for source in sources if source.exists()):
            raise InputError(
                f"{path}: is also an input, and inputs are never overwritten. Choose another name."
            )
        if path.resolve() in (other.resolve() for other in outputs[:number]):
            raise InputError(f"{path}: is named for two outputs. Choose another name for one.")
        if path.is_dir() and not (path.suffix == ".zarr" and is_zarr(path)):
            raise InputError(f"{path}: is a folder. Name a file.")
        if not path.parent.is_dir():
            raise InputError(
                f"{path}: the folder {path.parent} does not exist. Create it, or choose another."
            )
        if not os.access(path.parent, os.W_OK | os.X_OK):
            raise InputError(f"{path}: cannot write in {path.parent}. Choose another folder.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"{path}: is read-only. Choose another name, or allow writing to it.")
    if model is not None:
        require_replaceable(model)


def _require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path}: exists, and OpenFOAM results are never overwritten. Choose another name.")


def frames_folder(series: Path) -> Path:
    return series.with_name(f"{series.stem}_frames")


def _require_only_frames(folder: Path, sources: list[Path]) -> None:
    """It will be replaced with its series."""
    if os.path.lexists(folder) and (
        folder.is_symlink()
        or not folder.is_dir()
        or not all(re.fullmatch(r"frame_\d+\.vtu", entry.name) for entry in folder.iterdir())
        or any(_overlap(folder, source) for source in sources if source.exists())
    ):
        raise InputError(
            f"{folder}: is where the series keeps its frames, but holds an input or other files. Choose another name."
        )


def case_of(time_folder: Path) -> Path:
    """Past any folders in which it is staged."""
    return next(
        folder for folder in time_folder.absolute().parents if not folder.name.startswith(".dynamend-")
    )


def sources_of(inputs: Iterable[Any]) -> list[str]:
    """The paths and patterns among them, and those that the others were read or computed from."""
    found = []
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            found.append(os.path.abspath(os.path.expanduser(source)))  # noqa: PTH100, PTH111 (patterns stay as they are)
            continue
        data = source if hasattr(source, "attrs") else getattr(source, "data", None)
        notes = data.attrs if isinstance(data, pd.DataFrame) else getattr(data, "encoding", {})
        found += sources_of([notes.get("source"), *notes.get("inputs", ())]) if notes else []
    return found


def noting_inputs[T](result: T, inputs: Iterable[Any]) -> T:
    """So that saving the result cannot replace them."""
    notes = result.attrs if isinstance(result, pd.DataFrame) else getattr(result, "encoding", {})
    if sources := sources_of(inputs):
        notes["inputs"] = sources
    return result


def side_files(reading: Reading) -> list[Any]:
    """The inputs that options name."""
    return [reading.stations, mask_option(reading).file]


def is_zarr(folder: Path) -> bool:
    return (folder / "zarr.json").exists() or (folder / ".zgroup").exists()


def _overlap(output: Path, source: Path) -> bool:
    if (
        source.is_dir() and source.resolve() in output.resolve().parents
    ):  # a new file would become part of a table
        return is_zarr(source) or source.suffix == ".parquet"
    if not output.exists():
        return False
    return output.samefile(source) or output.resolve() in source.resolve().parents


def format_of(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if _is_time_folder(Path(path)):
        suffix = TIME_FOLDER
    elif suffix not in _FORMATS:
        raise InputError(
            f"{path}: its extension names no format to write. Use one of {', '.join(_FORMATS)}, or name a new "
            "time in an OpenFOAM case."
        )
    if suffix in _LIBRARIES:
        needed(_LIBRARIES[suffix], path)
    return suffix


def _is_time_folder(path: Path) -> bool:
    return bool(TIME_NAME.fullmatch(path.name)) and (case_of(path) / "system" / "controlDict").exists()


@contextmanager
def staged(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Like `atomic`, but also for folders and series, and a full disk is the user's to fix."""
    final = Path(path)
    stagers: dict[str, Any] = {".zarr": _atomic_folder, ".foam": _new_folder, ".pvd": _atomic_series}
    stager = _new_folder if _is_time_folder(final) else stagers.get(final.suffix.lower(), atomic)
    try:
        with stager(final) as scratch:
            yield scratch
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"{final.name}: cannot be written ({error.strerror}). Make room on the disk."
        ) from error
    if final.suffix.lower() in (".nc", ".nc4"):
        from dynamend.io.formats.netcdf import close_handles

        close_handles(final)


@contextmanager
def _atomic_folder(path: Path) -> Iterator[Path]:
    final = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".dynamend-", dir=final.parent) as name:
        folder = Path(name)
        yield folder / path.name
        keep_permissions(final, folder / path.name)
        if final.exists():
            final.rename(folder / "earlier")
        (folder / path.name).rename(final)


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    with _atomic_folder(path) as scratch:
        yield scratch
        if scratch.is_dir():
            _require_new(path)  # a running solver may have written it meanwhile


@contextmanager
def _atomic_series(path: Path) -> Iterator[Path]:
    with atomic(path) as scratch:
        yield scratch
        if frames_folder(scratch).exists():
            with _atomic_folder(frames_folder(path)) as frames:
                shutil.move(frames_folder(scratch), frames)


def save_data(data: Data, path: str | os.PathLike[str], reading: Reading = DEFAULT) -> None:
    """Write atomically, in the format that the extension names. The data's own sources are not replaced."""
    check_outputs(path, inputs=[data])
    suffix = format_of(path)
    if suffix in MESHED:
        from dynamend.io.write import meshed

        meshed.write(data, path, reading)
        return
    if suffix in GRIDDED:
        from dynamend.io.interpret import rows
        from dynamend.io.write import gridded_output

        gridded_output.write(rows.to_dataset(data, reading) if isinstance(data, pd.DataFrame) else data, path)
        return
    table = without_index(data if isinstance(data, pd.DataFrame) else data.to_dataframe())
    table = _with_integers(table)
    with staged(path) as scratch:
        if suffix in _SEPARATORS:
            _as_plain_text(table).to_csv(scratch, sep=_SEPARATORS[suffix], index=False)
        elif suffix == ".parquet":
            table = table.copy(deep=False)
            table.attrs = {"units": table.attrs["units"]} if "units" in table.attrs else {}
            table.to_parquet(scratch, index=False)
        else:
            _write_workbook(table, scratch, path)


def _with_integers(table: pd.DataFrame) -> pd.DataFrame:
    """pandas holds a column of whole numbers as floats once one is missing."""
    floats = [
        name for name in table.attrs.get("integers", ()) if name in table and table[name].dtype.kind == "f"
    ]
    return table.astype({name: "Int64" for name in floats if not (table[name].dropna() % 1).any()})


def _as_plain_text(table: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe keeps a spreadsheet from running a name as a formula. The reader takes it off again."""

    def guarded(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    table = table.rename(columns=guarded)
    for name in table.columns[[dtype.kind == "O" for dtype in table.dtypes]]:
        if any(guarded(cell) is not cell for cell in table[name].unique()):
            table[name] = table[name].map(guarded)
    return table


def _escaped(cell: Any) -> Any:
    """XML has no control characters, so a workbook spells them as _x000B_."""
    return (
        re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", lambda c: f"_x{ord(c[0]):04X}_", cell)
        if isinstance(cell, str)
        else cell
    )


def _write_workbook(table: pd.DataFrame, scratch: Path, path: object) -> None:
    if len(table) > _SHEET_ROWS:
        raise InputError(
            f"{path}: a sheet holds {_SHEET_ROWS:,} rows, not {len(table):,}. Write .csv or .parquet."
        )
    zoned = table.select_dtypes("datetimetz").columns
    table = table.rename(columns=_escaped)
    for name in table.columns[[dtype.kind == "O" for dtype in table.dtypes]]:
        table[name] = table[name].map(_escaped)
    with pd.ExcelWriter(scratch, engine="openpyxl") as workbook:
        table.astype(dict.fromkeys(zoned, "str")).to_excel(workbook, index=False)
        for row in workbook.sheets["Sheet1"].iter_rows():
            for cell in row:
                if cell.data_type in "fe":
                    cell.data_type = "s"
