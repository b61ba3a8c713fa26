"""Datasets that are really tables (tracks, CF point and ragged station files), and tables as datasets."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dynamend.arrays import Floats
from dynamend.io import calendars
from dynamend.io.conventions import DEGREES, variable_name
from dynamend.io.interpret.coordinates import fitness, time_name
from dynamend.io.interpret.dates import row_times
from dynamend.io.interpret.time_columns import time_columns
from dynamend.io.interpret.units import bracketed_units
from dynamend.io.names import ROLES, respelled, split_units, with_role, without_index
from dynamend.io.reading import Reading

_NAME_ATTRIBUTES = ("station_id", "station_name", "station", "platform_code", "site_code", "name")


def is_list_of_rows(data: xr.Dataset, reading: Reading) -> bool:
    """Whether each value has its own time and place."""
    time = time_name(data, reading)
    dims = {dim for dim in data[time].dims if data.sizes[dim] > 1} if time else set()
    if len(dims) != 1:
        return len(dims) > 1
    return any(
        "sample_dimension" in variable.attrs
        or ("instance_dimension" in variable.attrs and dims <= set(variable.dims))
        or (_moves(data, name, dims) and _places(data, name, reading))
        for name, variable in data.variables.items()
    )


def is_wide(data: xr.Dataset, stations: Collection[str]) -> bool:
    """Whether its variables are plain series that are named after stations."""
    names = [str(name) for name in data.data_vars]
    return len(data.dims) == 1 and any(name in stations for name in respelled(names, stations))


def _moves(data: xr.Dataset, name: object, time_dims: set) -> bool:
    dims = {dim for dim in data[name].dims if data.sizes[dim] > 1}
    return time_dims <= dims and len(dims) <= 2


def _places(data: xr.Dataset, name: Hashable, reading: Reading) -> bool:
    """Along a time axis, a plain variable named x may as well be a state."""
    planar = name in data.coords or reading.x or time_name(data, reading) not in data.dims
    roles = ("lon", "lat", "station", *(("x", "y") if planar else ()))
    return any(fitness(data, name, role, reading) for role in roles)


def to_table(data: xr.Dataset, reading: Reading) -> pd.DataFrame:
    """A long table of the variables along the time's dimensions, with usual names for their roles."""
    data = _unragged(data)
    time, sizes = time_name(data, reading), _row_sizes(data, reading)
    if (
        time
        and (bounds := data.variables.get(data[time].attrs.get("bounds"))) is not None
        and bounds.dtype.kind == "M"
    ):
        start, end = bounds.transpose(next(d for d in bounds.dims if d not in data[time].dims), ...)
        data = data.assign(time_start=start, time_end=end)
    data = data[[name for name in data.variables if set(data[name].dims) <= sizes.keys()]]
    renames: dict[Hashable, str] = {time: "time"}
    for role in ("lon", "lat", "station"):
        best = max(data.variables, key=lambda name: fitness(data, name, role, reading))
        if (
            fitness(data, best, role, reading) > 1
            and not getattr(reading, role)
            and role not in data.variables
        ):
            renames[best] = role
    columns = {
        str(renames.get(name, name)): variable.set_dims(sizes).values.ravel()
        for name, variable in data.variables.items()
        if name in renames or name not in renames.values()
    }
    table = pd.DataFrame(columns)
    own_name = next((data.attrs[key] for key in _NAME_ATTRIBUTES if key in data.attrs), None)
    if own_name is not None and with_role("station", table.columns, reading) is None:
        table["station"] = str(own_name)
    table.attrs = {
        "variables": {str(name): dict(data[name].attrs) for name in data.variables if name != time}
    }
    return table


def _row_sizes(data: xr.Dataset, reading: Reading) -> dict[Hashable, int]:
    time = time_name(data, reading)
    along = set(data[time].dims) if time else set()
    bounds = {variable.attrs.get("bounds") for variable in data.variables.values()}
    found = [v for name, v in data.variables.items() if along <= set(v.dims) and name not in bounds]
    return dict(max(found, key=lambda variable: variable.ndim).sizes)


def with_row_values(data: xr.Dataset, columns: Mapping[str, Floats], reading: Reading) -> xr.Dataset:
    """The reverse of `to_table`, for some columns."""
    sizes = _row_sizes(_unragged(data), reading)
    return data.assign(
        {name: (tuple(sizes), values.reshape(*sizes.values())) for name, values in columns.items()}
    )


def _unragged(data: xr.Dataset) -> xr.Dataset:
    """Repeat each station's variables for each of its profiles, and each profile's for each of its samples."""
    links = {
        name: v
        for name, v in data.variables.items()
        if v.attrs.keys() & {"sample_dimension", "instance_dimension"}
    }
    for name in sorted(links, key=lambda name: "sample_dimension" in links[name].attrs):
        variable = data.variables[name]
        if "sample_dimension" in variable.attrs:
            parent, child = variable.dims[0], variable.attrs["sample_dimension"]
            written = np.repeat(np.arange(variable.size), np.nan_to_num(variable.values).astype(int).clip(0))
            index = np.pad(written, (0, data.sizes[child] - len(written)), constant_values=-1)
        else:
            parent, child = variable.attrs["instance_dimension"], variable.dims[0]
            index = np.nan_to_num(variable.values, nan=-1).astype(int)
        data = data.drop_vars([name]).isel({parent: xr.Variable(child, index.clip(0))})
        if (index < 0).any():  # not yet written
            own = [n for n, v in data.data_vars.items() if child in v.dims and v.dtype.kind == "f"]
            data = data.assign({n: data[n].where(xr.Variable(child, index >= 0)) for n in own})
    return data


def with_dates(table: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """For formats that have a type for dates: the time column as dates instead of text."""
    columns = time_columns(table, reading)
    if len(columns) != 1 or reading.calendar:
        return table
    if table[columns[0]].dtype.kind != "O" and getattr(table[columns[0]].dtype, "tz", None) is None:
        return table
    return table.assign(**{columns[0]: calendars.to_dates(*row_times(table, columns, reading, "the table"))})


def to_dataset(table: pd.DataFrame, reading: Reading) -> xr.Dataset:
    """The same rows along a dimension `row`, as CF point data."""
    table = with_dates(without_index(table), reading)
    roles = {name: role for role in ROLES if (name := with_role(role, table.columns, reading))}
    data = xr.Dataset(attrs={"Conventions": "CF-1.11"})
    for heading, column in table.items():
        bracketed = bracketed_units(str(heading))
        name = variable_name(split_units(heading)[0] if bracketed else heading)
        while name in data.variables:
            name += "_"
        units = table.attrs.get("units", {}).get(heading) or bracketed
        attrs = table.attrs.get("variables", {}).get(heading, {}) | ({"units": units} if units else {})
        attrs = {"standard_name": "time"} if column.dtype.kind == "M" else {"long_name": str(heading)} | attrs
        values = column.fillna("").to_numpy(str) if column.dtype.kind == "O" else column.to_numpy()
        target: Any = data.coords if heading in roles and roles[heading] not in ("x", "y", "z") else data
        target[name] = ("row", values, attrs | DEGREES.get(roles.get(heading, ""), {}))
    if {"time", "lon", "lat"} <= set(roles.values()):
        data.attrs["featureType"] = "point"
    return data
