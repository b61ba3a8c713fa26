"""A ridge regression for each station, on top of a pooled one. Kriging takes its errors to other sites."""

import numpy as np

from benchmarks.speed.peers.kriging import spread
from benchmarks.speed.peers.record import read


def fit(task, clock, kernel, lags, own, pooled=None, bias=0.0, offsets=(0,), periods=()):
    """`own`, `pooled` and `bias` are penalties: on a station's slopes, the shared ones, and its intercept."""
    record = read(task)
    nodes, calendar = record.neighbours(offsets), record.calendar(periods)

    def design(frames, site):
        cubes = record.cubes(frames, nodes[site], lags).reshape(len(frames), -1)
        return np.hstack([np.ones((len(frames), 1)), calendar[frames], cubes])

    def moments(site):
        frames = np.flatnonzero(np.isfinite(record.errors[:, site, 0]))
        features = design(frames, site)
        return features.T @ features, features.T @ record.errors[frames, site]

    def solve(gram, moment, slopes, intercept):
        return np.linalg.solve(gram + np.diag([intercept, *[slopes] * (gram.shape[-1] - 1)]), moment)

    grams, products = (np.array(side) for side in zip(*map(moments, record.stations), strict=True))
    shared = np.zeros_like(products[0]) if pooled is None else solve(grams.sum(0), products.sum(0), pooled, 0)
    coefficients = shared + solve(grams, products - grams @ shared, own, bias)

    def errors_at(frames):
        pairs = zip(record.stations, coefficients, strict=True)
        return np.stack([design(frames, site) @ found for site, found in pairs], axis=1)

    yield lambda test: spread(record, test, errors_at, kernel)
