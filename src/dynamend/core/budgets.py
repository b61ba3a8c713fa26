"""Cell sizes and discrete divergences on a grid or a mesh."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from dynamend.arrays import Floats, Ints
from dynamend.core.mesh import Mesh
from dynamend.core.sites import EARTH_RADIUS_KM, Sites

# Weights of neighbouring cells: in the slope along a component's own axis, and along each other axis.
STENCILS = {
    "central": ((-1, 0, 1), (0, 1, 0)),  # values on nodes
    "box": ((-1, 1), (0.5, 0.5)),  # cell means of staggered values
    "forward": ((-1, 1), (1, 0)),  # staggered values on each cell's near faces
    "backward": ((-1, 1), (0, 1)),  # and on its far faces
}
GAUSS, LEAST_SQUARES = "Gauss", "least squares"


def has_sizes(sites: Sites) -> bool:
    return len(sites) > 1 and bool(sites.shape or sites.mesh)


def cell_sizes(sites: Sites) -> Floats:
    """The length, area or volume of each cell. Those of a plain grid end halfway to their neighbours."""
    if sites.mesh:
        return sites.mesh.sizes
    if sites.lines:
        widths = [np.gradient(line) if len(line) > 1 else np.ones(1) for line in _lines(sites)]
        return reduce(np.multiply.outer, widths).ravel() * _narrowing(sites)
    grid = sites.embedded.reshape(*sites.shape, -1)
    sides = np.stack([np.gradient(grid, axis=axis) for axis, n in enumerate(sites.shape) if n > 1], axis=-2)
    return np.sqrt(np.linalg.det(sides @ sides.mT).clip(0)).ravel()


def has_divergence(sites: Sites, components: int) -> bool:
    return bool(_stencils(sites, components))


def _stencils(sites: Sites, components: int) -> tuple[str, ...]:
    """A grid needs room along each component's axis, and a mesh a component for each of its dimensions."""
    mesh = sites.mesh
    meshed = mesh and components == len(sites.axes) <= mesh.dimension and not mesh.open.all()
    if mesh and meshed and mesh.walled:  # a finite-volume solver's case, whose fluxes are Gauss's
        return (GAUSS,)
    if len(sites.lines) >= components and min(sites.shape[:components]) > 2:
        return tuple(STENCILS)
    return (GAUSS, LEAST_SQUARES) if meshed else ()


def slopes(sites: Sites, components: int, stencil: str) -> list[sparse.csr_array]:
    """For each component, its term of the divergence as (inner place, site). On the sphere, per km."""
    if stencil not in STENCILS:
        assert sites.mesh
        terms = _fluxes(sites.mesh) if stencil == GAUSS else _fitted_slopes(sites, sites.mesh)
        return [sparse.csr_array(term)[~sites.mesh.open] for term in terms]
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
    found = {stencil: divergence(sites, velocity, stencil) for stencil in _stencils(sites, len(velocity))}
    left = {stencil: total / (terms or 1) for stencil, (total, terms) in found.items()}
    return min(left.items(), key=lambda pair: pair[1])


def _fluxes(mesh: Mesh) -> list[sparse.csr_array]:
    """Gauss's theorem: Σ S u_f / V over a site's faces, with u_f linear between the two sides."""
    first, second = (_picker(side, len(mesh.sizes)) for side in mesh.links.T)
    on_faces = sparse.diags_array(mesh.shares) @ first + sparse.diags_array(1 - mesh.shares) @ second
    outflow = sparse.diags_array(1 / mesh.sizes.clip(1e-300)) @ (first - second).T
    return [outflow @ sparse.diags_array(area) @ on_faces for area in mesh.areas.T]


def _fitted_slopes(sites: Sites, mesh: Mesh) -> list[sparse.csr_array]:
    """Of the plane that fits a site's neighbours, weighted by 1 / distance². It is exact on skewed cells too."""
    own, other = np.r_[mesh.links, mesh.links[:, ::-1]].T
    offsets = sites.offsets(sites.positions[own], sites.positions[other])
    weighted, home = offsets / np.vecdot(offsets, offsets)[:, None].clip(1e-300), _picker(own, len(sites))
    moments = np.stack([home.T @ (weighted * along[:, None]) for along in offsets.T], axis=-1)
    weights = np.matvec(np.linalg.pinv(moments, hermitian=True)[own], weighted)
    terms = [home.T @ sparse.diags_array(w) @ (_picker(other, len(sites)) - home) for w in weights.T]
    if sites.spherical:  # the meridians converge
        terms[1] -= sparse.diags_array(np.tan(np.radians(sites.positions[:, 1])) / EARTH_RADIUS_KM)
    return terms


def _picker(site: Ints, count: int) -> sparse.csr_array:
    return sparse.eye_array(count, format="csr")[site]


def _band(weights: Sequence[float], size: int) -> sparse.csr_array:
    shape = (size - len(weights) + 1, size)
    return sparse.diags_array(weights, offsets=range(len(weights)), shape=shape, dtype=float).tocsr()


def _lines(sites: Sites) -> list[Floats]:
    km = np.radians(EARTH_RADIUS_KM)
    return [line * km if sites.spherical and axis < 2 else line for axis, line in enumerate(sites.lines)]


def _narrowing(sites: Sites) -> Floats:
    return np.cos(np.radians(sites.positions[:, 1])) if sites.spherical else np.ones(len(sites))
