"""Finding the axes of a grid along which a field wraps round."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.sites import Sites

_FEWEST_CELLS = 8


def with_detected_periods(sites: Sites, frames: Floats) -> Sites:
    """An even axis wraps if the (time, site) frames are as smooth across its ends as next to them."""
    if not sites.lines or sites.spherical:
        return sites
    grid = frames.reshape(len(frames), *sites.shape)
    periods = tuple(_period(line, np.moveaxis(grid, axis + 1, 0)) for axis, line in enumerate(sites.lines))
    return replace(sites, periods=periods) if any(periods) else sites


def _period(line: Floats, values: Floats) -> float:
    steps = np.diff(line)
    if len(line) < _FEWEST_CELLS or np.ptp(steps) > 1e-3 * steps.mean():
        return 0.0
    values = values.reshape(len(line), -1)
    values = values[:, np.isfinite(values).all(axis=0)]
    if not values.size:
        return 0.0
    repeats_first = np.allclose(values[0], values[-1], rtol=1e-9, atol=0)
    values = values[:-1] if repeats_first else values
    seam = np.r_[values[-4:], values[:4]]
    bends = (np.diff(seam, 2, axis=0) ** 2).mean(axis=1)
    smooth = bends[2:4].max() < 3 * np.delete(bends, [2, 3]).mean()
    # Walls that hold both ends still are smooth too, but little varies there; noise is rough everywhere.
    lively = seam[3:5].var(axis=1).min() > 0.3 * values.var(axis=1).mean()
    coherent = np.var(seam[3] - seam[4]) < 0.5 * seam[3:5].var()
    return float(len(values) * steps.mean()) if smooth and lively and coherent else 0.0
