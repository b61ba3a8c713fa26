"""Opening a file to be scored, with one plain name for each estimate and for the columns that describe it."""

import re
from typing import Any

import pandas as pd

from dynamend.io.interpret.units import bracketed_units
from dynamend.io.names import label_of, split_units
from dynamend.io.read.files import open_data
from dynamend.io.reading import Data, Reading, Source

_SUFFIXED = re.compile(r"(.+[\])])(_[\w.-]+)")  # as in p (m)_std


def open_result(source: Source, reading: Reading) -> Data:
    """A table that was saved as a dataset is a table again."""
    data = open_data(source, reading)
    if not isinstance(data, pd.DataFrame):
        if set(data.dims) != {"row"}:
            return data
        data = _saved_table(data, reading)
    return data.rename(columns=lambda heading: _plain_heading(heading, data.columns))


def _saved_table(data: Any, reading: Reading) -> pd.DataFrame:
    """A heading such as p (m)_std is no variable's name, and was kept as its long name."""
    from dynamend.io.interpret.rows import to_table

    headings = {name: str(each.attrs.get("long_name")) for name, each in data.data_vars.items()}
    names = {name: _plain_heading(own, [*headings.values()]) for name, own in headings.items()}
    table = to_table(data.rename({n: new for n, new in names.items() if new != headings[n]}), reading)
    table.attrs["source"] = label_of(data, "")
    return table


def _plain_heading(heading: Any, headings: Any) -> Any:
    """p_std for the p (m)_std of a forecast."""
    found = _SUFFIXED.fullmatch(str(heading))
    if not (found and found[1] in headings and bracketed_units(found[1])):
        return heading
    name = split_units(found[1])[0]
    alone = sum(split_units(other)[0] == name for other in headings) == 1
    return name + found[2] if alone and name + found[2] not in headings else heading


def without_namesakes(table: Data) -> Data:
    """`--at` leaves the points' own level (cm) beside its estimate, level, whose units are in level_units."""
    if not isinstance(table, pd.DataFrame):
        return table
    for name in [name for name in table if f"{name}_lower" in table]:
        own = [other for other in table if bracketed_units(str(other)) and split_units(other)[0] == name]
        table = table.drop(columns=own)
        if (column := f"{name}_units") in table:
            units = table.attrs.get("units", {}) | {name: str(table[column].iloc[0])}
            table = table.drop(columns=column)
            table.attrs["units"] = units
    return table
