"""Rerunning "Bridging the Gap": the raw model, the paper's network and `auto`, side by side."""

import json
import time
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import dynamend as dm
from dynamend.baselines.paper import PaperSettings, fit_papers
from dynamend.core.matching import match
from dynamend.errors import InputError
from dynamend.evaluation import metrics, patterns
from dynamend.io.read.problem import gather
from dynamend.progress import log
from dynamend.report import paper_figures
from dynamend.report.page import writing
from dynamend.store.atomic import atomic
from dynamend.systems.correction_cases import LOCAL, TRAINING, CorrectionCase
from dynamend.workflows.generate import claim, generate, made_folder, write_files
from dynamend.workflows.studies import STUDIES

PAPER_SYSTEMS = ("heat", "cavity", "cylinder")
_METHODS = ("paper", "auto")
_HORIZON_TRAINING, _HORIZON_INTERVAL = (500, 750, 1000), 250
_MODES_SHOWN = {"heat": 2, "cavity": 6, "cylinder": 6}
_QUICK_EPOCHS, _QUICK_CELLS = 2, 16


def reproduce(
    directory: str | PathLike[str], system: str | None = None, quick: bool = False
) -> dict[str, Any]:
    """Write a page and a JSON file for each system, and return the figures. Fits found there are reused."""
    if system not in (None, *PAPER_SYSTEMS):
        choices = ", ".join([*PAPER_SYSTEMS, *STUDIES])
        raise InputError(f"There is no system or study {system!r}. Choose from: {choices}.")
    folder = made_folder(directory)
    return {name: _reproduce(name, folder, quick) for name in ([system] if system else PAPER_SYSTEMS)}


def _reproduce(system: str, folder: Path, quick: bool) -> dict[str, Any]:
    stem = f"{system}-quick" if quick else system
    claim(folder, [f"{stem}.html", f"{stem}.json"])
    case = generate(system, cells=_QUICK_CELLS) if quick and system == "cylinder" else generate(system)
    runs = {method: corrected(case, method, folder / stem, quick) for method in _METHODS}
    fields = {"raw": case.simulation, **runs}
    results: dict[str, Any] = {
        "scores": {label: _scores(case, field) for label, field in fields.items()},
        "seconds": {method: float(run.attrs["seconds"]) for method, run in runs.items()},
        "cs_pod": {label: _cs_pod(case, field, _MODES_SHOWN[system]) for label, field in fields.items()},
    }
    if system == "cavity":
        results["horizon"] = _horizon_study(case, folder / stem, quick)
    if system == "cylinder":
        results["peak_frequency"] = {label: _peak_frequency(case, field) for label, field in fields.items()}
    with atomic(folder / f"{stem}.json") as scratch:
        scratch.write_text(json.dumps(results, indent=1))
    with writing(folder / f"{stem}.html", f"Bridging the Gap: {system}") as page:
        if quick:
            page.caution(f"A quick run: the paper's network trained for {_QUICK_EPOCHS} epochs, not 50.")
        paper_figures.fill(page, system, {**fields, "truth": case.truth}, case.seen, results)
    return results


def corrected(case: CorrectionCase, method: str, folder: Path, quick: bool) -> xr.Dataset:
    """The whole corrected run, kept on disk so that an interrupted study resumes."""
    path = folder / f"{method}-{case.seen.stop}.nc"
    claim(made_folder(folder), [path.name])
    if not path.exists():
        log.info("%s: fitting %s up to frame %d", folder.name, method, case.seen.stop)
        observations, started = case.observations, time.perf_counter()
        if method == "paper":
            field = _by_the_paper(case, PaperSettings(epochs=_QUICK_EPOCHS) if quick else PaperSettings())
        else:
            corrector = dm.fit_corrector(case.simulation, observations, forcing=case.forcing)
            field = corrector.apply(case.simulation, forcing=case.forcing, observations=observations)
        kept = field[list(case.truth)].assign_attrs(seconds=time.perf_counter() - started)
        write_files({path.name: kept}, folder)
    return xr.load_dataset(path)


def _by_the_paper(case: CorrectionCase, settings: PaperSettings) -> xr.Dataset:
    """As `--method paper`, less the trial fit that gives its skill and intervals."""
    problem = gather(case.simulation, case.observations, forcing=case.forcing)
    matches = {name: match(problem.fields[name], found) for name, found in problem.observations.items()}
    read = fit_papers(problem.fields, [matches], settings, seed=0)[0].reader(problem.fields)
    outputs = np.moveaxis(read(0, case.simulation.sizes["time"]), -1, 0)
    shaped = {
        name: values.reshape(case.simulation[name].shape)
        for name, values in zip(matches, outputs, strict=True)
    }
    return case.simulation.copy(data=shaped)


def _values(field: xr.Dataset, frames: slice, points: xr.DataArray) -> np.ndarray:
    """(time, point, component)."""
    return np.stack([field[name].to_numpy()[frames][:, points.to_numpy()] for name in field], axis=-1)


def _errors(case: CorrectionCase, field: xr.Dataset, frames: slice, points: xr.DataArray) -> dict[str, float]:
    estimate, truth = (_values(side, frames, points) for side in (field, case.truth))
    chosen = (metrics.mse, metrics.mmsd, metrics.mean_cosine) if len(field) > 1 else (metrics.mse,)
    return {metric.__name__: metric(estimate, truth) for metric in chosen}


def _scores(case: CorrectionCase, field: xr.Dataset) -> dict[str, dict[str, float]]:
    return {
        "training": _errors(case, field, case.seen, case.split == TRAINING),
        "local": _errors(case, field, case.seen, case.split == LOCAL),
        "future": _errors(case, field, slice(case.seen.stop, None), case.split > 0),
    }


def _series(case: CorrectionCase, field: xr.Dataset, frames: slice, points: xr.DataArray) -> list[np.ndarray]:
    sides = (_values(side, frames, points) for side in (field, case.truth))
    return [values.reshape(len(values), -1) for values in sides]


def _cs_pod(case: CorrectionCase, field: xr.Dataset, at_least: int) -> list[float]:
    estimate, truth = _series(case, field, slice(None), case.split > 0)
    return patterns.cs_pod(estimate, truth, at_least=at_least).tolist()


def _peak_frequency(case: CorrectionCase, field: xr.Dataset) -> float:
    later = slice(case.seen.stop, None)
    return patterns.peak_frequency_difference(*_series(case, field, later, case.split == LOCAL))


def _horizon_study(case: CorrectionCase, folder: Path, quick: bool) -> list[dict[str, Any]]:
    rows = []
    runs = [("raw", _HORIZON_TRAINING[0]), *((m, stop) for m in _METHODS for stop in _HORIZON_TRAINING)]
    for method, stop in runs:
        shorter = replace(case, seen=slice(case.seen.start, stop))
        field = case.simulation if method == "raw" else corrected(shorter, method, folder, quick)
        for start in range(stop, case.truth.sizes["time"], _HORIZON_INTERVAL):
            errors = _errors(case, field, slice(start, start + _HORIZON_INTERVAL), case.split > 0)
            rows.append(
                {"method": method, "trained": stop, "from": start, "to": start + _HORIZON_INTERVAL, **errors}
            )
    return rows
