"""Scores of an estimate against the truth. Each is metric(estimate, truth), and skips pairs with a NaN."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats


def mse(estimate: Floats, truth: Floats) -> float:
    """mean((e - t)²), over all points and components."""
    return _mean((estimate - truth) ** 2)


def rmse(estimate: Floats, truth: Floats) -> float:
    return mse(estimate, truth) ** 0.5


def bias(estimate: Floats, truth: Floats) -> float:
    """mean(e - t)."""
    return _mean(estimate - truth)


def mae(estimate: Floats, truth: Floats) -> float:
    """mean(|e - t|)."""
    return _mean(np.abs(estimate - truth))


def correlation(estimate: Floats, truth: Floats) -> float:
    """Pearson's; NaN if either side is constant."""
    e, t = (values - _mean(values) for values in _paired(estimate, truth))
    return _ratio(e @ t, np.sqrt((e @ e) * (t @ t)))


def spread_ratio(estimate: Floats, truth: Floats) -> float:
    """std(e) / std(t)."""
    e, t = (values - _mean(values) for values in _paired(estimate, truth))
    return _ratio(e @ e, t @ t) ** 0.5


def p99_error(estimate: Floats, truth: Floats) -> float:
    """The 99th percentile of e, less that of t."""
    e, t = _paired(estimate, truth)
    return float(np.quantile(e, 0.99) - np.quantile(t, 0.99)) if len(e) else np.nan


def wasserstein(estimate: Floats, truth: Floats) -> float:
    """The mean distance between equal quantiles. Each column of (time, site) is its own distribution."""
    gaps = 0 * (estimate - truth)
    return mae(np.sort(estimate + gaps, axis=0), np.sort(truth + gaps, axis=0))


def coverage(interval: tuple[Floats, Floats], truth: Floats) -> float:
    """The share of t with lower ≤ t ≤ upper."""
    lower, upper = interval
    return _mean(((lower <= truth) & (truth <= upper)) + 0 * (lower + upper + truth))


def crps(members: Floats, truth: Floats) -> float:
    """mean(|e - t|) - mean(|e - e'|) / 2 over the members, along the last axis, that have a value."""
    errors = np.sort(members - truth[..., None], axis=-1)
    count = np.isfinite(errors).sum(axis=-1, keepdims=True).clip(1)
    weights = (2 * np.arange(errors.shape[-1]) + 1 - count) / count
    return _mean(np.nansum((np.abs(errors) - weights * errors) / count, axis=-1) + 0 * errors[..., 0])


def rank_histogram(members: Floats, truth: Floats) -> Floats:
    """The share of t with 0, 1, ... members below it, in complete rows. A tie is shared among its ranks."""
    errors = members - truth[..., None]
    errors, bins = errors[np.isfinite(errors).all(axis=-1)], errors.shape[-1] + 1
    below, tied = (errors < 0).sum(axis=-1), (errors == 0).sum(axis=-1) + 1
    steps = np.bincount(below, 1 / tied, bins + 1) - np.bincount(below + tied, 1 / tied, bins + 1)
    return np.cumsum(steps)[:-1] / max(len(errors), 1)


def rank_unevenness(members: Floats, truth: Floats) -> float:
    """The share of t that would have to change rank to make the rank histogram flat."""
    shares = rank_histogram(members, truth)
    return float(np.abs(shares - 1 / len(shares)).sum() / 2) if shares.any() else np.nan


def mmsd(estimate: Floats, truth: Floats) -> float:
    """mean((‖e‖ - ‖t‖)²), for vectors along the last axis."""
    return mse(_length(estimate), _length(truth))


def mean_cosine(estimate: Floats, truth: Floats) -> float:
    """mean(e·t / ‖e‖‖t‖), for vectors along the last axis. A zero t is skipped; a zero e scores 0."""
    length = _length(truth)
    product = np.einsum("...i,...i", estimate, truth)
    return _mean((product / np.maximum(_length(estimate) * length, np.finfo(product.dtype).tiny))[length > 0])


def _length(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _paired(estimate: Floats, truth: Floats) -> tuple[Floats, Floats]:
    known = ~np.isnan(estimate - truth)
    return estimate[known], truth[known]


def _mean(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean(dtype=float)) if known.size else np.nan


def _ratio(above: Any, below: Any) -> float:
    return float(above / below) if below > 0 else np.nan
