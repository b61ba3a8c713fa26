"""The runs of a gridded file, whose frames are read when they are asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.field import Field, Scale
from dynamend.core.frames import spans
from dynamend.core.gridded import Layer, columns
from dynamend.errors import InputError
from dynamend.io.interpret.placing import axis_factor
from dynamend.io.interpret.units import scale_between
from dynamend.io.names import find, label_of, listed, station_text
from dynamend.io.read.fields import Fields
from dynamend.io.read.layouts import layout_of
from dynamend.io.read.run_tables import run_name, series_dims
from dynamend.io.reading import Reading


@dataclass(frozen=True, eq=False)
class GriddedRun:
    """One run of a dataset, without the dimension of runs. `wanted` are names known to be variables."""

    data: Any
    label: str
    wanted: Sequence[str]
    reading: Reading
    _known: dict[str, Field] = field(default_factory=dict, init=False)

    @cached_property
    def fields(self) -> Fields:
        layout = layout_of(self.data, self.reading, self.label, self.wanted)
        if not (layout.timed and hasattr(layout, "clock")):
            raise InputError(
                f"{self.label}: has no time coordinate. Name it with --time, or give the step with --dt."
            )
        return Fields(layout, simulation=True, as_stored=True)

    @property
    def layout(self) -> Any:
        return self.fields.layout

    @property
    def stamps(self) -> Floats:
        """The frames' times, as a `Field` has them."""
        return self.layout.clock.times

    @property
    def calendar(self) -> str | None:
        return self.layout.clock.calendar

    @property
    def most_frames(self) -> int:
        """Found without interpreting the grid, which most of a great many runs never need."""
        from dynamend.io.interpret.coordinates import time_name

        name = time_name(self.data, self.reading, self.wanted)
        return int(self.data[name].size) if name else len(self.stamps)

    def times(self, epoch: float | None, units: str | None = None) -> Floats:
        return self.stretch(units) * self.stamps if epoch is None else np.round(self.stamps - epoch, 6)

    @property
    def time_units(self) -> str | None:
        return None if self.calendar else self.layout.units_of(self.layout.roles["time"], "sim")

    def stretch(self, units: str | None) -> float:
        """From its plain times to those `units`."""
        return axis_factor("time", {"time": self.time_units or ""}, {"time": units or ""}, self.label)

    def scale(self, layer: Layer) -> Scale:
        """From its units to the layer's."""
        name = find(layer.name, self.layout.variables) or layer.name
        own = self.layout.units_of(name, "sim")
        return (
            scale_between(own, layer.units, f"{self.label}: {name}", name) if own and layer.units else Scale()
        )

    def field(self, name: str) -> Field:
        if name not in self._known:
            self._known[name] = self.fields.field(name)
        return self._known[name]

    def field_of(self, layer: Layer) -> Field:
        """After checking that its grid is the layer's."""
        if not (name := find(layer.name, self.layout.variables)):
            raise InputError(
                f"{self.label}: lacks {layer.name!r}. Its fields are {listed(self.fields.names)}."
            )
        own, learned = self.field(name).sites.positions, layer.sites.positions
        slack = 1e-5 * np.nanmax(np.abs(learned), initial=0)
        if own.shape != learned.shape or not np.allclose(own, learned, rtol=0, atol=slack, equal_nan=True):
            raise InputError(
                f"{self.label}: {layer.name} is not on the grid that is learned from ({len(own):,} sites "
                f"against {len(learned):,}). Interpolate it to that grid."
            )
        return self.field(name)

    def rows(self, layers: tuple[Layer, ...], start: int, stop: int) -> Floats:
        """(time, cell) of those frames, for the layers side by side."""
        rows = np.empty((stop - start, sum(len(layer.cells) for layer in layers)))
        for layer, part in columns(layers):
            source, scale = self.field_of(layer), self.scale(layer)
            for first, last in spans(stop - start, len(layer.sites)):
                frames = (0, 1) if source.times is None else (start + first, start + last)
                rows[first:last, part] = scale(source.read(*frames)[:, layer.cells])
        return rows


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
        yield GriddedRun(one, own, wanted, reading)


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


def with_time_axis(data: Any, reading: Reading) -> Any:
    """One frame, as `isel(time=-1)` leaves it, is a run too."""
    if not hasattr(data, "data_vars"):
        return data
    from dynamend.io.interpret.coordinates import time_name

    name = time_name(data, reading)
    return data.set_coords(name).expand_dims(name) if name and not data[name].ndim else data
