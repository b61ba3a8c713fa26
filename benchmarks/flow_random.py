"""Random processes learned with the defaults, against the quantile loss of their true laws."""

import logging
import sys
import time

import numpy as np
import pandas as pd

import dynamend as dm

ROWS, STARTS, PATHS, LEADS = 8000, 60, 200, 40
PERCENTS = np.arange(5, 100, 10)


def diffusion(drift, size, dt, substeps=5):
    """One step of dx = drift dt + size dW, for (state, path) arrays."""

    def step(x, rng):
        for _ in range(substeps):
            h = dt / substeps
            moved = x + size(x) * h**0.5 * rng.normal(size=x.shape)
            rate = np.array(drift(*x))
            x = moved + h * (rate + np.array(drift(*(moved + h * rate)))) / 2
        return x

    return step


def lorenz(x, y, z):
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


PROCESSES = {
    "Ornstein-Uhlenbeck": ([2], diffusion(lambda x: [1.4 - 0.7 * x], lambda _: 0.5, 0.1)),
    "square root": ([1], diffusion(lambda x: [0.8 - 0.8 * x], lambda x: 0.8 * x.clip(0) ** 0.5, 0.1)),
    "geometric": ([100], lambda x, rng: x * np.exp(0.0003 + 0.02 * rng.normal(size=x.shape))),
    "tilted well": ([1], diffusion(lambda x: [0.15 + x - x**3], lambda _: 0.55, 0.1)),
    "triple well": ([0], diffusion(lambda x: [-x * (x**2 - 1) * (x**2 - 4) / 3], lambda _: 0.9, 0.05)),
    "double well, long step": ([1], diffusion(lambda x: [x - x**3], lambda _: 0.6, 1, 20)),
    "Duffing, noisy force": (
        [1, 0],
        diffusion(lambda x, v: [v, x - x**3 - 0.3 * v], lambda _: np.array([[0], [0.4]]), 0.2),
    ),
    "predator and prey": (
        [1, 1],
        diffusion(lambda x, y: [x * (1 - 0.2 * x - y), 0.7 * y * (x - 1)], lambda x: 0.2 * x, 0.2),
    ),
    "Lorenz": ([1, 1, 20], diffusion(lorenz, lambda _: 2, 0.02)),
    "Student's t": ([0], lambda x, rng: 0.9 * x + 0.3 * rng.standard_t(3, size=x.shape)),
    "Ricker map": ([0.7], lambda x, rng: x * np.exp(2.6 * (1 - x) + 0.1 * rng.normal(size=x.shape))),
}


def simulated(step, x, steps, rng):
    """(step, state, path)."""
    return np.array([x := step(x, rng) for _ in range(steps)])


def quantile_loss(quantiles, truth):
    misses = (truth - each[..., None] for each in quantiles)
    return np.mean([(miss * (p / 100 - (miss < 0))).mean() for p, miss in zip(PERCENTS, misses, strict=True)])


def measure(first, step, rng):
    first, names = np.array(first, float)[:, None], list("xyz"[: len(first)])
    record = pd.DataFrame(simulated(step, first, ROWS + 100, rng)[100:, :, 0], columns=names)
    starts = simulated(step, first.repeat(STARTS, axis=1), 300, rng)[-1]
    truth, rival = (
        simulated(step, starts.repeat(count, axis=1), LEADS, rng)[:, 0].reshape(LEADS, STARTS, count)
        for count in (PATHS, 1000)
    )
    began = time.process_time()
    flow = dm.fit_flow_map(record.assign(time=np.arange(ROWS)))
    start = pd.DataFrame(starts.T, columns=names).assign(run=np.arange(STARTS), time=0)
    out = flow.forecast(start, steps=LEADS, quantiles=PERCENTS.tolist())
    seconds, out = time.process_time() - began, out[out.time > 0].pivot(index="time", columns="run")
    own = quantile_loss([out[f"x_q{percent:02d}"].to_numpy() for percent in PERCENTS], truth)
    inside = (out.x_lower.to_numpy()[..., None] <= truth) & (truth <= out.x_upper.to_numpy()[..., None])
    return own / quantile_loss(np.quantile(rival, PERCENTS / 100, axis=2), truth), inside.mean(), seconds


if __name__ == "__main__":
    logging.getLogger("dynamend").setLevel(logging.ERROR)
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 7
    for name, process in PROCESSES.items():
        ratio, coverage, seconds = measure(*process, np.random.default_rng(seed))
        print(f"| {name} | {ratio:.3f} | {coverage:.2f} | {seconds:.0f} s |", flush=True)
