"""What a forecast is asked to fill in, and the answer in the same container."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Scale
from dynamend.core.intervals import companions, is_probability, threshold_of
from dynamend.core.odds import NO_ODDS, Odds
from dynamend.core.periods import DAY
from dynamend.core.sampling import unwrapped
from dynamend.core.trajectories import Forecast, Run, Schema
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.names import find, label_of, listed
from dynamend.io.read.files import open_data
from dynamend.io.read.run_tables import (
    RunTable,
    array_table,
    dataset_table,
    filled_inputs,
    is_constant,
    repeated_time,
    series_dims,
    with_named_variables,
)
from dynamend.io.reading import DEFAULT, Reading

MOST_STEPS = 20_000_000
_MONTH = 365.2425 / 12 * DAY


@dataclass(frozen=True)
class Request:
    """`rows` places each of `runs` in a table whose states are `given`. `stored` leads to its own units.

    `wrap` builds the result.
    """

    runs: list[Run]
    labels: list[str]
    rows: list[Ints]
    given: Floats
    names: list[str]
    stored: list[Scale]
    schema: Schema
    wrap: Callable[[dict[str, Floats]], Any]
    takes_intervals: bool
    timed: bool
    data: Any

    def in_model_units(self, value: float) -> Floats:
        """For each state."""
        return np.array([scale.inverse(value) for scale in self.stored])

    def answer(self, forecasts: Sequence[Forecast], odds: Odds = NO_ODDS) -> Any:
        factor, offset = np.array(self.stored).T
        first = replace(forecasts[0], thresholds={end: threshold_of(end) for end in forecasts[0].thresholds})
        parts = {suffix: given.copy() for suffix, (given, _) in first.columns(self.given).items()}
        for rows, forecast in zip(self.rows, forecasts, strict=True):
            filled, turns = rows[len(rows) - len(forecast.states) :], self._turns(forecast.states)
            for suffix, (_, values) in forecast.columns(self.given[:0]).items():
                moved = factor * values if suffix == "_std" else factor * (values + turns) + offset
                parts[suffix][filled] = values if is_probability(suffix) else moved
        return self.wrap(
            {n + s: parts[s][:, i] for i, n in enumerate(self.names) for s in odds.among(parts, n)}
        )

    def _turns(self, states: Floats) -> Floats | float:
        """What brings an angle into the record's own range, if it has one."""
        free = np.isnan(self.schema.wraps_from)
        return 0.0 if free.all() else np.where(free, 0, self.schema.wrapped(states) - states)


def read_start(source: Any, schema: Schema, steps: int | None, reading: Reading = DEFAULT) -> Request:
    if steps is not None and not 1 <= steps <= MOST_STEPS:
        raise InputError(f"--steps {steps}: give a number from 1 to {MOST_STEPS:,}.")
    reading = replace(reading, time=reading.time or schema.time_name)
    is_array = hasattr(source, "__array_namespace__") or isinstance(source, list | tuple)
    data = _array_start(source, schema) if is_array else open_data(source, reading)
    label = "the array" if is_array else label_of(data, "the start")
    run = schema.run_name and find(schema.run_name, map(str, getattr(data, "variables", data)))
    is_table = isinstance(data, pd.DataFrame)
    data = data if is_table else with_named_variables(data, run, reading)
    opened = RunTable.of(data if is_table else dataset_table(data, label, run, reading), label, run, reading)
    _check_columns(opened, schema, steps)
    longer = _appended(opened, schema, steps) if steps else opened
    if is_array:
        wrap = _array_wrapper(longer.table, np.ndim(source), schema)
    elif is_table:
        wrap = _table_wrapper(longer.table, data, appended=bool(steps))
    else:
        wrap = _dataset_wrapper(longer, data, series_dims(data, run, reading))
    return _request(longer, schema, wrap, takes_intervals=not is_array)


def _request(opened: RunTable, schema: Schema, wrap: Any, takes_intervals: bool) -> Request:
    states, inputs = (
        opened.numbers(names, "", schema.units or {}) for names in (schema.states, schema.inputs)
    )
    stored = [opened.scale(name, schema.units or {}).inverse for name in schema.states]
    runs, places = [], opened.runs()
    for label, rows in places.items():
        times = opened.clock(rows, schema.dt, schema.epoch, schema.time_units)
        if np.isnan(times).any():
            raise InputError(
                f"{label}: data row {rows[np.isnan(times)][0] + 1} has no time. Fill it in or remove the row."
            )
        if (np.diff(times) == 0).any():
            raise repeated_time(label, times[np.argmin(np.diff(times))] + (schema.epoch or 0))
        given = zip(schema.inputs, inputs[rows].T, strict=True)
        filled = filled_inputs(
            times, inputs[rows], [n in schema.constants and is_constant(u) for n, u in given]
        )
        if np.isnan(filled).any():
            row, column = np.argwhere(np.isnan(filled))[0]
            raise InputError(
                f"{label}: input {schema.inputs[column]!r} is missing in data row {rows[row] + 1}. Fill"
                " it in."
            )
        runs.append(unwrapped(Run(times, states[rows], filled), schema.periods))
    if all(np.isfinite(run.states[-1]).any() for run in runs):
        raise InputError(
            f"{opened.label}: no run ends in rows with empty states, so there is nothing to forecast. Add"
            " such rows, or pass --steps."
        )
    names = [find(name, opened.table) or name for name in schema.states]
    timed = opened.times is not None
    if any(scale != (1, 0) for scale in stored):
        states = np.column_stack([opened.columns.values(name) for name in names])
    return Request(
        runs,
        list(places),
        list(places.values()),
        states,
        names,
        stored,
        schema,
        wrap,
        takes_intervals,
        timed,
        opened.table,
    )


def _check_columns(opened: RunTable, schema: Schema, steps: int | None) -> None:
    if absent := [name for name in schema.states + schema.inputs if not find(name, opened.table)]:
        raise InputError(
            f"{opened.label}: lacks {listed(absent)}, which the model needs. Its columns are"
            f" {listed(opened.table)}."
        )
    if opened.times is not None and (opened.calendar is None) != (schema.epoch is None):
        own, learned = ("dates", "plain numbers") if opened.calendar else ("plain numbers", "dates")
        raise InputError(
            f"{opened.label}: its times are {own}, but the model learned from {learned}. Use the same kind."
        )
    if steps and (varying := [name for name in schema.inputs if name not in schema.constants]):
        raise InputError(
            f"{opened.label}: --steps cannot know the future of {listed(varying)}. Add rows that have inputs"
            " and no states instead."
        )


def _appended(opened: RunTable, schema: Schema, steps: int) -> RunTable:
    """`steps` more rows for each run, placed after its last row in the table."""
    table, runs = opened.table, list(opened.runs().values())
    if steps * len(runs) > MOST_STEPS:
        raise InputError(
            f"--steps {steps}: for {len(runs)} runs that is over {MOST_STEPS:,} rows. Forecast in stages."
        )
    ends = np.repeat([rows[-1] for rows in runs], steps)
    kept = [name for name in (opened.run_name, *(find(n, table) for n in schema.inputs)) if name]
    order = np.argsort(np.r_[np.arange(len(table)), np.repeat([r.max() for r in runs], steps)], kind="stable")
    longer = pd.concat([table, table[kept].iloc[ends]], ignore_index=True).iloc[order].reset_index(drop=True)
    if opened.times is None:
        return replace(opened, columns=opened.columns.with_rows(longer))
    name, *others = opened.time_names
    zone = getattr(table[name].dtype, "tz", None)
    schema = replace(schema, dt=schema.dt / opened.stretch(schema.time_units))
    later = (_later(opened.times[rows], schema, steps, opened.calendar, zone) for rows in runs)
    times = np.concatenate([opened.times, *later])[order]
    longer = longer.drop(columns=others).assign(**{name: _like(table[name], times, opened.calendar)})
    longer = longer.rename(columns={name: "time"} if others else {})
    return replace(opened, columns=opened.columns.with_rows(longer), times=times)


def _later(times: Floats, schema: Schema, steps: int, calendar: str | None, zone: Any) -> Floats:
    """The next times. If the training steps were months or days of unequal length, so are these."""
    counts = np.arange(1, steps + 1)
    months, days = round(schema.dt / _MONTH), round(schema.dt / DAY)
    monthly = abs(schema.dt - months * _MONTH) < 0.01 * schema.dt
    daily = abs(schema.dt - days * DAY) < 0.003 * schema.dt
    if calendar != "standard" or not (schema.jitter and (monthly or daily) and np.isfinite(times).all()):
        return times[-1] + schema.dt * counts
    local = pd.DatetimeIndex(calendars.to_dates(times, calendar), tz="UTC").tz_convert(zone or "UTC")
    last = local[-1].tz_localize(None).to_datetime64()
    if monthly:
        firsts = last.astype("M8[M]") + (months * counts).astype("m8[M]")
        day = 31 if local.is_month_end.all() else max(local.day[-2:])
        following = (firsts + np.timedelta64(1, "M")).astype("M8[D]")
        dates = np.minimum(firsts.astype("M8[D]") + np.timedelta64(day, "D"), following) - np.timedelta64(
            1, "D"
        )
    else:
        dates = last.astype("M8[D]") + (days * counts).astype("m8[D]")
    stamps = pd.DatetimeIndex(dates + (last - last.astype("M8[D]")))
    stamps = stamps.tz_localize(local.tz, ambiguous=np.ones(steps, bool), nonexistent="shift_forward")
    return calendars.to_seconds(stamps.tz_convert(None).to_numpy())[0]


def _like(column: pd.Series, times: Floats, calendar: str | None) -> Any:
    """Times in the column's own type."""
    if column.dtype.kind == "m":
        return pd.to_timedelta(times, "s")
    if calendar is None:
        return times.astype(column.dtype) if column.dtype.kind in "iu" and not (times % 1).any() else times
    dates, zone = pd.DatetimeIndex(calendars.to_dates(times, calendar)), getattr(column.dtype, "tz", None)
    return dates.tz_localize("UTC").tz_convert(zone) if zone else dates


def _array_start(source: Any, schema: Schema) -> pd.DataFrame:
    names, values = _array_columns(schema), np.asarray(source)
    one_row = values.ndim == 1 and len(names) > 1
    table = array_table(values[None] if one_row else values, "the array")
    if table.shape[1] - 1 != len(names):
        raise InputError(f"the array has {table.shape[1] - 1} columns, but the model needs {listed(names)}.")
    return table.set_axis([*names, "run"], axis=1)


def _array_columns(schema: Schema) -> list[str]:
    """As they stood in the array that was learned from; otherwise the states and then the inputs."""
    names = [*schema.states, *schema.inputs]
    numbered = [f"x{number}" for number in range(len(names))]
    return numbered if set(names) == set(numbered) else names


def _array_wrapper(table: pd.DataFrame, dimensions: int, schema: Schema) -> Callable[[dict], Floats]:
    names = _array_columns(schema)
    shape = (table["run"].nunique(), -1, len(names)) if dimensions == 3 else (-1, len(names))
    return lambda columns: table.assign(**columns)[names].to_numpy().reshape(shape)


def _table_wrapper(
    table: pd.DataFrame, original: pd.DataFrame, appended: bool
) -> Callable[[dict], pd.DataFrame]:
    def wrap(columns: dict[str, Floats]) -> pd.DataFrame:
        added = pd.DataFrame({name: values for name, values in columns.items() if name not in table})
        result = pd.concat([table.assign(**{n: v for n, v in columns.items() if n in table}), added], axis=1)
        result.attrs = {key: value for key, value in original.attrs.items() if key != "source"}
        index = (
            list(table.columns[: table.shape[1] - original.shape[1]])
            if len(table.columns) > original.shape[1]
            else []
        )
        if appended:
            return result.set_index(index) if index else result
        return result.drop(columns=index).set_axis(original.index)

    return wrap


def _dataset_wrapper(opened: RunTable, data: Any, dims: list[str]) -> Callable[[dict], Any]:
    shape = [*(data.sizes[dim] for dim in dims[:-1]), -1]

    def wrap(columns: dict[str, Floats]) -> Any:
        result = data
        if len(opened.table) > np.prod([data.sizes[dim] for dim in dims]):
            # Rows were appended, so everything along time is rebuilt from the table.
            result = data.drop_dims(dims[-1])
            for name, old in data.variables.items():
                if dims[-1] in old.dims and name in opened.table:
                    values = opened.table[name].to_numpy().reshape(shape)
                    own = (dims, values) if old.ndim == len(dims) else (dims[-1], np.atleast_2d(values)[0])
                    result = result.assign({name: (*own, old.attrs)})
        for name, values in columns.items():
            state = (
                name
                if name in data
                else next(str(own) for own in data.variables if companions(str(own), [name]))
            )
            attrs = {k: v for k, v in data[state].attrs.items() if name == state or k == "units"}
            attrs = {"units": "1"} if is_probability(name) else attrs
            result = result.assign({name: (dims, values.reshape(shape), attrs)})
        return result

    return wrap
