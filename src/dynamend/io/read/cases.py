"""Files that hold several runs: cutting them into ordinary ones, and putting the results together."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Ints
from dynamend.core.intervals import companions
from dynamend.errors import InputError
from dynamend.io.interpret.table import Table
from dynamend.io.names import find, label_of, listed, plain, station_text, with_role, without_index
from dynamend.io.read.layouts import Opened
from dynamend.io.reading import Data, Reading

_SPELLINGS = ("run", "runid")
_IDENTIFIER = r".*(run|case|scenario|experiment|trial|id|no|number|name)"


@dataclass(frozen=True)
class Piece:
    """One run of a file. `where` has its rows or its place along each axis that was cut."""

    source: Opened
    where: dict[Any, int | Ints]


@dataclass(frozen=True)
class Split:
    """A file by run. `name` tells the runs apart, if anything does. `parameters` are constant in each."""

    whole: Data
    name: str | None
    pieces: dict[str, Piece]
    parameters: list[str]

    @classmethod
    def of(cls, source: Opened, wanted: Collection[str] = ()) -> Split:
        """Of a dataset's scalars, those that differ by run or are `wanted` become fields."""
        data, reading = source.data, source.reading
        name = _run_name(data, reading)
        if isinstance(data, pd.DataFrame):
            data = without_index(data)
            rows = _rows_by_label(data[name].to_numpy(), name, data) if name else {"": np.arange(len(data))}
            cut = {label: (data.iloc[own], {"rows": own}) for label, own in rows.items()}
            numbers = data.select_dtypes("number")
            constant = [n for n in numbers if all(part[n].nunique() <= 1 for part, _ in cut.values())]
            parameters = [n for n in constant if data[n].nunique() > 1]
        else:
            cut = _cut(data, name, reading)
            along, parts = data[name].dims if name else (), [part for part, _ in cut.values()]
            parameters = [str(n) for n in data.variables if _is_parameter(n, data, parts, along, wanted)]
            parameters = [n for n in parameters if n != with_role("time", parameters, reading)]
            cut = {label: (_broadcast(part, parameters), where) for label, (part, where) in cut.items()}
        pieces = {
            label: Piece(Opened(_labelled(part, data, label), reading, source.averaged), where)
            for label, (part, where) in cut.items()
        }
        return cls(data, name, pieces, parameters)

    @property
    def identifier(self) -> str | None:
        """The labels' name, unless they are numbers that mean something, as Reynolds numbers do."""
        if self.name not in self.parameters or re.fullmatch(_IDENTIFIER, plain(self.name)):
            return self.name
        labels = np.sort(np.array(list(self.pieces), float))
        return self.name if labels[0] <= 1 and (np.diff(labels) == 1).all() else None

    def share_times(self, reading: Reading) -> bool:
        """False for a table whose runs follow each other, or overlap as forecasts do."""
        if not isinstance(self.whole, pd.DataFrame):
            return True
        table = Table(self.whole, reading, label_of(self.whole))
        if not table.time_columns:
            return True
        times = pd.Series(table.stamps.times)
        ends = np.array(
            sorted(times[p.where["rows"]].agg(["min", "max"]).tolist() for p in self.pieces.values())
        )
        return bool((ends[1:, 0] <= ends[:-1, 1]).any())

    def require_among(self, simulation: Split) -> None:
        if unknown := [label for label in self.pieces if label not in simulation.pieces]:
            raise InputError(
                f"{label_of(self.whole)}: has the run {listed(unknown)}, which "
                f"{label_of(simulation.whole, 'the simulation')} lacks. That has {listed(simulation.pieces)}. "
                "Correct the label, or leave those rows out."
            )

    def without(self, label: str, names: Collection[str]) -> Opened | None:
        """That run, if the file has it, less the labels and the columns with those `names`."""
        if label not in self.pieces:
            return None
        source = self.pieces[label].source
        data: Any = source.data
        table = isinstance(data, pd.DataFrame)
        own = list(data.columns if table else data.variables)
        dropped = {found for name in (self.name, *names) if name and (found := find(name, own))}
        return Opened(data.drop(columns=dropped) if table else data.drop_vars(dropped), source.reading)

    def joined(self, results: Sequence[Any]) -> Data:
        """The whole file from each run's result; or its ensemble's mean, if the results have no members."""
        pieces = list(self.pieces.values())
        if isinstance(self.whole, pd.DataFrame):
            return _joined_tables(self.whole, pieces, results)
        whole, first = self.whole, pieces[0].source
        if first.members and first.members.axis not in results[0].dims:
            whole = Opened(whole, first.reading).mean.data
        if not pieces[0].where:
            return results[0].assign({name: whole.variables[name] for name in self.parameters})
        return _joined_datasets(whole, pieces, results)


def names_runs(source: Opened) -> bool:
    return _run_name(source.data, source.reading) is not None


def _run_name(data: Data, reading: Reading) -> str | None:
    if isinstance(data, pd.DataFrame):
        names = [name for name in (*data.columns, *data.index.names) if isinstance(name, str)]
    else:
        names = [str(name) for name in (*data.dims, *data.variables) if data[name].ndim <= 1]
    spelt = {plain(name): name for name in names}
    if reading.run:
        return spelt.get(plain(reading.run))
    taken = {plain(name) for name in (reading.time, reading.station, reading.x, reading.y, reading.z) if name}
    return next((spelt[word] for word in _SPELLINGS if word in spelt and word not in taken), None)


def _rows_by_label(labels: Any, name: str, data: Data) -> dict[str, Ints]:
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    texts = [station_text(label) for label in distinct.tolist()]
    if "" in texts:
        raise InputError(f"{label_of(data)}: {name} is empty in some rows. Give each row its run.")
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(texts, parts, strict=False))


def _cut(data: Any, name: str | None, reading: Reading) -> dict[str, tuple[Any, dict[Any, Any]]]:
    """Along an axis of runs, or along rows or sites that each name theirs. Times that pad a run are left out."""
    if not (name and data[name].ndim):
        return {station_text(data[name].item()) if name else "": (data, {})}
    (dim,) = data[name].dims
    found, time = {}, with_role("time", map(str, data.variables), reading)
    for label, own in _rows_by_label(data[name].to_numpy(), name, data).items():
        where = {dim: int(own[0]) if data[name].to_index().is_unique else own}
        if (
            time
            and (clock := data[time].isel(where, missing_dims="ignore")).ndim == 1
            and dim not in clock.dims
        ):
            where |= {clock.dims[0]: np.flatnonzero(clock.notnull())} if clock.isnull().any() else {}
        found[label] = data.isel(where), where
    return found


def _is_parameter(
    name: Any, whole: Any, parts: list[Any], along: tuple[Any, ...], wanted: Collection[str]
) -> bool:
    variable = whole.variables[name]
    if variable.dtype.kind not in "iuf" or not variable.ndim:
        return variable.dtype.kind in "iuf" and name in wanted
    return variable.dims == along and all(len(np.unique(part[name])) == 1 for part in parts)


def _broadcast(part: Any, parameters: list[str]) -> Any:
    """Scalars as fields on the axes of the largest variable."""
    scalars = {name: part.variables[name] for name in parameters if not part.variables[name].ndim}
    sizes = max((each.variable for each in part.data_vars.values()), key=lambda each: each.size).sizes
    fields = {name: each.set_dims(dict(sizes)) for name, each in scalars.items()}
    return part.drop_vars(fields).assign(fields)


def _labelled(part: Any, whole: Data, label: str) -> Any:
    """So that messages name the run."""
    part, text = part.copy(deep=False), label_of(whole, "the data") + f", run {label}" * bool(label)
    if isinstance(part, pd.DataFrame):
        part = part.reset_index(drop=True)
        part.attrs = whole.attrs | {"source": text}
    else:
        part.encoding = part.encoding | {"source": text}
    return part


def _joined_tables(whole: pd.DataFrame, pieces: Sequence[Piece], results: Sequence[Any]) -> pd.DataFrame:
    table = pd.concat(results, ignore_index=True)
    if len(table) == len(whole):
        rows = np.concatenate([piece.where["rows"] for piece in pieces])
        table = table.iloc[np.argsort(rows)].set_axis(whole.index)
    table.attrs = results[0].attrs
    return table


def _joined_datasets(whole: Any, pieces: Sequence[Piece], results: Sequence[Any]) -> Any:
    first, added = results[0], {}
    names = list(map(str, first.data_vars))
    for base in (name for name in names if f"{name}_lower" in names and f"{name}_upper" in names):
        for name in (base, *companions(base, names)):
            parts = [result.variables[name] for result in results]
            order = whole[base].dims if base in whole else ()
            added[name] = _placed(whole.sizes, pieces, parts).transpose(..., *order, missing_dims="ignore")
            added[name].attrs, added[name].encoding = parts[0].attrs, parts[0].encoding
    joined = whole.assign(added).assign_attrs(first.attrs)
    joined.encoding = {}
    return joined


def _placed(sizes: Mapping[Any, int], pieces: Sequence[Piece], parts: Sequence[Any]) -> Any:
    """One variable from each run's. Along a plain axis of runs, Dask arrays stay so."""
    import xarray as xr

    first, axes = parts[0], [dim for dim, at in pieces[0].where.items() if isinstance(at, int)]
    if axes and all(len(piece.where) == 1 for piece in pieces):
        return xr.Variable.concat(parts, axes[0])
    dims = (*axes, *first.dims)
    full = xr.Variable(dims, np.full([sizes[dim] for dim in dims], np.nan, first.dtype))
    for piece, part in zip(pieces, parts, strict=True):
        full[{dim: at for dim, at in piece.where.items() if dim in dims}] = part
    return full
