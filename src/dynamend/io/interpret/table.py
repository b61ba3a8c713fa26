"""A table's columns as numbers with their units, and its rows' times. Both jobs read tables through this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Floats
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.interpret import missing, quality
from dynamend.io.interpret.dates import row_stamps
from dynamend.io.interpret.time_columns import bounds_columns, time_columns
from dynamend.io.interpret.timing import Stamps
from dynamend.io.interpret.units import bracketed_units, scale_between, trailing_units
from dynamend.io.names import find, listed, plain, station_text, without_index
from dynamend.io.reading import Reading

_PARAMETER = (
    "parameter",
    "parametername",
    "param",
    "variable",
    "variablename",
    "quantity",
    "element",
    "determinand",
    "datatype",
    "parametercd",
    "pollutant",
    "characteristicname",
)
_VALUE, _UNIT = ("value", "result", "reading", "val", "resultmeasurevalue"), ("unit", "units", "uom")
_TRACE = ("t", "tr", "trace")
_LIMIT = r"^[<>≤≥]=? ?"


class Table:
    """`wanted` are names known to be variables. A `parameter` column gives a variable for each of its words."""

    def __init__(
        self,
        table: pd.DataFrame,
        reading: Reading,
        label: str,
        wanted: Sequence[str] = (),
        calendar: str = "standard",
    ) -> None:
        self.label, self.reading, self._calendar, self._attrs = label, reading, calendar, dict(table.attrs)
        self.table = without_index(table).rename(columns=str).reset_index(drop=True)
        self.table.attrs = {}  # pandas copies them with every column
        if self.table.empty:
            raise InputError(f"{label}: has no rows. Check that it is the right file.")
        if self.table.columns.has_duplicates:
            twice = self.table.columns[self.table.columns.duplicated()][0]
            raise InputError(f"{label}: has two columns named {twice!r}. Rename or remove one.")
        self.names = list(self.table.columns)
        stated = {name: units for name in self.table.columns if (units := bracketed_units(name))}
        self._attrs["units"] = stated | self._attrs.get("units", {})
        self._find_roles(wanted)

    def _find_roles(self, wanted: Sequence[str]) -> None:
        self.time_columns = time_columns(self.table.drop(columns=list(wanted), errors="ignore"), self.reading)
        spelt = {plain(name): name for name in self.table.columns}
        self._parameter, self.value_column, self._unit = (
            next((spelt[word] for word in words if word in spelt), None)
            for words in (_PARAMETER, _VALUE, _UNIT)
        )

    @cached_property
    def parameters(self) -> dict[str, Bools]:
        """The rows of each quantity in the column of values, unless --keep chooses among them."""
        if not (self._parameter and self.value_column) or find(self._parameter, self.reading.keep):
            return {}
        codes, words = pd.factorize(self.table[self._parameter])
        names = {station_text(word): k for k, word in enumerate(words)} if len(words) <= 1000 else {}
        return {name: codes == k for name, k in names.items() if name not in self.table.columns}

    @cached_property
    def flags(self) -> dict[str, list[str]]:
        described = self._attrs.get("variables", {})
        return quality.flags_by_variable(
            {name: described.get(name, {}) for name in self.table.columns}, self.reading
        )

    def holds_numbers(self, name: str) -> bool:
        """Mostly, so that a bad cell is reported and drops no variable. Flags and the like hold none."""
        if name in self.parameters:
            return True
        if name in self._describing or (name == self.value_column and len(self.parameters) > 1):
            return False
        if (column := self.table[name]).dtype.kind != "O":
            return column.dtype.kind in "iufb"
        cells = column.dropna().head(200).astype("str").str.strip().str.replace(_LIMIT, "", regex=True)
        return bool(
            pd.to_numeric(cells[~cells.str.lower().isin(_TRACE)], errors="coerce").notna().mean() > 0.5
        )

    @cached_property
    def _describing(self) -> set[str | None]:
        own = (flag for name, flags in self.flags.items() if name for flag in flags)
        spans = (attrs.get("span") for attrs in self._attrs.get("variables", {}).values())
        return {*own, *spans, self._parameter if self.parameters else None}

    def attrs(self, name: str) -> Mapping[Any, Any]:
        column = self._column(name)
        units = self._attrs["units"].get(column) or bracketed_units(name) or trailing_units(name)
        if self._unit and column == self.value_column:
            units = next(iter(self._row_units(name).dropna()), units)
        described = self._attrs.get("variables", {}).get(column, {})
        return described | (
            {"units": units} if units and (column in self._attrs["units"] or "units" not in described) else {}
        )

    def units(self, name: str) -> str | None:
        return str(self.attrs(name).get("units", "")).strip() or None

    def values(self, name: str, observed: bool = False) -> Floats:
        """One for each row, with NaN for what is missing, flagged as bad, or of another parameter.

        A bare `flag` beside values that are not `observed` may as well be a switch.
        """
        if name == self.value_column and len(self.parameters) > 1:
            raise InputError(
                f"{self.label}: {name} holds several quantities, which the column {self._parameter} tells apart. "
                f"Give one of those in its place: {listed(self.parameters)}."
            )
        source, what = self._column(name), f"{self.label}: {name}"
        column, unused = self.table[source], ~self.parameters.get(name, np.True_)
        present = column.notna().to_numpy() & ~unused
        for owner in (source, ""):
            for flag in self.flags.get(owner, []) if source not in self.flags.get("", []) else []:
                flags, attrs = self.table[flag].to_numpy()[present], self.attrs(flag)
                unused = np.broadcast_to(unused, present.shape).copy()
                unused[present] |= quality.rejected(
                    flags, flag, attrs, self.reading, self.label, bool(owner) or observed
                )
        values = numbers(
            column.mask(unused) if unused.any() else column, self.reading, self.label, self.attrs(name)
        )
        missing.refuse_codes(values, self.reading, what)
        if self._unit and source == self.value_column:
            own = self._row_units(name)
            for units in own.dropna().unique()[1:]:
                rows = (own == units).to_numpy()
                values[rows] = scale_between(units, str(self.units(name)), what, name)(values[rows])
        return values

    def with_rows(self, table: pd.DataFrame) -> Table:
        """Another table with these columns' attributes."""
        table = table.copy(deep=False)
        table.attrs = self._attrs
        return Table(table, self.reading, self.label, calendar=self._calendar)

    def is_coordinate(self, name: str) -> bool:
        """Of the dataset that the table was made from."""
        return name in self._attrs.get("coordinates", ())

    def _column(self, name: str) -> str:
        return str(self.value_column) if name in self.parameters else name

    def _row_units(self, name: str) -> pd.Series:
        rows = self.parameters.get(name, np.ones(len(self.table), bool))
        if self._parameter and (key := find(self._parameter, self.reading.keep)):
            rows = ~quality.rejected(
                self.table[self._parameter].to_numpy(), key, {}, self.reading, self.label, False
            )
        return self.table[self._unit].astype("str").where(rows)

    @cached_property
    def stamps(self) -> Stamps:
        """One for each row. Without a time column they are all 0."""
        if not self.time_columns:
            return Stamps(np.zeros(len(self.table)), None)
        stamps = self._stamps_of(self.time_columns)
        if edges := bounds_columns(self.table):
            start, end = (self._stamps_of([name]).times for name in edges)
            # They may as well be those of a station's whole record.
            if (
                (start <= stamps.times).all()
                and (stamps.times <= end).all()
                and len(np.unique(start)) >= len(stamps.distinct)
            ):
                return replace(stamps, bounds=(start - stamps.times, end - stamps.times))
        return stamps

    def _stamps_of(self, columns: list[str]) -> Stamps:
        given = self.table, columns, self.reading, self.label
        try:
            return row_stamps(*given, calendars.calendar_named(self._calendar), self._attrs["units"])
        except InputError:
            if not self.reading.calendar:
                raise
        # Points and forcing may have days that only the simulation's calendar has.
        return row_stamps(*given, calendars.calendar_named(self.reading.calendar), self._attrs["units"])


def numbers(column: pd.Series, reading: Reading, label: str, attrs: Mapping[Any, Any] = {}) -> Floats:
    """A column as float64. A cell that is no number is an error, not a silent gap.

    "<0.1" is half that limit and ">50" the limit. A trace is half the least amount that was measured.
    """
    if column.dtype.kind in "iufb":
        plain_numbers = (
            column.to_numpy()
            if isinstance(column.dtype, np.dtype)
            else column.to_numpy(float, na_value=np.nan)
        )
        return missing.blanked(plain_numbers, reading, attrs)
    codes, cells = pd.factorize(column)
    text = pd.Series(cells).astype("str").str.strip()
    text = text.mask(text.isin(["", *map(str, reading.missing)]) | (text.str.lower() == "nan"))
    trace, below = text.str.lower().isin(_TRACE).to_numpy(), text.str.startswith(("<", "≤")).to_numpy(bool)
    text = text.str.replace(_LIMIT, "", regex=True).mask(trace)
    if (bad := (text.notna() & pd.to_numeric(text, errors="coerce").isna()).to_numpy()).any():
        cell = str(cells[bad.argmax()]).strip()
        raise InputError(
            f"{label}: column {column.name!r} holds {cell!r} (data row {np.argmax(codes == bad.argmax()) + 1}), "
            f"which is not a number. Mend it, or pass --missing={cell!r} if it means missing."
        )
    values = missing.blanked(text.astype(float).to_numpy(), reading, attrs)
    values[trace] = values[values > 0].min() / 2 if (values > 0).any() else 0
    values[below & (values > 0)] /= 2
    return np.append(values, np.nan)[codes]
