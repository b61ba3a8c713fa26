"""Land masks: which variables are one, and which of their values is land."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.errors import InputError
from dynamend.io.reading import Reading

_MASK = re.compile(
    r"(wet_?dry_|sea_?|ocean_?|water_?|wet_?|fluid_?|land_?(sea_?)?|solid_?|[tuv])?mask(_?(rho|psi|[tuvc]))?|(is_?)?land|wet"
)


class MaskOption(NamedTuple):
    file: str | None
    name: str | None
    land: float | None


def mask_option(reading: Reading) -> MaskOption:
    """--mask [FILE:]NAME[=VALUE] or FILE[=VALUE], in parts."""
    if not isinstance(reading.mask, str | PathLike):
        return MaskOption(None, None, None)
    text, land = fspath(reading.mask), None
    if found := re.fullmatch(r"(.+)=(-?\d+(?:\.\d*)?)", text):
        text, land = found[1], float(found[2])
    file, _, name = text.rpartition(":")
    if Path(text).suffix and not Path(file or "\0").suffix:
        return MaskOption(text, None, land)
    return MaskOption(file or None, name, land)


def is_mask(name: str, attrs: Mapping[Any, Any]) -> bool:
    return bool(_MASK.fullmatch(name.lower())) or attrs.get("standard_name") in (
        "land_binary_mask",
        "sea_binary_mask",
    )


def land_of(mask: Floats, name: str, attrs: Mapping[Any, Any], land: float | None, label: str) -> Bools:
    """Where `mask` says land. Packed masks come back a little off 0 and 1, hence the rounding."""
    rounded = np.round(mask)
    if land is None:
        meanings = str(attrs.get("flag_meanings", "")).lower().split()
        flags = np.atleast_1d(attrs.get("flag_values", []))
        if "land" in meanings and len(flags) == len(meanings):
            land = float(flags[meanings.index("land")])
    if land is not None:
        return (rounded == land) | np.isnan(mask)
    if not np.isin(rounded[~np.isnan(mask)], (0, 1)).all():
        raise InputError(
            f"{label}: the mask {name!r} holds more than 0 and 1. Say which value is land with "
            f"--mask {name}=VALUE, or pass --mask none."
        )
    return (rounded == 1) if one_is_land(name, attrs) else (rounded != 1)


def one_is_land(name: str, attrs: Mapping[Any, Any]) -> bool:
    words = " ".join(str(attrs.get(key, "")) for key in ("long_name", "comment", "description")).lower()
    if stated := re.search(
        r"\b([01])\s*(?:=|:|for|is|over|on)\s*land|land\s*(?:=|:|is|\()\s*([01])\b", words
    ):
        return "1" in stated.groups()
    return bool(re.match(r"(is_?)?land|solid|lsm", f"{attrs.get('standard_name', '')}{name}".lower()))
