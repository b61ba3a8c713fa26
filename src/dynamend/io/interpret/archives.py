"""Forecast archives, in which each value has an issue time and a lead, so that valid times repeat.

Leads that span one interval between issues form a band. A band's forecasts follow each other without
overlap, and so make an ordinary simulation.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.intervals import SUFFIXES
from dynamend.core.periods import DAY
from dynamend.errors import InputError
from dynamend.io.calendars import to_dates, to_seconds
from dynamend.io.interpret.accumulation import only_rises
from dynamend.io.interpret.dates import row_times
from dynamend.io.interpret.leads import LeadSteps
from dynamend.io.interpret.quantities import description_of
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.time_columns import time_columns
from dynamend.io.interpret.timing import STEPS, span_of, stated_of
from dynamend.io.names import find, label_of, plain, split_units, without_index
from dynamend.io.reading import Data, Reading

_ISSUE = "(forecast)?ref(erence)?time|(issue|init|initiali[sz]ation|base)(time|date)|issued(at)?"
_LEAD = "(forecastperiod|lead(time)?|step)(?P<units>h|hours?|days?|minutes?|seconds?)?|forecast(?P<hour>hour)"


@dataclass(frozen=True, eq=False)
class Band:
    """The archive's `cells` as a simulation, whose frames at `times` were issued at `issues`."""

    number: int
    data: Data
    cells: Ints
    times: Floats
    issues: Floats

    def issued(self, times: Floats) -> Floats:
        return self.issues[self._frame(times)]

    def leads(self, times: Floats) -> Floats:
        """Between frames, that of the frame before."""
        return (self.times - self.issues)[self._frame(times)]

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

    def bands(self, first: float, interval: float) -> list[Band]:
        numbers, found = np.floor((self.valid - self.issue - first) / interval + 1e-6), []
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
            found.append(Band(int(number), self._part(cells), cells, times, issues))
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
    ) -> LeadSteps | None:
        """For a sum. It adds up along each forecast if its `start`s show that, or it is said to, or it never falls."""
        stated = stated_of(
            [name], "sim", attrs, attrs.get("units"), description_of(name, attrs), self.reading
        )
        if stated.statistic not in ("sum", "accumulated"):
            return None
        steps = LeadSteps.of(self.issue, self.valid, place, self.issue if start is None else start)
        some = np.flatnonzero(steps.carries)
        if start is not None or (len(some) and stated.statistic == "accumulated"):
            return steps
        some = some[:: 1 + len(some) // 200]
        if len(some) and only_rises(totals(steps.previous[some]), totals(some)):
            return steps
        # A band's frames may be further apart than the steps that they hold. Dates need no such help.
        step = np.diff(np.unique(self.valid - self.issue)).min(initial=np.inf)
        return LeadSteps.of(self.issue, self.valid, place, self.valid - step) if step < DAY else None

    @abstractmethod
    def _part(self, cells: Ints) -> Data: ...

    @abstractmethod
    def assembled(self, bands: Sequence[Band], results: Sequence[Any]) -> Data:
        """The archive with what each band's result changed or added."""


def archive_of(data: Data, reading: Reading, single: bool = False) -> Archive | None:
    """None if it is no archive. One forecast alone counts only with `single`."""
    found = (
        _TableArchive.of(data, reading)
        if isinstance(data, pd.DataFrame)
        else _GridArchive.of(data, reading, single)
    )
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
        issue, lead, valid = _named(_ISSUE, names), _named(_LEAD, names), _named("valid(time|date)", names)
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
        leads = _leads(str(lead), table[lead].to_numpy(), units, calendar, label)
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

    def _part(self, cells: Ints) -> Data:
        part = self.rest.iloc[cells].reset_index(drop=True)
        for heading, (steps, totals) in self._running.items():
            source = steps.source[cells]
            part[heading] = totals[source] - np.where(
                steps.carries[source], totals[steps.previous[source]], 0
            )
            name = split_units(heading)[0]
            part[f"{name}_span"] = steps.length[cells]
            part.attrs["variables"] = part.attrs.get("variables", {}) | {
                name: {**STEPS, "span": f"{name}_span"}
            }
        return part

    def assembled(self, bands: Sequence[Band], results: Sequence[Any]) -> Data:
        table = self.table.copy()
        table.attrs.pop("source", None)
        for name in _changed(bands, results):
            values = np.full(len(table), np.nan)
            for band, result in zip(bands, results, strict=True):
                values[band.cells] = result[name]
            own = [h for h in self._running if name in (h, *(split_units(h)[0] + end for end in SUFFIXES))]
            table[name] = self._running[own[0]][0].totals(values) if own else values
        return table


@dataclass(frozen=True, eq=False)
class _GridArchive(Archive):
    label: str
    issue: Floats
    valid: Floats
    calendar: str | None
    data: Any
    sizes: Mapping[str, int]
    clocks: list[str]
    reading: Reading

    @classmethod
    def of(cls, data: Any, reading: Reading, single: bool) -> _GridArchive | None:
        import xarray as xr

        def named(standard: str, pattern: str, taken: object = None) -> str | None:
            free = [str(name) for name in data.variables if name != taken]
            stated = [name for name in free if data[name].attrs.get("standard_name") == standard]
            return next(iter(stated), None) or _named(pattern, free)

        lead, label = named("forecast_period", _LEAD), label_of(data)
        issue = named("forecast_reference_time", _ISSUE) or ("valid_time" in data and named("\0", "time"))
        valid = named("time", "validtime|time", issue)
        if not issue or not (lead or valid):
            return None
        second = data.variables[valid or lead]
        sizes = {**data.variables[issue].sizes, **second.sizes}
        if not sizes or (len(sizes) != 2 and not single):
            return None
        issued, calendar = to_seconds(data.variables[issue].set_dims(sizes).values.ravel())
        values = xr.Variable(second.dims, second.values).set_dims(sizes).values.ravel()
        if valid:
            times = to_seconds(values)[0]
        else:
            times = issued + _leads(str(lead), values, second.attrs.get("units"), calendar, label)
        return cls(
            label,
            issued,
            times,
            calendar,
            data,
            sizes,
            [name for name in (issue, lead, valid) if name],
            reading,
        )

    def _at(self, data: Any, cells: Ints) -> Any:
        import xarray as xr

        index = np.unravel_index(cells, tuple(self.sizes.values()))
        return data.isel({dim: xr.Variable("_frame", at) for dim, at in zip(self.sizes, index, strict=True)})

    def _totals(self, name: Any, cells: Ints) -> Floats:
        return self._at(self.data.variables[name], cells).transpose("_frame", ...).values

    @cached_property
    def _running(self) -> dict[str, LeadSteps]:
        found, cells = {}, np.arange(len(self.valid))
        for name, variable in self.data.data_vars.variables.items():
            if variable.dtype.kind == "f" and set(self.sizes) <= set(variable.dims):
                length = variable.attrs.get("span")
                start = self.valid - self._totals(length, cells) if length in self.data else None
                if steps := self._lead_steps(
                    name, variable.attrs, 0 * cells, partial(self._totals, name), start
                ):
                    found[name] = steps
        return found

    def _part(self, cells: Ints) -> Data:
        part = self._at(self.data.drop_vars([*self.clocks, *self.sizes], errors="ignore"), cells)
        for name, steps in self._running.items():
            source, like = steps.source[cells], part.variables[name].transpose("_frame", ...)
            values = self._totals(name, source).copy()
            values[steps.carries[source]] -= self._totals(name, steps.previous[source])[steps.carries[source]]
            if not (like.values < 0).any():  # packed totals may fall by their last digit
                values = values.clip(0)
            part[name] = like.dims, values, {**like.attrs, **STEPS, "span": f"{name}_span"}
            part[f"{name}_span"] = "_frame", steps.length[cells]
        part = part.rename_dims(_frame="time").assign_coords(time=to_dates(self.valid[cells], self.calendar))
        part.encoding["source"] = self.label
        return part

    def assembled(self, bands: Sequence[Band], results: Sequence[Any]) -> Data:
        import xarray as xr

        added = {}
        for name in _changed(bands, results):
            like = results[0][name].transpose("time", ...)
            values = np.full((len(self.valid), *like.shape[1:]), np.nan, like.dtype)
            for band, result in zip(bands, results, strict=True):
                values[band.cells] = result[name].transpose(*like.dims)
            own, attrs = (
                max((other for other in self.data.data_vars if name.startswith(other)), key=len),
                like.attrs,
            )
            if own in self._running:
                values, raw = self._running[own].totals(values), self.data[own].attrs
                attrs = {k: v for k, v in attrs.items() if k not in (*STEPS, "span")}
                attrs |= {key: raw[key] for key in ("cell_methods", "span") if key in raw}
            values = values.reshape(*self.sizes.values(), *like.shape[1:])
            added[name] = xr.Variable((*self.sizes, *like.dims[1:]), values, attrs)
            added[name] = added[name].transpose(
                *(d for d in self.data[own].dims if d in added[name].dims), ...
            )
        return self.data.assign(added)


def _changed(bands: Sequence[Band], results: Sequence[Any]) -> list[str]:
    """The corrected variables, which are those that gained a spread, and all that were added."""
    new: list[Any] = [name for name in results[0] if name not in bands[0].data]
    spreads = {str(name).removesuffix("_std") for name in results[0] if str(name).endswith("_std")}
    old: list[Any] = [name for name in bands[0].data if name in results[0]]
    differs: list[Any] = [
        name
        for name in old
        if (name in spreads or split_units(name)[0] in spreads or str(name).rpartition("_")[0] in spreads)
        and any(not result[name].equals(band.data[name]) for band, result in zip(bands, results, strict=True))
    ]
    return [*differs, *new]


def _named(pattern: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if re.fullmatch(pattern, plain(name))), None)


def _leads(name: str, values: np.ndarray, units: str | None, calendar: str | None, label: str) -> Floats:
    try:
        if values.dtype.kind not in "iuf":
            return to_seconds(pd.to_timedelta(values).to_numpy())[0]
    except ValueError as error:
        raise InputError(f"{label}: {name} holds neither numbers nor spans such as 6h. Mend it.") from error
    spelt = re.fullmatch(_LEAD, plain(name))
    units = units or split_units(name)[1] or (spelt and (spelt["units"] or spelt["hour"])) or None
    if calendar and not units:
        raise InputError(f"{label}: {name} has no units. State them, as in --units {name}=hours.")
    return values * (span_of(f"1 {units}", f"{label}: {name} in") if calendar else 1.0)
