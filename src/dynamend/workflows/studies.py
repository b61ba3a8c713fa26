"""How `auto` fares on the paper's systems with noise, with few sensors, and with an ever worse model."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import dynamend as dm
from dynamend.progress import log
from dynamend.report import study_figures
from dynamend.report.page import writing
from dynamend.store.atomic import atomic
from dynamend.systems.correction_cases import LOCAL, CorrectionCase
from dynamend.validation.stacking import significance
from dynamend.workflows.generate import claim, made_folder, solve

_VARIABLE = {"heat": "temperature", "cavity": "u", "oscillator": "displacement"}
_CAVITY_STRIDE = 5
_WILD_SHARE, _WILD_SIZES = 0.02, (5, 20)  # in standard deviations of the readings
_STRETCHES = 10


@dataclass(frozen=True)
class Cell:
    """One fit: the `level` of whatever its `series` varies, on a `system` with these `parameters`."""

    system: str
    series: str
    level: float
    parameters: dict[str, float] = field(default_factory=dict)
    additive: float = 0
    multiplicative: float = 0
    outliers: bool = False
    sensors: int | None = None

    @property
    def name(self) -> str:
        return f"{self.system}-{self.series.replace(' ', '-')}-{self.level:g}"


def _noise(quick: bool) -> Iterator[Cell]:
    for system in ("heat",) if quick else ("heat", "cavity"):
        for percent in (0, 5) if quick else (0, 1, 5, 20):
            yield Cell(system, "additive", percent, additive=percent / 100)
            if percent:
                yield Cell(system, "multiplicative", percent, multiplicative=percent / 100)
            if percent in (0, 5):
                yield Cell(system, "additive and outliers", percent, additive=percent / 100, outliers=True)


def _sparsity(quick: bool) -> Iterator[Cell]:
    counts = {"heat": (5, 28)} if quick else {"heat": (5, 8, 14, 28), "cavity": (5, 10, 20, 50, 150, 470)}
    for system, each in counts.items():
        yield from (Cell(system, "sensors", count, sensors=count) for count in each)


def _wrongness(quick: bool) -> Iterator[Cell]:
    for diffusivity in (1, 14) if quick else (0.01, 1, 10, 14, 14.99, 15, 30, 1000):
        yield Cell("heat", "D", diffusivity, {"diffusivity": diffusivity})
    for reynolds in () if quick else (1, 10, 50, 99, 100, 400, 2000):
        yield Cell("cavity", "Re", reynolds, {"reynolds": reynolds, "force": 120})
    for force in () if quick else (-1200, -120, 0, 119, 120, 240, 600):
        yield Cell("cavity", "force", force, {"force": force})


def _oscillator(quick: bool) -> Iterator[Cell]:
    for percent in (0,) if quick else (0, 1, 5, 20):
        yield Cell("oscillator", "additive", percent, additive=percent / 100)


STUDIES: dict[str, Callable[[bool], Iterator[Cell]]] = {
    "noise": _noise,
    "sparsity": _sparsity,
    "wrongness": _wrongness,
    "oscillator": _oscillator,
}


def study(name: str, directory: str | PathLike[str], quick: bool = False) -> list[dict[str, Any]]:
    """Write the study's page and JSON file, and return a row for each cell and set. Cells found there are reused."""
    folder, stem = made_folder(directory), f"{name}-quick" if quick else name
    claim(folder, [f"{stem}.html", f"{stem}.json"])
    results = [_kept(cell, folder / "studies") for cell in STUDIES[name](quick)]
    rows = [row for result in results for row in result["rows"]]
    _write(folder / f"{stem}.json", rows)
    with writing(folder / f"{stem}.html", f"Beyond the paper: {name}") as page:
        study_figures.fill(page, name, pd.DataFrame(rows), results[0]["paths"])
    return rows


def as_text(rows: list[dict[str, Any]]) -> str:
    table = pd.DataFrame(rows).rename(columns={"raw": "raw RMSE", "auto": "auto RMSE"})
    return table.drop(columns=["planted", "listed"]).to_string(index=False, float_format="{:.4g}".format)


def _kept(cell: Cell, folder: Path) -> dict[str, Any]:
    path = folder / f"{cell.name}.json"
    claim(made_folder(folder), [path.name])
    if not path.exists():
        log.info("Fitting %s", cell.name)
        _write(path, measure(cell))
    return dict(json.loads(path.read_text()))


def _write(path: Path, content: object) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content))


def measure(cell: Cell) -> dict[str, Any]:
    """Scores against the clean truth as `rows`; for a system without space also its `paths` in time."""
    case, name = _case(cell), _VARIABLE[cell.system]
    readings = spoilt(case.observations, name, cell)
    corrector = dm.fit_corrector(case.simulation, readings, forcing=case.forcing)
    estimate = corrector.apply(case.simulation, forcing=case.forcing)
    assert isinstance(estimate, xr.Dataset)
    sets = (
        {"local": case.local, "future": case.future}
        if (case.split == LOCAL).any()
        else {"future": case.future}
    )
    shared = {"system": cell.system, "series": cell.series, "level": cell.level}
    counts = {
        "planted": round(_WILD_SHARE * len(readings)) * cell.outliers,
        "listed": len(corrector.evidence[name].outliers),
    }
    rows = [
        shared | {"set": label} | _scores(case.simulation[name], estimate, truth[name]) | counts
        for label, truth in sets.items()
    ]
    sides = {
        "time": case.truth.time,
        "raw": case.simulation[name],
        "auto": estimate[name],
        "truth": case.truth[name],
    }
    paths = {label: side.to_numpy().tolist() for label, side in sides.items() if not case.split.dims}
    return {"rows": rows, "paths": paths and paths | {"seen": case.seen.stop}}


def _case(cell: Cell) -> CorrectionCase:
    """The cavity is thinned to one component and every fifth frame, so that a study takes minutes."""
    case: CorrectionCase = solve(cell.system, cell.parameters)
    if cell.system != "cavity" or case.forcing is None:
        return case
    simulation, truth, forcing = (
        side.isel(time=slice(None, None, _CAVITY_STRIDE))
        for side in (case.simulation, case.truth[["u"]], case.forcing)
    )
    seen = slice(1, case.seen.stop // _CAVITY_STRIDE)
    return replace(case, simulation=simulation, truth=truth, forcing=forcing, seen=seen)


def spoilt(readings: pd.DataFrame, name: str, cell: Cell) -> pd.DataFrame:
    """Cells share their random draws, so that they differ only in what they vary."""
    rng, values = np.random.default_rng(0), readings[name].to_numpy(float)
    noise, wild, size = rng.normal(size=len(values)), rng.permutation(len(values)), values.std()
    values = values + noise * (cell.additive * size + cell.multiplicative * values)
    wild = wild[: round(_WILD_SHARE * len(values))]
    values[wild] += (
        cell.outliers * size * rng.uniform(*_WILD_SIZES, len(wild)) * rng.choice([-1, 1], len(wild))
    )
    readings = readings.assign(**{name: values})
    if cell.sensors is None:
        return readings
    sensor = readings.groupby(list(readings.columns.drop(["time", name]))).ngroup().to_numpy()
    return readings[rng.permutation(sensor.max() + 1)[sensor] < cell.sensors]


def _scores(raw: xr.DataArray, estimate: xr.Dataset, truth: xr.DataArray) -> dict[str, float]:
    """`t` is Student's, of the gain over stretches of time: under -2, `auto` is significantly worse."""
    known = truth.notnull().to_numpy()
    true, before, after, lower, upper = (
        side.sel(time=truth.time).to_numpy()[known].astype(float)
        for side in (truth, raw, *(estimate[f"{raw.name}{end}"] for end in ("", "_lower", "_upper")))
    )
    return {
        "raw": float(np.sqrt(np.mean((before - true) ** 2))),
        "auto": float(np.sqrt(np.mean((after - true) ** 2))),
        "t": significance(true - before, after - before, np.nonzero(known)[0] * _STRETCHES // len(known)),
        "coverage": float(np.mean((lower <= true) & (true <= upper))),
    }
