"""Example data from the project's own solvers."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from dynamend.errors import InputError
from dynamend.store.atomic import atomic
from dynamend.systems import correction_cases, learning_cases, odes

SYSTEMS: dict[str, Callable[..., Any]] = {
    "heat": correction_cases.heat_case,
    "cavity": correction_cases.cavity_case,
    "cylinder": correction_cases.cylinder_case,
    "oscillator": correction_cases.oscillator_case,
    **{name: partial(learning_cases.ode_case, ode) for name, ode in odes.HIERARCHICAL.items()},
    "kuramoto": learning_cases.kuramoto_case,
}
_SIGNED = {"force", "true_force", "amplitude", "true_amplitude"}
_LEAST = {"seed": 0, "noise": 0, "frames": 20}


def generate(system: str, directory: str | PathLike[str] | None = None, **parameters: float) -> Any:
    """Solve a system and return its `CorrectionCase` or `LearningCase`; write its files if given a folder."""
    case = solve(system, parameters)
    if directory is not None:
        write_files(case.files(), directory)
    return case


def solve(system: str, parameters: dict[str, float]) -> Any:
    if system not in SYSTEMS:
        raise InputError(f"There is no system {system!r}. Choose from: {', '.join(SYSTEMS)}.")
    return SYSTEMS[system](**{name: _checked(system, name, value) for name, value in parameters.items()})


def made_folder(directory: str | PathLike[str]) -> Path:
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{directory}: cannot make the folder ({error.strerror}). Choose another."
        ) from error
    return Path(directory)


def write_files(contents: dict[str, xr.Dataset | pd.DataFrame], directory: str | PathLike[str]) -> list[Path]:
    """Write each under its name, unless the folder has a file of that name which we did not write."""
    folder = made_folder(directory)
    claim(folder, contents)
    for name, content in contents.items():
        with atomic(folder / name) as scratch:
            if isinstance(content, pd.DataFrame):
                content.to_csv(scratch, index=False)
            else:
                content.to_netcdf(scratch)
    return [folder / name for name in contents]


def claim(folder: Path, names: Iterable[str]) -> None:
    """Users have a simulation.nc of their own, so only files that the folder lists as ours are replaced."""
    listing = folder / ".dynamend-files"
    ours = set(listing.read_text().split()) if listing.exists() else set()
    for name in names:
        if name not in ours and (folder / name).exists():
            raise InputError(f"{folder / name} exists and is not example data. Choose another folder.")
        ours.add(name)
    with atomic(listing) as scratch:
        scratch.write_text("\n".join(sorted(ours)))


def _checked(system: str, name: str, value: float) -> float:
    known = inspect.signature(SYSTEMS[system]).parameters
    if name not in known:
        listed = ", ".join(f"{parameter.name}={parameter.default}" for parameter in known.values())
        raise InputError(f"{system} has no parameter {name!r}. It has: {listed}.")
    whole = known[name].annotation is int
    in_range = value >= _LEAST[name] if name in _LEAST else name in _SIGNED or value > 0
    if not (math.isfinite(value) and in_range) or (whole and value % 1):
        bound = f" of at least {_LEAST[name]}" if name in _LEAST else "" if name in _SIGNED else " above 0"
        raise InputError(f"{name} must be a {'whole' if whole else 'finite'} number{bound}, not {value:g}.")
    return int(value) if whole else value
