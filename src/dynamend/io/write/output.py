"""Corrected values, put back into the simulation's own layout."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.intervals import companions
from dynamend.errors import InputError
from dynamend.io.conventions import LISTED, completed, corrected_attrs, variable_name
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.names import find
from dynamend.io.read.layouts import Input, Opened, layout_of, opened
from dynamend.io.reading import DEFAULT, Data, Reading
from dynamend.io.write import samples
from dynamend.io.write.saving import GRIDDED, MESHED, format_of, save_data

# For each corrected variable: (start, stop, {column: values (time, site)}) in its field's order.
type Blocks = Mapping[str, Iterable[tuple[int, int, Mapping[str, Floats]]]]


def corrected_like(simulation: Input, blocks: Blocks, reading: Reading = DEFAULT) -> Data:
    """The simulation with each corrected variable replaced, and its other columns added."""
    simulation = opened(simulation, reading)
    data, layout = simulation.data, layout_of(simulation, reading, "the simulation", list(blocks))
    if not isinstance(layout, TableLayout):
        return _filled(layout, blocks)
    columns = _table_columns(layout, blocks)
    if isinstance(data, pd.DataFrame):
        return with_columns(data, columns)
    from dynamend.io.interpret import rows

    return _described(rows.with_row_values(data, columns, reading), layout, blocks)


def is_lazy(simulation: Opened, names: list[str], reading: Reading = DEFAULT) -> bool:
    """Whether it is a grid or a mesh that Dask holds."""
    if not is_chunked(simulation.data):
        return False
    return not isinstance(layout_of(simulation, reading, "the simulation", names), TableLayout)


def is_chunked(data: Data) -> bool:
    return not isinstance(data, pd.DataFrame) and any(variable.chunks for variable in data.variables.values())


def chunked(data: Data, path: str | os.PathLike[str]) -> Data:
    """The simulation, for a cluster to read and to write to `path`."""
    require_zarr(path)
    if isinstance(data, pd.DataFrame):
        return data
    return data.assign(
        {
            name: v.chunk("auto")
            for name, v in data.data_vars.items()
            if v.dtype.kind in "iuf" and not v.chunks
        }
    )


def require_zarr(path: str | os.PathLike[str]) -> None:
    if format_of(path) != ".zarr":
        raise InputError(
            f"{path}: a cluster's workers can only write Zarr. Give an output that ends in .zarr."
        )


def lazily_corrected(
    simulation: Opened, columns: Mapping[str, Mapping[str, Any]], reading: Reading = DEFAULT
) -> Data:
    """As `corrected_like`, from each variable's columns as Dask arrays (time, site)."""
    layout: Any = layout_of(simulation, reading, "the simulation", list(columns))
    template, arrays = _template(layout, columns)[0], {}
    for name, parts in columns.items():
        own = _own(layout, name)
        for column, values in parts.items():
            variable = template.variables[own + column.removeprefix(name)]
            if accumulation := layout.accumulations.get(own):
                values = accumulation.whole(column, values)
            arrays[own + column.removeprefix(name)] = variable.copy(
                data=layout.whole(own, values).astype(variable.dtype)
            )
    return template.assign(arrays)


def write_corrected(
    simulation: Input,
    blocks: Blocks,
    path: str | os.PathLike[str],
    reading: Reading = DEFAULT,
    draws: int = 0,
) -> None:
    """NetCDF and Zarr are written block by block. Each variable has so many `draws` among its columns."""
    simulation, gridded = opened(simulation, reading), format_of(path) in GRIDDED
    layout = layout_of(simulation, reading, "the simulation", list(blocks))
    if isinstance(layout, TableLayout):
        result = corrected_like(simulation, blocks, reading)
        result = samples.gathered(result, draws)
        if gridded and isinstance(result, pd.DataFrame):
            from dynamend.io.interpret import rows

            result = _described(rows.to_dataset(result, reading), layout, blocks)
        save_data(result, path, reading)
    elif gridded:
        write_regions(simulation, [Region(simulation, blocks, {})], path, draws)
    elif format_of(path) in MESHED:
        from dynamend.io.write.meshed import write_through_netcdf

        write = partial(write_corrected, simulation, blocks, reading=reading, draws=draws)
        write_through_netcdf(write, simulation.data, path, reading)
    else:
        result = samples.gathered(_filled(layout, blocks), draws)
        save_data(as_table(result, [_own(layout, name) for name in blocks]), path, reading)


class Region(NamedTuple):
    """The `blocks` of a `part` of the output, which lies at the `box` in it."""

    part: Opened
    blocks: Blocks
    box: Mapping[str, slice]


def write_regions(whole: Opened, regions: Iterable[Region], path: str | os.PathLike[str], draws: int) -> None:
    """As NetCDF or Zarr, one region after another."""
    from dynamend.io.write import gridded_output

    first = next(regions := iter(regions))
    blocks, columns = _peeked(first.blocks)
    regions = chain(iter([first._replace(blocks=blocks)]), regions)
    del first, blocks  # their work must be freed before the next region's
    layout = layout_of(whole, whole.reading, "the simulation", list(columns))
    plain, pending = template, _ = _template(layout, columns)
    if draws:
        template = samples.gathered_placeholders(plain, draws)
        pending = [name for name in pending if name in template] + [
            f"{_own(layout, n)}_mean" for n in columns
        ]

    def fill(arrays: Mapping[str, Any]) -> None:
        arrays = samples.columns_of(arrays, draws) if draws else arrays
        for part, blocks, box in regions:
            own = {n: _Inside(a, plain[n].dims, box) if box and n in plain else a for n, a in arrays.items()}
            _fill(layout_of(part, part.reading, "the simulation", list(columns)), blocks, own)

    gridded_output.write(template, path, pending, fill, getattr(layout, "time_dim", None))


class _Inside(NamedTuple):
    """A `box` of an array, to be assigned to in whole frames."""

    array: Any
    dims: tuple[str, ...]
    box: Mapping[str, slice]

    def __setitem__(self, key: Any, values: Floats) -> None:
        parts = [slice(None)] * len(self.dims) if key is ... else key
        self.array[*(self.box.get(dim, part) for dim, part in zip(self.dims, parts, strict=True))] = values


def side_by_side(parts: list[Any], dim: str) -> Any:
    import xarray as xr

    return xr.concat(parts, dim, data_vars="minimal", coords="minimal", compat="override", join="override")


def as_table(result: Any, names: Iterable[str]) -> pd.DataFrame:
    """A row for each value of the variables with those `names`."""
    dims = max((result[name].dims for name in names), key=len)
    kept = [
        name
        for name, v in result.variables.items()
        if set(v.dims) <= set(dims) and (v.ndim or name in result.coords)
    ]
    table: pd.DataFrame = result[kept].to_dataframe(dims)
    if LISTED in dims:
        table = table.reset_index().drop(columns=LISTED)
    table.attrs["units"] = {
        name: str(result[name].attrs["units"]) for name in kept if "units" in result[name].attrs
    }
    return table


def with_columns(table: pd.DataFrame, columns: Mapping[str, Floats]) -> pd.DataFrame:
    """The same rows in the same order. A column that is already there is replaced."""
    result = table.copy()
    for name in (name for name in columns if name in table.columns):
        result[name] = columns[name]
    added = pd.DataFrame({name: v for name, v in columns.items() if name not in table.columns}, table.index)
    result = pd.concat([result, added], axis=1)
    result.attrs = {key: value for key, value in table.attrs.items() if key != "source"}
    if "integers" in result.attrs:
        result.attrs["integers"] = [name for name in result.attrs["integers"] if name not in columns]
    return result


def _own(layout: Layout, name: str) -> str:
    """A saved model may spell a variable in another case than this file does."""
    return find(name, layout.variables) or name


def _as_stored(layout: Layout, blocks: Blocks) -> Blocks:
    """What was read as steps adds up again."""
    running = {name: layout.accumulations.get(_own(layout, name)) for name in blocks}
    return {name: each.totals(blocks[name]) if each else blocks[name] for name, each in running.items()}


def _table_columns(layout: TableLayout, blocks: Blocks) -> dict[str, Floats]:
    cells, columns = layout.cells, {}
    for name, parts in _as_stored(layout, blocks).items():
        for start, stop, values in parts:
            part = cells.within(start, stop)
            for column, block in values.items():
                column = _own(layout, name) + column.removeprefix(name)
                if column not in columns:
                    columns[column] = np.full(len(layout.table), np.nan)
                columns[column][cells.rows[part]] = block[cells.frame[part] - start, cells.site[part]]
    if not layout.wide_columns:
        return {layout.headings.get(column, column): values for column, values in columns.items()}
    name = next(iter(blocks))
    return {
        layout.headings.get(station + column.removeprefix(name), station + column.removeprefix(name)): part
        for column, values in columns.items()
        for station, part in zip(layout.wide_columns, np.split(values, len(layout.wide_columns)), strict=True)
    }


def _filled(layout: Any, blocks: Blocks) -> Any:
    blocks, columns = _peeked(blocks)
    template = _template(layout, columns)[0]
    arrays = _Arrays(template.variables)
    _fill(layout, blocks, arrays)
    return template.assign(
        {name: template.variables[name].copy(data=array) for name, array in arrays.items()}
    )


class _Arrays(dict[str, Floats]):
    """The columns that have been written to. Others stay placeholders."""

    def __init__(self, placeholders: Mapping[str, Any]) -> None:
        self.placeholders = placeholders

    def __missing__(self, name: str) -> Floats:
        return self.setdefault(name, self.placeholders[name].to_numpy().copy())


def _peeked(blocks: Blocks) -> tuple[Blocks, dict[str, list[str]]]:
    """With the names of each variable's columns, which its first block shows."""
    whole, columns = {}, {}
    for name, parts in blocks.items():
        first = next(rest := iter(parts))
        whole[name], columns[name] = chain(iter([first]), rest), list(first[2])
    return whole, columns


def _template(layout: Any, columns: Mapping[str, Iterable[str]]) -> tuple[Any, list[str]]:
    """The output, with placeholders that take no memory for the columns to come."""
    import xarray as xr

    added = {}
    for word, own in columns.items():
        name = _own(layout, word)
        raw = layout.data.variables[name]
        gaps = np.broadcast_to(np.array(np.nan, np.float32 if raw.dtype == np.float32 else float), raw.shape)
        encoding = {key: raw.encoding[key] for key in ("coordinates", "grid_mapping") if key in raw.encoding}
        for suffix in (column.removeprefix(word) for column in own):
            added[name + suffix] = xr.Variable(raw.dims, gaps, _attrs(layout, name, suffix), encoding)
    unused = [name for name in layout.superseded.values() if name not in added and name not in layout.stored]
    return completed(layout.data.drop_vars(unused).assign(added), layout.roles, columns), list(added)


def _fill(layout: Any, blocks: Blocks, arrays: Mapping[str, Any]) -> None:
    """Side by side, so that variables which are computed together need not wait in memory."""
    for parts in zip_longest(*_as_stored(layout, blocks).values()):
        for name, part in zip(blocks, parts, strict=True):
            own = _own(layout, name)
            start, stop, values = part or (0, 0, {})
            for column, block in values.items():
                layout.put(arrays[own + column.removeprefix(name)], own, start, stop, block)


def _attrs(layout: Layout, name: str, suffix: str) -> dict[str, Any]:
    return corrected_attrs(layout.attrs(name), layout.units_of(name, "sim"), name, suffix)


def _described(data: Any, layout: Layout, blocks: Blocks) -> Any:
    """A table's result as a dataset, with its attributes."""
    for name in (_own(layout, name) for name in blocks):
        stored = name if name in data else variable_name(name)
        for suffix in ("", *(column.removeprefix(stored) for column in companions(stored, map(str, data)))):
            if stored + suffix in data:
                units = layout.units_of(name, "sim")
                data[stored + suffix].attrs = corrected_attrs(layout.attrs(name), units, stored, suffix)
    return completed(data, layout.roles, blocks)
