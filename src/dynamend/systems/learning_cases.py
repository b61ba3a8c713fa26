"""Trajectories to learn from, and unseen runs to forecast."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from dynamend.arrays import Floats
from dynamend.systems import kuramoto, odes

_UNSEEN_RUNS = 5


@dataclass(frozen=True, eq=False)
class LearningCase:
    """`truth` holds other runs than `trajectories`, and `start` is `truth` with only its first states."""

    trajectories: xr.Dataset | pd.DataFrame
    start: xr.Dataset | pd.DataFrame
    truth: xr.Dataset | pd.DataFrame

    def files(self) -> dict[str, xr.Dataset | pd.DataFrame]:
        suffix = ".csv" if isinstance(self.truth, pd.DataFrame) else ".nc"
        return {name + suffix: content for name, content in vars(self).items()}


def ode_case(
    ode: odes.Ode, /, runs: int = 20, frames: int = 1000, dt: float = 0.01, noise: float = 0, seed: int = 0
) -> LearningCase:
    paths = ode.trajectories(runs + _UNSEEN_RUNS, frames - 1, dt, seed)
    seen = _noisy(paths[:runs], noise, seed)
    truth = _table(paths[runs:], ode.names, dt)
    start = truth.copy()
    start.loc[start["time"] > 0, list(ode.names)] = np.nan
    return LearningCase(_table(seen, ode.names, dt), start, truth)


def kuramoto_case(frames: int = 8000, dt: float = 0.25, noise: float = 0, seed: int = 0) -> LearningCase:
    seen, unseen = kuramoto.trajectories(2, frames - 1, dt, seed=seed)
    coordinates = {"time": dt * np.arange(frames), "x": kuramoto.grid()}
    record, truth = (
        xr.Dataset({"u": (("time", "x"), values)}, coordinates)
        for values in (_noisy(seen[None], noise, seed)[0], unseen)
    )
    truth = truth.isel(time=slice(1000))
    return LearningCase(record, truth.where(truth["time"] == 0), truth)


def _noisy(paths: Floats, noise: float, seed: int) -> Floats:
    """`noise` is a share of each component's standard deviation."""
    return paths + noise * paths.std(axis=(0, 1)) * np.random.default_rng([seed, 1]).normal(size=paths.shape)


def _table(paths: Floats, names: tuple[str, ...], dt: float) -> pd.DataFrame:
    run, frame = np.indices(paths.shape[:2]).reshape(2, -1)
    states = dict(zip(names, paths.reshape(-1, len(names)).T, strict=True))
    return pd.DataFrame({"run": run, "time": dt * frame, **states})
