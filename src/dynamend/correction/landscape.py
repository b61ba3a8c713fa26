"""How alike two places are, and how values at stations spread to other places."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.interpolation import match_names
from dynamend.core.sites import Sites
from dynamend.correction.inputs import ECHO, Inputs
from dynamend.correction.stencil import Corners
from dynamend.numerics.kriging import Kernel, fit_kernel
from dynamend.storable import storable

_SAMPLE_POINTS = 100
_TRAIT_MODES = 6
_MOST_TRAITS = 6


@storable
class Places:
    """Places with their `traits`, the coordinates in which kernels measure distance; the first `spatial` are position."""

    sites: Sites
    traits: Floats
    spatial: int

    @property
    def positions(self) -> Floats:
        return self.traits[:, : self.spatial]

    def __len__(self) -> int:
        return len(self.sites)

    def take(self, chosen: Ints) -> "Places":
        return Places(self.sites.take(chosen), self.traits[chosen], self.spatial)


@storable
class Landscape:
    """Traits are position, static predictors, and how the simulation behaves there (its modes' loadings).

    Places that the simulation moves together tend to share their errors, even if others are nearer, as
    along a coast. Each `group` of traits gets its own range; the first `spatial` groups are position.
    """

    rotation: Floats
    centre: Floats
    scales: Floats
    group: Ints
    spatial: int

    def describe(self, inputs: Inputs, sites: Sites, corners: dict[str, Corners]) -> Places:
        parts = [sites.embedded @ self.rotation, *_behaviour(inputs, corners)]
        return Places(sites, (np.hstack(parts) - self.centre) * self.scales, len(self.rotation))

    def fit_kernel(self, samples: Sequence[tuple[Floats, Floats]]) -> Kernel:
        """`samples` are (traits, values as (place, draw)). Large ones are cut into a few smaller."""
        positional = np.arange(self.group.max() + 1) < self.spatial
        pieces = [
            (traits[rows], values[rows])
            for traits, values in samples
            for rows in _pieces(traits, len(samples))
        ]
        return fit_kernel(pieces, self.group, np.where(positional, 0, -1.5), np.where(positional, 0.5, 1.5))


def fit_landscape(inputs: Inputs, sites: Sites, corners: dict[str, Corners]) -> Landscape:
    """Scaled so that the observed `sites` span about 1 in space, and in each other group."""
    embedded = sites.embedded
    rotation = np.eye(embedded.shape[1])
    group = [0, 1, 0] if sites.spherical else []
    if sites.spherical:  # east, north and up at the middle, so that ranges may differ by direction
        x, y, z = embedded[:, :3].mean(axis=0)
        lon, lat = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
        east, up = (
            [-np.sin(lon), np.cos(lon), 0],
            [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)],
        )
        rotation[:3, :3] = np.c_[east, np.cross(up, east), up]
    for axis in range(2 * sites.spherical, len(sites.axes)):
        group += [axis] * (2 if sites.periods and sites.periods[axis] else 1)
    behaviour = _behaviour(inputs, corners)
    for number, part in enumerate(behaviour, start=len(sites.axes)):
        group += [number] * part.shape[1]
    traits, groups = np.hstack([embedded @ rotation, *behaviour]), np.array(group)
    spreads = np.bincount(groups, traits.var(axis=0))
    level = [axis != "z" for axis in sites.axes]
    spreads[: len(level)][level] = spreads[: len(level)][level].sum()
    domain = inputs.target.sites.embedded.var(axis=0).sum()
    spreads[: len(level)] = np.where(spreads[: len(level)] > 1e-12 * domain, spreads[: len(level)], domain)
    scales = np.divide(1, np.sqrt(2 * spreads), out=np.zeros(len(spreads)), where=spreads > 1e-20)
    return Landscape(rotation, traits.mean(axis=0), scales[groups], groups, len(sites.axes))


def _behaviour(inputs: Inputs, corners: dict[str, Corners]) -> list[Floats]:
    spatial = [source for source in inputs.sources[1:] if len(source.sites) > 1 and source.name != ECHO]
    statics = [source for source in spatial if source.static][:_MOST_TRAITS]
    parts = [corners[source.name](source.level)[:, None] for source in (inputs.target, *statics)]
    for sources in ([inputs.target], spatial[:_MOST_TRAITS]):
        loadings = [
            corners[s.name](s.modes[:, :_TRAIT_MODES] * s.strengths[:_TRAIT_MODES])
            for s in sources
            if not s.static
        ]
        parts += [np.hstack(loadings)] if loadings else []
    return parts


def _pieces(traits: Floats, samples: int) -> list[Ints]:
    """A scattered piece shows the long ranges, and compact pieces the short ones."""
    if len(traits) <= 1.5 * _SAMPLE_POINTS:
        return [np.arange(len(traits))]
    order = np.random.default_rng(len(traits)).permutation(len(traits))
    compact = [((traits - traits[seed]) ** 2).sum(axis=1).argsort()[:_SAMPLE_POINTS] for seed in order[:2]]
    return [compact[0], order[:_SAMPLE_POINTS], compact[1]][: max(1, 3 // samples)]


def same_place(known: Sites, sites: Sites) -> Ints:
    """For each of `sites`, the one of `known` that it is, or -1."""
    named = match_names(known, sites)
    if not known.axes:
        return named if known.names else np.zeros(len(sites), int)
    embedded = np.nan_to_num(sites.embedded)
    distance, nearest = known.tree.query(embedded)
    size = np.linalg.norm(np.ptp(known.embedded, axis=0)) + 1e-3 * np.abs(known.embedded).max()
    stayed = np.linalg.norm(known.embedded[named] - embedded, axis=1) <= 1e-2 * size
    return np.where((named >= 0) & stayed, named, np.where(distance <= 1e-6 * size, nearest, -1))


def spreading(kernel: Kernel, known: Places, places: Places) -> tuple[sparse.csr_array, Floats]:
    """(place, known) weights and the share of variance explained. A known place keeps its own value."""
    own = same_place(known.sites, places.sites)
    others, same = np.flatnonzero(own < 0), np.flatnonzero(own >= 0)
    kriged, explained = kernel.weights(known.traits, places.traits[others])
    copied = sparse.csr_array(
        (np.ones(len(same)), own[same], np.arange(len(same) + 1)), (len(same), len(known))
    )
    order = np.argsort(np.r_[others, same])
    return sparse.vstack([kriged, copied], format="csr")[order], np.r_[explained, np.ones(len(same))][order]


@storable
class Spread:
    """Regression coefficients (station, k) that reach other places by kriging.

    The first coefficient, the station's bias, has a kernel of its own: it is far more local than the rest.
    """

    stations: Places
    coefficients: Floats
    kernels: tuple[Kernel, Kernel]

    def without(self, dropped: Bools) -> "Spread":
        kept = np.flatnonzero(~dropped | dropped.all())
        return Spread(self.stations.take(kept), self.coefficients[kept], self.kernels)

    def at(self, places: Places) -> Floats:
        known, parts = self.stations, np.hsplit(self.coefficients, [1])
        return np.hstack(
            [spreading(k, known, places)[0] @ p for k, p in zip(self.kernels, parts, strict=True)]
        )


def spread_kernels(
    landscape: Landscape, stations: Places, coefficients: Floats, gram: Floats
) -> tuple[Kernel, Kernel]:
    """For `Spread`, given the mean products `gram` of the predictors that the coefficients multiply."""
    values, vectors = np.linalg.eigh(gram[1:, 1:])
    patterns, sizes, _ = np.linalg.svd(
        coefficients[:, 1:] @ (vectors * np.sqrt(values.clip(0))), full_matrices=False
    )
    draws = (patterns * sizes)[:, :4] if sizes.size else coefficients
    bias, rest = (landscape.fit_kernel([(stations.traits, part)]) for part in (coefficients[:, :1], draws))
    return bias, rest
