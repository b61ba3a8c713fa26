"""The times of a table's rows, however they are spelt."""

import re
import warnings
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.names import date_parts, find, plain, split_units, with_role
from dynamend.io.reading import Reading

_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DAY_AND_MONTH = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](\d{4}|\d{2})(?!\d)\.?,?(.*)$"
_YEAR_FIRST = r"^(\d{1,4})[/-](\d{1,2})[/-](\d{1,2})(?:[T ]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d*)?))?)?Z?$"
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([AaPp][Mm]|Z|UTC|[+-]\d\d:?\d\d)?")
# Abbreviations with one usual meaning. CST, IST and BST have several.
_HOURS = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9}
_HOURS |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_ZONES = {name: f"{hours:+03}:00" for name, hours in _HOURS.items()}
_STATED_ZONE = r"\d:?\d\d(?:\.\d+)?\s*(?:[AaPp][Mm]\s*)?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"


def span_of(text: str, option: str) -> float:
    """A plain number as it is, or a span such as 1D or 12.42h in seconds."""
    try:
        spelt = re.sub(r"(?<=[\d ])d$", "D", text).replace("H", "h")
        length = pd.Timedelta(spelt).total_seconds() if text.strip()[-1:].isalpha() else float(text)
    except ValueError:
        length = 0
    if not 0 < abs(length) < np.inf:
        raise InputError(
            f"{option} {text}: that is not a span of time. Give one such as 1D, 12.42h or 30min."
        )
    return length


def moment_of(given: object, option: str, calendar: str | None, reading: Reading) -> float:
    """One time, of the simulation's kind."""
    table = pd.DataFrame({"time": [str(given) if calendar else pd.to_numeric(str(given), errors="coerce")]})
    times, found = row_times(table, ["time"], reading, option, calendar or "standard")
    if found != calendar or np.isnan(times[0]):
        raise InputError(
            f"{option} {given}: give {'a date' if calendar else 'a number'}, as the simulation has."
        )
    return float(times[0])


def time_columns(table: pd.DataFrame, reading: Reading) -> list[str]:
    """One column; or a date and a time of day; or year, month and so on; or none."""
    spelt = {plain(name): name for name in table.columns}
    found = with_role("time", table.columns, reading)
    if reading.time and found and plain(found) == plain(reading.time):
        return [found]
    if "date" in spelt and plain(found) in ("time", "date"):
        clock = spelt.get("time") or spelt.get("timeutc") or spelt.get("hour")
        if clock and not re.search(r"\d{4}.*:|^\d{4}-", _first(table[clock])):
            return [spelt["date"], clock]
    if plain(found) not in ("time", "date", "datetime", "timestamp") and (parts := date_parts(table.columns)):
        return list(parts.values())
    if found is not None:
        return [found]
    dated = [name for name in table.columns if _holds_dates(table[name])]
    return (
        dated if len(dated) == 1 else [spelt[word] for word in ("year", "day", "hour") if word in spelt][:1]
    )


def _first(column: pd.Series) -> str:
    index = column.notna().to_numpy().argmax() if len(column) else None
    return "" if index is None else str(column.iloc[index]).strip()


def _holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind == "M"
    return bool(re.match(r"\d{4}[/-]\d\d?[/-]\d|\d{4}-\d\d$|\d\d?[/.-]\d\d?[/.-]\d{4}", _first(column)))


def row_times(
    table: pd.DataFrame, columns: list[str], reading: Reading, label: str, calendar: str = "standard"
) -> tuple[Floats, str | None]:
    """Each row's time (NaN if it has none) and the calendar, which is None for plain numbers."""
    where = f"{label}, column {columns[0]!r}"
    column = table[columns[0]]
    if (reading.time_zone or "").startswith("obs:"):  # the observations' reader has taken this off
        reading = replace(reading, time_zone=None)
    heading = f"{' '.join(columns)} {table.attrs.get('units', {}).get(columns[-1], '')}"
    if zone := re.search(
        rf"(?:UTC|GMT) ?[+-]\d\d?(:?\d\d)?|(?<![A-Za-z])(UTC|GMT|{'|'.join(_ZONES)})\b", heading
    ):
        reading = replace(reading, time_zone=_ZONES.get(zone[0], zone[0].replace(" ", "")))
    if parts := date_parts(columns):
        column = _joined_parts({part: table[name] for part, name in parts.items()})
    elif len(columns) == 2:
        column = _joined_clock(column, table[columns[1]])
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(float, na_value=np.nan)
        units = table.attrs.get("units", {}).get(columns[0]) or split_units(columns[0])[1] or ""
        units = reading.units.get(find(columns[0], reading.units) or "", units)
        if " since " in units:
            return _since(numbers, units, calendar)
        if not _are_compact_dates(numbers):
            return numbers, None
        column = column.astype("Int64").astype("str")
    if column.dtype.kind == "m":
        return calendars.to_seconds(column.to_numpy())
    if column.dtype.kind == "M":
        seconds = _in_utc(pd.DatetimeIndex(column), reading, where)
        return calendars.on_calendar(seconds, "standard", calendar, label), calendar
    # Long tables repeat each time for every station, so only the distinct ones are parsed.
    codes, distinct = pd.factorize(column)
    if len(distinct) and hasattr(distinct[0], "calendar"):
        seconds, found = calendars.to_seconds(np.asarray(distinct, object))
    else:
        seconds, found = _from_text(pd.Series(distinct.astype(str)).str.strip(), reading, where, calendar)
    return np.append(seconds, np.nan)[codes], found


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


def _joined_clock(date: pd.Series, clock: pd.Series) -> pd.Series:
    date = date.astype("Int64") if date.dtype.kind == "f" else date
    if not _CLOCK.fullmatch(_first(clock)):
        number = pd.to_numeric(clock, errors="coerce")
        minutes = (number * 60 if number.max() <= 24 else number // 100 * 60 + number % 100).round()
        hour, minute = (part.astype("Int64").astype("str").str.zfill(2) for part in divmod(minutes, 60))
        clock = hour + ":" + minute
    return date.astype("str").str.strip() + " " + clock.astype("str").str.strip()


def _since(numbers: Floats, units: str, calendar: str) -> tuple[Floats, str | None]:
    import xarray as xr

    coded = xr.Variable("row", np.nan_to_num(numbers), {"units": units, "calendar": calendar})
    seconds, found = calendars.to_seconds(xr.coders.CFDatetimeCoder().decode(coded).values)
    return np.where(np.isnan(numbers), np.nan, seconds), found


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


def _from_text(text: pd.Series, reading: Reading, where: str, calendar: str) -> tuple[Floats, str | None]:
    seconds = np.full(len(text), np.nan)
    filled = (text != "").to_numpy()
    text = text[filled]
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float)
    if np.isfinite(numbers).all():
        if not _are_compact_dates(numbers):
            seconds[filled] = text.astype(float)
            return seconds, None
        text = text.str.ljust(14, "0").str.replace(r"(....)(..)(..)(..)(..)", r"\1-\2-\3 \4:\5:", regex=True)
    elif np.isfinite(numbers).mean() > 0.5:
        raise InputError(
            f"{where}: {text[np.isnan(numbers)].iloc[0]!r} is not a time. Mend or remove that row."
        )
    elif _CLOCK.fullmatch(text.iloc[0]):
        raise InputError(f"{where}: {text.iloc[0]!r} has no date. Add a column named 'date'.")
    text = _year_first(text, reading, where)
    parse = _standard_dates if calendar == "standard" else _model_dates
    seconds[filled] = parsed = parse(text, reading, where, calendar)
    if np.isnan(parsed).any():
        raise InputError(
            f"{where}: {text[np.isnan(parsed)].iloc[0]!r} is not a date in the {calendar} calendar. Write "
            "dates as 2020-04-03 12:00, or give a simulation's calendar with --calendar."
        )
    return seconds, calendar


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


def _standard_dates(text: pd.Series, reading: Reading, where: str, calendar: str) -> Floats:
    end_of_day = text.str.contains(r"[T ]24:00").to_numpy()
    if end_of_day.any():
        text = text.str.replace(r"([T ])24:00", r"\g<1>00:00", regex=True)
    if text.str.contains("T$|UTC|GMT").any():
        # The general parser reads GMT+1 as POSIX does, with the sign reversed.
        text = text.str.replace(r" ?(?:UTC|GMT)([+-])(\d\d?):?(\d\d)?$", _offset, regex=True)
        text = text.str.replace(r" ?([A-Z]{2,3}T)$", lambda zone: _ZONES.get(zone[1], zone[0]), regex=True)
    stamps = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when it finds no single format
        for spelling in (None, "mixed"):
            # Without a year, or with a day that could be the month, the general parser would guess.
            left = text[stamps.isna() & text.str.contains(r"^\d{4}[/.-](?:0?\d|1[0-2])\b|[A-Za-z]{3}.*\d\d")]
            if len(left):
                stamps = stamps.fillna(pd.to_datetime(left, format=spelling, errors="coerce", utc=True))
    naive = pd.DatetimeIndex(stamps).tz_localize(None) + pd.to_timedelta(end_of_day.astype(int), "D")
    seconds = calendars.to_seconds(naive.to_numpy())[0]
    if reading.time_zone:
        local = ~(text.str.contains(":") & text.str.contains(_STATED_ZONE)).to_numpy()
        seconds[local] = _in_utc(naive[local], reading, where)
    return seconds


def _offset(zone: re.Match[str]) -> str:
    return f"{zone[1]}{zone[2]:0>2}:{zone[3] or '00'}"


def _model_dates(text: pd.Series, reading: Reading, where: str, calendar: str) -> Floats:
    parts = text.str.extract(_YEAR_FIRST).astype(float).fillna(0).to_numpy()
    year, month, day = parts[:, :3].astype(int).T
    return calendars.from_dates(year, month, day, calendar) + parts[:, 3:] @ [3600, 60, 1]


def _in_utc(stamps: pd.DatetimeIndex, reading: Reading, where: str) -> Floats:
    if stamps.tz is None and reading.time_zone:
        try:
            fixed = re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?", reading.time_zone)
            zone = _offset(fixed) if fixed else ZoneInfo(reading.time_zone)
            # The hour that clocks repeat in autumn has two meanings, so those rows get no time.
            stamps = stamps.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{where}: there is no time zone {reading.time_zone!r}. Give --time-zone a name such as "
                "Europe/Oslo or an offset such as +01:00."
            ) from error
    return calendars.to_seconds((stamps if stamps.tz is None else stamps.tz_convert(None)).to_numpy())[0]
