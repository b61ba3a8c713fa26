"""Setting an estimate, and perhaps a baseline, beside the truth at the truth's times and places."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.case import Case
from dynamend.core.field import Field, Scale
from dynamend.core.frames import bracket
from dynamend.core.interpolation import interpolation
from dynamend.core.intervals import is_probability
from dynamend.core.matching import NO_VALUE, sample, sample_over
from dynamend.core.observations import Observations
from dynamend.core.support import frame_lengths, in_periods
from dynamend.errors import InputError
from dynamend.evaluation.comparison import Comparison, joined, same_rows
from dynamend.evaluation.sides import Convert, Side
from dynamend.evaluation.totals import needs_steps, run_numbers
from dynamend.io.interpret.quantities import turn_of
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.units import relation
from dynamend.io.names import find, label_of, require
from dynamend.io.read.cases import Split, names_runs
from dynamend.io.read.layouts import Opened, layout_of
from dynamend.io.read.pairing import Variables, asked_pairs
from dynamend.io.read.problem import gather, gather_fields
from dynamend.io.reading import Data, Reading

NO_ESTIMATE = "have no estimate"
NO_BASELINE = "have no baseline"


def compare(
    sides: Mapping[str, Side], truth: Data, variables: Variables, reading: Reading
) -> dict[str, Comparison]:
    """`sides` are the "estimate" and perhaps the "baseline"."""
    asked = asked_pairs(variables)
    if isinstance(estimate := sides["estimate"].data, pd.DataFrame):
        asked, reading = _as_trajectories(estimate, truth, asked, reading)
    given = sides, truth, asked, reading
    found = _row_by_row(*given) or _run_by_run(*given) or _interpolated(*given)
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
    bounded = [name for name in names if f"{name}_lower" in layout.table]
    if run or set(axes) & set(bounded) or not layout.variables:
        asked = asked or dict.fromkeys(bounded or names, "")
    return asked, replace(reading, station=run) if run else reading


def _row_by_row(
    sides: Mapping[str, Side], truth: Data, asked: dict[str, str], reading: Reading
) -> dict[str, Comparison]:
    """Tables with the same rows, as `--at` writes them, need no interpolation and may be tracks."""
    given = [truth, *(side.data for side in sides.values())]
    if not all(isinstance(data, pd.DataFrame) and len(data) == len(truth) for data in given):
        return {}

    def layout(data: Data) -> TableLayout:
        found = layout_of(data, reading, "a table", [*asked, *filter(None, asked.values())])
        assert isinstance(found, TableLayout)
        return found

    def read(data: Data, names: list[str]) -> dict[str, Floats]:
        table = layout(data)
        return {name: table.values(name) for name in names if name in table.variables}

    layouts = {role: layout(side.bare(asked)) for role, side in sides.items()} | {"truth": layout(truth)}
    own, seen = layouts["estimate"], layouts["truth"]
    points, calendar = own.points
    if not all(same_rows(points, each.points[0]) for each in layouts.values()):
        return {}
    found = {}
    for word, other in (asked or {name: "" for name in own.variables if find(name, seen.variables)}).items():
        name = require(word, own.variables, own.label, "--var")
        units, columns, keys = own.units_of(name, "sim"), {}, {}
        for role, table in layouts.items():
            key = require(other or name if table is seen else name, table.variables, table.label, "--var")
            own_units = table.units_of(key, "obs" if table is seen else "sim", [name])
            scale, power = _relation(own_units, units, table.label, f"{name} {key}")
            if power:  # an amount against a rate needs the spans
                return {}
            keys[role] = key
            columns[role] = scale(table.values(key, observed=table is seen))
            columns |= sides[role].columns(role, key, read, scale) if role in sides else {}
        if needs_steps(layouts, keys):
            return {}
        if (runs := run_numbers(own)) is not None:
            columns["run"] = runs
        turn = turn_of(name, own.attrs(name), units, reading, columns["truth"].copy)
        if turn not in (0, 360):
            columns, units = {key: np.degrees(values) for key, values in columns.items()}, "degree"
        found[name] = Comparison(points, columns, calendar, units, bool(turn))
    return found


def _run_by_run(
    sides: Mapping[str, Side], truth: Data, asked: dict[str, str], reading: Reading
) -> dict[str, Comparison]:
    """Each run of the truth meets its own, unless the runs follow each other as one series."""
    both = [Opened(data, reading) for data in (sides["estimate"].data, truth)]
    if not all(map(names_runs, both)) or find("run", [reading.station or ""]):
        return {}
    own, seen = map(Split.of, both)
    if not any(len(each.pieces) > 1 and each.share_times(reading) for each in (own, seen)):
        return {}
    cut, parts = {role: side.by_run(seen, reading) for role, side in sides.items()}, defaultdict(list)
    parameters = [name for name in own.parameters if not find(name, [*asked, *asked.values()])]
    for number, label in enumerate(seen.pieces):
        true = seen.without(label, parameters)
        assert true
        given = {role: runs[label] for role, runs in cut.items()}, true.data, asked, reading
        for name, found in (_row_by_row(*given) or _interpolated(*given)).items():
            columns = found.columns | {"run": np.full(len(found.points), number)}
            parts[name].append(replace(found, columns=columns))
    return {name: joined(each) for name, each in parts.items()}


def _interpolated(
    sides: Mapping[str, Side], truth: Data, asked: dict[str, str], reading: Reading
) -> dict[str, Comparison]:
    problem = gather(sides["estimate"].bare(asked), truth, variables=asked, predictors=[], reading=reading)
    cases = {"estimate": problem}
    if baseline := sides.get("baseline"):
        bare = baseline.bare(problem.pairs)
        cases["baseline"] = gather(bare, truth, variables=problem.pairs, predictors=[], reading=reading)
    found = {}
    for number, (name, observed) in enumerate(problem.observations.items()):
        own, measured = problem.fields[name], np.isfinite(observed.values)
        seen = observed.take(measured)
        columns, notes = {"truth": seen.values}, []
        for role, case in cases.items():
            key, side = list(case.observations)[number], sides[role]
            other, theirs, label = (
                case.fields[key],
                case.observations[key],
                label_of(side.data, f"the {role}"),
            )
            alike = len(theirs.values) == len(measured)
            theirs = theirs.take(measured) if alike else _shared(own, seen, other, label)
            convert = _conversion(other, theirs, own, seen, label)
            columns[role] = convert(_sample(other, theirs))
            read = partial(_read_alike, case, key, theirs, reading)
            columns |= side.columns(role, key, read, convert, distribution=not theirs.spans)
            if theirs.spans and side.distribution_of(key):
                notes.append(
                    f"the {role}'s quantiles and probabilities are of single steps and the truth spans several, "
                    "so they were not scored. Score --samples instead."
                )
        found[name] = Comparison(seen.points, columns, own.calendar, own.units, own.circular, {}, (*notes,))
    return found


def _read_alike(
    case: Case, name: str, at: Observations, reading: Reading, data: Data, wanted: list[str]
) -> dict[str, Floats]:
    """Members or companions of the case's variable `name`, with its spans and statistic."""
    like, statistic = case.fields[name], case.statistics.get(f"sim:{name}")
    alike = {f"sim:{key}": statistic for key in wanted if statistic and not is_probability(key)}
    reading = replace(reading, statistics=alike | dict(reading.statistics))
    fields = gather_fields(data, names=[*case.pairs, *wanted], static=(), reading=reading)
    return {
        key: _sample(replace(fields[key], spans=like.spans, circular=like.circular), at)
        for key in wanted
        if key in fields
    }


def _conversion(other: Field, theirs: Observations, own: Field, seen: Observations, label: str) -> Convert:
    """From the `other` field's units and steps to those of the estimate's `own`."""
    if other is own:
        return Scale()
    scale, power = _relation(other.units, own.units, label, f"{own.description} {other.description}")
    totals = not power and all(each.spans and each.spans.statistic == "sum" for each in (own, other))
    given = frame_lengths(other, theirs) if power < 0 or totals else 1
    wanted = frame_lengths(own, seen) if power > 0 or totals else 1
    return lambda values: scale(values) * (wanted / given)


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
    for side in ("estimate", "baseline"):
        if interval := comparison.interval(side):
            columns[f"{side}_lower"] = columns[side] - (columns[side] - interval[0]) % 360
            columns[f"{side}_upper"] = columns[side] + (interval[1] - columns[side]) % 360
    columns = {key: values for key, values in columns.items() if not re.search("_q|_above_", key)}
    return replace(comparison, columns=columns)
