"""Reading the runs that a flow map learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.intervals import checked_bounds
from dynamend.core.sampling import sampling_of, unwrapped, without_rounding, wrapping
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.errors import InputError
from dynamend.io.interpret.table import Table
from dynamend.io.names import label_of, listed, plain, require
from dynamend.io.read.files import open_data
from dynamend.io.read.run_tables import (
    RunTable,
    array_table,
    dataset_table,
    filled_inputs,
    is_constant,
    repeated_time,
    with_named_variables,
)
from dynamend.io.reading import DEFAULT, Reading
from dynamend.progress import log

Name = str | int


@dataclass(frozen=True)
class Columns:
    """What the user says about the columns. A number stands for that column of an array."""

    states: Sequence[Name] = ()
    inputs: Sequence[Name] = ()
    run: str | None = None
    dt: float | None = None
    angles: Sequence[Name] | Mapping[Name, float] = ()
    bounds: Mapping[Name, tuple[float | None, float | None]] = field(default_factory=dict)


def read_trajectories(sources: Any, columns: Columns, reading: Reading = DEFAULT) -> Trajectories:
    """Each of several sources holds runs of its own."""
    if columns.dt is not None and not 0 < columns.dt < np.inf:
        raise InputError(f"--dt {columns.dt}: the step must be a positive number.")
    tables = [_opened(source, columns, reading) for source in _each(sources)]
    first = tables[0]
    states, inputs = _roles(first, columns)
    if len({table.calendar for table in tables}) > 1:
        raise InputError(
            f"{listed(t.label for t in tables)}: some have dates as time and some do not. Use one kind."
        )
    epoch = float(np.floor(np.nanmin(first.times))) if first.calendar and first.times is not None else None
    units = {
        name: own for table in reversed(tables) for name in states + inputs if (own := table.units(name))
    }
    time_units = next((table.time_units for table in tables if table.time_units), None)
    given = replace(
        Schema.plain(states, inputs, columns.dt or np.nan), epoch=epoch, units=units, time_units=time_units
    )
    runs = [run for table in tables for run in _runs(table, given)]
    constant = [all(map(is_constant, each)) for each in _series(runs, "inputs")]
    runs = _usable_runs(runs, constant, inputs)
    _check_content(runs, states, first.label)
    sampling = sampling_of(runs)
    if first.times is not None and columns.dt and abs(columns.dt / sampling.dt - 1) > 0.01:
        raise InputError(
            f"{first.label}: its times step by {sampling.dt:g}, but --dt says {columns.dt:g}. Leave --dt out."
        )
    periods, wraps_from = _angles(runs, states, columns.angles, first.label)
    schema = Schema(
        states, inputs, sampling.dt, periods, wraps_from, read_bounds(states, columns.bounds, first.label),
        sampling.regular, sampling.jitter, tuple(n for n, c in zip(inputs, constant, strict=True) if c),
        epoch, reading.time, columns.run, units, time_units,
    )  # fmt: skip
    data = Trajectories(tuple(unwrapped(without_rounding(run, sampling), periods) for run in runs), schema)
    _check_bounds(data, first.label)
    log.info(f"{len(data):,} rows in {len(runs):,} run{'s' * (len(runs) > 1)}. {described(schema)}")
    return data


def described(schema: Schema) -> str:
    marks = zip(schema.states, schema.periods, strict=True)
    states = listed(f"{name} (an angle)" if period else name for name, period in marks)
    step = f"{schema.dt:.6g}{'' if schema.epoch is None else ' s'}"
    step = step if schema.regular else f"irregular, about {step}"
    return f"States: {states}. Inputs: {listed(schema.inputs)}. Step: {step}."


def _each(sources: Any) -> list[Any]:
    if not isinstance(sources, list | tuple):
        return [sources]
    if not sources:
        raise InputError("the list of trajectories is empty. Give at least one.")
    return [np.array(sources)] if isinstance(sources[0], list | tuple | int | float) else list(sources)


def _opened(source: Any, columns: Columns, reading: Reading) -> RunTable:
    if hasattr(source, "__array_namespace__"):
        label, table = "the array", array_table(source, "the array")
    else:
        table = open_data(source, reading)
        label = label_of(table, "the trajectories")
        if not isinstance(table, pd.DataFrame):
            table = dataset_table(
                with_named_variables(table, columns.run, reading), label, columns.run, reading
            )
    opened = RunTable.of(table, label, columns.run, reading)
    if opened.times is None and columns.dt is None:
        raise InputError(f"{label}: has no time column. Name it with --time, or give the step with --dt.")
    return opened


def _named(wanted: Any, names: Sequence[str], label: str, option: str) -> tuple[str, ...]:
    wanted = [wanted] if isinstance(wanted, str | int) else wanted
    spelt = [
        name if isinstance(name, str) else str(name) if str(name) in names else f"x{name}" for name in wanted
    ]
    return tuple(dict.fromkeys(require(name, names, label, option) for name in spelt))


def _roles(opened: RunTable, columns: Columns) -> tuple[tuple[str, ...], tuple[str, ...]]:
    inputs = _named(columns.inputs, opened.names, opened.label, "--input")
    states = _named(columns.states, opened.names, opened.label, "--state")
    if both := set(states) & set(inputs):
        raise InputError(f"{opened.label}: {listed(both)} cannot be both a state and an input. Choose one.")
    return states or _default_states(opened, inputs), inputs


def _default_states(opened: RunTable, inputs: Sequence[str]) -> tuple[str, ...]:
    table = opened.table
    taken = {*opened.time_names, opened.run_name, *inputs, *opened.columns.flags.get("", ())}
    states = tuple(
        name for name in opened.names if name not in taken and _could_be_state(opened.columns, name)
    )
    if not states:
        raise InputError(
            f"{opened.label}: has no column of numbers besides time, run and inputs. Its columns are"
            f" {listed(table)}."
        )
    return states


def _could_be_state(columns: Table, name: str) -> bool:
    """Numbers, but neither a switch nor a saved row index."""
    if name in columns.parameters:
        return True
    column, spelt = columns.table[name], plain(name)
    if (
        columns.is_coordinate(name)
        or column.dtype.kind == "b"
        or not (columns.holds_numbers(name) and column.notna().any())
    ):
        return False
    counts = spelt in ("", "index", "row", "step", "sample") or spelt.startswith(("unnamed", "column"))
    return not (counts and column.dtype.kind != "O" and column.diff().eq(1).mean() >= 0.5)


def _runs(table: RunTable, schema: Schema) -> list[Run]:
    """Rows of one time become one, where they agree or fill each other's gaps."""
    units, runs = schema.units or {}, []
    values = np.hstack(
        [table.numbers(schema.states, "--state", units), table.numbers(schema.inputs, "--input", units)]
    )
    for label, rows in table.runs().items():
        times = table.clock(rows, schema.dt, schema.epoch, schema.time_units)
        times, own = times[np.isfinite(times)], values[rows[np.isfinite(times)]]
        if (np.diff(times) == 0).any():
            times, firsts = np.unique(times, return_index=True)
            own, other = np.fmax.reduceat(own, firsts), np.fmin.reduceat(own, firsts)
            if (differ := (own > other).any(axis=1)).any():
                raise repeated_time(label, times[differ][0] + (schema.epoch or 0))
        runs.append(Run(times, *np.hsplit(own, [len(schema.states)])))
    return runs


def _series(runs: Sequence[Run], part: str) -> list[tuple[Floats, ...]]:
    """For each state or input, its values in each run."""
    return list(zip(*(getattr(run, part).T for run in runs), strict=True))


def _usable_runs(runs: Sequence[Run], constant: Sequence[bool], inputs: Sequence[str]) -> list[Run]:
    runs = [replace(run, inputs=filled_inputs(run.times, run.inputs, constant)) for run in runs]
    unknown = np.vstack(
        [np.isnan(run.inputs) & np.isfinite(run.states).any(axis=1, keepdims=True) for run in runs]
    )
    if unknown.any():
        log.warning(
            f"Left out {unknown.any(axis=1).sum():,} of {len(unknown):,} rows, in which"
            f" {listed(np.array(inputs)[unknown.any(axis=0)])} is missing and cannot be interpolated."
        )
    return [run for run in map(_usable, runs) if len(run) > 1]


def _usable(run: Run) -> Run:
    """From the first state to the last, without the rows whose inputs stay unknown."""
    run = run[np.flatnonzero(np.isfinite(run.inputs).all(axis=1))]
    known = np.flatnonzero(np.isfinite(run.states).any(axis=1))
    return run[known[0] : known[-1] + 1] if len(known) else run[:0]


def _check_content(runs: Sequence[Run], states: Sequence[str], label: str) -> None:
    if not runs:
        raise InputError(
            f"{label}: no run has two rows with a time, a state and all inputs. Check --run, --state and --input."
        )
    values = np.concatenate([run.states for run in runs])
    if (empty := np.isfinite(values).sum(axis=0) < 2).any():
        raise InputError(
            f"{label}, column {states[int(empty.argmax())]!r}: is empty. Leave it out by naming the "
            "others with --state."
        )
    if (np.nanmin(values, axis=0) == np.nanmax(values, axis=0)).all():
        raise InputError(
            f"{label}: {listed(states)} never changes, so there is nothing to learn. Check --state."
        )


def _angles(runs: Sequence[Run], states: Sequence[str], angles: Any, label: str) -> tuple[Floats, Floats]:
    angles = [angles] if isinstance(angles, str | int) else angles
    periods = angles if isinstance(angles, Mapping) else dict.fromkeys(angles, 2 * np.pi)
    given = {_named(name, states, label, "--angle")[0]: period for name, period in periods.items()}
    if not all(0 <= period < np.inf for period in given.values()):
        raise InputError(
            "--angle: a period must be a positive number, as in --angle heading=360, or 0 for no angle."
        )
    found = [
        (0, np.nan) if given.get(name) == 0 else wrapping(each, given.get(name, 0))
        for name, each in zip(states, _series(runs, "states"), strict=True)
    ]
    return np.array([period for period, _ in found], float), np.array([low for _, low in found], float)


def read_bounds(states: Sequence[str], given: Mapping[Name, Any], label: str) -> Floats:
    bounds = Schema.plain(states, (), 1).bounds
    for wanted, (low, high) in given.items():
        number = states.index(_named(wanted, states, label, "--bounds")[0])
        bounds[:, number] = checked_bounds(wanted, low, high)
    return bounds


def _check_bounds(data: Trajectories, label: str) -> None:
    """Noise may cross a bound, but not by much."""
    low, high = data.schema.bounds
    excess = np.nanmax(np.maximum(low - data.states, data.states - high), axis=0) / data.spread
    if (excess > 1).any():
        name, values = data.schema.states[excess.argmax()], data.states[:, excess.argmax()]
        raise InputError(
            f"{label}: {name} ranges from {np.nanmin(values):g} to {np.nanmax(values):g}, well outside its"
            " --bounds. Widen them."
        )
