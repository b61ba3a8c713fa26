"""Opening NetCDF, Zarr and GRIB lazily."""

import mmap
import warnings
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from dynamend.errors import InputError
from dynamend.io.extras import needed
from dynamend.io.reading import Reading

_SMALL_BYTES = 2**20


def read_netcdf(path: Path, reading: Reading) -> xr.Dataset:
    if _is_cut_short(path):
        raise InputError(f"{path}: is cut short: it holds less than its header says. Copy or write it again.")
    return _decoded(xr.open_dataset(path, engine="netcdf4", cache=False, decode_cf=False), path)


def read_zarr(path: Path, reading: Reading) -> xr.Dataset:
    needed("zarr", path)
    return _decoded(
        xr.open_dataset(path, engine="zarr", cache=False, decode_cf=False, consolidated=False), path
    )


def _decoded(raw: xr.Dataset, path: Path) -> xr.Dataset:
    for variable in raw.variables.values():
        # Packing tools leave a float's fill value on the integers, where it would become a real value.
        fill = variable.attrs.get("_FillValue")
        if (
            variable.dtype.kind in "iu"
            and fill is not None
            and abs(float(fill)) > np.iinfo(variable.dtype).max + 1
        ):
            del variable.attrs["_FillValue"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        try:
            return xr.decode_cf(raw, decode_timedelta=False)
        except ValueError as error:
            stated = {
                v.attrs["units"] for v in raw.variables.values() if " since " in str(v.attrs.get("units"))
            }
            raise InputError(
                f"{path}: its time units ({', '.join(sorted(stated))}) give no dates. Write them as days, "
                "hours, minutes or seconds since a date."
            ) from error


def read_grib(path: Path, reading: Reading) -> xr.Dataset:
    """Frames are at their valid times. Variables on different kinds of level are put side by side."""
    options = {
        "indexpath": "",
        "time_dims": ("valid_time",),
        "errors": "raise",
    }  # no index file is left behind
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        parts = needed("cfgrib", path).open_datasets(str(path), backend_kwargs=options, cache=False)
    if not parts:
        raise InputError(f"{path}: holds no GRIB message. Check that it is the right file.")
    merged: list[xr.Dataset] = []
    for part in parts:
        levels = [name for name in part.coords if not part[name].ndim and name != "valid_time"]
        taken = {name for other in merged for name in other.data_vars}
        renames = {
            name: f"{name}_{part[name].attrs.get('GRIB_typeOfLevel')}"
            for name in part.data_vars
            if name in taken
        }
        merged.append(part.drop_vars(levels).rename(renames))
        for variable in merged[-1].data_vars.values():
            variable.attrs = {key: value for key, value in variable.attrs.items() if str(value) != "unknown"}
    return xr.merge(merged, join="outer", compat="override")


def _is_cut_short(path: Path) -> bool:
    """From a file, netCDF-C reads the missing end of a classic format as zeros. From memory, it refuses."""
    with path.open("rb") as file:
        if file.read(3) != b"CDF":
            return False
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        if len(content) > _SMALL_BYTES:
            _last_values(content)
            return False
        # It reads a header in chunks that may pass the end of a small file. So pad, and see if that shows.
        return _last_values(content[:] + bytes(_SMALL_BYTES)) != _last_values(
            content[:] + b"\1" * _SMALL_BYTES
        )
    except OSError, RuntimeError:
        return True


def _last_values(content: Any) -> list[bytes]:
    with netCDF4.Dataset("memory", memory=content) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        return [np.asarray(v[(-1,) * v.ndim]).tobytes() for v in file.variables.values() if v.size]
