"""Spreading oscillations between stations as travelling waves, which a symmetric rig mirrors.

A wave that is too short for the stations' spacing still has a smooth envelope. And in a rig that is its own
mirror image each oscillation is even or odd, so a station also stands for its image.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from dynamend.arrays import Bools, Floats, Ints
from dynamend.numerics.exponentials import has_sine
from dynamend.numerics.kriging import Kernel
from dynamend.storable import storable

_RANGE = 6.0  # station spacings
_NEIGHBOURS = 6
_STRONGEST = 1000
_ALIKE = 0.8  # the correlation with the mirror image above which images are tried

Amplitudes = NDArray[np.complex128]


@storable
class Waves:
    """`values` (station, term) at `positions`, which multiply the `exponentials` of `rates`.

    Each term travels as the nearest of `angles` does, with its wave `numbers` (angle, axis), so that terms which
    nearly cancel stay together. Each of `mirrors` is (axis, its middle, +1 or -1 for each angle).
    """

    positions: Floats
    values: Floats
    rates: Floats
    angles: Floats
    numbers: Floats
    kernel: Kernel
    mirrors: tuple[tuple[int, float, Floats], ...] = ()

    def without(self, dropped: Bools) -> "Waves":
        return replace(self, positions=self.positions[~dropped], values=self.values[~dropped])

    def with_values(self, rates: Floats, values: Floats) -> "Waves":
        return replace(self, rates=rates, values=values)

    def at(self, positions: Floats) -> Floats:
        found = self.amplitudes_at(positions)
        return np.c_[found.real, found.imag[:, 1:][:, has_sine(self.rates)]]

    def amplitudes_at(self, positions: Floats) -> Amplitudes:
        known, amplitudes = self.positions, _amplitudes(self.values, self.rates)
        like = np.abs(np.r_[0, self.rates[:, 1]][:, None] - self.angles).argmin(axis=1)
        for axis, middle, signs in self.mirrors:
            images = _mirrored(known, axis, middle)
            new = KDTree(known).query(images)[0] * self.kernel.scales.min() > 0.1 / _RANGE
            known = np.vstack([known, images[new]])
            amplitudes = np.vstack([amplitudes, signs[like] * amplitudes[new]])
        numbers = self.numbers[like].T
        envelopes = self.kernel.weights(known, positions)[0] @ (amplitudes * np.exp(-1j * known @ numbers))
        return envelopes * np.exp(1j * positions @ numbers)


def fit_waves(
    positions: Floats,
    values: Floats,
    rates: Floats,
    resolution: float,
    walls: Sequence[tuple[int, float, float]],
    left_out: Bools,
) -> Waves:
    """With the kernel and mirrors that give the `left_out` stations best. Angles within `resolution` are one."""
    distances, near = KDTree(positions).query(positions, range(2, _NEIGHBOURS + 2))
    spacing, amplitudes, angles = distances[:, 0].mean(), _amplitudes(values, rates), np.r_[0, rates[:, 1]]
    leaders = [0]
    for term in np.argsort(-np.abs(amplitudes).sum(axis=0)):
        if np.abs(angles[leaders] - angles[term]).min() > resolution:
            leaders.append(term)
    leading = amplitudes[:, leaders]
    numbers = _wave_numbers(positions, leading, near, spacing)
    kernel = Kernel(1.5, np.full(positions.shape[1], 1 / (_RANGE * spacing)), 10, 1, 1e-6)
    waves = Waves(positions, values, rates, angles[leaders], numbers, kernel)

    def misses(trial: Waves) -> float:
        found = trial.without(left_out).amplitudes_at(positions[left_out])
        return float(np.linalg.norm(found[:, leaders] - leading[left_out]))

    usual = leading.mean(axis=0)
    some = np.argsort(-np.abs(leading - usual).sum(axis=1))[:_STRONGEST]
    for axis, low, high in walls:
        middle, own = (low + high) / 2, leading[some] - usual
        images = waves.amplitudes_at(_mirrored(positions[some], axis, middle))[:, leaders] - usual
        overlap = (own.conj() * images).real.sum(axis=0)
        if np.abs(overlap).sum() > _ALIKE * np.linalg.norm(own) ** 2:
            mirrors = (*waves.mirrors, (axis, middle, np.sign(overlap)))
            waves = min(waves, replace(waves, mirrors=mirrors), key=misses)
    narrower = (replace(kernel, scales=kernel.scales * (1 + own)) for own in np.eye(positions.shape[1]))
    return min(waves, *(replace(waves, kernel=each) for each in narrower), key=misses)


def _amplitudes(values: Floats, rates: Floats) -> Amplitudes:
    amplitudes = values[:, : 1 + len(rates)].astype(complex)
    amplitudes.imag[:, 1 + np.flatnonzero(has_sine(rates))] = values[:, 1 + len(rates) :]
    return amplitudes


def _wave_numbers(positions: Floats, amplitudes: Amplitudes, near: Ints, spacing: float) -> Floats:
    """Those that bring neighbours most into phase. All waves go the way that the phases climb on the whole."""
    apart = (positions[near] - positions[:, None]).reshape(near.size, -1)
    products = (amplitudes[near] * amplitudes[:, None].conj()).reshape(near.size, -1)
    climb = np.linalg.svd(products.imag.T @ apart)[2][0]
    trials, numbers = np.linspace(-np.pi, np.pi, 129) / spacing, np.zeros(amplitudes.shape[1])
    for wave in np.flatnonzero(amplitudes.imag.any(axis=0)):
        some = np.argsort(-np.abs(products[:, wave]))[:_STRONGEST]
        agreement = np.exp(-1j * np.outer(trials, apart[some] @ climb)) @ products[some, wave]
        numbers[wave] = trials[agreement.real.argmax()]
    return np.outer(numbers, climb)


def _mirrored(positions: Floats, axis: int, middle: float) -> Floats:
    return np.where(np.arange(positions.shape[1]) == axis, 2 * middle - positions, positions)
