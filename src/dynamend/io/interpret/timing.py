"""The span and the statistic of a file's values: from options, bounds, attributes, units and the stamps themselves."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.periods import DAY
from dynamend.core.spans import Spans, logging_steps
from dynamend.errors import InputError
from dynamend.io.calendars import from_dates, parts_of
from dynamend.io.interpret.quantities import is_amount, is_rate
from dynamend.io.names import option_for
from dynamend.io.reading import Reading

STATISTICS = ("point", "mean", "sum", "maximum", "minimum", "accumulated")
STEPS = {"cell_methods": "time: sum", "differenced": 1}  # what was a running total
_GRIB = {"accum": "sum", "avg": "mean", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class Stamps:
    """Times in UTC, which the file's own clock is `ahead` of. A table's text is `clocked` if it has a time of day,
    and `monthly` if it has no day.

    `series` tells the stations of a table apart. `bounds` are the offsets to each value's start and end.
    """

    times: Floats
    calendar: str | None
    ahead: Floats | float = 0.0
    clocked: bool = False
    series: Ints | None = None
    bounds: tuple[Floats, Floats] | None = None
    monthly: bool = False

    @cached_property
    def local(self) -> Floats:
        return self.times + self.ahead

    @cached_property
    def distinct(self) -> Floats:
        return np.unique(self.local[np.isfinite(self.local)])

    def take(self, rows: Ints | Bools | slice) -> Stamps:
        ahead = self.ahead if isinstance(self.ahead, float) else self.ahead[rows]
        series = None if self.series is None else self.series[rows]
        bounds = self.bounds and (self.bounds[0][rows], self.bounds[1][rows])
        return Stamps(self.times[rows], self.calendar, ahead, self.clocked, series, bounds, self.monthly)

    def all_at(self, *hours: int) -> bool:
        return bool(self.calendar) and any((self.distinct % DAY == 3600 * hour).all() for hour in hours)


class Stated(NamedTuple):
    """What is said of a variable. `span` runs from each stamp, or up to it if it is negative."""

    statistic: str | None = None
    span: float | None = None
    ends_at_stamp: bool = False
    by_option: bool = False


def span_of(text: str, option: str) -> float:
    """A plain number as it is, or a span such as 1D or 12.42h in seconds."""
    import pandas as pd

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


def stated_of(
    names: Sequence[str], side: str, attrs: Mapping[Any, Any], units: str | None, words: str, reading: Reading
) -> Stated:
    """By --statistic, `cell_methods`, GRIB's step type, or the units of an amount, in that order."""
    span = span_of(reading.mean_over, "--mean-over") if side == "obs" and reading.mean_over else None
    grib = _GRIB.get(str(attrs.get("GRIB_stepType")))
    if attrs.get("differenced"):
        return Stated("sum", None, ends_at_stamp=True, by_option=True)
    given = option_for(reading.statistics, f"{side}:", names) or option_for(reading.statistics, "", names)
    kind, _, length = (given or "").partition(",")
    if given and kind not in STATISTICS:
        raise InputError(
            f"--statistic {names[0]}={given}: give one of {', '.join(STATISTICS)}, as in rain=sum,-1h."
        )
    found = kind or _cell_method(attrs) or grib or ("sum" if is_amount(words, units) else None)
    ends = bool(grib) or found == "accumulated" or "(up to" in str(attrs.get("cell_methods"))
    span = span_of(length, "--statistic") if length else span
    return Stated("mean" if found == "sum" and is_rate(units) else found, span, ends, bool(given))


def _cell_method(attrs: Mapping[Any, Any]) -> str | None:
    """The last one along time, since methods are listed in the order in which they were applied."""
    methods = re.findall(
        r"(?i)(?:\b\w*time\w*|\bt):\s*(?:\w+:\s*)*(\w+)( *\(accumulated)?", str(attrs.get("cell_methods", ""))
    )
    if not methods:
        return None
    method, accumulated = methods[-1]
    found = "accumulated" if accumulated else {"average": "mean"}.get(method.lower(), method.lower())
    return found if found in STATISTICS else None


def spans_of(stamps: Stamps, stated: Stated, dated: bool, beside: Spans | None, step: float) -> Spans | None:
    """None for instants. `dated` says that the stamps are dates, each of which means its day.

    A span that nothing places lies as those `beside` it do, if they are as long. `step` serves a lone value.
    """
    statistic = {"accumulated": "sum", None: "mean"}.get(stated.statistic, str(stated.statistic))
    times = stamps.times
    if statistic == "point" and not stated.span:
        return None
    if stated.span:
        offsets = (np.broadcast_to(end, times.shape) for end in sorted([0.0, stated.span]))
        return Spans("mean" if statistic == "point" else statistic, *offsets)
    if stamps.bounds:
        return Spans(statistic, *stamps.bounds)
    if not stated.ends_at_stamp and (months := _months(stamps, stated)):
        return Spans(statistic, *months)
    if dated and not stated.ends_at_stamp:
        before = -(stamps.local % DAY)
        return Spans(statistic, before, before + DAY)
    if stated.statistic is None:
        return None
    steps = logging_steps(times, stamps.series, step)
    if stated.ends_at_stamp:
        before = -steps
    elif beside and np.isclose(np.median(beside.length), np.median(steps), rtol=0.1):
        before = steps * np.median(beside.before) / np.median(beside.length)
    elif np.nanmedian(stamps.local % steps / steps) == 0.5:  # half a step past the hour, so centred
        before = -steps / 2
    else:  # as gauges and loggers do
        before = -steps * (statistic != "mean")
    return Spans(statistic, before, before + steps)


def with_named_extreme(spans: Spans, stated: Stated, words: str, otherwise: str = "mean") -> Spans:
    """A day's tmax is its maximum. A month's is a mean of those."""
    if stated.statistic or np.nanmax(spans.length) > DAY:
        return spans
    named = re.search(
        r"(?:^|[\W_]|\bt|tas|temp)(max|min)(?:imum)?(?:$|[\W_]|temp)", words.lower().replace("_", " ")
    )
    return replace(spans, statistic=f"{named[1]}imum" if named else otherwise)


def _months(stamps: Stamps, stated: Stated) -> tuple[Floats, Floats] | None:
    """The offsets to each stamp's month or year, if all are its first or last date, or a dataset's are its middle."""
    gaps = np.diff(stamps.distinct)
    if not stamps.calendar or not (stamps.monthly or (len(gaps) and gaps.min() >= 28 * DAY)):
        return None
    year, month, day = parts_of(np.nan_to_num(stamps.local, nan=stamps.distinct[0]), stamps.calendar)
    last = (parts_of(stamps.distinct + DAY, stamps.calendar)[2] == 1).all()
    ends = ((day == 1).all() or last) and (stamps.all_at(0) or stated.statistic)
    if not (ends or (stamps.series is None and (abs(day - 15.5) < 2).all())):
        return None
    number = 12 * year + month - 1
    count = 1 if stamps.monthly else np.diff(np.unique(number)).min()
    if count == 12 and month[0] == (12 if last else 1):
        number -= month - 1
    elif count != 1:
        return None
    start, end = (
        from_dates(n // 12, n % 12 + 1, np.ones_like(n), stamps.calendar) for n in (number, number + count)
    )
    return start - stamps.local, end - stamps.local
