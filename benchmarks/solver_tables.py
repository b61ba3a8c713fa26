"""A solver's error on seeded random tables: python benchmarks/solver_tables.py SEED [PROBLEM...].

Each figure is the median, over 20 new runs, of a forecast's RMSE in standard deviations.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPRegressor

import dynamend as dm
from dynamend.core.trajectories import Run

ROWS, HISTORY, STEPS = 1000, 40, 30
RECORDS = {"clean": (0, 0), "noisy": (0.05, 0), "gappy": (0.05, 0.5)}


def stepping(rate, dt, substeps):
    def step(x, u):
        h = dt / substeps
        for _ in range(substeps):
            a = rate(x, u)
            b = rate(x + h / 2 * a, u)
            c = rate(x + h / 2 * b, u)
            x = x + h / 6 * (a + 2 * b + 2 * c + rate(x + h * c, u))
        return x

    return step


def parameters(near):
    """Lorenz-63, each parameter up to 15% off."""

    def rate(s, r, b):
        return lambda x, u: np.array([s * (x[1] - x[0]), x[0] * (r - x[2]) - x[1], x[0] * x[1] - b * x[2]])

    true = [near(value) for value in (10, 28, 8 / 3)]
    return stepping(rate(*true), 0.05, 5), stepping(rate(*map(near, true)), 0.05, 2), 3, 0


def integrator(near):
    """A driven van der Pol oscillator, by one step of Euler's method."""
    mu = near(2)

    def rate(x, u):
        return np.array([x[1], mu * (1 - x[0] ** 2) * x[1] - x[0] + u[0]])

    return stepping(rate, 0.15, 4), lambda x, u: x + 0.15 * rate(x, u), 2, 1


def force(near):
    """A driven pendulum without its quadratic drag."""

    def rate(drag):
        return lambda x, u: np.array([x[1], 0.8 * u[0] - 2 * np.sin(x[0]) - (0.2 + drag * abs(x[1])) * x[1]])

    return stepping(rate(near(0.3)), 0.2, 3), stepping(rate(0), 0.2, 1), 2, 1


def thresholds(near):
    """A mass with dry friction and an end stop, too soft and too little damped."""

    def rate(stop, damping):
        def of(x, u):
            contact = stop * np.maximum(x[0] - 0.4, 0) + 0.2 * np.clip(5 * x[1], -1, 1)
            return np.array([x[1], u[0] - x[0] - damping * x[1] - contact])

        return of

    stop = near(8)
    return stepping(rate(stop, 0.3), 0.15, 4), stepping(rate(0.7 * stop, 0.15), 0.15, 2), 2, 1


PROBLEMS = {problem.__name__: problem for problem in (parameters, integrator, force, thresholds)}


def path(step, start, inputs):
    states = [start]
    for u in inputs[:-1]:
        states.append(step(states[-1], u))
    return np.array(states)


def with_network(solver, states, inputs):
    """What a user would write: a small network on the errors of single steps."""
    states = pd.DataFrame(states).interpolate(limit_direction="both").to_numpy()
    known, missed = np.c_[states, inputs][:-1], states[1:] - solver(states[:-1].T, inputs[:-1].T).T
    centre, scale, size = known.mean(axis=0), known.std(axis=0), missed.std(axis=0)
    network = MLPRegressor(hidden_layer_sizes=(32, 32), activation="tanh", solver="lbfgs", random_state=0)
    network.fit((known - centre) / scale, missed / size)
    return lambda x, u: solver(x, u) + size * network.predict((np.r_[x, u][None] - centre) / scale)[0]


def compare(problem, noise, gaps, rng):
    true, solver, width, driven = problem(lambda value: value * rng.uniform(0.85, 1.15))

    def run(rows):
        inputs = path(
            lambda u, kick: 0.93 * u + kick, np.zeros(driven), rng.normal(0, 0.35, (rows + 400, driven))
        )
        return path(true, rng.normal(size=width) / 2, inputs)[400:], inputs[400:]

    def measured(states):
        values = states + noise * spread * rng.normal(size=states.shape)
        values[:-1][rng.random(values[:-1].shape) < gaps] = np.nan
        return values

    def error(forecasts):
        misses = (np.array(forecasts) - [states[HISTORY:] for states, _ in tests]) / spread
        return np.median(np.nan_to_num(np.sqrt((misses**2).mean(axis=(1, 2))), nan=np.inf))

    states, inputs = run(ROWS)
    spread, tests = states.std(axis=0), [run(HISTORY + STEPS) for _ in range(20)]
    record, starts = (
        measured(states),
        [Run(np.arange(len(u)) * 1.0, measured(x[:HISTORY]), u) for x, u in tests],
    )
    found = {}
    for name, step in (("alone", solver), ("network", with_network(solver, record, inputs))):
        found[name] = error([path(step, each.states[-1], each.inputs[HISTORY - 1 :])[1:] for each in starts])
    for name, step in (("without", None), ("with", solver if driven else lambda x: solver(x, None))):
        begun = time.process_time()
        flow = dm.fit_flow_map(np.c_[record, inputs], dt=1, inputs=[width] * driven, solver=step)
        found[name] = error([each.states for each in flow.predict(starts, members=0)])
        found[f"{name}, CPU s"] = time.process_time() - begun
    return ", ".join(f"{name} {value:.2g}" for name, value in found.items()) + f"; {flow.description[-60:]}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[2:] or PROBLEMS:
        for kind, (noise, gaps) in RECORDS.items():
            rng = np.random.default_rng(int(sys.argv[1]))
            print(f"{name}, {kind}: {compare(PROBLEMS[name], noise, gaps, rng)}", flush=True)
