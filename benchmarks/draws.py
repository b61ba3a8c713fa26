"""How often intervals from 59 draws hold the truth, on seeded random grids. Usage: python draws.py [PROBLEMS]"""

import logging
import sys

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import dynamend as dm

FRAMES, FITTED, SIDE = 1800, 900, 12
KINDS = [lambda z: 10 + 2 * z, lambda z: np.exp(2 + 0.8 * z), lambda z: 5 * (z - 0.4).clip(0) ** 1.6]


def weather(rng, frames, kept, reach):
    white = rng.normal(size=(frames + 200, SIDE + 20, SIDE + 20))
    smooth = gaussian_filter(white, (0, reach, reach))[:, 10:-10, 10:-10]
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], smooth / smooth.std(), axis=0)[200:]


def covered(statistic, draws, truth):
    ordered, true = np.sort(statistic(draws), axis=0), statistic(truth)
    return np.mean((true >= ordered[2]) & (true <= ordered[-3]))


def problem(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % 3]
    kept, reach, gauges = rng.choice([0.3, 0.7, 0.9]), rng.choice([1, 2, 4.0]), rng.choice([6, 12, 25])
    signal = weather(rng, FRAMES, 0.8, 3)
    error = 0.9 * weather(rng, FRAMES, kept, reach) + 0.3 * rng.normal(size=signal.shape)
    error += 0.3 * weather(rng, 1, 0, 3)
    coords = {
        "time": pd.date_range("2000", periods=FRAMES),
        "y": np.arange(SIDE) * 1.0,
        "x": np.arange(SIDE) * 1.0,
    }
    simulation = xr.DataArray(kind(0.9 * signal + 0.2), coords, name="v")
    truth = simulation.copy(data=kind(0.8 * signal + 0.5 * error))
    y, x = (xr.DataArray(each, dims="gauge") for each in np.divmod(rng.permutation(SIDE**2)[:gauges], SIDE))
    seen = truth.isel(time=slice(FITTED), y=y, x=x).to_dataframe().reset_index().drop(columns="gauge")
    out = dm.fit_corrector(simulation, seen, effort="quick").apply(simulation, observations=seen, samples=59)
    later, true = out.isel(time=slice(FITTED, None)), truth.values[FITTED:]
    top = later.v_mean.values >= np.quantile(later.v_mean, 0.9)
    sides = later.v.values, true
    return {
        "a month's total in a cell": covered(
            lambda a: a.reshape(*a.shape[:-3], -1, 30, SIDE, SIDE).sum(-3), *sides
        ),
        "the area mean, later": covered(lambda a: a.mean((-1, -2)), *sides),
        "the area mean, with readings": covered(
            lambda a: a[..., :FITTED, :, :].mean((-1, -2)), out.v.values, truth.values
        ),
        "a value in the top tenth": ((true >= later.v_lower) & (true <= later.v_upper)).values[top].mean(),
        "standard deviation over the true one": sides[0].std() / true.std(),
        "share of zeros less the true one": (sides[0] == 0).mean() - (true == 0).mean(),
    }


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    found = pd.DataFrame(map(problem, range(int(sys.argv[1]) if sys.argv[1:] else 9)))
    print(found.agg(["mean", "min", "max"]).T.round(2))
