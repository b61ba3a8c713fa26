"""Writing NetCDF and Zarr a block at a time, so that no variable is ever whole in memory."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynamend.core.frames import spans
from dynamend.errors import InputError
from dynamend.io.write import samples
from dynamend.io.write.saving import format_of, staged

_LARGE = 100_000
_CHUNK_VALUES = 2**20
_INTEGER_ENCODING = ("dtype", "_FillValue")
_KEPT_ENCODING = ("units", "calendar", "coordinates", "bounds", "grid_mapping")


def write(
    data: xr.Dataset,
    path: str | os.PathLike[str],
    pending: Collection[str] = (),
    fill: Callable[[Mapping[str, Any]], None] | None = None,
    time_dim: str | None = None,
) -> None:
    """The `pending` variables of `data` are only placeholders: `fill` gets their arrays in the file."""
    data = _unpacked(data)
    large = [
        str(n)
        for n, v in data.data_vars.items()
        if n in pending or (v.size > _LARGE and v.dtype.kind in "iuf")
    ]
    store = _zarr if format_of(path) == ".zarr" else _netcdf
    with staged(path) as scratch, store(data.drop_vars(large), scratch) as create:
        arrays = {name: create(name, _described(data, name), time_dim) for name in large}
        lazy = [name for name in large if name not in pending and data.variables[name].chunks]
        if lazy:
            _store(
                [_encoded(data.variables[name]).data for name in lazy],
                [arrays[name] for name in lazy],
                store is _zarr,
            )
        for name in large:
            if name not in pending and name not in lazy:
                _copy(data.variables[name], arrays[name], time_dim)
        if fill:
            fill(arrays)


def _store(sources: list[Any], targets: list[Any], zarr: bool) -> None:
    """In one computation, since they share their tasks. No two tasks may write one Zarr chunk."""
    import dask.array

    if not zarr:  # an open NetCDF file belongs to this process, and its library takes one caller at a time
        dask.array.store(sources, targets, lock=False, scheduler="synchronous")
        return
    aligned = [source.rechunk(target.chunks) for source, target in zip(sources, targets, strict=True)]
    dask.array.store(aligned, targets, lock=False)


def _is_integer(variable: xr.Variable) -> bool:
    """In its file. A fill value makes it a float once it is read."""
    encoding = variable.encoding
    plain = (
        not encoding.keys() & {"scale_factor", "add_offset", "_Unsigned"}
        and encoding.get("_FillValue") is not None
    )
    return plain and variable.dtype.kind == "f" and np.dtype(encoding.get("dtype", float)).kind in "iu"


def _unpacked(data: xr.Dataset) -> xr.Dataset:
    data = data.copy()
    data.encoding = {}
    for name, variable in data.variables.items():
        kept = _KEPT_ENCODING + _INTEGER_ENCODING * _is_integer(variable)
        variable.encoding = {
            key: value for key in kept if (value := variable.encoding.get(key)) is not None and value != ""
        }
        if variable.dtype.kind == "M" and "units" in variable.encoding:
            variable.encoding["dtype"] = "float64"
        if name in data.dims or name in (v.attrs.get("bounds") for v in data.variables.values()):
            variable.encoding["_FillValue"] = None  # CF allows no gaps in an axis
        if variable.attrs.get("bounds", name) not in data.variables:
            del variable.attrs["bounds"]
        if "coordinates" in variable.encoding:
            stated = [other for other in variable.encoding["coordinates"].split() if other in data.variables]
            variable.encoding["coordinates"] = " ".join(stated) or None
    return data


def _described(data: xr.Dataset, name: str) -> xr.Variable:
    """With the `coordinates` attribute that xarray would have written."""
    variable = data.variables[name].copy(deep=False)
    beside = [str(other) for other in data[name].coords if other not in data.dims]
    stated = variable.encoding | {"coordinates": variable.encoding.get("coordinates") or " ".join(beside)}
    variable.attrs = {key: stated[key] for key in ("coordinates", "grid_mapping") if stated.get(key)} | {
        key: value for key, value in variable.attrs.items() if key != "_FillValue"
    }
    return variable


def _encoded(variable: xr.Variable) -> xr.Variable:
    dtype, gap = _stored_as(variable)
    return variable.fillna(gap).astype(dtype) if _is_integer(variable) else variable


def _stored_as(variable: xr.Variable) -> tuple[np.dtype, Any]:
    """The type, and the fill value."""
    if _is_integer(variable):
        return np.dtype(variable.encoding["dtype"]), variable.encoding["_FillValue"]
    return variable.dtype, np.nan if variable.dtype.kind == "f" else None


def _copy(variable: xr.Variable, array: Any, time_dim: str | None) -> None:
    axis = variable.dims.index(time_dim) if time_dim in variable.dims else 0
    for start, stop in spans(variable.shape[axis], variable.size // variable.shape[axis]):
        part = (*[slice(None)] * axis, slice(start, stop))
        array[part] = _encoded(variable[part]).values


@contextmanager
def _netcdf(small: xr.Dataset, path: Path) -> Iterator[Callable[..., Any]]:
    import netCDF4

    def create(name: str, variable: xr.Variable, time_dim: str | None) -> Any:
        for dim, size in variable.sizes.items():
            if dim not in file.dimensions:
                file.createDimension(str(dim), size)
        dtype, gap = _stored_as(variable)
        array = file.createVariable(name, dtype, tuple(map(str, variable.dims)), fill_value=gap)
        array.setncatts(variable.attrs)
        array.set_auto_maskandscale(False)
        return array

    try:
        small.to_netcdf(path, engine="netcdf4")
        with netCDF4.Dataset(path, "a") as file:
            yield create
    except RuntimeError as error:
        if not str(error).startswith("NetCDF"):
            raise
        raise InputError(
            f"{path.name}: cannot be written ({error}). Check that the disk has room."
        ) from error


@contextmanager
def _zarr(small: xr.Dataset, path: Path) -> Iterator[Callable[..., Any]]:
    import zarr

    def create(name: str, variable: xr.Variable, time_dim: str | None) -> Any:
        along = time_dim if time_dim in variable.dims else next(iter(variable.dims), None)
        frames = max(
            1,
            _CHUNK_VALUES
            * variable.sizes.get(along, 1)
            * variable.sizes.get(samples.AXIS, 1)
            // variable.size,
        )
        longest = {str(along): frames} | {samples.AXIS: 1}  # draws are written one by one
        attrs: dict[str, Any] = {key: np.asarray(value).tolist() for key, value in variable.attrs.items()}
        return group.create_array(
            name,
            shape=variable.shape,
            dtype=_stored_as(variable)[0],
            chunks=tuple(min(size, longest.get(str(dim), size)) for dim, size in variable.sizes.items()),
            fill_value=_stored_as(variable)[1],
            attributes=attrs | {"_ARRAY_DIMENSIONS": list(map(str, variable.dims))},
        )

    # Format 2 is the one that every Zarr reader opens, and it has a standard for text.
    small.to_zarr(path, zarr_format=2, consolidated=False)
    group = zarr.open_group(path.resolve(), mode="r+")
    yield create
    zarr.consolidate_metadata(path)
