"""Opening NetCDF and Zarr lazily, with nothing decoded."""

import mmap
import os
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from xarray.backends.file_manager import FILE_CACHE
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from dynamend.errors import InputError
from dynamend.io.extras import needed
from dynamend.io.reading import Reading

_SMALL_BYTES = 2**20


def read_netcdf(path: Path, reading: Reading) -> xr.Dataset:
    if _is_cut_short(path):
        raise InputError(f"{path}: is cut short: it holds less than its header says. Copy or write it again.")
    close_handles(path)
    return xr.open_dataset(path, engine="netcdf4", cache=False, decode_cf=False)


def close_handles(path: Path) -> None:
    """xarray shares one handle among all who read a path, also once another file has taken that name.

    They reopen it when they next read. A second handle beside theirs could crash HDF5.
    """
    with NETCDF4_PYTHON_LOCK:
        for key in FILE_CACHE:
            if key[:3] == [netCDF4.Dataset, (os.path.abspath(path),), "r"]:  # noqa: PTH100 (as xarray spells it)
                FILE_CACHE.pop(key).close()


def read_zarr(path: Path, reading: Reading) -> xr.Dataset:
    needed("zarr", path)
    return xr.open_dataset(path, engine="zarr", cache=False, decode_cf=False, consolidated=False)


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
