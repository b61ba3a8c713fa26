"""Many files as one: a run split by time or by variable, or one file for each station."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynamend.errors import InputError
from dynamend.io.interpret.dates import row_times
from dynamend.io.interpret.time_columns import time_columns
from dynamend.io.interpret.units import bracketed_units, scale_between
from dynamend.io.names import find, with_role
from dynamend.io.reading import Data, Reading


def joined(paths: list[Path], parts: list[Any], reading: Reading) -> Data:
    tables = [isinstance(part, pd.DataFrame) for part in parts]
    if all(tables):
        return _stacked(paths, parts, reading)
    if any(tables):
        raise InputError(
            f"{paths[tables.index(True)]} is a table but {paths[tables.index(False)]} is not. Narrow the "
            "pattern to files of one kind."
        )
    from dynamend.io.interpret import rows
    from dynamend.io.read import split_runs

    if not (rows.is_list_of_rows(parts[0], reading) or split_runs.are_stations(parts, reading)):
        return split_runs.joined_run(paths, parts, reading)
    return _stacked(paths, [rows.to_table(part, reading) for part in parts], reading)


def _stacked(paths: list[Path], tables: list[pd.DataFrame], reading: Reading) -> pd.DataFrame:
    alike = [_like(tables[0], table, path) for path, table in zip(paths, tables, strict=True)]
    if with_role("station", alike[0].columns, reading) is None and _are_stations(alike, reading):
        names = _station_names(paths, reading)
        alike = [table.assign(station=name) for table, name in zip(alike, names, strict=True)]
    result = pd.concat(alike, ignore_index=True)
    result.attrs = {
        key: {name: value for table in reversed(tables) for name, value in table.attrs.get(key, {}).items()}
        for key in ("units", "variables")
    }
    result.attrs["integers"] = tables[0].attrs.get("integers", [])
    return result


def _like(first: pd.DataFrame, table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """With the first table's spelling of each name, and its units."""
    result = table.copy(deep=False)
    result.attrs = {}
    for name in table.columns:
        if (usual := find(name, first.columns)) is None or (usual != name and usual in table.columns):
            continue
        own, target = _units(table, name), _units(first, usual)
        if own and target and table[name].dtype.kind in "iuf" and " since " not in own:
            result[name] = scale_between(own, target, f"{path}: {name}", name)(table[name].to_numpy(float))
        elif own != target and " since " in (own or ""):
            raise InputError(
                f"{path}: counts time as {own!r}, but the first file as {target!r}. Write dates."
            )
        result = result.rename(columns={name: usual})
    return result


def _units(table: pd.DataFrame, name: str) -> str | None:
    described = table.attrs.get("variables", {}).get(name, {})
    return table.attrs.get("units", {}).get(name) or described.get("units") or bracketed_units(name)


def _are_stations(tables: list[pd.DataFrame], reading: Reading) -> bool:
    """Files that each hold one place, rather than consecutive parts of one series."""
    axes = [
        name for axis in ("lon", "lat", "x", "y") if (name := with_role(axis, tables[0].columns, reading))
    ]
    if axes:
        places = [table.reindex(columns=axes).dropna().drop_duplicates() for table in tables]
        return all(len(place) == 1 for place in places) and len(pd.concat(places).drop_duplicates()) > 1
    if reading.stations is not None:
        return True
    spans = []
    for table in tables:
        if columns := time_columns(table, reading):
            times = row_times(table, columns, reading, "one of the files")[0]
            spans.append((np.nanmin(times), np.nanmax(times)))
    starts, ends = np.array(sorted(spans)).reshape(-1, 2).T
    return bool((starts[1:] < ends[:-1]).any())


def _station_names(paths: list[Path], reading: Reading) -> list[str]:
    """The listed station that each file's name mentions, or else the words in which the names differ."""
    from dynamend.io.read.layouts import stations_of

    stems = [path.name.removesuffix(".gz").rpartition(".")[0] or path.name for path in paths]
    if len(set(stems)) < len(stems):
        stems = [f"{path.parent.name}_{stem}" for path, stem in zip(paths, stems, strict=True)]
    words = [re.split(r"(?<=[_ ])", stem) for stem in stems]
    seen = defaultdict(set)
    for number, parts in enumerate(words):
        for word in parts:
            seen[word.strip("_ ")].add(number)
    own = ["".join(w for w in parts if len(seen[w.strip("_ ")]) < len(words)).strip("_ ") for parts in words]
    listing = stations_of(reading)
    known = sorted(set(listing.row_names) - {""}, key=len, reverse=True) if listing else []
    return [_mentioned(stem, name or stem, known) for stem, name in zip(stems, own, strict=True)]


def _mentioned(stem: str, name: str, known: list[str]) -> str:
    if name in known:
        return name
    mentions = (k for k in known if k in stem and re.search(rf"(?<![^\W_]){re.escape(k)}(?![^\W_])", stem))
    return next(mentions, name)
