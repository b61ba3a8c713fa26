"""Control volumes of an unstructured mesh: its cells, or the median duals round its nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.store.schema import storable


@storable("mesh")
class Mesh:
    """Sites at `positions`, with the area or volume of each in `sizes`.

    Each of `links` (link, 2) joins two sites through a face, whose vector in `areas` points to the second. The
    value on that face has `shares` of the first's. A site is `open` if flow may cross the boundary beside it.
    The mesh is `walled` if its file says where none does.
    """

    positions: Floats
    sizes: Floats
    links: Ints
    areas: Floats
    shares: Floats
    open: Bools
    dimension: int
    walled: bool = False

    def reordered(self, order: Ints) -> Mesh:
        """With the old site `order[k]` as site k."""
        own = {name: getattr(self, name)[order] for name in ("positions", "sizes", "open")}
        return replace(self, links=np.argsort(order)[self.links], **own)


@dataclass(frozen=True)
class Faces:
    """Every cell's faces, so an inner one twice: the `corners` (face, k) in a ring, and the `cell`.

    `points` are (node, 3). A shorter ring repeats its last corner, and the faces of a polygon are its edges.
    Nothing flows through the faces nearest to the points in `sealed`. Cells must be star-shaped round their centres.
    """

    points: Floats
    corners: Ints
    cell: Ints
    sealed: Floats | None = None

    @property
    def dimension(self) -> int:
        return min(self.corners.shape[1], 3)

    def of_cells(self, axes: Sequence[int]) -> Mesh:
        """The velocity lies along `axes`, so the front and back of a mesh one cell thick are not open."""
        areas, centres, cells = self._areas, self._centres, self._cell_centres
        (first, second, alone), tight = self._matched(merged=True), self._flat(axes)
        if self.sealed is not None and len(self.sealed):
            from scipy.spatial import KDTree

            tight[KDTree(centres).query(self.sealed)[1]] = True
        first, second = (side[~(tight[first] | tight[second])] for side in (first, second))
        near, far = (
            np.abs(np.vecdot(areas[first], centres[first] - cells[self.cell[side]]))
            for side in (first, second)
        )
        return Mesh(
            cells,
            np.bincount(self.cell, self._cones),
            np.c_[self.cell[first], self.cell[second]],
            areas[first],
            far / np.maximum(near + far, 1e-300),
            np.bincount(self.cell, alone & ~tight) > 0,
            self.dimension,
            self.sealed is not None,
        )

    def of_nodes(self, axes: Sequence[int]) -> Mesh:
        """The dual face of an edge joins its midpoint to the centres of the faces and the cells that meet there."""
        count, cells = len(self.points), self._cell_centres[self.cell]
        sizes, keys, pieces = np.zeros(count), [], []
        for start, end in self._edges():
            low, high = np.minimum(start, end), np.maximum(start, end)
            along, middle = self.points[high] - self.points[low], (self.points[high] + self.points[low]) / 2
            if self.dimension == 2:
                piece = _across(along, cells - middle) * np.linalg.norm(cells - middle, axis=1)[:, None]
            else:
                piece = np.cross(self._centres - middle, cells - middle) / 2
            height = np.vecdot(piece, along)
            sizes += np.bincount(np.r_[low, high], np.tile(np.abs(height) / (2 * self.dimension), 2), count)
            keys.append((low * count + high)[low < high])
            pieces.append((np.sign(height)[:, None] * piece)[low < high])
        edges, edge = np.unique(np.concatenate(keys), return_inverse=True)
        rim = self.rim(axes, merged=False)
        links, areas = np.column_stack(np.divmod(edges, count)), _summed(edge, np.vstack(pieces))
        return Mesh(
            self.points, sizes, links, areas, np.full(len(edges), 0.5), rim | (sizes == 0), self.dimension
        )

    def rim(self, axes: Sequence[int], merged: bool = True) -> Bools:
        """The points on the boundary, as it is seen along `axes`."""
        outer = self._matched(merged)[2] & ~self._flat(axes)
        return np.bincount(self.corners[outer].ravel(), minlength=len(self.points)) > 0

    def _flat(self, axes: Sequence[int]) -> Bools:
        """The faces that no velocity along `axes` crosses."""
        return np.linalg.norm(self._areas[:, axes], axis=1) <= 1e-3 * np.linalg.norm(self._areas, axis=1)

    def _edges(self) -> Iterator[tuple[Ints, Ints]]:
        width = self.corners.shape[1]
        for k in range(width if width > 2 else 1):
            yield self.corners[:, k], self.corners[:, (k + 1) % width]

    def _matched(self, merged: bool) -> tuple[Ints, Ints, Bools]:
        """The two sides of each inner face, and which faces have no other side.

        The parts of a mesh repeat the points between them, which are one if `merged`.
        """
        node = (
            np.unique(self.points, axis=0, return_inverse=True)[1] if merged else np.arange(len(self.points))
        )
        keys = np.sort(node[self.corners], axis=1)
        keys[:, 1:][keys[:, 1:] == keys[:, :-1]] = -1
        keys.sort(axis=1)
        order = np.lexsort(keys.T)
        twins = np.flatnonzero((keys[order[1:]] == keys[order[:-1]]).all(axis=1))
        alone = np.ones(len(keys), bool)
        alone[order[np.r_[twins, twins + 1]]] = False
        return order[twins], order[twins + 1], alone

    @cached_property
    def _centres(self) -> Floats:
        """Centroids, from a fan of triangles."""
        apex = self.points[self.corners[:, 0]]
        if self.dimension == 2:
            return (apex + self.points[self.corners[:, 1]]) / 2
        moment, total = np.zeros(apex.shape), np.full((len(apex), 1), 1e-300)
        for start, end in self._spokes():
            size = np.linalg.norm(np.cross(start, end), axis=1, keepdims=True)
            moment, total = moment + size * (start + end) / 3, total + size
        return apex + moment / total

    def _spokes(self) -> Iterator[tuple[Floats, Floats]]:
        apex = self.points[self.corners[:, 0]]
        for k in range(1, self.corners.shape[1] - 1):
            yield self.points[self.corners[:, k]] - apex, self.points[self.corners[:, k + 1]] - apex

    @cached_property
    def _inside(self) -> Floats:
        """For each face, a point inside its cell."""
        return (_summed(self.cell, self._centres) / np.bincount(self.cell)[:, None].clip(1))[self.cell]

    @cached_property
    def _areas(self) -> Floats:
        """Pointing out of the cell."""
        outward = self._centres - self._inside
        if self.dimension == 2:
            along = self.points[self.corners[:, 1]] - self.points[self.corners[:, 0]]
            return _across(outward, along) * np.linalg.norm(along, axis=1, keepdims=True)
        areas = sum(np.cross(start, end) / 2 for start, end in self._spokes())
        return areas * np.sign(np.vecdot(areas, outward))[:, None]

    @cached_property
    def _cones(self) -> Floats:
        """The size of the triangle or pyramid from each face to the point inside its cell."""
        return np.vecdot(self._areas, self._centres - self._inside) / self.dimension

    @cached_property
    def _cell_centres(self) -> Floats:
        centroids = self._centres + (self._inside - self._centres) / (self.dimension + 1)
        sizes = np.bincount(self.cell, self._cones).clip(1e-300)
        return _summed(self.cell, self._cones[:, None] * centroids) / sizes[:, None]


def edges_of(points: Floats, polygons: Ints) -> Faces:
    """`polygons` (cell, k) are rings of points, padded with negative numbers."""
    following = np.roll(polygons, -1, axis=1)
    following = np.where(following >= 0, following, polygons[:, :1])
    used = polygons >= 0
    return Faces(points, np.c_[polygons[used], following[used]], np.nonzero(used)[0])


def _across(vector: Floats, line: Floats) -> Floats:
    """The unit vector along the part of `vector` that is normal to `line`."""
    normal = vector - line * (np.vecdot(vector, line) / np.vecdot(line, line).clip(1e-300))[:, None]
    return normal / np.linalg.norm(normal, axis=1, keepdims=True).clip(1e-300)


def _summed(group: Ints, vectors: Floats) -> Floats:
    return np.column_stack([np.bincount(group, along) for along in vectors.T])
