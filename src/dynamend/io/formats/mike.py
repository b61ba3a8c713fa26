"""MIKE meshes, grids and time series (dfsu, dfs0 to dfs3)."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynamend.arrays import Floats
from dynamend.io.conventions import ACCUMULATED, DEGREES, variable_name
from dynamend.io.extras import needed
from dynamend.io.geometry import Polygons, note_geometry
from dynamend.io.lazy import lazy_variable
from dynamend.io.reading import Reading

# By DataValueType: instantaneous, accumulated, step accumulated, mean step backward and forward.
_STATISTICS: tuple[dict[str, str], ...] = (
    {},
    {"cell_methods": ACCUMULATED},
    {"cell_methods": "time: sum (up to the stamp)"},
    {"cell_methods": "time: mean (up to the stamp)"},
    {"cell_methods": "time: mean"},
)
_ALONG = {"u_velocity_component": "sea_water_x_velocity", "v_velocity_component": "sea_water_y_velocity"}


def read_mike(path: Path, reading: Reading) -> xr.Dataset:
    mikeio = needed("mikeio", path)
    if path.suffix.lower() == ".dfs0":
        return _series(mikeio.read(path))
    file = mikeio.open(path)
    geometry, times = file.geometry, _times(path)
    sizes, coordinates = (_mesh if path.suffix.lower() == ".dfsu" else _grid)(geometry)
    mapping = _mapping(geometry.projection_string)
    data = xr.Dataset({"crs": ((), 0, mapping)} if mapping else {}, coordinates | {"time": times})
    whole: dict[Any, int] = {"time": len(times), **sizes}
    for item in file.items:
        attrs = _attrs(item) | ({"grid_mapping": "crs"} if mapping else {})
        if "row" in sizes and item.type.name in _ALONG:
            attrs["standard_name"] = _ALONG[item.type.name]
        read = partial(_frames, path, item.name, tuple(sizes.values()))
        data[variable_name(item.name)] = lazy_variable(whole, np.float32, read, attrs)
    read(len(times) - 1, len(times))  # fails now if the file is cut short
    if "element" in sizes and "z" not in coordinates:
        data["bed_level"] = "element", geometry.element_coordinates[:, 2]
        note_geometry(data, next(iter(coordinates)), _polygons(geometry), on_nodes=False)
    return data


def _polygons(geometry: Any) -> Polygons:
    counts = np.array([len(element) for element in geometry.element_table])
    corners = np.full((len(counts), counts.max()), -1)
    corners[np.arange(counts.max()) < counts[:, None]] = np.concatenate(list(geometry.element_table))
    return Polygons(geometry.node_coordinates[:, 0], geometry.node_coordinates[:, 1], corners)


def _series(items: Any) -> xr.Dataset:
    """Items that are named "place: quantity", as MIKE writes points, become a variable along `station`."""
    data, found = xr.Dataset(coords={"time": items.time}), defaultdict[str, dict[str, Any]](dict)
    for item in items:
        place, _, quantity = item.name.rpartition(": ")
        found[quantity][place] = item
    places = list(dict.fromkeys(place for each in found.values() for place in each))
    if "" in places or len(places) < 2:
        return data.assign(
            {variable_name(item.name): ("time", item.values, _attrs(item.item)) for item in items}
        )
    for quantity, each in found.items():
        columns = [
            each[place].values if place in each else np.full(len(items.time), np.nan) for place in places
        ]
        data[variable_name(quantity)] = (
            ("time", "station"),
            np.column_stack(columns),
            _attrs(next(iter(each.values())).item),
        )
    return data.assign_coords(station=places)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """MIKE IO's own reading rounds steps to seconds and takes no uneven ones, so frames come from the layer below."""
    from mikecore.DfsFileFactory import DfsFileFactory

    file = DfsFileFactory.DfsGenericOpen(str(path))
    try:
        yield file
    finally:
        file.Close()


def _times(path: Path) -> np.ndarray:
    with _opened(path) as file:
        axis, frames = file.FileInfo.TimeAxis, np.arange(file.FileInfo.TimeAxis.NumberOfTimeSteps)
        if axis.IsEquidistant():
            elapsed = axis.StartTimeOffset + axis.TimeStep * frames
        else:
            elapsed = np.array([file.ReadItemTimeStep(1, int(frame)).Time for frame in frames])
        start = np.datetime64(axis.StartDateTime if axis.IsCalendar() else "1970-01-01", "us")
        return start + np.round(1e6 * axis.ToSeconds(elapsed)).astype("timedelta64[us]")


def _frames(path: Path, name: str, shape: tuple[int, ...], start: int, stop: int) -> Floats:
    with _opened(path) as file:
        number = 1 + [item.Name for item in file.ItemInfo].index(name)
        block = np.array([file.ReadItemTimeStep(number, frame).Data for frame in range(start, stop)])
        return np.where(block == np.float32(file.FileInfo.DeleteValueFloat), np.nan, block).reshape(
            -1, *shape
        )


def _attrs(item: Any) -> dict[str, str]:
    units = item.unit.name
    spelt = units if units.startswith("degree") or units == "PSU" else item.unit.short_name
    attrs = {"long_name": item.type.name.replace("_", " ")} | _STATISTICS[int(item.data_value_type)]
    return attrs | ({} if units == "undefined" else {"units": spelt})


def _mapping(projection: str) -> dict[str, str]:
    if zone := re.fullmatch(r"UTM-(\d+)", projection):
        return {"epsg": f"{32600 + int(zone[1])}"}
    return {"crs_wkt": projection} if projection.startswith("PROJCS") else {}


def _named(geometry: Any, lines: dict[str, tuple[Any, Floats]]) -> dict[str, Any]:
    names = {"x": "lon", "y": "lat"} if geometry.is_geo and len(lines) > 1 else {}
    attrs = DEGREES | {"z": {"positive": "up", "units": "m"}}
    return {
        names.get(axis, axis): (*line, attrs.get(names.get(axis, axis), {})) for axis, line in lines.items()
    }


def _mesh(geometry: Any) -> tuple[dict[str, int], dict[str, Any]]:
    centres = geometry.element_coordinates.copy()
    if geometry.is_layered:  # a column's centres are equal but for rounding
        top = np.asarray(geometry.top_elements)
        centres[:, :2] = centres[top[np.searchsorted(top, np.arange(len(centres)))], :2]
    axes = "xyz" if geometry.is_layered else "xy"
    return {"element": len(centres)}, _named(
        geometry, {a: ("element", centres[:, k]) for k, a in enumerate(axes)}
    )


def _grid(geometry: Any) -> tuple[dict[str, int], dict[str, Any]]:
    """A turned grid counts from its origin, and its `orientation` is clockwise from north."""
    lines: dict[str, tuple[Any, Floats]] = {
        axis: (axis, getattr(geometry, axis)) for axis in "zyx" if hasattr(geometry, f"n{axis}")
    }
    sizes = {axis: len(line) for axis, (_, line) in lines.items()}
    if "y" in lines and abs(geometry.orientation) > 1e-6:
        sizes = {{"x": "column", "y": "row"}.get(axis, axis): size for axis, size in sizes.items()}
        where = (geometry.x + 1j * geometry.y[:, None]) * np.exp(-1j * np.radians(geometry.orientation))
        lines |= {
            "x": (("row", "column"), geometry.origin[0] + where.real),
            "y": (("row", "column"), geometry.origin[1] + where.imag),
        }
    return sizes, _named(geometry, lines)
