"""Sparse interpolation from a field's sites to any places, which never reads land."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.sites import Sites

_SLACK = 1e-6  # of a cell: positions that went through float32 or text still count as on a site
_CANDIDATES = 8
_CHUNK = 4096


@dataclass(frozen=True, eq=False)
class Interpolation:
    """`weights` is (place, site). A place outside the sites' reach has an empty row."""

    weights: sparse.csr_array

    @property
    def inside(self) -> Bools:
        return np.diff(self.weights.indptr) > 0

    def __call__(self, frames: Floats) -> Floats:
        """(time, site) to (time, place). Missing sites give their weight to the others."""
        used = np.unique(self.weights.indices)
        weights, values = self.weights[:, used], frames[:, used].T
        known = np.isfinite(values)
        if known.all():
            return np.where(self.inside, (weights @ values).T, np.nan)
        with np.errstate(invalid="ignore"):
            return ((weights @ np.where(known, values, 0)) / (weights @ known.astype(float))).T

    def at(self, frames: Floats, frame: Ints, place: Ints) -> Floats:
        """The same for single (frame, place) pairs."""
        entries = self.weights[place].tocoo()
        values = frames[frame[entries.row], entries.col]
        weights = entries.data * np.isfinite(values)
        with np.errstate(invalid="ignore"):
            total = np.bincount(entries.row, weights * np.nan_to_num(values), len(place))
            return total / np.bincount(entries.row, weights, len(place))


def interpolation(sites: Sites, places: Sites, clamp: bool = False) -> Interpolation:
    """By name where both have one, else linear between sites. `clamp` moves outside places to the edge."""
    if not sites.axes and not sites.names:
        return _from_corners(np.zeros((len(places), 1), int), np.ones((len(places), 1)), len(sites))
    if not sites.lines and sites.columns and set(sites.axes) <= set(places.axes):
        return _from_corners(*_layered(sites, places, clamp), len(sites))
    named = match_names(sites, places)
    placed = (named < 0) & np.isfinite(places.positions).all(axis=1) & bool(sites.axes and places.axes)
    corners: Ints = np.zeros((0, 1), int)
    weights: Floats = np.zeros((0, 1))
    if placed.any():
        positions = places.positions[placed][:, [places.axes.index(axis) for axis in sites.axes]]
        corners, weights = (_multilinear if sites.lines else _simplices)(sites, positions, clamp)
    all_corners = np.zeros((len(places), corners.shape[1]), int)
    all_weights = np.zeros(all_corners.shape)
    all_corners[placed], all_weights[placed] = corners, weights
    all_corners[named >= 0, 0], all_weights[named >= 0, 0] = named[named >= 0], 1
    return _from_corners(all_corners, all_weights, len(sites))


def match_names(sites: Sites, places: Sites) -> Ints:
    """For each place, the one site of the same name, or -1."""
    counts = Counter(sites.names)
    index = {name: site for site, name in enumerate(sites.names) if counts[name] == 1 or not sites.axes}
    return (
        np.array([index.get(name, -1) for name in places.names]) if places.names else np.full(len(places), -1)
    )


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


def located(places: Sites, sites: Sites) -> Sites:
    """The places in the space of `sites`, each at the site of its name if there is one."""
    named = match_names(sites, places)
    positions = np.full((len(places), len(sites.axes)), np.nan)
    if places.axes == sites.axes:
        positions[:] = places.positions
    positions[named >= 0] = sites.positions[named[named >= 0]]
    return Sites(sites.axes, positions, names=places.names, periods=sites.periods, altitude=places.altitude)


def _from_corners(corners: Ints, weights: Floats, count: int) -> Interpolation:
    place, corner = np.nonzero(weights)
    entries = (weights[place, corner], (place, corners[place, corner]))
    return Interpolation(sparse.csr_array(entries, shape=(len(corners), count)))


def _layered(sites: Sites, places: Sites, clamp: bool) -> tuple[Ints, Floats]:
    """Across the columns, and then within each. One that does not reach the level gives its weight to the others."""
    assert sites.columns
    plan, levels = sites.columns
    positions = places.positions[:, [places.axes.index(axis) for axis in sites.axes]]
    flat = interpolation(plan, Sites(plan.axes, positions[:, :-1], names=places.names), clamp).weights
    used = np.arange(max(np.diff(flat.indptr).max(initial=0), 1)) < np.diff(flat.indptr)[:, None]
    column, across = np.zeros(used.shape, int), np.zeros(used.shape)
    column[used], across[used] = flat.indices, flat.data
    stacked = levels[column]  # (place, column, level)
    heights, z = np.where(stacked >= 0, sites.positions[stacked, -1], np.inf), positions[:, -1, None]
    top = (stacked >= 0).sum(axis=-1) - 1
    low = ((heights <= z[..., None]).sum(axis=-1) - 1).clip(0, (top - 1).clip(0))
    ends = np.stack([low, np.minimum(low + 1, top)], axis=-1)
    below, above = np.moveaxis(np.take_along_axis(heights, ends, axis=-1), -1, 0)
    share = (z - below) / np.where(above > below, above - below, np.inf)
    # An end layer may be thicker than its neighbour, so the column reaches a whole spacing past its centre.
    across *= (clamp & np.isfinite(share)) | ((share > -1) & (share < 2))
    share = np.nan_to_num(share)
    across /= np.maximum(across.sum(axis=1, keepdims=True), 1e-300)
    share = np.where(np.abs(share - share.round()) < 100 * _SLACK, share.round(), share).clip(0, 1)
    weights = across[..., None] * np.stack([1 - share, share], axis=-1)
    return np.take_along_axis(stacked, ends, axis=-1).reshape(len(z), 2 * used.shape[1]), weights.reshape(
        len(z), 2 * used.shape[1]
    )


def _multilinear(sites: Sites, positions: Floats, clamp: bool) -> tuple[Ints, Floats]:
    corners, weights = np.zeros((len(positions), 1), int), np.ones((len(positions), 1))
    for axis, line in enumerate(sites.lines):
        period = 360.0 if sites.axes[axis] == "lon" else sites.periods[axis] if sites.periods else 0.0
        ends, shares = _linear(line, positions[:, axis], period, clamp)
        corners = (corners[:, :, None] * len(line) + ends[:, None]).reshape(len(positions), -1)
        weights = (weights[:, :, None] * shares[:, None]).reshape(len(positions), -1)
    return corners, weights


def _linear(line: Floats, along: Floats, period: float, clamp: bool) -> tuple[Ints, Floats]:
    size = len(line)
    if size == 1:
        return np.zeros((len(along), 1), int), np.ones((len(along), 1))
    first, last = line[1] - line[0], line[-1] - line[-2]
    if period:
        gap = line[0] + period - line[-1]
        closed = gap < 1.5 * max(first, last)
        start = line[0] if closed else line[0] - gap / 2
        along = (along - start) % period + start
        if closed and gap > 0:
            line = np.append(line, line[0] + period)
    index = np.interp(along, line, np.arange(len(line)))
    index = np.where(np.abs(index - index.round()) < 100 * _SLACK, index.round(), index)
    low = np.minimum(index.astype(int), len(line) - 2)
    # A value stands for its cell, so the grid reaches half a cell past its last line.
    inside = clamp | (
        (along >= line[0] - first * (0.5 + _SLACK)) & (along <= line[-1] + last * (0.5 + _SLACK))
    )
    return np.c_[low, (low + 1) % size], np.c_[low + 1 - index, index - low] * inside[:, None]


def _simplices(sites: Sites, positions: Floats, clamp: bool) -> tuple[Ints, Floats]:
    """Barycentric weights in the Delaunay simplex around each position; near the rim, the nearest site."""
    count = min(_CANDIDATES, len(sites))
    distance, near = sites.tree.query(sites.at(positions).embedded, np.arange(1, count + 1))
    spacing = sites.tree.query(sites.embedded[near[:, 0]], [min(3, len(sites))])[0][:, 0]
    weights = np.zeros(near.shape)
    weights[:, 0] = clamp | (distance[:, 0] <= 0.75 * spacing) | (len(sites) == 1)
    between = np.flatnonzero(distance[:, 0] > 1e-3 * spacing)
    if count <= len(sites.axes):
        return near, weights

    def enclosed(rows: Ints, candidates: Ints) -> Bools:
        found, shares = _barycentric(sites.offsets(positions[rows, None], sites.positions[candidates]))
        near[rows[found]], weights[rows[found]] = candidates[found], shares[found]
        return found

    for rows in np.array_split(between, len(between) // _CHUNK + 1):
        rows = rows[~enclosed(rows, near[rows]) & (distance[rows, 0] > 0.75 * spacing[rows])]
        if len(rows) and len(sites) > count:
            enclosed(rows, _all_around(sites, positions[rows]))
    return near, weights


def _all_around(sites: Sites, positions: Floats) -> Ints:
    """Candidates from each orthant in turn, for where the nearest sites all lie on one side."""
    near = sites.tree.query(sites.at(positions).embedded, np.arange(1, min(4 * _CANDIDATES, len(sites)) + 1))[
        1
    ]
    orthant = (sites.offsets(positions[:, None], sites.positions[near]) > 0) @ 2 ** np.arange(len(sites.axes))
    nearer = np.tril(orthant[:, :, None] == orthant[:, None]).sum(axis=2)
    return np.take_along_axis(near, np.argsort(nearer, axis=1, kind="stable")[:, :_CANDIDATES], axis=1)


def _barycentric(offsets: Floats) -> tuple[Bools, Floats]:
    """Of all simplices that hold the origin, Delaunay's has the least weighted squared distance to it."""
    places, count, dimensions = offsets.shape
    choices = np.array(list(combinations(range(count), dimensions + 1)))
    offsets = offsets / np.maximum(np.abs(offsets).max(axis=(1, 2), keepdims=True), 1e-300)
    vertices = offsets[:, choices]
    cofactors = np.stack(
        [(-1) ** k * np.linalg.det(np.delete(vertices, k, axis=2)) for k in range(dimensions + 1)], axis=-1
    )
    volume = cofactors.sum(axis=-1, keepdims=True)
    solid = np.abs(volume) > 1e-12
    shares = cofactors / np.where(solid, volume, 1)
    holds = (solid & (shares > -_SLACK)).all(axis=-1)
    best = np.where(holds, (shares * (vertices**2).sum(axis=-1)).sum(axis=-1), np.inf).argmin(axis=1)
    weights = np.zeros((places, count))
    np.put_along_axis(weights, choices[best], shares[np.arange(places), best].clip(0), axis=1)
    weights[weights < _SLACK] = 0
    return holds.any(axis=1), weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
