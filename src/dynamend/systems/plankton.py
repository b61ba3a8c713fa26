"""Patchy plankton in a periodic square: prey u and predators v that diffuse, with Holling's type II grazing.

    u_t = ∇²u + u (1 − u) − u v / (u + h)
    v_t = D ∇²v + k u v / (u + h) − m v

Five-point differences in space and classical Runge-Kutta in time, on any grid. The demo hands out this file as its
solver, so it imports only NumPy.
"""

import numpy as np
from numpy.typing import NDArray

type Fields = NDArray[np.float64]

LENGTH, INTERVAL = 128.0, 4.0
HALF_SATURATION, YIELD, MORTALITY, MOBILITY = 0.4, 2.0, 0.6, 4.0  # h, k, m and D

_STABLE = 2.78  # the most that the method bears of a decay rate times its step
_FEWEST_SUBSTEPS = 6  # fewer are stable on a coarse grid, but add to its error
_PATCH, _CONTRAST, _SETTLE = 6.0, 0.3, 30


def substeps(cells: int) -> int:
    """The fewest in an `INTERVAL` that are stable, and follow the reactions."""
    fastest_decay = 8 * MOBILITY * (cells / LENGTH) ** 2 + MORTALITY  # of the predators' shortest wave
    return max(int(np.ceil(INTERVAL * fastest_decay / _STABLE)), _FEWEST_SUBSTEPS)


def rate(state: Fields) -> Fields:
    """The right-hand sides. Slices, unlike np.roll, copy nothing."""
    change = -4 * state
    for axis in (-1, -2):
        into, values = change.swapaxes(axis, 0), state.swapaxes(axis, 0)
        into[1:] += values[:-1]
        into[:-1] += values[1:]
        into[0] += values[-1]
        into[-1] += values[0]
    change *= np.array([1, MOBILITY])[:, None, None] * (state.shape[-1] / LENGTH) ** 2
    prey, predators = state[..., 0, :, :], state[..., 1, :, :]
    grazing = prey * predators / (prey + HALF_SATURATION)
    change[..., 0, :, :] += prey * (1 - prey) - grazing
    change[..., 1, :, :] += YIELD * grazing - MORTALITY * predators
    return change


def step(state: Fields) -> Fields:
    """Advance (..., species, y, x) by one `INTERVAL`."""
    count = substeps(state.shape[-1])
    dt = INTERVAL / count
    for _ in range(count):
        k1 = rate(state)
        k2 = rate(state + dt / 2 * k1)
        k3 = rate(state + dt / 2 * k2)
        k4 = rate(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * (k2 + k3) + k4)
    return state


def run(state: Fields, steps: int, stride: int = 1) -> Fields:
    """The start and the states after it, at each `stride`-th point, as (frame, species, y, x)."""
    frames = [state[..., ::stride, ::stride].copy()]
    for _ in range(steps):
        state = step(state)
        frames.append(state[..., ::stride, ::stride].copy())
    return np.stack(frames)


def coexistence() -> Fields:
    """The uniform steady state, which is unstable, as (species, 1, 1)."""
    prey = MORTALITY * HALF_SATURATION / (YIELD - MORTALITY)
    return np.array([prey, (1 - prey) * (prey + HALF_SATURATION)])[:, None, None]


def patchy(cells: int, seed: int) -> Fields:
    """What smooth random departures from `coexistence` have grown into."""
    waves = 2 * np.pi * np.fft.fftfreq(cells, LENGTH / cells)
    smoothing = np.exp(-(_PATCH**2) * (waves[:, None] ** 2 + waves**2) / 2)
    noise = np.random.default_rng(seed).normal(size=(2, cells, cells))
    noise = np.fft.ifft2(smoothing * np.fft.fft2(noise)).real
    return np.asarray(run(coexistence() * np.exp(_CONTRAST * noise / noise.std()), _SETTLE)[-1])
