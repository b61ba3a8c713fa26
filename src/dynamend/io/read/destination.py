"""A file of other sites to write on: a finer grid, a mesh or a list of stations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dynamend.arrays import Floats
from dynamend.core.field import Field, Scale
from dynamend.core.interpolation import interpolation
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.conventions import LISTED, variable_name
from dynamend.io.interpret.altitude import altitude_of
from dynamend.io.interpret.dataset_layout import DatasetLayout
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.placing import placed
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.units import scale_between
from dynamend.io.names import find, label_of, listed, with_role
from dynamend.io.read.fields import Fields
from dynamend.io.read.layouts import Input, Opened, layout_of, opened
from dynamend.io.reading import Reading

_TILE_SITES = 100_000
_PROBE = "output of dynamend"
_PLACING = ("grid_mapping", "coordinates", "mesh", "location", "cell_measures", "ancillary_variables", "span")
_SPACE = ("lon", "lat", "x", "y", "z", "station")


@dataclass(frozen=True)
class Destination:
    """`data` has the file's coordinates and static fields, and `dims` are those of its sites."""

    data: xr.Dataset
    dims: list[str]
    from_table: bool
    reading: Reading

    @classmethod
    def of(cls, source: Input, reading: Reading) -> Destination:
        reading = replace(reading, mask=None)  # that is the simulation's
        data = opened(source, reading).data
        layout = layout_of(Opened(data, reading), reading, "the target")
        plain, dims = _listed(layout) if isinstance(layout, TableLayout) else _timeless(layout)
        if not dims:
            raise InputError(
                f"{layout.label}: has no positions or stations to write on. Name them with --lon and --lat, --x and "
                "--y, or --station."
            )
        plain.encoding["source"] = label_of(data, "the target")
        return cls(plain, dims, isinstance(data, pd.DataFrame), reading)

    @property
    def label(self) -> str:
        return label_of(self.data)

    @property
    def size(self) -> int:
        return prod(self.data.sizes[dim] for dim in self.dims)

    @cached_property
    def statics(self) -> list[str]:
        names = [name for name in self._fields.names if name in self.data.variables]
        return [
            name for name in names if set(self.data[name].squeeze().dims) == set(self._probe.squeeze().dims)
        ]

    def as_forcing(self, names: Mapping[str, str]) -> Opened:
        """The static fields that are the values of `names`, under its keys."""
        others = [name for name in self._fields.names if name not in (*names.values(), _PROBE)]
        data = self.data.drop_vars(others).rename({own: name for name, own in names.items()})
        data.encoding = dict(self.data.encoding)
        return Opened(data, self.reading)

    def static(self, name: str, units: str | None) -> Floats:
        """In those `units`, at each of the `places`."""
        if not (own := find(name, self.statics)):
            raise InputError(
                f"{self.label}: lacks {name}, which the model was fitted on. Its static fields are: "
                f"{listed(self.statics) or 'none'}. Add it, or fit again with this target."
            )
        field = self._fields.field(own, True)
        scale = (
            scale_between(field.units, units, f"{self.label}: {own}") if field.units and units else Scale()
        )
        return np.asarray(scale(field.read(0, 1)[0]))

    def tiles(self) -> list[tuple[slice, Destination]]:
        """Cut along the first of `dims`, so that the work on each takes little memory. A mesh stays whole."""
        length = self.data.sizes[self.dims[0]]
        count = min(-(-self.size // _TILE_SITES), length // 2)
        if count < 2 or self._fields.layout.field(_PROBE, True).sites.connectivity is not None:
            return [(slice(None), self)]
        edges = np.linspace(0, length, count + 1).astype(int).tolist()
        parts = [slice(*ends) for ends in pairwise(edges)]
        return [(part, replace(self, data=self.data.isel({self.dims[0]: part}))) for part in parts]

    def places(self, beside: Field) -> Sites:
        """On the axes of a simulated field."""
        layout = self._fields.layout
        sites = layout.field(_PROBE, True).sites
        altitude = altitude_of(layout, Points(np.zeros(len(sites)), np.arange(len(sites)), sites), _PROBE)
        system = layout.system(_PROBE, "obs", sites)
        found = placed(
            beside,
            replace(self._with_fixed_axes(sites, beside), altitude=altitude),
            system,
            self.reading,
            self.label,
        )
        return (
            replace(found, shape=sites.shape, connectivity=sites.connectivity)
            if np.array_equal(found.positions, sites.positions)
            else found
        )

    def _with_fixed_axes(self, sites: Sites, beside: Field) -> Sites:
        """A transect's constant coordinate places it too."""
        along = dict(zip(sites.axes, sites.positions.T, strict=True))
        for axis in set(beside.sites.axes) - set(along):
            if (name := with_role(axis, map(str, self.data.variables), self.reading)) and not np.ptp(
                self.data[name].values
            ):
                along[axis] = np.full(len(sites), float(self.data[name].values.flat[0]))
        if len(along) == len(sites.axes):
            return sites
        axes = tuple(axis for axis in _SPACE if axis in along)
        return Sites(axes, np.column_stack([along[axis] for axis in axes]), names=sites.names)

    def require_overlap(self, beside: Field) -> None:
        places = self.places(beside)
        some = places.take(slice(None, None, 1 + len(places) // 1000))
        if not any(interpolation(beside.sites, each).inside.any() for each in (some, places)):
            raise InputError(
                f"{self.label}: none of its sites lies inside the simulation. Check its coordinates."
            )

    def template(self, simulation: Layout, names: list[str]) -> Opened:
        """As the simulation would be on these sites, with placeholders that take no memory for its variables."""
        names = [find(name, simulation.variables) or name for name in names]
        clock = _clock(simulation, names[0])
        time = list(clock.indexes)[:1]
        dims, data = [*time, *self.dims], self.data.drop_vars([*names, *clock.variables], errors="ignore")
        data = data.merge(clock, join="exact", combine_attrs="override")
        for name in names:
            attrs = {key: value for key, value in simulation.attrs(name).items() if key not in _PLACING}
            attrs |= self._probe.attrs
            attrs |= {"units": units} if (units := simulation.units_of(name, "sim")) else {}
            single = isinstance(simulation, DatasetLayout) and simulation.data[name].dtype == np.float32
            gaps = np.broadcast_to(
                np.array(np.nan, np.float32 if single else float), [data.sizes[d] for d in dims]
            )
            data[name] = xr.Variable(dims, gaps, attrs)
        data.encoding = dict(self.data.encoding)
        result = Opened(data, replace(self.reading, time=str(time[0]) if time else None))
        layout = layout_of(result, result.reading, "the target", names)
        layout.accumulations.update({n: replace(a, first=None) for n, a in simulation.accumulations.items()})
        return result

    @cached_property
    def _probe(self) -> xr.Variable:
        """A variable on the sites, tied to their projection or mesh."""
        described = [{**v.encoding, **v.attrs} for v in self.data.variables.values()]
        mappings = [name for name, v in self.data.variables.items() if "grid_mapping_name" in v.attrs]
        attrs = {"grid_mapping": str(mappings[0])} if mappings else {}
        attrs |= {key: each[key] for each in described for key in ("mesh", "location") if key in each}
        return xr.Variable(
            self.dims, np.broadcast_to(0.0, [self.data.sizes[dim] for dim in self.dims]), attrs
        )

    @cached_property
    def _fields(self) -> Fields:
        data = self.data.assign({_PROBE: self._probe})
        data.encoding = dict(self.data.encoding)
        return Fields(
            layout_of(Opened(data, self.reading), self.reading, "the target", [_PROBE]), simulation=False
        )


def _timeless(layout: Any) -> tuple[xr.Dataset, list[str]]:
    """The sites are those of the file's axes, or else of its variable with the most coordinates."""
    data = layout.data
    if layout.time_dim:
        one = data.sizes[layout.time_dim] == 1
        data = data.isel({layout.time_dim: 0}) if one else data.drop_dims(layout.time_dim)
    data = data.drop_vars([layout.time] if layout.time else [], errors="ignore")
    names = [name for role in _SPACE if (name := with_role(role, map(str, data.variables), layout.reading))]
    dims = list(dict.fromkeys(str(dim) for name in names for dim in data[name].dims))
    if layout.variables and not (len(names) > 1 and set(names) <= set(data.dims)):
        dims = list(
            max((layout.space(name) for name in layout.variables), key=lambda each: len(each.sites.axes)).dims
        )
    like = [v.dims for v in layout.data.variables.values() if set(dims) <= set(v.dims)]
    return data.copy(), sorted(dims, key=like[0].index) if like else dims[::-1]


def _listed(layout: TableLayout) -> tuple[xr.Dataset, list[str]]:
    """Each place of a table once, with the columns that do not change there."""
    points = layout.points[0]
    rows = np.sort(np.unique(points.place, return_index=True)[1])
    roles = [name for role, name in layout.roles.items() if role in _SPACE and name in layout.table]
    data = xr.Dataset(
        coords={name: (LISTED, layout.table[name].to_numpy()[rows], layout.attrs(name)) for name in roles}
    )
    for name in layout.variables:
        values = pd.Series(layout.values(name)).groupby(points.place)
        if values.nunique().max() == 1 and (not layout.timed or len(rows) < len(points)):
            data[variable_name(name)] = (
                LISTED,
                values.first().to_numpy()[points.place[rows]],
                layout.attrs(name),
            )
    return data, [LISTED] * bool(roles)


def _clock(simulation: Layout, name: str) -> xr.Dataset:
    """The simulation's distinct times, with their bounds."""
    if not simulation.timed:
        return xr.Dataset()
    if isinstance(simulation, DatasetLayout) and simulation.time_dim:
        data, time = simulation.data, simulation.data.variables[str(simulation.time)]
        bounds = [own for own in [{**time.encoding, **time.attrs}.get("bounds")] if own in data.variables]
        kept = xr.Dataset({own: data.variables[own] for own in [simulation.time, *bounds]})
        kept = kept.isel({simulation.time_dim: simulation.clock.sources})
        return (
            kept
            if simulation.time in kept.indexes
            else kept.swap_dims({simulation.time_dim: simulation.time})
        )
    stamps = simulation.frame_stamps(name)
    return xr.Dataset(coords={"time": calendars.to_dates(stamps.times, stamps.calendar)})
