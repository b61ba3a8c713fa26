"""GRIB messages as lazy variables, from one scan of their headers. Each keeps its own grid, level, run and span."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dynamend.arrays import Ints
from dynamend.io.boxes import Box, boxed_variable
from dynamend.io.conventions import DEGREES, variable_name
from dynamend.io.extras import needed
from dynamend.io.reading import Reading

_LEVELS = {
    "isobaricInhPa": {"standard_name": "air_pressure", "units": "hPa", "positive": "down"},
    "isobaricInPa": {"standard_name": "air_pressure", "units": "Pa", "positive": "down"},
    "heightAboveGround": {"standard_name": "height", "units": "m", "positive": "up"},
    "depthBelowSea": {"standard_name": "depth", "units": "m", "positive": "down"},
}
_NUMBERS = ("discipline", "parameterCategory", "parameterNumber", "indicatorOfParameter")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "D": 86400}
_ATTRS = {"long_name": "name", "units": "units", "standard_name": "cfName"}
_ATTRS |= {
    f"GRIB_{key}": key for key in ("paramId", "shortName", "stepType", "typeOfLevel", "uvRelativeToGrid")
}


class _Kind(NamedTuple):
    """What the messages of one variable share."""

    name: str
    level_type: str
    step_type: str
    grid: str


class _Message(NamedTuple):
    """Times are seconds since 1970. The value is a statistic over the `span` that ends at `valid`."""

    offset: tuple[Path, Any]
    issued: int
    valid: int
    span: int
    member: int
    level: float


class _Grid(NamedTuple):
    """`order` puts a message's values into `sizes`."""

    sizes: dict[str, int]
    order: Ints
    coordinates: dict[str, Any]


def read_grib(path: Path, reading: Reading, *others: Path) -> xr.Dataset:
    """Frames are at their valid times. If runs overlap in those, it is an archive along `time` and `step`.

    Files whose runs share only their last and first frames are one series, in which the later run wins.
    """
    found, attrs, grids = defaultdict[_Kind, list[_Message]](list), {}, dict[str, _Grid]()
    streams = {file: needed("cfgrib", file).FileStream(str(file), errors="raise") for file in (path, *others)}
    for file, (offset, field) in (
        (file, item) for file, stream in streams.items() for item in stream.items()
    ):
        name = field.get("cfVarName", "unknown")
        name = variable_name(field["shortName"] if name in ("unknown", "~") else name)
        if name == "unknown":
            name = "_".join(["parameter", *(str(field[k]) for k in _NUMBERS if field.get(k) is not None)])
        kind = _Kind(name, field["typeOfLevel"], field["stepType"], field["md5GridSection"])
        if kind not in found:
            stated = {key: field.get(source, "unknown") for key, source in _ATTRS.items()}
            attrs[kind] = {key: value for key, value in stated.items() if value not in ("unknown", "~")}
        if kind.grid not in grids:
            grids[kind.grid] = _grid(field, list(grids.values()))
        found[kind].append(_message((file, offset), field))
    every = [message for messages in found.values() for message in messages]
    shared = len({message.issued for message in every}) - 1 if others else 0
    overlap = any(
        len({(m.issued, m.valid) for m in each}) > len({m.valid for m in each}) + shared
        for each in found.values()
    )
    clock = (
        {"time": lambda m: m.issued, "step": lambda m: m.valid - m.issued}
        if overlap
        else {"valid_time": lambda m: m.valid}
    )
    lines = {dim: np.unique([key(m) for m in every]) for dim, key in clock.items()}
    data = xr.Dataset(
        coords={dim: line.astype("m8[s]" if dim == "step" else "M8[s]") for dim, line in lines.items()}
    )
    if overlap:
        data.coords["valid_time"] = data["time"] + data["step"]
        data["time"].attrs["standard_name"] = "forecast_reference_time"
    for kind, messages in found.items():
        messages.sort(key=lambda message: (message.span > 0, message.issued))
        index = {dim: np.searchsorted(lines[dim], [key(m) for m in messages]) for dim, key in clock.items()}
        _add(data, kind, messages, index, attrs[kind], grids[kind.grid])
    return data


def _message(offset: Any, field: Any) -> _Message:
    def seconds(date: str, time: str) -> int:
        day, clock = f"{field[date]:08}", field[time]
        return (
            int(np.datetime64(f"{day[:4]}-{day[4:6]}-{day[6:]}", "s").astype(int))
            + clock // 100 * 3600
            + clock % 100 * 60
        )

    span = 0
    if field["stepType"] != "instant":
        unit = field.get("stepUnits:str", "h")
        span = (field["endStep:int"] - field["startStep:int"]) * _SECONDS[unit[-1]] * int(unit[:-1] or 1)
    times = seconds("dataDate", "dataTime"), seconds("validityDate", "validityTime")
    return _Message(offset, *times, span, field.get("number", 0), field["level:float"])


def _grid(field: Any, earlier: list[_Grid]) -> _Grid:
    lat, lon = np.asarray(field["latitudes"]), np.asarray(field["longitudes"])
    suffix, order = f"_{len(earlier) + 1}" if earlier else "", np.arange(len(lat))
    north, east = f"latitude{suffix}", f"longitude{suffix}"
    if field["gridType"] in ("regular_ll", "regular_gg") or field.get("Ni", 2**31) * field.get(
        "Nj", 2**31
    ) == len(lat):
        shape = (field["Nj"], field["Ni"])
        order = order.reshape(shape[::-1]).T if field.get("jPointsAreConsecutive") else order.reshape(shape)
        lat, lon, order = lat[order], lon[order], order.copy()
        if field.get("alternativeRowScanning"):
            order[1::2] = order[1::2, ::-1].copy()
        if field["gridType"] in ("regular_ll", "regular_gg"):
            dims, lat, lon = ((north,), (east,)), lat[:, 0], lon[0]
            sizes = dict(zip((north, east), shape, strict=True))
        else:
            sizes = dict(zip((f"y{suffix}", f"x{suffix}"), shape, strict=True))
            dims = tuple(sizes), tuple(sizes)  # type: ignore[assignment]
    else:
        sizes = {f"values{suffix}": len(lat)}
        dims = tuple(sizes), tuple(sizes)  # type: ignore[assignment]
    for grid in earlier:  # sections may differ in what does not place a point
        if all(
            np.array_equal(own, old[1])
            for own, old in zip((lat, lon), grid.coordinates.values(), strict=True)
        ):
            return grid._replace(order=order)
    return _Grid(sizes, order, {north: (dims[0], lat, DEGREES["lat"]), east: (dims[1], lon, DEGREES["lon"])})


def _add(
    data: xr.Dataset,
    kind: _Kind,
    messages: list[_Message],
    index: dict[str, Ints],
    attrs: dict,
    grid: _Grid,
) -> None:
    """A name or an axis that is taken gets a suffix."""
    names = (kind.name, f"{kind.name}_{kind.level_type}", f"{kind.name}_{kind.level_type}_{kind.step_type}")
    name = next((name for name in names if name not in data), f"{kind.name}_{len(data)}")
    sizes: dict[Hashable, int] = {dim: data.sizes[dim] for dim in index}
    if any(message.span for message in messages):
        lengths = np.full(tuple(sizes.values()), np.nan)
        lengths[tuple(index.values())] = [message.span for message in messages]
        data[f"{name}_span"] = (
            tuple(sizes),
            lengths,
            {"long_name": f"time that {name} is taken over", "units": "s"},
        )
        attrs = attrs | {"span": f"{name}_span"}
    level = _LEVELS.get(kind.level_type, {"standard_name": "model_level_number"})
    for dim, values, about in (
        ("number", [m.member for m in messages], {"standard_name": "realization"}),
        (kind.level_type, [m.level for m in messages], level),
    ):
        line, at = np.unique(values, return_inverse=True)
        if len(line) > 1:
            dim = dim if dim not in data.dims or np.array_equal(data[dim], line) else f"{dim}_{name}"
            data.coords[dim], index[dim], sizes[dim] = (dim, line, about), at, len(line)
    offsets = np.full(tuple(sizes.values()), None, object)
    for at, message in zip(zip(*index.values(), strict=True), messages, strict=True):
        offsets[at] = message.offset
    data.coords.update(grid.coordinates)
    read = partial(_decoded, xr.Variable(tuple(sizes), offsets), grid)
    data[name] = boxed_variable(sizes | grid.sizes, xr.Variable((), np.float32(0), attrs), read)


def _decoded(offsets: xr.Variable, grid: _Grid, box: Box) -> xr.Variable:
    """Only the messages of the issues, leads and members that are asked for."""
    wanted, order = offsets.isel(box, missing_dims="ignore").values, grid.order[(*map(box.get, grid.sizes),)]
    block = np.full((*wanted.shape, *order.shape), np.nan, np.float32)
    for at, offset in np.ndenumerate(wanted):
        if offset is not None:
            field = needed("cfgrib", offset[0]).FileStream(str(offset[0]))[offset[1]]
            field["missingValue"] = gap = np.finfo(np.float32).max.item()
            values = np.atleast_1d(field["values"])
            block[at] = np.where(values == gap, np.nan, values)[order]
    return xr.Variable((*offsets.dims, *grid.sizes), block)
