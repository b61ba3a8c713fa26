"""Gridded records as runs to learn from, and as the starts of forecasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.field import Scale
from dynamend.core.gridded import GriddedTrajectories, Layer, by_layer, columns
from dynamend.core.sampling import sampling_of, without_rounding
from dynamend.core.trajectories import Run, Schema
from dynamend.core.wrapping import with_detected_periods
from dynamend.errors import InputError
from dynamend.io.interpret.placing import axis_factor
from dynamend.io.interpret.units import scale_between
from dynamend.io.names import find, label_of, listed, require, station_text
from dynamend.io.read.fields import Fields
from dynamend.io.read.files import open_data
from dynamend.io.read.layouts import layout_of
from dynamend.io.read.run_tables import filled_inputs, run_name, series_dims, with_named_variables
from dynamend.io.read.trajectories import Columns, read_bounds
from dynamend.io.reading import Reading
from dynamend.progress import log

MOST_VALUES = 100_000_000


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


@dataclass(frozen=True)
class GriddedRun:
    """One run of a dataset, without the dimension of runs."""

    data: Any
    label: str
    fields: Fields

    def times(self, epoch: float | None, units: str | None = None) -> Floats:
        times = self.fields.layout.clock.times  # type: ignore[attr-defined]
        return self.stretch(units) * times if epoch is None else np.round(times - epoch, 6)

    @property
    def time_units(self) -> str | None:
        layout = self.fields.layout
        return None if self.calendar else layout.units_of(layout.roles["time"], "sim")

    def stretch(self, units: str | None) -> float:
        """From its plain times to those `units`."""
        return axis_factor("time", {"time": self.time_units or ""}, {"time": units or ""}, self.label)

    def scale(self, layer: Layer) -> Scale:
        """From its units to the layer's."""
        name = find(layer.name, self.fields.layout.variables) or layer.name
        own = self.fields.layout.units_of(name, "sim")
        return (
            scale_between(own, layer.units, f"{self.label}: {name}", name) if own and layer.units else Scale()
        )

    @property
    def calendar(self) -> str | None:
        return self.fields.layout.clock.calendar  # type: ignore[attr-defined]

    def rows(self, layers: Sequence[Layer], count: int | None = None) -> Floats:
        """(time, cell) for the layers side by side, after checking that the grid is theirs."""
        count, parts = count or len(self.times(None)), []
        for layer in layers:
            if not (name := find(layer.name, self.fields.layout.variables)):
                raise InputError(
                    f"{self.label}: lacks {layer.name!r}. Its fields are {listed(self.fields.names)}."
                )
            field = self.fields.field(name)
            self._check(field, layer)
            frames = self.scale(layer)(field.read(0, 1 if field.times is None else count)[:, layer.cells])
            parts.append(np.broadcast_to(frames, (count, len(layer.cells))))
        return np.hstack([np.empty((count, 0)), *parts])

    def _check(self, field: Any, layer: Layer) -> None:
        own, learned = field.sites.positions, layer.sites.positions
        slack = 1e-5 * np.nanmax(np.abs(learned), initial=0)
        if own.shape != learned.shape or not np.allclose(own, learned, rtol=0, atol=slack, equal_nan=True):
            raise InputError(
                f"{self.label}: {layer.name} is not on the grid that is learned from ({len(own):,} sites "
                f"against {len(learned):,}). Interpolate it to that grid."
            )


def run_dimension(data: Any, given: str | None, label: str) -> str | None:
    name = run_name(map(str, (*data.dims, *data.coords)), given, label)
    return str(data[name].dims[0]) if name and data[name].ndim == 1 else None


def runs_of(data: Any, run: str | None, wanted: Sequence[str], reading: Reading) -> Iterator[GriddedRun]:
    if isinstance(data, pd.DataFrame) or not hasattr(data, "data_vars"):
        raise InputError(
            f"{label_of(data, 'the data')}: is not gridded. Give a NetCDF file or an xarray object."
        )
    label = label_of(data, "the dataset")
    dim = run_dimension(data, run, label)
    for number in range(data.sizes[dim] if dim else 1):
        one = data.isel({dim: number}, drop=True) if dim else data
        own = f"{label}, run {station_text(data[dim].values[number].item())}" if dim else label
        layout = layout_of(one, reading, own, wanted)
        if not (layout.timed and hasattr(layout, "clock")):
            raise InputError(
                f"{label}: has no time coordinate. Name it with --time, or give the step with --dt."
            )
        yield GriddedRun(one, own, Fields(layout, simulation=True, as_stored=True))


def read_gridded(sources: Any, given: Columns, reading: Reading) -> GriddedTrajectories:
    """Each of several opened sources holds runs of its own."""
    if given.angles:
        raise InputError("--angle is for tables. Give a field of directions as its sine and cosine.")
    each = [_timed(data, given, reading) for data in (sources if isinstance(sources, list) else [sources])]
    wanted = [*_names(given.states), *_names(given.inputs)]
    parts = [run for data in each for run in runs_of(data, given.run, wanted, reading)]
    first = parts[0]
    inputs = [
        require(name, first.fields.layout.variables, first.label, "--input") for name in _names(given.inputs)
    ]
    states = [
        require(name, first.fields.layout.variables, first.label, "--state") for name in _names(given.states)
    ]
    if named := [name for name in states + inputs if first.fields.field(name).circular]:
        raise InputError(f"{first.label}: {listed(named)} wraps at 360°. Give its sine and cosine instead.")
    states = states or _default_states(first, inputs)
    if not states or set(states) & set(inputs):
        raise InputError(
            f"{first.label}: needs a state that is not an input too. Its fields are "
            f"{listed(first.fields.names)}."
        )
    if len({part.calendar for part in parts}) > 1:
        raise InputError(f"{listed(part.label for part in parts)}: their calendars differ. Use one.")
    layers, input_layers = (tuple(_whole(first, name) for name in names) for names in (states, inputs))
    values = sum(len(part.times(None)) for part in parts) * sum(len(e.cells) for e in layers + input_layers)
    if values > MOST_VALUES:
        raise InputError(
            f"{first.label}: holds {values:,} values, and the limit for learning is {MOST_VALUES:,}. "
            "Coarsen the grid, or give fewer frames or variables."
        )
    epoch = float(np.floor(first.times(None)[0])) if first.calendar else None
    layers, frames = _wet(layers, [part.rows(layers) for part in parts], first.label)
    input_layers, drives = _wet(input_layers, [part.rows(input_layers) for part in parts], first.label)
    constant = [all(_is_constant(rows[:, part]) for rows in drives) for _, part in columns(input_layers)]
    runs = [
        _usable(Run(p.times(epoch, first.time_units), *rows))
        for p, *rows in zip(parts, frames, drives, strict=True)
    ]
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


def with_clock(data: Any, dt: float | None, run: str | None, reading: Reading) -> Any:
    """A dataset whose time is only a dimension gets times `dt` apart."""
    dim = series_dims(data, run, reading)[-1] if hasattr(data, "data_vars") else None
    if dt is None or dim is None or any(dim in coordinate.dims for coordinate in data.coords.values()):
        return data
    return (
        data
        if find("time", map(str, data.variables))
        else data.assign_coords({dim: dt * np.arange(data.sizes[dim])})
    )


def _default_states(run: GriddedRun, inputs: list[str]) -> list[str]:
    moving = [
        name for name in run.fields.names if name not in inputs and not run.fields.layout.is_static(name)
    ]
    if directions := [name for name in moving if run.fields.field(name).circular]:
        log.warning(f"Left out {listed(directions)}. To learn a direction, give its sine and cosine.")
    return [name for name in moving if name not in directions]


def _timed(data: Any, given: Columns, reading: Reading) -> Any:
    if given.dt is not None and not 0 < given.dt < np.inf:
        raise InputError(f"--dt {given.dt}: the step must be a positive number.")
    return with_clock(data, given.dt, given.run, reading)


def _whole(run: GriddedRun, name: str) -> Layer:
    field = run.fields.field(name)
    return Layer(name, field.sites, np.arange(len(field.sites)), field.units)


def _wet(layers: tuple[Layer, ...], runs: list[Floats], label: str) -> tuple[tuple[Layer, ...], list[Floats]]:
    """The layers and rows without the sites that never have a value, and with the axes that wrap marked."""
    wet = np.any([np.isfinite(rows).any(axis=0) for rows in runs], axis=0)
    sample = np.vstack([rows[:: max(len(rows) * len(runs) // 200, 1)] for rows in runs])
    found = []
    for layer, part in columns(layers):
        if not wet[part].any():
            raise InputError(
                f"{label}: {layer.name} is empty. Leave it out by naming the others with --state."
            )
        sites = with_detected_periods(layer.sites, sample[:, part])
        found.append(replace(layer, sites=sites, cells=np.flatnonzero(wet[part])))
    return tuple(found), runs if wet.all() else [rows[:, wet] for rows in runs]


def _is_constant(rows: Floats) -> bool:
    return bool((rows == rows[:1]).all())


def with_filled_inputs(run: Run) -> Run:
    if not np.isnan(run.inputs).any():
        return run
    return replace(run, inputs=filled_inputs(run.times, run.inputs, [False] * run.inputs.shape[1]))


def _usable(run: Run) -> Run:
    run = with_filled_inputs(run)
    good = np.isfinite(run.inputs).all(axis=1) & np.isfinite(run.states).any(axis=1)
    return run if good.all() else run[np.flatnonzero(good)]


def _cell_names(layers: tuple[Layer, ...]) -> list[str]:
    return [layer.name for layer in layers for _ in layer.cells]
