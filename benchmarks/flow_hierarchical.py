"""Print the hierarchical stepper's test MSE on the five systems of Liu, Kutz and Brunton."""

import logging
import time

import numpy as np
from flow_tools import forecast_of, noisy

import dynamend as dm
from dynamend.systems.odes import HIERARCHICAL

STEPS = 5120
logging.getLogger("dynamend").setLevel(logging.ERROR)

for name, ode in HIERARCHICAL.items():
    train, truth = ode.trajectories(200, STEPS), ode.trajectories(100, STEPS, seed=1)
    for noise in (0, 0.01):
        began = time.process_time()
        flow = dm.fit_flow_map(noisy(train, noise), dt=ode.dt, method="hierarchical")
        took, top = time.process_time() - began, len(flow.stepper.levels) - 1
        error = np.mean((forecast_of(flow, truth) - truth) ** 2)
        evaluations = (STEPS >> top) + (STEPS % 2**top).bit_count()
        print(
            f"{name}, noise {noise:.0%}: MSE {error:.2g}; {evaluations} evaluations reach the end;"
            f" {took:.0f} s",
            flush=True,
        )
