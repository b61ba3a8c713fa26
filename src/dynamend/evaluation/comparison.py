"""Setting an estimate, and perhaps a baseline, beside the truth at the truth's times and places."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field, Scale
from dynamend.core.frames import bracket
from dynamend.core.interpolation import interpolation
from dynamend.core.matching import NO_VALUE, sample, sample_over
from dynamend.core.observations import Observations, Points
from dynamend.core.support import frame_lengths, in_periods
from dynamend.errors import InputError
from dynamend.io.interpret.members import members_of
from dynamend.io.interpret.quantities import turn_of
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.units import relation
from dynamend.io.names import find, label_of, require
from dynamend.io.read.files import open_data
from dynamend.io.read.layouts import layout_of
from dynamend.io.read.pairing import Variables, asked_pairs
from dynamend.io.read.problem import gather, gather_fields
from dynamend.io.reading import Data, Reading, Source

NO_ESTIMATE = "have no estimate"
NO_BASELINE = "have no baseline"
_BOUNDS = ("_lower", "_upper")
_MOST_CELLS_PER_VALUE = 4


@dataclass(frozen=True, eq=False)
class Comparison:
    """One variable, in the estimate's units. `columns` has "truth" and "estimate", and perhaps "baseline",
    "lower" and "upper", each with one value for each of `points`. An ensemble is its mean, and also has
    (row, member) values as "estimate members" or "baseline members"."""

    points: Points
    columns: dict[str, Floats]
    calendar: str | None = None
    units: str | None = None
    circular: bool = False
    dropped: dict[str, int] = field(default_factory=dict)

    def without(self, rows: Bools, reason: str) -> Comparison:
        if not rows.any():
            return self
        columns = {name: values[~rows] for name, values in self.columns.items()}
        dropped = self.dropped | {reason: int(rows.sum())}
        return replace(self, points=self.points.take(~rows), columns=columns, dropped=dropped)

    @cached_property
    def frames(self) -> tuple[Ints, Floats]:
        """Each row's index into the distinct times, and those times."""
        return pd.factorize(self.points.times, sort=True)

    def matrix(self, column: str) -> Floats | None:
        """(time, place), with NaN in gaps; None if the places move, so that it would be mostly gaps."""
        frame, times = self.frames
        if len(times) * len(self.points.places) > _MOST_CELLS_PER_VALUE * len(frame):
            return None
        matrix = np.full((len(times), len(self.points.places)), np.nan)
        matrix[frame, self.points.place] = self.columns[column]
        return matrix


def compare(
    estimate: Source, truth: Source, baseline: Source | None, variables: Variables, reading: Reading
) -> dict[str, Comparison]:
    estimate, truth = open_data(estimate, reading), open_data(truth, reading)
    baseline = None if baseline is None else open_data(baseline, reading)
    asked = asked_pairs(variables)
    if isinstance(estimate, pd.DataFrame):
        asked, reading = _as_trajectories(estimate, truth, asked, reading)
    found = _with_members({"estimate": estimate, "baseline": baseline}, truth, asked, reading)
    for name, comparison in found.items():
        for column, reason in (("truth", NO_VALUE), ("estimate", NO_ESTIMATE), ("baseline", NO_BASELINE)):
            if column in comparison.columns:
                comparison = comparison.without(~np.isfinite(comparison.columns[column]), reason)
        if not len(comparison.points):
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in comparison.dropped.items())
            raise InputError(
                f"{label_of(truth, 'the truth')}: no value of {name} can be scored ({reasons}). Check that "
                "the files cover the same times and places."
            )
        found[name] = _nearest_turn(comparison) if comparison.circular else comparison
    return found


def _with_members(
    sides: dict[str, Any], truth: Data, asked: dict[str, str], reading: Reading
) -> dict[str, Comparison]:
    def beside(estimate: Data, baseline: Data | None) -> dict[str, Comparison]:
        given = [estimate, truth] if baseline is None else [estimate, truth, baseline]
        return _row_by_row(given, asked, reading) or _interpolated(estimate, truth, baseline, asked, reading)

    if members_of(truth, reading):
        return beside(**sides)
    ensembles = {
        side: m for side, data in sides.items() if data is not None and (m := members_of(data, reading))
    }
    sides = sides | {side: members.mean for side, members in ensembles.items()}
    found = beside(**sides)
    for side, members in ensembles.items():
        each = [{n: c.columns[side] for n, c in beside(**sides | {side: m}).items()} for m in members.each()]
        for name, comparison in found.items():
            comparison.columns[f"{side} members"] = np.stack([one[name] for one in each], axis=-1)
    return found


def _as_trajectories(
    table: pd.DataFrame, truth: Data, asked: dict[str, str], reading: Reading
) -> tuple[dict[str, str], Reading]:
    """In a table of trajectories the runs play stations, and x, y and z are states, not positions."""
    layout = layout_of(table, reading, "the estimate")
    assert isinstance(layout, TableLayout)
    run = find("run", layout.table.columns)
    keys = pd.DataFrame({"time": layout.points[0].times, "run": layout.table[run] if run else 0})
    if layout.roles.keys() & {"station", "lon"} or keys.duplicated().any():
        return asked, reading
    axes = [name for axis in "xyz" if (name := find(axis, layout.table.columns))]
    names = [name for name in dict.fromkeys([*axes, *layout.variables]) if find(name, map(str, truth))]
    bounded = [name for name in names if name + _BOUNDS[0] in layout.table]
    if run or set(axes) & set(bounded) or not layout.variables:
        asked = asked or dict.fromkeys(bounded or names, "")
    return asked, replace(reading, station=run) if run else reading


def _row_by_row(sides: list[Data], asked: dict[str, str], reading: Reading) -> dict[str, Comparison]:
    """Tables with the same rows, as `--at` writes them, need no interpolation and may be tracks."""
    if not all(isinstance(side, pd.DataFrame) and len(side) == len(sides[0]) for side in sides):
        return {}
    wanted = [*asked, *filter(None, asked.values())]
    own, seen, *others = (layout_of(side, reading, "a table", wanted) for side in sides)
    assert isinstance(own, TableLayout)
    points, calendar = own.points
    if not all(
        isinstance(side, TableLayout) and same_rows(points, side.points[0]) for side in (seen, *others)
    ):
        return {}
    found = {}
    for word, other in (asked or {name: "" for name in own.variables if find(name, seen.variables)}).items():
        name = require(word, own.variables, own.label, "--var")
        own_units = own.units_of(name, "sim")
        sources = {"estimate": (own, name, "sim"), "truth": (seen, other or name, "obs")}
        if others:
            sources["baseline"] = (others[0], name, "sim")
        sources |= {end[1:]: (own, name + end, "sim") for end in _BOUNDS if name + end in own.variables}
        columns = {}
        for column, (side, key, role) in sources.items():
            assert isinstance(side, TableLayout)
            key = require(key, side.variables, side.label, "--var")
            scale, power = _relation(side.units_of(key, role, [name]), own_units, side.label, f"{name} {key}")
            if power:  # an amount against a rate needs the spans
                return {}
            columns[column] = scale(side.values(key, observed=role == "obs"))
        turn = turn_of(name, own.attrs(name), own_units, reading, columns["truth"].copy)
        if turn not in (0, 360):
            columns, own_units = {key: np.degrees(values) for key, values in columns.items()}, "degree"
        found[name] = Comparison(points, columns, calendar, own_units, bool(turn))
    return found


def same_rows(points: Points, other: Points) -> bool:
    pairs = [(points.times, other.times), (points.place, other.place)]
    pairs.append((points.places.positions, other.places.positions))
    return points.places.names == other.places.names and all(np.array_equal(*pair, True) for pair in pairs)


def _interpolated(
    estimate: Data, truth: Data, baseline: Data | None, asked: dict[str, str], reading: Reading
) -> dict[str, Comparison]:
    problem = gather(estimate, truth, variables=asked, predictors=[], reading=reading)
    bound_names = [name + end for name in problem.pairs for end in _BOUNDS]
    alike = {f"{key}{end}": kind for key, kind in problem.statistics.items() for end in _BOUNDS}
    bounds = gather_fields(
        estimate,
        names=[*problem.pairs, *bound_names],
        static=(),
        reading=replace(reading, statistics=alike | dict(reading.statistics)),
    )
    rival = (
        None
        if baseline is None
        else gather(baseline, truth, variables=problem.pairs, predictors=[], reading=reading)
    )
    found = {}
    for number, (name, observed) in enumerate(problem.observations.items()):
        own, measured = problem.fields[name], np.isfinite(observed.values)
        seen = observed.take(measured)
        columns = {"truth": seen.values, "estimate": _sample(own, seen)}
        for end in _BOUNDS:
            if name + end in bounds:
                columns[end[1:]] = _sample(replace(bounds[name + end], spans=own.spans), seen)
        if rival:
            key = list(rival.observations)[number]
            other, theirs = rival.fields[key], rival.observations[key]
            label = label_of(baseline, "the baseline")
            theirs = (
                theirs.take(measured)
                if len(theirs.values) == len(measured)
                else _shared(own, seen, other, label)
            )
            scale, power = _relation(other.units, own.units, label, f"{own.description} {other.description}")
            values = scale(_sample(other, theirs))
            totals = not power and all(each.spans and each.spans.statistic == "sum" for each in (own, other))
            if power < 0 or totals:
                values = values / frame_lengths(other, theirs)
            if power > 0 or totals:
                values = values * frame_lengths(own, seen)
            columns["baseline"] = values
        found[name] = Comparison(seen.points, columns, own.calendar, own.units, own.circular)
    return found


def _shared(own: Field, seen: Observations, other: Field, label: str) -> Observations:
    """The estimate's values of the truth, for a baseline whose cells or steps would have pooled it otherwise."""
    if (own.sites.axes, own.calendar) != (other.sites.axes, other.calendar):
        raise InputError(
            f"{label}: has other cells or steps than the estimate, and other axes too. Score it alone."
        )
    if own.spans and not seen.spans:
        seen = replace(seen, spans=own.spans.take(bracket(np.asarray(own.times), seen.points.times)[0]))
    return in_periods(other, seen, pooling=False)


def _sample(values: Field, at: Observations) -> Floats:
    if not at.spans:
        return sample(values, at.points)
    return sample_over(values, at.points, at.spans, interpolation(values.sites, at.points.places))[0]


def _relation(own: str | None, target: str | None, label: str, words: str) -> tuple[Scale, int]:
    return relation(own, target, label, words, timed=True) if own and target else (Scale(), 0)


def _nearest_turn(comparison: Comparison) -> Comparison:
    """Shift directions by whole turns, so that 359° is 2° from 1° and an interval runs upwards."""
    columns, truth = dict(comparison.columns), comparison.columns["truth"]
    for name in columns.keys() & {"estimate", "baseline"}:
        columns[name] = truth + (columns[name] - truth + 180) % 360 - 180
    for name in columns.keys() & {"estimate members", "baseline members"}:
        columns[name] = truth[:, None] + (columns[name] - truth[:, None] + 180) % 360 - 180
    if {"lower", "upper"} <= columns.keys():
        columns["lower"] = columns["estimate"] - (columns["estimate"] - columns["lower"]) % 360
        columns["upper"] = columns["estimate"] + (columns["upper"] - columns["estimate"]) % 360
    return replace(comparison, columns=columns)
