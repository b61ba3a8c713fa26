"""The heights or pressures of levels that follow the terrain."""

import re
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import xarray as xr

NUMBERED = {"units": "levels"}  # neither heights nor pressures
_GRAVITY = 9.81  # as WRF has it


def levels_of(
    data: xr.Dataset, level: xr.Variable, dims: list[str], own_dims: Collection[Hashable]
) -> xr.Variable:
    """From CF's `formula_terms`, with the sea surface at rest and anything else as in the first frame.

    Any other level is returned as it is. `own_dims` are the variable's, of which `dims` are in space.
    """
    stated = level.attrs.get("formula_terms") or level.encoding.get("formula_terms", "")
    kind = str(level.attrs.get("standard_name", "")).replace("sigma/general", "sigma")  # FVCOM's spelling
    sources = dict(re.findall(r"(\w+):\s*(\S+)", stated))
    numbered = xr.Variable(level.dims, level.values, NUMBERED)
    if not sources:
        return numbered if re.search(r"_coordinate|level_number", kind) else level
    from cf_xarray.parametric import TRANSFORM_FROM_STDNAME

    sources.pop("eta", None)
    known = all(name in data.variables and set(data[name].dims) <= set(own_dims) for name in sources.values())
    if kind not in TRANSFORM_FROM_STDNAME or not known:
        return numbered
    terms = {term.lower(): _first_frame(data.variables[source], dims) for term, source in sources.items()}
    attrs: dict[str, Any] = {"units": "m", "positive": "up"}
    if "bedlevel" in terms:  # Delft3D-FM's term
        terms["depth"] = -terms["bedlevel"]
    if kind.startswith("ocean") and "depth" in terms:
        # The names only label the result's datum, but cf-xarray wants a matching set.
        terms["eta"] = xr.DataArray(0.0, attrs={"standard_name": "sea_surface_height_above_geoid"})
        terms["depth"].attrs["standard_name"] = "sea_floor_depth_below_geoid"
        terms.get("zlev", xr.DataArray()).attrs["standard_name"] = "altitude"
    elif pressure := terms.keys() & {"ps", "p0"}:
        attrs = {"units": terms[max(pressure)].attrs.get("units", "Pa")}
    else:
        terms.get("orog", xr.DataArray()).attrs["standard_name"] = "surface_altitude"
    try:
        found = TRANSFORM_FROM_STDNAME[kind].from_terms(terms).decode()
    except KeyError:  # a term is lacking
        return numbered
    # Land has no depth, and its levels still need a place and an order.
    across = [dim for dim in found.dims if dim not in level.dims[:1]]
    return xr.Variable(found.dims, found.fillna(found.mean(across)).values, attrs)


def wrf_heights(data: xr.Dataset, dims: list[str]) -> xr.Variable | None:
    """Metres above sea level, from the geopotential of the first frame."""
    if not ({"PH", "PHB"} <= data.variables.keys() and {"south_north", "west_east"} <= set(dims)):
        return None
    full = sum(data.variables[name].isel(Time=0, missing_dims="ignore") for name in ("PH", "PHB")) / _GRAVITY
    faces = np.asarray(full.transpose("bottom_top_stag", "south_north", "west_east"))  # type: ignore[union-attr]
    level = next((dim for dim in dims if dim.startswith("bottom_top")), None)
    heights = faces if level == "bottom_top_stag" else (faces[1:] + faces[:-1]) / 2
    return (
        xr.Variable((level, "south_north", "west_east"), heights, {"units": "m", "positive": "up"})
        if level
        else None
    )


def _first_frame(variable: xr.Variable, dims: list[str]) -> xr.DataArray:
    variable = variable.isel({dim: 0 for dim in variable.dims if dim not in dims})
    return xr.DataArray(variable.values.astype(float), dims=variable.dims, attrs=dict(variable.attrs))
