"""Telling when tables with the same rows hold running totals, which cannot be compared as they stand."""

from collections.abc import Mapping

import pandas as pd

from dynamend.arrays import Ints
from dynamend.io.interpret.accumulation import by_values, steps_of_rows
from dynamend.io.interpret.quantities import description_of
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.timing import Stated, stated_of
from dynamend.io.names import find


def needs_steps(tables: Mapping[str, TableLayout], names: Mapping[str, str]) -> bool:
    """Whether a variable, which has those `names` by role, must first be read as each step's amount."""
    stated = {role: _stated(table, role, [names[role], names["estimate"]]) for role, table in tables.items()}
    statistics = {each.statistic for each in stated.values()}
    truth, name = tables["truth"], names["truth"]
    if not (truth.timed and statistics & {"sum", "accumulated"}):
        return False
    points = truth.points[0]
    if pd.MultiIndex.from_arrays(
        [points.times, points.place]
    ).has_duplicates:  # only one run at a time can tell
        return all(run_numbers(table) is not None for table in tables.values())
    if len(points) < 2 * len(points.places):  # a track has no series
        return False
    running = {
        bool(by_values(table.field(names[role], static=False), stated[role], f"{table.label}: {names[role]}"))
        for role, table in tables.items()
    }
    values = truth.values(name, observed=True)
    return len(running) > 1 or bool(steps_of_rows(points, values, stated["truth"], f"{truth.label}: {name}"))


def run_numbers(table: TableLayout) -> Ints | None:
    """For each row, if the table has several runs."""
    name = find(table.reading.run or "run", table.table.columns)
    return pd.factorize(table.table[name])[0] if name and table.table[name].nunique() > 1 else None


def _stated(table: TableLayout, role: str, names: list[str]) -> Stated:
    side, attrs = "obs" if role == "truth" else "sim", table.attrs(names[0])
    units = table.units_of(names[0], side, names[1:])
    return stated_of(names, side, attrs, units, description_of(names[0], attrs), table.reading)
