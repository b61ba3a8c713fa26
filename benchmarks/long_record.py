"""Time and memory of `dynamend learn` and `forecast` on a long made-up record of 64 × 64 cells.

Usage: python benchmarks/long_record.py FOLDER FRAMES [STEPS]

65,536 frames take 1 GiB of disk. The forecast starts from the whole record.
"""

import os
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

LINE = np.linspace(0, 6, 64)
RATES = np.array([0.11, 0.23, 0.37])
SHAPES = np.exp(1j * np.multiply.outer([1, 2, 3], LINE + 0.5 * LINE[:, None])).reshape(3, -1)


def waves(frames):
    return (np.exp(-1j * np.outer(frames, RATES)) @ SHAPES).real.reshape(-1, 64, 64)


def write_record(path, frames):
    xr.Dataset(coords={"time": np.arange(float(frames)), "y": LINE, "x": LINE}).to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        level = file.createVariable("level", "f4", ("time", "y", "x"))
        for first in range(0, frames, 256):
            level[first : first + 256] = waves(np.arange(first, min(first + 256, frames)))


def measure(*words):
    _, status, usage = os.wait4(subprocess.Popen(["dynamend", *words]).pid, 0)
    if status:
        sys.exit("the command failed")
    print(
        f"{words[0]}: {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GiB resident"
    )


def main(folder, frames, steps="100"):
    record, model, out = (Path(folder) / name for name in ("record.nc", "model.dyn", "out.nc"))
    write_record(record, int(frames))
    measure("learn", record, "-o", model, "--method", "pod", "--effort", "quick")
    measure("forecast", model, record, "-o", out, "--steps", steps)
    last = xr.open_dataset(out).level[-1]
    print(f"largest error of the last frame: {np.abs(last - waves([float(last.time)])[0]).max():.2g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
