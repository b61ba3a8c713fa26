"""A field's states and inputs as standardised channels on its lattice, which is what every learned term reads."""

from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.gridded import GriddedTrajectories, columns
from dynamend.flowmap.models.grid.lattice import Lattice
from dynamend.store.schema import storable


@storable("channels")
class Channels:
    """Arrays are (channel, batch, site). `centre` and `scale` list the states and then the inputs.

    `input_columns` has, for each input, its place in a row for each wet cell, or its one place if it is a plain series.
    """

    lattice: Lattice
    centre: Floats
    scale: Floats
    input_columns: tuple[Ints, ...]

    @classmethod
    def of(cls, data: GriddedTrajectories, rings: tuple[int, ...]) -> Channels:
        centre = [data.mean[part].mean() for _, part in columns(data.layers)]
        scale = [data.spread[part][0] for _, part in columns(data.layers)]
        sample = data.inputs[:: 1 + len(data) // 1000]
        for _, part in columns(data.input_layers):
            centre.append(sample[:, part].mean())
            scale.append(sample[:, part].std() or 1.0)
        wet = data.layers[0].cells
        places = tuple(
            part.start + np.searchsorted(layer.cells, wet if len(layer.sites) > 1 else [0])
            for layer, part in columns(data.input_layers)
        )
        return cls(Lattice(data.layers[0], rings), np.array(centre), np.array(scale), places)

    @property
    def variables(self) -> int:
        return len(self.centre) - len(self.input_columns)

    @property
    def series(self) -> Bools:
        return np.array([len(places) == 1 for places in self.input_columns], bool)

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
        xp, found = rows.__array_namespace__(), []
        for number, places in enumerate(self.input_columns, self.variables):
            values = (rows[:, places] - float(self.centre[number])) / float(self.scale[number])
            values = self.lattice.on_sites(values) if len(places) > 1 else values
            found.append(xp.broadcast_to(values, (len(rows), self.lattice.size)))
        return xp.stack(found) if found else xp.zeros((0, len(rows), self.lattice.size), rows.dtype)

    def rows(self, increments: Any) -> Any:
        """From the states' channels, in the data's own units."""
        cells = self.lattice.on_cells(increments) * self.scale[: self.variables, None, None]
        return cells.swapaxes(0, 1).reshape(increments.shape[1], -1)
