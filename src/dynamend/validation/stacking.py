"""Weighing several estimates of an error, so that together they do no harm."""

from collections.abc import Callable

import numpy as np

from dynamend.arrays import Floats, Ints

_RESAMPLES = 40
_LEAST_WEIGHT = 0.04


def blend(
    estimates: Floats,
    truth: Floats,
    cluster: Ints,
    whiten: Callable[[Floats], Floats],
    rng: np.random.Generator,
) -> Floats:
    """Non-negative weights, summing to 1 at most, for held-out (row, learner) `estimates`.

    Rows of one `cluster` are not independent, and `whiten` plays down noise that rows share. Weights are
    averaged over resampled clusters, since those that fit one sample best are too sure of themselves.
    """
    misses = whiten(np.c_[estimates, np.zeros(len(truth))] - truth[:, None])
    grams = np.array([misses[cluster == c].T @ misses[cluster == c] for c in np.unique(cluster)])
    # No one cluster, such as a station beyond all the others, may decide alone.
    own = np.einsum("cii->ci", grams)
    sizes = own[:, np.median(own, axis=0).argmin()] + 1e-300
    grams *= np.minimum(1, 3 * np.quantile(sizes, 0.7) / sizes)[:, None, None]
    draws = rng.multinomial(len(grams), np.full(len(grams), 1 / len(grams)), _RESAMPLES)
    kept = np.ones(misses.shape[1], bool)
    weights = np.zeros(len(kept))
    for _ in range(2):
        weights[:] = 0
        weights[kept] = np.mean([_simplex(g[kept][:, kept]) for g in np.tensordot(draws, grams, 1)], axis=0)
        kept[:-1] = weights[:-1] >= _LEAST_WEIGHT
    weights = weights[:-1] * kept[:-1]
    both = np.c_[truth, estimates @ weights]
    plain, whitened = (significance(pair[:, 0], pair[:, 1], cluster) for pair in (both, whiten(both)))
    return weights * np.clip(max(plain, whitened * (plain > 0)) - 0.5, 0, 1)


def significance(truth: Floats, estimate: Floats, cluster: Ints) -> float:
    """Student's t, over clusters, of the estimate's gain on estimating zero. Negative if it does harm.

    Each cluster's gain is relative, so that a few violent ones do not drown the rest.
    """
    _, index = np.unique(cluster, return_inverse=True)
    before, after = np.bincount(index, truth**2), np.bincount(index, (truth - estimate) ** 2)
    if len(before) < 2:
        return 0.0
    size = before + after + (before + after).mean() + 1e-300
    gains = (before - after) / size
    t = gains.mean() / (gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-12)
    return float(t if after.sum() < before.sum() else min(t, 0.0))


def harmless_shares(truth: Floats, estimate: Floats, place: Ints, cluster: Ints, count: int) -> Floats:
    """For each of `count` places, the share of the estimate to keep: its least-squares slope, shrunk towards 1.

    Only a shortfall beyond one standard error, over clusters of rows, is taken off.
    """
    clusters = cluster.max() + 1
    cross, squares = (
        np.bincount(place * clusters + cluster, values * estimate, count * clusters).reshape(count, clusters)
        for values in (truth, estimate)
    )
    total = squares.sum(axis=1) + 1e-300
    slope = cross.sum(axis=1) / total
    error = np.sqrt(((cross - slope[:, None] * squares) ** 2).sum(axis=1)) / total
    return np.where((squares > 0).sum(axis=1) > 2, (slope + error).clip(0, 1), 1)


def log_gains(truth: Floats, estimate: Floats, place: Ints, cluster: Ints, count: int) -> Floats:
    """For each of `count` places, log(Σ truth / Σ estimate), shrunk by τ² / (τ² + its variance over clusters).

    τ² is the variance of the true logarithms, by the method of moments.
    """
    clusters = cluster.max() + 1
    true, found = (
        np.bincount(place * clusters + cluster, values, count * clusters).reshape(count, clusters)
        for values in (truth, estimate)
    )
    known, logs = (true.sum(axis=1) > 0) & ((found > 0).sum(axis=1) > 2), np.zeros(count)
    if known.any():
        true, found = true[known], found[known]
        shares = [each / each.sum(axis=1, keepdims=True) for each in (true, found)]
        ratio = np.log(true.sum(axis=1) / found.sum(axis=1))
        noise = ((shares[0] - shares[1]) ** 2).sum(axis=1)
        prior = max(float(np.mean(ratio**2 - noise)), 0.0)
        logs[known] = ratio * prior / (prior + noise + 1e-300)
    return logs


def _simplex(gram: Floats) -> Floats:
    """Minimise wᵀ · gram · w over non-negative w that sum to 1."""
    from scipy.optimize import nnls

    values, vectors = np.linalg.eigh(gram)
    size = max(gram.diagonal().min(), 1e-15 * values[-1], 1e-300)
    root = np.sqrt(values.clip(0) / size)[:, None] * vectors.T
    weights = nnls(np.vstack([root, np.ones(len(gram))]), np.r_[np.zeros(len(gram)), 1])[0]
    return weights / weights.sum()
