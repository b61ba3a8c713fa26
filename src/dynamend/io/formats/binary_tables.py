"""Parquet, workbooks, MATLAB files and NumPy arrays."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynamend.errors import InputError
from dynamend.io.extras import needed
from dynamend.io.formats.text_tables import parse_table
from dynamend.io.names import find, listed, with_role
from dynamend.io.reading import Data, Reading


def read_parquet(path: Path, reading: Reading) -> pd.DataFrame:
    needed("pyarrow", path)
    table = pd.read_parquet(path)
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str")) if path.is_dir() else table


def read_workbook(path: Path, reading: Reading) -> pd.DataFrame:
    """A sheet goes through the text reader, which knows about titles, blank rows and rows of units."""
    with needed("python_calamine", path).CalamineWorkbook.from_path(path) as workbook:
        chosen = reading.sheet and find(reading.sheet, workbook.sheet_names)
        if reading.sheet and not chosen and len(workbook.sheet_names) > 1:
            raise InputError(
                f"{path}: has no sheet {reading.sheet!r}. Give --sheet one of: "
                f"{listed(workbook.sheet_names)}."
            )
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
            for name in workbook.sheet_names
            if name == (chosen or name)
        }
    tables = [name for name, rows in sheets.items() if _holds_numbers(rows)] or list(sheets)[:1]
    if len(tables) > 1:
        raise InputError(f"{path}: several sheets hold tables. Give --sheet one of: {listed(tables)}.")
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        map(_cell, row) for row in sheets[tables[0]]
    )
    return parse_table(text.getvalue(), reading, str(path), "\t")


def _holds_numbers(rows: list[list[Any]]) -> bool:
    return sum(any(isinstance(cell, int | float) for cell in row) for row in rows[:200]) > 1


def _cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return " ".join(str(value).splitlines())


def read_matlab(path: Path, reading: Reading) -> Data:
    from scipy.io import loadmat, matlab

    if matlab.matfile_version(path)[0] == 2:  # v7.3 is HDF5
        loaded = dict(sorted(needed("pymatreader", path).read_mat(path).items()))
    else:
        loaded = loadmat(path, simplify_cells=True)
    arrays: dict[str, Any] = {}
    for name, value in loaded.items():
        if not name.startswith(("__", "#")):
            arrays |= value if isinstance(value, dict) else {name: value}
    texts = {
        name: np.array(v)
        for name, v in arrays.items()
        if isinstance(v, list) and all(isinstance(s, str) for s in v)
    }
    return _from_arrays(arrays | texts, reading, path)


def read_numpy(path: Path, reading: Reading) -> Data:
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        if loaded.dtype.names:
            return pd.DataFrame(loaded)
        if loaded.ndim == 3:  # (run, time, state)
            table = pd.DataFrame(_columns("c", loaded.reshape(-1, loaded.shape[2]), loaded[..., 0].size))
            return table.assign(run=np.repeat(np.arange(len(loaded)), loaded.shape[1]))
        return _from_arrays({"c": loaded}, reading, path)
    with loaded:
        return _from_arrays(dict(loaded), reading, path)


def _from_arrays(found: dict[str, Any], reading: Reading, path: Path) -> Data:
    """A grid if arrays named for time and space span the others; else a table of the usual length."""
    arrays = {name: np.squeeze(value) for name, value in found.items() if _is_plain_array(value)}
    if not arrays:
        raise InputError(
            f"{path}: holds no plain arrays, only {listed(found)}. Save each column as an array, or unpack "
            "the file in Python and pass the table."
        )
    lines = [name for name, array in arrays.items() if array.ndim == 1]
    axes = [
        name
        for role in ("time", "station", "lon", "lat", "x", "y", "z")
        if (name := with_role(role, lines, reading))
    ]
    sizes = {name: len(arrays[name]) for name in axes}
    if len(sizes) > 1 and any(
        array.ndim > 1 and set(array.shape) <= set(sizes.values()) for array in arrays.values()
    ):
        return _as_grid(arrays, sizes, reading, path)
    longest = Counter(max(array.shape) for array in arrays.values())
    length = sizes[axes[0]] if axes else max(longest)
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        if array.ndim > 2:
            raise InputError(
                f"{path}: {name} has {array.ndim} dimensions. Save its axes beside it as time, x, y."
            )
        if length in array.shape:
            columns |= _columns(name, array, length)
    single = [
        name
        for name, value in found.items()
        if isinstance(value, int | float | str | np.ndarray | np.generic) and np.size(value) == 1
    ]
    for role in ("station", "lon", "lat", "x", "y", "z") if with_role("time", columns, reading) else ():
        if (name := with_role(role, single, reading)) and not with_role(role, columns, reading):
            columns[name] = np.repeat(np.ravel(found[name]), length)
    return pd.DataFrame(columns)


def _is_plain_array(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or value.size < 2:
        return False
    return value.dtype.kind != "O" or all(isinstance(item, str) for item in value.flat)


def _columns(name: str, array: np.ndarray, length: int) -> dict[str, np.ndarray]:
    if array.ndim == 1:
        return {"c1" if name == "c" else name: array}
    return {f"{name}{k + 1}": column for k, column in enumerate(array.T if len(array) == length else array)}


def _as_grid(arrays: dict[str, np.ndarray], sizes: dict[str, int], reading: Reading, path: Path) -> Data:
    import xarray as xr

    time = with_role("time", sizes, reading)
    places = [name for name in sizes if name != time]
    # Positions of one length are a list of sites, unless an array has that length twice.
    scattered = len({sizes[name] for name in places}) == 1 and not any(
        array.shape.count(sizes[places[0]]) > 1 for array in arrays.values()
    )
    dims = {name: "site" if scattered and name != time and len(places) > 1 else name for name in sizes}
    variables = {}
    for name, array in arrays.items():
        if name in sizes or not set(array.shape) <= set(sizes.values()):
            continue
        fitting = [{dims[axis] for axis in sizes if sizes[axis] == size} for size in array.shape]
        if unclear := [sorted(choices) for choices in fitting if len(choices) > 1]:
            raise InputError(
                f"{path}: {listed(unclear[0])} have the same length, so the order of {name}'s "
                "dimensions is unknown. Name them in an xarray.Dataset, and pass that or save it as NetCDF."
            )
        variables[name] = ([choices.pop() for choices in fitting], array)
    return xr.Dataset(variables, {name: (dims[name], arrays[name]) for name in sizes})
