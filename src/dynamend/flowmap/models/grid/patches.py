"""Which values a stencil reads around each cell."""

from functools import cached_property
from itertools import product

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.gridded import GriddedTrajectories, Layer, columns
from dynamend.errors import InputError
from dynamend.store.schema import storable


def on_one_grid(data: GriddedTrajectories, exactly: bool = False) -> bool:
    """Whether the times are even and all fields lie on the same cells of one grid, apart from plain series.

    An input may cover the land too, unless it must match `exactly`.
    """
    first, inputs = data.layers[0], [layer for layer in data.input_layers if len(layer.sites) > 1]
    return (
        data.schema.regular
        and bool(first.sites.shape)
        and all(
            np.array_equal(layer.sites.positions, first.sites.positions, equal_nan=True)
            and np.isin(first.cells, layer.cells).all()
            for layer in (*data.layers, *inputs)
        )
        and all(len(layer.cells) == len(first.cells) for layer in (*data.layers, *inputs * exactly))
    )


def require_one_grid(data: GriddedTrajectories, method: str, exactly: bool = False) -> None:
    if not on_one_grid(data, exactly):
        raise InputError(
            f"--method {method} needs evenly spaced times and all fields on one grid. Use --method pod."
        )


@storable("patches")
class Patches:
    """The cells within `radius` of each. If `uniform`, those whose patch is whole obey one law.

    `rings` gives the number of cells after which each axis repeats, or 0.
    """

    layers: tuple[Layer, ...]
    input_layers: tuple[Layer, ...]
    rings: tuple[int, ...]
    radius: int
    uniform: bool

    @cached_property
    def offsets(self) -> Ints:
        """(offset, axis), nearest first."""
        reaches = (min(self.radius, (size - 1) // 2) for size in self.layers[0].sites.shape)
        box = np.array(list(product(*(range(-reach, reach + 1) for reach in reaches))))
        squares = (box**2).sum(axis=1)
        order = np.argsort(squares, kind="stable")
        return box[order[squares[order] <= self.radius**2 + 1]]

    @cached_property
    def _neighbours(self) -> Ints:
        """(offset, cell); -1 on land and beyond an edge."""
        layer, shape = self.layers[0], np.array(self.layers[0].sites.shape)
        rings = np.array(self.rings)
        places = np.array(np.unravel_index(layer.cells, tuple(shape))).T + self.offsets[:, None]
        places = np.where(rings > 0, places % np.maximum(rings, 1), places)
        cell_at = np.full(tuple(shape), -1)
        cell_at.flat[layer.cells] = np.arange(len(layer.cells))
        inside = ((places >= 0) & (places < shape)).all(axis=2)
        return np.where(inside, cell_at[tuple(np.moveaxis(np.clip(places, 0, shape - 1), 2, 0))], -1)

    @cached_property
    def _is_special(self) -> Bools:
        return np.logical_or((self._neighbours < 0).any(axis=0), not self.uniform)

    @cached_property
    def order(self) -> Ints:
        """The cells, with the `ordinary` ones, which share their law, first."""
        return np.argsort(self._is_special, kind="stable")

    @property
    def ordinary(self) -> int:
        return int((~self._is_special).sum())

    @cached_property
    def first(self) -> tuple[Ints, Floats]:
        return self._reads(self.layers + 2 * self.input_layers)

    @cached_property
    def later(self) -> tuple[Ints, Floats]:
        return self._reads(self.layers + 2 * self.input_layers + self.layers)

    def _reads(self, layers: tuple[Layer, ...]) -> tuple[Ints, Floats]:
        """(read, cell in `order`) places in a row of these layers and then a zero; and their distances."""
        neighbours, zero = self._neighbours[:, self.order], sum(len(layer.cells) for layer in layers)
        reads, distances = [], []
        for layer, part in columns(layers):
            local = len(layer.sites) > 1
            reads.append(
                np.where(neighbours < 0, zero, part.start + neighbours)
                if local
                else 0 * neighbours[:1] + part.start
            )
            distances.append(np.linalg.norm(self.offsets, axis=1) if local else np.zeros(1))
        nearest = np.argsort(np.concatenate(distances), kind="stable")
        return np.concatenate(reads)[nearest].astype(np.int32), np.concatenate(distances)[nearest]
