"""Inputs of any size for timing, which no method was tuned on."""

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.size import amplitudes, shapes, truth


def record(frames, stations, side=None):
    """An hourly simulation, on a square grid or else at the stations, and the stations' readings."""
    rng, times = np.random.default_rng(0), pd.date_range("2024", periods=frames, freq="h")
    x, y = 0.01 + 0.98 * rng.random((2, stations))

    def table(values):
        places = {"station": [f"s{number}" for number in range(stations)], "x": x, "y": y}
        columns = {name: np.tile(column, frames) for name, column in places.items()}
        return pd.DataFrame({"time": times.repeat(stations), **columns, "level": values.ravel()})

    observed = table(truth(frames, x, y) + 0.02 * rng.normal(size=(frames, stations)))
    if side is None:
        return table(amplitudes(frames, 0) @ shapes(x, y)), observed
    line = np.linspace(0, 1, side)
    basis = shapes(*np.reshape(np.meshgrid(line, line, indexing="ij"), (2, -1)))
    level = (amplitudes(frames, 0).astype("f4") @ basis.astype("f4")).reshape(frames, side, side)
    return xr.Dataset({"level": (("time", "x", "y"), level)}, {"time": times, "x": line, "y": line}), observed


def save(data, path, frames=slice(None)):
    if isinstance(data, xr.Dataset):
        data.isel(time=frames).to_netcdf(path)
    else:
        data[data.time.isin(data.time.unique()[frames])].to_csv(path, index=False)
