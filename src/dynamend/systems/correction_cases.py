"""The problems of "Bridging the Gap": a wrong model's run, the truth, and the paper's split of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.systems import cavity, heat, odes
from dynamend.systems.cache import cached

TRAINING, VALIDATION, LOCAL = 1, 2, 3
_CUBE_HISTORY = 2


@dataclass(frozen=True, eq=False)
class CorrectionCase:
    """`split` marks each grid point as TRAINING, VALIDATION or LOCAL, or 0 on the rim, which is not scored.

    Those three sets cover the `seen` frames. The future set is every marked point after them.
    """

    simulation: xr.Dataset
    truth: xr.Dataset
    forcing: xr.Dataset | None
    split: xr.DataArray
    seen: slice

    @property
    def observations(self) -> pd.DataFrame:
        """The training set, as a long table."""
        return self._part(TRAINING).to_dataframe().dropna().reset_index()

    @property
    def validation(self) -> xr.Dataset:
        return self._part(VALIDATION)

    @property
    def local(self) -> xr.Dataset:
        return self._part(LOCAL)

    @property
    def future(self) -> xr.Dataset:
        return self.truth.isel(time=slice(self.seen.stop, None)).where(self.split > 0)

    def _part(self, mark: int) -> xr.Dataset:
        return self.truth.isel(time=self.seen).where(self.split == mark)

    def files(self) -> dict[str, xr.Dataset | pd.DataFrame]:
        contents = {
            "simulation.nc": self.simulation,
            "forcing.nc": self.forcing,
            "observations.csv": self.observations,
            "truth.nc": self.truth,
            "validation.nc": self.validation if (self.split == VALIDATION).any() else None,
            "local.nc": self.local if (self.split == LOCAL).any() else None,
            "future.nc": self.future,
        }
        return {name: content for name, content in contents.items() if content is not None}


def heat_case(
    diffusivity: float = 1, true_diffusivity: float = 15, frames: int = 500, seed: int = 0
) -> CorrectionCase:
    coordinates = {"time": 1.2e-5 * np.arange(1, frames + 1), "x": heat.centres()}
    simulation, truth = (
        _dataset(heat.solve(value, frames=frames)[:, None], ["temperature"], coordinates)
        for value in (diffusivity, true_diffusivity)
    )
    return CorrectionCase(simulation, truth, None, _split(truth, seed), _seen(0, 0.3 * frames))


def cavity_case(
    reynolds: float = 100,
    force: float = 0,
    true_reynolds: float = 100,
    true_force: float = 120,
    frames: int = 2000,
    seed: int = 0,
) -> CorrectionCase:
    times = 1e-3 * np.arange(1, frames + 1)
    coordinates = {"time": times, "x": cavity.nodes(), "y": cavity.nodes()}
    simulation, truth = (
        _dataset(cached(cavity.solve_paper, *physics, frames), ["u", "v"], coordinates)
        for physics in ((reynolds, force), (true_reynolds, true_force))
    )
    strengths = np.array([cavity.paper_force(time, true_force) for time in times])
    forcing = _dataset(strengths[..., None, None] * cavity.stokes_vortex()[1], ["fx", "fy"], coordinates)
    return CorrectionCase(simulation, truth, forcing, _split(truth, seed), _seen(0, frames / 2))


def cylinder_case(
    reynolds: float = 200,
    amplitude: float = 0,
    true_reynolds: float = 200,
    true_amplitude: float = 1,
    frames: int = 2000,
    cells: int = 24,
    seed: int = 0,
) -> CorrectionCase:
    from dynamend.systems import cylinder

    if max(abs(amplitude), abs(true_amplitude)) > 1 or cells < 8:
        raise InputError("The cylinder's grid serves amplitudes up to 1 and needs cells=8 or more.")
    times = np.arange(1.0, frames + 1)
    coordinates = {"time": times, "x": cylinder.OUTPUT_X, "y": cylinder.OUTPUT_Y}
    simulation, truth = (
        _dataset(cached(cylinder.velocity, *physics, frames, cells), ["u", "v"], coordinates)
        for physics in ((amplitude, reynolds), (true_amplitude, true_reynolds))
    )
    forcing = _dataset(cylinder.position(times, true_amplitude)[:, None], ["position"], {"time": times})
    return CorrectionCase(simulation, truth, forcing, _split(truth, seed), _seen(frames / 4, 0.3 * frames))


def oscillator_case(frames: int = 2000) -> CorrectionCase:
    """Only the displacement is observed, over the first half. The forcing is the force the model knows."""
    times = 0.05 * np.arange(1, frames + 1)
    simulation, truth = (
        _dataset(
            odes.integrate(spring, [1, 0], [0, *times], 0.05)[1:],
            ["displacement", "velocity"],
            {"time": times},
        )
        for spring in (odes.WRONG_OSCILLATOR, odes.TRUE_OSCILLATOR)
    )
    forcing = _dataset(odes.WRONG_OSCILLATOR.force(times)[:, None], ["force"], {"time": times})
    return CorrectionCase(
        simulation, truth[["displacement"]], forcing, xr.DataArray(TRAINING), _seen(0, frames / 2)
    )


def _dataset(values: Floats, names: list[str], coordinates: dict[str, Floats]) -> xr.Dataset:
    """From (time, variable, space...)."""
    if not np.isfinite(values).all():
        raise InputError("The solver diverged with these parameters. Choose values nearer the defaults.")
    variables = {name: (tuple(coordinates), values[:, column]) for column, name in enumerate(names)}
    return xr.Dataset(variables, coordinates)


def _seen(start: float, stop: float) -> slice:
    """The paper's sets begin with the first frame that has a whole cube behind it."""
    return slice(max(round(start), _CUBE_HISTORY), round(stop))


def _split(truth: xr.Dataset, seed: int) -> xr.DataArray:
    space = {name: truth[name].to_numpy() for name in truth.dims if name != "time"}
    inner = [len(line) - 2 for line in space.values()]
    count = int(np.prod(inner))
    training, validation = int(0.6 * count), round(0.1 * count)
    marks = np.repeat([TRAINING, VALIDATION, LOCAL], [training, validation, count - training - validation])
    shuffled = np.random.default_rng(seed).permutation(marks).reshape(inner)
    return xr.DataArray(np.pad(shuffled, 1), space, list(space))
