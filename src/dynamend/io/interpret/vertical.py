"""Heights of terrain-following levels."""

import re

import xarray as xr


def heights(data: xr.Dataset, name: str, dims: list[str]) -> xr.Variable | None:
    """Metres above the sea surface at rest, for the CF ocean sigma and s-coordinates; else None."""
    level = data.variables[name]
    kind = level.attrs.get("standard_name")
    stated = level.attrs.get("formula_terms") or level.encoding.get("formula_terms", "")
    terms = {term: data.variables.get(source) for term, source in re.findall(r"(\w+):\s*(\S+)", stated)}
    depth, stretch, critical = terms.get("depth"), terms.get("C"), terms.get("depth_c")
    if depth is None or not set(depth.dims) <= set(dims):
        return None
    level = level.to_base_variable()
    if kind == "ocean_sigma_coordinate":
        return level * depth
    if stretch is None or critical is None:
        return None
    if kind == "ocean_s_coordinate_g1":
        return critical * level + (depth - critical) * stretch
    if kind == "ocean_s_coordinate_g2":
        return depth * (critical * level + depth * stretch) / (critical + depth)
    return None
