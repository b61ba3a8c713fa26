"""Demonstrations of learning: Lorenz from data alone, and an oscillator from data and a wrong equation."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dynamend as dm
from dynamend.evaluation.metrics import rmse
from dynamend.io.read.functions import read_function
from dynamend.report.flow_map import write_report
from dynamend.store.atomic import atomic
from dynamend.systems import odes
from dynamend.workflows.generate import claim, generate, write_files

_PRIOR = '''"""A mass on a spring. The mass, damping and stiffness are wrong, and a force is missing."""

import numpy as np


def spring(t, x):
    displacement, velocity = x
    force = {amplitude} * np.cos({frequency} * t)
    return np.array([velocity, (force - {damping} * velocity - {stiffness} * displacement) / {mass}])
'''
_STATES = ["displacement", "velocity"]
_STEP, _SEEN, _AHEAD, _NOISE = 0.1, 400, 400, 0.01


def lorenz(folder: Path) -> list[str]:
    case = generate("lorenz", folder, runs=8, frames=5000)
    flow, names = dm.fit_flow_map(case.trajectories), list(odes.LORENZ.names)
    forecast = _forecast(flow, case.start, folder)
    errors = (
        (
            lead,
            rmse(
                *(
                    side.loc[np.isclose(side["time"], lead), names].to_numpy()
                    for side in (forecast, case.truth)
                )
            ),
        )
        for lead in (10, 20, 30, 40)
    )
    return [
        str(flow),
        "RMSE on new runs, forecast from their first row: "
        + ", ".join(f"{error:.2g} at t = {lead}" for lead, error in errors),
        f"Leading Lyapunov exponent: {flow.lyapunov_exponent():.3f} (truly {odes.LORENZ_LYAPUNOV}).",
    ]


def oscillator(folder: Path) -> list[str]:
    times = _STEP * np.arange(_SEEN + _AHEAD)
    truth = odes.integrate(odes.TRUE_OSCILLATOR, np.array([1.0, 0.0]), times)
    measured = truth + _NOISE * truth.std(axis=0) * np.random.default_rng(0).normal(size=truth.shape)
    measured[_SEEN:] = np.nan
    start, whole = (
        pd.DataFrame(values, pd.Index(times, name="time"), _STATES).reset_index()
        for values in (measured, truth)
    )
    write_files({"trajectories.csv": start[:_SEEN], "start.csv": start, "truth.csv": whole}, folder)
    prior = _written_prior(folder)
    flow = dm.fit_flow_map(start[:_SEEN], prior=prior)
    estimates = {
        "the prior alone": odes.integrate(prior, measured[_SEEN - 1], times[_SEEN - 1 :])[1:],
        "the prior and what was learned": _forecast(flow, start, folder)[_STATES].to_numpy()[_SEEN:],
    }
    return [
        str(flow),
        f"RMSE over the next {_AHEAD} steps, which the fit never saw:",
        *(f"  {label}: {rmse(values, truth[_SEEN:]):.3g}" for label, values in estimates.items()),
        "In that folder, try: dynamend learn trajectories.csv --prior prior.py:spring -o model.dyn",
    ]


def _written_prior(folder: Path) -> Any:
    wrong = odes.WRONG_OSCILLATOR
    ((amplitude, frequency),) = wrong.forces
    claim(folder, ["prior.py"])
    with atomic(folder / "prior.py") as scratch:
        scratch.write_text(_PRIOR.format(amplitude=amplitude, frequency=frequency, **vars(wrong)))
    return read_function(f"{folder / 'prior.py'}:spring")


def _forecast(flow: Any, start: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Also saves the model and its report."""
    forecast = flow.forecast(start)
    write_files({"forecast.csv": forecast}, folder)
    claim(folder, ["model.dyn"])
    flow.save(folder / "model.dyn")
    write_report(flow, folder / "report.html")
    return forecast
