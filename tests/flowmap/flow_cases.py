"""Small systems with known answers."""

import numpy as np
import pandas as pd
from scipy.linalg import expm

SPIRAL = np.array([[-0.1, 1.0], [-1.0, -0.1]])


def spiral(times, start=(1.0, 0.0)):
    return np.array([expm(SPIRAL * time) @ start for time in times])


def spirals(runs=3, rows=60, dt=0.1, seed=0):
    starts = np.random.default_rng(seed).uniform(-1, 1, (runs, 2))
    return np.array([spiral(dt * np.arange(rows), start) for start in starts])


def table(runs, dt=0.1, names="xy"):
    frames = [pd.DataFrame(run, columns=list(names)) for run in runs]
    frames = [frame.assign(run=k, time=dt * np.arange(len(frame))) for k, frame in enumerate(frames)]
    return pd.concat(frames, ignore_index=True)


def emptied(truth, states, history=1):
    start = truth.copy()
    start.loc[start.groupby("run").cumcount() >= history, list(states)] = np.nan
    return start


def noisy(runs, size, seed=1):
    return runs + size * np.random.default_rng(seed).normal(size=runs.shape)


def error(flow, truth):
    """The largest error of a forecast from each run's first row."""
    return np.abs(flow.forecast(truth[:, :1], steps=truth.shape[1] - 1) - truth).max()
