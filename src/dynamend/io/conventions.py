"""CF attributes, for what is read from other formats and for an output."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from dynamend.core.intervals import is_probability

DESCRIPTIONS = {
    "_std": "standard deviation of the error of {}",
    "_lower": "lower end of the 90% interval of {}",
    "_upper": "upper end of the 90% interval of {}",
}
LISTED = "listed_site"  # the dimension of the places of a table, which only counts them
ACCUMULATED = "time: sum (accumulated since the start)"
DEGREES = {
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
}
_OUTDATED = ("valid_range", "valid_min", "valid_max", "actual_range", "_FillValue", "missing_value")
_SHARED = ("units", "span", "GRIB_stepType", "coordinates", "grid_mapping", "mesh", "location")


def variable_name(heading: object) -> str:
    """CF lists names with blanks between them, and NetCDF takes a slash for a folder."""
    return re.sub(r"[^\w.+-]+", "_", str(heading)).strip("_") or "unnamed"


def corrected_attrs(raw: Mapping[Any, Any], units: str | None, name: str, suffix: str) -> dict[str, Any]:
    """The attributes of the variable `name + suffix`, from those of the raw `name`."""
    attrs = {key: value for key, value in raw.items() if key not in _OUTDATED} | (
        {"units": units} if units else {}
    )
    if not suffix:
        others = [*str(attrs.get("ancillary_variables", "")).split(), *(name + end for end in DESCRIPTIONS)]
        return attrs | ({} if " " in name else {"ancillary_variables": " ".join(dict.fromkeys(others))})
    kept = {key: attrs[key] for key in _SHARED if key in attrs}
    if suffix == "_std" and str(attrs.get("standard_name", "")).isidentifier():
        kept["standard_name"] = f"{attrs['standard_name']} standard_error"
    subject = attrs.get("long_name", name)
    if is_probability(suffix):
        threshold = f"{suffix.rpartition('_')[2]} {attrs.get('units', '')}".strip()
        return kept | {"long_name": f"probability of {subject} above {threshold}", "units": "1"}
    if suffix.startswith("_q"):
        return kept | {"long_name": f"{float(suffix[2:]):g}% quantile of {subject}"}
    return kept | {"long_name": DESCRIPTIONS.get(suffix, "a draw of {}").format(subject)}


def completed(data: Any, roles: Mapping[str, str], corrected: Iterable[str]) -> Any:
    """With a line of history, and the attributes that CF asks for and the input lacks."""
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    line = f"{now}: dynamend {version('dynamend')} corrected {', '.join(corrected)}"
    result = data.copy().assign_attrs(
        history="\n".join(filter(None, [line, str(data.attrs.get("history", ""))])),
        Conventions=data.attrs.get("Conventions", "CF-1.11"),
    )
    result.encoding = {}
    usual = {name: DEGREES.get(role, {}) for role, name in roles.items()}
    bounds = {variable.attrs.get("bounds") for variable in data.variables.values()}
    for name, variable in result.variables.items():
        if name == roles.get("time") and variable.dtype.kind in "MO":
            usual[name] = {"standard_name": "time"}
        variable.attrs = usual.get(name, {}) | variable.attrs
        if name not in bounds and "standard_name" not in variable.attrs:
            variable.attrs.setdefault("long_name", str(name))
    return result
