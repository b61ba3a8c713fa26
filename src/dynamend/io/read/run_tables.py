"""Trajectories in any container, seen as one long table with the rows of each run in order of time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Scale
from dynamend.core.trajectories import longest_filled_gap
from dynamend.errors import InputError
from dynamend.io.interpret.placing import axis_factor
from dynamend.io.interpret.table import Table
from dynamend.io.interpret.units import bracketed_units, scale_between
from dynamend.io.names import find, listed, option_for, plain, require, station_text, with_role
from dynamend.io.reading import Reading

_RUN_SPELLINGS = (
    "run",
    "runid",
    "trajectory",
    "traj",
    "trial",
    "experiment",
    "episode",
    "member",
    "realization",
)
_SHORTEST_STACKED_RUN = 5  # rows; shuffled rows ascend for two on average


@dataclass(frozen=True)
class RunTable:
    """`times` is None without a time column, and seconds since 1970 if there is a `calendar`."""

    columns: Table
    time_names: list[str]
    run_name: str | None
    times: Floats | None
    calendar: str | None

    @classmethod
    def of(cls, table: pd.DataFrame, label: str, run: str | None, reading: Reading) -> RunTable:
        if (
            table.index.names == [None]
            and table.index.dtype.kind == "f"
            and not find("time", map(str, table))
        ):
            table = table.rename_axis("time")
        columns = Table(table, reading, label)
        if reading.time:
            require(reading.time, columns.names, label, "--time")
        names, stamps = columns.time_columns, columns.stamps
        times = stamps.times if names else None
        return cls(columns, names, run_name(columns.names, run, label), times, stamps.calendar)

    @property
    def table(self) -> pd.DataFrame:
        return self.columns.table

    @property
    def label(self) -> str:
        return self.columns.label

    @property
    def names(self) -> list[str]:
        return [*self.table, *self.columns.parameters]

    def units(self, name: str) -> str | None:
        own = find(name, self.names) or name
        return self.columns.units(own) or option_for(self.columns.reading.units, "", [own])

    @property
    def time_units(self) -> str | None:
        return self.units(self.time_names[0]) if self.time_names and not self.calendar else None

    def scale(self, name: str, units: Mapping[str, str]) -> Scale:
        """From a column to its `units` there, or else to those in the `name` by which it is asked for."""
        own, target = self.units(name), units.get(name) or bracketed_units(name)
        return scale_between(own, target, f"{self.label}: {name}", name) if own and target else Scale()

    def stretch(self, units: str | None) -> float:
        """From its plain times to those `units`."""
        return axis_factor("time", {"time": self.time_units or ""}, {"time": units or ""}, self.label)

    def runs(self) -> dict[str, Ints]:
        """Each run's row numbers in order of time, keyed by what messages call it."""
        order = np.arange(len(self.table)) if self.times is None else np.argsort(self.times, kind="stable")
        if self.run_name is None:
            self._refuse_stacked_runs()
            return {self.label: order}
        codes, names = pd.factorize(self.table[self.run_name], use_na_sentinel=False)
        order = order[np.argsort(codes[order], kind="stable")]
        parts = np.split(order, np.cumsum(np.bincount(codes))[:-1])
        return {
            f"{self.label}, run {station_text(name)}": rows for name, rows in zip(names, parts, strict=True)
        }

    def _refuse_stacked_runs(self) -> None:
        """Long stretches of rows that overlap in time would be shuffled into each other by sorting."""
        if self.times is None or not (restarts := np.diff(self.times) < 0).any():
            return
        stretch = np.r_[0, np.cumsum(restarts)]
        # Rows given twice, and sensors listed one after the other, do belong to one run.
        rows = np.unique(self.times, return_index=True)[1]
        filled = self.table.notna().to_numpy()[rows]
        switches = ((np.diff(stretch[rows]) != 0) & (filled[1:] == filled[:-1]).all(axis=1)).sum()
        if len(stretch) >= _SHORTEST_STACKED_RUN * (stretch[-1] + 1) and switches > 4 * (stretch[-1] + 1):
            raise InputError(
                f"{self.label}: time starts again in data row {restarts.argmax() + 2}. If there are several runs,"
                " name the column that tells them apart with --run. If there is one, sort it by time."
            )

    def clock(self, rows: Ints, dt: float | None, epoch: float | None, units: str | None) -> Floats:
        if self.times is None:
            return np.arange(len(rows)) * (dt or np.nan)
        # Seconds since 1970 are exact only to a microsecond.
        return (
            self.stretch(units) * self.times[rows] if epoch is None else np.round(self.times[rows] - epoch, 6)
        )

    def numbers(self, names: Sequence[str], option: str, units: Mapping[str, str]) -> Floats:
        """(row, name) in those `units`, with NaN for what is missing."""
        values, known = np.empty((len(self.table), len(names))), self.names
        for number, wanted in enumerate(names):
            values[:, number] = self.scale(wanted, units)(
                self.columns.values(require(wanted, known, self.label, option))
            )
        return values


def run_name(names: Iterable[str], given: str | None, label: str) -> str | None:
    names = list(names)
    if given:
        return require(given, names, label, "--run")
    spelt = {plain(name): name for name in names}
    return next((spelt[word] for word in _RUN_SPELLINGS if word in spelt), None)


def repeated_time(label: str, time: float) -> InputError:
    return InputError(
        f"{label}: two different rows have time {time:.12g}. If there are several runs, name the column that"
        " tells them apart with --run."
    )


def is_constant(values: Floats) -> bool:
    known = values[np.isfinite(values)]
    return bool((known == known[:1]).all())


def filled_inputs(times: Floats, inputs: Floats, constant: Sequence[bool]) -> Floats:
    """Short gaps bridged by straight lines; a constant is needed only once."""
    inputs = inputs.copy()
    for column, is_fixed in zip(inputs.T, constant, strict=True):
        known, gaps = np.flatnonzero(np.isfinite(column)), np.flatnonzero(np.isnan(column))
        if len(known) and len(gaps):
            widths = np.r_[np.inf, np.diff(known), np.inf][np.searchsorted(known, gaps)]
            gaps = gaps if is_fixed else gaps[widths <= longest_filled_gap(np.diff(known))]
            column[gaps] = np.interp(times[gaps], times[known], column[known])
    return inputs


def array_table(array: Any, label: str) -> pd.DataFrame:
    """From (time,), (time, column) or (run, time, column). Columns are named x0, x1 and so on."""
    values = np.asarray(array)
    if values.dtype.kind not in "iufb" or not 1 <= values.ndim <= 3 or not values.size:
        raise InputError(f"{label}: is not an array of numbers shaped (time, column) or (run, time, column).")
    values = values.astype(float).reshape((1, -1, 1) if values.ndim == 1 else (-1, *values.shape[-2:]))
    table = pd.DataFrame(np.concatenate(values), columns=[f"x{number}" for number in range(values.shape[2])])
    return table.assign(run=np.repeat(np.arange(len(values)), values.shape[1]))


def with_named_variables(data: Any, run: str | None, reading: Reading) -> Any:
    """A dataset whose variables are single series: a dimension that lists names becomes variables."""
    along = series_dims(data, run, reading)
    for name, array in list(data.data_vars.items()):
        extra = [dim for dim in array.dims if dim not in along]
        if len(extra) == 1 and array[extra[0]].dtype.kind in "OUT":
            data = data.drop_vars([name, extra[0]]).assign(array.to_dataset(dim=extra[0]))
    return data


def series_dims(data: Any, run: str | None, reading: Reading) -> list[str]:
    """The dimensions of the runs, if any, and of time."""
    names = [str(name) for name in (*data.dims, *data.variables)]
    roles = run_name(names, run, "the dataset"), with_role("time", names, reading)
    dims = list(dict.fromkeys(dim for name in roles if name for dim in data[name].dims))
    return dims or list(data.dims)[:1]


def dataset_table(data: Any, label: str, run: str | None, reading: Reading) -> pd.DataFrame:
    """The rows follow `series_dims` in C order."""
    along = series_dims(data, run, reading)
    others = [name for name, v in data.data_vars.items() if not set(v.squeeze().dims) <= set(along)]
    if len(others) == len(data.data_vars):
        raise InputError(
            f"{label}: no variable is a series along {listed(along)}. Name the dimensions with --time and"
            " --run."
        )
    data = data.squeeze(
        [dim for dim, size in data.sizes.items() if size == 1 and dim not in along], drop=True
    )
    table = data.drop_dims(set(data.dims) - set(along)).to_dataframe(along).reset_index()
    table.attrs["variables"] = {str(name): dict(variable.attrs) for name, variable in data.variables.items()}
    table.attrs["coordinates"] = [str(name) for name in (*data.coords, *data.dims)]
    return table
