"""A flexible curve y(x): a penalised linear spline, whose smoothness is chosen on blocks of rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats
from dynamend.store.schema import storable

_KNOTS = 24
_BLOCKS = 5
_PENALTIES = np.logspace(0, -11, 12)  # from a straight line to no smoothing, for x from 0 to 1
_GROSS = 5  # times the 99th percentile of the residuals


@storable("curve")
class Curve:
    """Straight between the `knots` and beyond the outer ones, but never below the `floor`."""

    knots: Floats
    values: Floats
    floor: float = -np.inf

    def __call__(self, x: Floats) -> Floats:
        inside = x.clip(self.knots[0], self.knots[-1])
        slopes = np.diff(self.values) / np.diff(self.knots)
        beyond = (x - inside) * np.where(x > inside, slopes[-1], slopes[0])
        return np.maximum(np.interp(inside, self.knots, self.values) + beyond, self.floor)


class CurveFit(NamedTuple):
    """`error` is the mean square on held-out blocks, without the rows that are `outliers`."""

    curve: Curve
    error: float
    outliers: Bools


def fit_curve(x: Floats, y: Floats, robust: bool = True) -> CurveFit:
    """Minimises mean (y - f(x))² + λ ∫ f''².

    Rows come in order of time. If it is `robust`, gross outliers are left out. Where y is never negative, nor is f.
    """
    curve, error = _spline(x, y)
    misses = np.abs(y - curve(x))
    if (outliers := robust & (misses > _GROSS * np.quantile(misses, 0.99))).any():
        x, y = x[~outliers], y[~outliers]
        curve, error = _spline(x, y)
    return CurveFit(replace(curve, floor=0.0 if np.quantile(y, 0.003) >= 0 else -np.inf), error, outliers)


def _spline(x: Floats, y: Floats) -> tuple[Curve, float]:
    if not np.ptp(x):
        return Curve(x[0] + np.array([0.0, 1.0]), np.full(2, y.mean())), float(y.var())
    knots, mean = _knots(x), y.mean()
    blocks = [
        (_hats(knots, x[rows]), y[rows] - mean)
        for rows in np.array_split(np.arange(len(x)), min(_BLOCKS, len(x)))
    ]
    gram = np.array([(basis.T @ basis).toarray() for basis, _ in blocks])
    cross = np.array([basis.T @ target for basis, target in blocks])
    # The trace of a ridge settles the slope where a block holds all the variation of x.
    penalties = len(x) * (_PENALTIES[:, None, None] * _bending(knots) + 1e-12 * np.eye(len(knots)))
    others = np.linalg.solve(
        gram.sum(axis=0) - gram + penalties[:, None], (cross.sum(axis=0) - cross)[None, ..., None]
    )[..., 0]
    errors = sum(
        ((basis @ others[:, k].T - target[:, None]) ** 2).sum(axis=0)
        for k, (basis, target) in enumerate(blocks)
    )
    best = int(np.argmin(errors))
    values = np.linalg.solve(gram.sum(axis=0) + penalties[best], cross.sum(axis=0))
    return Curve(knots, mean + values), float(np.min(errors) / len(x))


def _knots(x: Floats) -> Floats:
    """Spaced halfway between equal counts and equal lengths, so that both the bulk and a long tail have some."""
    distinct, counts = np.unique(x, return_counts=True)
    rank = np.cumsum(counts) - counts / 2
    along = (rank - rank[0]) / np.ptp(rank) + (distinct - distinct[0]) / np.ptp(distinct)
    return np.unique(np.interp(np.linspace(0, 2, min(_KNOTS, len(distinct))), along, distinct))


def _hats(knots: Floats, x: Floats) -> sparse.csr_array:
    """(row, knot): the weights of linear interpolation."""
    left = (np.searchsorted(knots, x, side="right") - 1).clip(0, len(knots) - 2)
    share = (x - knots[left]) / (knots[left + 1] - knots[left])
    entries = np.c_[1 - share, share].ravel(), np.c_[left, left + 1].ravel(), 2 * np.arange(len(x) + 1)
    return sparse.csr_array(entries, shape=(len(x), len(knots)))


def _bending(knots: Floats) -> Floats:
    """The quadratic form Σ (change of slope)² / length, for x scaled to run from 0 to 1."""
    lengths = (np.diff(knots) / np.ptp(knots)).clip(1e-3)
    changes = np.diff(np.diff(np.eye(len(knots)), axis=0) / lengths[:, None], axis=0)
    return changes.T @ (2 * changes / (lengths[:-1] + lengths[1:])[:, None])
