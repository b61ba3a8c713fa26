"""Draws, which are computed as columns NAME_sample_0, NAME_sample_1 and so on, set along a `sample` axis."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dynamend.errors import InputError
from dynamend.io.names import find, label_of
from dynamend.io.reading import Data

AXIS = "sample"
_FIRST = "_sample_0"


def require_no_axis(data: Data) -> None:
    if AXIS in (data.columns if isinstance(data, pd.DataFrame) else {*data.variables, *data.dims}):
        raise InputError(f"{label_of(data)}: already has `{AXIS}`, which --samples would add. Rename it.")


def gathered(data: Data, count: int) -> Data:
    """NAME holds the draws, and NAME_mean the estimate. A table has all its rows once for each draw."""
    if not count:
        return data
    if not isinstance(data, pd.DataFrame):
        import xarray as xr

        drawn = _drawn(data.variables, count)
        stacks = {
            name: xr.Variable.concat([data.variables[c] for c in own], AXIS) for name, own in drawn.items()
        }
        return _with_draws(data, drawn, stacks, count)
    drawn = _drawn(data.columns, count)
    rest = data.drop(columns=[column for own in drawn.values() for column in own])
    table = rest.iloc[np.tile(np.arange(len(data)), count)]
    table = table if data.index.names != [None] else table.reset_index(drop=True)
    table = table.assign(**{AXIS: np.arange(count).repeat(len(data))})
    for name, own in drawn.items():
        heading = find(name, rest.columns)
        table[f"{name}_mean"], table[heading] = table[heading], data[own].to_numpy().T.ravel()
    return table


def gathered_placeholders(template: Any, count: int) -> Any:
    """As `gathered`, with arrays that take no memory."""
    drawn = _drawn(template.variables, count)
    stacks = {
        name: (one := template.variables[own[0]]).set_dims({AXIS: count, **one.sizes})
        for name, own in drawn.items()
    }
    return _with_draws(template, drawn, stacks, count)


def columns_of(arrays: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Where each column is written, among the `arrays` of a gathered file."""
    columns = dict(arrays)
    for name in (name for name in arrays if f"{name}_mean" in arrays and f"{name}_std" in arrays):
        columns |= {f"{name}_sample_{number}": _Draw(arrays[name], number) for number in range(count)}
        columns[name] = arrays[f"{name}_mean"]
    return columns


@dataclass(frozen=True)
class _Draw:
    array: Any
    number: int

    def __setitem__(self, key: Any, values: Any) -> None:
        self.array[self.number, *(key if isinstance(key, tuple) else [key])] = values


def _drawn(columns: Iterable[Any], count: int) -> dict[str, list[str]]:
    have = list(map(str, columns))
    names = [each.removesuffix(_FIRST) for each in have if each.endswith(_FIRST)]
    return {name: [f"{name}_sample_{k}" for k in range(count)] for name in names if f"{name}_std" in have}


def _with_draws(data: Any, drawn: Mapping[str, list[str]], stacks: Mapping[str, Any], count: int) -> Any:
    result = data.drop_vars([column for own in drawn.values() for column in own])
    for name, stack in stacks.items():
        mean = data.variables[name]
        stack.attrs, stack.encoding = dict(mean.attrs), dict(mean.encoding)
        result = result.assign({f"{name}_mean": mean, name: stack})
    return result.assign_coords({AXIS: (AXIS, np.arange(count), {"standard_name": "realization"})})
