"""The Kuramoto-Sivashinsky equation u_t = -u u_x - u_xx - u_xxxx on a ring: chaos in space and time."""

from collections.abc import Callable

import numpy as np

from dynamend.arrays import Floats

LENGTH = 22.0
LYAPUNOV = 0.048
"""The leading exponent at that length, as `lyapunov_exponent` measures it over long runs."""

_MAX_STEP = 0.125
_SETTLE = 200.0


def stepper(
    dt: float, points: int = 64, length: float = LENGTH, max_step: float = _MAX_STEP
) -> Callable[[Floats], Floats]:
    """The map over `dt` for states (..., point): Fourier modes in space, Cox and Matthews' ETDRK4 in time."""
    count = int(np.ceil(dt / max_step - 1e-6))
    h = dt / count
    wavenumbers = 2 * np.pi * np.fft.rfftfreq(points, length / points)
    growth = h * (wavenumbers**2 - wavenumbers**4)
    half, whole = np.exp(growth / 2), np.exp(growth)
    halfway, first, middle, last = h * _weights(growth)
    derivative = -0.5j * wavenumbers * (np.arange(len(wavenumbers)) < points / 3)  # the rest would alias

    def advection(modes: np.ndarray) -> np.ndarray:
        return derivative * np.fft.rfft(np.fft.irfft(modes, points) ** 2)

    def step(state: Floats) -> Floats:
        modes = np.fft.rfft(state)
        for _ in range(count):
            k1 = advection(modes)
            midpoint = half * modes + halfway * k1
            k2 = advection(midpoint)
            k3 = advection(half * modes + halfway * k2)
            k4 = advection(half * midpoint + halfway * (2 * k3 - k1))
            modes = whole * modes + first * k1 + 2 * middle * (k2 + k3) + last * k4
        return np.fft.irfft(modes, points)

    return step


def _weights(growth: Floats) -> Floats:
    """The formulas cancel badly near zero, so each is averaged round a circle (Kassam and Trefethen)."""
    z = growth[:, None] + np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
    e = np.exp(z)
    formulas = [
        (np.exp(z / 2) - 1) / z,
        (e * (4 - 3 * z + z * z) - 4 - z) / z**3,
        (e * (z - 2) + 2 + z) / z**3,
        (e * (4 - z) - 4 - 3 * z - z * z) / z**3,
    ]
    return np.mean(formulas, axis=-1).real


def grid(points: int = 64, length: float = LENGTH) -> Floats:
    return np.arange(points) * (length / points)


def starts(runs: int, points: int = 64, length: float = LENGTH, seed: int = 0) -> Floats:
    """States on the attractor, with zero mean, as (run, point)."""
    noise = np.random.default_rng(seed).normal(size=(runs, points))
    return stepper(_SETTLE, points, length)(noise - noise.mean(axis=1, keepdims=True))


def trajectories(
    runs: int, steps: int, dt: float = 0.25, points: int = 64, length: float = LENGTH, seed: int = 0
) -> Floats:
    """Shaped (run, steps + 1, point)."""
    step = stepper(dt, points, length)
    frames = [starts(runs, points, length, seed)]
    for _ in range(steps):
        frames.append(step(frames[-1]))
    return np.stack(frames, axis=1)


def lyapunov_exponent(duration: float = 2000, runs: int = 32, length: float = LENGTH, seed: int = 0) -> float:
    """The mean rate at which a small gap grows, with the gap shrunk back every ten units of time."""
    interval, size, aligning = 10.0, 1e-7, 10
    step = stepper(interval, length=length)
    state, other = np.split(starts(2 * runs, length=length, seed=seed), 2)
    growths = []
    for _ in range(aligning + round(duration / interval)):
        gap = other - state
        gap -= gap.mean(axis=1, keepdims=True)
        state, other = step(np.stack([state, state + size * gap / np.linalg.norm(gap, axis=1)[:, None]]))
        growths.append(np.log(np.linalg.norm(other - state, axis=1) / size))
    return float(np.mean(growths[aligning:]) / interval)
