"""Data and scores that the flow-map benchmarks share."""

import numpy as np
import pandas as pd

from dynamend.systems.odes import integrate, lorenz


def lecture_data(test_steps=4500):
    """The lecture's 100 runs of 8 time units at 0.01, and 50 test runs that start on the attractor."""
    rng = np.random.default_rng(0)
    train = integrate(lorenz, rng.uniform(-15, 15, (100, 3)), 0.01 * np.arange(801), 0.005)
    starts = integrate(lorenz, rng.uniform(-15, 15, (50, 3)), [0, 10])[:, -1]
    return train, integrate(lorenz, starts, 0.01 * np.arange(test_steps + 1), 0.005)


def noisy(runs, share, seed=1):
    return runs + share * runs.std(axis=(0, 1)) * np.random.default_rng(seed).normal(size=runs.shape)


def valid_steps(estimate, truth):
    """The median number of steps until the error reaches 0.4 standard deviations."""
    error = np.sqrt((((estimate - truth) / truth.std(axis=(0, 1))) ** 2).mean(axis=2))[:, 1:]
    return float(np.median(np.cumprod(error < 0.4, axis=1).sum(axis=1)))


def forecast_of(flow, truth):
    names = list(flow.schema.states)
    start = pd.DataFrame(truth[:, 0], columns=names).assign(run=range(len(truth)), time=0.0)
    return flow.forecast(start, steps=truth.shape[1] - 1, members=0)[names].to_numpy().reshape(truth.shape)
