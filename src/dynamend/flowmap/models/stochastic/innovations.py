"""The distribution of a step's standardised noise: a smoothed bootstrap of the residuals."""

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.paths import POOL
from dynamend.store.schema import storable

_CELLS, _FEWEST_IN_CELL = (2, 3, 5, 8), 200
_BIN_EDGES = (0.05, 0.25, 0.5, 0.75, 0.95)  # quantiles
_NORMAL_IQR = 1.349


def whitening(residuals: Floats) -> Floats:
    """W, with Wᵀ W the inverse of the residuals' second moments. A state that repeats another is no harm."""
    moments = residuals.T @ residuals / len(residuals)
    return np.linalg.inv(np.linalg.cholesky(moments + 1e-6 * np.eye(len(moments))))


@storable("innovations")
class Innovations:
    """`pools` (cell, draw, state) ascend in the first state.

    The cell is the interval between `edges` in which one variable, the `column`, lies.
    """

    pools: Floats
    column: int
    edges: Floats

    @classmethod
    def of(cls, residuals: Floats, variables: Floats) -> Innovations:
        """There are several cells only if the residuals' histograms differ by more than the BIC allows."""
        white = residuals @ whitening(residuals).T
        bins = (white[..., None] > np.quantile(white, _BIN_EDGES, axis=0).T).sum(axis=2)
        splits = [(0, np.empty(0))] + [
            (column, np.unique(np.quantile(values, np.arange(1, count) / count)))
            for column, values in enumerate(variables.T)
            for count in _CELLS
        ]
        cells = [np.searchsorted(edges, variables[:, column]) for column, edges in splits]
        best = int(np.argmax([0, *(_evidence(cell, bins) for cell in cells[1:])]))
        pools = [_smoothed(residuals[cells[best] == cell]) for cell in range(cells[best].max() + 1)]
        return cls(np.array(pools), splits[best][0], splits[best][1][: len(pools) - 1])

    def __call__(self, variables: Floats, picks: Ints) -> Floats:
        """(row, state) noise, for `picks` that are uniform below `POOL`."""
        return self.pools.reshape(-1, self.pools.shape[2]).take(picks + POOL * self.cells(variables), axis=0)

    def cells(self, variables: Floats) -> Ints:
        return np.searchsorted(self.edges, variables[:, self.column])


def _evidence(cells: Ints, bins: Ints) -> float:
    """G² less its price by the BIC, for the state whose bins depend most on the cell."""
    from scipy.special import xlogy

    if np.bincount(cells).min() < _FEWEST_IN_CELL:
        return -np.inf
    counts = np.zeros((bins.shape[1], cells.max() + 1, len(_BIN_EDGES) + 1))
    np.add.at(counts, (np.arange(bins.shape[1]), cells[:, None], bins), 1)
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=2, keepdims=True) / len(cells)
    statistic = 2 * (xlogy(counts, counts) - xlogy(counts, expected)).sum(axis=(1, 2))
    return float(statistic.max() - cells.max() * len(_BIN_EDGES) * np.log(len(cells)))


def _smoothed(residuals: Floats) -> Floats:
    """Draws from a kernel density with Silverman's bandwidth, given the residuals' own moments again."""
    rng, (rows, states) = np.random.default_rng(0), residuals.shape
    centred = residuals - residuals.mean(axis=0)
    to_white = whitening(centred)
    white = centred[np.argsort(centred[:, 0])] @ to_white.T
    core = np.minimum(np.ptp(np.quantile(white, (0.25, 0.75), axis=0), axis=0) / _NORMAL_IQR, 1)
    bandwidth = 0.9 * core * rows ** (-1 / (states + 4))
    evenly = ((np.arange(POOL) + 0.5) * rows / POOL).astype(int)
    pool = white[evenly] + bandwidth * rng.normal(size=(POOL, states))
    pool -= pool.mean(axis=0)
    pool = np.linalg.solve(to_white, whitening(pool) @ pool.T).T + residuals.mean(axis=0)
    return pool[np.argsort(pool[:, 0])]
