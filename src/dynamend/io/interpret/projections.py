"""CF grid mappings: between longitude and latitude, and a grid's own x and y."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import CoordinateSystem
from dynamend.errors import InputError
from dynamend.io.interpret.units import are_alike, scale_between


def mapping_of(data: Any, name: str) -> Mapping[str, Any] | None:
    """The attributes of a variable's grid mapping, or of the file's only one."""
    variable = data.variables[name]
    stated = re.findall(
        r"[^\s:]+", str(variable.attrs.get("grid_mapping") or variable.encoding.get("grid_mapping"))
    )
    found = [data.variables[word].attrs for word in stated[:1] if word in data.variables] or [
        other.attrs
        for other in data.variables.values()
        if other.attrs.keys() & {"grid_mapping_name", "crs_wkt"}
    ]
    return dict(found[0]) if len(found) == 1 else None


def projected(system: CoordinateSystem, lon: Floats, lat: Floats, label: str) -> tuple[Floats, Floats] | None:
    """None if there is no mapping."""
    if (found := _transformer(system, label)) is None:
        return None
    x, y = np.array(found[0].transform(lon, lat)) / found[1]
    return _finite(x), _finite(y)


def unprojected(system: CoordinateSystem, x: Floats, y: Floats, label: str) -> tuple[Floats, Floats] | None:
    if (found := _transformer(system, label)) is None:
        return None
    lon, lat = found[0].transform(x * found[1], y * found[1], direction="INVERSE")
    return _finite(lon), _finite(lat)


def is_angular(system: CoordinateSystem) -> bool:
    return "latitude_longitude" in str((system.mapping or {}).get("grid_mapping_name"))


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _transformer(system: CoordinateSystem, label: str) -> tuple[Any, float] | None:
    """From degrees; and the size of the file's unit of length in the projection's own."""
    if not (mapping := system.mapping):
        return None
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    code = re.search(
        r"[1-9]\d{3,}", str(mapping.get("epsg") or mapping.get("EPSG_code") or mapping.get("epsg_code"))
    )
    if zone := mapping.get("utm_zone_number"):
        code = code or re.match(r"\d+", str(32600 + int(zone) if zone > 0 else 32700 - int(zone)))
    if not code and str(mapping.get("grid_mapping_name", "")).lower().startswith("unknown"):
        return None
    units = system.units.get("x", "")
    metres = scale_between(units, "m", label).factor if are_alike(units, "m") else None
    # CF gives the false origin in the units of the axes.
    origin = {
        key: mapping[key] * (metres or 1) for key in ("false_easting", "false_northing") if key in mapping
    }
    try:
        crs = CRS.from_epsg(code[0]) if code else CRS.from_cf({**mapping, **origin})
        # A datum that has a name is shifted from GPS's. A model's bare sphere takes the degrees as they are.
        named = bool(code or mapping.keys() & {"crs_wkt", "spatial_ref", "towgs84"}) and crs.is_projected
        base = CRS.from_epsg(4326) if named else crs.source_crs or crs
        transformer = Transformer.from_crs(base, crs, always_xy=True)
    except (ProjError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{label}: its positions need the grid mapping, which is incomplete ({error}). Mend it, or give both "
            "sides in the same coordinates."
        ) from error
    return transformer, metres / crs.axis_info[
        0
    ].unit_conversion_factor if metres and crs.is_projected else 1.0
