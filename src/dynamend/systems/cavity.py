"""Incompressible flow in the unit square, driven by its top and bottom walls and by a body force.

Vorticity and stream function on nodes, with central differences and Thom's wall condition. Arrays are
(component, x, y).
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.polynomial import Polynomial

from dynamend.arrays import Floats

Pair = Callable[[float], tuple[float, float]]

# Ghia, Ghia and Shin (1982), J. Comput. Phys. 48, Tables I and II at Re 100: (position, velocity).
_GHIA_U = [
    (0.0547, -0.03717), (0.0625, -0.04192), (0.0703, -0.04775), (0.1016, -0.06434), (0.1719, -0.10150),
    (0.2813, -0.15662), (0.4531, -0.21090), (0.5, -0.20581), (0.6172, -0.13641), (0.7344, 0.00332),
    (0.8516, 0.23151), (0.9531, 0.68717), (0.9609, 0.73722), (0.9688, 0.78871), (0.9766, 0.84123),
]  # fmt: skip
_GHIA_V = [
    (0.0625, 0.09233), (0.0703, 0.10091), (0.0781, 0.10890), (0.0938, 0.12317), (0.1563, 0.16077),
    (0.2266, 0.17507), (0.2344, 0.17527), (0.5, 0.05454), (0.8047, -0.24533), (0.8594, -0.22445),
    (0.9063, -0.16914), (0.9453, -0.10313), (0.9531, -0.08864), (0.9609, -0.07391), (0.9688, -0.05906),
]  # fmt: skip
GHIA_TOLERANCE = 0.02

_BUMP = Polynomial([0, 0, 1, -2, 1])


def nodes(points: int = 30) -> Floats:
    return np.linspace(0, 1, points)


def stokes_vortex(points: int = 30) -> tuple[Floats, Floats]:
    """A whirlpool's velocity, and the force that holds it steady in Stokes flow of unit viscosity."""
    x = nodes(points)
    b0, b1, b2, b3 = (_BUMP.deriv(order)(x) for order in range(4))
    velocity = np.array([np.outer(b0, b1), -np.outer(b1, b0)])
    push = np.outer(b2, b1) + np.outer(b0, b3)
    return velocity, np.array([(1 - 2 * x)[:, None] - push, push.T])


def paper_walls(time: float) -> tuple[float, float]:
    """The speeds of the bottom and the top wall."""
    drift = np.exp(1.2 * time)
    return 2 * np.sin((drift + 50) * time), 2 * np.sin((drift + 60) * time)


def paper_force(time: float, amplitude: float = 120) -> tuple[float, float]:
    """What multiplies the two components of the whirlpool's force."""
    phase = np.exp(1.3 * time) + 80 * time
    return amplitude * np.sin(phase), amplitude * np.cos(phase)


def solve(
    reynolds: float = 100,
    walls: Pair = paper_walls,
    force: Pair = paper_force,
    points: int = 30,
    frames: int = 2000,
    dt: float = 1e-3,
) -> Floats:
    """The velocity, starting from rest: (frame, component, x, y) at times dt, 2 dt, ..."""
    flow = _Flow(points, reynolds, walls, force)
    # Third-order Runge-Kutta is stable up to 2.5 for diffusion and 1.7 for advection, here at speeds to 2.
    substeps = int(np.ceil(dt * (8 / (reynolds * flow.h**2) / 2.5 + 2 / flow.h / 1.7)))
    step = dt / substeps
    vorticity, history = np.zeros((points - 2, points - 2)), np.empty((frames, 2, points, points))
    for frame in range(frames):
        for time in frame * dt + step * np.arange(substeps):
            k1 = flow.rate(time, vorticity)
            k2 = flow.rate(time + step / 2, vorticity + step / 2 * k1)
            k3 = flow.rate(time + step, vorticity + step * (2 * k2 - k1))
            vorticity = vorticity + step / 6 * (k1 + 4 * k2 + k3)
        history[frame] = flow.velocity((frame + 1) * dt, vorticity)
    return history


def solve_paper(reynolds: float, amplitude: float, frames: int) -> Floats:
    return solve(reynolds, force=partial(paper_force, amplitude=amplitude), frames=frames)


def ghia_gap(points: int = 30) -> float:
    """The largest gap to Ghia's centre-line velocities under a steady lid at Re 100, in lid speeds."""
    from scipy.interpolate import RectBivariateSpline

    steady = solve(100, lambda _: (0, 1), lambda _: (0, 0), points, frames=1, dt=20)[0]
    u, v = (RectBivariateSpline(nodes(points), nodes(points), component) for component in steady)
    gaps = [u.ev(0.5, y) - value for y, value in _GHIA_U] + [v.ev(x, 0.5) - value for x, value in _GHIA_V]
    return float(np.abs(gaps).max())


class _Flow:
    def __init__(self, points: int, reynolds: float, walls: Pair, force: Pair) -> None:
        self.h, self.viscosity, self.walls, self.force = 1 / (points - 1), 1 / reynolds, walls, force
        waves = np.arange(1, points - 1)
        self.sines = np.sqrt(2 * self.h) * np.sin(np.pi * self.h * np.outer(waves, waves))
        decay = (2 * np.sin(np.pi * self.h * waves / 2) / self.h) ** 2
        self.decay = decay[:, None] + decay
        push_x, push_y = stokes_vortex(points)[1]
        self.curls = -self.slopes(push_x)[1], self.slopes(push_y)[0]

    def slopes(self, values: Floats) -> tuple[Floats, Floats]:
        scale = 0.5 / self.h
        return (values[2:, 1:-1] - values[:-2, 1:-1]) * scale, (values[1:-1, 2:] - values[1:-1, :-2]) * scale

    def stream(self, vorticity: Floats) -> Floats:
        stream = np.zeros((len(vorticity) + 2,) * 2)
        stream[1:-1, 1:-1] = self.sines @ (self.sines @ vorticity @ self.sines / self.decay) @ self.sines
        return stream

    def rate(self, time: float, inner: Floats) -> Floats:
        stream, (bottom, top) = self.stream(inner), self.walls(time)
        w = np.zeros_like(stream)
        w[1:-1, 1:-1] = inner
        w[0], w[-1] = -2 / self.h**2 * stream[1], -2 / self.h**2 * stream[-2]
        w[:, 0] = -2 / self.h**2 * (stream[:, 1] - self.h * bottom)
        w[:, -1] = -2 / self.h**2 * (stream[:, -2] + self.h * top)
        (stream_x, stream_y), (w_x, w_y) = self.slopes(stream), self.slopes(w)
        spread = w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * inner
        along_x, along_y = self.force(time)
        stirring = along_x * self.curls[0] + along_y * self.curls[1]
        return stream_x * w_y - stream_y * w_x + self.viscosity / self.h**2 * spread + stirring

    def velocity(self, time: float, vorticity: Floats) -> Floats:
        stream_x, stream_y = self.slopes(self.stream(vorticity))
        velocity = np.zeros((2, len(vorticity) + 2, len(vorticity) + 2))
        velocity[:, 1:-1, 1:-1] = stream_y, -stream_x
        velocity[0, 1:-1, 0], velocity[0, 1:-1, -1] = self.walls(time)
        return velocity
