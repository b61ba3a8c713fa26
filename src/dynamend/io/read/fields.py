"""A layout's variables as fields, with their units, masks and calendar settled."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import blocks
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.interpret import masks, missing, positions
from dynamend.io.interpret.layout import Layout
from dynamend.io.names import find
from dynamend.io.read.land import Masked, masks_of
from dynamend.io.read.layouts import layout_of
from dynamend.io.reading import Reading
from dynamend.io.units import is_direction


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
        self.masks = masks_of(layout, simulation)
        self.land_shares: dict[str, float] = {}
        taken = {mask.name for mask in self.masks}
        self.names = [n for n in layout.variables if n not in taken and not masks.is_mask(n, layout.attrs(n))]
        self._land: dict[int, list[Callable[[int, int], Bools]]] = {}

    def field(self, name: str, static: bool | None = None) -> Field:
        layout = self.layout
        field = layout.field(name, layout.is_static(name) if static is None else static)
        units = units_of(layout, name, "sim")
        described = " ".join(str(layout.attrs(name).get(key, "")) for key in ("standard_name", "long_name"))
        circular = bool(find(name, layout.reading.directions)) or is_direction(
            name, units, described, lambda: next(blocks(field))
        )
        field = replace(field, units=units, circular=circular)
        if id(field.sites) not in self._land:
            lands = {mask.name: land for mask in self.masks if (land := mask.on(field.sites))}
            self.land_shares |= {mask: float(land(0, 1).mean()) for mask, land in lands.items()}
            self._land[id(field.sites)] = list(lands.values())
        if masked := self._land[id(field.sites)]:
            field = replace(field, read=Masked(field.read, masked))
        missing.refuse_codes(field.read(0, 1), layout.reading, f"{layout.label}: {name}")
        return field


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
