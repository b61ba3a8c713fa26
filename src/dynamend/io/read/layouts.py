"""Opening any source as a layout."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import pandas as pd

from dynamend.core.field import Field
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io.interpret.archives import Archive, Band, archive_of
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.members import Members, members_of
from dynamend.io.interpret.positions import middle_longitude
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.names import label_of, listed
from dynamend.io.read.files import open_data
from dynamend.io.reading import Data, Reading, Source

_AVERAGED = ("the simulation", "the observations", "the forcing")


class Opened:
    """A source that is read and interpreted once, however many steps of a verb ask for it.

    If it is to be `averaged`, an ensemble stands for its mean. Points are not: each row asks for its own member.
    A `band` of an archive knows the `whole`, and all bands that it was cut into as its `siblings`. It keeps
    the `fields` that they read from it. An ensemble's mean, or a band of that, can give `each_member`.
    """

    def __init__(self, data: Data, reading: Reading, averaged: bool = True) -> None:
        self.data, self.reading, self.averaged = data, reading, averaged
        self.band: Band | None = None
        self.whole: Archive | None = None
        self.siblings: list[tuple[Band, Opened]] = []
        self.fields: dict[str, Field] = {}
        self.layout: Layout | None = None
        self.each_member: Callable[[], list[Opened]] | None = None
        self._bands: dict[tuple[float, float], list[tuple[Band, Opened]]] = {}

    @cached_property
    def members(self) -> Members | None:
        return members_of(self.data, self.reading) if self.averaged else None

    @cached_property
    def mean(self) -> Opened:
        """Of an ensemble; any other source is its own."""
        if not (members := self.members):
            return self
        mean = Opened(members.mean, self.reading)
        mean.each_member = cache(lambda: [Opened(member, self.reading) for member in members.each()])
        return mean

    @cached_property
    def archive(self) -> Archive | None:
        """Also of one forecast alone."""
        return archive_of(self.mean.data, self.reading, single=True)

    def bands(self, banding: tuple[float, float]) -> list[tuple[Band, Opened]]:
        assert self.archive
        if banding not in self._bands:
            self._bands[banding] = found = [
                (b, Opened(b.data, self.reading, self.averaged)) for b in self.archive.bands(*banding)
            ]
            for band, part in found:
                part.band, part.whole, part.siblings = band, self.archive, found
                if each := self.mean.each_member:
                    part.each_member = partial(_in_band, each, banding, band)
        return self._bands[banding]

    def beside(self, banding: tuple[float, float], band: Band) -> Opened:
        """What goes with a band of another archive: all of this, or its band of the same leads."""
        if not self.archive:
            return self
        for own, part in self.bands(banding):
            if own.number == band.number:
                return part
        raise InputError(f"{label_of(self.data)}: lacks some leads of the forecasts. Give the same leads.")


def _in_band(each: Callable[[], list[Opened]], banding: tuple[float, float], band: Band) -> list[Opened]:
    return [member.beside(banding, band) for member in each()]


type Input = Source | Opened


def opened(source: Input, reading: Reading) -> Opened:
    return source if isinstance(source, Opened) else Opened(open_data(source, reading), reading)


def layout_of(
    source: Input, reading: Reading, role: str, wanted: Sequence[str] = (), beside: Sites | None = None
) -> Layout:
    """`role` is what messages call an object. `beside` are the simulation's sites, for the other sources.

    An ensemble is read as its mean.
    """
    source = opened(source, reading)
    label = label_of(source.data, role)
    source = source.mean if role in _AVERAGED else source
    if source.layout is None:
        if role == "the observations" and reading.time_zone:
            reading = replace(reading, time_zone=reading.time_zone.removeprefix("obs:"))
        source.layout = _interpreted(source.data, reading, label, wanted, beside)
    return source.layout


def _interpreted(
    data: Data, reading: Reading, label: str, wanted: Sequence[str], beside: Sites | None
) -> Layout:
    stations = stations_of(reading)
    if not isinstance(data, pd.DataFrame):
        from dynamend.io.interpret import rows, ugrid, vectors
        from dynamend.io.interpret.dataset_layout import DatasetLayout

        known = {*(beside.names if beside else ()), *(stations.row_names if stations else ())}
        if not (rows.is_list_of_rows(data, reading) or rows.is_wide(data, known)):
            middle = middle_longitude(beside) if beside else None
            data = vectors.with_true_vectors(ugrid.with_mesh_positions(data))
            return DatasetLayout(data, reading, label, wanted, stations, middle)
        data = rows.to_table(data, reading)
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
