"""Observations in a simulation's terms: its calendar, coordinates, units, cells and steps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynamend.core.field import Field, Scale
from dynamend.core.frames import usual_step
from dynamend.core.interpolation import interpolation
from dynamend.core.observations import Observations, Points
from dynamend.core.periods import DAY, Periods
from dynamend.core.spans import EXTREMES, Spans
from dynamend.core.support import ALIKE, COVERED, follow_instants, frame_lengths, in_cells, in_periods
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.interpret.accumulation import steps_of_rows
from dynamend.io.interpret.altitude import altitude_of
from dynamend.io.interpret.layout import Layout, Measured
from dynamend.io.interpret.placing import axis_factor, placed
from dynamend.io.interpret.quantities import description_of, falls
from dynamend.io.interpret.timing import Stated, spans_of, stated_of, with_named_extreme
from dynamend.io.interpret.units import relation
from dynamend.io.names import find, option_for
from dynamend.progress import log


class Read(NamedTuple):
    """`statistic` is for a saved model to remember, since a short file may not show it. `lost` ends a message."""

    observations: Observations
    statistic: str | None
    lost: str


def read_observations(layout: Layout, name: str, field: Field, most: float = np.inf) -> Read:
    """Totals become rates, which can be averaged over any span, and then totals over the simulation's own steps."""
    found, what = layout.measured(name, most), f"{layout.label}: {name}"
    units, words = observed_units(layout, name, field), description_of(name, layout.attrs(name))
    scale, power = Scale(), 0
    if units and (target := field.units or field.assumed_units):
        scale, power = relation(units, target, what, f"{words} {field.description}", bool(field.calendar))
    elif field.circular and units:
        scale = relation(units, "degree", what, words, False)[0]
    elif field.circular:
        scale = field.stored.inverse
    stated = stated_of([name, field.name], "obs", layout.attrs(name), units, words, layout.reading)
    if stated.statistic is None and (
        power < 0 or (not power and field.spans and field.spans.statistic == "sum")
    ):
        stated = stated._replace(statistic="sum")
    values, spans = found.values, _spans(found, stated, field, words)
    totals = bool(spans and spans.statistic == "sum")
    if running := totals and steps_of_rows(found.points, values, stated, what):
        values, spans = running[0], Spans("sum", -np.nan_to_num(running[1], nan=1), np.zeros(len(values)))
    if power < 0 and not totals:
        raise InputError(
            f"{what} is an amount in {units}, but is not said to be a total, so its rate is unknown. Say so with "
            f"--statistic obs:{name}=sum, or give a rate with --units obs:{name}={units}/day."
        )
    values = scale(values) / spans.length if spans and totals else scale(values)
    points = beside(field, found.points, found.stamps.calendar, layout, name)
    given = _in_field_time(Observations(points, values, spans), found, field, layout, name)
    snapshots = _may_be_snapshots(given, found, stated, field) and follow_instants(field, given)
    if snapshots:
        log.info(
            "%s follows the simulation at midnight, not its daily means, so it is taken as instants.", what
        )
        given = replace(given, spans=None)
    gridded = in_cells(field, given) if found.gridded else given
    result = in_periods(field, gridded)
    lost = _mention_pooling(given, gridded, result, what)
    if (
        not (units or field.units or stated.statistic or stated.span)
        and falls(words)
        and (lost or result.spans)
    ):
        raise InputError(
            f"{what} has another step than the simulation, and neither has units, so they could be totals or rates. "
            f"State them, as in --units {field.name}=mm or --units {field.name}=mm/h."
        )
    differs = stated.statistic in EXTREMES and field.spans and field.spans.statistic != stated.statistic
    if differs and "time:" in field.description and not (stated.by_option or lost or result.spans):
        raise InputError(
            f"{what} is a {stated.statistic}, but the simulation's is another statistic of the same span. Pair "
            f"others with --var, or pass --statistic obs:{name}={stated.statistic} if that is meant."
        )
    if field.spans and not result.spans and (empty := field.spans.length == 0).any():  # as at lead 0
        unmet = np.isin(result.points.times, np.asarray(field.times)[empty])
        result = replace(result, values=np.where(unmet, np.nan, result.values))
    if power > 0 or (totals and not power):
        result = replace(result, values=result.values * frame_lengths(field, result))
    if result.spans and totals:
        result = replace(result, spans=replace(result.spans, statistic="mean"))
    statistic = "accumulated" if running else "sum" if totals else result.spans and result.spans.statistic
    return Read(result, "point" if snapshots else statistic or None, lost)


def beside(field: Field, points: Points, calendar: str | None, layout: Layout, name: str) -> Points:
    """The points of the layout's variable `name`, on the field's clock and axes."""
    assert field.times is not None
    if not layout.timed and len(field.times) > 1:
        raise InputError(f"{layout.label}: has no times. Name their column or variable with --time.")
    system = layout.system(name, "obs", points.places)
    places = replace(points.places, altitude=altitude_of(layout, points, field.name))
    places = placed(field, places, system, layout.reading, layout.label)
    if not layout.timed:
        return Points(np.full(len(points), field.times[0]), points.place, places)
    times = calendars.on_calendar(points.times, calendar, field.calendar, layout.label)
    if (factor := axis_factor("time", system.units, field.system.units, layout.label)) != 1 and not calendar:
        times = factor * times
    if field.lags is not None:
        times = times - np.nan_to_num(interpolation(field.sites, places)(field.lags[None]))[0, points.place]
    return Points(times, points.place, places)


def observed_units(layout: Layout, name: str, field: Field) -> str | None:
    """--units may call the observations by the simulation's name, unless that would just echo its units."""
    by_other_name = layout.units_of(name, "obs", [field.name])
    sided = option_for(layout.reading.units, "obs:", [field.name])
    echoed = by_other_name == field.units and not (sided or layout.nameless)
    return layout.units_of(name, "obs") if echoed else by_other_name


def are_declared(own: Layout, seen: Layout, name: str, other: str) -> bool:
    """Whether options give the units of both sides."""
    units = own.reading.units

    def declared(layout: Layout, side: str, names: list[str]) -> bool:
        return bool(option_for(units, side, names) or (not layout.units(names[0]) and find(names[0], units)))

    return declared(own, "sim:", [name]) and declared(seen, "obs:", [other, name])


def _spans(found: Measured, stated: Stated, field: Field, words: str) -> Spans | None:
    """A date means its day. Beside daily steps, so does any stamp at midnight or noon."""
    stamps, own = found.stamps, field.spans
    step = float(np.median(own.length[own.length > 0])) if own else usual_step(np.asarray(field.times))
    several, daily = len(stamps.distinct) > 1, step > 0.9 * DAY
    bare = bool(stated.statistic) if stamps.clocked or not several else True
    dated = (stamps.all_at(0) and (daily or (bare and (several or not stamps.clocked)))) or (
        stamps.all_at(12) and (daily or bool(stated.statistic and several))
    )
    shared = bool(np.isin(stamps.times[: 10**4], np.asarray(field.times)).any())
    alike = not several or abs(np.diff(stamps.distinct).min() / step - 1) < 0.15
    if (
        own
        and dated
        and alike
        and stated.statistic
        and step > ALIKE * DAY
        and not (stated.span or stamps.bounds)
    ):
        # Such dates stand for the simulation's own weeks or months.
        times = stamps.times
        if shared:
            dated = False
        elif not several:
            period = Periods.of(field, found.points, None).around(times + DAY / 2)
            stamps = replace(stamps, bounds=(period.start - times, period.start + period.length - times))
    if not (spans := spans_of(stamps, stated, dated, own if shared else None, step)):
        return None
    spans = with_named_extreme(
        spans, stated, words, own.statistic if own and own.statistic in EXTREMES else "mean"
    )
    if (
        not own
        and spans.statistic == "sum"
        and not spans.after.any()
        and np.nanmedian(spans.length) >= ALIKE * step
    ):
        shift = step * shared  # the instant at its end counts
        spans = Spans("sum", spans.before + shift, spans.after + shift)
    return spans.take(found.stamp)


def _may_be_snapshots(given: Observations, found: Measured, stated: Stated, field: Field) -> bool:
    """Programs write times that are all at midnight as bare dates."""
    unsaid = not (stated.statistic or stated.span or found.stamps.bounds or field.spans)
    days = given.spans and given.spans.statistic == "mean" and np.nanmax(given.spans.length) == DAY
    return bool(unsaid and days and ALIKE * usual_step(np.asarray(field.times)) <= DAY)


def _in_field_time(
    given: Observations, found: Measured, field: Field, layout: Layout, name: str
) -> Observations:
    """Spans in the units of the field's plain times, and months as long as its calendar has them."""
    spans, calendar = given.spans, found.stamps.calendar
    if not spans:
        return given
    if not calendar:
        units = layout.system(name, "obs", found.points.places).units
        factor = axis_factor("time", units, field.system.units, layout.label)
        values = given.values / factor if spans.statistic == "sum" else given.values
        return Observations(
            given.points, values, Spans(spans.statistic, factor * spans.before, factor * spans.after)
        )
    if calendar == field.calendar or np.nanmin(spans.length) < 28 * DAY:
        return given
    start, end = (
        calendars.on_calendar(found.points.times + offset, calendar, field.calendar, layout.label)
        for offset in (spans.before, spans.after)
    )
    return Observations(
        replace(given.points, times=start), given.values, Spans(spans.statistic, 0 * start, end - start)
    )


def _mention_pooling(given: Observations, gridded: Observations, result: Observations, what: str) -> str:
    """Says what was averaged. Returns why readings may have been lost, if any were pooled in time."""
    if len(gridded.values) != len(given.values):
        log.info("%s is finer than the simulation, so each cell meets its mean there.", what)
    if result.spans:
        log.info("%s meets the simulation's %s over each of its spans.", what, result.spans.statistic)
    if (
        len(result.values) == len(gridded.values)
        and np.isnan(result.values).sum() == np.isnan(gridded.values).sum()
    ):
        return ""
    log.info(
        "%s is gathered into the simulation's own steps, where it covers %.0f%% of one.", what, 100 * COVERED
    )
    return (
        " that cover enough of a simulated step; if those steps are instants, pass --statistic sim:NAME=point"
    )
