"""Gridded records as runs to learn from."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.frames import usual_step
from dynamend.core.gridded import GriddedTrajectories, Layer, by_layer, columns
from dynamend.core.sampling import sampling_of, without_rounding
from dynamend.core.trajectories import Run, Schema
from dynamend.core.windows import (
    FEWEST_FRAMES,
    MOST_VALUES,
    Window,
    affordable_frames,
    windows,
    without_outages,
)
from dynamend.core.wrapping import with_detected_periods
from dynamend.errors import InputError
from dynamend.io.names import find, label_of, listed, require
from dynamend.io.read.beside_grid import are_readings, grids_and_tables, has_grid
from dynamend.io.read.files import open_data
from dynamend.io.read.gridded_source import GriddedRun, runs_of, with_clock
from dynamend.io.read.run_tables import filled_inputs, series_dims, with_named_variables
from dynamend.io.read.station_runs import SteppedRun, stepped_record
from dynamend.io.read.trajectories import Columns, read_bounds
from dynamend.io.read.water import is_scattered, water_of
from dynamend.io.reading import Reading
from dynamend.progress import log


def opened(sources: Any, reading: Reading) -> Any:
    """Files as the objects that they hold; arrays as they are."""
    if isinstance(sources, list | tuple):
        return [opened(source, reading) for source in sources]
    return (
        sources
        if isinstance(sources, int | float) or hasattr(sources, "__array_namespace__")
        else open_data(sources, reading)
    )


def is_gridded(source: Any, given: Columns, reading: Reading) -> bool:
    """Whether a state, named or by default, of an opened source varies in space too."""
    if isinstance(source, list) and any(kinds := are_readings(source, reading)) and not all(kinds):
        source = source[kinds.index(False)]
        if has_grid(source, reading):
            return True
    data = source[0] if isinstance(source, list) and source else source
    if not hasattr(data, "data_vars"):
        return False
    data = with_named_variables(data, given.run, reading)
    along = series_dims(data, given.run, reading)
    wanted = [find(name, map(str, data.data_vars)) for name in _names(given.states)]
    edges = {variable.attrs.get("bounds") for variable in data.variables.values()}
    return any(
        along[-1] in variable.dims and bool(set(variable.squeeze().dims) - set(along))
        for name, variable in data.data_vars.items()
        if (name in wanted if wanted else name not in edges and not find(str(name), _names(given.inputs)))
    )


def _names(given: Any) -> list[str]:
    return [str(name) for name in ([given] if isinstance(given, str | int) else given)]


def read_gridded(sources: Any, given: Columns, reading: Reading, solver: bool = False) -> GriddedTrajectories:
    """Each of several opened sources holds runs of its own, or they are one grid and tables of stations.

    For a `solver`, empty frames between others are kept, as are wet cells that never have a value.
    """
    if given.angles:
        raise InputError("--angle is for tables. Give a field of directions as its sine and cosine.")
    grids, tables = grids_and_tables(sources, _names(given.states), reading)
    if tables and not solver:
        raise InputError(
            f"{label_of(tables[0], 'the table')}: its stations leave most cells unobserved, and only a solver can"
            " say what happens there. Pass --solver, or learn from the grid or the stations alone."
        )
    wanted = [*_names(given.states), *_names(given.inputs)]
    parts = [
        run for data in grids for run in runs_of(_timed(data, given, reading), given.run, wanted, reading)
    ]
    states, inputs = _roles(parts[0], given)
    if tables or (solver and given.dt and abs(given.dt / usual_step(parts[0].stamps) - 1) > 0.01):
        parts = list(stepped_record(parts, tables, states, given.dt))
    first = parts[0]
    layers, input_layers = (tuple(_whole(first, name) for name in names) for names in (states, inputs))
    chosen = _windows(parts, layers + input_layers)
    if len({parts[window.run].calendar for window in chosen}) > 1:
        raise InputError(f"{listed(part.label for part in parts)}: their calendars differ. Use one.")
    epoch = float(np.floor(first.stamps[0])) if first.calendar else None
    times = [parts[run].times(epoch, first.time_units)[start:stop].copy() for run, start, stop in chosen]
    layers, frames = _wet(layers, parts, chosen, solver, states=True)
    input_layers, drives = _wet(input_layers, parts, chosen, False, states=False)
    constant = [_is_constant(chosen, [rows[:, part] for rows in drives]) for _, part in columns(input_layers)]
    runs = [_usable(Run(*each), solver) for each in zip(times, frames, drives, strict=True)]
    if not (runs := [run for run in runs if len(run) > 1]):
        raise InputError(
            f"{first.label}: no run has two frames with a state and all inputs. Give more frames."
        )
    sampling = sampling_of(runs)
    bounds = read_bounds(states, given.bounds, first.label)
    schema = replace(
        Schema.plain(_cell_names(layers), _cell_names(input_layers), sampling.dt),
        bounds=np.array([by_layer(layers, list(side)) for side in bounds]),
        regular=sampling.regular,
        jitter=sampling.jitter,
        constants=tuple(name for name, fixed in zip(inputs, constant, strict=True) if fixed),
        epoch=epoch,
        time_name=reading.time,
        run_name=given.run,
        time_units=first.time_units,
    )
    data = GriddedTrajectories(
        tuple(without_rounding(run, sampling) for run in runs), schema, layers, input_layers
    )
    log.info(
        f"{len(data):,} frames in {len(runs):,} run{'s' * (len(runs) > 1)}. "
        f"{described(schema, layers, input_layers)}"
    )
    return data


def described(schema: Schema, layers: tuple[Layer, ...], input_layers: tuple[Layer, ...]) -> str:
    def told(layer: Layer) -> str:
        return f"{layer.name} ({len(layer.cells):,} cells)" if len(layer.sites) > 1 else layer.name

    step = f"{'irregular, about ' * (not schema.regular)}{schema.dt:.6g}{' s' * (schema.epoch is not None)}"
    return f"States: {listed(map(told, layers))}. Inputs: {listed(map(told, input_layers))}. Step: {step}."


def _roles(first: GriddedRun, given: Columns) -> tuple[list[str], list[str]]:
    """The states and the inputs."""
    inputs = [require(name, first.layout.variables, first.label, "--input") for name in _names(given.inputs)]
    states = [require(name, first.layout.variables, first.label, "--state") for name in _names(given.states)]
    if named := [name for name in states + inputs if first.field(name).circular]:
        raise InputError(f"{first.label}: {listed(named)} wraps at 360°. Give its sine and cosine instead.")
    states = states or _default_states(first, inputs)
    if not states or set(states) & set(inputs):
        raise InputError(
            f"{first.label}: needs a state that is not an input too. Its fields are "
            f"{listed(first.fields.names)}."
        )
    return states, inputs


def _default_states(run: GriddedRun, inputs: list[str]) -> list[str]:
    moving = [name for name in run.fields.names if name not in inputs and not run.layout.is_static(name)]
    if directions := [name for name in moving if run.field(name).circular]:
        log.warning(f"Left out {listed(directions)}. To learn a direction, give its sine and cosine.")
    return [name for name in moving if name not in directions]


def _timed(data: Any, given: Columns, reading: Reading) -> Any:
    if given.dt is not None and not 0 < given.dt < np.inf:
        raise InputError(f"--dt {given.dt}: the step must be a positive number.")
    return with_clock(data, given.dt, given.run, reading)


def _whole(run: GriddedRun, name: str) -> Layer:
    field = run.field(name)
    return Layer(name, field.sites, np.arange(len(field.sites)), field.units)


def _windows(parts: Sequence[GriddedRun], layers: tuple[Layer, ...]) -> list[Window]:
    width, lengths = sum(len(layer.cells) for layer in layers), [part.most_frames for part in parts]
    frames = affordable_frames(width)
    if frames < min(sum(lengths), FEWEST_FRAMES):
        raise InputError(
            f"{parts[0].label}: a frame holds {width:,} values, and the limit for learning is "
            f"{MOST_VALUES // FEWEST_FRAMES:,}. Coarsen the grid, or give fewer variables."
        )
    chosen = [
        each._replace(stop=min(each.stop, len(parts[each.run].stamps))) for each in windows(lengths, frames)
    ]
    chosen = [window for window in chosen if window.stop > window.start]
    if frames < sum(lengths):
        sizes = [window.stop - window.start for window in chosen]
        log.info(
            f"Reading {sum(sizes):,} of {sum(lengths):,} frames, as {len(sizes):,} windows of up to {max(sizes):,} "
            "that are spread over the record."
        )
    return chosen


def _wet(
    layers: tuple[Layer, ...], parts: Sequence[GriddedRun], chosen: list[Window], solver: bool, states: bool
) -> tuple[tuple[Layer, ...], list[Floats]]:
    """The layers and each window's rows, without the land, and with the axes that wrap marked."""
    runs = [parts[run].rows(layers, start, stop) for run, start, stop in chosen]
    wet = np.any([np.isfinite(rows).any(axis=0) for rows in runs], axis=0)
    sample = np.vstack([rows[:: max(len(rows) * len(runs) // 200, 1)] for rows in runs])
    found = []
    for layer, part in columns(layers):
        if not wet[part].any():
            raise InputError(
                f"{parts[0].label}: {layer.name} is empty. Leave it out by naming the others with --state."
            )
        if states and not wet[part].all():
            wet[part] = _water(parts[0], layer, wet[part], solver)
        sites = with_detected_periods(layer.sites, sample[:, part])
        found.append(replace(layer, sites=sites, cells=np.flatnonzero(wet[part])))
    for number, rows in enumerate(() if wet.all() else runs):
        runs[number] = rows[:, wet]
    return tuple(found), runs


def _water(run: GriddedRun, layer: Layer, seen: Bools, solver: bool) -> Bools:
    """The cells that are learned, if only those `seen` have values."""
    what = f"{run.label}: {layer.name}"
    if not solver:
        if is_scattered(layer.sites, seen):
            log.warning(
                f"{what} has values in only {seen.sum():,} scattered cells of {len(seen):,}. The others cannot be "
                "learned without --solver, and stay empty."
            )
        return seen
    if isinstance(run, SteppedRun) and layer.name in run.water:
        water = seen | run.water[layer.name]
    else:
        water = water_of(run.fields, run.field(layer.name), seen)
    log.info(
        f"{what} has {(~water).sum():,} cells of land, and {(water & ~seen).sum():,} of water that are never "
        "observed. If that is wrong, give the land with --mask, or pass --mask none."
    )
    return water


def _is_constant(chosen: list[Window], rows: list[Floats]) -> bool:
    """Within each run, across its windows."""
    for _, pairs in groupby(zip(chosen, rows, strict=True), key=lambda pair: pair[0].run):
        own = [values for _, values in pairs]
        if not all((values == own[0][:1]).all() for values in own):
            return False
    return True


def with_filled_inputs(run: Run) -> Run:
    if not np.isnan(run.inputs).any():
        return run
    return replace(run, inputs=filled_inputs(run.times, run.inputs, [False] * run.inputs.shape[1]))


def _usable(run: Run, solver: bool) -> Run:
    run = with_filled_inputs(run)
    driven = np.isfinite(run.inputs).all(axis=1)
    rows = np.flatnonzero(driven & np.isfinite(run.states).any(axis=1))
    if solver:
        rows = without_outages(rows)
        rows = rows[driven[rows]]
    return run if len(rows) == len(run) else run[rows]


def _cell_names(layers: tuple[Layer, ...]) -> list[str]:
    return [layer.name for layer in layers for _ in layer.cells]
