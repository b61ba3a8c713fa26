"""Seeded systems whose equations have named parameters. Each default is the true value."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature

import numpy as np
import pandas as pd
import xarray as xr
from scipy.integrate import solve_ivp

from dynamend.systems.odes import integrate


def double_pendulum(t, x, m=0.6, l1=0.9, l2=0.7, g1=10.9, c1=0.08, c2=0.05):
    """`m` is the lower mass over the upper one. The weight acts on the upper arm through `g1`."""
    a, b, p, q = x
    sin, cos = np.sin(a - b), np.cos(a - b)
    upper = -m * l2 * q**2 * sin - (1 + m) * g1 * np.sin(a) - c1 * p + c2 * (q - p)
    lower = l1 * p**2 * sin - 9.81 * np.sin(b) - c2 * (q - p) / m
    inertia = 1 + m * sin**2
    return [
        p,
        q,
        (upper - m * cos * lower) / (l1 * inertia),
        ((1 + m) * lower - cos * upper) / (l2 * inertia),
    ]


def lorenz(t, x, sigma=10.0, rho=28.0, beta=8 / 3):
    return [sigma * (x[1] - x[0]), x[0] * (rho - x[2]) - x[1], x[0] * x[1] - beta * x[2]]


def predators(t, x, a=1.1, b=0.4, c=0.4, d=0.1):
    return [x[0] * (a - b * x[1]), x[1] * (d * x[0] - c)]


def duffing(t, x, u, k=1.0, c=0.25, cubic=0.5, gain=0.8):
    return [x[1], gain * u[0] - k * x[0] - c * x[1] - cubic * x[0] ** 3]


def neuron(t, x, a=0.2, b=0.2, c=3.0):
    return [c * (x[0] - x[0] ** 3 / 3 + x[1]), (a - x[0] - b * x[1]) / c]


def relaxation(t, x, cubic=1.0, k=2.0):
    return [1000 * (x[1] - cubic * x[0] ** 3 - x[0]), np.cos(3 * t) - k * x[0]]


@dataclass(frozen=True)
class Problem:
    """`noise` is a share of each state's spread, or of its value if `relative`. `shaking` is process noise."""

    rate: Callable
    start: tuple[float, ...]
    dt: float
    rows: int
    noise: float = 0.02
    gaps: float = 0.0
    hidden: tuple[int, ...] = ()
    shaking: float = 0.0
    relative: bool = False
    stiff: bool = False

    @property
    def truth(self):
        return {
            p.name: p.default for p in signature(self.rate).parameters.values() if p.default is not p.empty
        }

    @property
    def driven(self):
        return "u" in signature(self.rate).parameters

    def run(self, rng):
        """The times, the true states and the input, which ramps between rows."""
        times, start = self.dt * np.arange(self.rows), self.start * rng.uniform(0.8, 1.2, len(self.start))
        force = np.sin(np.outer(times, rng.uniform(0.3, 2.5, 5)) + rng.uniform(0, 6, 5)).sum(axis=1) / 2

        def rate(t, x):
            return np.array(self.rate(t, x, *[[np.interp(t, times, force)]] * self.driven))

        if self.stiff:
            return (
                times,
                solve_ivp(rate, times[[0, -1]], start, "LSODA", times, rtol=1e-10, atol=1e-12).y.T,
                force,
            )
        states = [start]
        for row in range(1, self.rows):
            after = integrate(rate, states[-1], times[row - 1 : row + 1], self.dt)[-1]
            states.append(after + self.shaking * rng.normal(size=len(start)))
        return times, np.array(states), force

    def draw(self, seed):
        """A table, and the options of `fit_flow_map`, in which each parameter starts 20% off."""
        rng = np.random.default_rng(seed)
        times, states, force = self.run(rng)
        readings = states + self.noise * (states if self.relative else states.std(axis=0)) * rng.normal(
            size=states.shape
        )
        readings[1:-1][rng.random((self.rows - 2, len(self.start))) < self.gaps] = np.nan
        names = [f"x{k}" for k in range(len(self.start))]
        hidden = {names[k]: float(f"{states[:, k].mean():.0e}") * (self.rate is lorenz) for k in self.hidden}
        table = pd.DataFrame(readings, columns=names).drop(columns=list(hidden)).assign(time=times, u=force)
        starts = {name: value * rng.choice([0.8, 1.2]) for name, value in self.truth.items()}
        inputs = ["u"] * self.driven
        return table, {
            "prior": self.rate,
            "states": names,
            "inputs": inputs,
            "hidden": hidden,
            "parameters": starts,
        }


PROBLEMS = {
    "double pendulum": Problem(double_pendulum, (1.6, 2.0, 0, 0), 0.02, 1000),
    "double pendulum, angles only": Problem(double_pendulum, (1.6, 2.0, 0, 0), 0.02, 1000, hidden=(2, 3)),
    "Lorenz, 10% noise, 30% gaps": Problem(lorenz, (-6, -8, 22), 0.02, 600, 0.1, 0.3),
    "Lorenz, x only": Problem(lorenz, (-6, -8, 22), 0.02, 600, hidden=(1, 2)),
    "predators, noise 10% of the value": Problem(predators, (8, 3), 0.25, 200, 0.1, relative=True),
    "driven Duffing, position only, 20% gaps": Problem(duffing, (1, 0), 0.1, 600, 0.05, 0.2, hidden=(1,)),
    "driven Duffing with process noise": Problem(duffing, (1, 0), 0.1, 600, 0.1, shaking=0.03),
    "FitzHugh-Nagumo, voltage only": Problem(neuron, (-1, 1), 0.2, 300, 0.1, hidden=(1,)),
    "stiff relaxation": Problem(relaxation, (1, 0.5), 0.1, 100, stiff=True),
}


def laplacian(u, dx):
    return (np.roll(u, 1, -1) - 2 * u + np.roll(u, -1, -1)) / dx**2


def burgers(t, u, viscosity=0.05, speed=1.0):
    dx = 2 * np.pi / u.shape[-1]
    return viscosity * laplacian(u, dx) - speed * (np.roll(u**2, -1, -1) - np.roll(u**2, 1, -1)) / (4 * dx)


def allen_cahn(t, u, diffusion=0.5, growth=3.0, cubic=1.0):
    return diffusion * laplacian(u, 2 * np.pi / u.shape[-1]) + growth * u - cubic * u * u**2


def kuramoto(t, u, second=1.0, fourth=1.0, speed=1.0):
    k = 2 * np.pi * np.fft.rfftfreq(u.shape[-1], 22 / u.shape[-1])
    linear = (second * k**2 - fourth * k**4) * np.fft.rfft(u)
    return np.fft.irfft(linear - 0.5j * speed * k * np.fft.rfft(u**2))


@dataclass(frozen=True)
class FieldProblem(Problem):
    """Runs on a ring, each from a few random waves whose sizes are the `start`."""

    cells: int = 64
    runs: int = 8

    def draw(self, seed):
        rng, x, times = (
            np.random.default_rng(seed),
            np.arange(self.cells) / self.cells,
            self.dt * np.arange(self.rows),
        )
        frames = []
        for _ in range(self.runs):
            waves = [
                size * rng.normal() * np.sin(2 * np.pi * (k * x + rng.random()))
                for k, size in enumerate(self.start, 1)
            ]
            frames.append(
                solve_ivp(self.rate, times[[0, -1]], sum(waves), "LSODA", times, rtol=1e-9, atol=1e-10).y.T
            )
        readings = frames + self.noise * np.std(frames) * rng.normal(size=np.shape(frames))
        readings[rng.random(readings.shape) < self.gaps] = np.nan
        field = xr.Dataset({"u": (("run", "time", "x"), readings)}, {"time": times, "x": x})
        starts = {name: value * rng.choice([0.8, 1.2]) for name, value in self.truth.items()}
        return field, {"prior": self.rate, "parameters": starts}


FIELD_PROBLEMS = {
    "Burgers, 10% noise": FieldProblem(burgers, (0.6, 0.4, 0.3), 0.1, 30, 0.1),
    "Burgers, 5% noise, 30% gaps": FieldProblem(burgers, (0.6, 0.4, 0.3), 0.1, 30, 0.05, 0.3),
    "Allen-Cahn, stiff, 5% noise": FieldProblem(allen_cahn, (0.5, 0.5, 0.5), 0.1, 15, 0.05, cells=128),
    "Kuramoto-Sivashinsky, 5% noise": FieldProblem(kuramoto, (1, 1, 1), 0.5, 100, 0.05, cells=32, runs=1),
}
