"""Recognising columns and variables by their usual spellings."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from dynamend.errors import InputError
from dynamend.io.reading import Reading

# The first spelling that a file has wins.
_SPELLINGS = {
    "time": "datetime timestamp validtime time date t times dates datum timeutc datetimeutc dateutc utc "
    "oceantime yyyymmdd yyyymmddhh yyyymmddhhmm timesec timeseconds fecha zeit messdatum "
    "timecounter",
    "station": "station stationid stationcode stationno stationnumber stn stnid site siteid siteno gauge "
    "gaugeid gage buoy buoyid sensor sensorid probe platform stationname sitename location stations node "
    "stationsid "
    "id name",
    "lon": "lon longitude long lng lons londeg navlon xlong",
    "lat": "lat latitude lats latdeg navlat xlat",
    "x": "x easting xcoord",
    "y": "y northing ycoord",
    "z": "z depth zcoord",
}
SPELLINGS = {role: words.split() for role, words in _SPELLINGS.items()}
ROLES = tuple(SPELLINGS)
_DATE_PARTS = {
    "year": ("year yyyy yr", "YY"),
    "month": ("month mo", "MM"),
    "day": ("day dy", "DD"),
    "day of year": ("doy dayofyear", ""),
    "hour": ("hour hr hh", ""),
    "minute": ("minute", "mm"),
    "second": ("second", "ss"),
}
DATE_PARTS = (*_DATE_PARTS, "doy")
_BRACKETED = re.compile(r"(.+?)\s*[\[(]([^\[\]()]+)[\])]")


def split_units(name: object) -> tuple[str, str | None]:
    """A name and what follows it in brackets, as in level [m]."""
    found = _BRACKETED.fullmatch(str(name).strip())
    return (found[1], found[2].strip()) if found else (str(name).strip(), None)


def plain(name: object) -> str:
    """A name without case, punctuation or bracketed units."""
    return _plain(str(name))


@lru_cache(maxsize=2**16)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", split_units(name)[0]).casefold()


def find(wanted: str, names: Iterable[str]) -> str | None:
    """`wanted` itself, or else the only name that is spelt like it."""
    names = list(names)
    if wanted in names:
        return wanted
    alike = [name for name in names if plain(name) == plain(wanted)]
    return alike[0] if len(alike) == 1 else None


def require(wanted: str, names: Collection[str], label: str, option: str) -> str:
    found = find(wanted, names)
    if found is None:
        raise InputError(f"{label}: has no variable {wanted!r}. Give {option} one of: {listed(names)}.")
    return found


def option_for(options: Mapping[str, str], prefix: str, names: Iterable[str]) -> str | None:
    """What options with that `prefix` ("sim:", "obs:" or none) say of the first of `names` that they have."""
    plain_keys = {
        key: value for key, value in options.items() if prefix or not key.startswith(("sim:", "obs:"))
    }
    own = {key.removeprefix(prefix): value for key, value in plain_keys.items() if key.startswith(prefix)}
    return next((own[key] for name in names if (key := find(name, own))), None)


def respelled(names: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    """Station ids as `known` spells them, where just one of those differs only in case, blanks or leading zeros."""

    def loose(name: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[ _]+", " ", name.casefold()))

    exact = set(known)
    if not exact or exact.issuperset(names):
        return tuple(names)
    spellings: dict[str, str | None] = {}
    for name in exact:
        spellings[loose(name)] = None if loose(name) in spellings else name
    return tuple(name if name in exact else spellings.get(loose(name)) or name for name in names)


def with_role(role: str, names: Iterable[str], reading: Reading) -> str | None:
    """The name that plays `role`: the one that an option gives, or else a usual spelling."""
    names = list(names)
    given = {other: find(name, names) for other in ROLES if (name := getattr(reading, other))}
    if given.get(role):
        return given[role]
    spelt = {plain(name): name for name in reversed(names) if name not in given.values()}
    if split_units(spelt.get("t"))[0] == "T":  # a temperature
        del spelt["t"]
    return next((spelt[word] for word in SPELLINGS[role] if word in spelt), None)


def listed(names: Iterable[object], most: int = 40) -> str:
    words = [str(name) for name in names]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more or "(none)"


def label_of(data: Any, otherwise: str = "the data") -> str:
    """What messages call an opened file."""
    notes = data.attrs if hasattr(data, "columns") else data.encoding
    return str(notes.get("source") or otherwise)


def station_text(value: object) -> str:
    """A station id as text, and "" for none. pandas holds whole numbers as floats once one is missing."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).strip()
    return "" if text in ("nan", "NaN", "None", "<NA>") else text


def date_parts(names: Iterable[str]) -> dict[str, str]:
    """The columns of a date that is split into year, month and so on; empty if there is none."""
    names = list(names)
    spelt = {plain(name): name for name in names}
    found = {}
    for part, (words, abbreviation) in _DATE_PARTS.items():
        usual = [spelt[word] for word in words.split() if word in spelt] + [
            n for n in names if n and n == abbreviation
        ]
        if usual:
            found[part] = usual[0]
    if "month" in found:
        found.pop("day of year", None)
    if "hour" not in found:
        found = {part: name for part, name in found.items() if part not in ("minute", "second")}
    return found if "year" in found and found.keys() & {"month", "day of year"} else {}


def without_index(table: Any) -> Any:
    """A DataFrame whose named index, or index of dates, has become columns."""
    timed = table.index.dtype.kind in "Mm" and not find("time", map(str, table.columns))
    if any(name is not None for name in table.index.names) or timed:
        names = [name or ("time" if table.index.nlevels == 1 else "index") for name in table.index.names]
        kept = [name for name in names if name not in table.columns]
        return table.rename_axis(names).reset_index(level=kept).reset_index(drop=True) if kept else table
    return table
