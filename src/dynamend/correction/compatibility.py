"""Checking that a simulation is of the kind that a corrector was fitted on."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field, Scale
from dynamend.core.frames import at_frames, sample_frames, usual_step
from dynamend.core.interpolation import match_names
from dynamend.core.intervals import SPREAD, SUFFIXES
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io.interpret.placing import with_axis_units
from dynamend.io.interpret.units import scale_between
from dynamend.io.names import label_of, listed, respelled, split_units
from dynamend.io.reading import Data, Reading
from dynamend.progress import log
from dynamend.store.schema import storable


class OtherSitesError(InputError):
    """The simulation has sites that the fit did not."""


@storable("expected field")
class Expected:
    """A field as it was at the fit. A static one has no `step`, and a corrected one its `usual` mean and spread."""

    sites: Sites
    units: str | None
    calendar: str | None
    step: float | None
    circular: bool
    usual: tuple[float, float] | None = None
    axis_units: dict[str, str] | None = None
    assumed_units: str | None = None

    @classmethod
    def of(cls, field: Field, corrected: bool) -> Expected:
        step = None if field.times is None else usual_step(field.times) * (len(field.times) > 1)
        values = np.ma.masked_invalid(at_frames(field, sample_frames(field)) if corrected else [])
        usual = (float(values.mean()), float(values.std()) or 1.0) if values.count() else None
        return cls(
            field.sites,
            field.units,
            field.calendar,
            step,
            field.circular,
            usual,
            dict(field.system.units),
            field.assumed_units,
        )


def lasting_options(reading: Reading, directions: list[str], statistics: Mapping[str, str]) -> dict[str, Any]:
    """The options that say what the data mean, not how one file is laid out. A model keeps them for `apply`."""
    options = {name: getattr(reading, name) for name in ("mean_over", "level", "time_zone", "run")}
    options["units"] = {name: units for name, units in reading.units.items() if not name.startswith("sim:")}
    options["directions"] = directions
    options["statistics"] = {**statistics, **reading.statistics}
    options["keep"] = {name: list(map(str, codes)) for name, codes in reading.keep.items()}
    options["mask"] = (
        str(reading.mask) if isinstance(reading.mask, str | PathLike) else reading.mask is not None or None
    )
    return {name: value for name, value in options.items() if value is not None}


def with_options(reading: Reading, options: Mapping[str, Any]) -> Reading:
    """What `reading` does not say is as it was at the fit."""
    if options.get("mask") is True and reading.mask is None:
        raise InputError("The model was fitted with a land mask. Give the same mask again.")
    unset = {name: value for name, value in options.items() if getattr(reading, name) is None}
    units = {
        name: unit
        for name, unit in options.get("units", {}).items()
        if name.removeprefix("obs:") not in reading.units
    }
    directions = [*dict.fromkeys([*reading.directions, *options.get("directions", ())])]
    named = {name.rpartition(":")[2] for name in reading.statistics if ":" not in name}
    statistics = {k: v for k, v in options.get("statistics", {}).items() if k.rpartition(":")[2] not in named}
    return replace(
        reading,
        **unset,
        units=units | dict(reading.units),
        directions=directions,
        statistics=statistics | dict(reading.statistics),
        keep=options.get("keep", {}) | dict(reading.keep),
    )


def require_uncorrected(data: Data, variables: Iterable[str]) -> None:
    """Output is known by the three columns that it gains. A wide table has them for each station instead."""
    names = {
        str(name).lower() for name in (data.columns if isinstance(data, pd.DataFrame) else data.variables)
    }
    marked = {name.removesuffix("_std") for name in names if name.endswith("_std")}
    marked = {name for name in marked if {name + end for end in SUFFIXES[1:]} <= names}
    own, plain = {name.lower() for name in variables}, {split_units(name)[0] for name in names}
    if found := sorted(marked & own if own & plain else marked):
        raise InputError(
            f"{label_of(data, 'the simulation')}: {found[0]} is already corrected, as its _std, _lower and _upper "
            "show. Give the raw simulation."
        )


def as_fitted(fields: Mapping[str, Field], expected: Mapping[str, Expected], label: str) -> dict[str, Field]:
    """The fields in the units of the fit, on their own sites."""
    result = {}
    for name in (name for name in expected if name in fields):
        then, what = expected[name], f"{label}: {name}"
        field = _in_units(fields[name], then, what)
        if field.sites.axes != then.sites.axes:
            raise InputError(_elsewhere(field.sites, then.sites, what))
        if then.step is not None and (then.usual or field.times is not None):
            _check_times(field, then, what)
        spans = None if field.exact_spans else field.spans
        if then.step and spans and len(spans.length) == 1:  # one frame shows no step
            stretch = np.where(np.abs(spans.length / then.step - 1) < 0.15, 1, then.step / spans.length)
            field = replace(
                field, spans=replace(spans, before=stretch * spans.before, after=stretch * spans.after)
            )
        result[name] = replace(field, circular=then.circular)
    return result


def conformed(
    fields: Mapping[str, Field], expected: Mapping[str, Expected], label: str, partly: bool = False
) -> tuple[dict[str, Field], dict[str, Ints | None]]:
    """The fields on the sites of the fit, and for each that had others, which of those its own sites are.

    With `partly`, named stations may be new. They are -1 there, and are left out.
    """
    result, chosen = {}, {}
    for name, field in fields.items():
        then, what = expected[name], f"{label}: {name}"
        if then.step is None and field.times is not None:
            continue
        if then.step is not None and field.times is None:
            _check_times(field, then, what)
        chosen[name] = index = _site_numbers(field.sites, then.sites, what, partly)
        field = field if index is None else _scattered(field, index, len(then.sites))
        result[name] = replace(field, sites=then.sites)
    return result, chosen


def _in_units(field: Field, then: Expected, what: str) -> Field:
    """Those of the fit, for its values and its axes."""
    field = with_axis_units(field, then.axis_units or {}, what)
    if not (field.units and then.units):
        return replace(field, assumed_units=then.units or then.assumed_units)
    scale = scale_between(field.units, then.units, what, field.description)
    return field.converted(Scale(scale.factor) if field.name.endswith(SPREAD) else scale, then.units)


def _check_times(field: Field, then: Expected, what: str) -> None:
    if field.times is None:
        raise InputError(f"{what} has no times, but it had when the model was fitted. Give the whole series.")
    if field.calendar != then.calendar:
        now, before = (
            f"dates of the {c} calendar" if c else "plain numbers" for c in (field.calendar, then.calendar)
        )
        raise InputError(
            f"{what} has {now} as times, but the model was fitted on {before}. Fit again on this kind."
        )
    step = usual_step(field.times)
    if then.step and len(field.times) > 2 and not 0.4 < step / then.step < 2.5:
        log.warning(
            "%s has %.3g times the time step of the fit, so the held-out skill may not hold.",
            what,
            step / then.step,
        )


def _site_numbers(now: Sites, then: Sites, what: str, partly: bool) -> Ints | None:
    """None if they are the same sites. Stations may come in another order, and some may be absent."""
    if now.shape and then.shape and now.shape != then.shape and not now.names:
        raise OtherSitesError(_elsewhere(now, then, what))
    tolerance = 1e-4 * np.linalg.norm(np.ptp(then.embedded, axis=0)) + 1e-6 * np.abs(then.embedded).max(
        initial=0
    )
    if _same_columns(now, then, tolerance):
        return None
    if now.names and len(set(then.names)) == len(then):
        index = match_names(then, replace(now, names=respelled(now.names, then.names)))
    elif len(now) == len(then) and np.allclose(now.embedded, then.embedded, rtol=0, atol=tolerance):
        return None
    else:
        index = then.tree.query(now.embedded)[1] if then.axes else np.full(len(now), -1)
    foreign = (index < 0) | (np.linalg.norm(then.embedded[index] - now.embedded, axis=1) > tolerance)
    if foreign.all() or (foreign.any() and not (partly and now.names)):
        where = now.take(np.flatnonzero(foreign)[:8])
        names = where.names or [
            "(" + ", ".join(f"{v:.6g}" for v in position) + ")" for position in where.positions
        ]
        raise OtherSitesError(
            f"{what} has {foreign.sum()} of its {len(now)} sites where the model, fitted on {_described(then)}, has "
            f"none: {listed(names)}. Leave them out, or fit again."
        )
    index = np.where(foreign, -1, index)
    if (absent := len(then) - int((~foreign).sum())) > 0:
        log.warning(
            "%s lacks %d of the %d sites of the fit; the others stand in for them.",
            what,
            absent,
            len(then),
        )
    return None if np.array_equal(index, np.arange(len(then))) else index


def _same_columns(now: Sites, then: Sites, tolerance: float) -> bool:
    """Levels that follow the surface or the pressure lie a little differently in each run."""
    if len(now) != len(then) or now.lines or not (now.columns and then.columns):
        return False
    (plan, levels), (old_plan, old_levels) = now.columns, then.columns
    z, old_z = now.positions[:, -1], then.positions[:, -1]
    return bool(
        np.array_equal(levels, old_levels)
        and np.allclose(plan.embedded, old_plan.embedded, rtol=0, atol=tolerance)
        and np.abs(z - old_z).max() < 0.1 * np.abs(old_z).max()
    )


def _scattered(field: Field, index: Ints, count: int) -> Field:
    known = index >= 0

    def read(start: int, stop: int) -> Floats:
        values = np.full((stop - start, count), np.nan)
        values[:, index[known]] = field.read(start, stop)[:, known]
        return values

    lags = None if field.lags is None else np.bincount(index[known], field.lags[known], count)
    return replace(field, read=read, lags=lags)


def _elsewhere(now: Sites, then: Sites, what: str) -> str:
    return f"{what} is on {_described(now)}, but the model was fitted on {_described(then)}. Fit again."


def _described(sites: Sites) -> str:
    if sites.shape:
        return f"a {' × '.join(map(str, sites.shape))} grid in {', '.join(sites.axes)}"
    return (
        f"{len(sites)} sites in {', '.join(sites.axes)}"
        if sites.axes
        else f"{len(sites)} series with no position"
    )
