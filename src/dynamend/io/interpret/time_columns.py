"""Finding the columns that hold a table's times."""

import re
from collections.abc import Mapping

import pandas as pd

from dynamend.io.names import date_parts, plain, with_role
from dynamend.io.reading import Reading

CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([AaPp][Mm]|Z|UTC|[+-]\d\d:?\d\d)?")
_CLOCK_NAMES = (
    "time timeutc uhrzeit zeit hora heure tid tijd hour hourutc hourofday hhmm hhmmss stunde localtime timelocal "
    "hr hh"
)


def time_columns(table: pd.DataFrame, reading: Reading) -> list[str]:
    """One column; or a date and a time of day; or year, month and so on; or none."""
    spelt = {plain(name): name for name in table.columns}
    found = with_role("time", table.columns, reading)
    named = bool(reading.time and found and plain(found) == plain(reading.time))
    for date in dict.fromkeys([found] if named else [found, spelt.get("date"), spelt.get("datum")]):
        if (
            date is not None
            and _holds_bare_dates(table[date])
            and (clock := _clock_columns(table, [date], spelt))
        ):
            return [date, *clock]
    if named:
        return [str(found)]
    parts = date_parts(table.columns)
    clock_only = found is not None and plain(found) == "time" and CLOCK.fullmatch(first_cell(table[found]))
    if parts and (clock_only or plain(found) not in ("time", "date", "datetime", "timestamp")):
        own = list(parts.values())
        if "hour" in parts:
            return own + (_minute_column(table, spelt) if "minute" not in parts else [])
        return own + (_clock_columns(table, own, spelt) if parts.keys() & {"day", "day of year"} else [])
    if found is not None:
        return [found]
    if edges := bounds_columns(table):
        return edges[:1]
    dated = [name for name in table.columns if _holds_dates(table[name])]
    return (
        dated if len(dated) == 1 else [spelt[word] for word in ("year", "day", "hour") if word in spelt][:1]
    )


def bounds_columns(table: pd.DataFrame) -> list[str]:
    """Those of each row's start and end, or none."""
    spelt = {plain(name): name for name in table.columns}
    for stem in ("time{}", "{}time", "timestamp{}", "datetime{}", "{}"):
        for start in ("start", "begin"):
            pair = [spelt.get(stem.format(edge), "") for edge in (start, "end")]
            if all(name and (_holds_dates(table[name]) or stem != "{}") for name in pair):
                return pair
    return []


def _holds_bare_dates(column: pd.Series) -> bool:
    if column.dtype.kind == "M":
        return bool((column.dropna() == column.dropna().dt.normalize()).all())
    if not re.fullmatch(r"(\d{8}(\.0)?|\d+[/. -]\w+[/. -]\d+\.?)([T ]00:00(:00)?)?", first_cell(column)):
        return False
    return not (":" in first_cell(column) and column.astype("str").str.contains(r"[T ](?!00:00)\d+:").any())


def _clock_columns(table: pd.DataFrame, date: list[str], spelt: Mapping[str, str]) -> list[str]:
    """The time of day that goes with bare dates: one column, an hour and a minute, or none."""
    for name in (spelt[word] for word in _CLOCK_NAMES.split() if word in spelt and spelt[word] not in date):
        if CLOCK.fullmatch(first := first_cell(table[name])):
            return [name]
        if re.fullmatch(r"\d{1,6}(\.\d*)?", first):
            hours = _counts_to(table[name], 24)
            if hours or plain(name) not in ("hr", "hh"):  # hr may as well be a humidity
                return [name, *(_minute_column(table, spelt) if hours else [])]
    # Under any name, if it tells the rows of a day apart.
    texts = [
        name for name in table.columns[:20] if name not in date and CLOCK.fullmatch(first_cell(table[name]))
    ]
    return [name for name in texts if table.groupby(date)[name].nunique().median() > 3][:1]


def _minute_column(table: pd.DataFrame, spelt: Mapping[str, str]) -> list[str]:
    names = [spelt[word] for word in ("minute", "minutes", "min") if word in spelt and "max" not in spelt]
    return [name for name in names if _counts_to(table[name], 59)][:1]


def _counts_to(column: pd.Series, most: int) -> bool:
    numbers = pd.to_numeric(column, errors="coerce")
    return bool(numbers.min() >= 0 and numbers.max() <= most and not (numbers % 1).any())


def first_cell(column: pd.Series) -> str:
    index = column.notna().to_numpy().argmax() if len(column) else None
    return "" if index is None else str(column.iloc[index]).strip()


def _holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind == "M"
    return bool(re.match(r"\d{4}[/-]\d\d?[/-]\d|\d{4}-\d\d$|\d\d?[/.-]\d\d?[/.-]\d{4}", first_cell(column)))
