"""A layout's variables as fields, with their units, masks and calendar settled."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io import calendars, masks, missing, positions
from dynamend.io.layout import Layout
from dynamend.io.layouts import layout_of
from dynamend.io.names import find, listed, plain, require
from dynamend.io.reading import Reading
from dynamend.io.units import is_direction
from dynamend.progress import log


def units_of(layout: Layout, name: str, side: str, aliases: Sequence[str] = ()) -> str | None:
    """--units SIDE:NAME, or else what the file says, or else --units NAME."""
    declared = layout.reading.units
    sided = {key.partition(":")[2]: units for key, units in declared.items() if key.startswith(f"{side}:")}
    general = {key: units for key, units in declared.items() if not key.startswith(("sim:", "obs:"))}

    def look_up(table: dict[str, str]) -> str | None:
        return next((table[key] for alias in (name, *aliases) if (key := find(alias, table))), None)

    return look_up(sided) or layout.units(name) or look_up(general)


class Fields:
    """The fields of one file. Only the simulation's take --mask."""

    def __init__(self, layout: Layout, simulation: bool) -> None:
        self.layout = layout
        self.masks = _masks_of(layout, simulation)
        taken = {mask.name for mask in self.masks}
        self.names = [n for n in layout.variables if n not in taken and not masks.is_mask(n, layout.attrs(n))]
        self._land: dict[int, list[Callable[[int, int], Bools]]] = {}

    def field(self, name: str, static: bool | None = None) -> Field:
        layout = self.layout
        field = layout.field(name, layout.is_static(name) if static is None else static)
        units = units_of(layout, name, "sim")
        described = " ".join(str(layout.attrs(name).get(key, "")) for key in ("standard_name", "long_name"))
        circular = bool(find(name, layout.reading.directions)) or is_direction(name, units, described)
        field = replace(field, units=units, circular=circular)
        if id(field.sites) not in self._land:
            self._land[id(field.sites)] = [land for mask in self.masks if (land := mask.on(field.sites))]
        if lands := self._land[id(field.sites)]:
            field = replace(field, read=_Masked(field.read, lands, field.times is None))
        missing.refuse_codes(field.read(0, 1), layout.reading, f"{layout.label}: {name}")
        return field


@dataclass(frozen=True)
class _Masked:
    read: Callable[[int, int], Floats]
    lands: list[Callable[[int, int], Bools]]
    static: bool

    def __call__(self, start: int, stop: int) -> Floats:
        block = self.read(start, stop)
        for land in self.lands:
            np.copyto(block, np.nan, where=land(start, stop))
        return block


@dataclass(frozen=True)
class _Mask:
    """A mask from another file is `foreign`: it may be on another grid, and its first frame holds for all."""

    name: str
    layout: Layout
    land: float | None
    foreign: bool

    def on(self, sites: Sites) -> Callable[[int, int], Bools] | None:
        field = self.layout.field(self.name, self.layout.is_static(self.name))
        index = _same_places(field.sites, sites, exact=not self.foreign)
        if index is None:
            if self.foreign:
                raise InputError(
                    f"{self.layout.label}: the mask has the axes {listed(field.sites.axes)}, but the simulation has "
                    f"{listed(sites.axes)}. Give the mask the simulation's coordinates."
                )
            return None

        def land(start: int, stop: int) -> Bools:
            attrs = self.layout.attrs(self.name)
            return masks.land_of(field.read(start, stop), self.name, attrs, self.land, self.layout.label)[
                :, index
            ]

        first = land(0, 1)
        log.info(
            "%s: %s marks %d of %d sites as land.", self.layout.label, self.name, first.sum(), first.size
        )
        return (lambda start, stop: first) if field.times is None or self.foreign else land


def _same_places(mask: Sites, sites: Sites, exact: bool) -> Ints | None:
    """The mask's site under each of `sites`."""
    if mask is sites:
        return np.arange(len(sites))
    if mask.names and set(sites.names) <= set(mask.names) and sites.names:
        index = {name: site for site, name in enumerate(mask.names)}
        return np.array([index[name] for name in sites.names])
    if not mask.axes or not set(mask.axes) <= set(sites.axes):
        return None
    from scipy.spatial import KDTree

    where = np.nan_to_num(sites.positions[:, [sites.axes.index(axis) for axis in mask.axes]])
    if (middle := positions.middle_longitude(mask)) is not None and not exact:
        where[:, 0] = positions.wrapped(where[:, 0], middle - 180)
    distance, nearest = KDTree(np.nan_to_num(mask.positions)).query(where)
    return None if exact and distance.any() else nearest


def _masks_of(layout: Layout, simulation: bool) -> list[_Mask]:
    reading = layout.reading
    file, name, land = masks.mask_option(reading)
    if name == "none" and not file:
        return []
    if not simulation or reading.mask is None:
        own = [name for name in layout.variables if masks.is_mask(name, layout.attrs(name))]
        # A weather model has values on land too: its land mask is only a map.
        on_land = any(_is_weather(name, layout) for name in layout.variables)
        return [
            _Mask(n, layout, None, False)
            for n in own
            if not (on_land and masks.one_is_land(n, layout.attrs(n)))
        ]
    source = file if isinstance(reading.mask, str | PathLike) else reading.mask
    if source is not None:
        layout = layout_of(source, replace(reading, stations=None), "the mask", [name] if name else [])
    if name is None:
        found = [n for n in layout.variables if masks.is_mask(n, layout.attrs(n))] or layout.variables
        if len(found) != 1:
            raise InputError(
                f"{layout.label}: say which is the mask, as --mask FILE:NAME. It has {listed(found)}."
            )
        name = found[0]
    return [_Mask(require(name, layout.variables, layout.label, "--mask"), layout, land, source is not None)]


def _is_weather(name: str, layout: Layout) -> bool:
    standard = str(layout.attrs(name).get("standard_name", ""))
    usual = ("t2", "t2m", "2t", "tas", "tasmax", "tasmin", "tp", "pr", "rainnc")
    return plain(name) in usual or standard.startswith(("air_temperature", "precipitation", "soil_"))


class Forcing:
    """The variables of the forcing files. One whose name is taken gets `_forcing` after it."""

    def __init__(self, sources: Sequence, main: Field, taken: Collection[str], reading: Reading) -> None:
        self._main, self._reading = main, reading
        self._sites: dict[int, Sites] = {}
        self._homes: dict[str, tuple[Fields, str]] = {}
        self.layouts = [layout_of(source, reading, "the forcing", beside=main.sites) for source in sources]
        for layout in self.layouts:
            fields = Fields(layout, simulation=False)
            if not fields.names:
                raise InputError(
                    f"{layout.label}: has no numeric variable to use as forcing. Check the file."
                )
            for name in fields.names:
                unique = name
                while unique in taken or unique in self._homes:
                    unique += "_forcing"
                self._homes[unique] = fields, name
        self.names = list(self._homes)

    def field(self, name: str, static: bool | None = None) -> Field:
        fields, own_name = self._homes[name]
        field, label = fields.field(own_name, static), fields.layout.label
        if id(field.sites) not in self._sites:
            self._sites[id(field.sites)] = positions.forcing_sites(
                self._main.sites, field.sites, self._reading, label
            )
        field = replace(field, name=name, sites=self._sites[id(field.sites)])
        if field.times is None:
            return field
        if not fields.layout.timed:
            return replace(field, times=None)
        times = calendars.on_calendar(field.times, field.calendar, self._main.calendar, label)
        kept = np.flatnonzero(np.isfinite(times))
        read = field.read if len(kept) == len(times) else _Thinned(field.read, kept)
        return replace(field, times=times[kept], calendar=self._main.calendar, read=read)


@dataclass(frozen=True)
class _Thinned:
    read: Callable[[int, int], Floats]
    kept: Ints

    def __call__(self, start: int, stop: int) -> Floats:
        frames = self.kept[start:stop]
        return self.read(int(frames[0]), int(frames[-1]) + 1)[frames - frames[0]]
