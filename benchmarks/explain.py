"""Learn or correct from the generated systems, explain the result, and compare with the true coefficients."""

import logging

import numpy as np
from flow_tools import noisy

import dynamend as dm
from dynamend.systems.odes import TRUE_OSCILLATOR, WRONG_OSCILLATOR, integrate

logging.getLogger("dynamend").setLevel(logging.ERROR)
SEEDS = range(3)
LORENZ = {"x": {"x": -10, "y": 10}, "y": {"x": 28, "y": -1, "x z": -1}, "z": {"z": -8 / 3, "x y": 1}}


def report(title, found, truth=None):
    print(title, *found.laws, sep="\n  ")
    if truth and all(found[name].terms.keys() == terms.keys() for name, terms in truth.items()):
        errors = [
            abs(found[name].terms[term] / terms[term] - 1) for name, terms in truth.items() for term in terms
        ]
        print(f"  the right terms; worst coefficient off by {max(errors):.2%}", flush=True)
    elif truth:
        print("  wrong terms", flush=True)


for seed in SEEDS:
    flow = dm.fit_flow_map(dm.generate("lorenz", noise=0.05, seed=seed).trajectories)
    report(f"Lorenz at 5% noise, seed {seed}", dm.explain(flow), LORENZ)

for seed in SEEDS:
    case = dm.generate("heat", seed=seed)
    corrected = dm.fit_corrector(case.simulation, case.observations).apply(case.simulation)
    report(
        f"Corrected heat field, seed {seed}", dm.explain(corrected), {"temperature": {"temperature_xx": 15}}
    )

swings = noisy(integrate(TRUE_OSCILLATOR, np.array([[1.0, 0.0]]), 0.1 * np.arange(600)), 0.05, 0)
flow = dm.fit_flow_map(swings, dt=0.1, prior=WRONG_OSCILLATOR)
report("Oscillator at 5% noise; the truth is 1.2 prior - 0.6 x0 + 0.2 x1 + 0.6 cos(2.9 t)", dm.explain(flow))

field = dm.generate("kuramoto", frames=1000, noise=0.05).trajectories
report(
    "Kuramoto-Sivashinsky field at 5% noise",
    dm.explain(field),
    {"u": {"u_xx": -1, "u u_x": -1, "u_xxxx": -1}},
)
