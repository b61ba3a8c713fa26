"""Cell sizes and discrete divergences on a grid."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from dynamend.arrays import Floats
from dynamend.core.sites import EARTH_RADIUS_KM, Sites

# Weights of neighbouring cells: in the slope along a component's own axis, and along each other axis.
STENCILS = {
    "central": ((-1, 0, 1), (0, 1, 0)),  # values on nodes
    "box": ((-1, 1), (0.5, 0.5)),  # cell means of staggered values
    "forward": ((-1, 1), (1, 0)),  # staggered values on each cell's near faces
    "backward": ((-1, 1), (0, 1)),  # and on its far faces
}


def cell_sizes(sites: Sites) -> Floats:
    """The length, area or volume of each cell of a grid. Cells end halfway to their neighbours."""
    if sites.lines:
        widths = [np.gradient(line) if len(line) > 1 else np.ones(1) for line in _lines(sites)]
        return reduce(np.multiply.outer, widths).ravel() * _narrowing(sites)
    grid = sites.embedded.reshape(*sites.shape, -1)
    sides = np.stack([np.gradient(grid, axis=axis) for axis, n in enumerate(sites.shape) if n > 1], axis=-2)
    return np.sqrt(np.linalg.det(sides @ sides.mT).clip(0)).ravel()


def has_divergence(sites: Sites, components: int) -> bool:
    """Whether it is a rectilinear grid with room for every stencil along each component's axis."""
    return len(sites.lines) >= components and min(sites.shape[:components]) > 2


def slopes(sites: Sites, components: int, stencil: str) -> list[sparse.csr_array]:
    """For each component, its term of the divergence as (inner place, site). On the sphere, per km."""
    along, across = STENCILS[stencil]
    lines, narrowing, terms = _lines(sites), _narrowing(sites), []
    means = [_band(across if axis < components else (1,), len(line)) for axis, line in enumerate(lines)]
    narrow = reduce(sparse.kron, means) @ narrowing
    for axis in range(components):
        difference = _band(along, len(lines[axis]))
        slope = sparse.diags_array(1 / (difference @ lines[axis])) @ difference
        term = reduce(sparse.kron, [*means[:axis], slope, *means[axis + 1 :]])
        term = term @ sparse.diags_array(narrowing) if axis else term
        terms.append(sparse.csr_array(sparse.diags_array(1 / narrow) @ term))
        terms[-1].eliminate_zeros()
    return terms


def divergence(sites: Sites, velocity: Sequence[Floats], stencil: str) -> tuple[float, float]:
    """Root mean squares, over (time, site) components, of the divergence and of the terms that it sums."""
    terms = np.array([s @ v.T for s, v in zip(slopes(sites, len(velocity), stencil), velocity, strict=True)])
    terms = terms[:, np.isfinite(terms).all(axis=0)]
    count = max(terms.shape[1], 1)
    return float(np.sqrt((terms.sum(axis=0) ** 2).sum() / count)), float(np.sqrt((terms**2).sum() / count))


def best_stencil(sites: Sites, velocity: Sequence[Floats]) -> tuple[str, float]:
    """The stencil on which a flow is most nearly free of divergence, and the share of its terms that is left."""
    found = {stencil: divergence(sites, velocity, stencil) for stencil in STENCILS}
    left = {stencil: total / (terms or 1) for stencil, (total, terms) in found.items()}
    return min(left.items(), key=lambda pair: pair[1])


def _band(weights: Sequence[float], size: int) -> sparse.csr_array:
    shape = (size - len(weights) + 1, size)
    return sparse.diags_array(weights, offsets=range(len(weights)), shape=shape, dtype=float).tocsr()


def _lines(sites: Sites) -> list[Floats]:
    km = np.radians(EARTH_RADIUS_KM)
    return [line * km if sites.spherical and axis < 2 else line for axis, line in enumerate(sites.lines)]


def _narrowing(sites: Sites) -> Floats:
    return np.cos(np.radians(sites.positions[:, 1])) if sites.spherical else np.ones(len(sites))
