"""Test the lecture's claim that its network stays on a Lorenz path longer than Runge-Kutta at Δt = 0.01."""

import logging
import time

import numpy as np
from flow_tools import forecast_of, lecture_data, valid_steps
from scipy.integrate import solve_ivp

import dynamend as dm
from dynamend.numerics.runge_kutta import runge_kutta_step
from dynamend.systems.odes import LORENZ_LYAPUNOV, lorenz

logging.getLogger("dynamend").setLevel(logging.ERROR)
train, truth = lecture_data(test_steps=2000)
times = 0.01 * np.arange(truth.shape[1])


def show(name, estimate):
    print(f"{name}: {valid_steps(estimate, truth) * 0.01 * LORENZ_LYAPUNOV:.2f} Lyapunov times", flush=True)


def stepped(step):
    path = [truth[:, 0]]
    for _ in times[1:]:
        path.append(step(path[-1]))
    return np.stack(path, axis=1)


show("Euler", stepped(lambda x: x + 0.01 * lorenz(0, x)))
show("Runge-Kutta, order 2", stepped(lambda x: x + 0.01 * lorenz(0, x + 0.005 * lorenz(0, x))))
show("Runge-Kutta, order 4", stepped(lambda x: runge_kutta_step(lorenz, x, 0.01, order=4)))
show(
    "solve_ivp, default tolerances",
    np.array([solve_ivp(lorenz, times[[0, -1]], x, t_eval=times).y.T for x in truth[:, 0]]),
)
began = time.process_time()
flow = dm.fit_flow_map(train, dt=0.01, method="lecture")
show(f"the lecture's network, {time.process_time() - began:.0f} s", forecast_of(flow, truth))
