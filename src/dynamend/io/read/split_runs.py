"""A run that is split over files, as one lazy dataset."""

import re
from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import xarray as xr

from dynamend.arrays import Ints
from dynamend.errors import InputError
from dynamend.io.calendars import to_seconds
from dynamend.io.conventions import DEGREES
from dynamend.io.interpret.coordinates import fitness, time_name
from dynamend.io.lazy import lazy_variable
from dynamend.io.reading import Reading


def are_stations(parts: list[xr.Dataset], reading: Reading) -> bool:
    """Whether each file is a series at one place, and they are not just parts of one such series."""
    places, starts = set(), []
    for part in parts:
        time = time_name(part, reading)
        if time is None or any(_is_more_than_a_series(part, name, time) for name in part.data_vars):
            return False
        roles = ("lon", "lat", "x", "y", "station")
        fixed = [name for name, variable in part.variables.items() if variable.size == 1]
        places.add(
            tuple(str(part[n].values) for n in fixed if any(fitness(part, n, r, reading) for r in roles))
        )
        starts.append((frozenset(part.data_vars), str(part[time].values.flat[0])))
    return len(places) > 1 or len(set(starts)) < len(starts)


def _is_more_than_a_series(part: xr.Dataset, name: object, time: str) -> bool:
    variable = part[name]
    if name == part[time].attrs.get("bounds") or not set(part[time].dims) <= set(variable.dims):
        return False
    return variable.size > part[time].size


def joined_run(paths: list[Path], parts: list[xr.Dataset], reading: Reading) -> xr.Dataset:
    groups: dict[frozenset, list[tuple[Path, xr.Dataset]]] = defaultdict(list)
    for path, part in zip(paths, parts, strict=True):
        time = time_name(part, reading)
        along = set(part[time].dims) if time else set()
        groups[frozenset(name for name in part.data_vars if along <= set(part[name].dims))].append(
            (path, part)
        )
    bounds = {variable.attrs.get("bounds") for variable in parts[0].variables.values()}
    for (names, files), (others, more) in pairwise(groups.items()):
        if names & others - bounds:
            raise InputError(
                f"{files[0][0]} and {more[0][0]} differ in their variables "
                f"({', '.join(sorted(map(str, names ^ others)))}). Narrow the pattern to one run."
            )
    runs = [_along_time(files, reading) for files in groups.values()]
    merged = runs[0]
    for number, (run, files) in enumerate(zip(runs[1:], list(groups.values())[1:], strict=True), 2):
        try:
            merged = xr.merge([merged, _apart(run, merged, number, reading)], join="exact", compat="override")
        except ValueError as error:
            raise InputError(
                f"{paths[0]} and {files[0][0]} hold different variables at different times. Give one as the "
                "simulation and the other with --forcing."
            ) from error
    return merged


def _apart(run: xr.Dataset, others: xr.Dataset, number: int, reading: Reading) -> xr.Dataset:
    """With names of its own for a grid that differs, as NEMO's U and V points and ERA5's waves have."""
    placing = [
        name
        for name in run.variables
        if any(fitness(run, name, r, reading) for r in ("lon", "lat", "x", "y"))
    ]
    time = time_name(run, reading)
    fixed = [name for name in placing if not (time and set(run[time].dims) & set(run[name].dims))]
    if all(run.variables[name].equals(others.variables[name]) for name in fixed if name in others.variables):
        return run
    names = {
        name: f"{name}_{number}" for name in {*fixed, *(dim for name in fixed for dim in run[name].dims)}
    }
    run = run.copy()
    for name in fixed:  # the new name may no longer show the role
        role = next(role for role in ("lon", "lat", "x", "y") if fitness(run, name, role, reading))
        run.variables[name].attrs = DEGREES.get(role, {"axis": role.upper()}) | run.variables[name].attrs
    for variable in run.variables.values():
        variable.encoding.pop("coordinates", None)
    return run.rename(names)


def _along_time(files: list[tuple[Path, xr.Dataset]], reading: Reading) -> xr.Dataset:
    if len(files) == 1:
        return files[0][1]
    files = [(path, _timed(path, part, reading)) for path, part in files]
    time = str(time_name(files[0][1], reading))
    files.sort(key=lambda file: _seconds(file[1], time).min(initial=np.inf))
    first = files[0][1]
    stacking = not first[time].ndim
    dim = time if stacking else first[time].dims[0]
    parts = [files[0][1]]
    for (path, part), (later_path, later) in pairwise(files):
        _require_same_grid(path, part, later_path, later, time)
        own, start = _seconds(part, time), _seconds(later, time).min(initial=np.inf)
        if start <= own.min(initial=np.inf):
            raise InputError(
                f"{path} and {later_path} start at the same time. Narrow the pattern to one run."
            )
        if not stacking and (own >= start).any():  # a restart replaces the frames that it repeats
            parts[-1] = part.isel({dim: np.flatnonzero(own < start)})
        parts.append(later)
    edges = np.cumsum([0, *(part[time].size for part in parts)])
    moving = (
        [time, *first.data_vars, *_changing_scalars(parts, time)]
        if stacking
        else [n for n, v in first.variables.items() if dim in v.dims]
    )
    variables = {name: _joined([part.variables[name] for part in parts], dim, edges) for name in moving}
    coordinates = [*first.coords, time]
    return first.drop_vars(moving).assign(variables).set_coords(coordinates)


def _changing_scalars(parts: list[xr.Dataset], time: str) -> list[Hashable]:
    """Such as each snapshot's issue time."""
    names = [
        name for name in parts[0].coords if not parts[0][name].ndim and all(name in part for part in parts)
    ]
    return [
        n
        for n in names
        if n != time and any(not part.variables[n].equals(parts[0].variables[n]) for part in parts)
    ]


def _seconds(part: xr.Dataset, time: str) -> np.ndarray:
    return to_seconds(np.atleast_1d(part[time].values))[0]


def _timed(path: Path, part: xr.Dataset, reading: Reading) -> xr.Dataset:
    """A snapshot that states no time is at the number in its name."""
    if time_name(part, reading):
        return part
    if not (numbers := re.findall(r"\d+(?:\.\d+)?", path.stem)):
        raise InputError(
            f"{path}: has no time, nor a number in its name. Name its time variable with --time."
        )
    return part.assign_coords(time=float(numbers[-1]))


def _require_same_grid(path: Path, part: xr.Dataset, other_path: Path, other: xr.Dataset, time: str) -> None:
    along = set(part[time].dims)
    for name, variable in part.variables.items():
        twin = other.variables.get(name)
        fixed = name in part.coords and variable.ndim and not along & set(variable.dims)
        if twin is None and not fixed and not along & set(variable.dims):
            continue
        if (
            twin is None
            or any(twin.sizes.get(dim) != size for dim, size in variable.sizes.items() if dim not in along)
            or twin.attrs.get("units") != variable.attrs.get("units")
            or (fixed and not twin.equals(variable))
        ):
            raise InputError(
                f"{path} and {other_path} differ in {name} (its positions, size or units), so they are not "
                "one run. Narrow the pattern."
            )


def _joined(variables: list[xr.Variable], dim: object, edges: Ints) -> xr.Variable:
    first = variables[0]
    sizes = ({} if dim in first.dims else {dim: 0}) | dict(first.sizes) | {dim: int(edges[-1])}
    dtype = np.result_type(*(variable.dtype for variable in variables))
    read = partial(_read, variables, tuple(sizes), dim, edges)
    result = lazy_variable(sizes, dtype, read, first.attrs, list(sizes).index(dim))
    result.encoding = dict(first.encoding)
    return result


def _read(
    variables: list[xr.Variable], dims: tuple, dim: object, edges: Ints, start: int, stop: int
) -> np.ndarray:
    blocks = []
    for file in range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)):
        part = variables[file]
        if dim in part.dims:
            part = part.isel({dim: slice(max(start - edges[file], 0), stop - edges[file])})
        blocks.append(part.compute().set_dims(dims).values)
    return np.concatenate(blocks, axis=dims.index(dim))
