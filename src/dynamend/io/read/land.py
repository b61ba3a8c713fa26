"""Blanking a file's fields where a mask says land."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io.interpret import masks, positions
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.quantities import description_of
from dynamend.io.names import listed, plain, require
from dynamend.io.read.layouts import layout_of
from dynamend.io.reading import Source


@dataclass(frozen=True)
class Masked:
    read: Callable[[int, int], Floats]
    lands: list[Callable[[int, int], Bools]]

    def __call__(self, start: int, stop: int) -> Floats:
        block = self.read(start, stop)
        for land in self.lands:
            np.copyto(block, np.nan, where=land(start, stop))
        return block


@dataclass(frozen=True)
class Mask:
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
                    f"{self.layout.label}: the mask has the axes {listed(field.sites.axes)}, but the "
                    f"simulation has {listed(sites.axes)}. Give the mask the simulation's coordinates."
                )
            return None

        def land(start: int, stop: int) -> Bools:
            attrs = self.layout.attrs(self.name)
            return masks.land_of(field.read(start, stop), self.name, attrs, self.land, self.layout.label)[
                :, index
            ]

        first = land(0, 1)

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


def masks_of(layout: Layout, simulation: bool) -> list[Mask]:
    reading = layout.reading
    file, name, land = masks.mask_option(reading)
    if name == "none" and not file:
        return []
    if not simulation or reading.mask is None:
        own = [name for name in layout.variables if masks.is_mask(name, layout.attrs(name))]
        # A weather model has values on land too: its land mask is only a map.
        on_land = any(_is_weather(name, layout) for name in layout.variables)
        own = [name for name in own if not (on_land and masks.one_is_land(name, layout.attrs(name)))]
        return [Mask(name, layout, _evident_land(layout, name), False) for name in own]
    source = file if isinstance(reading.mask, str | PathLike) else reading.mask
    if source is not None:
        return [_from_file(source, name, land, layout)]
    name = require(str(name), layout.variables, layout.label, "--mask")
    return [Mask(name, layout, _evident_land(layout, name) if land is None else land, False)]


def _from_file(source: Source, name: str | None, land: float | None, simulation: Any) -> Mask:
    reading = replace(simulation.reading, stations=None)
    layout: Any = layout_of(source, reading, "the mask", [name] if name else [])
    found = [n for n in layout.variables if masks.is_mask(n, layout.attrs(n))] or layout.variables
    if name is None and len(found) != 1:
        raise InputError(
            f"{layout.label}: say which is the mask, as --mask FILE:NAME. It has {listed(found)}."
        )
    name = require(name, layout.variables, layout.label, "--mask") if name else found[0]
    if hasattr(layout, "data") and not any(role in layout.data.variables for role in layout.roles.values()):
        bare = layout.data.variables[name]
        if not hasattr(simulation, "data") or not bare.sizes.items() <= simulation.data.sizes.items():
            raise InputError(
                f"{layout.label}: has neither coordinates nor the simulation's dimensions. Give it one of "
                "them."
            )
        layout = layout_of(simulation.data.assign({name: bare}), reading, "the mask")
    return Mask(name, layout, land, True)


def _evident_land(layout: Layout, name: str) -> float | None:
    """A bare `mask` follows either convention. The side on which a variable is all one value is land."""
    others = [
        n for n in layout.variables if not masks.is_mask(n, layout.attrs(n)) and not layout.is_static(n)
    ]
    if name.lower() != "mask" or "flag_meanings" in layout.attrs(name) or not others:
        return None
    mask, field = layout.field(name, layout.is_static(name)), layout.field(others[0], False)
    if mask.sites is not field.sites or field.times is None:
        return None
    sides, last = np.round(mask.read(0, 1)[0]), field.read(len(field.times) - 1, len(field.times))[0]
    lifeless = [side for side in (0.0, 1.0) if len(np.unique(last[sides == side])) <= 1]
    return lifeless[0] if len(lifeless) == 1 and np.isin(sides, (0, 1)).all() else None


def blows_over_land(name: str, layout: Layout, mask: Mask) -> bool:
    """Whether it is wind beside a map of the land that nobody asked for. An ocean model's other fields do end there."""
    wind = re.search(
        r"(?i)wind(?![ _](sea|wave|stress))|^([uv]|ws|si)10m?(_|$)", description_of(name, layout.attrs(name))
    )
    return (
        bool(wind) and layout.reading.mask is None and masks.one_is_land(mask.name, layout.attrs(mask.name))
    )


def _is_weather(name: str, layout: Layout) -> bool:
    standard = str(layout.attrs(name).get("standard_name", ""))
    usual = ("t2", "t2m", "2t", "tas", "tasmax", "tasmin", "tp", "pr", "rainnc", "q2", "psfc", "swdown")
    return plain(name) in usual or standard.startswith(("air_temperature", "precipitation", "soil_"))
