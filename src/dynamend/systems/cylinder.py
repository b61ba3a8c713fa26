"""Incompressible flow past a cylinder that may move across the stream, in a 50 m by 40 m channel.

Finite volumes on a staggered grid that is finest at the body, three Runge-Kutta stages a step, and a
pressure correction by fast diagonalisation. The body is immersed: a velocity whose neighbour lies inside it
feels the wall at its true distance (Luchini and others, 2025). That pull is integrated exactly, so it
may grow without bound as the wall passes. Arrays are (x, y), in float32.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dynamend.arrays import Floats
from dynamend.numerics.device import on_device
from dynamend.progress import log

LENGTH, WIDTH, CENTRE, RADIUS = 50.0, 40.0, 20.0, 1.0
INFLOW, FREQUENCY = 0.63, 0.3927
OUTPUT_X = (np.arange(100) + 0.5) * LENGTH / 100
OUTPUT_Y = (np.arange(70) + 0.5) * WIDTH / 70

_STAGES = np.array([[8 / 15, 0], [5 / 12, -17 / 60], [3 / 4, -5 / 12]])  # Wray's weights: this rate, the last
_FRAMES_A_CALL = 50


@dataclass(frozen=True)
class Wake:
    """One frame a second from 1 s on: velocity (frame, component, x, y), and the fluid's (drag, lift)
    coefficients averaged over the second before. A moving body's lift includes the fluid it displaces."""

    velocity: Floats
    coefficients: Floats


@on_device()
def solve(amplitude: float = 0, reynolds: float = 200, frames: int = 2000, cells: int = 24) -> Wake:
    """The centre is at y = 20 + amplitude sin(0.3927 t), and `cells` span the diameter."""
    grid = _grid(cells)
    viscosity = INFLOW * 2 * RADIUS / reynolds
    h = 2 * RADIUS / cells
    steps = int(np.ceil(max((0.8 + 0.4 * abs(amplitude)) / h, 4 * viscosity / h**2)))
    state = _start(grid)
    parts = []
    for first in range(0, frames, _FRAMES_A_CALL):
        phases = FREQUENCY * np.arange(first, first + _FRAMES_A_CALL) % (2 * np.pi)  # small, for float32
        state, part = _advance(grid, state, phases, amplitude, viscosity, steps)
        parts.append(jax.device_get(part))
        if (first + _FRAMES_A_CALL) % 500 == 0:
            log.info("Solving the cylinder: %d of %d s", first + _FRAMES_A_CALL, frames)
    samples, force = (np.concatenate(pieces)[:frames] for pieces in zip(*parts, strict=True))
    return Wake(samples, force / (INFLOW**2 * RADIUS))


def velocity(amplitude: float, reynolds: float, frames: int, cells: int) -> Floats:
    return solve(amplitude, reynolds, frames, cells).velocity


def position(times: Floats, amplitude: float) -> Floats:
    return CENTRE + amplitude * np.sin(FREQUENCY * times)


def strouhal_and_drag(coefficients: Floats) -> tuple[float, float]:
    """From the whole periods of lift in a record of settled shedding."""
    drag, lift = coefficients.T
    rising = np.flatnonzero((lift[:-1] < 0) & (lift[1:] >= 0))
    period = np.diff(rising + lift[rising] / (lift[rising] - lift[rising + 1])).mean()
    return float(2 * RADIUS / (INFLOW * period)), float(drag[rising[0] : rising[-1]].mean())


class _Axis(NamedTuple):
    faces: Any
    centres: Any
    widths: Any
    gaps: Any  # between centres, at every face; the end cells are mirrored
    modes: Any
    eigenvalues: Any
    faces_to_output: Any
    centres_to_output: Any


class _Grid(NamedTuple):
    x: _Axis
    y: _Axis


def _grid(cells: int) -> _Grid:
    h = 2 * RADIUS / cells
    side = _offsets(h, even=2.2, reach=WIDTH - CENTRE, growth=1.6, largest=24)
    upstream = _offsets(h, even=1.2, reach=CENTRE, growth=1.6, largest=24)
    wake = _offsets(h, even=2.0, reach=LENGTH - CENTRE, growth=0.5, largest=4)
    x = _axis(CENTRE + np.concatenate([-upstream[:0:-1], wake]), OUTPUT_X, open_end=True)
    y = _axis(CENTRE + np.concatenate([-side[:0:-1], side]), OUTPUT_Y, open_end=False)
    return jax.tree.map(partial(jnp.asarray, dtype=jnp.float32), _Grid(x, y))


def _offsets(h: float, even: float, reach: float, growth: float, largest: float) -> Floats:
    """Faces from the centre outwards: `h` apart up to `even`, then wider by `growth` h a metre."""
    offsets = [0.0]
    while offsets[-1] < reach:
        offsets.append(offsets[-1] + h * min(1 + growth * max(offsets[-1] - even, 0), largest))
    beyond = (np.array(offsets) - even).clip(0) ** 2
    return offsets - (offsets[-1] - reach) * beyond / beyond[-1]


def _axis(faces: Floats, output: Floats, open_end: bool) -> _Axis:
    widths, centres = np.diff(faces), (faces[1:] + faces[:-1]) / 2
    gaps = np.concatenate([widths[:1], np.diff(centres), widths[-1:]])
    difference = np.diff(np.eye(len(widths)), axis=0)
    stiffness = difference.T @ (difference / gaps[1:-1, None])
    stiffness[-1, -1] += 2 / widths[-1] if open_end else 0  # zero pressure at the outflow
    eigenvalues, modes = np.linalg.eigh(stiffness / np.sqrt(np.outer(widths, widths)))
    to_output = [
        np.array([np.interp(output, at, unit) for unit in np.eye(len(at))]).T for at in (faces, centres)
    ]
    return _Axis(faces, centres, widths, gaps, modes / np.sqrt(widths)[:, None], eigenvalues, *to_output)


def _start(grid: _Grid) -> tuple[Any, Any, Any]:
    """The stream, with a sideways puff behind the body so that shedding need not wait for round-off."""
    x, y = grid
    puff = np.exp(-((np.asarray(x.centres)[:, None] - CENTRE - 3) ** 2) - (np.asarray(y.faces) - CENTRE) ** 2)
    u = np.full((len(x.faces), len(y.centres)), INFLOW, np.float32)
    return u, (0.3 * puff).astype(np.float32), np.zeros((len(x.centres), len(y.centres)), np.float32)


@partial(jax.jit, static_argnames="steps")
def _advance(grid: _Grid, state: Any, phases: Any, amplitude: float, viscosity: float, steps: int) -> Any:
    shares = _STAGES.sum(axis=1)

    def step(state: Any, phase: Any) -> Any:
        u, v, pressure = state
        force, before = 0, (0, 0)
        for (weight, old_weight), share, done in zip(_STAGES, shares, shares.cumsum(), strict=True):
            rates = _rates(grid, u, v, viscosity)
            mixed = [
                (weight * new + old_weight * old) / share for new, old in zip(rates, before, strict=True)
            ]
            now = phase + FREQUENCY * done / steps
            body = CENTRE + amplitude * jnp.sin(now), amplitude * FREQUENCY * jnp.cos(now)
            u, v, pressure, impulse = _stage(grid, u, v, pressure, mixed, share / steps, body, viscosity)
            force, before = force + impulse, rates
        return (u, v, pressure), force

    def frame(state: Any, phase: Any) -> Any:
        state, impulses = jax.lax.scan(step, state, phase + FREQUENCY * jnp.arange(steps) / steps)
        u = grid.x.faces_to_output @ state[0] @ grid.y.centres_to_output.T
        v = grid.x.centres_to_output @ state[1] @ grid.y.faces_to_output.T
        return state, (jnp.stack([u, v]), impulses.sum(axis=0))

    return jax.lax.scan(frame, state, phases)


def _rates(grid: _Grid, u: Any, v: Any, viscosity: Any) -> tuple[Any, Any]:
    """Advection and diffusion, as the divergence of momentum fluxes at cell centres and corners."""
    x, y = grid
    dx, gx = x.widths[:, None], x.gaps[:, None]
    u_slip = jnp.concatenate([u[:, :1], u, u[:, -1:]], axis=1)
    v_open = jnp.concatenate([-v[:1], v, v[-1:]])
    carried = (u_slip[:, 1:] + u_slip[:, :-1]) * (v_open[1:] + v_open[:-1]) / 4
    u_across = carried - viscosity * jnp.diff(u_slip, axis=1) / y.gaps
    v_across = carried - viscosity * jnp.diff(v_open, axis=0) / gx
    u_along = ((u[1:] + u[:-1]) / 2) ** 2 - viscosity * jnp.diff(u, axis=0) / dx
    v_along = ((v[:, 1:] + v[:, :-1]) / 2) ** 2 - viscosity * jnp.diff(v, axis=1) / y.widths
    du = -jnp.diff(u_along, axis=0) / gx[1:-1] - jnp.diff(u_across[1:-1], axis=1) / y.widths
    dv = -jnp.diff(v_along, axis=1) / y.gaps[1:-1] - jnp.diff(v_across[:, 1:-1], axis=0) / dx
    leaving = -INFLOW * (u[-1:] - u[-2:-1]) / dx[-1]
    return jnp.concatenate([0 * leaving, du, leaving]), jnp.pad(dv, ((0, 0), (1, 1)))


def _gradient(grid: _Grid, p: Any) -> tuple[Any, Any]:
    along = jnp.diff(jnp.concatenate([p[:1], p, -p[-1:]]), axis=0) / grid.x.gaps[:, None]
    return along, jnp.diff(jnp.concatenate([p[:, :1], p, p[:, -1:]], axis=1), axis=1) / grid.y.gaps


def _stage(grid: _Grid, u: Any, v: Any, p: Any, rates: Any, dt: float, body: Any, viscosity: Any) -> Any:
    x, y = grid
    height, speed = body
    push_x, push_y = _gradient(grid, p)
    h = y.widths.min()
    u, drag = _immerse(
        u, dt * (rates[0] - push_x), x.faces - CENTRE, y.centres - height, 0, h, viscosity * dt
    )
    v, lift = _immerse(
        v, dt * (rates[1] - push_y), x.centres - CENTRE, y.faces - height, speed, h, viscosity * dt
    )
    outflow = jnp.diff(u, axis=0) * y.widths + jnp.diff(v, axis=1) * x.widths[:, None]
    spectrum = x.modes.T @ outflow @ y.modes / (x.eigenvalues[:, None] + y.eigenvalues)
    suction = x.modes @ spectrum @ y.modes.T
    pull_x, pull_y = _gradient(grid, suction)
    return u + pull_x, v + pull_y, p - suction / dt, jnp.stack([drag, lift])


def _immerse(flow: Any, change: Any, x: Any, y: Any, wall: Any, h: Any, diffusion: Any) -> Any:
    """One component after its `change` and the wall's pull, and the momentum that the body took."""
    x, y = jnp.abs(x)[:, None], jnp.abs(y)[None, :]
    pull: Any = 0
    for along, across in ((x, y), (y, x)):
        half_chord = jnp.sqrt(jnp.maximum(RADIUS**2 - across**2, 0))
        distance = jnp.maximum(along - half_chord, 1e-6 * h)
        pull += jnp.where(jnp.abs(along - h) < half_chord, diffusion / h * (1 / distance - 1 / h), 0)
    pull = jnp.maximum(pull, 1e-12)
    lost = -jnp.expm1(-pull)
    free = flow + change
    held = jnp.where(x**2 + y**2 <= RADIUS**2, wall, flow - lost * (flow - wall) + lost / pull * change)
    return held, (free - held).sum() * h**2
