"""Compare a wrong equation alone, learning alone, and the two together, on little noisy data."""

import logging

import numpy as np
from flow_tools import forecast_of, noisy, valid_steps

import dynamend as dm
from dynamend.systems.odes import (
    LORENZ,
    LORENZ_LYAPUNOV,
    TRUE_OSCILLATOR,
    WRONG_OSCILLATOR,
    integrate,
    lorenz,
)

logging.getLogger("dynamend").setLevel(logging.ERROR)
SEEDS = range(5)


def compare(title, prior, dt, truth, draw, score):
    alone = integrate(prior, truth[:, 0], dt * np.arange(truth.shape[1]))
    print(f"{title}\n  prior alone: {score(alone, truth):.3g}")
    for name, given in (("learning alone", None), ("prior and learning", prior)):
        flows = [dm.fit_flow_map(draw(seed), dt=dt, prior=given) for seed in SEEDS]
        scores = [score(forecast_of(flow, truth), truth) for flow in flows]
        print(
            f"  {name}: median {np.median(scores):.3g} of {np.round(scores, 4)}; {flows[0].description}",
            flush=True,
        )


def swings(runs, steps, seed):
    return integrate(
        TRUE_OSCILLATOR, np.random.default_rng(seed).uniform(-1, 1, (runs, 2)), 0.1 * np.arange(steps)
    )


compare(
    "Mass-spring-damper, one run of 200 rows, 5% noise: RMSE of the displacement over 600 steps",
    WRONG_OSCILLATOR,
    0.1,
    swings(20, 601, seed=99),
    lambda seed: noisy(swings(1, 200, seed), 0.05, seed),
    lambda estimate, truth: np.sqrt(np.mean((estimate - truth)[..., 0] ** 2)),
)
compare(
    "Lorenz with ρ = 24 for 28, one run of 100 rows, 5% noise: valid Lyapunov times",
    lambda t, x: lorenz(t, x, rho=24),  # so that ρ is no named parameter
    0.02,
    LORENZ.trajectories(50, 600, 0.02, seed=99),
    lambda seed: noisy(LORENZ.trajectories(1, 99, 0.02, seed), 0.05, seed),
    lambda estimate, truth: valid_steps(estimate, truth) * 0.02 * LORENZ_LYAPUNOV,
)
