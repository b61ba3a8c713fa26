"""Format 1 could spread a `dynamics` model's oscillations between stations as travelling waves, with mirror images."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from dynamend.arrays import Floats
from dynamend.core.interpolation import same_place
from dynamend.correction.spatial.coefficients import StationCoefficients
from dynamend.correction.spatial.kernel_space import Places
from dynamend.numerics.exponentials import has_sine
from dynamend.numerics.kriging import Kernel
from dynamend.store.schema import storable

_KERNEL = Kernel(smoothness=1.5, scales=np.ones(1), common=1, local=1, nugget=1e-6)
_RANGE = 6.0  # station spacings
_NEIGHBOURS = 20
_WAVE_NUMBERS = 150
_QUIET = 0.02  # of the largest amplitude, under which a wave's direction does not matter
_CHUNK = 128

type Amplitudes = NDArray[np.complex128]


@storable("travelling waves")
class Waves:
    """`values` (station, term) at `positions`, about a `spacing` apart, which multiply `exponentials` of `rates`.

    Each term goes with the nearest of `angles`, so that terms which nearly cancel stay together. Each of
    `mirrors` is (axis, its middle, +1 or -1 for each angle).
    """

    positions: Floats
    spacing: float
    values: Floats
    rates: Floats
    angles: Floats
    mirrors: tuple[tuple[int, float, Floats], ...] = ()

    def at(self, positions: Floats) -> Floats:
        found = self.amplitudes_at(positions)
        return np.c_[found.real, found.imag[:, 1:][:, has_sine(self.rates)]]

    def amplitudes_at(self, positions: Floats) -> Amplitudes:
        known, amplitudes = self.positions, _amplitudes(self.values, self.rates)
        like = np.abs(np.r_[0, self.rates[:, 1]][:, None] - self.angles).argmin(axis=1)
        for axis, middle, signs in self.mirrors:
            images = _mirrored(known, axis, middle)
            new = KDTree(known).query(images)[0] > 0.1 * self.spacing
            known = np.vstack([known, images[new]])
            amplitudes = np.vstack([amplitudes, signs[like] * amplitudes[new]])
        usual, near = amplitudes.mean(axis=0) * (like == 0), KDTree(known).query(positions, _NEIGHBOURS)[1]
        amplitudes -= usual
        waves = amplitudes @ (like[:, None] == np.arange(len(self.angles)))
        quiet, found = _QUIET * np.abs(waves).max(), np.empty((len(positions), len(like)), complex)
        for start in range(0, len(near), _CHUNK):
            rows = slice(start, start + _CHUNK)
            offsets = (known[near[rows]] - positions[rows, None]) / self.spacing
            weights = _weights(offsets, waves[near[rows]], quiet)
            found[rows] = (weights[..., like] * amplitudes[near[rows]]).sum(axis=1)
        return usual + found


@storable("waves between stations")
class WavesBetween:
    stations: StationCoefficients
    waves: Waves

    def at(self, places: Places) -> Floats:
        found = self.stations.at(places)
        if (others := same_place(self.stations.stations.sites, places.sites) < 0).any():
            found[others] = self.waves.at(places.sites.positions[others])
        return found


def _weights(offsets: Floats, waves: Amplitudes, quiet: float) -> Amplitudes:
    """(place, neighbour, wave): kriging of the envelope, averaged over wave numbers by their local likelihood."""
    axes, around = offsets.shape[-1], offsets / _RANGE
    steps = 2 * np.pi * np.fft.fftfreq(int(_WAVE_NUMBERS ** (1 / max(axes, 2))))
    numbers = np.array([*product(steps, repeat=axes)]).T
    inverse = np.linalg.inv(_KERNEL.between(around, around) + _KERNEL.nugget * np.eye(_NEIGHBOURS))
    weights = (inverse @ _KERNEL.between(around, 0 * around[:, :1])).repeat(waves.shape[-1], -1) + 0j
    lively = np.abs(waves.imag).max(axis=1) > quiet
    some = np.flatnonzero(lively.any(axis=1))
    turns = np.exp(-1j * (offsets[some] @ numbers))
    for wave in range(waves.shape[-1]):
        own = lively[some, wave]
        envelopes = waves[some[own], :, wave, None] * turns[own]
        misfits = (envelopes.conj() * (inverse[some[own]] @ envelopes)).real.sum(axis=1, keepdims=True)
        odds = (misfits.min(axis=-1, keepdims=True) / misfits) ** _NEIGHBOURS
        weights[some[own], :, wave] *= (odds * turns[own]).sum(axis=-1) / odds.sum(axis=-1)
    return weights


def _amplitudes(values: Floats, rates: Floats) -> Amplitudes:
    amplitudes = values[:, : 1 + len(rates)].astype(complex)
    amplitudes.imag[:, 1 + np.flatnonzero(has_sine(rates))] = values[:, 1 + len(rates) :]
    return amplitudes


def _mirrored(positions: Floats, axis: int, middle: float) -> Floats:
    return np.where(np.arange(positions.shape[1]) == axis, 2 * middle - positions, positions)
