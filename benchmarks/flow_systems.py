"""Score `auto` on clean, coarse and noisy Lorenz, and on systems that are not polynomial."""

import logging
import time

import numpy as np
from flow_tools import forecast_of, lecture_data, noisy, valid_steps
from scipy.signal import butter, filtfilt

import dynamend as dm
from dynamend.systems.odes import LORENZ_LYAPUNOV, integrate

logging.getLogger("dynamend").setLevel(logging.ERROR)
rng = np.random.default_rng(0)


def fitted(name, train, **options):
    began = time.process_time()
    flow = dm.fit_flow_map(train, **options)
    print(f"{name}: {flow.description}; {time.process_time() - began:.0f} s", flush=True)
    return flow


def chaotic(name, train, truth, dt):
    flow = fitted(name, train, dt=dt)
    exponent = LORENZ_LYAPUNOV if "Lorenz" in name else flow.lyapunov_exponent()
    valid = valid_steps(forecast_of(flow, truth), truth) * dt
    print(f"  valid for {valid:.3g}, or {valid * exponent:.3g} Lyapunov times", flush=True)


def chua(time, state):
    x, y, z = state.T
    return np.array([15.6 * (y - 2 / 7 * x + 3 / 7 * np.clip(x, -1, 1)), x - y + z, -28 * y]).T


def thomas(time, state):
    return np.sin(np.roll(state, -1, axis=-1)) - 0.18 * state


def rig():
    """A mass on a spring, with dry friction and a drive that saturates: 5,000 rows of position, speed, drive."""
    times, drive = 0.05 * np.arange(5000), filtfilt(*butter(2, 0.06), rng.normal(size=5000))
    drive /= drive.std()

    def rate(time, state):
        push = 3 * np.clip(np.interp(time, times, drive), -0.8, 0.8)
        return np.array([state[1], push - 4 * state[0] - 0.2 * state[1] - 0.6 * np.tanh(state[1] / 0.03)])

    return np.column_stack([integrate(rate, [1, 1], times, 0.025), drive])


train, truth = lecture_data()
chaotic("Lorenz, clean", train, truth, 0.01)
chaotic("Lorenz, every 25th row", train[:, ::25], truth[:, ::25], 0.25)
chaotic("Lorenz, 5% noise", noisy(train, 0.05), truth, 0.01)

for rate, dt, box in ((chua, 0.02, [1, 0.1, 0.5]), (thomas, 0.15, 4)):
    starts = integrate(rate, rng.uniform(-1, 1, (150, 3)) * box, [0, 500 * dt], dt)[:, -1]
    runs = integrate(rate, starts, dt * np.arange(2001), dt / 2)
    chaotic(f"{rate.__name__.title()}, 5% noise", noisy(runs[:100, :801], 0.05), runs[100:], dt)

record, test = rig(), rig()
record[:, :2] = noisy(record[None, :, :2], 0.02)[0]
start = test.copy()
start[1:, :2] = np.nan
estimate = fitted("Rig, 2% noise", record, dt=0.05, inputs=[2]).forecast(start)
print(
    f"  free-run error {np.sqrt(np.mean(((estimate - test) / test.std(axis=0))[:, :2] ** 2)):.2%} of the spread"
)
