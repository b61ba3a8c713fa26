"""MIKE meshes, grids and time series (dfsu, dfs0 to dfs3)."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynamend.io.conventions import DEGREES, variable_name
from dynamend.io.extras import needed
from dynamend.io.lazy import lazy_variable
from dynamend.io.reading import Reading


def read_mike(path: Path, reading: Reading) -> xr.Dataset:
    mikeio = needed("mikeio", path)
    if path.suffix.lower() == ".dfs0":
        series = mikeio.read(path)
        return xr.Dataset(
            {variable_name(item.name): ("time", item.values, _attrs(item.item)) for item in series},
            {"time": series.time},
        )
    file = mikeio.open(path)
    first = file.read(time=[0], keepdims=True)
    file.read(time=[len(file.time) - 1], items=[len(first) - 1])  # fails now if the file is cut short
    coordinates = _coordinates(first.geometry, first.dims[1:]) | {"time": file.time}
    sizes = dict(zip(first.dims, (len(file.time), *first.shape[1:]), strict=True))
    variables = {
        variable_name(item.name): lazy_variable(
            sizes, np.float32, partial(_frames, path, item.name), _attrs(item)
        )
        for item in first.items
    }
    if path.suffix.lower() == ".dfsu" and "z" not in coordinates:
        variables["bed_level"] = xr.Variable(first.dims[1], first.geometry.element_coordinates[:, 2])
    return xr.Dataset(variables, coordinates)


def _frames(path: Path, name: str, start: int, stop: int) -> np.ndarray:
    return (
        needed("mikeio", path)
        .read(path, items=[name], time=list(range(start, stop)), keepdims=True)[0]
        .values
    )


def _attrs(item: Any) -> dict[str, str]:
    units = item.unit.name
    spelt = units if units.startswith("degree") or units == "PSU" else item.unit.short_name
    return {"long_name": item.type.name.replace("_", " ")} | (
        {} if units == "undefined" else {"units": spelt}
    )


def _coordinates(geometry: Any, dims: tuple[str, ...]) -> dict[str, Any]:
    names = (
        {"x": "lon", "y": "lat"}
        if geometry.is_geo and len(dims) + hasattr(geometry, "element_coordinates") > 1
        else {}
    )
    if hasattr(geometry, "element_coordinates"):
        axes = "xyz" if geometry.is_layered else "xy"
        found = {axis: (dims[0], geometry.element_coordinates[:, k]) for k, axis in enumerate(axes)}
    else:
        found = {axis: (axis, getattr(geometry, axis)) for axis in dims}
    return {
        names.get(axis, axis): (*line, DEGREES.get(names.get(axis, ""), {})) for axis, line in found.items()
    }
