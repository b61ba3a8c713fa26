"""Extra coordinates that set places as far apart as the way round the land between them."""

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats
from dynamend.core.sites import Sites

_LANDMARKS = (12, 48)
_WORK = 2**21  # landmarks times cells
_MOST_COORDINATES = 3
_NOTABLE = 0.15  # of the water's own extent


def detours(sites: Sites, wet: Bools) -> Floats | None:
    """(site, k), in the units of `sites.embedded`; None if there is no grid, or no land is much in the way.

    Shortest paths from some landmarks are found with and without the land. Classical scaling then turns the
    excess of their squares into coordinates. Distance stays Euclidean, so every kernel stays valid.
    """
    if wet.all() or len(sites.shape) < 2 or sites.axes[1] == "z":
        return None
    levels = len(sites) // (sites.shape[0] * sites.shape[1])
    surface, water = sites.take(slice(None, None, levels)), np.asarray(wet.reshape(-1, levels).any(axis=1))
    if water.all() or not np.isfinite(surface.embedded).all():
        return None
    count = int(np.clip(_WORK // len(water), *_LANDMARKS))
    landmarks = np.random.default_rng(0).permutation(water.sum())[:count]
    excess = _excess(_links(surface.embedded, sites.shape[:2]), water, np.flatnonzero(water)[landmarks])
    excess -= excess.mean(axis=0)
    excess -= excess[:, landmarks].mean(axis=1, keepdims=True)
    sizes, directions = np.linalg.eigh(-excess[:, landmarks] / 2)
    least = _NOTABLE**2 * len(landmarks) * surface.embedded[water].var(axis=0).sum()
    kept = np.flatnonzero(sizes > max(least, sizes[-1] / 10))[::-1][:_MOST_COORDINATES]
    if not len(kept):
        return None
    found = np.zeros((len(water), len(kept)))
    found[water] = -excess.T @ (directions[:, kept] / np.sqrt(sizes[kept])) / 2
    return found.repeat(levels, axis=0)


def _excess(links: sparse.csr_array, water: Bools, landmarks: np.ndarray) -> Floats:
    """(landmark, wet cell). Waters that never meet count as twice the longest straight way apart."""
    from scipy.sparse.csgraph import dijkstra

    straight = dijkstra(links, directed=False, indices=landmarks)[:, water]
    around = dijkstra(links[water][:, water], directed=False, indices=(np.cumsum(water) - 1)[landmarks])
    return np.minimum(around**2 - straight**2, 4 * straight.max() ** 2)


def _links(embedded: Floats, shape: tuple[int, ...]) -> sparse.csr_array:
    """The lengths between cells that share a side, also across the seam of an axis that wraps."""
    cell = np.arange(len(embedded)).reshape(shape)
    starts, ends, lengths = [], [], []
    for axis in range(2):
        following = np.roll(cell, -1, axis)
        length = np.linalg.norm(embedded[following] - embedded[cell], axis=-1)
        joined = length <= 1.5 * np.delete(length, -1, axis).max(axis, keepdims=True, initial=0)
        starts.append(cell[joined])
        ends.append(following[joined])
        lengths.append(length[joined] + 1e-300)  # a zero would be no link
    entries = np.concatenate(lengths), (np.concatenate(starts), np.concatenate(ends))
    return sparse.csr_array(entries, (len(embedded),) * 2)
