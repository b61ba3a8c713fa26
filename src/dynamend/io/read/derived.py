"""Adding to a simulation a variable that is a function of another, in the simulation's own layout."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, Protocol

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Scale
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io.interpret import missing
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.units import scale_between
from dynamend.io.names import find, listed, split_units
from dynamend.io.read.layouts import Opened, layout_of
from dynamend.io.reading import Data

SOURCE = "estimated_from"  # the attribute that names the variable from which one was derived
_PLACING = ("coordinates", "grid_mapping", "mesh", "location", "span")


class Derivation(Protocol):
    """`name` has those `attrs`, and in a table that `heading`. It follows from `source`, in `source_units`."""

    @property
    def name(self) -> str: ...

    @property
    def heading(self) -> str: ...

    @property
    def attrs(self) -> Mapping[str, str]: ...

    @property
    def source(self) -> str: ...

    @property
    def source_units(self) -> str | None: ...

    def groups(self, sites: Sites) -> Ints:
        """A number for each site, which the function is told."""

    def __call__(self, values: Floats, groups: Ints) -> Floats: ...


def with_derived(simulation: Opened, derivation: Derivation) -> Opened:
    """A dataset's new variable is computed as it is read. A table with a column for each station becomes long."""
    data, reading = simulation.data, simulation.reading
    if _source_of(data, derivation.name) == derivation.source:
        return simulation
    layout = _layout(simulation, derivation.source)
    if find(derivation.name, layout.variables):
        raise InputError(
            f"{layout.label}: has {derivation.name} already, which the model estimates from {derivation.source}. "
            "Give the raw simulation, or drop that variable."
        )
    if not (source := find(derivation.source, layout.variables)):
        raise InputError(
            f"{layout.label}: lacks {derivation.source}, from which the model estimates {derivation.name}. It has "
            f"{listed(layout.variables)}: rename the right one."
        )
    scale, units = Scale(), layout.units_of(source, "sim")
    if units and derivation.source_units:
        scale = scale_between(units, derivation.source_units, f"{layout.label}: {source}", source)

    def function(values: Floats, groups: Ints) -> Floats:
        return derivation(scale(values), groups)

    attrs = _attrs(layout.attrs(source), derivation)
    if not isinstance(layout, TableLayout):
        variable = _variable(data, layout, source, derivation.groups, function)
        variable.attrs = attrs
        return Opened(data.assign(**{derivation.name: variable}), reading)
    points = layout.points[0]
    values = function(layout.values(source), derivation.groups(points.places)[points.place])
    if isinstance(data, pd.DataFrame):
        table = _long(data, layout, source) if layout.wide_columns else data.copy()
        table[derivation.heading] = values
        table.attrs["variables"] = table.attrs.get("variables", {}) | {derivation.name: attrs}
        return Opened(table, reading)
    from dynamend.io.interpret import rows

    result = rows.with_row_values(data, {derivation.name: values}, reading)
    result[derivation.name].attrs = attrs
    return Opened(result, reading)


def _source_of(data: Data, name: str) -> str | None:
    if isinstance(data, pd.DataFrame):
        present = any(split_units(heading)[0] == name for heading in data.columns)
        return data.attrs.get("variables", {}).get(name, {}).get(SOURCE) if present else None
    return data[name].attrs.get(SOURCE) if name in data.variables else None


def _layout(simulation: Opened, source: str) -> Layout:
    """That of all a table's rows. A dataset's members and bands are alike, so one run stands for them."""
    if isinstance(simulation.data, pd.DataFrame):
        run = Opened(simulation.data, simulation.reading, averaged=False)
    elif (archive := simulation.archive) and archive.has_leads:
        run = simulation.bands(archive.banding)[0][1]
    else:
        run = simulation
    return layout_of(run, simulation.reading, "the simulation", [source])


def _attrs(own: Mapping[Any, Any], derivation: Derivation) -> dict[str, Any]:
    """It lies where its source does, and is a mean over the same span if that is one."""
    kept = {key: own[key] for key in _PLACING if key in own}
    if "time: mean" in str(own.get("cell_methods")) or own.get("GRIB_stepType") == "avg":
        kept["cell_methods"] = "time: mean"
    return kept | dict(derivation.attrs) | {SOURCE: derivation.source}


def _variable(
    data: Any, layout: Any, source: str, groups: Callable[[Sites], Ints], function: Callable[..., Floats]
) -> Any:
    import xarray as xr

    from dynamend.io.boxes import pointwise

    if source not in data.variables:
        raise InputError(
            f"{layout.label}: {source} is made from components along the grid. Estimate from a stored variable."
        )
    raw, space, reading = data.variables[source], layout.space(source), layout.reading
    shape, attrs = [raw.sizes[dim] for dim in space.dims], raw.attrs
    numbers = np.full(prod(shape), -1)
    numbers[slice(None) if space.order is None else space.order] = groups(space.sites)

    def of_stored(values: Floats, groups: Ints) -> Floats:
        return function(missing.blanked(values, reading, attrs), np.broadcast_to(groups, values.shape))

    return pointwise(of_stored, [raw, xr.Variable(space.dims, numbers.reshape(shape))], raw)


def _long(wide: pd.DataFrame, layout: TableLayout, source: str) -> pd.DataFrame:
    table, units = layout.table.copy(), layout.units(source)
    table.attrs = {"source": wide.attrs.get("source"), "units": {source: units} if units else {}}
    return table
