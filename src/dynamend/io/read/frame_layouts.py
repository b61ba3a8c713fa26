"""How one frame of a gridded record is shaped in the user's own file."""

from typing import Any

import numpy as np

from dynamend.core.frame_layout import FrameLayout
from dynamend.core.gridded import GriddedTrajectories, Layer, columns
from dynamend.io.names import find
from dynamend.io.read.beside_grid import grids_and_tables
from dynamend.io.read.gridded_source import runs_of, with_clock
from dynamend.io.reading import Reading


def frame_layouts(
    sources: Any, data: GriddedTrajectories, reading: Reading
) -> tuple[FrameLayout, FrameLayout]:
    """Of the states and of the inputs, in the first grid of the opened `sources` that `data` were read from."""
    run, names = data.schema.run_name, [layer.name for layer in data.layers + data.input_layers]
    grids, _ = grids_and_tables(sources, [layer.name for layer in data.layers], reading)
    first = with_clock(grids[0], data.schema.dt, run, reading)
    layout: Any = next(runs_of(first, run, names, reading)).fields.layout

    def of(layers: tuple[Layer, ...]) -> FrameLayout:
        fields = [
            layout.frame(find(layer.name, layout.variables), layer.on_sites(np.arange(part.start, part.stop)))
            for layer, part in columns(layers)
        ]
        return FrameLayout.stacked([np.nan_to_num(field, nan=-1).astype(int) for field in fields])

    return of(data.layers), of(data.input_layers)
