"""Which axes of a grid are periodic."""

import numpy as np

from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.sites import Sites
from dynamend.core.wrapping import with_detected_periods
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.pde_regression import seam_misfit
from dynamend.flowmap.models.grid.pde_search import CLEAR_GAIN
from dynamend.flowmap.models.grid.transitions import Transitions, drawn_rows

_SHORTEST_RING = 8
_LIKE, _FAR_BETTER = 1.3, 0.4  # ratios of misfits
_VALUES = 4e4


def detected_rings(sites: Sites) -> tuple[int, ...]:
    """The number of cells after which each axis repeats; 0 if it does not."""
    sizes = np.zeros(len(sites.shape), int)
    periods = (360.0,) if sites.spherical else sites.periods
    for axis, (line, period) in enumerate(zip(sites.lines, periods, strict=False)):
        count = period * (len(line) - 1) / (float(np.ptp(line)) or 1)
        sizes[axis] = round(count) * (len(line) - 1.01 < count < len(line) + 0.01)
    return tuple(sizes.tolist())


def rings_of(data: GriddedTrajectories) -> tuple[int, ...]:
    """A short or rough record may hide a wrap or mimic one, so each axis is also tried the other way."""
    layer = data.layers[0]
    frames = layer.on_sites(data.filled[:: 1 + len(data) // 200, : len(layer.cells)])
    best = detected_rings(with_detected_periods(layer.sites, frames))
    if layer.sites.spherical or not layer.sites.lines:
        return best
    steps = min(2, data.rows_left.max())
    sample = Transitions.of(data, drawn_rows(data, steps, max(_VALUES / len(data.spread), 6)), steps)

    for axis, size in enumerate(layer.sites.shape):
        along = np.moveaxis(frames.reshape(-1, *layer.sites.shape), axis + 1, 0)
        ring = size - int(np.allclose(along[0], along[-1], rtol=1e-6, atol=0, equal_nan=True))
        if size < _SHORTEST_RING:
            continue
        ended, wrapped = ((*best[:axis], each, *best[axis + 1 :]) for each in (0, best[axis] or ring))
        (at_ends, _), (at_seam, inside) = (
            seam_misfit(Channels.of(data, each), sample, axis) for each in (ended, wrapped)
        )
        seamless = at_seam < at_ends * (CLEAR_GAIN if at_seam < _LIKE * inside else _FAR_BETTER)
        best = wrapped if seamless or (best[axis] and at_seam < _LIKE * at_ends) else ended
    return best
