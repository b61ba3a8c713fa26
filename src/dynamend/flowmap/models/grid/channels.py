"""A field's states and inputs as standardised channels on its lattice, which is what every learned term reads."""

from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import GriddedTrajectories, columns
from dynamend.flowmap.models.grid.lattice import Lattice
from dynamend.store.schema import storable


@storable("channels")
class Channels:
    """Arrays are (channel, batch, site). `centre` and `scale` list the states and then the inputs.

    Each input has as many values as one of `input_sizes`: 1 for a plain series.
    """

    lattice: Lattice
    centre: Floats
    scale: Floats
    input_sizes: tuple[int, ...]

    @classmethod
    def of(cls, data: GriddedTrajectories, rings: tuple[int, ...]) -> Channels:
        centre = [data.mean[part].mean() for _, part in columns(data.layers)]
        scale = [data.spread[part][0] for _, part in columns(data.layers)]
        sample = data.inputs[:: 1 + len(data) // 1000]
        for _, part in columns(data.input_layers):
            centre.append(sample[:, part].mean())
            scale.append(sample[:, part].std() or 1.0)
        sizes = tuple(len(layer.cells) for layer in data.input_layers)
        return cls(Lattice(data.layers[0], rings), np.array(centre), np.array(scale), sizes)

    @property
    def variables(self) -> int:
        return len(self.centre) - len(self.input_sizes)

    @cached_property
    def level(self) -> Floats:
        """The row of states that is zero in every channel."""
        return np.repeat(self.centre[: self.variables], len(self.lattice.layer.cells))

    def states(self, rows: Any) -> Any:
        return self.increments(rows - self.level)

    def increments(self, rows: Any) -> Any:
        cells = rows.reshape(len(rows), self.variables, -1).swapaxes(0, 1)
        return self.lattice.on_sites(cells / self.scale[: self.variables, None, None])

    def inputs(self, rows: Any) -> Any:
        xp, first, found = rows.__array_namespace__(), 0, []
        for number, size in enumerate(self.input_sizes, self.variables):
            values = (rows[:, first : (first := first + size)] - float(self.centre[number])) / float(
                self.scale[number]
            )
            values = self.lattice.on_sites(values) if size > 1 else values
            found.append(xp.broadcast_to(values, (len(rows), self.lattice.size)))
        return xp.stack(found) if found else xp.zeros((0, len(rows), self.lattice.size), rows.dtype)

    def rows(self, increments: Any) -> Any:
        """From the states' channels, in the data's own units."""
        cells = self.lattice.on_cells(increments) * self.scale[: self.variables, None, None]
        return cells.swapaxes(0, 1).reshape(increments.shape[1], -1)
