"""The frames that a gridded forecast is asked for, and the answer as a dataset like the start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import Layer, by_layer, columns
from dynamend.core.odds import NO_ODDS, Odds
from dynamend.core.trajectories import Forecast, Run, Schema
from dynamend.errors import InputError
from dynamend.io.names import find, label_of, listed
from dynamend.io.read.files import open_data
from dynamend.io.read.gridded_runs import (
    MOST_VALUES,
    GriddedRun,
    run_dimension,
    runs_of,
    with_clock,
    with_filled_inputs,
)
from dynamend.io.reading import Reading
from dynamend.io.write.output import corrected_like


@dataclass(frozen=True)
class GriddedRequest:
    data: Any
    run_dim: str | None
    parts: list[GriddedRun]
    runs: list[Run]
    layers: tuple[Layer, ...]
    reading: Reading
    timed: bool
    takes_intervals = True

    @property
    def names(self) -> list[str]:
        return [layer.name for layer in self.layers]

    def in_model_units(self, value: float) -> Floats:
        """For each state."""
        return by_layer(self.layers, [self.parts[0].scale(layer)(value) for layer in self.layers])

    @property
    def labels(self) -> list[str]:
        return [part.label for part in self.parts]

    def answer(self, forecasts: Sequence[Forecast], odds: Odds = NO_ODDS) -> Any:
        import xarray as xr

        filled = [self._filled(*each, odds) for each in zip(self.parts, self.runs, forecasts, strict=True)]
        result, suffixes = self.data.copy(), list(forecasts[0].columns(self.runs[0].states[:0]))
        result.encoding = {}
        for name in (find(layer.name, self.parts[0].fields.layout.variables) for layer in self.layers):
            for column in (f"{name}{suffix}" for suffix in odds.among(suffixes, str(name))):
                each = [one.variables[column] for one in filled]
                joined = xr.Variable.concat(each, self.run_dim) if self.run_dim else each[0]
                result[column] = joined.transpose(*self.data[name].dims)
            if len(suffixes) == 1:
                del result[name].attrs["ancillary_variables"]
        return result

    def _filled(self, part: GriddedRun, run: Run, forecast: Forecast, odds: Odds) -> Any:
        known = len(run) - len(forecast.states)
        pairs = forecast.columns(run.states[:known])
        blocks = {
            layer.name: [
                (
                    *span,
                    {
                        layer.name + s: layer.on_sites(
                            part.scale(layer).inverse.of_column(pairs[s][side][:, cells], s)
                        )
                        for s in odds.among(pairs, layer.name)
                    },
                )
                for side, span in enumerate([(0, known), (known, len(run))])
            ]
            for layer, cells in columns(self.layers)
        }
        return corrected_like(part.data, blocks, self.reading)


def read_gridded_start(
    source: Any,
    schema: Schema,
    layers: tuple[Layer, ...],
    input_layers: tuple[Layer, ...],
    steps: int | None,
    reading: Reading,
) -> GriddedRequest:
    reading = replace(reading, time=reading.time or schema.time_name)
    data = open_data(source, reading)
    label, names = label_of(data, "the start"), [layer.name for layer in layers + input_layers]
    run = schema.run_name and find(schema.run_name, map(str, getattr(data, "coords", ())))
    given = _with_time_axis(data, reading)
    data = with_clock(given, schema.dt, run, reading)
    timed = data is given
    parts = list(runs_of(data, run, names, reading))
    if (parts[0].calendar is None) != (schema.epoch is None):
        own, learned = ("dates", "plain numbers") if parts[0].calendar else ("plain numbers", "dates")
        raise InputError(
            f"{label}: its times are {own}, but the model learned from {learned}. Use the same kind."
        )
    frames = len(parts[0].times(None)) + (steps or 0)
    if (steps is not None and steps < 1) or frames * len(parts) * len(schema.states) > MOST_VALUES:
        raise InputError(
            f"{label}: a forecast may hold from one step to {MOST_VALUES:,} values. Forecast in stages."
        )
    if steps:
        if varying := [layer.name for layer in input_layers if layer.name not in schema.constants]:
            raise InputError(
                f"{label}: --steps cannot know the future of {listed(varying)}. Add frames that have inputs "
                "and no states instead."
            )
        data = _appended(data, parts[0], schema, steps)
        parts = list(runs_of(data, run, names, reading))
    runs = [_run(part, schema, layers, input_layers, frames - (steps or 0)) for part in parts]
    if not steps and all(np.isfinite(run.states[-1]).any() for run in runs):
        raise InputError(
            f"{label}: no run ends in empty frames, so there is nothing to forecast. Add such frames, or "
            "pass --steps."
        )
    return GriddedRequest(data, run_dimension(data, run, label), parts, runs, layers, reading, timed)


def _with_time_axis(data: Any, reading: Reading) -> Any:
    """One frame, as `isel(time=-1)` leaves it, is a history too."""
    if not hasattr(data, "data_vars"):
        return data
    from dynamend.io.interpret.coordinates import time_name

    name = time_name(data, reading)
    return data.set_coords(name).expand_dims(name) if name and not data[name].ndim else data


def _run(
    part: GriddedRun, schema: Schema, layers: tuple[Layer, ...], input_layers: tuple[Layer, ...], given: int
) -> Run:
    """Only the `given` frames can have states, so the others' are left out."""
    run = with_filled_inputs(
        Run(part.times(schema.epoch, schema.time_units), part.rows(layers, given), part.rows(input_layers))
    )
    if np.isnan(run.inputs).any():
        frame, cell = np.argwhere(np.isnan(run.inputs))[0]
        raise InputError(
            f"{part.label}: input {schema.inputs[cell]!r} has a gap in frame {frame + 1}. Fill it in."
        )
    return run


def _appended(data: Any, first: GriddedRun, schema: Schema, steps: int) -> Any:
    """`steps` more frames, empty but for the constant inputs."""
    layout: Any = first.fields.layout
    time, dim = data[layout.time], layout.time_dim
    later = _later(time.values, replace(schema, dt=schema.dt / first.stretch(schema.time_units)), steps)
    kept = [find(name, map(str, data.variables)) for name in schema.constants]
    edges = {**time.encoding, **time.attrs}.get("bounds")
    rest = data.drop_vars([layout.time, edges], errors="ignore")
    longer = rest.pad({dim: (0, steps)}, keep_attrs=True)
    for name in (name for name in kept if dim in data[name].dims):
        longer[name] = rest[name].pad({dim: (0, steps)}, mode="edge", keep_attrs=True)
    attrs = {key: value for key, value in time.attrs.items() if key != "bounds"}
    encoding = {key: time.encoding[key] for key in ("units", "calendar") if key in time.encoding}
    longer = longer.assign_coords({layout.time: (dim, np.concatenate([time.values, later]), attrs, encoding)})
    longer.encoding = data.encoding
    return longer


def _later(stamps: np.ndarray, schema: Schema, steps: int) -> np.ndarray:
    """The next times, in the coordinate's own type. Months go on as months."""
    import xarray as xr

    last, elapsed = stamps.max(), schema.dt * np.arange(1, steps + 1)
    if stamps.dtype.kind in "iuf":
        return (last + elapsed).astype(
            stamps.dtype if stamps.dtype.kind != "f" and not schema.dt % 1 else float
        )
    if schema.epoch is not None and schema.jitter and len(stamps) > 2:
        index = xr.IndexVariable("time", np.sort(stamps)).to_index()
        if frequency := xr.infer_freq(index):
            calendar, own = getattr(last, "calendar", "standard"), stamps.dtype.kind == "O"
            return xr.date_range(
                index[-1], periods=steps + 1, freq=frequency, calendar=calendar, use_cftime=own
            ).values[1:]
    spans = np.round(elapsed * 1e6).astype("m8[us]")
    return last + (spans.astype(object) if stamps.dtype.kind == "O" else spans)
