"""The usual size of each state's forecast error. The cells of a field borrow from one another."""

import warnings

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import GriddedTrajectories, columns
from dynamend.core.intervals import Z90
from dynamend.core.trajectories import Trajectories
from dynamend.predictive.conformal import LEVEL

_SHARES = (1, 0.6, 0.3, 0.1)


def error_floor(errors: Floats, train: Trajectories) -> Floats:
    """From absolute errors (forecast, state), those of one window in a row; NaN for a state of a table that has none.

    A cell's own is shrunk towards its field's by the reliability 2r / (1 + r), where r is the correlation between
    the logarithms of two halves of the rows (Spearman and Brown).
    """
    with warnings.catch_warnings(action="ignore"):  # a state may have no truth
        own = _typical(errors)
        if not isinstance(train, GriddedTrajectories):
            return own
        own, *halves = np.log(
            np.array([own, *map(_typical, np.array_split(errors, 2))]) / train.spread + 1e-16
        )
        for _, cells in columns(train.layers):
            both = np.ma.masked_invalid([half[cells] for half in halves])
            shared = np.clip(np.ma.corrcoef(both).filled(0)[0, 1], 0, 1)
            usual = np.nanmean(own[cells])
            own[cells] = usual + 2 * shared / (1 + shared) * np.nan_to_num(own[cells] - usual)
        return np.asarray(np.exp(own) * train.spread)


def field_interval(errors: Floats, width: Floats, floor: Floats) -> tuple[Floats, float]:
    """The floor and the factor of `factor · hypot(width, floor)` that have the least pinball loss.

    So lively forecasts, which are few, count by their size. The factor stays above a normal law's, since members also
    carry the doubt of a gappy start, which held-out starts may not have had.
    """
    seen, found = np.isfinite(errors), []
    for share in _SHARES if width.any() else (1,):
        scale = np.hypot(width, share * floor)[seen]
        factor = np.quantile(errors[seen] / scale, LEVEL, weights=scale, method="inverted_cdf")
        factor = max(float(factor), Z90 * width.any())
        beyond = errors[seen] - factor * scale
        found.append((np.maximum(LEVEL * beyond, (LEVEL - 1) * beyond).mean(), share, factor))
    _, share, factor = min(found)
    return share * floor, factor


def _typical(errors: Floats) -> Floats:
    return np.asarray(np.nanmedian(errors, axis=0) + 0.25 * np.nanmean(errors, axis=0))
