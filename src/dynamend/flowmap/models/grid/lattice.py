"""A grid with land and periodic axes, and the linear operators along its axes, for NumPy and JAX arrays alike."""

from functools import cache, cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.gridded import Layer
from dynamend.store.schema import storable

_LONGEST_DENSE = 160  # cells along an axis, up to which a matrix product is quicker than a gather
_WIDE = 6  # cells


class Difference(NamedTuple):
    """The central difference for the derivative of this `order`, from the cells within `radius`.

    A radius of 0 asks for an accurate one: spectral round a short ring, else of a high order.
    """

    order: int
    radius: int


class Modes(NamedTuple):
    """A transform along one axis, its inverse, and each mode's radians a cell."""

    analysis: Floats
    synthesis: Floats
    waves: Floats


@cache
def _stencil(order: int, radius: int, ring: int) -> Floats:
    """A difference's weights, scaled so that they keep the size of white noise."""
    if not radius and 0 < ring <= _LONGEST_DENSE:
        offsets = np.arange(-(ring // 2), ring // 2 + 1)
        weights = np.fft.ifft((1j * np.fft.fftfreq(ring)) ** order).real[-offsets] / (
            1 + (2 * abs(offsets) == ring)
        )
        return np.asarray(weights / np.linalg.norm(weights))
    radius = radius or _WIDE
    offsets = np.arange(-radius, radius + 1.0)
    # Each is a derivative at 0 of a Lagrange polynomial; a Vandermonde system would lose its digits.
    others = [np.delete(offsets, number) for number in range(len(offsets))]
    weights = np.array(
        [
            np.poly(roots)[-1 - order] / np.prod(own - roots)
            for own, roots in zip(offsets, others, strict=True)
        ]
    )
    return np.asarray(weights / np.linalg.norm(weights))


@storable("lattice")
class Lattice:
    """Its operators take (..., site) arrays. `rings` has the cells after which each axis repeats, or 0."""

    layer: Layer
    rings: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layer.sites.shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def axes(self) -> list[int]:
        """Those along which there are neighbours."""
        return [axis for axis, size in enumerate(self.shape) if size > 2]

    def on_sites(self, cells: Any) -> Any:
        """Land takes the value of the nearest wet cell."""
        return cells if len(self.layer.cells) == self.size else cells[..., self._nearest]

    def on_cells(self, sites: Any) -> Any:
        return sites if len(self.layer.cells) == self.size else sites[..., self.layer.cells]

    @cached_property
    def _wet(self) -> Bools:
        return np.isin(np.arange(self.size), self.layer.cells).reshape(self.shape)

    @cached_property
    def _nearest(self) -> Ints:
        places = scipy.ndimage.distance_transform_edt(~self._wet, return_distances=False, return_indices=True)
        return np.searchsorted(self.layer.cells, np.ravel_multi_index(tuple(places), self.shape).ravel())

    @property
    def positions(self) -> Floats:
        """(cell, coordinate), a cell apart. A ring is bent into a circle."""
        parts = []
        for along, ring in zip(np.unravel_index(self.layer.cells, self.shape), self.rings, strict=True):
            radius = ring / (2 * np.pi)
            parts += [radius * np.cos(along / radius), radius * np.sin(along / radius)] if ring else [along]
        return np.column_stack(parts).astype(float)

    def shore_distance(self, most: int) -> Ints:
        """For each site, the cells to the nearest land or edge, up to `most`; 0 on land."""
        wet = self._wet
        for axis, (size, ring) in enumerate(zip(self.shape, self.rings, strict=True)):
            places = np.arange(-most, size + most)
            inside = (ring > 0) | (axis not in self.axes) | ((places >= 0) & (places < size))
            wet = wet.take(self._folded(places, axis), axis) & self._lying(inside, axis)
        distance = scipy.ndimage.distance_transform_cdt(wet)[(slice(most, -most),) * wet.ndim].ravel()
        return np.where(distance < 0, most, np.minimum(distance, most))

    def dry(self, offsets: Ints) -> Bools:
        """(site, offset): whether there is land or an edge at each (offset, axis) from it."""
        places = np.indices(self.shape).reshape(len(self.shape), -1).T[:, None] + offsets
        beyond = ((places < 0) | (places >= self.shape)) & np.equal(self.rings, 0)
        return np.asarray(beyond.any(axis=2) | ~self._wet.ravel()[self.shifted(offsets)])

    def _lying(self, line: Any, axis: int) -> Any:
        return line.reshape([-1 if each == axis else 1 for each in range(len(self.shape))])

    def _folded(self, places: Ints, axis: int) -> Ints:
        """Places along an axis, wrapped round it or mirrored in its ends."""
        size, ring = self.shape[axis], self.rings[axis]
        return places % ring if ring else np.minimum(places % (2 * size), (-1 - places) % (2 * size))

    def shifted(self, offsets: Ints) -> Ints:
        """(site, offset): the site at each (offset, axis) from it."""
        places = np.indices(self.shape).reshape(len(self.shape), -1, 1) + offsets.T[:, None]
        folded = tuple(self._folded(along, axis) for axis, along in enumerate(places))
        return np.ravel_multi_index(folded, self.shape).astype(np.int32)

    def differenced(self, values: Any, difference: Difference, axis: int) -> Any:
        if self.shape[axis] <= _LONGEST_DENSE:
            return self._along(self._matrix(difference, axis), values, axis)
        (offsets, weights), lines = self._stencil(difference, axis), self._lines(values, axis)
        size, radius = self.shape[axis], len(offsets) // 2
        padded = lines[:, self._folded(np.arange(-radius, size + radius), axis)]
        terms = [weight * padded[:, first : first + size] for first, weight in enumerate(weights.tolist())]
        return sum(terms[1:], terms[0]).reshape(values.shape)

    def _stencil(self, difference: Difference, axis: int) -> tuple[Ints, Floats]:
        """Offsets and weights. A spectral derivative would spread the jumps on land all round the ring."""
        weights = _stencil(*difference, self.rings[axis] * (len(self.layer.cells) == self.size))
        return np.arange(len(weights)) - len(weights) // 2, weights

    @cached_property
    def _matrices(self) -> dict[tuple[Difference, int], Floats]:
        return {}

    def _matrix(self, difference: Difference, axis: int) -> Floats:
        if (difference, axis) not in self._matrices:
            places = np.arange(self.shape[axis])[:, None]
            matrix, (offsets, weights) = np.zeros((len(places),) * 2), self._stencil(difference, axis)
            np.add.at(matrix, (places, self._folded(places + offsets, axis)), weights)
            self._matrices[difference, axis] = matrix
        return self._matrices[difference, axis]

    def _lines(self, values: Any, axis: int) -> Any:
        return values.reshape(-1, self.shape[axis], prod(self.shape[axis + 1 :]))

    def _along(self, matrix: Floats, values: Any, axis: int) -> Any:
        lines = self._lines(values, axis)
        product = lines.reshape(-1, len(matrix)) @ matrix.T if lines.shape[2] == 1 else matrix @ lines
        return product.reshape(values.shape)

    def analysed(self, values: Any, odd: bool = False) -> Any:
        """The amplitudes of the eigenvectors of ∇² that are even about the edges, or odd."""
        for axis, (analysis, _, _) in self._modes[odd].items():
            values = self._along(analysis, values, axis)
        return values

    def synthesised(self, amplitudes: Any, odd: bool = False) -> Any:
        for axis, (_, synthesis, _) in self._modes[odd].items():
            amplitudes = self._along(synthesis, amplitudes, axis)
        return amplitudes

    @cached_property
    def _modes(self) -> list[dict[int, Modes]]:
        return [
            {axis: _modes(self.shape[axis], self.rings[axis], odd) for axis in self.axes} for odd in (0, 1)
        ]

    def response(self, amplitudes: Any, difference: Difference, axis: int) -> Any:
        """`differenced` on amplitudes, for its part that keeps the phase."""
        offsets, weights = self._stencil(difference, axis)
        gains = np.cos(np.outer(self._modes[False][axis].waves, offsets)) @ weights
        return amplitudes * np.broadcast_to(self._lying(gains, axis), self.shape).ravel()

    def potential(self, values: Any) -> Any:
        """ψ with -∇²ψ = values, and 0 at the edges: a vorticity's stream function. The longest wave keeps its size."""
        return self.synthesised(self.analysed(values, odd=True) * self._inverse_laplacian, odd=True)

    @cached_property
    def _inverse_laplacian(self) -> Floats:
        squares, lines = np.zeros(self.shape), self.layer.sites.lines
        for axis, modes in self._modes[True].items():
            spacing = np.ptp(lines[axis]) / (self.shape[axis] - 1) if lines else 1
            squares = squares + self._lying(modes.waves / spacing, axis) ** 2
        squares = np.where(squares > 0, squares, np.inf).ravel()
        return np.asarray(squares.min() / squares)


def _modes(size: int, ring: int, odd: int) -> Modes:
    """The Hartley transform round a ring, whose first cell may come again at the end; else sines or cosines."""
    places = np.arange(size)
    if ring:
        waves, own = 2 * np.pi * ((places + ring // 2) % ring - ring // 2) / ring, places < ring
        basis = (np.cos(np.outer(places, waves)) + np.sin(np.outer(places, waves))) * own
        return Modes(basis.T * own / ring, basis, waves)
    waves = np.pi * (places + odd) / (size + odd)
    basis = np.sin(np.outer(places + 1, waves)) if odd else np.cos(np.outer(places + 0.5, waves))
    return Modes((basis / (basis**2).sum(axis=0)).T, basis, waves)
