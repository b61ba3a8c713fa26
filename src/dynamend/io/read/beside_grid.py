"""Telling tables of stations from the gridded files beside them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dynamend.errors import InputError
from dynamend.io.calendars import to_dates
from dynamend.io.names import find, label_of, listed, with_role
from dynamend.io.read.gridded_source import with_time_axis
from dynamend.io.read.layouts import layout_of
from dynamend.io.reading import Reading


def are_readings(sources: list[Any], reading: Reading) -> list[bool]:
    """Which are tables, or datasets of stations. If that is all of them, a dataset is the mesh."""
    kinds = [_has_stations(source, reading) for source in sources]
    return [isinstance(source, pd.DataFrame) for source in sources] if all(kinds) else kinds


def _has_stations(data: Any, reading: Reading) -> bool:
    if not hasattr(data, "data_vars"):
        return isinstance(data, pd.DataFrame)
    from dynamend.io.interpret.rows import is_list_of_rows

    return bool(with_role("station", map(str, data.dims), reading)) or is_list_of_rows(data, reading)


def has_grid(data: Any, reading: Reading) -> bool:
    """Whether a dataset has positions, with or without a field on them."""
    names = [str(name) for name in (*getattr(data, "dims", ()), *getattr(data, "coords", ()))]
    found = [with_role(role, names, reading) for role in ("x", "lon")]
    return any(name and data[name].size > 1 for name in found)


def grids_and_tables(sources: Any, states: Sequence[str], reading: Reading) -> tuple[list[Any], list[Any]]:
    """Of the opened `sources`. Stations alone are a record as any other. A grid beside tables gets a time axis."""
    sources = sources if isinstance(sources, list) else [sources]
    kinds = are_readings(sources, reading)
    if all(kinds) or not any(kinds):
        return sources, []
    tables = [source for source, kind in zip(sources, kinds, strict=True) if kind]
    if len(sources) - len(tables) > 1:
        raise InputError(
            f"{label_of(tables[0], 'the table')}: goes with one gridded file, and there are "
            f"{len(sources) - len(tables)}. Join them, or give the one that has the grid."
        )
    grid = with_time_axis(sources[kinds.index(False)], reading)
    return [_with_frame(grid, tables[0], states, reading) if hasattr(grid, "data_vars") else grid], tables


def _with_frame(grid: Any, table: Any, states: Sequence[str], reading: Reading) -> Any:
    """A grid with no frames gets an empty one of each state, at the table's first time."""
    from dynamend.io.interpret.coordinates import time_name

    time = time_name(grid, reading) or with_role("time", map(str, grid.dims), reading)
    if time and grid[time].size:
        return grid
    layout, label = layout_of(table, reading, "the observations"), label_of(grid, "the grid")
    if not (layout.timed and layout.variables):
        raise InputError(f"{layout.label}: has no times, or no readings. Name its time with --time.")
    if not states and "station" not in layout.roles and not layout.roles.keys() & {"x", "lon"}:
        raise InputError(f"{label}: has no field, and {layout.label} names none. Name it with --state.")
    stamps = layout.measured(layout.variables[0], np.inf).stamps
    first = to_dates([np.nanmin(stamps.times)], stamps.calendar)
    along = set(grid[time].dims) if time else set()
    widest = max(grid.variables.values(), key=lambda v: len(set(v.dims) - along), default=None)
    space = widest.dims if widest is not None and widest.ndim > 1 else grid.dims
    frames = {}
    for name in states or [n for n in layout.variables if find(n, map(str, grid))] or layout.variables:
        own = find(name, map(str, grid.data_vars))
        if own and grid[own].notnull().any():
            raise InputError(f"{label}: {own} has values, but no time. Give it a time coordinate.")
        dims = [dim for dim in (grid[own].dims if own else space) if dim not in along]
        empty = np.full((1, *(grid.sizes[dim] for dim in dims)), np.nan)
        frames[own or name] = ("time", *dims), empty, grid[own].attrs if own else _units(layout.units(name))
    if not dims:
        raise InputError(f"{label}: has no grid. Its dimensions are {listed(grid.dims)}.")
    result = grid.drop_dims(along).assign(frames).assign_coords(time=first)
    result.encoding = grid.encoding
    return result


def _units(units: str | None) -> dict[str, str]:
    return {"units": units} if units else {}
