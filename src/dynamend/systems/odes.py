"""Ordinary differential equations with known behaviour, and an integrator accurate enough to be the truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import DOP853

from dynamend.arrays import Floats

type Rate = Callable[[float, Floats], Floats]
"""The time derivative at (time, state). The last axis of a state lists its components."""

LORENZ_LYAPUNOV = 0.9056


def integrate(rate: Rate, start: ArrayLike, times: ArrayLike, max_step: float = 0.01) -> Floats:
    """Follow `start`, shaped (..., component) and given at `times[0]`, to (..., time, component).

    The steps are Dormand and Prince's of order 8, at fixed length, so evenly spaced samples follow one
    smooth map and a run does not depend on the others in its batch.
    """
    state, times = np.array(start, dtype=float), np.asarray(times, dtype=float)
    path = np.empty((*state.shape[:-1], len(times), state.shape[-1]))
    path[..., 0, :] = state
    for row, span in enumerate(np.diff(times)):
        count = max(1, int(np.ceil(abs(span) / max_step - 1e-6)))
        for done in range(count):
            state = _step(rate, times[row] + span * done / count, state, span / count)
        path[..., row + 1, :] = state
    return path


def _step(rate: Rate, time: float, state: Floats, length: float) -> Floats:
    slopes = np.empty((len(DOP853.B), state.size))
    for stage, (weights, offset) in enumerate(zip(length * DOP853.A, length * DOP853.C, strict=True)):
        trial = state + (weights[:stage] @ slopes[:stage]).reshape(state.shape)
        slopes[stage] = rate(time + offset, trial).ravel()
    return state + length * (DOP853.B @ slopes).reshape(state.shape)


def lorenz(time: float, state: Floats, sigma: float = 10, rho: float = 28, beta: float = 8 / 3) -> Floats:
    x, y, z = state.T
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z]).T


def hyperbolic(time: float, state: Floats) -> Floats:
    x, y = state.T
    return np.array([-0.05 * x, x * x - y]).T


def cubic_oscillator(time: float, state: Floats) -> Floats:
    x3, y3 = (state * state * state).T
    return np.array([-0.1 * x3 + 2 * y3, -2 * x3 - 0.1 * y3]).T


def van_der_pol(time: float, state: Floats, mu: float = 2) -> Floats:
    x, y = state.T
    return np.array([y, mu * (1 - x * x) * y - x]).T


def hopf(time: float, state: Floats) -> Floats:
    mu, x, y = state.T
    growth = mu - x * x - y * y
    return np.array([0 * mu, growth * x + y, growth * y - x]).T


@dataclass(frozen=True)
class Ode:
    """An equation, its usual sampling step, and the box that runs start in before they `settle`."""

    rate: Rate
    names: tuple[str, ...]
    dt: float
    box: tuple[tuple[float, float], ...]
    settle: float = 0

    def starts(self, runs: int, seed: int = 0) -> Floats:
        low, high = np.transpose(self.box)
        drawn = np.random.default_rng(seed).uniform(low, high, (runs, len(low)))
        return integrate(self.rate, drawn, [0, self.settle])[:, -1]

    def trajectories(self, runs: int, steps: int, dt: float | None = None, seed: int = 0) -> Floats:
        """Shaped (run, steps + 1, component)."""
        return integrate(self.rate, self.starts(runs, seed), (dt or self.dt) * np.arange(steps + 1))


LORENZ = Ode(lorenz, ("x", "y", "z"), 0.01, ((-15, 15), (-20, 20), (5, 40)), settle=10)

# The five systems of Liu, Kutz and Brunton's hierarchical time-steppers, which they run for 5,120 steps.
HIERARCHICAL = {
    "hyperbolic": Ode(hyperbolic, ("x", "y"), 0.01, ((-1, 1), (-1, 1))),
    "cubic": Ode(cubic_oscillator, ("x", "y"), 0.01, ((-1, 1), (-1, 1))),
    "van-der-pol": Ode(van_der_pol, ("x", "y"), 0.01, ((-2, 2), (-4, 4))),
    "hopf": Ode(hopf, ("mu", "x", "y"), 0.01, ((-0.2, 0.6), (-1, 2), (-1, 1))),
    "lorenz": Ode(lorenz, LORENZ.names, 5e-4, LORENZ.box, LORENZ.settle),
}


@dataclass(frozen=True)
class Oscillator:
    """m y'' + c y' + k y = Σ A cos(ω t), on the state (displacement, velocity). `forces` lists (A, ω)."""

    mass: float
    damping: float
    stiffness: float
    forces: tuple[tuple[float, float], ...]

    def force(self, time: ArrayLike) -> Floats:
        amplitudes, frequencies = np.reshape(self.forces, (-1, 2)).T
        return np.cos(np.multiply.outer(time, frequencies)) @ amplitudes

    def __call__(self, time: float, state: Floats) -> Floats:
        displacement, velocity = state.T
        net_force = self.force(time) - self.damping * velocity - self.stiffness * displacement
        return np.array([velocity, net_force / self.mass]).T


# Equations 3 and 4 of "Bridging the Gap", which gives no values: these are our choices.
TRUE_OSCILLATOR = Oscillator(mass=1.0, damping=0.3, stiffness=4.0, forces=((1.0, 1.3), (0.6, 2.9)))
WRONG_OSCILLATOR = Oscillator(mass=1.2, damping=0.5, stiffness=3.4, forces=((1.0, 1.3),))
