"""Times as seconds since 1970-01-01 in a calendar."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.periods import DAY
from dynamend.errors import InputError

_MONTHS = {
    "noleap": np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]),
    "all_leap": np.array([31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]),
    "360_day": np.full(12, 30),
}
_ALIASES = {"365_day": "noleap", "366_day": "all_leap"} | dict.fromkeys(
    ("gregorian", "proleptic_gregorian", "julian"), "standard"
)


def calendar_named(name: str) -> str:
    calendar = _ALIASES.get(name.lower(), name.lower())
    if calendar != "standard" and calendar not in _MONTHS:
        raise InputError(f"There is no calendar {name!r}. Use standard, {', '.join(_MONTHS)}.")
    return calendar


def to_seconds(values: np.ndarray) -> tuple[Floats, str | None]:
    """Times and their calendar from datetime64, cftime dates, durations or plain numbers."""
    if values.dtype.kind == "M":
        return _duration(values - np.datetime64(0, "s")), "standard"
    if values.dtype.kind == "m":
        return _duration(values), None
    if values.dtype.kind != "O":
        return values.astype(float), None
    parts = [(d.year, d.month, d.day, d.hour, d.minute, d.second, d.microsecond) for d in values]
    year, month, day, *clock = np.array(parts).T
    calendar = calendar_named(values[0].calendar)
    return from_dates(year, month, day, calendar) + np.dot([3600, 60, 1, 1e-6], clock), calendar


def _duration(values: np.ndarray) -> Floats:
    whole = values.astype("timedelta64[s]")
    second = np.timedelta64(1, "s")
    # Times stored as fractional days decode a few hundred nanoseconds off.
    return whole / second + np.round((values - whole) / second, 6)


def from_dates(year: Ints, month: Ints, day: Ints, calendar: str) -> Floats:
    """The start of each day; NaN where the calendar lacks it."""
    index = np.clip(month, 1, 12) - 1
    if calendar == "standard":
        months = ((year - 1970) * 12 + index).astype("datetime64[M]")
        first = months.astype("datetime64[D]").astype(int)
        length = (months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(int) - first
    else:
        lengths = _MONTHS[calendar]
        first, length = (year - 1970) * lengths.sum() + (lengths.cumsum() - lengths)[index], lengths[index]
    return np.where((index == month - 1) & (day >= 1) & (day <= length), (first + day - 1) * DAY, np.nan)


def _dates_of(days: Ints, calendar: str) -> tuple[Ints, Ints, Ints]:
    if calendar == "standard":
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        year, month = np.divmod(months.astype(int), 12)
        return year + 1970, month + 1, days - months.astype("datetime64[D]").astype(int) + 1
    lengths = _MONTHS[calendar]
    year, day = np.divmod(days, lengths.sum())
    month = np.searchsorted(lengths.cumsum(), day, side="right")
    return year + 1970, month + 1, day - (lengths.cumsum() - lengths)[month] + 1


def parts_of(times: Floats, calendar: str) -> tuple[Ints, Ints, Ints]:
    """Year, month and day."""
    return _dates_of(np.floor(times / DAY).astype(int), calendar)


def on_calendar(times: Floats, calendar: str | None, target: str | None, label: str) -> Floats:
    """The same dates in the `target` calendar; NaN for those that it lacks."""
    if calendar == target:
        return times
    if calendar is None or target is None:
        own, other = ("plain numbers", "dates") if target else ("dates", "plain numbers")
        raise InputError(
            f"{label}: its times are {own}, but the simulation's are {other}. Name the right column with "
            "--time, or say what a table's numbers count, as in --units 'time=days since 1899-12-30'."
        )
    days = np.floor(np.nan_to_num(times) / DAY)
    return from_dates(*_dates_of(days.astype(int), calendar), target) + (times - days * DAY)


def to_dates(times: Any, calendar: str | None) -> np.ndarray:
    """datetime64 values for plots and messages, or the numbers themselves if there is no calendar.

    A day that only the model's calendar has, such as 30 February, shows as the last day of its month.
    """
    seconds = np.asarray(times, float)
    if calendar is None:
        return seconds
    if calendar != "standard":
        days = np.floor(np.nan_to_num(seconds) / DAY)
        year, month, day = _dates_of(days.astype(int), calendar)
        starts = [from_dates(year, month, day - back, "standard") for back in range(3)]
        seconds = np.fmax.reduce(starts) + (seconds - days * DAY)
    unit, ticks = ("s", 1) if (np.nan_to_num(seconds) % 1 == 0).all() else ("us", 1e6)
    return np.round(seconds * ticks).astype(f"datetime64[{unit}]")


def time_text(time: float, calendar: str | None) -> str:
    if calendar is None:
        return f"t = {time:.6g}"
    return str(to_dates(np.array([time]), calendar)[0])[:16].replace("T", " ").removesuffix(" 00:00")
