"""Finding a dataset's time, and the positions of each variable's values."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.sites import Sites
from dynamend.io.interpret import positions, vertical
from dynamend.io.names import SPELLINGS, find, plain, station_text
from dynamend.io.reading import Reading

_STANDARD_NAMES = {
    "time": ("time",),
    "lon": ("longitude",),
    "lat": ("latitude",),
    "x": ("projection_x_coordinate", "grid_longitude"),
    "y": ("projection_y_coordinate", "grid_latitude"),
    "z": ("depth", "height", "altitude", "air_pressure", "model_level_number"),
}
_UNITS = {"lon": r"degrees?[_ ]?e(ast)?", "lat": r"degrees?[_ ]?n(orth)?"}
_VERTICAL_DIMENSIONS = ("lev", "level", "levels", "height", "altitude", "plev", "deptht", "sigma", "layer")
_IDENTIFIERS = re.compile(r"(?!.*grid).*id|reach|basin|catchment|hru|seg(ment)?")
_NOT_SPACE = re.compile(
    r"member|realization|number|ens.*|run|freq.*|dir.*|step|lead.*|.*time.*|n?bnds?|nv|band|tracer"
)


def holds_dates(variable: xr.Variable) -> bool:
    if variable.dtype.kind == "O" and variable.size and variable.ndim <= 1:
        return hasattr(variable.values.flat[0], "calendar")
    return variable.dtype.kind == "M"


def fitness(data: xr.Dataset, name: Hashable, role: str, reading: Reading) -> int:
    """How surely a variable plays `role`: 3 by option, 2 by attribute, 1 by its name, 0 not at all."""
    for other in SPELLINGS:
        if (
            (given := getattr(reading, other))
            and plain(given) == plain(name)
            and find(given, map(str, data.variables))
        ):
            return 3 * (other == role)
    variable = data.variables[name]
    attrs, spelt = variable.attrs, plain(name)
    if role == "station":
        usual = spelt in SPELLINGS[role] and (variable.dtype.kind != "f" or name in data.dims)
        labels = variable.dtype.kind in "USOT" or (
            variable.dtype.kind in "iu" and _IDENTIFIERS.fullmatch(spelt)
        )
        named = usual or bool(labels and name in data.dims)
        return 2 if attrs.get("cf_role") == "timeseries_id" else int(named and not holds_dates(variable))
    if role == "time":
        usual = spelt in SPELLINGS[role] and variable.ndim <= 1 and (name != "T" or name in data.dims)
        return 2 * holds_dates(variable) or int(
            variable.dtype.kind in "iufm" and (usual or attrs.get("axis") == "T")
        )
    if variable.dtype.kind not in "iuf":
        return 0
    if role == "z" and "formula_terms" in attrs:
        return 2
    layers = variable.ndim == 1 and re.search(r"layer|level|interface", str(variable.dims[0]), re.IGNORECASE)
    if role == "z" and name not in data.coords and spelt != "z" and not layers:
        return 0
    units = str(attrs.get("units", "")).lower()
    if attrs.get("standard_name") in _STANDARD_NAMES[role] or re.fullmatch(_UNITS.get(role, "\0"), units):
        return 2
    if role == "z" and (spelt in _VERTICAL_DIMENSIONS or "positive" in attrs):
        return 1
    by_axis = attrs.get("axis") == role.upper()
    return int(
        spelt in SPELLINGS[role] or by_axis or (role in _UNITS and bool(re.match(f"{role}_", str(name))))
    )


def time_name(data: xr.Dataset, reading: Reading, wanted: Sequence[str] = ()) -> str | None:
    """Of several time axes, the one that most variables use."""

    def merit(name: Hashable) -> tuple[bool, bool, bool, int, bool, int]:
        dims = set(data.variables[name].dims)
        users = [
            other for other in data.data_vars if other != name and dims and dims <= set(data[other].dims)
        ]
        score = fitness(data, name, "time", reading)
        used = any(other in wanted for other in users)
        issue = "reference" in f"{name} {data.variables[name].attrs.get('standard_name')}"
        return score == 3, used, not issue, len(users), name == "valid_time", score

    bounds = {variable.attrs.get("bounds") for variable in data.variables.values()}
    found = [
        name
        for name in data.variables
        if name not in (*wanted, *bounds) and fitness(data, name, "time", reading)
    ]
    return str(max(found, key=merit)) if found else None


@dataclass(frozen=True)
class Space:
    """`sites` are a variable's values along `dims`, flattened and then taken in `order`.

    The file gave the `unplaced` ones no position. `vertical` has the attributes of z.
    """

    dims: tuple[str, ...]
    order: Ints | None
    sites: Sites
    roles: dict[str, str]
    unplaced: Bools | None
    vertical: Mapping[Any, Any]


def space_of(
    data: xr.Dataset,
    name: str,
    dims: list[str],
    reading: Reading,
    wanted: Sequence[str],
    middle: float | None,
) -> Space | None:
    """None if a dimension is not one of space. A grid round the globe is cut opposite `middle`."""
    roles = _roles(data, name, dims, reading, wanted)
    found = {role: _squeezed(data.variables[roles[role]], dims) for role in roles}
    if (heights := vertical.wrf_heights(data, dims)) is not None:
        found["z"], roles["z"] = heights, "PH"
    elif "z" in found:
        found["z"] = vertical.levels_of(data, found["z"], dims, data.variables[name].dims)
    station = found.pop("station", None)
    if station is not None and dims and not station.ndim:
        station = None
        del roles["station"]
    for dim in dims:
        if any(dim in variable.dims for variable in (*found.values(), station) if variable is not None):
            continue
        if plain(dim) in SPELLINGS["station"] and station is None:
            station = xr.Variable(dim, np.arange(data.sizes[dim]))
            continue
        free = [axis for axis in (("z",) if "lon" in found else ("x", "y", "z")) if axis not in found]
        if (
            not free
            or _NOT_SPACE.fullmatch(dim.lower())
            or data[dim].dtype.kind not in "iuf"
            or station is not None
        ):
            return None
        if (
            "lon" in found
            and dim not in data.coords
            and plain(dim) != "z"
            and not dim.startswith(("s_", "bottom"))
        ):
            return None
        axis = (
            plain(dim)
            if plain(dim) in free
            else next((a for a in free if a not in map(plain, dims)), free[0])
        )
        found[axis], roles[axis] = data[dim].variable, dim
        if axis == "z" and dim not in data.variables:
            found[axis] = xr.Variable(dim, data[dim].values, vertical.NUMBERED)
    if any(variable.ndim for variable in found.values()):
        flat: list[str] = [axis for axis in ("x", "y", "z") if axis in found and not found[axis].ndim]
    else:
        flat = [axis for axis in found if axis == "z" or np.isnan(found[axis].values)]
    found = {axis: found[axis] for axis in positions.AXES if axis in found and axis not in flat}
    roles = {role: source for role, source in roles.items() if role not in flat}
    return _arranged(data, dims, found, station, roles, middle)


def _roles(
    data: xr.Dataset, name: str, dims: list[str], reading: Reading, wanted: Sequence[str]
) -> dict[str, str]:
    own = data.variables[name]
    stated = str(own.encoding.get("coordinates") or own.attrs.get("coordinates", "")).split()
    candidates = [
        str(other)
        for other, variable in data.variables.items()
        if other != name and other not in wanted and set(variable.dims) <= set(own.dims) | _singles(data)
    ]
    roles: dict[str, str] = {}
    for role in ("lon", "lat", "x", "y", "z", "station"):
        scores = {
            other: fitness(data, other, role, reading) for other in candidates if other not in roles.values()
        }
        # A position that changes in time is kept only for grids, whose files repeat it in every frame.
        fits = [other for other, score in scores.items() if score and _is_fixed(data, other, role, dims)]
        if fits:
            roles[role] = max(fits, key=lambda o: (scores[o] == 3, o in stated, data[o].size > 1, scores[o]))
    chosen = (reading.x or reading.y) and roles.keys() & {"x", "y"} and not reading.lon
    for role in ("x", "y") if {"lon", "lat"} <= roles.keys() and not chosen else ("lon", "lat"):
        roles.pop(role, None)
    if "z" in roles and not _is_vertical_axis(data, roles, reading):
        del roles["z"]
    return roles


def _singles(data: xr.Dataset) -> set[Hashable]:
    return {dim for dim, size in data.sizes.items() if size == 1}


def _is_fixed(data: xr.Dataset, name: str, role: str, dims: list[str]) -> bool:
    own = set(data.variables[name].dims) - _singles(data)
    return own <= set(dims) or ((role in _UNITS or (role == "z" and name in data.coords)) and len(own) > 2)


def _is_vertical_axis(data: xr.Dataset, roles: dict[str, str], reading: Reading) -> bool:
    """A station's altitude or the depth of the bed is a predictor, not an axis."""
    flat = {dim for role, name in roles.items() if role != "z" for dim in data[name].dims}
    if reading.z or not set(data[roles["z"]].dims) <= flat:
        return True
    z = data[roles["z"]]
    plan = [data[roles[axis]] for axis in ("lon", "lat", "x", "y") if axis in roles]
    if z.ndim == 1 and plan and all(each.dims == z.dims for each in plan):  # sites above each other
        plan_count, count = (len(np.unique(np.column_stack(axes), axis=0)) for axes in (plan, [*plan, z]))
        if count >= 2 * plan_count:
            return True
    return "x" in roles and plain(z.name) == "z" and z.ndim == 1 and bool(z.max() > z.min())


def _squeezed(variable: xr.Variable, dims: list[str]) -> xr.Variable:
    """Without the dimensions along which it does not change, so that a mesh grid counts as rectilinear."""
    variable = variable.isel({dim: 0 for dim in variable.dims if dim not in dims}).compute()
    for dim in variable.dims if variable.ndim > 1 else ():
        if (variable == variable.isel({dim: 0})).all():
            variable = variable.isel({dim: 0})
    return variable


def _arranged(
    data: xr.Dataset,
    dims: list[str],
    found: dict[str, xr.Variable],
    station: xr.Variable | None,
    roles: dict[str, str],
    middle: float | None,
) -> Space | None:
    values = {axis: variable.copy(data=_decimal(variable.values)) for axis, variable in
              ((axis, variable.to_base_variable()) for axis, variable in found.items())}  # fmt: skip
    for axis in values.keys() & {"lon", "lat"}:
        if str(values[axis].attrs.get("units")).lower().startswith("rad"):
            values[axis] = values[axis].copy(data=np.degrees(values[axis].values))
    if (
        {"lon", "lat"} <= values.keys()
        and values["lon"].dims == values["lat"].dims
        and values["lon"].ndim == 2
    ):
        void = positions.placeholders(values["lon"].values, values["lat"].values)
        values |= {
            axis: values[axis].copy(data=np.where(void, np.nan, values[axis])) for axis in ("lon", "lat")
        }
    if "lon" in values:
        values["lon"] = values["lon"].copy(data=_longitudes(values["lon"].values, middle))
    used = [
        str(dim) for variable in (*values.values(), station) if variable is not None for dim in variable.dims
    ]
    if set(used) != set(dims):
        return None
    sizes = {dim: data.sizes[dim] for dim in used}
    gridded = len(sizes) == len(values) > 0 and all(variable.ndim for variable in values.values())
    ranks = [np.arange(size) for size in sizes.values()]
    if gridded and all(variable.ndim == 1 for variable in values.values()):
        ranks = [np.unique(variable.values, return_index=True)[1] for variable in values.values()]
        if station is not None and prod(map(len, ranks)) < prod(sizes.values()):
            gridded, ranks = False, [np.arange(size) for size in sizes.values()]
        elif middle is None or "lon" not in values:
            ranks = [np.argsort(variable.values, kind="stable") for variable in values.values()]
    order = (
        np.ravel(np.ravel_multi_index(np.ix_(*ranks), tuple(sizes.values()))) if sizes else np.zeros(1, int)
    )
    where = np.empty((len(order), len(values)))
    unplaced = np.zeros(len(order), bool)
    for index, variable in enumerate(values.values()):
        if gridded and 0 < np.isnan(variable.values).mean() < 1:
            unplaced |= np.isnan(variable.set_dims(sizes).values.ravel()[order])
            variable = variable.copy(data=positions.continued(variable.values))
        where[:, index] = variable.set_dims(sizes).values.ravel()[order]
    names = (
        ()
        if station is None
        else tuple(map(station_text, station.set_dims(sizes).values.ravel()[order].tolist()))
    )
    sites = Sites(tuple(values), where, tuple(map(len, ranks)) if gridded else (), names)
    if len(sizes) == 1 and len(values) > 1 and not names and np.isfinite(where).all():
        rank, grid = positions.as_grid(order, sites)
        if grid.shape:
            order, sites = np.argsort(rank), grid
    in_order = len(order) == prod(sizes.values()) and (np.diff(order) == 1).all()
    return Space(
        tuple(sizes),
        None if in_order else order,
        sites,
        roles,
        unplaced if unplaced.any() else None,
        found["z"].attrs if "z" in found else {},
    )


def _decimal(values: np.ndarray) -> Floats:
    """float32 axes as the decimals that they stand for, so that a station at 50.2 is on the edge at 50.2."""
    short = values.dtype == np.float32 and values.size <= 100_000
    return (values.astype(str) if short else values).astype(float)


def _longitudes(lon: Floats, middle: float | None) -> Floats:
    lon = positions.joined(lon)
    round_the_globe = (
        lon.ndim == 1 and len(lon) > 2 and np.ptp(lon) + 1.5 * np.median(np.diff(np.sort(lon))) >= 360
    )
    return positions.wrapped(lon, middle - 180) if round_the_globe and middle is not None else lon
