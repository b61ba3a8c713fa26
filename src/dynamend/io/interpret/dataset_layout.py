"""Grids, meshes and station arrays as values at (time, site)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import spans
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.interpret import missing, positions, quality
from dynamend.io.interpret.coordinates import Space, fitness, space_of, time_name
from dynamend.io.interpret.frame_reader import FrameReader, as_slice
from dynamend.io.interpret.layout import Axis, Layout, Measured
from dynamend.io.interpret.meshes import with_connectivity
from dynamend.io.interpret.projections import mapping_of
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.timing import Stamps
from dynamend.io.names import listed, respelled, with_role
from dynamend.io.reading import Reading


class DatasetLayout(Layout):
    """`wanted` are names known to be variables. `middle` is the longitude that the work is centred on."""

    def __init__(
        self,
        data: xr.Dataset,
        reading: Reading,
        label: str,
        wanted: Sequence[str] = (),
        stations: TableLayout | None = None,
        middle: float | None = None,
    ) -> None:
        if time_name(data, reading, wanted) is None and (
            dim := with_role("time", map(str, data.dims), reading)
        ):
            data = data.assign_coords({dim: np.arange(data.sizes[dim])})  # frames that are only counted
        self.data, self.reading, self.label = data, reading, label
        self._wanted, self._stations, self._middle = wanted, stations, middle
        self._spaces: dict[frozenset[str], Space | None] = {}
        self._thinned: dict[int, Space] = {}
        self.superseded = data.encoding.get("superseded", {})
        self.names = list(map(str, data.variables))
        self.turned = data.encoding.get("turned", ())
        self.stored = data.encoding.get("stored", ())
        self.time = time_name(data, reading, wanted)
        self.timed = self.time is not None
        self.time_dim = str(data[self.time].dims[0]) if self.time and data[self.time].ndim else None
        numeric = [str(name) for name in data.variables if self._is_variable(str(name))]
        moving = [name for name in numeric if not self.is_static(name)] or numeric
        moving.sort(key=data.coords.__contains__)  # a coordinate may place the others, but not itself
        self.variables = [name for name in moving if self._space(name)]
        grids = [set(self._dims(name)) for name in self.variables]
        self.roles = {"time": self.time} if self.time else {}
        for name in reversed(self.variables):
            self.roles |= self.space(name).roles
        self.variables += [
            name
            for name in numeric
            if name not in moving
            and any(set() < set(self._dims(name)) <= grid for grid in grids)
            and (space := self._space(name))
            and (space.sites.axes or space.sites.names)
            and (space.sites.spherical or "lon" not in self.roles)
        ]
        placing = {name for space in self._spaces.values() if space for name in space.roles.values()}
        self.variables = [name for name in self.variables if name not in (*self.roles.values(), *placing)]
        for name in wanted:
            if name in numeric and name not in self.superseded:
                self.space(name)

    def _is_variable(self, name: str) -> bool:
        variable = self.data.variables[name]
        if variable.dtype.kind not in "iufb" or name in self.data.dims or name == self.time:
            return False
        if name in self._wanted:
            return True
        roles = ("lon", "lat", *(() if self.time_dim in variable.dims else ("x", "y", "station")))
        placing = any(fitness(self.data, name, role, self.reading) for role in roles)
        return not (placing or name in self._helpers or "cf_role" in variable.attrs or name.startswith("_"))

    @cached_property
    def _helpers(self) -> set[str]:
        """Variables that only describe others."""
        keys = ("bounds", "grid_mapping", "climatology", "span")
        flags = [flag for name, own in self._flags.items() if name for flag in own]
        described = [{**variable.encoding, **variable.attrs} for variable in self.data.variables.values()]
        return {str(attrs[key]) for attrs in described for key in keys if key in attrs} | {
            *self.superseded,
            *flags,
        }

    @cached_property
    def _flags(self) -> dict[str, list[str]]:
        return quality.flags_by_variable(
            {str(name): v.attrs for name, v in self.data.variables.items()}, self.reading
        )

    def _dims(self, name: str) -> list[str]:
        return [
            str(dim)
            for dim, size in self.data.variables[name].sizes.items()
            if size > 1 and dim != self.time_dim
        ]

    def _space(self, name: str) -> Space | None:
        dims = self._dims(name)
        if (key := frozenset(dims)) not in self._spaces:
            space = space_of(self.data, name, dims, self.reading, self._wanted, self._middle)
            self._spaces[key] = space and replace(
                space, sites=self._located(with_connectivity(self.data, space))
            )
        return self._spaces[key]

    def _placed(self, name: str) -> Space:
        """Without the sites of a mesh or a list that have no position. Observations may still borrow one."""
        space = self.space(name)
        known = np.isfinite(space.sites.positions).all(axis=1)
        if known.all() or not known.any():
            return space
        if id(space) not in self._thinned:
            order = np.arange(len(known)) if space.order is None else space.order
            self._thinned[id(space)] = replace(space, order=order[known], sites=space.sites.take(known))
        return self._thinned[id(space)]

    def _located(self, sites: Sites) -> Sites:
        if self._stations and sites.names and not sites.axes:
            listing = self._stations.points[0].places
            index = {name: row for row, name in enumerate(listing.names)}
            where = np.vstack([listing.positions, np.full(len(listing.axes), np.nan)])
            sites = Sites(
                listing.axes,
                where[[index.get(name, -1) for name in respelled(sites.names, index)]],
                names=sites.names,
            )
        return positions.check_latitudes(sites, self.label)

    def space(self, name: str) -> Space:
        if (space := self._space(name)) is None:
            raise InputError(
                f"{self.label}: {name} has the dimensions {listed(self.data[name].dims)}, and one of them "
                "is neither time nor space. Name it with --time, --station or --z, or select one entry "
                "along it."
            )
        return space

    def attrs(self, name: str) -> Mapping[Any, Any]:
        return self.data.variables[name].attrs if name in self.data.variables else {}

    def axes(self, name: str) -> dict[str, Axis]:
        space = self.space(name)
        roles = space.roles | ({"time": self.time} if self.time else {})
        found = {
            role: Axis(roles[role], self.attrs(roles[role])) for role in ("time", "x", "y") if role in roles
        }
        if "z" in roles:
            return found | {"z": Axis(roles["z"], space.vertical)}
        return found | ({"z": Axis(self._level, self.attrs(self._level))} if self._level else {})

    def mapping(self, name: str) -> Mapping[str, Any] | None:
        return mapping_of(self.data, name)

    def is_static(self, name: str) -> bool:
        return not self.timed or (
            self.time_dim is not None and self.time_dim not in self.data.variables[name].dims
        )

    @cached_property
    def clock(self) -> Clock:
        if self.time is None:
            return Clock(np.zeros(1), None, np.zeros(1, int), np.zeros(1, int))
        stamps, calendar = calendars.to_seconds(np.atleast_1d(self.data[self.time].values))
        known = np.flatnonzero(np.isfinite(stamps))[::-1]  # of a repeated time, the last frame is read
        times, first, frame = np.unique(stamps[known], return_index=True, return_inverse=True)
        if not len(times):
            raise InputError(f"{self.label}: has no times. Check that the run wrote its output.")
        frames = np.full(len(stamps), -1)
        frames[known] = frame
        return Clock(times, calendar, known[first], frames)

    def field(self, name: str, static: bool) -> Field:
        return self._field(name, static, self._placed(name))

    def _field(self, name: str, static: bool, space: Space, observed: bool = False) -> Field:
        variable = self.data.variables[name]
        moving = self.time_dim in variable.dims
        if self.is_static(name) and self.timed:
            static = True
        dims = (self.time_dim, *space.dims)

        def squeezed(whole: xr.Variable) -> xr.Variable:
            return whole.isel({dim: 0 for dim in whole.dims if dim not in dims})

        flags = {
            (flag, bool(owner) or observed): squeezed(self.data.variables[flag])
            for owner in (name, "")
            for flag in self._flags.get(owner, [])
            if flag != name and set() < set(self.data[flag].dims) <= set(variable.dims)
        }
        sources = self.clock.sources if moving else np.zeros(1, int)
        time_dim = self.time_dim if moving else None
        read = FrameReader(squeezed(variable), time_dim, sources, space, flags, self.reading, self.label)
        if static and len(sources) == 1:
            return Field(name, space.sites, None, read, units=self.units(name))
        return Field(name, space.sites, self.clock.times, read, self.clock.calendar, self.units(name))

    def put(self, array: Any, name: str, start: int, stop: int, block: Floats) -> None:
        """The reverse of reading: frames of a field go into `array`, which is shaped as the variable is."""
        variable, values = self.data.variables[name], self._shaped(name, block)
        if self.time_dim not in variable.dims:
            array[...] = values[0].set_dims(variable.dims).values
            return
        frames = self.clock.frames
        targets = np.flatnonzero((frames >= start) & (frames < stop))
        for run in np.split(targets, np.flatnonzero(np.diff(targets) > 1) + 1):
            part = tuple(as_slice(run) if dim == self.time_dim else slice(None) for dim in variable.dims)
            array[part] = values[as_slice(frames[run] - start)].set_dims(variable.dims).values

    def whole(self, name: str, frames: Any) -> Any:
        """All frames of a field, which may be a Dask array, shaped as the variable is."""
        dims, values, order = self.data.variables[name].dims, self._shaped(name, frames), self.clock.frames
        if self.time_dim not in dims:
            return values[0].set_dims(dims).data
        if not np.array_equal(order, np.arange(len(frames))):
            values = values[order].where(xr.Variable(values.dims[:1], order >= 0))
        return values.set_dims(dims).data

    def frame(self, name: str, values: Floats) -> Floats:
        """One value a site, shaped as the variable is without its time."""
        dims = [dim for dim in self.data.variables[name].dims if dim != self.time_dim]
        return self._shaped(name, values[None])[0].set_dims(dims).values

    def _shaped(self, name: str, block: Any) -> xr.Variable:
        space, sizes = self._placed(name), self.data.variables[name].sizes
        if space.order is not None:
            site = np.full(prod(sizes[dim] for dim in space.dims), -1)
            site[space.order] = np.arange(len(space.order))
            block = block[:, site] if site.min() >= 0 else np.where(site >= 0, block[:, site], np.nan)
        return xr.Variable(
            (self.time_dim or "", *space.dims), block.reshape(len(block), *(sizes[d] for d in space.dims))
        )

    def measured(self, name: str, most: float) -> Measured:
        field = self._field(name, False, self.space(name), observed=True)
        if field.times is None:
            raise InputError(
                f"{self.label}: {name} does not change in time. Choose another variable with --var."
            )
        counts, places, parts = [], [], []
        for start, stop in spans(len(field.times), len(field.sites)):
            block = field.read(start, stop)
            seen = ~np.isnan(block)
            counts.append(seen.sum(axis=1))
            if sum(map(np.sum, counts)) > most:
                raise InputError(
                    f"{self.label}: {name} has over {most:,} observations, the limit. Give fewer times or stations."
                )
            places.append(np.nonzero(seen)[1].astype(np.int32))
            parts.append(block[seen])
        place, values = np.concatenate(places), np.concatenate(parts)
        del places, parts
        missing.refuse_codes(values, self.reading, f"{self.label}: {name}")
        frame = np.arange(len(field.times), dtype=np.int32).repeat(np.concatenate(counts))
        points = Points(field.times[frame], place, self._with_level(field.sites)).take(slice(None))
        gridded = len(field.sites.shape) > 1 and not (field.sites.names or self.reading.pixels)
        return Measured(points, values, self.frame_stamps(name), frame, gridded)

    @cached_property
    def _level(self) -> str | None:
        """A sensor's one depth places it in a simulation that has levels."""
        single = (str(name) for name, z in self.data.variables.items() if z.size == 1)
        return next((name for name in single if fitness(self.data, name, "z", self.reading)), None)

    def _with_level(self, sites: Sites) -> Sites:
        if "z" in sites.axes or not self._level or not np.isfinite(z := self.data[self._level].values.item()):
            return sites
        return Sites(
            (*sites.axes, "z"), np.column_stack([sites.positions, np.full(len(sites), z)]), names=sites.names
        )

    def frame_stamps(self, name: str) -> Stamps:
        """With bounds from CF's attribute, or from the variable that has the length of a GRIB field's `span`."""
        clock, variables = self.clock, self.data.variables
        stamps = Stamps(clock.times, clock.calendar)
        if (length := variables.get(self.attrs(name).get("span"))) is not None:
            seconds = np.nan_to_num(np.atleast_1d(length.values))[clock.sources]
            return replace(stamps, bounds=(-seconds, 0 * seconds))
        time = variables.get(self.time)
        bounds = None if time is None else variables.get({**time.encoding, **time.attrs}.get("bounds"))
        if time is None or bounds is None or (bounds.dtype.kind in "MO") != bool(clock.calendar):
            return stamps
        edges = calendars.to_seconds(bounds.transpose(*time.dims, ...).values.ravel())[0]
        before, after = np.sort(edges.reshape(-1, 2)[clock.sources] - clock.times[:, None]).T
        return replace(stamps, bounds=(before, after)) if (after > before).any() else stamps


@dataclass(frozen=True)
class Clock:
    """The distinct `times`; the file's frame for each (`sources`); and each file frame's index into them."""

    times: Floats
    calendar: str | None
    sources: Ints
    frames: Ints
