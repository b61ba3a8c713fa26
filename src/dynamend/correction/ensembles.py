"""Correcting an ensemble: its mean as any simulation, and then its members around that."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field, Scale
from dynamend.core.intervals import UNBOUNDED
from dynamend.core.matching import sample
from dynamend.core.observations import Points
from dynamend.correction.application import Application
from dynamend.correction.band import BandModel
from dynamend.correction.parts import Banding, parts_of, points_by_part
from dynamend.errors import InputError
from dynamend.io.interpret.members import ENDS, Dress, Members, columns_of, member_name
from dynamend.io.names import find, label_of, listed, station_text
from dynamend.io.read import problem
from dynamend.io.read.layouts import Opened
from dynamend.io.reading import Data, Reading
from dynamend.predictive.dressing import Dressing
from dynamend.progress import log


def fit_dressings(simulation: Opened, banding: Banding, bands: Sequence[BandModel]) -> dict[str, Dressing]:
    """From the trial fits' errors at later times and withheld sensors."""
    names, dressings = list(bands[0].corrections), {}
    means = {part.number: part.simulation for part in parts_of(simulation, None, banding)}
    for name in names:
        parts = [
            (
                _sampled(problem.member_fields(means[band.number], name), rows.points),
                rows.observed - rows.estimate,
                rows.upper - rows.lower,
            )
            for band in bands
            for test in band.evidence[name].tests
            if (rows := test.rows)
        ]
        if parts:
            raw, error, width = map(np.concatenate, zip(*parts, strict=True))
            dressings[name] = Dressing.fit(raw, error, width, bands[0].expected[name].circular)
    return dressings


def dresses(
    model: BandModel, dressings: Mapping[str, Dressing], applications: Mapping[str, Application]
) -> dict[str, Dress]:
    if model.limits.conserved:
        log.warning("--conserve holds for the ensemble's mean, not for each member.")
    found: dict[str, Dress] = {}
    for name, correction in model.corrections.items():
        ends = np.array([model.limits.bounds.get(name, UNBOUNDED), correction.bounds])
        dressing, circular = dressings.get(name) or Dressing.plain(), model.expected[name].circular
        bounds = ends[:, 0].max(), ends[:, 1].min()
        found[name] = partial(dressed, dressing, circular, bounds, applications[name].field.stored)
    return found


def dressed(
    dressing: Dressing,
    circular: bool,
    bounds: tuple[float, float],
    stored: Scale,
    members: Floats,
    mean: Floats,
    lower: Floats,
    upper: Floats,
) -> Floats:
    """In the units that are `stored`. An inferred bound that gave way for the mean does so for the members."""
    members, mean, lower, upper = (stored.inverse(each) for each in (members, mean, lower, upper))
    inside = ((bounds[0] <= mean) & (mean <= bounds[1]))[..., None]
    found = dressing(members, mean, upper - lower, circular)
    return stored(np.where(inside, found.clip(*bounds), found))


def in_order(result: Any, ordered: Sequence[tuple[str, str]]) -> Data:
    """Members are dressed one variable at a time, which may put a minimum above its maximum."""
    for low, high in ([find(name, list(result.keys())) for name in pair] for pair in ordered):
        if isinstance(result, pd.DataFrame):
            both = [result[name].to_numpy(copy=True) for name in (low, high)]
            result[low], result[high] = _lesser(*both), _greater(*both)
        else:
            from dynamend.io.boxes import pointwise

            both = [result.variables[name] for name in (low, high)]
            result[low], result[high] = pointwise(_lesser, both, both[0]), pointwise(_greater, both, both[1])
    return result


def _lesser(below: Floats, above: Floats) -> Floats:
    return np.where(below > above, above, below)


def _greater(below: Floats, above: Floats) -> Floats:
    return np.where(below > above, below, above)


def with_members(
    simulation: Opened,
    banding: Banding,
    mean: Any,
    dress: Mapping[str, Dress],
    ordered: Sequence[tuple[str, str]],
) -> Data:
    """The ensemble around its corrected `mean`. A dataset's members are computed as they are read."""
    assert simulation.members
    archive = simulation.archive if banding else None
    running = {name: total for name in dress if archive and (total := archive.running(name))}
    return in_order(simulation.members.corrected(mean, dress, running), ordered)


def member_numbers(members: Members, table: pd.DataFrame) -> Ints | None:
    """The member that each row of a table of points names."""
    if (column := member_name(table.columns)) is None:
        log.warning("The points have no %s column, so they get the corrected ensemble mean.", members.axis)
        return None
    labels = pd.Index([station_text(label) for label in members.labels.tolist()])
    number = labels.get_indexer(pd.Index([station_text(label) for label in table[column].tolist()]))
    if (number < 0).any():
        raise InputError(
            f"{label_of(table, 'the points')}: the simulation has no member {table[column].iloc[number.argmin()]}. "
            f"Use one of: {listed(labels)}."
        )
    return number


def of_members(members: Members, tables: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
    """From each member's table at the same points: the member that a row names, or else their mean."""
    table, number = tables[0].copy(), member_numbers(members, tables[0])
    for heading in (each for name in names for each in columns_of(name, table.columns)):
        values = np.array([each[heading] for each in tables])
        table[heading] = values.mean(axis=0) if number is None else values[number, np.arange(len(table))]
    return table


def at_members(
    simulation: Opened,
    banding: Banding,
    points: Opened,
    table: pd.DataFrame,
    dress: Mapping[str, Dress],
    reading: Reading,
) -> pd.DataFrame:
    """The `table` of the corrected mean at the points, in which each row gets the member that it names."""
    members = simulation.members
    assert members
    if (number := member_numbers(members, table)) is None:
        return table
    parts = parts_of(simulation, None, banding)
    for name, around_mean in dress.items():
        raw = np.full((len(table), len(members.labels)), np.nan)
        for part, rows, own in points_by_part(points, banding, parts):
            each = problem.member_fields(parts[part].simulation, name)
            raw[rows] = each[0].stored(_sampled(each, problem.to_points(own, each[0], reading)))
        table[name] = around_mean(raw, *(table[name + end].to_numpy() for end in ENDS))[
            np.arange(len(table)), number
        ]
    return table


def _sampled(members: list[Field], points: Points) -> Floats:
    return np.stack([sample(field, points) for field in members], axis=-1)
