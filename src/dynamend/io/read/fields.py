"""A layout's variables as fields, with their units, masks and calendar settled."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field, Scale
from dynamend.core.frames import spans, usual_step
from dynamend.core.periods import DAY
from dynamend.core.sites import Sites
from dynamend.core.spans import Spans
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.interpret import masks, missing
from dynamend.io.interpret.accumulation import by_bounds, by_values
from dynamend.io.interpret.archives import Band
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.placing import axis_factor, forcing_sites
from dynamend.io.interpret.quantities import description_of, turn_of
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.timing import spans_of, stated_of, with_named_extreme
from dynamend.io.names import find, label_of
from dynamend.io.read.forecasts import Forecasts
from dynamend.io.read.land import Masked, blows_over_land, masks_of
from dynamend.io.read.layouts import Opened, layout_of, opened
from dynamend.io.reading import Reading


class Fields:
    """The fields of one file. Only the simulation's take --mask. With `as_stored`, totals and radians stay so."""

    def __init__(self, layout: Layout, simulation: bool, as_stored: bool = False) -> None:
        self.layout, self._as_stored = layout, as_stored
        self.masks = masks_of(layout, simulation)
        self.land_shares: dict[str, float] = {}
        taken = {mask.name for mask in self.masks} | set(layout.superseded)
        self.names = [n for n in layout.variables if n not in taken and not masks.is_mask(n, layout.attrs(n))]
        self._land: dict[tuple[int, int], list[Callable[[int, int], Bools]]] = {}

    def field(self, name: str, static: bool | None = None) -> Field:
        layout = self.layout
        field = layout.field(name, layout.is_static(name) if static is None else static)
        units, attrs, what = layout.units_of(name, "sim"), layout.attrs(name), f"{layout.label}: {name}"
        system = layout.system(name, "sim", field.sites)
        field = replace(field, units=units, system=system, description=description_of(name, attrs))
        own = [mask for mask in self.masks if not blows_over_land(name, layout, mask)]
        if (key := (id(field.sites), len(own))) not in self._land:
            lands = {mask.name: land for mask in own if (land := mask.on(field.sites))}
            self.land_shares |= {mask: float(land(0, 1).mean()) for mask, land in lands.items()}
            self._land[key] = list(lands.values())
        if masked := self._land[key]:
            field = replace(field, read=Masked(field.read, masked))
        context = 1 if field.times is None else next(spans(len(field.times), 4 * len(field.sites)))[1]
        field = replace(field, read=missing.WithoutCodes(field.read, context, layout.reading, what))
        field.read(0, 1)
        turn = turn_of(name, attrs, units, layout.reading, partial(field.read, 0, context))
        if self._as_stored:
            return replace(field, circular=turn == 360)
        if turn:
            field = replace(field, circular=True).converted(
                Scale(360 / turn), units if turn == 360 else "degree"
            )
        return field if field.times is None else self._timed(field, what)

    def _timed(self, field: Field, what: str) -> Field:
        """With its spans. A running total becomes each step's amount."""
        layout, name, times = self.layout, field.name, np.asarray(field.times)
        stated = stated_of([name], "sim", layout.attrs(name), field.units, field.description, layout.reading)
        stamps, table = layout.frame_stamps(name), isinstance(layout, TableLayout)
        daily = len(times) < 2 or np.diff(times).min() < 1.1 * DAY
        dated = daily and stamps.all_at(0) and bool(stated.statistic or (table and not stamps.clocked))
        if not (own := spans_of(stamps, stated, dated, None, DAY if field.calendar else 1)):
            return field
        if (
            "expver" in layout.names
            and stated.ends_at_stamp
            and not (stated.span or stamps.bounds)
            and own.statistic == "sum"
            and np.median(own.length) > 3600
            and len(times) > 1
        ):
            raise InputError(
                f"{what} is ERA5's, whose totals may be of the last hour, however far apart its times are. Give their "
                f"span, as in --statistic sim:{name}=sum,-1h."
            )
        own = with_named_extreme(own, stated, field.description)
        exact = bool(stamps.bounds and layout.attrs(name).get("differenced"))
        field, accumulation = replace(field, spans=own, exact_spans=exact), None
        if stamps.bounds and (found := by_bounds(times, own)):
            accumulation, own = found
        elif own.statistic == "sum" and (accumulation := by_values(field, stated, what)):
            since = np.diff(
                times, prepend=times[0] - (usual_step(times) if len(times) > 1 else own.length[0])
            )
            own = Spans("sum", -since, 0 * since)
        if not accumulation:
            return field
        layout.accumulations[name] = accumulation
        return replace(
            field, spans=own, read=partial(accumulation.steps, field.read), accumulated=not stamps.bounds
        )


def across_bands(part: Opened, name: str, simulation: bool) -> Forecasts:
    """The variable `name` in all bands of the archive that `part` is one of."""
    for _, each in part.siblings:
        if name not in each.fields:
            layout = layout_of(each, each.reading, "the simulation" if simulation else "the forcing", [name])
            each.fields[name] = Fields(layout, simulation).field(find(name, layout.variables) or name, False)
    return Forecasts([(band, each.fields[name]) for band, each in part.siblings])


class Forcing:
    """The variables of the forcing files. One whose name is taken gets `_forcing` after it.

    Beside a `band` of forecasts, forcing that is an archive too is read by issue and lead.
    """

    def __init__(
        self,
        sources: Sequence,
        main: Field,
        taken: Collection[str],
        reading: Reading,
        band: Band | None = None,
    ) -> None:
        self._main, self._reading, self._band = main, reading, band
        self._sites: dict[int, Sites] = {}
        self._homes: dict[str, tuple[Opened, Fields, str]] = {}
        self.layouts: list[Layout] = []
        for source in (opened(each, reading) for each in sources):
            if band and source.archive and source.archive.has_leads:
                bands = source.bands(source.archive.banding)
                for _, each in bands:
                    layout_of(each, reading, "the forcing", beside=main.sites)
                source = bands[0][1]
            self.layouts.append(layout := layout_of(source, reading, "the forcing", beside=main.sites))
            fields = Fields(layout, simulation=False)
            if not fields.names:
                raise InputError(
                    f"{layout.label}: has no numeric variable to use as forcing. Check the file."
                )
            for name in fields.names:
                unique = name
                while unique in taken or unique in self._homes:
                    unique += "_forcing"
                self._homes[unique] = source, fields, name
        self.names = list(self._homes)

    def field(self, name: str, static: bool | None = None) -> Field:
        source, fields, own_name = self._homes[name]
        field, label = fields.field(own_name, static), fields.layout.label
        if source.band and field.times is not None:
            field = self._by_lead(source, field)
        if id(field.sites) not in self._sites:
            self._sites[id(field.sites)] = forcing_sites(self._main, field, self._reading, label)
        stretch = axis_factor("time", field.system.units, self._main.system.units, label)
        field = replace(field, name=name, sites=self._sites[id(field.sites)], system=self._main.system)
        if field.times is None:
            return field
        if not fields.layout.timed:
            return replace(field, times=None)
        times = calendars.on_calendar(field.times, field.calendar, self._main.calendar, label) * stretch
        kept = np.flatnonzero(np.isfinite(times))
        read = field.read if len(kept) == len(times) else _Thinned(field.read, kept)
        return replace(
            field,
            times=times[kept],
            calendar=self._main.calendar,
            read=read,
            spans=field.spans and field.spans.take(kept),
        )

    def is_running(self, name: str) -> bool:
        """Whether it comes from an archive of totals since the issue."""
        source, _, own_name = self._homes[name]
        return bool(own_name == name and source.whole and source.whole.running(name))

    def _by_lead(self, source: Opened, own: Field) -> Field:
        assert self._band
        times, label = np.asarray(self._main.times), label_of(source.data, "the forcing")
        if own.calendar != self._main.calendar:
            raise InputError(f"{label}: its times are of another kind than the forecasts'. Use one calendar.")
        found = across_bands(source, own.name, simulation=False).as_known(self._band.issued(times), times)
        if not found:
            lead = self._band.leads(times).min() / (3600 if own.calendar else 1)
            raise InputError(
                f"{label}: has no forecast of {own.name} that was out in time for the simulation's, and reaches "
                f"their lead {lead:g}{'h' * bool(own.calendar)}. Give forcing with the same issue times and leads."
            )
        return replace(found, sites=own.sites, system=own.system)


@dataclass(frozen=True)
class _Thinned:
    read: Callable[[int, int], Floats]
    kept: Ints

    def __call__(self, start: int, stop: int) -> Floats:
        frames = self.kept[start:stop]
        return self.read(int(frames[0]), int(frames[-1]) + 1)[frames - frames[0]]
