"""How alike two places are, and how values at stations spread to other places."""

from collections.abc import Sequence
from dataclasses import field, replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.sites import Sites
from dynamend.core.stencil import Corners
from dynamend.core.waterways import detours
from dynamend.correction.features.inputs import ECHO, Inputs
from dynamend.io.interpret.altitude import names_altitude
from dynamend.numerics.kriging import ALL_AT_ONCE, Kernel, fit_kernels
from dynamend.store.schema import UNSTORED, storable

type Samples = Sequence[tuple[Floats, Floats]]

_OPEN, _WALLED, _STRETCHED, _OTHER = range(4)
_BOUNDARY_LAYER = 0.1
_SAMPLE_POINTS = 100
_ENOUGH_TO_COMPARE = 10
_COMPARING_FOLDS = 10
_SMOOTH_ENOUGH = 0.005
_SOURCES, _MODES = 6, 6


@storable("places")
class Places:
    """Places with the `coordinates` in which kernels measure distance, and their static `covariates`.

    The first `spatial` coordinates are position.
    """

    sites: Sites
    coordinates: Floats
    spatial: int
    covariates: Floats

    @property
    def positions(self) -> Floats:
        return self.coordinates[:, : self.spatial]

    def __len__(self) -> int:
        return len(self.sites)

    def take(self, chosen: Ints) -> Places:
        return Places(
            self.sites.take(chosen), self.coordinates[chosen], self.spatial, self.covariates[chosen]
        )


@storable("kernel space")
class KernelSpace:
    """Kernel inputs are position, then position stretched near the walls, then static predictors and behaviour.

    Behaviour is the loadings of the simulation's modes: places that it moves together tend to share their
    errors, even if others are nearer, as along a coast. Each `group` of coordinates gets its own range, and each
    one has a `kind`. `walls` holds (axis, low end, high end) of each plain axis that does not wrap.
    Where land is in the way, position begins with the `detours` (site, k) that the way round it adds.
    Up to `sources` predictors count, each by up to `modes` loadings.

    While fitting, a `hasty` one fits kernels to a few places, and compares only two. `certain` are the covariates
    that every trend has: an altitude, with the simulation's mean, which shows the altitude that it assumed.
    """

    rotation: Floats
    walls: list[tuple[int, float, float]]
    centre: Floats
    scales: Floats
    group: Ints
    kind: Ints
    sources: int
    modes: int
    boundary_layer: float
    detours: Floats | None = None
    certain: tuple[int, ...] = field(default=(), metadata=UNSTORED)
    hasty: bool = field(default=False, metadata=UNSTORED)

    def describe(self, inputs: Inputs, sites: Sites, corners: dict[str, Corners]) -> Places:
        covariates = inputs.covariates(corners, sites)
        behaviour = _behaviour(inputs, corners, covariates, self.sources, self.modes)
        parts = [sites.embedded @ self.rotation, _stretched(sites, self.walls), *behaviour]
        around = [] if self.detours is None else [corners[inputs.target.name](self.detours)]
        spatial = len(self.rotation) + sum(part.shape[1] for part in around)
        return Places(sites, (np.hstack([*around, *parts]) - self.centre) * self.scales, spatial, covariates)

    def wall_taper(self, observed: Places, places: Places) -> Floats:
        """1, falling to 0 between the outermost sensors and a wall, where a boundary layer may hide."""
        excess = np.zeros(len(places))
        for axis, low, high in self.walls:
            seen, asked = (
                ((2 * p.sites.positions[:, axis] - low - high) / (high - low)).clip(-1, 1)
                for p in (observed, places)
            )
            edge = asked.clip(seen.min(), seen.max())
            excess += np.abs(np.arcsin(asked) - np.arcsin(edge) - (asked - edge))
        return np.exp(-((excess / self.boundary_layer) ** 4))

    def fit_kernel(self, samples: Samples) -> Kernel:
        """From (coordinates, values as (place, draw)), the fullest first.

        Likelihood can be misled, by coordinates that happen to resemble a smooth field or by one sharp corner. So
        with enough places, kernels compete on places that are left out. The favourite must be clearly beaten.
        """
        if self.hasty:
            samples = [_thinned(*sample) for sample in samples[:4]]
        coordinates, values = samples[0]
        everything = self.kind != _STRETCHED
        if len(coordinates) < _ENOUGH_TO_COMPARE or not len(self.rotation):
            return self._fitted(samples, everything)[0]
        kernels = self._fitted(samples, np.isin(self.kind, (_OPEN, _STRETCHED)))
        if _misses(kernels[0], coordinates, values) < _SMOOTH_ENOUGH * (values**2).sum():
            return kernels[0]
        rich, few = self._fitted(samples, everything), len(coordinates) <= ALL_AT_ONCE
        if self.walls and few and not self.hasty:
            kernels += [*rich, *self._fitted(samples, np.isin(self.kind, (_OPEN, _WALLED)))]
        else:
            kernels = [kernels[0], rich[0]] if self.walls else [rich[0], kernels[0]]
        misses = np.array([_misses(kernel, coordinates, values) for kernel in kernels])
        misses[0] *= 0.4 if self.walls else 0.9
        return kernels[misses.argmin()]

    def _fitted(self, samples: Samples, used: Bools) -> list[Kernel]:
        _, first, group = np.unique(self.group[used], return_index=True, return_inverse=True)
        spatial, columns = self.kind[used][first] != _OTHER, np.flatnonzero(used)
        pieces = [
            (coordinates[rows][:, used], values[rows])
            for coordinates, values in samples
            for rows in _pieces(coordinates, len(samples))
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


def plain_space(places: Places) -> KernelSpace:
    """For fitting kernels to coordinates that are already scaled: no walls, and a range for each."""
    each = np.arange(places.coordinates.shape[1])
    kind = np.where(each < places.spatial, _OPEN, _OTHER)
    return KernelSpace(np.eye(places.spatial), [], 0.0 * each, np.ones(len(each)), each, kind, 0, 0, 0.0)


def fit_kernel_space(inputs: Inputs, sites: Sites, corners: dict[str, Corners]) -> KernelSpace:
    """Scaled so that the observed `sites` span about 1 in space, and in each other group."""
    domain, axes = inputs.target.sites, len(sites.axes)
    walls = [] if sites.spherical else _walls(domain)
    walled = [axis for axis, _, _ in walls]
    group = [0, 1, 0] if sites.spherical else []
    for axis in range(2 * sites.spherical, axes):
        group += [axis] * (2 if sites.periods and sites.periods[axis] else 1)
    kind = [_WALLED if axis in walled else _OPEN for axis in group] + [_STRETCHED] * len(walls)
    group += range(axes, axes + len(walls))
    behaviour = _behaviour(inputs, corners, inputs.covariates(corners, sites), _SOURCES, _MODES)
    rotation = _east_north_up(sites)
    for number, part in enumerate(behaviour, start=axes + len(walls)):
        group, kind = group + [number] * part.shape[1], kind + [_OTHER] * part.shape[1]
    coordinates = np.hstack([sites.embedded @ rotation, _stretched(sites, walls), *behaviour])
    spreads, whole = np.bincount(group, coordinates.var(axis=0)), domain.embedded.var(axis=0).sum()
    level = np.flatnonzero([axis != "z" for axis in sites.axes])
    spreads[level] = spreads[level].sum()
    spreads[:axes] = np.where(spreads[:axes] > 1e-12 * whole, spreads[:axes], whole or 1.0)
    spreads[axes : axes + len(walls)] = spreads[walled]
    scales = np.divide(1, np.sqrt(2 * spreads), out=np.zeros(len(spreads)), where=spreads > 1e-20)
    centre = coordinates.mean(axis=0) * (np.array(kind) != _STRETCHED)
    space = KernelSpace(
        rotation,
        walls,
        centre,
        scales[group],
        np.array(group),
        np.array(kind),
        _SOURCES,
        _MODES,
        _BOUNDARY_LAYER,
    )
    if altitudes := [k for k, source in enumerate(inputs.statics) if k and names_altitude(source.name)]:
        space = replace(space, certain=(0, altitudes[-1]))
    around = detours(domain, inputs.target.wet)
    return space if around is None else _over_water(space, around, corners[inputs.target.name])


def _over_water(space: KernelSpace, around: Floats, observed: Corners) -> KernelSpace:
    """Detours are lengths as positions are, and a group of their own."""
    each = np.ones(around.shape[1], int)
    return replace(
        space,
        centre=np.r_[observed(around).mean(axis=0), space.centre],
        scales=np.r_[each * space.scales[0], space.scales],
        group=np.r_[each * (space.group.max() + 1), space.group],
        kind=np.r_[each * _OPEN, space.kind],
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


def _misses(kernel: Kernel, coordinates: Floats, values: Floats) -> float:
    fold = np.random.default_rng(0).permutation(len(coordinates)) % max(
        _COMPARING_FOLDS, len(coordinates) // 20
    )
    left_out = [fold == k for k in range(min(_COMPARING_FOLDS, len(coordinates)))]

    def kriged(out: Bools) -> Floats:
        if len(coordinates) <= ALL_AT_ONCE:
            return kernel.interpolate(coordinates[~out], coordinates[out], values[~out])
        return kernel.weights(coordinates[~out], coordinates[out])[0] @ values[~out]

    return sum(((kriged(out) - values[out]) ** 2).sum() for out in left_out)


def _behaviour(
    inputs: Inputs, corners: dict[str, Corners], covariates: Floats, most: int, modes: int
) -> list[Floats]:
    spatial = [
        source
        for source in inputs.sources[1:]
        if (source.static or len(source.sites) > 1) and source.name != ECHO
    ]
    statics = [source for source in spatial if source.static][:most]
    parts = [covariates[:, [inputs.statics.index(source)]] for source in (inputs.target, *statics)]
    for sources in ([inputs.target], spatial[:most]):
        loadings = [
            corners[s.name](s.modes[:, :modes] * s.strengths[:modes]) for s in sources if not s.static
        ]
        parts += [np.hstack(loadings)] if loadings else []
    return parts


def _thinned(coordinates: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Still too many places for mirror images, if there were."""
    kept = np.random.default_rng(0).permutation(len(coordinates))[: ALL_AT_ONCE + 1]
    return coordinates[kept], values[kept]


def _pieces(coordinates: Floats, samples: int) -> list[Ints]:
    """A scattered piece shows the long ranges, and compact pieces the short ones."""
    if len(coordinates) <= 1.5 * _SAMPLE_POINTS:
        return [np.arange(len(coordinates))]
    order = np.random.default_rng(len(coordinates)).permutation(len(coordinates))
    compact = [
        ((coordinates - coordinates[seed]) ** 2).sum(axis=1).argsort()[:_SAMPLE_POINTS] for seed in order[:2]
    ]
    return [compact[0], order[:_SAMPLE_POINTS], compact[1]][: max(1, 3 // samples)]
