"""Forecast archives, in which each value has an issue time and a lead, so that valid times repeat.

Leads that span one interval between issues form a band. A band's forecasts follow each other without
overlap, and so make an ordinary simulation.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.frames import BLOCK_VALUES
from dynamend.core.intervals import SUFFIXES, companions, is_probability
from dynamend.core.periods import DAY
from dynamend.errors import InputError
from dynamend.io.calendars import to_dates, to_seconds
from dynamend.io.interpret.accumulation import only_rises
from dynamend.io.interpret.dates import row_times
from dynamend.io.interpret.leads import LeadSteps, Running
from dynamend.io.interpret.quantities import description_of
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.time_columns import time_columns
from dynamend.io.interpret.timing import STEPS, span_of, stated_of
from dynamend.io.names import find, label_of, plain, split_units, without_index
from dynamend.io.reading import Data, Reading

ISSUE = "(forecast)?ref(erence)?time|(issue|init|initiali[sz]ation|base)(time|date)|issued(at)?"
LEAD = "(forecastperiod|lead(time)?|step)(?P<units>h|hours?|days?|minutes?|seconds?)?|forecast(?P<hour>hour)"


@dataclass(frozen=True, eq=False)
class Band:
    """The archive's `cells` as a simulation, whose frames at `times` were issued at `issues`.

    Forecasts come every `interval`, and no two of their leads are more than a `step` apart.
    """

    number: int
    data: Data
    cells: Ints
    times: Floats
    issues: Floats
    interval: float
    step: float

    def issued(self, times: Floats) -> Floats:
        return self.issues[self._frame(times)]

    def leads(self, times: Floats) -> Floats:
        """Between frames, that of the frame before."""
        return (self.times - self.issues)[self._frame(times)]

    def reaches(self, times: Floats) -> Bools:
        """A last band may have a few leads only. What lies between its forecasts is then part of neither."""
        leads = self.times - self.issues
        if np.ptp(leads) + 1.5 * self.step > self.interval:
            return np.ones(len(times), bool)
        phase = (times - self.issues[0] - leads.min() + self.step / 2) % self.interval
        return phase < np.ptp(leads) + self.step

    def _frame(self, times: Floats) -> Ints:
        return (np.searchsorted(self.times, times + 1e-7 * np.ptp(self.times) / len(self.times)) - 1).clip(0)


class Archive(ABC):
    """`issue` and `valid` hold a time for each cell: a table's row, or a dataset's pair of issue and lead."""

    label: str
    issue: Floats
    valid: Floats
    calendar: str | None
    reading: Reading

    @property
    def banding(self) -> tuple[float, float]:
        """The first lead, and the shortest interval between issues."""
        gaps = np.diff(np.unique(self.issue[np.isfinite(self.issue)]))
        return float(np.nanmin(self.valid - self.issue)), float(gaps.min(initial=np.inf))

    @property
    def has_leads(self) -> bool:
        """A reanalysis may state an issue time too, but then has one lead."""
        return bool(np.nanmax(self.valid - self.issue) > np.nanmin(self.valid - self.issue))

    def bands(self, first: float, interval: float) -> list[Band]:
        numbers, found = np.floor((self.valid - self.issue - first) / interval + 1e-6), []
        gaps = np.diff(np.unique((self.valid - self.issue)[np.isfinite(numbers)]))
        step = float(gaps.max()) if len(gaps) else np.inf
        for number in np.unique(numbers[np.isfinite(numbers)]):
            cells = np.flatnonzero(numbers == number)
            cells = cells[np.argsort(self.valid[cells], kind="stable")]
            times, index, frame = np.unique(self.valid[cells], return_index=True, return_inverse=True)
            issues = self.issue[cells[index]]
            if (issues[frame] != self.issue[cells]).any():
                raise InputError(
                    f"{self.label}: its forecasts are issued more often than those of the fit. Give one at a "
                    "time, or fit again."
                )
            found.append(Band(int(number), self._part(cells), cells, times, issues, interval, step))
        if not found:
            raise InputError(f"{self.label}: no value has both an issue time and a lead. Check them.")
        return found

    def _lead_steps(
        self,
        name: str,
        attrs: Mapping[Any, Any],
        place: Ints,
        totals: Callable[[Ints], Floats],
        start: Floats | None,
        width: int = 1,
    ) -> LeadSteps | None:
        """For a sum. It adds up along each forecast if its `start`s show that, or it is said to, or it never falls.

        A cell holds `width` values.
        """
        stated = stated_of(
            [name], "sim", attrs, attrs.get("units"), description_of(name, attrs), self.reading
        )
        if stated.statistic not in ("sum", "accumulated"):
            return None
        steps = LeadSteps.of(self.issue, self.valid, place, self.issue if start is None else start)
        some = np.flatnonzero(steps.carries)
        if start is not None or (len(some) and stated.statistic == "accumulated"):
            return steps
        some = sampled(some, width)
        if len(some) and not stated.by_option and only_rises(totals(steps.previous[some]), totals(some)):
            return steps
        # A band's frames may be further apart than the steps that they hold. Dates need no such help.
        step = np.diff(np.unique(self.valid - self.issue)).min(initial=np.inf)
        return LeadSteps.of(self.issue, self.valid, place, self.valid - step) if step < DAY else None

    def _as_stored(self, column: str, name: str, steps: Any) -> Any:
        """A column of the variable `name`. Those of a running total add up again, but a probability is its step's."""
        if not (running := self.running(name)):
            return steps
        return running.chances(steps) if is_probability(column) else running.totals(steps)

    @abstractmethod
    def running(self, name: str) -> Running | None:
        """If that variable holds totals since the issue, or since some lead."""

    @abstractmethod
    def _part(self, cells: Ints) -> Data: ...

    @abstractmethod
    def assembled(self, bands: Sequence[Band], results: Sequence[Any], lazy: bool = False) -> Data:
        """The archive with what each band's result changed or added. A `lazy` dataset reads them on demand."""


def archive_of(data: Data, reading: Reading, single: bool = False) -> Archive | None:
    """None if it is no archive. One forecast alone counts only with `single`."""
    found: Archive | None
    if isinstance(data, pd.DataFrame):
        found = _TableArchive.of(data, reading)
    else:
        from dynamend.io.interpret.gridded_archives import GriddedArchive

        found = GriddedArchive.of(data, reading, single)
    return found if found and (single or np.isfinite(found.banding[1])) else None


@dataclass(frozen=True, eq=False)
class _TableArchive(Archive):
    label: str
    issue: Floats
    valid: Floats
    calendar: str | None
    table: pd.DataFrame
    rest: pd.DataFrame
    reading: Reading

    @classmethod
    def of(cls, data: pd.DataFrame, reading: Reading) -> _TableArchive | None:
        names, label = [str(name) for name in (*data.columns, *data.index.names)], label_of(data)
        issue, lead, valid = named(ISSUE, names), named(LEAD, names), named("valid(time|date)", names)
        if not (issue or (lead and valid)):
            return None
        table = without_index(data).rename(columns=str)
        issue = issue or find("time", names)  # as GRIB readers name it
        rest = table.drop(columns=[name for name in (issue, lead) if name])
        columns = [valid] if valid else time_columns(rest, reading)
        if not (columns or lead):
            return None
        times, calendar = row_times(table, columns or [str(issue)], reading, label)
        if issue and columns:
            issued, own = row_times(table, [issue], reading, label)
            return cls(label, issued, times, calendar, data, rest, reading) if own == calendar else None
        units = reading.units.get(find(str(lead), reading.units) or "") or data.attrs.get("units", {}).get(
            lead
        )
        leads = lead_times(str(lead), table[lead].to_numpy(), units, calendar, label)
        if columns:
            return cls(label, times - leads, times, calendar, data, rest, reading)
        dates = to_dates(times + leads, calendar)
        rest["time"] = pd.to_datetime(dates, utc=True) if calendar else dates
        return cls(label, times, times + leads, calendar, data, rest, reading)

    @cached_property
    def _running(self) -> dict[str, tuple[LeadSteps, Floats]]:
        """By heading, with the totals."""
        layout, found = TableLayout(self.rest, self.reading, self.label), {}
        for name in layout.variables:
            heading = layout.headings.get(name, name)

            def totals(cells: Ints | slice, name: str = name) -> Floats:
                return layout.values(name)[cells]

            attrs = {**layout.attrs(name), "units": layout.units_of(name, "sim")}
            if heading in self.rest and (
                steps := self._lead_steps(name, attrs, layout.points[0].place, totals, None)
            ):
                found[heading] = steps, totals(slice(None))
        return found

    def running(self, name: str) -> Running | None:
        steps = self._running[own][0] if (own := find(name, self._running)) else None
        return steps if steps and steps.adds_up else None

    def _part(self, cells: Ints) -> Data:
        part = self.rest.iloc[cells].reset_index(drop=True)
        for heading, (steps, totals) in self._running.items():
            part[heading] = steps.between(totals.__getitem__, steps.source[cells])
            name = split_units(heading)[0]
            part[f"{name}_span"] = steps.length[cells]
            part.attrs["variables"] = part.attrs.get("variables", {}) | {
                name: {**STEPS, "span": f"{name}_span"}
            }
        return part

    def assembled(self, bands: Sequence[Band], results: Sequence[Any], lazy: bool = False) -> Data:
        table = self.table.copy()
        table.attrs.pop("source", None)
        for name, own in changed_columns(bands, results).items():
            values = np.full(len(table), np.nan)
            for band, result in zip(bands, results, strict=True):
                values[band.cells] = result[name]
            table[name] = self._as_stored(name, own, values)
        return table


def sampled(cells: Ints, width: int) -> Ints:
    """Enough of the cells to tell what kind of values they hold, at `width` values each."""
    return cells[:: 1 + len(cells) // int(np.clip(BLOCK_VALUES // width, 8, 200))]


def changed_columns(bands: Sequence[Band], results: Sequence[Any]) -> dict[str, str]:
    """Each column that the results corrected or added, with the corrected variable that it belongs to."""
    names = [str(name) for name in results[0]]
    new = {name for name in names if name not in bands[0].data}
    stems = {
        stem
        for stem in (name.removesuffix("_std") for name in names if name.endswith("_std"))
        if {stem + end for end in SUFFIXES[1:]} <= {*names} and new & {*companions(stem, names)}
    }
    found: dict[str, str] = {}
    for stem in sorted(stems, key=len):
        own = stem if stem in names else next(name for name in names if split_units(name)[0] == stem)
        added = [name for name in new if name.startswith(f"{stem}_")]
        found |= dict.fromkeys([own, *companions(stem, names), *added], own)
    return {name: found[name] for name in names if name in found}


def named(pattern: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if re.fullmatch(pattern, plain(name))), None)


def lead_times(name: str, values: np.ndarray, units: str | None, calendar: str | None, label: str) -> Floats:
    try:
        if values.dtype.kind not in "iuf":
            return to_seconds(pd.to_timedelta(values).to_numpy())[0]
    except ValueError as error:
        raise InputError(f"{label}: {name} holds neither numbers nor spans such as 6h. Mend it.") from error
    spelt = re.fullmatch(LEAD, plain(name))
    units = units or split_units(name)[1] or (spelt and (spelt["units"] or spelt["hour"])) or None
    if calendar and not units:
        raise InputError(f"{label}: {name} has no units. State them, as in --units {name}=hours.")
    return values * (span_of(f"1 {units}", f"{label}: {name} in") if calendar else 1.0)
