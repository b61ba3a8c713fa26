"""Scores of an estimate against the truth. Each is metric(estimate, truth), and skips pairs with a NaN."""

from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats

_WARNING = 0.5


def mse(estimate: Floats, truth: Floats) -> float:
    """mean((e - t)²), over all points and components."""
    return known_mean((estimate - truth) ** 2)


def rmse(estimate: Floats, truth: Floats) -> float:
    return mse(estimate, truth) ** 0.5


def bias(estimate: Floats, truth: Floats) -> float:
    """mean(e - t)."""
    return known_mean(estimate - truth)


def mae(estimate: Floats, truth: Floats) -> float:
    """mean(|e - t|)."""
    return known_mean(np.abs(estimate - truth))


def correlation(estimate: Floats, truth: Floats) -> float:
    """Pearson's; NaN if either side is constant."""
    e, t = (values - known_mean(values) for values in _paired(estimate, truth))
    return _ratio(e @ t, np.sqrt((e @ e) * (t @ t)))


def spread_ratio(estimate: Floats, truth: Floats) -> float:
    """std(e) / std(t)."""
    e, t = (values - known_mean(values) for values in _paired(estimate, truth))
    return _ratio(e @ e, t @ t) ** 0.5


def nse(estimate: Floats, truth: Floats) -> float:
    """Nash-Sutcliffe efficiency, 1 - Σ(e - t)² / Σ(t - mean t)². Of (time, site), the median over sites."""
    known = ~np.isnan(estimate - truth)
    misses = ((estimate - truth) ** 2).sum(axis=0, where=known)
    return _median(1 - _ratios(misses, (_centred(truth, known)[1] ** 2).sum(axis=0)))


def kge(estimate: Floats, truth: Floats) -> float:
    """Kling-Gupta efficiency (2009), 1 - ‖(r - 1, std e / std t - 1, mean e / mean t - 1)‖.

    Of (time, site), the median over sites. NaN unless the mean of t is positive and both sides vary.
    """
    known = ~np.isnan(estimate - truth)
    (own_mean, own), (true_mean, true) = _centred(estimate, known), _centred(truth, known)
    own_size, true_size = np.linalg.norm(own, axis=0), np.linalg.norm(true, axis=0)
    r = _ratios((own * true).sum(axis=0), own_size * true_size)
    ratios = np.array([r, _ratios(own_size, true_size), _ratios(own_mean, true_mean)])
    return _median(1 - np.linalg.norm(ratios - 1, axis=0))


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
    return known_mean(((lower <= truth) & (truth <= upper)) + 0 * (lower + upper + truth))


def crps(members: Floats, truth: Floats) -> float:
    """mean(|e - t|) - mean(|e - e'|) / 2 over the members, along the last axis, that have a value."""
    return known_mean(crps_of_rows(members, truth))


def crps_of_rows(members: Floats, truth: Floats) -> Floats:
    errors = np.sort(members - truth[..., None], axis=-1)
    count = np.isfinite(errors).sum(axis=-1, keepdims=True).clip(1)
    weights = (2 * np.arange(errors.shape[-1]) + 1 - count) / count
    return np.nansum((np.abs(errors) - weights * errors) / count, axis=-1) + 0 * errors[..., 0]


def pinball(quantile: Floats, truth: Floats, level: float) -> Floats:
    """max(τ (t - q), (τ - 1)(t - q)) for the level τ: the quantile loss of each value."""
    miss = truth - quantile
    return np.maximum(level * miss, (level - 1) * miss)


def brier(chance: Floats, happened: Floats) -> float:
    """mean((p - o)²), where o is 1 for an event and else 0."""
    return mse(chance, happened)


def hit_rate(chance: Floats, happened: Floats) -> float:
    """The share of events that had a warning, which is a chance of ½ or more."""
    chance, happened = _paired(chance, happened)
    return _ratio((chance >= _WARNING) @ happened, happened.sum())


def false_alarm_rate(chance: Floats, happened: Floats) -> float:
    """The share of non-events that had a warning."""
    return hit_rate(chance, 1 - happened)


def false_alarm_ratio(chance: Floats, happened: Floats) -> float:
    """The share of warnings that no event followed."""
    return known_mean(1 - happened[chance >= _WARNING])


OF_EVENTS = (brier, hit_rate, false_alarm_rate, false_alarm_ratio)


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
    return known_mean(
        (product / np.maximum(_length(estimate) * length, np.finfo(product.dtype).tiny))[length > 0]
    )


def _length(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _paired(estimate: Floats, truth: Floats) -> tuple[Floats, Floats]:
    known = ~np.isnan(estimate - truth)
    return estimate[known], truth[known]


def known_mean(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean(dtype=float)) if known.size else np.nan


def _centred(values: Floats, known: Bools) -> tuple[Floats, Floats]:
    """Each column's mean, and its values less that; 0 where they are not `known`, or are all equal."""
    least = values.min(axis=0, where=known, initial=np.inf)
    above = np.where(known, values - least, 0)
    mean = _ratios(above.sum(axis=0), known.sum(axis=0))
    return least + mean, np.where(known, above - mean, 0)


def _median(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if known.size else np.nan


def _ratios(above: Any, below: Any) -> Floats:
    return above / np.where(below > 0, below, np.nan)


def _ratio(above: Any, below: Any) -> float:
    return float(_ratios(above, below))
