"""How alike two places are, and how values at stations spread to other places."""

from collections.abc import Sequence
from dataclasses import field, replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.interpolation import match_names
from dynamend.core.sites import Sites
from dynamend.core.waterways import detours
from dynamend.correction.inputs import ECHO, Inputs
from dynamend.correction.stencil import Corners
from dynamend.numerics.kriging import ALL_AT_ONCE, Kernel, fit_kernels
from dynamend.storable import storable

type Samples = Sequence[tuple[Floats, Floats]]

_OPEN, _WALLED, _STRETCHED, _OTHER = range(4)
_BOUNDARY_LAYER = 0.1
_SAMPLE_POINTS = 100
_ENOUGH_TO_COMPARE = 10
_COMPARING_FOLDS = 10
_SMOOTH_ENOUGH = 0.005
_TRAIT_MODES = 6
_MOST_TRAITS = 6


@storable
class Places:
    """Places with the `traits` in which kernels measure distance. The first `spatial` traits are position."""

    sites: Sites
    traits: Floats
    spatial: int

    @property
    def positions(self) -> Floats:
        return self.traits[:, : self.spatial]

    def __len__(self) -> int:
        return len(self.sites)

    def take(self, chosen: Ints) -> Places:
        return Places(self.sites.take(chosen), self.traits[chosen], self.spatial)


@storable
class Landscape:
    """Traits are position, then position stretched near the walls, then static predictors and behaviour.

    Behaviour is the loadings of the simulation's modes: places that it moves together tend to share their
    errors, even if others are nearer, as along a coast. Each `group` of traits gets its own range, and each
    trait has a `kind`. `walls` holds (axis, low end, high end) of each plain axis that does not wrap.
    Where land is in the way, position begins with the `detours` (site, k) that the way round it adds.
    A `hasty` one fits kernels to a few places, and compares only two.
    """

    rotation: Floats
    walls: list[tuple[int, float, float]]
    centre: Floats
    scales: Floats
    group: Ints
    kind: Ints
    detours: Floats | None = None
    hasty: bool = field(default=False, metadata={"stored": False})

    def describe(self, inputs: Inputs, sites: Sites, corners: dict[str, Corners]) -> Places:
        parts = [sites.embedded @ self.rotation, _stretched(sites, self.walls), *_behaviour(inputs, corners)]
        around = [] if self.detours is None else [corners[inputs.target.name](self.detours)]
        spatial = len(self.rotation) + sum(part.shape[1] for part in around)
        return Places(sites, (np.hstack([*around, *parts]) - self.centre) * self.scales, spatial)

    def vouched(self, observed: Places, places: Places) -> Floats:
        """1, falling to 0 between the outermost sensors and a wall, where a boundary layer may hide."""
        excess = np.zeros(len(places))
        for axis, low, high in self.walls:
            seen, asked = (
                ((2 * p.sites.positions[:, axis] - low - high) / (high - low)).clip(-1, 1)
                for p in (observed, places)
            )
            edge = asked.clip(seen.min(), seen.max())
            excess += np.abs(np.arcsin(asked) - np.arcsin(edge) - (asked - edge))
        return np.exp(-((excess / _BOUNDARY_LAYER) ** 4))

    def fit_kernel(self, samples: Samples) -> Kernel:
        """From (traits, values as (place, draw)), the fullest first.

        Likelihood can be misled, by traits that happen to resemble a smooth field or by one sharp corner. So
        with enough places, kernels compete on places that are left out. The favourite must be clearly beaten.
        """
        if self.hasty:
            samples = [_thinned(*sample) for sample in samples[:4]]
        traits, values = samples[0]
        everything = self.kind != _STRETCHED
        if len(traits) < _ENOUGH_TO_COMPARE or not len(self.rotation):
            return self._fitted(samples, everything)[0]
        kernels = self._fitted(samples, np.isin(self.kind, (_OPEN, _STRETCHED)))
        if _misses(kernels[0], traits, values) < _SMOOTH_ENOUGH * (values**2).sum():
            return kernels[0]
        rich, few = self._fitted(samples, everything), len(traits) <= ALL_AT_ONCE
        if self.walls and few and not self.hasty:
            kernels += [*rich, *self._fitted(samples, np.isin(self.kind, (_OPEN, _WALLED)))]
        else:
            kernels = [kernels[0], rich[0]] if self.walls else [rich[0], kernels[0]]
        misses = np.array([_misses(kernel, traits, values) for kernel in kernels])
        misses[0] *= 0.4 if self.walls else 0.9
        return kernels[misses.argmin()]

    def _fitted(self, samples: Samples, used: Bools) -> list[Kernel]:
        _, first, group = np.unique(self.group[used], return_index=True, return_inverse=True)
        spatial, columns = self.kind[used][first] != _OTHER, np.flatnonzero(used)
        pieces = [
            (traits[rows][:, used], values[rows])
            for traits, values in samples
            for rows in _pieces(traits, len(samples))
        ]
        # A rig is often symmetric, and few sensors can then stand in for their mirror images.
        mirrored = np.flatnonzero((self.kind[used] == _STRETCHED) & (len(samples[0][0]) <= ALL_AT_ONCE))
        found = fit_kernels(
            pieces, group, np.where(spatial, 0, -1.5), np.where(spatial, 0.5, 1.5), list(mirrored)
        )
        return [
            replace(
                kernel,
                scales=kernel.scales @ np.eye(len(used))[used],
                mirrors=tuple((int(columns[c]), value) for c, value in kernel.mirrors),
            )
            for kernel in found
        ]


def fit_landscape(inputs: Inputs, sites: Sites, corners: dict[str, Corners]) -> Landscape:
    """Scaled so that the observed `sites` span about 1 in space, and in each other group."""
    domain, axes = inputs.target.sites, len(sites.axes)
    walls = [] if sites.spherical else _walls(domain)
    walled = [axis for axis, _, _ in walls]
    group = [0, 1, 0] if sites.spherical else []
    for axis in range(2 * sites.spherical, axes):
        group += [axis] * (2 if sites.periods and sites.periods[axis] else 1)
    kind = [_WALLED if axis in walled else _OPEN for axis in group] + [_STRETCHED] * len(walls)
    group += range(axes, axes + len(walls))
    behaviour, rotation = _behaviour(inputs, corners), _east_north_up(sites)
    for number, part in enumerate(behaviour, start=axes + len(walls)):
        group, kind = group + [number] * part.shape[1], kind + [_OTHER] * part.shape[1]
    traits = np.hstack([sites.embedded @ rotation, _stretched(sites, walls), *behaviour])
    spreads, whole = np.bincount(group, traits.var(axis=0)), domain.embedded.var(axis=0).sum()
    level = np.flatnonzero([axis != "z" for axis in sites.axes])
    spreads[level] = spreads[level].sum()
    spreads[:axes] = np.where(spreads[:axes] > 1e-12 * whole, spreads[:axes], whole or 1.0)
    spreads[axes : axes + len(walls)] = spreads[walled]
    scales = np.divide(1, np.sqrt(2 * spreads), out=np.zeros(len(spreads)), where=spreads > 1e-20)
    centre = traits.mean(axis=0) * (np.array(kind) != _STRETCHED)
    landscape = Landscape(rotation, walls, centre, scales[group], np.array(group), np.array(kind))
    around = detours(domain, inputs.target.wet)
    return landscape if around is None else _over_water(landscape, around, corners[inputs.target.name])


def _over_water(landscape: Landscape, around: Floats, observed: Corners) -> Landscape:
    """Detours are lengths as positions are, and a group of their own."""
    each = np.ones(around.shape[1], int)
    return replace(
        landscape,
        centre=np.r_[observed(around).mean(axis=0), landscape.centre],
        scales=np.r_[each * landscape.scales[0], landscape.scales],
        group=np.r_[each * (landscape.group.max() + 1), landscape.group],
        kind=np.r_[each * _OPEN, landscape.kind],
        detours=around,
    )


def _east_north_up(sites: Sites) -> Floats:
    """Turns the sphere to the sites' middle, so that ranges may differ by direction."""
    rotation = np.eye(sites.embedded.shape[1])
    if sites.spherical:
        x, y, z = sites.embedded[:, :3].mean(axis=0)
        lon, lat = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
        east = [-np.sin(lon), np.cos(lon), 0]
        up = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        rotation[:3, :3] = np.c_[east, np.cross(up, east), up]
    return rotation


def _walls(domain: Sites) -> list[tuple[int, float, float]]:
    """Half a cell beyond the outermost sites."""
    walls = []
    for axis, along in enumerate(domain.positions.T):
        if np.ptp(along) and not (domain.periods and domain.periods[axis]):
            cells = domain.shape[axis] if domain.shape else len(domain) ** (1 / len(domain.axes))
            margin = np.ptp(along) / max(cells - 1, 1) / 2
            walls.append((axis, float(along.min() - margin), float(along.max() + margin)))
    return walls


def _stretched(sites: Sites, walls: list[tuple[int, float, float]]) -> Floats:
    """As Chebyshev points are, so that a boundary layer looks as smooth as the interior."""
    columns = [
        (high - low)
        / 2
        * np.arcsin(((2 * sites.positions[:, axis] - low - high) / (high - low)).clip(-1, 1))
        / 1.2
        for axis, low, high in walls
    ]
    return np.reshape(columns, (len(walls), len(sites))).T


def _misses(kernel: Kernel, traits: Floats, values: Floats) -> float:
    fold = np.random.default_rng(0).permutation(len(traits)) % max(_COMPARING_FOLDS, len(traits) // 20)
    left_out = [fold == k for k in range(min(_COMPARING_FOLDS, len(traits)))]
    return sum(
        ((kernel.weights(traits[~out], traits[out])[0] @ values[~out] - values[out]) ** 2).sum()
        for out in left_out
    )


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


def _thinned(traits: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Still too many places for mirror images, if there were."""
    kept = np.random.default_rng(0).permutation(len(traits))[: ALL_AT_ONCE + 1]
    return traits[kept], values[kept]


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
