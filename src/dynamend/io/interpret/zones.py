"""Time zones in headings, columns and options, and local times in UTC."""

import re
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.names import plain, with_role
from dynamend.io.reading import Reading

# Abbreviations with one usual meaning, as hours ahead of UTC.
HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2}
HOURS |= {
    "EEST": 3,
    "JST": 9,
    "KST": 9,
    "AWST": 8,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "HST": -10,
}
HOURS |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9}
_UNCLEAR = ("CST", "IST", "BST", "AST")
# A pair such as CET/CEST, by its summer time.
_SEASONAL = {
    "CEST": "Europe/Paris", "MESZ": "Europe/Berlin", "WEST": "Europe/Lisbon", "EEST": "Europe/Athens",
    "BST": "Europe/London", "EDT": "America/New_York", "CDT": "America/Chicago", "MDT": "America/Denver",
    "PDT": "America/Los_Angeles", "AKDT": "America/Anchorage", "AEDT": "Australia/Sydney", "NZDT": "Pacific/Auckland",
}  # fmt: skip
_ABBREVIATION = "|".join(name for name in (*HOURS, *_UNCLEAR) if name != "Z")
_OFFSET = r"[+-]\d\d?(?::?\d\d)?"
_REGION = r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)/[\w/-]+"
_IN_HEADING = (
    rf"(?i:UTC|GMT){_OFFSET}|{_REGION}|(?<![A-Za-z])(?i:(?:{_ABBREVIATION})(?:[/_-](?:{_ABBREVIATION}))?)(?![A-Za-z])"
    rf"|(?<=[\[(])(?:{_OFFSET}|[A-Z]{{1,3}}T)(?=[\])])"
)
_COLUMNS = ("tz", "tzcd", "tzname", "timezone", "zeitzone", "utcoffset", "gmtoffset")


def zones_of(table: pd.DataFrame, heading: str, reading: Reading) -> pd.Series | str | None:
    """For each row or for all: from a column, or else the time's heading, or else the option."""
    given = None if (reading.time_zone or "obs:").startswith("obs:") else reading.time_zone
    found = re.search(_IN_HEADING, re.sub(r" ?([+/-]) ?", r"\1", heading.replace("−", "-")))
    stated = found and (found[0] if re.match(_REGION, found[0]) else found[0].upper())
    zone = given if not stated or (given and _is_unclear(stated)) else stated
    column = next((name for name in table.columns if _holds_zones(table, name)), None)
    if column is None:
        return zone
    zones = table[column].astype("str").str.strip().fillna(zone or "UTC")
    words = set(zones.unique())
    if plain(column) == "tzcd" or "CDT" in words:  # USGS's name for it
        zones = zones.replace({"CST": "-06:00", "AST": "-04:00"})
    if "GMT" in words:
        zones = zones.replace({"BST": "+01:00"})
    return zones.replace(dict.fromkeys(_UNCLEAR, given)) if given else zones


def _is_unclear(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Z]{2,4}", name)) and name not in HOURS


def _holds_zones(table: pd.DataFrame, name: str) -> bool:
    if plain(name) not in ("zone", "offset"):
        return plain(name) in _COLUMNS
    return bool(re.fullmatch(rf"{_ABBREVIATION}|{_REGION}|[+-]\d\d:\d\d", str(table[name].iloc[0])))


def offset_of(text: str) -> float | None:
    """The seconds by which a zone such as +01:00, UTC-5 or CET is ahead; None if it is not of that kind."""
    if text in HOURS:
        return 3600.0 * HOURS[text]
    found = re.fullmatch(r"(?:UTC|GMT)? ?([+-]?)(\d\d?)(?::?(\d\d)|(\.\d+))?", text)
    if not found:
        return None
    hours = int(found[2]) + int(found[3] or 0) / 60 + float(found[4] or 0)
    return -3600 * hours if found[1] == "-" else 3600 * hours


def ahead_of_utc(
    clock: Floats, zones: pd.Series | str, table: pd.DataFrame, reading: Reading, where: str
) -> Floats:
    """Seconds for each row. NaN for a time that the zone skips, or repeats while the table has it once."""
    codes, names = (np.zeros(len(clock), int), [zones]) if isinstance(zones, str) else pd.factorize(zones)
    first, second = np.empty((2, len(clock)))
    for code, name in enumerate(names):
        rows = codes == code
        local, zone = pd.DatetimeIndex(calendars.to_dates(clock[rows], "standard")), _zone(name, where)
        for ahead, summer in ((first, True), (second, False)):
            utc = local.tz_localize(
                zone, ambiguous=np.full(len(local), summer), nonexistent="NaT"
            ).tz_convert(None)
            ahead[rows] = (local - utc).total_seconds()
    if (rows := np.flatnonzero(np.abs(first - second) > 0)).size:
        first[rows], second[rows] = np.maximum(first, second)[rows], np.minimum(first, second)[rows]
        first[rows] = np.choose(_passes(clock, rows, table, reading), [first[rows], second[rows], np.nan])
    return first


def _passes(clock: Floats, rows: np.ndarray, table: pd.DataFrame, reading: Reading) -> np.ndarray:
    """In the repeated hour: 0 or 1 for a station's first or second row of a time, and 2 for one that stands alone."""
    place = [
        name
        for role in ("station", "lon", "lat", "x", "y")
        if (name := with_role(role, table.columns, reading))
    ]
    keys = table[place].iloc[rows].assign(_clock=clock[rows])
    groups = keys.groupby(list(keys), dropna=False)["_clock"]
    rank, size = groups.cumcount().to_numpy(), groups.transform("size").to_numpy()
    steps = np.diff(clock)
    later = (2 * rank >= size) != ((steps < 0).sum() > (steps > 0).sum())  # a table may run backwards
    return np.where(size % 2, 2, later)


def _zone(name: str, where: str) -> tzinfo:
    summer = [_SEASONAL[word] for word in re.split(r" ?[/_-] ?", name) if word in _SEASONAL and word != name]
    try:
        seconds = offset_of(name)
        return (
            ZoneInfo(summer[0] if summer else name)
            if seconds is None
            else timezone(timedelta(seconds=seconds))
        )
    except (KeyError, ValueError, OSError) as error:
        cause = f"{name} names no one time zone" if _is_unclear(name) else f"there is no time zone {name!r}"
        raise InputError(
            f"{where}: {cause}. Give --time-zone a name such as Europe/Oslo or an offset such as +01:00."
        ) from error
