"""Which sites lie on the boundary of their domain."""

import numpy as np

from dynamend.arrays import Bools
from dynamend.core.sites import Sites

_NEIGHBOURS = 6  # for each axis
_BEHIND = -0.5  # the cosine from the inward direction, beyond which a neighbour is on the other side


def on_rim(sites: Sites, known: Bools, asked: Bools) -> Bools:
    """Of the `asked` sites, those at the edge of the ones that are `known` to have values."""
    if sites.shape:
        from scipy.ndimage import binary_erosion

        thick = [size for size in sites.shape if size > 1]
        return asked & ~binary_erosion(known.reshape(thick)).ravel()
    if sites.mesh:
        return asked & sites.mesh.open
    found = np.zeros(len(sites), bool)
    found[asked] = _one_sided(sites.take(known), sites.take(asked))
    return found


def _one_sided(sites: Sites, asked: Sites) -> Bools:
    """Without cells, a point is on the boundary if none of its neighbours lies behind it."""
    count = min(_NEIGHBOURS * len(sites.axes) + 1, len(sites))
    distance, near = sites.tree.query(asked.embedded, np.arange(1, count + 1))
    ways = (sites.embedded[near] - asked.embedded[:, None]) / distance[..., None].clip(1e-300)
    inward = ways.sum(axis=1)
    length = np.linalg.norm(inward, axis=1)
    return (length > 1) & (np.matvec(ways, inward).min(axis=1) > _BEHIND * length)
