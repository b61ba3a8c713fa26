"""Small simulations with errors that were planted, so that the right correction is known."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter


def red_noise(shape, kept, seed):
    noise = np.random.default_rng(seed).normal(size=shape)
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], noise, axis=0)


def weather(frames=400, seed=0, size=(12, 10), width=3.0):
    """A smooth random field on a lon/lat grid, every six hours."""
    lon, lat = np.linspace(0, width, size[0]), np.linspace(50, 52, size[1])
    waves = np.array(
        [np.cos(a * (lon[:, None] + 0.3) + b * (lat - 49)) for a in (0, 0.7, 1.4) for b in (0, 1.2)]
    )
    values = np.tensordot(red_noise((frames, len(waves)), 0.8, seed), waves, 1) / 2
    times = pd.date_range("2020-01-01", periods=frames, freq="6h")
    return xr.DataArray(values, {"time": times, "lon": lon, "lat": lat}, name="h")


def stations(count=12, seed=0, lon=(0.1, 2.9)):
    rng = np.random.default_rng(seed)
    names = [f"s{number}" for number in range(count)]
    places = {"lon": rng.uniform(*lon, count), "lat": rng.uniform(50.1, 51.9, count)}
    return {axis: xr.DataArray(values, {"station": names}) for axis, values in places.items()}


def measured(truth, places=None, noise=0.0, seed=1):
    table = truth.interp(places or stations()).rename("h").to_dataframe().reset_index()
    return table.assign(h=table.h + noise * np.random.default_rng(seed).normal(size=len(table)))


def rmse(first, second):
    return float(np.sqrt(np.mean(np.asarray(first - second) ** 2)))


def covered(corrected, truth):
    return float(np.mean(np.asarray((corrected.h_lower <= truth) & (truth <= corrected.h_upper))))


def peninsula(frames=120, seed=0):
    """Two bays that meet only in the north. Returns the simulation, the truth and twelve gauges' readings.

    The error changes smoothly along the water, from one bay's head round the tip to the other's.
    """
    simulation = weather(frames, seed, size=(31, 24))
    lon, lat = simulation.lon, simulation.lat
    simulation = simulation.where((abs(lon - 1.5) > 0.12) | (lat > 51.6))
    side = np.arctan2(lon - 1.5, 3 * (lat - 51.6)) / np.pi
    truth = simulation + side * (1 + 0.5 * xr.DataArray(red_noise(frames, 0.9, seed + 1), dims="time"))
    places = stations(12, seed, lon=(0.1, 2.5))
    places["lon"] = places["lon"] + 0.4 * (places["lon"] > 1.3)
    return simulation, truth, measured(truth, places, noise=0.02)
