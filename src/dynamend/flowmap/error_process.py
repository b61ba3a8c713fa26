"""How a forecast's errors go together from step to step and between states, for the noise in its draws."""

from collections.abc import Sequence

import numpy as np

from dynamend.arrays import Floats
from dynamend.predictive.copula import Copula, Correlation, Scores
from dynamend.predictive.fit_copula import Scored, fit_correlation
from dynamend.store.schema import storable

_FACTORS = 16
_MOST_VALUES = 20_000
_APART = 4.0  # lattice steps, at which two series share nothing


@storable("error process")
class ErrorProcess:
    """Standard errors are `loadings` (state, factor) times shared noises, plus the rest from each state's own.

    Every noise has the same `correlation` over leads, which are in steps.
    """

    loadings: Floats
    correlation: Correlation

    @classmethod
    def fit(cls, standardised: Sequence[Floats]) -> ErrorProcess:
        """From (step, window, state) errors of held-out forecasts, over their intervals' widths."""
        parts = [part.clip(-4, 4) for part in standardised]
        rows = np.nan_to_num(np.concatenate([part.reshape(-1, part.shape[2]) for part in parts]))
        rows = rows[:: 1 + len(rows) // 2000]
        _, strengths, patterns = np.linalg.svd(
            rows / (np.linalg.norm(rows, axis=0) + 1e-300), full_matrices=False
        )
        series = max(parts, key=np.size).reshape(len(max(parts, key=np.size)), -1)
        series = series[:, :: 1 + series.size // _MOST_VALUES]
        step, place = np.nonzero(np.isfinite(series))
        scored = Scored(1.0 * step, place, _line(series.shape[1]), series[step, place], np.ones(len(step)))
        found = fit_correlation([scored])
        spans, term = np.unique(found.spans, return_inverse=True)
        in_time = Correlation(spans, np.ones(len(spans)), np.bincount(term, found.weights[0])[None])
        return cls((strengths[:_FACTORS, None] * patterns[:_FACTORS]).T, in_time)

    def __call__(self, leads: Floats, samples: int, seed: int) -> Floats:
        """(sample, row, state) standard normal values."""
        states, factors = self.loadings.shape
        scores = Scores(
            Copula(["error"], np.ones(1), [self.correlation]), _line(states + factors), seed, samples
        )
        noise = scores(leads, None, [1.0])
        own = np.sqrt((1 - (self.loadings**2).sum(axis=1)).clip(0))
        return np.asarray(noise[..., :factors] @ self.loadings.T + own * noise[..., factors:])


def _line(count: int) -> Floats:
    return _APART * np.arange(count)[:, None]
