"""Ensembles: a dimension or a column that tells members apart."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.intervals import companions
from dynamend.io.interpret.leads import Running
from dynamend.io.interpret.quantities import turn_of
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.names import find, label_of, plain, split_units, without_index
from dynamend.io.reading import Data, Reading

# From the raw members, along a last axis, and the corrected mean with its interval's ends, to corrected members.
type Dress = Callable[[Floats, Floats, Floats, Floats], Floats]

ENDS = ("", "_lower", "_upper")
_SPELLINGS = "member realization realisation ensemblemember ensmember memberid ensemble ens number"


class Members(ABC):
    """`mean` and each `member` are laid out alike, as one simulation. `axis` names the members' `labels`."""

    axis: str
    labels: Any
    mean: Any

    @abstractmethod
    def member(self, number: int) -> Data: ...

    @abstractmethod
    def corrected(self, mean: Any, dress: Mapping[str, Dress], running: Mapping[str, Running]) -> Data:
        """The ensemble with the members of each variable in `dress` set around the corrected `mean`.

        Those that are `running` totals are dressed step by step, so that none falls.
        """

    @abstractmethod
    def joined(self, results: Sequence[Any], names: Sequence[str]) -> Data:
        """The ensemble from each member's result, in which the variables with those `names` are corrected."""

    def each(self) -> list[Data]:
        return [self.member(number) for number in range(len(self.labels))]


def member_name(names: Any) -> Any:
    spelt = {plain(name): name for name in names}
    return next((spelt[word] for word in _SPELLINGS.split() if word in spelt), None)


def members_of(data: Data, reading: Reading) -> Members | None:
    """None unless there are two members or more."""
    taken = {plain(name) for name in (reading.time, reading.station, reading.x, reading.y, reading.z) if name}
    if isinstance(data, pd.DataFrame):
        axis = member_name(name for name in (*data.columns, *data.index.names) if plain(name) not in taken)
        return None if axis is None else _TableMembers.of(without_index(data), axis, reading)
    dims = [dim for dim, size in data.sizes.items() if size > 1 and plain(dim) not in taken]
    stated = [d for d in dims if d in data.variables and data[d].attrs.get("standard_name") == "realization"]
    if (axis := stated[0] if stated else member_name(dims)) is None:
        return None
    from dynamend.io.interpret.gridded_members import GriddedMembers

    return GriddedMembers(data, str(axis), reading)


def columns_of(name: str, headings: Any) -> list[Any]:
    """A corrected variable's own heading, and then its companions'."""
    own = str(find(name, headings))
    return [own, *companions(own if f"{own}_std" in headings else split_units(own)[0], headings)]


def departures(members: Floats, circular: bool) -> tuple[Floats, Floats]:
    """The mean over the last axis, without missing members, and each member less that mean."""
    first = np.fmin.reduce(members, axis=-1, keepdims=True)  # so that equal members have just that mean
    away = (members - first + 180) % 360 - 180 if circular else members - first
    known = np.isfinite(away)
    shift = away.sum(axis=-1, where=known, keepdims=True) / known.sum(axis=-1, keepdims=True).clip(1)
    mean = (first + shift)[..., 0]
    return mean % 360 if circular else mean, away - shift


def mean_of(members: Floats, turn: float) -> Floats:
    """Over the last axis; the short way round for a direction with such a `turn`."""
    scale = 360 / turn if turn else 1
    return departures(scale * members, bool(turn))[0] / scale


class _TableMembers(Members):
    """Each row has a `group`, its time and place, and a member's `number`."""

    def __init__(self, table: pd.DataFrame, axis: str, layout: TableLayout, group: Ints) -> None:
        self.table, self.axis, self.group = table, axis, group
        self.number, self.labels = pd.factorize(table[axis], sort=True, use_na_sentinel=False)
        self._shared = table.drop(columns=axis).iloc[np.unique(group, return_index=True)[1]]
        self._values, means = {}, {}
        for name in layout.variables:
            if (heading := layout.headings.get(name, name)) in table.columns:
                values = np.full((group.max() + 1, len(self.labels)), np.nan)
                values[group, self.number] = layout.values(name)
                self._values[heading] = values
                turn = turn_of(name, layout.attrs(name), layout.units(name), layout.reading, values.copy)
                means[heading] = mean_of(values, turn)
        self.mean = self._with(means)

    @classmethod
    def of(cls, table: pd.DataFrame, axis: str, reading: Reading) -> _TableMembers | None:
        if table[axis].nunique() < 2:
            return None
        layout = TableLayout(
            table.drop(columns=axis), reading, label_of(table), calendar=reading.calendar or "standard"
        )
        points = layout.points[0]
        keys = pd.DataFrame({"time": points.times, "place": points.place, "member": table[axis].to_numpy()})
        # Forecast archives repeat a time and place within a member.
        keys["repeat"] = keys.groupby(list(keys), dropna=False).cumcount()
        group = keys.groupby(["time", "place", "repeat"], dropna=False, sort=False).ngroup().to_numpy()
        whole = (group.max() + 1) * table[axis].nunique()
        return cls(table, axis, layout, group) if whole < 2 * len(table) else None

    def _with(self, columns: Mapping[str, Floats]) -> pd.DataFrame:
        table = self._shared.reset_index(drop=True)
        for heading, values in columns.items():
            table[heading] = values
        return table

    def member(self, number: int) -> Data:
        return self._with({heading: values[:, number] for heading, values in self._values.items()})

    def corrected(self, mean: Any, dress: Mapping[str, Dress], running: Mapping[str, Running]) -> Data:
        result = self.table.copy()
        for name, members in dress.items():
            own, *ends = (find(name + end, mean.columns) for end in ENDS)
            given = [self._values[str(own)], *(mean[key].to_numpy() for key in (own, *ends))]
            total = running.get(name)
            found = total.totals(members(*map(total.steps, given))) if total else members(*given)
            result[own] = found[self.group, self.number]
            for heading in columns_of(name, mean.columns)[1:]:
                result[heading] = mean[heading].to_numpy()[self.group]
        result.attrs = mean.attrs
        return result

    def joined(self, results: Sequence[Any], names: Sequence[str]) -> Data:
        result = self.table.copy()
        for heading in (each for name in names for each in columns_of(name, results[0].columns)):
            result[heading] = np.array([each[heading] for each in results])[self.number, self.group]
        result.attrs = results[0].attrs
        return result
