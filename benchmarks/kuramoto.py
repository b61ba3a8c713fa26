"""How long forecasts of Kuramoto-Sivashinsky (L = 22) stay valid with default options."""

import argparse
import time

import numpy as np
import xarray as xr
from flow_tools import noisy, valid_steps

import dynamend as dm
from dynamend.systems import kuramoto

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--frames", type=int, default=8000)
parser.add_argument("--dt", type=float, default=0.25)
parser.add_argument("--points", type=int, default=64)
parser.add_argument("--noise", type=float, default=0, help="as a share of the standard deviation")
options = parser.parse_args()
dt, points = options.dt, options.points


def dataset(runs):
    coordinates = {"time": dt * np.arange(runs.shape[1]), "x": kuramoto.grid(points)}
    return xr.Dataset({"u": (("run", "time", "x"), runs)}, coordinates)


record = noisy(kuramoto.trajectories(1, options.frames - 1, dt, points), options.noise)
truth = kuramoto.trajectories(20, round(350 / dt), dt, points, seed=1)
began = time.process_time()
flow = dm.fit_flow_map(dataset(record))
took = time.process_time() - began
forecast = flow.forecast(dataset(truth[:, :1]), steps=truth.shape[1] - 1, members=0).u.to_numpy()
print(flow)
print(f"Learned in {took:.0f} s of CPU time.")
print(f"Valid for {valid_steps(forecast, truth) * dt * kuramoto.LYAPUNOV:.1f} Lyapunov times (median of 20).")
