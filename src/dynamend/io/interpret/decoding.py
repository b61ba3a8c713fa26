"""A dataset as CF says to read it, after the habits of well-known models are put into CF's terms."""

import re
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from dynamend.errors import InputError
from dynamend.io.interpret.dialects import in_cf_terms


def decoded(data: xr.Dataset, label: str, raw: bool = False) -> xr.Dataset:
    """A `raw` one is as its file has it; any other may be decoded in part. The argument stays as it is."""
    data = data.copy()
    for variable in data.variables.values() if raw else ():
        _settle_fill(variable)
    counts = {name: v for name, v in data.variables.items() if " since " in str(v.attrs.get("units"))}
    undated = {name: v.attrs.pop("units") for name, v in counts.items() if not _gives_dates(v)}
    if raw or len(counts) > len(undated):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            data = xr.decode_cf(data, decode_timedelta=False)
    for name, units in undated.items():
        data.variables[name].attrs["units"] = units
        data = _with_months(data, name, units)
    for variable in data.variables.values():
        _unpack_range(variable)
    data = in_cf_terms(data)
    if undated and not any(variable.dtype.kind in "MO" for variable in data.variables.values()):
        raise InputError(
            f"{label}: its time units ({', '.join(sorted(set(undated.values())))}) give no dates. Write them as days, "
            "hours, minutes or seconds since a date."
        )
    return data


def _settle_fill(variable: xr.Variable) -> None:
    """Unwritten integers hold their type's default fill, which unpacking would make a plausible value."""
    from netCDF4 import default_fillvals

    dtype, fill = variable.dtype, variable.attrs.get("_FillValue")
    if dtype.kind not in "iu":
        return
    # Packing tools leave a float's fill value on the integers, where it would become a real value.
    if fill is not None and abs(float(fill)) > np.iinfo(dtype).max + 1:
        del variable.attrs["_FillValue"]
    elif fill is None and dtype.itemsize > 1 and variable.attrs.keys() & {"scale_factor", "add_offset"}:
        variable.attrs["_FillValue"] = dtype.type(default_fillvals[dtype.str[1:]])


def _gives_dates(variable: xr.Variable) -> bool:
    attrs = {key: variable.attrs[key] for key in ("units", "calendar") if key in variable.attrs}
    if not re.search(r" since +-?\d+-\d| since +\d{4}", attrs["units"]):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            xr.coders.CFDatetimeCoder().decode(xr.Variable("time", [0], attrs)).load()
    except ValueError:
        return False
    return True


def _with_months(data: xr.Dataset, name: object, units: str) -> xr.Dataset:
    """Months and years since a date have no fixed length, so they are counted on the calendar."""
    found = re.fullmatch(r"(month|year)s? since (\d{4})-(\d\d?)-0?1\b.*", units)
    if not found:
        return data
    variable = data.variables[name]
    months = (
        variable.values * (12 if found[1] == "year" else 1) + 12 * (int(found[2]) - 1970) + int(found[3]) - 1
    )
    dates = pd.DatetimeIndex(
        np.floor(np.ravel(months) + 1e-6).astype(int).astype("datetime64[M]").astype("M8[s]")
    )
    return data.assign_coords({name: (variable.dims, dates.to_numpy().reshape(variable.shape))})


def _unpack_range(variable: xr.Variable) -> None:
    """CF 8.1: a packed variable's valid range is in packed integers."""
    encoding, attrs = variable.encoding, variable.attrs
    if encoding.keys() & {"scale_factor", "add_offset"}:
        for key in attrs.keys() & {"valid_range", "valid_min", "valid_max"}:
            if (limit := np.asarray(attrs[key])).dtype.kind in "iu":
                limit = limit.view(f"u{limit.itemsize}") if encoding.get("_Unsigned") == "true" else limit
                attrs[key] = limit * float(encoding.get("scale_factor", 1)) + float(
                    encoding.get("add_offset", 0)
                )
