"""What WRF, FVCOM, ICON and ERA5 write in their own way, in CF's terms. Each function leaves other files alone."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from dynamend.arrays import Floats
from dynamend.io.conventions import ACCUMULATED
from dynamend.io.lazy import lazy_variable


def in_cf_terms(data: xr.Dataset) -> xr.Dataset:
    encoding = data.encoding
    for dialect in (_wrf, _fvcom, _icon, _era5):
        data = dialect(data)
    data.encoding = encoding
    return data


def _wrf(data: xr.Dataset) -> xr.Dataset:
    """Dates are the text of `Times`. Rain adds up from the start, less what was tipped into buckets."""
    if "west_east" not in data.dims:
        return data
    if "Times" in data.variables and "Time" not in data.variables and data["Times"].dims[:1] == ("Time",):
        cells = data["Times"].values.astype(str).reshape(data.sizes["Time"], -1)
        dates = pd.to_datetime(["".join(row) for row in cells], format="%Y-%m-%d_%H:%M:%S")
        data = data.assign_coords(Time=dates)
    for name, variable in list(data.data_vars.variables.items()):
        if str(variable.attrs.get("description", "")).upper().startswith("ACCUMULATED"):
            variable.attrs.setdefault("cell_methods", ACCUMULATED)
        size = float(data.attrs.get("BUCKET_MM" if "RAIN" in str(name) else "BUCKET_J", 0))
        if size > 0 and (tips := data.variables.get(f"I_{name}")) is not None:
            whole = lazy_variable(
                variable.sizes, float, partial(_with_buckets, variable, tips, size), variable.attrs
            )
            data = data.drop_vars(f"I_{name}").assign({name: whole})
    return data


def _with_buckets(rest: xr.Variable, tips: xr.Variable, size: float, start: int, stop: int) -> Floats:
    return rest[start:stop].values + size * tips[start:stop].values.astype(float)


def _fvcom(data: xr.Dataset) -> xr.Dataset:
    """`time` is often in single precision, so minutes off. Elements lack levels, and one pair of axes may be zeros."""
    if "node" not in data.dims or not data.variables.keys() & {"Itime2", "siglay", "nv"}:
        return data
    if {"Itime", "Itime2", "time"} <= data.variables.keys() and data["Itime"].dtype.kind == "M":
        exact = data["Itime"].values + data["Itime2"].values.astype("timedelta64[ms]")
        data = data.assign_coords(time=data["time"].copy(data=exact.astype(data["time"].dtype)))
    if {"lon", "lat", "x"} <= data.variables.keys() and not (
        data["lon"].values.any() or data["lat"].values.any()
    ):
        data = data.drop_vars(["lon", "lat", "lonc", "latc"], errors="ignore")
    for name in data.variables.keys() & {"xc", "yc"}:
        data.variables[name].attrs.setdefault("axis", str(name)[0].upper())
    for name in data.variables.keys() & {"Itime", "Itime2", "iint"}:
        data.variables[name].attrs.setdefault("cf_role", "clock")
    if (
        {"nv", "siglay", "h"} <= data.variables.keys()
        and "nele" in data.dims
        and "siglay_height" not in data.variables
    ):
        corners = data["nv"].transpose(..., "nele").values.astype(int) - 1
        heights = data.variables["siglay"].transpose("siglay", ...).values.reshape(data.sizes["siglay"], -1)
        heights = (heights * data["h"].values)[:, corners].mean(axis=1)
        attrs = {"standard_name": "altitude", "positive": "up", "units": "m"}
        data = data.assign_coords(siglay_height=(("siglay", "nele"), heights, attrs))
    return data


def _icon(data: xr.Dataset) -> xr.Dataset:
    """Times may be written as 20200131.5, and means run from their origin. The grid's file has `cell` for `ncells`."""
    for name, variable in list(data.variables.items()):
        if variable.attrs.get("units") == "day as %Y%m%d.%f":
            day, share = np.divmod(np.ravel(variable.values), 1)
            dates = pd.to_datetime(day.astype(int).astype(str), format="%Y%m%d") + pd.to_timedelta(
                share, "D"
            ).round("s")
            data = data.assign_coords({name: (variable.dims, dates.to_numpy().reshape(variable.shape))})
    for name, variable in list(data.data_vars.variables.items()):
        running = "mean since" in str(variable.attrs.get("long_name")) and "span" not in variable.attrs
        if running and "time" in variable.dims and data["time"].dtype.kind == "M":
            origin = data["time"].encoding.get("units", "").partition(" since ")[2]
            seconds = (
                data["time"].values - np.datetime64(pd.Timestamp(origin or data["time"].values[0]))
            ) / np.timedelta64(1, "s")
            variable.attrs |= {"cell_methods": "time: mean", "span": f"{name}_span"}
            data = data.assign({f"{name}_span": ("time", seconds, {"units": "s"})})
    if {"clon", "clat", "vertex_of_cell"} <= data.variables.keys() and "cell" in data.dims:
        data = xr.Dataset(coords={name: data.variables[name] for name in ("clon", "clat")}).rename_dims(
            cell="ncells"
        )
    return data


def _era5(data: xr.Dataset) -> xr.Dataset:
    """Final and preliminary values lie along `expver`. A month's mean of an amount is one for each day."""
    for variable in data.variables.values():
        if variable.attrs.get("GRIB_stepType") in ("avgad", "avgid") and "since" not in variable.attrs.get(
            "units", ""
        ):
            if variable.attrs["GRIB_stepType"] == "avgad":
                variable.attrs["units"] = f"{variable.attrs.get('units', '').partition(' of ')[0]} day-1"
            variable.attrs |= {"cell_methods": "time: mean", "GRIB_stepType": "monthly"}
    if "expver" not in data.dims:
        return data
    merged = {}
    for name, variable in data.data_vars.variables.items():
        if "expver" in variable.dims and variable.ndim > 1:
            versions = [variable.isel(expver=k) for k in np.argsort(data["expver"].values)]
            read = partial(_first_known, versions)
            merged[name] = lazy_variable(versions[0].sizes, variable.dtype, read, variable.attrs)
    return data.drop_dims("expver").assign(merged)


def _first_known(versions: list[xr.Variable], start: int, stop: int) -> Floats:
    values = versions[0][start:stop].values
    for later in versions[1:]:
        values = np.where(np.isnan(values), later[start:stop].values, values)
    return values
