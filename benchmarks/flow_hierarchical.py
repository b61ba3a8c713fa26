"""Print the hierarchical stepper's test MSE on the five systems of Liu, Kutz and Brunton.

Usage: python flow_hierarchical.py [NOISE], with the noise as a share of each state's standard deviation.
"""

import logging
import sys
import time

import numpy as np
from flow_tools import forecast_of, noisy

import dynamend as dm
from dynamend.systems.odes import HIERARCHICAL

STEPS = 5120
logging.getLogger("dynamend").setLevel(logging.ERROR)
noise = float(sys.argv[1]) if sys.argv[1:] else 0

for name, ode in HIERARCHICAL.items():
    train, truth = np.split(ode.trajectories(200, STEPS), 2)
    began = time.process_time()
    flow = dm.fit_flow_map(noisy(train, noise), dt=ode.dt, method="hierarchical")
    took, top = time.process_time() - began, len(flow.stepper.levels) - 1
    error = np.mean((forecast_of(flow, truth) - truth) ** 2)
    evaluations = (STEPS >> top) + (STEPS % 2**top).bit_count()
    print(f"{name}: MSE {error:.2g}; {evaluations} evaluations reach the end; {took:.0f} s", flush=True)
