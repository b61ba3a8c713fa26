"""Solved flows, seen at fixed points over the first half of the run."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import dynamend as dm
from dynamend.systems.correction_cases import TRAINING


def cavity(folder):
    case = dm.generate("cavity")
    seen = case.truth.isel(time=case.seen).where(case.split == TRAINING)
    return _write(folder, case.simulation.merge(case.forcing), seen, [case.local, case.future])


def sparse_cavity(folder):
    case = dm.generate("cavity")
    seen = case.truth.isel(time=case.seen).where(_some(case.split > 0, 0.05))
    return _write(folder, case.simulation.merge(case.forcing), seen, [case.future])


def fronts(folder, frames=4000, points=128):
    """The simulation has too much viscosity, so its error travels with the fronts."""
    coordinates = {"time": 0.05 * np.arange(frames), "x": 2 * np.pi * np.arange(points) / points}
    simulation, truth = (
        xr.Dataset({"u": (("time", "x"), run)}, coordinates) for run in burgers([0.2, 0.03], frames, points)
    )
    inner = (truth.x > truth.x[0]) & (truth.x < truth.x[-1])
    seen = truth.isel(time=slice(frames // 2)).where(_some(inner, 0.1))
    task, answers = _write(folder, simulation, seen, [truth.isel(time=slice(frames // 2, None)).where(inner)])
    return {**task, "periodic": True}, answers


def burgers(viscosities, frames, points, step=0.01, steps_per_frame=5):
    """u_t + u u_x = ν u_xx - u/2 + f on a ring, as (viscosity, frame, point). f is three waves of red noise.

    Fourier modes, with the linear terms as an integrating factor in fourth-order Runge-Kutta steps.
    """
    waves = np.arange(points // 2 + 1)
    real, imaginary = np.random.default_rng(0).normal(size=(frames, 2, 3)).swapaxes(0, 1)
    forces = np.zeros((frames, len(waves)), complex)
    forces[:, 1:4] = lfilter([0.025 * points], [1, -0.95], real + 1j * imaginary, axis=0)
    half = np.exp(-step / 2 * (0.5 + np.outer(viscosities, waves**2)))
    advection = np.where(waves < points / 3, -0.5j * waves, 0)

    def push(modes, force):
        return step * (force + advection * np.fft.rfft(np.fft.irfft(modes) ** 2))

    modes, history = np.zeros(half.shape, complex), []
    for force in forces:
        for _ in range(steps_per_frame):
            first = push(modes, force)
            second = push(half * (modes + first / 2), force)
            third = push(half * modes + second / 2, force)
            fourth = push(half * (half * modes + third), force)
            modes = half * (half * (modes + first / 6) + (second + third) / 3) + fourth / 6
        history.append(modes)
    return np.fft.irfft(np.stack(history, axis=1))


def _some(allowed, share):
    chosen = np.zeros(allowed.size, bool)
    candidates = np.flatnonzero(allowed)
    chosen[candidates] = np.random.default_rng(0).permutation(len(candidates)) < share * len(candidates)
    return allowed.copy(data=chosen.reshape(allowed.shape))


def _write(folder, simulation, seen, hidden):
    simulation.to_netcdf(folder / "simulation.nc")
    seen.reindex(time=simulation.time).to_netcdf(folder / "observed.nc")
    truths = [
        part.reindex(time=simulation.time).to_dataarray().transpose("time", ..., "variable")
        for part in hidden
    ]
    wanted = np.array([truth.notnull().all("variable") for truth in truths])
    np.save(folder / "wanted.npy", wanted)
    task = {"simulation": "simulation.nc", "observations": "observed.nc", "forcing": [], "at": None}
    answers = [truth.to_numpy()[mask] for truth, mask in zip(truths, wanted, strict=True)]
    return {**task, "variables": list(seen)}, answers
