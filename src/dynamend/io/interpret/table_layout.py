"""Long and wide tables as values at (time, site)."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.formats.headers import are_measurements
from dynamend.io.interpret import positions
from dynamend.io.interpret.cells import Cells, on_one_clock
from dynamend.io.interpret.layout import Axis, Layout, Measured
from dynamend.io.interpret.table import Table, numbers
from dynamend.io.interpret.timing import Stamps
from dynamend.io.interpret.units import bracketed_units
from dynamend.io.names import (
    DATE_PARTS,
    SPELLINGS,
    find,
    listed,
    plain,
    respelled,
    split_units,
    station_text,
    with_role,
)
from dynamend.io.reading import Reading

MOST_CELLS_PER_ROW = 2000
_NOT_VARIABLES = {
    *DATE_PARTS,
    "date",
    "datetime",
    "timestamp",
    "run",
    "index",
    "row",
    "",
}


class TableLayout(Table, Layout):
    """`wanted` are names known to be variables; `stations` lists positions; `known` are station names."""

    def __init__(
        self,
        table: pd.DataFrame,
        reading: Reading,
        label: str,
        wanted: Sequence[str] = (),
        stations: TableLayout | None = None,
        known: Collection[str] = (),
        calendar: str = "standard",
    ) -> None:
        super().__init__(table, reading, label, wanted, calendar)
        self._stations, self.headings = stations, self._without_units()
        wanted = [short for short, full in self.headings.items() if full in wanted] + list(wanted)
        self._find_roles(wanted)
        self.timed = bool(self.time_columns)
        self._known = {*known, *(stations.row_names if stations else ())}
        self.wide_columns = self._station_columns()
        if self.wide_columns:
            self._lengthen(wanted[0] if wanted else Path(label).stem)
        free = [name for name in self.table.columns if name not in (*wanted, *self.time_columns)]
        self.roles = {
            role: name for role in ("station", *positions.AXES) if (name := with_role(role, free, reading))
        }
        self._settle_station()
        self._settle_axes()
        self.variables = [
            name for name in (*self.table.columns, *self.parameters) if self._is_variable(name, wanted)
        ]
        if stations:
            self.variables += [name for name in stations.variables if name not in self.table.columns]
        if self.timed:
            self.roles["time"] = " + ".join(self.time_columns)

    def _without_units(self) -> dict[str, str]:
        """Rename "level [m]" to "level" and note its units. Returns the headings by their new names."""
        short = [split_units(name)[0] if bracketed_units(name) else name for name in self.table.columns]
        counts = Counter(short)
        headings = {
            s: name for s, name in zip(short, self.table.columns, strict=True) if s != name and counts[s] == 1
        }
        self._attrs["units"] = {new: self.units(name) for new, name in headings.items()} | self._attrs[
            "units"
        ]
        self.table = self.table.rename(columns={name: new for new, name in headings.items()})
        return headings

    def _station_columns(self) -> list[str]:
        """The stations, if the table has a column for each."""
        others = [name for name in self.table.columns if name not in self.time_columns]
        if not self.timed or any(with_role(role, others, self.reading) for role in ("station", "lon", "x")):
            return []
        named = [name in self._known for name in respelled(others, self._known)]
        if not any(named):
            return []
        return [
            name for name, known in zip(others, named, strict=True) if known or self._is_variable(name, ())
        ]

    def _lengthen(self, name: str) -> None:
        wide, self.nameless = self.table, True
        values = np.concatenate([self.values(column) for column in self.wide_columns])
        rows, stamps = np.tile(np.arange(len(wide)), len(self.wide_columns)), self.stamps
        self.stamps = stamps.take(rows)
        self.table = wide[self.time_columns].iloc[rows].reset_index(drop=True)
        self.table["station"] = np.repeat(self.wide_columns, len(wide))
        self.table[name], self.flags = values, {}
        units = {self.units(column) for column in self.wide_columns}
        if len(units) > 1:
            raise InputError(f"{self.label}: its stations have different units ({listed(units)}). Use one.")
        self._attrs["units"] = self._attrs["units"] | {name: units.pop()}

    def _settle_station(self) -> None:
        """A column that numbers the rows, or holds measurements, names no station."""
        name = self.roles.get("station")
        if (
            name is None
            or not self.timed
            or (self.reading.station and plain(self.reading.station) == plain(name))
        ):
            return
        column = self.table[name]
        numbers_rows = plain(name) == "id" and column.is_unique and self._stations is None and len(column) > 5
        if numbers_rows or are_measurements(list(map(str, column.dropna().head(300)))):
            del self.roles["station"]

    def _settle_axes(self) -> None:
        """Keep one pair of horizontal axes, and a vertical one only if it is a position."""
        roles, reading = self.roles, self.reading
        chosen = (reading.x or reading.y) and roles.keys() & {"x", "y"} and not reading.lon
        for role in ("x", "y") if {"lon", "lat"} <= roles.keys() and not chosen else ("lon", "lat"):
            roles.pop(role, None)
        self.vertical = roles.get("z")
        if not self.vertical or (reading.z and plain(reading.z) == plain(self.vertical)):
            return
        z = pd.to_numeric(self.table[self.vertical], errors="coerce")
        place = [self.table[name] for role, name in roles.items() if role != "z"]
        moment = [self.table[name] for name in self.time_columns] + place
        tells_rows_apart = z.groupby(moment).nunique().max() > 1 if moment else z.nunique() > 1
        fixed = plain(self.vertical) != "depth" and "x" in roles and z.groupby(place).nunique().max() == 1
        if not (tells_rows_apart or (fixed and z.nunique() > 1)):
            del roles["z"]

    def _is_variable(self, name: str, wanted: Sequence[str]) -> bool:
        if name in wanted:
            return True
        if name in (*self.time_columns, *getattr(self, "roles", {}).values()):
            return False
        if name in self.parameters:
            return True
        if plain(name) in SPELLINGS["station"]:
            return are_measurements(list(map(str, self.table[name].dropna().head(300))))
        return not (plain(name) in _NOT_VARIABLES or re.match(r"Unnamed: \d", name)) and self.holds_numbers(
            name
        )

    def values(self, name: str, observed: bool = False) -> Floats:
        if self._stations and name not in self.table.columns and name not in self.parameters:
            return self._from_stations(self._stations.values(name))
        return super().values(name, observed)

    def axes(self, name: str) -> dict[str, Axis]:
        roles = self.roles | ({"z": self.vertical} if self.vertical else {})
        own = {
            role: Axis(roles[role], self.attrs(roles[role]))
            for role in ("time", "x", "y", "z")
            if role in roles
        }
        return (self._stations.axes(name) if self._stations else {}) | own

    @cached_property
    def _named_rows(self) -> tuple[Ints, list[str]]:
        """Each row's index into the sorted station names."""
        if "station" not in self.roles:
            return np.zeros(len(self.table), int), [""]
        codes, distinct = pd.factorize(self.table[self.roles["station"]], use_na_sentinel=False)
        names, index = np.unique([station_text(name) for name in distinct], return_inverse=True)
        return index[codes], names.tolist()

    @property
    def row_names(self) -> list[str]:
        codes, names = self._named_rows
        return [names[code] for code in codes]

    def _from_stations(self, values: Floats) -> Floats:
        assert self._stations
        index = {name: row for row, name in enumerate(self._stations.row_names)}
        codes, names = self._named_rows
        return np.append(values, np.nan)[[index.get(name, -1) for name in respelled(names, index)]][codes]

    def coordinates(self, with_vertical: bool = False) -> dict[str, Floats]:
        """Each row's position. A row that has none takes its station's."""
        roles = self.roles | ({"z": self.vertical} if with_vertical and self.vertical else {})
        # A code such as 99 may well be a real position.
        exact = replace(
            self.reading,
            missing=[c for c in self.reading.missing if not re.fullmatch(r"-?\d{1,2}(\.\d*)?", str(c))],
        )
        found = {
            axis: numbers(self.table[roles[axis]], exact, self.label)
            for axis in positions.AXES
            if axis in roles
        }
        for axis in found.keys() & {"lon", "lat"}:
            found[axis] = (
                np.degrees(found[axis]) if str(self.units(roles[axis])).startswith("rad") else found[axis]
            )
        if "station" not in roles:
            return found
        codes, names = self._named_rows
        if self._stations:
            for axis, values in self._stations.coordinates(with_vertical).items():
                if axis in found or axis == "z" or not roles.keys() & {"lon", "x", "y"}:
                    own = found.get(axis, np.nan)
                    found[axis] = np.where(np.isnan(own), self._from_stations(values), own)
        for values in found.values():
            if (lacking := np.isnan(values) & (np.array(names) != "")[codes]).any():
                spread = pd.Series(values).groupby(codes)
                fixed = spread.transform("min").where(spread.transform("nunique") == 1).to_numpy()
                values[lacking] = fixed[lacking]
        return {axis: found[axis] for axis in positions.AXES if axis in found}

    def _places(self, coordinates: dict[str, Floats], rows: Ints) -> tuple[Ints, Sites]:
        """The distinct (station, position) pairs among `rows`, sorted so that row order does not matter."""
        codes, names = self._named_rows
        place = np.unique(codes[rows], return_inverse=True)[1]
        for values in coordinates.values():
            index, distinct = pd.factorize(values[rows], sort=True, use_na_sentinel=False)
            place = pd.factorize(place * len(distinct) + index, sort=True)[0]
        first = np.zeros(place.max(initial=-1) + 1, int)
        first[place] = rows
        found = np.array([values[first] for values in coordinates.values()]).reshape(
            len(coordinates), len(first)
        )
        named = tuple(names[code] for code in codes[first]) if any(names) else ()
        sites = Sites(tuple(coordinates), np.ascontiguousarray(found.T), names=named)
        return place, positions.check_latitudes(sites, self.label)

    @cached_property
    def points(self) -> tuple[Points, str | None]:
        place, places = self._places(self.coordinates(with_vertical=True), np.arange(len(self.table)))
        return Points(self.stamps.times, place, places), self.stamps.calendar

    def measured(self, name: str, most: float) -> Measured:
        points, values = self.points[0], self.values(name, observed=True)
        self._refuse_mixed_rows(name, np.flatnonzero(np.isfinite(values)))
        stamps, rows = replace(self.stamps, series=points.place), self.parameters.get(name, slice(None))
        places = points.places
        gridded = (
            not (places.names or self.reading.pixels)
            and np.isfinite(places.positions).all()
            and positions.as_grid(points.place, places)[1].shape
        )
        own = Points(points.times[rows], points.place[rows], places)
        return Measured(own, values[rows], stamps.take(rows), slice(None), bool(gridded))

    def _refuse_mixed_rows(self, name: str, rows: Ints) -> None:
        """Rows of one time and place are repeats, unless a column runs through its values in each such group."""
        points = self.points[0]
        group = pd.factorize(points.times[rows])[0] * len(points.places) + points.place[rows]
        if not self.timed or len(pd.unique(group)) > 0.6 * len(rows):
            return
        for other, column in self.table.iloc[rows].items():
            if (
                other in (name, self.value_column)
                or find(str(other), self.reading.keep)
                or not 1 < column.nunique() <= 1440
            ):
                continue
            if column.groupby(group).nunique().median() >= 0.8 * column.nunique():
                raise InputError(
                    f"{self.label}: {name} has several values for one time and place, which {other} tells apart. Join "
                    f"that to the time, name it with --station or --z, or choose rows with --keep {other}=VALUE. If "
                    f"they are repeats, pass --keep {other}=all."
                )

    def frame_stamps(self, name: str) -> Stamps:
        cells = self.cells
        rows = cells.rows[np.searchsorted(cells.frame, np.arange(len(cells.times)))]
        stamps = replace(self.stamps.take(rows), times=cells.times)
        if (length := self.attrs(name).get("span")) in self.table.columns:
            return replace(stamps, bounds=(-self.table[length].to_numpy()[rows], np.zeros(len(rows))))
        return stamps

    @cached_property
    def cells(self) -> Cells:
        times, calendar = self.stamps.times, self.stamps.calendar
        coordinates = self.coordinates()
        if "lon" in coordinates:
            coordinates["lon"] = positions.joined(coordinates["lon"])
        usable = np.isfinite(np.array([times, *coordinates.values()])).all(axis=0)
        codes, names = self._named_rows
        if any(names) and not coordinates:
            usable &= (np.array(names) != "")[codes]
        if not usable.any():
            raise InputError(f"{self.label}: no row has both a time and a position. Check those columns.")
        rows = np.flatnonzero(usable)
        site, sites = positions.as_grid(*self._places(coordinates, rows))
        times, lags = on_one_clock(times[rows], site)
        frames, frame = np.unique(times, return_inverse=True)
        if len(frames) * len(sites) > max(MOST_CELLS_PER_ROW * len(rows), 1e8):
            raise InputError(
                f"{self.label}: its {len(rows):,} rows have {len(frames):,} times and {len(sites):,} "
                "positions, so it is a track, not a simulation on fixed sites. Give the simulation's grid, "
                "or drop the positions."
            )
        return Cells(rows, frame, site, frames, calendar, sites, lags)

    def is_static(self, name: str) -> bool:
        cells = self.cells
        if len(cells.times) == 1:
            return not self.timed
        values = self.values(name)[cells.rows]
        return np.array_equal(
            np.where(np.isnan(values), np.nan, cells.per_site(values)[cells.site]), values, True
        )

    def field(self, name: str, static: bool) -> Field:
        cells = self.cells
        values = self.values(name)[cells.rows]
        self._refuse_conflicts(name, values)
        if static:
            frame = cells.per_site(values)[None]
            return Field(name, cells.sites, None, lambda start, stop: frame.copy(), units=self.units(name))
        return Field(
            name,
            cells.sites,
            cells.times,
            cells.reader(values),
            cells.calendar,
            self.units(name),
            lags=cells.lags,
        )

    def _refuse_conflicts(self, name: str, values: Floats) -> None:
        cells = self.cells
        known = np.flatnonzero(~np.isnan(values))
        repeats = (np.diff(cells.frame[known]) == 0) & (np.diff(cells.site[known]) == 0)
        clashes = np.flatnonzero(repeats & (np.diff(values[known]) != 0))
        if not len(clashes):
            return
        if not self.timed:
            raise InputError(
                f"{self.label}: has no time column. Name it with --time; its columns are "
                f"{listed(self.table)}."
            )
        when = calendars.to_dates(cells.times[cells.frame[known[clashes[0]]]], cells.calendar)
        raise InputError(
            f"{self.label}: {name} has two values for one place at time {when}. Name the column that tells "
            "those rows apart with --station, --x, --y or --z, or keep one row for each time and place."
        )
