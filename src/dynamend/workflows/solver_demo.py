"""A demonstration of mending: a coarse solver and its learned term, raced against a grid four times as fine."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import dynamend as dm
from dynamend.arrays import Floats
from dynamend.core.sites import Sites
from dynamend.flowmap.flow_map import FlowMap
from dynamend.io.read.functions import read_function
from dynamend.progress import log
from dynamend.report.flow_map import write_report
from dynamend.report.solver_picture import write_picture
from dynamend.store.atomic import atomic
from dynamend.systems import plankton as system
from dynamend.systems.learning_cases import LearningCase
from dynamend.workflows.generate import claim, write_files

_SPECIES = ["prey", "predators"]
_FILES = ["trajectories.nc", "start.nc", "truth.nc", "forecast.nc", "solver.py", "model.dyn", "solvers.png"]
_FINER, _ROUNDS = 4, 2


class _Timed(NamedTuple):
    """`frames` are (lead, species, y, x), at the coarse grid's points. `seconds` are of processor time."""

    frames: Floats
    seconds: float


def plankton(folder: Path, cells: int = 32, seen: int = 150, ahead: int = 50, seed: int = 0) -> list[str]:
    """Learn from `seen` steps of one fine run, and race over `ahead` steps of another."""
    claim(folder, _FILES)
    fine = _FINER * cells
    log.info("Solving the plankton on %d × %d cells, from two starts.", fine, fine)
    record = system.run(system.patchy(fine, 2 * seed), seen, _FINER)
    start = system.patchy(fine, 2 * seed + 1)
    flow = dm.fit_flow_map(_dataset(record), solver=_written_solver(folder), effort="quick")
    flow.save(folder / "model.dyn")
    write_report(flow, folder / "report.html")

    first = _dataset(start[None, :, ::_FINER, ::_FINER])
    mended = f"{cells}² solver + term"
    runs = _raced(
        {
            f"{fine}² solver": partial(_solved, start, ahead, _FINER),
            f"{cells}² solver": partial(_solved, start, ahead, 1),
            mended: partial(_forecast, flow, first, ahead),
            f"{2 * cells}² solver": partial(_solved, start, ahead, 2),
        }
    )
    truth = _dataset(runs[f"{fine}² solver"].frames)
    files = LearningCase(_dataset(record), truth.where(truth["time"] == 0), truth).files()
    write_files(files | {"forecast.nc": _dataset(runs[mended].frames)}, folder)
    return [
        str(flow),
        *_compared(runs, record.std(axis=(0, 2, 3)), truth, folder / "solvers.png"),
        "In that folder, try: dynamend forecast model.dyn start.nc --solver solver.py:step -o mine.nc",
    ]


def _raced(jobs: dict[str, Callable[[], Floats]]) -> dict[str, _Timed]:
    """Each job's best time. They take turns, so that a busy spell of the machine slows them alike."""
    best: dict[str, _Timed] = {}
    for name, job in list(jobs.items()) * _ROUNDS:
        started = process_time()
        run = _Timed(job(), process_time() - started)
        if name not in best or run.seconds < best[name].seconds:
            best[name] = run
    return best


def _solved(start: Floats, steps: int, finer: int) -> Floats:
    stride = _FINER // finer
    return system.run(start[:, ::stride, ::stride].copy(), steps, finer)


def _forecast(flow: FlowMap, start: xr.Dataset, steps: int) -> Floats:
    forecast = flow.forecast(start, steps, members=0)
    return np.stack([forecast[name] for name in _SPECIES], axis=1)


def _dataset(frames: Floats) -> xr.Dataset:
    line = np.linspace(0, system.LENGTH, frames.shape[-1], endpoint=False)
    return xr.Dataset(
        {name: (("time", "y", "x"), frames[:, k]) for k, name in enumerate(_SPECIES)},
        {"time": system.INTERVAL * np.arange(len(frames)), "y": line, "x": line},
    )


def _written_solver(folder: Path) -> Callable[..., Any]:
    with atomic(folder / "solver.py") as scratch:
        scratch.write_bytes(resources.files("dynamend.systems").joinpath("plankton.py").read_bytes())
    return read_function(f"{folder / 'solver.py'}:step", "--solver")


def _compared(runs: dict[str, _Timed], spread: Floats, truth: xr.Dataset, path: Path) -> list[str]:
    """Draw the first three runs, and list the errors and times of all against the first."""
    (title, reference), *others = runs.items()
    errors = {
        name: np.sqrt(np.mean(((run.frames - reference.frames) / spread[:, None, None]) ** 2, axis=(1, 2, 3)))
        for name, run in others
    }
    fields = {f"{name}, {run.seconds:.2g} s": run.frames[-1, 0] for name, run in list(runs.items())[:3]}
    points = np.stack(np.meshgrid(truth["x"], truth["y"]), axis=-1)
    sites = Sites(("x", "y"), points.reshape(-1, 2), points.shape[:2])
    write_picture(path, sites, _SPECIES[0], fields, truth["time"].to_numpy(), errors)
    return [
        f"Over {truth.sizes['time'] - 1} steps from a start that the fit never saw, in standard deviations and"
        " processor time:",
        f"  {title}: the reference, {reference.seconds:.2g} s",
        *(
            f"  {name}: RMSE {np.sqrt(np.mean(errors[name][1:] ** 2)):.2g} ({errors[name][-1]:.2g} at the end),"
            f" {run.seconds:.2g} s, {reference.seconds / run.seconds:.1f} times sooner"
            for name, run in others
        ),
        f"The picture is {path}",
    ]
