"""Small tanh networks on a linear fit, trained by Levenberg-Marquardt within a fixed amount of work."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dynamend.arrays import Floats
from dynamend.effort import by_effort
from dynamend.flowmap.models.polynomial.least_squares import Polynomials
from dynamend.flowmap.models.polynomial.regression import Coordinates, Regression
from dynamend.flowmap.shooting.shot import Shot
from dynamend.numerics.gauss_newton import damped_steps, levenberg_marquardt
from dynamend.numerics.network import initial_layers
from dynamend.numerics.threads import in_threads

MOST_PARAMETERS = 1500  # each iteration costs their square
BEST_ERROR = 1e-5  # of forecasts, in standard deviations: no such network does better
RIDGE = 1.0
_WIDTHS = (18, 16, 12, 8, 5, 3)
_BLOCK_VALUES = 400_000
_MOST_ITERATIONS = 216
_ROUND = 12  # iterations between new weights for the outputs


def parameter_count(inputs: int, widths: Sequence[int], outputs: int) -> int:
    return (inputs + 1) * outputs + sum((a + 1) * b for a, b in pairwise([inputs, *widths, outputs]))


def default_widths(inputs: int, outputs: int, rows: int, effort: str = "normal") -> tuple[int, ...]:
    """Two equal layers, with at least five measured values to a parameter."""
    fitting = (
        w
        for w in _WIDTHS[by_effort(effort, 2, 0, 0) :]
        if 5 * parameter_count(inputs, (w, w), outputs) <= rows * outputs
    )
    return (next(fitting, _WIDTHS[-1]),) * 2


def nominal_seconds(rows: int, outputs: int, parameters: int, substeps: int = 1) -> float:
    """One iteration on one core of a recent machine. Budgets are in these, so that a fit is repeatable."""
    return (
        rows * outputs * parameters * (8e-9 * substeps + 2.2e-11 * parameters) + 3e-11 * parameters**3 + 2e-3
    )


def within(shot: Shot, seconds: float, damping: float = 1e-5) -> Shot:
    """Iterate in rounds, with new weights after each, until the work is spent or nothing is gained."""
    (steps, segments), stepper = shot.segments.rows.shape, shot.stepper
    rows, substeps = (steps - 1) * segments, getattr(stepper, "substeps", 1)
    each = nominal_seconds(rows, len(shot.scatter), len(stepper.law.parameters), substeps)
    each += 1e-9 * 3 * rows * stepper.arithmetic[1] + 1.5e-6 * 5 * steps * max(stepper.arithmetic[0], 100)
    left = int(np.clip(round(seconds / each), 1, _MOST_ITERATIONS))
    while left > 0:
        before, count = shot.scatter, min(left, _ROUND if shot.segments.free else 3 * _ROUND)
        shot, left = shot.improved(count, damping, tolerance=2e-4), left - count
        if (shot.scatter > 0.995 * before).all():
            break
    return shot


def trained_network(
    coordinates: Coordinates,
    variables: Floats,
    targets: Floats,
    widths: Sequence[int],
    seed: int,
    seconds: float,
) -> Regression:
    law = untrained_network(coordinates, variables, targets, widths, seed)
    iterations = int(seconds / nominal_seconds(len(targets), targets.shape[1], len(law.parameters)))
    iterations = min(iterations, 2 * _MOST_ITERATIONS)
    for done in range(0, iterations, 3 * _ROUND):
        before = _scatter(law, variables, targets)
        law = _improved(
            law, variables, targets, before, min(3 * _ROUND, iterations - done), 1e-6 if done else 1e-2
        )
        if (_scatter(law, variables, targets) > 0.97 * before).all():
            break
    return law


def untrained_network(
    coordinates: Coordinates, variables: Floats, targets: Floats, widths: Sequence[int], seed: int
) -> Regression:
    layers = initial_layers([len(coordinates), *widths, targets.shape[1]], np.random.default_rng(seed), 0.1)
    return replace(Polynomials(coordinates, variables, targets, 1).fit(1), layers=layers)


def _scatter(law: Regression, variables: Floats, targets: Floats) -> Floats:
    relative = np.sqrt((((law(variables) - targets) / law.size) ** 2).mean(axis=0))
    return law.size * np.maximum(relative, 0.2 * relative.max() + 1e-16)


def _improved(
    law: Regression, variables: Floats, targets: Floats, scatter: Floats, iterations: int, damping: float
) -> Regression:
    count, weights = len(law.parameters), np.diag(1 / scatter)
    ridge, block = 0.1 * RIDGE, max(_BLOCK_VALUES // (count * len(scatter)), 100)

    def cost(values: Floats) -> float:
        return float(
            (((law.with_parameters(values)(variables) - targets) / scatter) ** 2).sum()
            + ridge * values @ values
        )

    def linearise(values: Floats) -> Callable[[float], Floats]:
        here, normal, gradient = law.with_parameters(values), ridge * np.eye(count), ridge * values
        residuals = (here(variables) - targets) / scatter

        def products(rows: slice) -> tuple[Floats, Floats]:
            seed = np.broadcast_to(weights, (len(variables[rows]), *weights.shape))
            jacobian = here.sensitivity(variables[rows], seed).reshape(-1, count)
            return jacobian.T @ jacobian, residuals[rows].ravel() @ jacobian

        for square, pull in in_threads(
            products, (slice(k, k + block) for k in range(0, len(targets), block))
        ):
            normal, gradient = normal + square, gradient + pull
        return damped_steps(normal, gradient, np.full(count, np.diag(normal).mean()))

    return law.with_parameters(levenberg_marquardt(cost, linearise, law.parameters, iterations, damping)[0])
