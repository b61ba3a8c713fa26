"""Draw the README's picture, given the folder that `dynamend demo` wrote."""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

from dynamend.report.page import ESTIMATE, RAW, TRUTH, picture

FILES = {"simulation": "simulation.nc", "corrected": "corrected.nc", "truth": "truth.nc"}
TIME, LAST_OBSERVED = 1.147, 1.0

runs = {
    name: xr.load_dataset(Path(sys.argv[1]) / file).isel(x=slice(1, -1), y=slice(1, -1))
    for name, file in FILES.items()
}
with picture(Path(__file__).with_name("cavity.png"), 1, 4, 2.5, width_ratios=[1, 1, 1, 1.7]) as axes:
    for panel, (name, run) in zip(axes[0, :3], runs.items(), strict=True):
        frame = run.sel(time=TIME, method="nearest").transpose("y", "x")
        panel.pcolormesh(frame.x, frame.y, np.hypot(frame.u, frame.v), vmin=0, vmax=0.7, cmap="Blues")
        panel.quiver(*(frame.thin(3)[key] for key in "xyuv"), color=TRUTH, scale=5, width=0.007)
        panel.set(title=f"{name}, t = {TIME}", aspect=1, xticks=[], yticks=[])
        panel.spines[:].set_visible(True)
    series = axes[0, 3]
    for (name, run), colour, dash in zip(runs.items(), (RAW, ESTIMATE, TRUTH), "--:", strict=True):
        point = run.u.sel(x=0.5, y=0.75, method="nearest").sel(time=slice(0.85, 1.25))
        series.plot(point.time, point, dash, color=colour, label=name, lw=1.6)
    series.axvspan(0.85, LAST_OBSERVED, color="#eef1f4", zorder=0)
    series.set(title="u at one point; observations end at t = 1", xlim=(0.85, 1.25), ylim=(-0.8, 1.15))
    series.legend(ncols=3, loc="upper center", columnspacing=0.8, handlelength=1.3, handletextpad=0.4)
