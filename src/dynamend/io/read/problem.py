"""Gathering a simulation, observations and forcing into one problem."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.case import Case
from dynamend.core.field import Field
from dynamend.core.intervals import SPREAD
from dynamend.core.observations import Observations, Points
from dynamend.errors import InputError
from dynamend.io.calendars import to_dates as to_dates
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.names import find, listed
from dynamend.io.read import checks
from dynamend.io.read.derived import SOURCE
from dynamend.io.read.fields import Fields, Forcing, across_bands
from dynamend.io.read.forecasts import neighbour_names, neighboured
from dynamend.io.read.layouts import Input, Opened, layout_of, opened
from dynamend.io.read.observations import are_declared, beside, observed_units, read_observations
from dynamend.io.read.pairing import Variables, asked_pairs, pair_up, refuse_turned, resolved
from dynamend.io.reading import DEFAULT, Reading
from dynamend.progress import log

type Read = Callable[[int, int], Floats]
type Sources = Input | Sequence[Input] | None


def gather(
    simulation: Input,
    observations: Input | None = None,
    *,
    forcing: Sources = (),
    variables: Variables = None,
    predictors: Sequence[str] | None = None,
    reading: Reading = DEFAULT,
    most: float = np.inf,
    check: bool = True,
) -> Case:
    """`variables` holds "SIM" or "SIM=OBS", or maps one to the other. The corrected fields come first.

    A variable may have at `most` so many observations. Options must fit some file, unless `check` is off.
    """
    asked, simulation = asked_pairs(variables), opened(simulation, reading)
    predictors = [predictors] if isinstance(predictors, str) else predictors
    one_file = observations is None
    own, seen = sides(simulation, observations, asked, reading)
    pairs = pair_up(own, seen, asked)
    fields = {name: own.field(name, static=False) for name in pairs}
    for name, field in fields.items():
        checks.require_values(field, own.layout.label, name)
        if find(pairs[name], reading.directions):
            fields[name] = replace(field, circular=True)
    outside = Forcing(as_list(forcing), next(iter(fields.values())), own.names, reading, simulation.band)
    if check:
        checks.check_options(reading, [own.layout, seen, *outside.layouts])
    offered = [name for name in own.names if name not in pairs and not (one_file and name in pairs.values())]
    if predictors is None:
        predictors = outside.names if one_file else [*offered, *outside.names]
    sources = [own.layout.attrs(name).get(SOURCE) for name in pairs]
    predictors = [*predictors, *(name for name in offered if name in sources and name not in predictors)]
    for name in _predictors(predictors, [*offered, *outside.names], pairs, own.layout):
        fields[name] = outside.field(name) if name in outside.names else own.field(name)
    for name in pairs:
        fields |= _neighbours(simulation, fields[name])
        if simulation.each_member and not fields[name].circular:
            fields[name + SPREAD] = _spread(simulation, fields[name])
        refuse_turned(own.layout, name, seen, pairs[name])
    read = {name: read_observations(seen, pairs[name], fields[name], most) for name in pairs}
    measured = {name: found.observations for name, found in read.items()}
    for name, found in measured.items():
        if np.isnan(found.values).all():
            raise InputError(
                f"{seen.label}: {pairs[name]} has no values{read[name].lost}. Choose another variable with --var."
            )
    checks.mention_assumptions(own, seen)
    unconfirmed = [n for n in pairs if not (fields[n].units and observed_units(seen, pairs[n], fields[n]))]
    fields |= {
        n: replace(fields[n], assumed_units=observed_units(seen, pairs[n], fields[n])) for n in unconfirmed
    }
    declared = [n for n in pairs if are_declared(own.layout, seen, n, pairs[n])]
    statistics = {f"obs:{pairs[name]}": found.statistic for name, found in read.items() if found.statistic}
    for name, field in fields.items():
        if field.spans and field.spans.statistic == "sum" and not name.endswith(SPREAD):
            running = field.accumulated or (simulation.whole and simulation.whole.running(name))
            statistics[f"sim:{name}"] = "accumulated" if running else "sum"
        elif name in outside.names and outside.is_running(name):
            statistics[f"sim:{name}"] = "accumulated"
    return Case(
        fields,
        measured,
        frozenset(unconfirmed),
        pairs,
        units_declared=frozenset(declared),
        statistics=statistics,
    )


def sides(
    simulation: Input, observations: Input | None, asked: Mapping[str, str], reading: Reading
) -> tuple[Fields, Layout]:
    """The simulation's fields, and the layout that holds the observations."""
    wanted = [*asked, *(name for name in asked.values() if name and observations is None)]
    own = Fields(layout_of(simulation, reading, "the simulation", wanted), simulation=True)
    if not own.names:
        raise InputError(f"{own.layout.label}: has no numeric variable to correct. Name one with --var.")
    seen = own.layout
    if observations is not None:
        sites = own.field(resolved(next(iter(asked)), own) if asked else own.names[0]).sites
        seen = layout_of(observations, reading, "the observations", [o or s for s, o in asked.items()], sites)
    return own, seen


def gather_fields(
    simulation: Input,
    *,
    forcing: Sources = (),
    names: Sequence[str] | None = None,
    static: Collection[str] | None = None,
    reading: Reading = DEFAULT,
) -> dict[str, Field]:
    """Those of `names` that exist, or all fields. List the corrected variables first.

    `static` says which of a table's columns hold for all times. Without it, those that never change do.
    """
    simulation, derived = opened(simulation, reading), {name: neighboured(name) for name in names or ()}
    names = names and [
        name
        for name in names
        if not (derived[name] or (name.endswith(SPREAD) and name.removesuffix(SPREAD) in derived))
    ]
    own = Fields(layout_of(simulation, reading, "the simulation", names or ()), simulation=True)
    if not own.names:
        return {}

    def picked(home: Fields | Forcing) -> dict[str, Field]:
        free = [name for name in home.names if name not in (names or ())]
        # A saved model may know a component along the grid.
        exact = [*home.names, *(own.layout.superseded if home is own else ())]
        keys = {name: name if name in exact else find(name, free) for name in names or home.names}
        return {
            name: replace(home.field(key, None if static is None else name in static), name=name)
            for name, key in keys.items()
            if key
        }

    fields = picked(own)
    main = next(iter(fields.values())) if fields else own.field(own.names[0])
    outside = picked(Forcing(as_list(forcing), main, own.names, reading, simulation.band))
    for name in (name for name in list(fields) if name + SPREAD in derived):
        fields[name + SPREAD] = _spread(simulation, fields[name])
    for name, variable in derived.items():
        if simulation.band and variable in fields:
            forecasts = across_bands(simulation, variable, simulation=True)
            fields[name] = forecasts.neighbours(name, simulation.band, fields[variable])
    return fields | {name: field for name, field in outside.items() if name not in own.names}


def to_observations(
    source: Input, pairs: Mapping[str, str], fields: Mapping[str, Field], reading: Reading = DEFAULT
) -> dict[str, Observations]:
    """The observations of those of `pairs` that `source` has; it is an error if it has none."""
    layout = layout_of(
        source, reading, "the observations", list(pairs.values()), fields[next(iter(pairs))].sites
    )
    found = {name: find(other, layout.variables) for name, other in pairs.items()}
    if not any(found.values()):
        raise InputError(
            f"{layout.label}: has no {listed(pairs.values())}, which the model was fitted on. It has "
            f"{listed(layout.variables)}: rename the right one."
        )
    return {
        name: read_observations(layout, other, fields[name]).observations
        for name, other in found.items()
        if other
    }


def open_points(source: Input, reading: Reading = DEFAULT) -> Opened:
    """A --at file, as a table."""
    source = opened(source, reading)
    if isinstance(source.data, pd.DataFrame):
        return Opened(source.data, reading, averaged=False) if source.averaged else source
    from dynamend.io.interpret import rows

    return Opened(rows.to_table(source.data, reading), reading, averaged=False)


def to_points(table: Input, field: Field, reading: Reading = DEFAULT) -> Points:
    """One point for each row, in the same order."""
    layout = layout_of(
        open_points(table, reading), reading, "the points", [field.name], replace(field.sites, names=())
    )
    assert isinstance(layout, TableLayout)
    if layout.nameless:
        raise InputError(
            f"{layout.label}: has a column for each station. Give --at one row for each time and place."
        )
    return beside(field, *layout.points, layout, field.name)


def all_opened(sources: Sources, reading: Reading) -> list[Opened]:
    return [opened(source, reading) for source in as_list(sources)]


def as_list(sources: Sources) -> list[Input]:
    if sources is None:
        return []
    return list(sources) if isinstance(sources, list | tuple) else [sources]


def member_fields(mean: Opened, name: str) -> list[Field]:
    """Of an ensemble's mean, or a band of that."""
    members = mean.each_member() if mean.each_member else []
    for member in (member for member in members if name not in member.fields):
        member.fields |= gather_fields(member, names=[name], static=(), reading=member.reading)
    return [member.fields[name] for member in members]


def _spread(mean: Opened, field: Field) -> Field:
    """The members' standard deviation. A single run has none, so it is missing there."""
    members = member_fields(mean, field.name)
    return Field(
        field.name + SPREAD,
        field.sites,
        field.times,
        partial(_deviation, field.read, [member.read for member in members]),
        field.calendar,
        field.units,
        spans=field.spans,
        system=field.system,
    )


def _deviation(mean: Read, members: Sequence[Read], start: int, stop: int) -> Floats:
    centre = mean(start, stop)
    squares, count = np.zeros((2, *centre.shape))
    for away in (read(start, stop) - centre for read in members):
        squares, count = squares + np.nan_to_num(away**2), count + np.isfinite(away)
    return np.sqrt(squares / np.where(count > 1, count, np.nan))


def _neighbours(simulation: Opened, field: Field) -> dict[str, Field]:
    """A forecast's earlier and later leads, which tell of its errors in timing."""
    if not (band := simulation.band) or field.circular:
        return {}
    forecasts = across_bands(simulation, field.name, simulation=True)
    count = forecasts.persistence(band, field)
    return {
        name: forecasts.neighbours(name, band, field) for name in neighbour_names(field.name, count) if count
    }


def _predictors(
    asked: Sequence[str], offered: list[str], pairs: Mapping[str, str], layout: Layout
) -> list[str]:
    chosen = []
    for name in asked:
        if found := find(name, offered):
            chosen.append(found)
        elif find(name, [*pairs, *layout.roles.values()]):
            log.info("%s is used anyway, so it need not be a predictor.", name)
        elif find(name, pairs.values()) and find(name, layout.variables):
            raise InputError(
                f"{layout.label}: {name} holds the observations, so it cannot be a predictor. Drop it."
            )
        else:
            raise InputError(
                f"{layout.label}: has no variable {name!r}. Give --predictor one of: {listed(offered)}."
            )
    return chosen
