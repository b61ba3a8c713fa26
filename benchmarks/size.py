"""Time and memory of `dynamend correct` on large made-up runs.

Usage: python benchmarks/size.py FOLDER grid|stations|mesh [SHARE]

SHARE scales the number of frames (grid), stations (stations) or nodes (mesh). At 1, `grid` needs 40 GB of disk.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
from scipy.signal import lfilter

WAVES = np.array([(a, b) for a in (0, 3, 7) for b in (0, 4, 9)])


def shapes(x, y):
    return np.cos(WAVES[:, :1] * (x + 0.3) + WAVES[:, 1:] * (y + 0.1))


def amplitudes(frames, seed):
    return lfilter([0.15], [1, -0.9], np.random.default_rng(seed).normal(size=(frames, len(WAVES))), axis=0)


def truth(frames, x, y):
    """The simulation is too weak, too low in the east, and misses some weather."""
    return (1.3 * amplitudes(frames, 0) + 0.2 * amplitudes(frames, 1)) @ shapes(x, y) + 0.5 * x


def write_simulation(path, frames, coords, x, y):
    xr.Dataset(coords={"time": np.arange(float(frames)), **coords}).to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        dims = ("node",) if "node" in file.dimensions else ("x", "y")
        level, basis = file.createVariable("level", "f4", ("time", *dims)), shapes(x, y)
        level.coordinates = "x y"
        for frame, row in enumerate(amplitudes(frames, 0)):
            level[frame] = (row @ basis).reshape(level.shape[1:])


def main(folder, case, share=1.0):
    rng, share = np.random.default_rng(0), float(share)
    frames, count, side = {
        "grid": (int(8000 * share), 2000, 500),
        "stations": (50, int(20_000 * share), 100),
        "mesh": (100, 200, 0),
    }[case]
    if side:
        line = np.linspace(0, 1, side)
        coords, (x, y) = {"x": line, "y": line}, np.reshape(np.meshgrid(line, line, indexing="ij"), (2, -1))
    else:
        x, y = rng.random((2, int(1_000_000 * share)))
        coords = {"x": ("node", x), "y": ("node", y)}
    simulation, observed, out = (Path(folder) / name for name in ("simulation.nc", "observed.nc", "out.nc"))
    write_simulation(simulation, frames, coords, x, y)
    places = 0.01 + 0.98 * rng.random((2, count))
    values = (truth(frames, *places) + 0.02 * rng.normal(size=(frames, count))).astype("f4")
    at = {"time": np.arange(float(frames)), "x": ("station", places[0]), "y": ("station", places[1])}
    xr.Dataset({"level": (("time", "station"), values)}, at).to_netcdf(observed)

    began = time.perf_counter()
    _, status, usage = os.wait4(
        subprocess.Popen(["dynamend", "correct", simulation, observed, "-o", out]).pid, 0
    )
    took = time.perf_counter() - began
    if status:
        sys.exit("the command failed")
    last = (1.3 * amplitudes(frames, 0)[-1] + 0.2 * amplitudes(frames, 1)[-1]) @ shapes(x, y) + 0.5 * x
    raw, corrected = (xr.open_dataset(path).level[-1].to_numpy().ravel() - last for path in (simulation, out))
    print(
        f"{case}: {len(x):,} sites, {frames:,} frames, {count:,} stations: {took:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GB resident; "
        f"RMSE of the last frame {np.sqrt(np.mean(corrected**2)):.2g} (raw {np.sqrt(np.mean(raw**2)):.2g})"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
