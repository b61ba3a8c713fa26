"""ROMS currents, which lie on cell faces and along the grid, as east and north at cell centres."""

from functools import partial

import numpy as np
import xarray as xr

from dynamend.io.lazy import lazy_variable

_PAIRS = (("u", "v"), ("ubar", "vbar"), ("uice", "vice"), ("sustr", "svstr"))
_FACES = {"eta_u": "eta_rho", "xi_u": "xi_rho", "eta_v": "eta_rho", "xi_v": "xi_rho"}


def with_true_currents(data: xr.Dataset) -> xr.Dataset:
    """Add `u_eastward` and `v_northward` (ROMS's own names), and likewise for the other vector pairs."""
    if not {"xi_u", "eta_v", "xi_rho", "eta_rho"} <= set(data.dims) or "angle" not in data.variables:
        return data
    result, superseded = data.copy(), {}
    for u, v in _PAIRS:
        if u not in data or v not in data or data[u].ndim < 3:
            continue
        sizes = {_FACES.get(str(dim), dim): data.sizes[_FACES.get(str(dim), dim)] for dim in data[u].dims}
        for name, way in ((u, "eastward"), (v, "northward")):
            superseded[name] = f"{name}_{way}"
            if superseded[name] not in data:
                attrs = {
                    "long_name": f"{way} {name} at cell centres",
                    "units": data[name].attrs.get("units", ""),
                }
                variable = lazy_variable(sizes, data[name].dtype, partial(_rotated, data, u, v, way), attrs)
                variable.encoding["coordinates"] = "lon_rho lat_rho" if "lon_rho" in data else "x_rho y_rho"
                result[superseded[name]] = variable
    result.encoding = data.encoding | {"superseded": superseded, "stored": tuple(data.data_vars)}
    return result


def _rotated(data: xr.Dataset, u: str, v: str, way: str, start: int, stop: int) -> np.ndarray:
    angle = data["angle"].transpose("eta_rho", "xi_rho").values
    if str(data["angle"].attrs.get("units", "")).startswith("deg"):
        angle = np.radians(angle)
    along = _centred(data, u, "mask_u", -1, slice(start, stop))
    across = _centred(data, v, "mask_v", -2, slice(start, stop))
    if way == "eastward":
        return along * np.cos(angle) - across * np.sin(angle)
    return along * np.sin(angle) + across * np.cos(angle)


def _centred(data: xr.Dataset, name: str, mask: str, axis: int, frames: slice) -> np.ndarray:
    """Face k lies between centres k and k + 1. Nothing flows through a face on land."""
    faces = np.nan_to_num(data.variables[name][frames].values)
    if mask in data:
        faces = np.where(data[mask].values > 0.5, faces, 0)
    centres = np.arange(data.sizes["xi_rho" if axis == -1 else "eta_rho"])
    return (faces.take(centres - 1, axis, mode="clip") + faces.take(centres, axis, mode="clip")) / 2
