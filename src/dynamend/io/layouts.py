"""Opening any source as a layout."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io.files import open_data
from dynamend.io.layout import Layout
from dynamend.io.members import members_of
from dynamend.io.names import label_of, listed
from dynamend.io.positions import middle_longitude
from dynamend.io.reading import Reading, Source
from dynamend.io.table_layout import TableLayout

_AVERAGED = ("the simulation", "the observations", "the forcing")


def layout_of(
    source: Source, reading: Reading, role: str, wanted: Sequence[str] = (), beside: Sites | None = None
) -> Layout:
    """`role` is what messages call an object. `beside` are the simulation's sites, for the other sources.

    An ensemble is read as its mean.
    """
    if role == "the observations" and reading.time_zone:
        reading = replace(reading, time_zone=reading.time_zone.removeprefix("obs:"))
    data = open_data(source, reading)
    label, stations = label_of(data, role), stations_of(reading)
    if role in _AVERAGED and (members := members_of(data, reading)):
        data = members.mean
    if not isinstance(data, pd.DataFrame):
        from dynamend.io import rows, staggered, ugrid
        from dynamend.io.dataset_layout import DatasetLayout

        if not rows.is_list_of_rows(data, reading):
            middle = middle_longitude(beside) if beside else None
            data = staggered.with_true_currents(ugrid.with_mesh_positions(data))
            return DatasetLayout(data, reading, label, wanted, stations, middle)
        data = rows.to_table(data, reading)
    if data.empty:
        raise InputError(f"{label}: has no rows. Check that it is the right file.")
    calendar = (beside is None and reading.calendar) or "standard"
    return TableLayout(data, reading, label, wanted, stations, beside.names if beside else (), calendar)


def stations_of(reading: Reading) -> TableLayout | None:
    if reading.stations is None:
        return None
    data = open_data(reading.stations, reading)
    label = label_of(data, "the stations")
    table = data if isinstance(data, pd.DataFrame) else data.to_dataframe().reset_index()
    layout = TableLayout(table, reading, label)
    if "station" not in layout.roles:
        raise InputError(f"{label}: has no station column. Give --station one of: {listed(table.columns)}.")
    return layout
