"""The sites around a place, at which local predictors are read."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.interpolation import interpolation
from dynamend.core.sites import Sites

_REACHES = (1, 2, 4, 8, 16, 32)
_FEWEST_MESH_SITES = 200


@dataclass(frozen=True)
class Corners:
    """Each place as a weighted mean of wet sites: `site` and `weight` are (place, corner)."""

    site: Ints
    weight: Floats

    @classmethod
    def of(cls, sites: Sites, wet: Bools, places: Sites) -> Corners:
        """A place with no wet site around it takes the nearest one."""
        if places.positions is sites.positions:
            return cls(np.arange(len(sites))[:, None], np.ones((len(sites), 1)))
        weights = interpolation(sites, _on_axes(places, sites), clamp=True).weights.multiply(wet).tocsr()
        weights.eliminate_zeros()
        counts = np.diff(weights.indptr)
        used = np.arange(max(counts.max(), 1)) < counts[:, None]
        site, weight = np.zeros(used.shape, int), np.zeros(used.shape)
        site[used], weight[used] = weights.indices, weights.data
        if (dry := counts == 0).any():
            site[dry, 0], weight[dry, 0] = _nearest_wet(sites, wet, _on_axes(places.take(dry), sites)), 1
        return cls(np.where(used, site, site[:, :1]), weight / weight.sum(axis=1, keepdims=True))

    def __call__(self, values: Floats) -> Floats:
        """(site, ...) to (place, ...)."""
        return np.einsum("pc,pc...->p...", self.weight, values[self.site])


def gather(values: Floats, frame: Ints, share: Floats, sites: Ints, weights: Floats) -> Floats:
    """`values` (..., time, site) at rows. `sites` and `weights` have a corner axis after the rows' axes."""
    flat, weights = values.reshape(*values.shape[:-2], -1), weights.astype(values.dtype, copy=False)

    def at(frames: Ints) -> Floats:
        parts = [flat.take(frames * values.shape[-1] + site, axis=-1) for site in np.moveaxis(sites, -1, 0)]
        return (
            parts[0]
            if len(parts) == 1
            else reduce(np.add, map(np.multiply, np.moveaxis(weights, -1, 0), parts, strict=True))
        )

    now = at(frame)
    return now + share.astype(values.dtype) * (at(frame + (share > 0)) - now) if share.any() else now


def stencil_offsets(sites: Sites, most: int) -> list[tuple[int, int]]:
    """At most `most` (axis, signed number of cells), out to a quarter of the domain, the nearest first."""
    sizes = sites.shape or (round(len(sites) ** (1 / max(len(sites.axes), 1))),) * len(sites.axes)
    if not sites.shape and len(sites) < _FEWEST_MESH_SITES:
        return []
    for choice in (_REACHES, (1, 3, 8, 20), (1, 4, 12), (1, 5), (1,)):
        found = [
            (axis, sign * cells)
            for cells in choice
            for axis, size in enumerate(sizes)
            for sign in (1, -1)
            if size > 1 and (cells == 1 or 3 * cells <= size)
        ]
        if len(found) <= most:
            return found
    return []


def neighbours(sites: Sites, wet: Bools, centres: Ints, offsets: list[tuple[int, int]]) -> Ints:
    """(centre, 1 + offset) sites. One past the edge is the edge's, and one on land is the centre itself."""
    found = np.empty((len(centres), 1 + len(offsets)), np.int32)
    found[:, 0] = centres
    for column, (axis, cells) in enumerate(offsets, start=1):
        found[:, column] = (_on_grid if sites.shape else _on_mesh)(sites, centres, axis, cells)
    return np.where(wet[found], found, found[:, :1])


def _on_grid(sites: Sites, centres: Ints, axis: int, cells: int) -> Ints:
    index = list(np.unravel_index(centres, sites.shape))
    size, moved = sites.shape[axis], index[axis] + cells
    period = 360.0 if sites.axes[axis] == "lon" else sites.periods[axis] if sites.periods else 0.0
    around = round(period / np.diff(sites.lines[axis]).mean()) if period and sites.lines else 0
    index[axis] = moved % around if 0 < around <= size else moved.clip(0, size - 1)
    return np.ravel_multi_index(index, sites.shape)


def _on_mesh(sites: Sites, centres: Ints, axis: int, cells: int) -> Ints:
    """Offsets are the same physical distances all over a mesh: multiples of its usual spacing."""
    some = sites.embedded[:: 1 + len(sites) // 1000]
    distance = cells * np.median(sites.tree.query(some, [3])[0])
    positions, nudge = sites.positions[centres], np.eye(len(sites.axes))[axis]
    stretch = np.abs(sites.offsets(positions, positions + 1e-3 * nudge)[:, axis]) * 1e3
    moved = positions + nudge * (distance / np.maximum(stretch, 1e-3))[:, None]
    return sites.tree.query(sites.at(moved).embedded)[1]


def _on_axes(places: Sites, sites: Sites) -> Sites:
    """Places in the space of a predictor; along an axis that they lack, they take its value nearest zero."""
    if places.axes == sites.axes:
        return places
    columns = [
        places.positions[:, places.axes.index(axis)]
        if axis in places.axes
        else np.full(len(places), line[np.nanargmin(np.abs(line))])
        for axis, line in zip(sites.axes, sites.positions.T, strict=True)
    ]
    return Sites(sites.axes, np.reshape(columns, (len(columns), len(places))).T, names=places.names)


def _nearest_wet(sites: Sites, wet: Bools, places: Sites) -> Ints:
    if not sites.axes:
        return np.full(len(places), wet.argmax())
    return np.flatnonzero(wet)[
        sites.take(wet).tree.query(np.nan_to_num(sites.at(places.positions).embedded))[1]
    ]
