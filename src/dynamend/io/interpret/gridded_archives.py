"""A forecast archive along dimensions of issue and lead. Large variables are read and joined box by box."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import BLOCK_VALUES
from dynamend.io.boxes import Box, boxed_variable
from dynamend.io.calendars import to_dates, to_seconds
from dynamend.io.interpret.archives import (
    ISSUE,
    LEAD,
    Archive,
    Band,
    changed_columns,
    lead_times,
    named,
    sampled,
)
from dynamend.io.interpret.frame_reader import as_slice
from dynamend.io.interpret.leads import LeadSteps, Running
from dynamend.io.interpret.timing import STEPS
from dynamend.io.names import find, label_of
from dynamend.io.reading import Data, Reading

_CELL = "_cell"

# The values of some cells inside a box of the other dimensions, as (cell, those dimensions).
type ReadCells = Callable[[Box, Ints], Floats]


@dataclass(frozen=True, eq=False)
class GriddedArchive(Archive):
    label: str
    issue: Floats
    valid: Floats
    calendar: str | None
    data: Any
    sizes: Mapping[Hashable, int]
    clocks: list[str]
    reading: Reading

    @classmethod
    def of(cls, data: Any, reading: Reading, single: bool) -> GriddedArchive | None:
        def with_role(standard: str, pattern: str, taken: object = None) -> str | None:
            free = [str(name) for name in data.variables if name != taken]
            stated = [name for name in free if data[name].attrs.get("standard_name") == standard]
            return next(iter(stated), None) or named(pattern, free)

        lead, label = with_role("forecast_period", LEAD), label_of(data)
        issue = with_role("forecast_reference_time", ISSUE) or (
            "valid_time" in data and with_role("\0", "time")
        )
        valid = with_role("time", "validtime|time", issue)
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
            times = issued + lead_times(str(lead), values, second.attrs.get("units"), calendar, label)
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

    def running(self, name: str) -> Running | None:
        steps = self._running.get(find(name, self._running) or "")
        return _RunningTotal(self, steps) if steps and steps.adds_up else None

    def others(self, variable: xr.Variable) -> dict[Hashable, int]:
        return {dim: size for dim, size in variable.sizes.items() if dim not in self.sizes}

    def read(self, variable: xr.Variable, box: Box, cells: Ints) -> Floats:
        """A `ReadCells`. It takes from the file only the issues and leads that the cells have."""
        part = variable.isel(box, missing_dims="ignore")
        if not self.sizes:
            return part.values[None].repeat(len(cells), axis=0)
        lines = [
            np.unique(at, return_inverse=True) for at in np.unravel_index(cells, (*self.sizes.values(),))
        ]
        part = part.isel({dim: as_slice(used) for dim, (used, _) in zip(self.sizes, lines, strict=True)})
        return part.compute().transpose(*self.sizes, ...).values[tuple(at for _, at in lines)]

    def by_cells(self, like: xr.Variable, read: ReadCells) -> xr.Variable:
        """A lazy variable that is laid out `like` that, from its cells' values."""
        numbers = xr.Variable(tuple(self.sizes), np.arange(len(self.valid)).reshape((*self.sizes.values(),)))

        def in_box(box: Box) -> xr.Variable:
            cells = numbers.isel(box, missing_dims="ignore")
            values = read({dim: box[dim] for dim in self.others(like)}, cells.values.ravel())
            return xr.Variable(
                (*self.sizes, *self.others(like)), values.reshape(cells.shape + values.shape[1:])
            )

        return boxed_variable(like.sizes, like, in_box)

    @cached_property
    def _variables(self) -> dict[Any, xr.Variable]:
        """The numbers that each cell has. Small ones are read once, for all bands."""
        return {
            name: variable.compute() if variable.size <= BLOCK_VALUES and not variable.chunks else variable
            for name, variable in self.data.data_vars.variables.items()
            if variable.dtype.kind == "f" and set(self.sizes) <= set(variable.dims)
        }

    @cached_property
    def _running(self) -> dict[str, LeadSteps]:
        found, cells = {}, np.arange(len(self.valid))
        for name, variable in self._variables.items():
            length = self.data.variables.get(variable.attrs.get("span"))
            start = None if length is None else self.valid - self.read(length, {}, cells)
            totals, width = partial(self.read, variable, {}), prod(self.others(variable).values())
            if steps := self._lead_steps(name, variable.attrs, 0 * cells, totals, start, width):
                found[name] = steps
        return found

    @cached_property
    def _signed(self) -> set[str]:
        """The sums that take negative values."""

        def some(variable: xr.Variable) -> Floats:
            return self.read(
                variable, {}, sampled(np.arange(len(self.valid)), variable.size // len(self.valid))
            )

        return {name for name in self._running if (some(self._variables[name]) < 0).any()}

    def _steps(self, name: str, box: Box, cells: Ints) -> Floats:
        steps = self._running[name]
        values = steps.between(partial(self.read, self._variables[name], box), steps.source[cells])
        return (
            values if name in self._signed else values.clip(0)
        )  # packed totals may fall by their last digit

    def _frames(self, like: xr.Variable, cells: Ints, read: ReadCells) -> xr.Variable:
        """The cells along one dimension, read at once if the variable is small."""
        sizes = {_CELL: len(cells), **self.others(like)}

        def in_box(box: Box) -> xr.Variable:
            return xr.Variable(
                tuple(sizes), read({dim: box[dim] for dim in self.others(like)}, cells[box[_CELL]])
            )

        found = boxed_variable(sizes, like, in_box)
        return found.compute() if like.size <= BLOCK_VALUES else found

    def _part(self, cells: Ints) -> Data:
        own = [name for name, each in self._variables.items() if name in self._running or not each.chunks]
        index = np.unravel_index(cells, (*self.sizes.values(),)) if self.sizes else ()
        part = self.data.drop_vars([*self.clocks, *self.sizes, *own], errors="ignore").isel(
            {dim: xr.Variable(_CELL, at) for dim, at in zip(self.sizes, index, strict=True)},
            missing_dims="ignore",
        )
        for name in own:
            like, steps = self._variables[name], self._running.get(name)
            part[name] = self._frames(
                like, cells, partial(self._steps, name) if steps else partial(self.read, like)
            )
            if steps:
                part[name].attrs |= {**STEPS, "span": f"{name}_span"}
                part[f"{name}_span"] = _CELL, steps.length[cells]
        order = [name for name in self.data.data_vars if name in part.data_vars]
        part = part[[*dict.fromkeys([*order, *part.variables])]].rename_dims({_CELL: "time"})
        part = part.assign_coords(time=to_dates(self.valid[cells], self.calendar))
        part.encoding = {**self.data.encoding, "source": self.label}
        return part

    def assembled(self, bands: Sequence[Band], results: Sequence[Any], lazy: bool = False) -> Data:
        added = {}
        for name, own in changed_columns(bands, results).items():
            parts = [result.variables[name] for result in results]
            others = {dim: size for dim, size in parts[0].sizes.items() if dim != "time"}
            sizes = {**self.sizes, **others}
            like = xr.Variable(
                tuple(sizes), np.broadcast_to(np.zeros((), parts[0].dtype), (*sizes.values(),))
            )
            like = like.transpose(
                *(dim for dim in self.data.variables.get(own, like).dims if dim in sizes), ...
            )
            like.attrs, like.encoding = dict(parts[0].attrs), parts[0].encoding
            if own in self._running:
                raw = self.data[own].attrs
                like.attrs = {key: value for key, value in like.attrs.items() if key not in (*STEPS, "span")}
                like.attrs |= {key: raw[key] for key in ("cell_methods", "span") if key in raw}
            found = self._as_stored(name, own, self.by_cells(like, partial(_from_bands, bands, parts)))
            added[name] = found if lazy else found.compute()
        return self.data.assign(added)


def _from_bands(bands: Sequence[Band], parts: Sequence[xr.Variable], box: Box, cells: Ints) -> Floats:
    values = np.full((len(cells), *(part.stop - part.start for part in box.values())), np.nan, parts[0].dtype)
    for band, part in zip(bands, parts, strict=True):
        _, frames, rows = np.intersect1d(band.cells, cells, assume_unique=True, return_indices=True)
        if len(rows):
            values[rows] = (
                part.isel(box | {"time": as_slice(frames)}).compute().transpose("time", *box).values
            )
    return values


@dataclass(frozen=True)
class _RunningTotal:
    """`LeadSteps` for variables that are laid out as the archive, with members or without."""

    archive: GriddedArchive
    lead_steps: LeadSteps

    def steps(self, totals: xr.Variable) -> xr.Variable:
        def read(box: Box, cells: Ints) -> Floats:
            return self.lead_steps.between(partial(self.archive.read, totals, box), cells)

        return self.archive.by_cells(totals, read)

    def totals(self, steps: xr.Variable) -> xr.Variable:
        def read(box: Box, cells: Ints) -> Floats:
            return self.lead_steps.summed(partial(self.archive.read, steps, box), cells)

        return self.archive.by_cells(steps, read)

    def chances(self, steps: xr.Variable) -> xr.Variable:
        def read(box: Box, cells: Ints) -> Floats:
            values = self.archive.read(steps, box, cells)
            values[self.lead_steps.empty[cells]] = 0
            return values

        return self.archive.by_cells(steps, read)
