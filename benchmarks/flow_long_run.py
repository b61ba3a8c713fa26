"""Run learned Lorenz systems for a million steps; print their statistics and leading Lyapunov exponents."""

import logging
import time

import numpy as np
from flow_tools import lecture_data, noisy

import dynamend as dm
from dynamend.systems.odes import LORENZ_LYAPUNOV

np.set_printoptions(precision=2, suppress=True)
logging.getLogger("dynamend").setLevel(logging.ERROR)


def statistics(states):
    return (
        f"mean {states.mean(axis=0)}, std {states.std(axis=0)}, from {states.min(axis=0)} to"
        f" {states.max(axis=0)}"
    )


train, truth = lecture_data()
print("equations:", statistics(truth.reshape(-1, 3)))
for noise in (0, 0.05):
    flow = dm.fit_flow_map(noisy(train, noise), dt=0.01)
    began = time.process_time()
    path = flow.forecast(truth[0, 0], steps=1_000_000)
    print(f"{flow.description}, noise {noise:.0%}, {time.process_time() - began:.0f} s:", statistics(path))
    exponent = flow.lyapunov_exponent(steps=1_000_000 // 64)
    print(f"  exponent {exponent:.4f}, {exponent / LORENZ_LYAPUNOV - 1:+.1%} from {LORENZ_LYAPUNOV}")
