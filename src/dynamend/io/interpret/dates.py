"""The times of a table's rows, however they are spelt."""

import re
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.interpret import zones
from dynamend.io.interpret.time_columns import CLOCK, first_cell
from dynamend.io.interpret.timing import Stamps
from dynamend.io.names import date_parts, find, split_units
from dynamend.io.reading import Reading

_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DAY_AND_MONTH = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](\d{4}|\d{2})(?!\d)\.?,?(.*)$"
_YEAR_FIRST = r"^(\d{1,4})[/-](\d{1,2})[/-](\d{1,2})(?:[T ]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d*)?))?)?Z?$"
_STATED_ZONE = (
    rf"\d:?\d\d(?:\.\d+)?\s*(?:[AaPp][Mm]\s*)?({'|'.join(zones.HOURS)}|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)$"
)


def moment_of(given: object, option: str, calendar: str | None, reading: Reading) -> float:
    """One time, of the simulation's kind."""
    table = pd.DataFrame({"time": [str(given) if calendar else pd.to_numeric(str(given), errors="coerce")]})
    times, found = row_times(table, ["time"], reading, option, calendar or "standard")
    if found != calendar or np.isnan(times[0]):
        raise InputError(
            f"{option} {given}: give {'a date' if calendar else 'a number'}, as the simulation has."
        )
    return float(times[0])


def row_times(
    table: pd.DataFrame, columns: list[str], reading: Reading, label: str, calendar: str = "standard"
) -> tuple[Floats, str | None]:
    stamps = row_stamps(table, columns, reading, label, calendar, table.attrs.get("units", {}))
    return stamps.times, stamps.calendar


def row_stamps(
    table: pd.DataFrame,
    columns: list[str],
    reading: Reading,
    label: str,
    calendar: str,
    units: Mapping[str, str],
) -> Stamps:
    """Each row's time, or NaN if it has none. The calendar is None for plain numbers."""
    where, column = f"{label}, column {columns[0]!r}", table[columns[0]]
    parts = date_parts(columns)
    rest = [name for name in columns[1:] if name not in parts.values()]
    clocked, monthly = (
        bool(rest) or "hour" in parts,
        bool(parts) and not parts.keys() & {"day", "day of year"},
    )
    if parts:
        parts |= {"minute": rest.pop()} if rest and "hour" in parts else {}
        column = _joined_parts({part: table[name] for part, name in parts.items()})
    if rest:
        column = _joined_clock(column, *(table[name] for name in rest))
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(float, na_value=np.nan)
        own = units.get(columns[0]) or split_units(columns[0])[1] or ""
        if " since " in (own := reading.units.get(find(columns[0], reading.units) or "", own)):
            return Stamps(*_since(numbers, own, calendar, where))
        if not _are_compact_dates(numbers):
            return Stamps(numbers, None)
        column = column.astype("Int64").astype("str")
    if column.dtype.kind == "m":
        return Stamps(*calendars.to_seconds(column.to_numpy()))
    if column.dtype.kind == "M":
        stamps = pd.DatetimeIndex(column)
        clock = calendars.to_seconds(stamps.tz_localize(None).to_numpy())[0]
        ahead = (
            clock - calendars.to_seconds(stamps.tz_convert(None).to_numpy())[0]
            if stamps.tz
            else clock * np.nan
        )
        clock, found = calendars.on_calendar(clock, "standard", calendar, label), str(calendar)
    else:
        # Long tables repeat each time for every station, so only the distinct ones are parsed.
        codes, distinct = pd.factorize(column)
        if len(distinct) and hasattr(distinct[0], "calendar"):
            seconds, own_calendar = calendars.to_seconds(np.asarray(distinct, object))
            return Stamps(np.append(seconds, np.nan)[codes], own_calendar)
        text = pd.Series(distinct.astype(str)).str.strip()
        clock, ahead, dated = _from_text(text, reading, where, calendar)
        clock, ahead, found = np.append(clock, np.nan)[codes], np.append(ahead, np.nan)[codes], calendar
        clocked = clocked if parts else bool(text.str.contains(r":|^\d{10}").any())
        monthly = monthly or bool(text.str.fullmatch(r"\d{4}[/-]\d\d").all())
        if not dated:
            return Stamps(clock, None)
    heading = " ".join([*columns, *(f"({units[name]})" for name in columns if name in units)])
    if (free := np.isnan(ahead)).any():
        stated = zones.zones_of(table, heading, reading) if found == "standard" else None
        local = 0 if stated is None else zones.ahead_of_utc(clock, stated, table, reading, where)
        ahead = np.where(free, local, ahead)
    return Stamps(clock - ahead, found, ahead if ahead.any() else 0.0, clocked, monthly=monthly)


def _joined_parts(parts: dict[str, pd.Series]) -> pd.Series:
    numbers = {part: pd.to_numeric(column, errors="coerce") for part, column in parts.items()}
    if parts["year"].name == "YY":
        numbers["year"] += np.select([numbers["year"] < 69, numbers["year"] < 100], [2000, 1900])
    if "day of year" in numbers:
        days = pd.to_datetime(numbers["year"].astype("Int64").astype("str"), format="%Y") + pd.to_timedelta(
            numbers["day of year"] - 1, "D"
        )
        return days + sum(
            (pd.to_timedelta(numbers[p], p) for p in ("hour", "minute", "second") if p in numbers),
            pd.Timedelta(0),
        )
    year, month, day, hour, minute, second = (
        numbers[part].round().astype("Int64").astype("str").str.zfill(4 if part == "year" else 2)
        if part in numbers
        else "01"
        if part == "day"
        else "00"
        for part in ("year", "month", "day", "hour", "minute", "second")
    )
    return year + "-" + month + "-" + day + " " + hour + ":" + minute + ":" + second


def _joined_clock(date: pd.Series, clock: pd.Series, minute: pd.Series | None = None) -> pd.Series:
    """A clock that is a number counts hours, or is H.MM, HHMM or HHMMSS."""
    date = date.astype("Int64") if date.dtype.kind == "f" else date
    if not CLOCK.fullmatch(first_cell(clock)):
        number = pd.to_numeric(clock, errors="coerce")
        hundredths = (100 * (number % 1)).round(6)
        if hundredths.max() < 60 and not (hundredths % 1).any() and (hundredths % 25).any():
            number = (100 * number).round()
        if number.max() <= 24:
            seconds = 3600 * number + (0 if minute is None else 60 * pd.to_numeric(minute, errors="coerce"))
        else:
            number = number * (100 if number.max() <= 2400 else 1)
            seconds = number // 10**4 * 3600 + number // 100 % 100 * 60 + number % 100
        seconds = (seconds / 60).round() * 60 if hundredths.any() else seconds
        hour, rest, second = (
            part.astype("Int64").astype("str").str.zfill(2)
            for part in (seconds // 3600, seconds // 60 % 60, seconds % 60)
        )
        clock = hour + ":" + rest + ":" + second
    day = date.astype("str").str.strip().str.replace(r"[T ]00:00(:00)?$", "", regex=True)
    return day + " " + clock.astype("str").str.strip()


def _since(numbers: Floats, units: str, calendar: str, where: str) -> tuple[Floats, str | None]:
    import xarray as xr

    if re.fullmatch(r"days since 0+-0?1-0+", units):  # MATLAB's datenum
        numbers, units = numbers - 719529, "days since 1970-01-01"
    known = np.nan_to_num(numbers, nan=np.nan_to_num(np.fmin.reduce(numbers)))
    coded = xr.Variable("row", known, {"units": units, "calendar": calendar})
    try:
        seconds, found = calendars.to_seconds(xr.coders.CFDatetimeCoder().decode(coded).values)
    except ValueError as error:
        raise InputError(
            f"{where}: {units!r} gives no dates. Write --units as 'time=days since 1899-12-30', or in hours or seconds."
        ) from error
    # Days in double precision are some microseconds off.
    return np.where(np.isnan(numbers), np.nan, np.round(seconds, 4 if units.startswith("day") else 6)), found


def _are_compact_dates(numbers: Floats) -> bool:
    """Whether whole numbers all read as YYYYMMDD, perhaps with HH, MM and SS."""
    known = np.unique(numbers[np.isfinite(numbers)])
    digits = len(str(int(known[0]))) if len(known) else 0
    if digits not in _COMPACT or (known % 1).any():
        return False
    year, rest = np.divmod(known // 10 ** (digits - 8), 10000)
    month, day = np.divmod(rest, 100)
    return bool(
        ((year > 1700) & (year < 2400) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all()
    )


def _from_text(text: pd.Series, reading: Reading, where: str, calendar: str) -> tuple[Floats, Floats, bool]:
    """The times on their own clocks, how far those are ahead of UTC (NaN if unsaid), and whether they are dates."""
    seconds, ahead = np.full((2, len(text)), np.nan)
    filled = (text != "").to_numpy()
    text = text[filled]
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float)
    if np.isfinite(numbers).all():
        if not _are_compact_dates(numbers):
            seconds[filled] = text.astype(float)
            return seconds, ahead, False
        text = text.str.ljust(14, "0").str.replace(r"(....)(..)(..)(..)(..)", r"\1-\2-\3 \4:\5:", regex=True)
    elif np.isfinite(numbers).mean() > 0.5:
        raise InputError(
            f"{where}: {text[np.isnan(numbers)].iloc[0]!r} is not a time. Mend or remove that row."
        )
    elif CLOCK.fullmatch(text.iloc[0]):
        raise InputError(f"{where}: {text.iloc[0]!r} has no date. Add a column named 'date'.")
    text = _year_first(text, reading, where)
    bare, ahead[filled] = _without_zones(text)
    seconds[filled] = parsed = (
        _standard_dates(bare) if calendar == "standard" else _model_dates(bare, calendar)
    )
    if np.isnan(parsed).any():
        raise InputError(
            f"{where}: {text[np.isnan(parsed)].iloc[0]!r} is not a date in the {calendar} calendar. Write "
            "dates as 2020-04-03 12:00, or give a simulation's calendar with --calendar."
        )
    return seconds, ahead, True


def _without_zones(text: pd.Series) -> tuple[pd.Series, Floats | float]:
    zoned = text.str.contains(r"[A-Z]$|[T ]\d.*[+-]\d")
    if not zoned.any():
        return text, np.nan
    zone = text.str.extract(_STATED_ZONE)[0].where(zoned)
    bare = [cell if pd.isna(end) else cell[: -len(end)].strip() for cell, end in zip(text, zone, strict=True)]
    return pd.Series(bare, text.index), zone.map(
        {z: zones.offset_of(z) for z in zone.dropna().unique()}
    ).to_numpy(float)


def _year_first(text: pd.Series, reading: Reading, where: str) -> pd.Series:
    """Rewrite 03/04/2020 as 2020-04-03, if the column or an option shows which is the day."""
    if not re.match(_DAY_AND_MONTH, text.iloc[0]) and text.str.match(r"\d{4}").all():
        return text
    parts = text.str.extract(_DAY_AND_MONTH).dropna()
    if parts.empty:
        return text
    first, second = parts[0].astype(int), parts[2].astype(int)
    day_first = reading.day_first
    if first.max() > 12 or second.max() > 12:
        day_first = first.max() > 12
    elif day_first is None and (parts[1] != ".").any() and (first != second).any():
        raise InputError(
            f"{where}: {text[(first != second).idxmax()]!r} could be day first or month first. "
            "Say which with --day-first or --month-first."
        )
    day, month = (parts[2], parts[0]) if day_first in (False, np.False_) else (parts[0], parts[2])
    # Two-digit years follow POSIX: 69 is 1969 and 68 is 2068.
    year = parts[3].map(lambda y: y if len(y) == 4 else ("19" if y >= "69" else "20") + y)
    rewritten = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[4]
    return rewritten.reindex(text.index).fillna(text)


def _standard_dates(text: pd.Series) -> Floats:
    end_of_day = text.str.contains(r"[T ]24:00").to_numpy()
    if end_of_day.any():
        text = text.str.replace(r"([T ])24:00", r"\g<1>00:00", regex=True)
    stamps = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when it finds no single format
        for spelling in (None, "mixed"):
            # Without a year, or with a day that could be the month, the general parser would guess.
            left = text[stamps.isna() & text.str.contains(r"^\d{4}[/.-](?:0?\d|1[0-2])\b|[A-Za-z]{3}.*\d\d")]
            if len(left):
                stamps = stamps.fillna(pd.to_datetime(left, format=spelling, errors="coerce", utc=True))
    naive = pd.DatetimeIndex(stamps).tz_localize(None) + pd.to_timedelta(end_of_day.astype(int), "D")
    return calendars.to_seconds(naive.to_numpy())[0]


def _model_dates(text: pd.Series, calendar: str) -> Floats:
    parts = text.str.extract(_YEAR_FIRST).astype(float).fillna(0).to_numpy()
    year, month, day = parts[:, :3].astype(int).T
    return calendars.from_dates(year, month, day, calendar) + parts[:, 3:] @ [3600, 60, 1]
