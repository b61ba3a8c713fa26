"""u_t = D u_xx on a rod of length 1 that starts at 0, with its ends held at 1 and 0."""

import numpy as np

from dynamend.arrays import Floats

_STABLE_NUMBER = 0.45  # D dt / dx², which must stay under a half


def centres(cells: int = 50) -> Floats:
    return (np.arange(cells) + 0.5) / cells


def solve(diffusivity: float, cells: int = 50, frames: int = 500, dt: float = 1.2e-5) -> Floats:
    """Explicit finite volumes: (frame, cell) at times dt, 2 dt, ..."""
    number = diffusivity * dt * cells**2
    substeps = max(1, int(np.ceil(number / _STABLE_NUMBER - 1e-9)))
    u, history = np.zeros(cells), np.empty((frames, cells))
    for frame in range(frames):
        for _ in range(substeps):
            mirrored = np.concatenate([[2 - u[0]], u, [-u[-1]]])
            u = u + number / substeps * np.diff(mirrored, 2)
        history[frame] = u
    return history


def fourier_series(diffusivity: float, x: Floats, time: float, terms: int = 2000) -> Floats:
    k = np.pi * np.arange(1, terms + 1)
    return 1 - x - np.sin(np.outer(x, k)) @ (2 / k * np.exp(-diffusivity * k**2 * time))
