"""Gaussian noise that is a pure function of position and time, so that no block, chunk or call can change it.

White noise on a lattice is smoothed by quadratic B-splines and scaled to unit variance. Points that are d lattice
steps apart then have a correlation of about exp(-d²) (process convolution; Higdon 1998).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dynamend.arrays import Floats, Ints


@dataclass(frozen=True)
class Lattice:
    """For each point, the (point, node) `weights` of the nodes around it, which have those `keys`."""

    weights: sparse.csr_array
    keys: Ints

    @classmethod
    def around(cls, coordinates: Floats) -> Lattice:
        """Of (point, axis) coordinates, in lattice steps."""
        count = len(coordinates)
        keys, weights = np.zeros((count, 1), np.uint64), np.ones((count, 1))
        for axis in coordinates.T:
            nearest = np.round(axis)
            past = axis - nearest
            spline = np.c_[(0.5 - past) ** 2 / 2, 0.75 - past**2, (0.5 + past) ** 2 / 2]
            spline /= np.linalg.norm(spline, axis=1, keepdims=True)
            nodes = (nearest[:, None] + [-1, 0, 1]).astype(np.int64).view(np.uint64)
            keys = (scrambled(keys)[:, :, None] + nodes[:, None]).reshape(count, -1)
            weights = (weights[:, :, None] * spline[:, None]).reshape(count, -1)
        used, node = np.unique(keys.ravel(), return_inverse=True)
        starts = np.arange(count + 1) * keys.shape[1]
        return cls(sparse.csr_array((weights.ravel(), node, starts), (count, len(used))), scrambled(used))


def on_tile(times: Lattice, places: Lattice, streams: Ints) -> Floats:
    """(time, place, stream)."""
    white = _normal(places.keys[:, None, None], times.keys[:, None], streams)
    smooth = (places.weights @ white.reshape(len(white), -1)).reshape(-1, len(times.keys), len(streams))
    found = times.weights @ smooth.swapaxes(0, 1).reshape(len(times.keys), -1)
    return np.asarray(found).reshape(len(found), -1, len(streams))


def on_rows(times: Lattice, places: Lattice, place: Ints, streams: Ints) -> Floats:
    """(row, stream), where row k has the time k and that `place`. It equals `on_tile` there."""
    around, count = places.weights[place], len(place)
    nodes = around.indices.reshape(count, -1, 1).astype(np.int64) * len(times.keys)
    pairs, pair = np.unique(
        (nodes + times.weights.indices.reshape(count, 1, -1)).ravel(), return_inverse=True
    )
    weights = (around.data.reshape(count, -1, 1) * times.weights.data.reshape(count, 1, -1)).ravel()
    smoothing = sparse.csr_array(
        (weights, pair, np.arange(count + 1) * (len(pair) // count)), (count, len(pairs))
    )
    node, moment = np.divmod(pairs, len(times.keys))
    return np.asarray(smoothing @ _normal(places.keys[node, None], times.keys[moment, None], streams))


def scrambled(keys: Ints) -> Ints:
    """The SplitMix64 hash (Steele, Lea and Flood 2014)."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ (keys >> 31))


def _normal(places: Ints, times: Ints, streams: Ints) -> Floats:
    from scipy.special import ndtri

    bits = scrambled(scrambled(scrambled(places) + times) + streams)
    return np.asarray(ndtri(((bits >> 12) + 0.5) / 2**52))
