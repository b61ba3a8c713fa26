"""Oscillations spread between stations as travelling waves, whose wave numbers are learned locally."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from dynamend.arrays import Bools, Floats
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
_STRONGEST = 200
_ALIKE = 0.7  # a mirror image is tried if it differs by less than this share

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

    def without(self, stations: Bools) -> Waves:
        return replace(self, positions=self.positions[~stations], values=self.values[~stations])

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


def fit_waves(
    positions: Floats,
    values: Floats,
    rates: Floats,
    resolution: float,
    walls: Sequence[tuple[int, float, float]],
    left_out: Bools,
) -> Waves:
    """With the mirrors that help at the `left_out` stations. Angles within `resolution` count as one."""
    spacing = float(KDTree(positions).query(positions, [2])[0].mean())
    amplitudes, angles, leaders = _amplitudes(values, rates), np.r_[0, rates[:, 1]], [0]
    for term in np.argsort(-np.abs(amplitudes).sum(axis=0)):
        if np.abs(angles[leaders] - angles[term]).min() > resolution:
            leaders.append(term)
    waves, leading = Waves(positions, spacing, values, rates, angles[leaders]), amplitudes[:, leaders]

    def misses(trial: Waves) -> float:
        found = trial.without(left_out).amplitudes_at(positions[left_out])
        return float(np.linalg.norm(found[:, leaders] - leading[left_out]))

    usual = leading.mean(axis=0)
    some = np.argsort(-np.abs(leading - usual).sum(axis=1))[:_STRONGEST]
    for axis, low, high in walls:
        middle, own = (low + high) / 2, leading[some]
        images = waves.amplitudes_at(_mirrored(positions[some], axis, middle))[:, leaders]
        signs = np.where((own.conj() * images).real.sum(axis=0) < 0, -1.0, 1.0)
        if np.linalg.norm(own - signs * images) < _ALIKE * np.linalg.norm(own - usual):
            mirrors = (*waves.mirrors, (axis, middle, signs))
            waves = min(waves, replace(waves, mirrors=mirrors), key=misses)
    return waves


def _amplitudes(values: Floats, rates: Floats) -> Amplitudes:
    amplitudes = values[:, : 1 + len(rates)].astype(complex)
    amplitudes.imag[:, 1 + np.flatnonzero(has_sine(rates))] = values[:, 1 + len(rates) :]
    return amplitudes


def _mirrored(positions: Floats, axis: int, middle: float) -> Floats:
    return np.where(np.arange(positions.shape[1]) == axis, 2 * middle - positions, positions)
