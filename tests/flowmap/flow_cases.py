"""Small systems with known answers."""

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.signal import lfilter

from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.models.delay.delay_map import DelayMap
from dynamend.flowmap.models.delay.kernel_regression import KernelRegression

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


def record(drive, response):
    run = Run(np.arange(len(drive), dtype=float), response[:, None], drive[:, None])
    return Trajectories((run,), Schema.plain("y", "u", 1))


def lag(pole, data):
    """y' = pole y + (1 - 0.9) u, with u at the step's end."""
    linear = np.array([[pole - 1], [0], [0.1]])
    law = KernelRegression(np.zeros(3), np.zeros(1), linear, np.ones(3), np.empty((0, 3)), np.empty((0, 1)))
    return DelayMap.of(law, 1, data, np.zeros(1))


def first_order():
    drive = np.random.default_rng(0).normal(size=3000)
    return record(drive, lfilter([0.1], [1, -0.9], drive))
