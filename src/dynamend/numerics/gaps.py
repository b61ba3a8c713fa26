"""Least squares on series with gaps, and filling a table's gaps from its own leading patterns."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.numerics.pod import pod

FEWEST_SERIES = 12
_RANKS = (2, 4, 8, 12, 16, 24, 32)
_ROUNDS = 2


def projections(basis: Floats, stiffness: Floats, values: Floats) -> Floats:
    """(column, series): ridge regression of (row, series) `values`, NaN where missing, on an orthonormal `basis`."""
    missing, diagonal = np.isnan(values), 1 + 1e-14 + stiffness
    projected = basis.T @ np.where(missing, 0, values)
    shares = projected / diagonal[:, None]
    for series in np.flatnonzero(missing.any(axis=0)):
        lost = basis[missing[:, series]]
        shares[:, series] = np.linalg.solve(np.diag(diagonal) - lost.T @ lost, projected[:, series])
    return shares


def bridged(values: Floats, times: Floats | None = None, empty: Floats | float = 0.0) -> Floats:
    """(row, series), with straight lines through the gaps. A series with no value takes `empty`."""
    times, filled = np.arange(len(values), dtype=float) if times is None else times, values.copy()
    for series in np.flatnonzero(np.isnan(values).any(axis=0)):
        own = filled[:, series]
        if (gaps := np.isnan(own)).all():
            own[:] = np.broadcast_to(empty, values.shape[1])[series]
        else:
            own[gaps] = np.interp(times[gaps], times[~gaps], own[~gaps])
    return filled


def completed(values: Floats) -> Floats:
    """(row, series), each gap as the other series in its row suggest. Too few series are only `bridged`.

    The rank grows step by step, since a high one would at once take the first guesses for patterns.
    """
    gaps, filled = np.isnan(values), bridged(values)
    rows = np.flatnonzero(gaps.any(axis=1))
    if min(values.shape) < FEWEST_SERIES or not len(rows):
        return filled
    for rank in np.repeat([rank for rank in _RANKS if 2 * rank <= min(values.shape)], _ROUNDS):
        filled[rows] = np.where(gaps[rows], _by_patterns(filled, rank, values[rows]), values[rows])
    return filled


def _by_patterns(filled: Floats, rank: int, rows: Floats) -> Floats:
    """The next pattern's size stands for the noise."""
    mean = filled.mean(axis=0)
    anomalies = filled - mean
    modes, sizes = pod(lambda: [anomalies], len(mean), rank + 1, passes=1)
    stiffness = (sizes[-1] / (sizes[:-1] + 1e-100)) ** 2
    return mean + (modes[:, :-1] @ projections(modes[:, :-1], stiffness, (rows - mean).T)).T
