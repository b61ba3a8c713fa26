"""The method of analogues (Lorenz, 1969): go on as the record did after the windows that look most alike."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.delay.delay_map import DelayMap, lagged
from dynamend.flowmap.models.delay.kernel_regression import WeightedMean
from dynamend.flowmap.models.delay.ridge import supported_lags, window_ends
from dynamend.flowmap.task import Candidate, Task

_LAGS = (3, 12, 48)
_MOST_VARIABLES = 150
_ROWS, _FINAL_ROWS = 2500, 6000
_PROBES = 100


def worth_trying(task: Task) -> bool:
    """With varying inputs no stretch of the record recurs."""
    schema = task.train.schema
    return schema.regular and not schema.driven and task.settings.effort != "quick"


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("analogues")
    if ladder := supported_lags(task.train, _LAGS, _MOST_VARIABLES):
        lags = min(ladder, key=lambda lags: task.cross_validated(partial(_fitted, lags, _ROWS), lags))
        yield Candidate(
            f"analogues of {lags} rows", _fitted(lags, _ROWS, task.train), partial(_fitted, lags, _FINAL_ROWS)
        )


def _fitted(lags: int, most_rows: int, data: Trajectories) -> DelayMap:
    """The kernel is half as wide as a typical window is far from its nearest analogue."""
    rows = window_ends(data, lags, len(data))[-most_rows:]
    variables, after = lagged(data, rows, lags), data.states[rows + 1]
    centre, varies = variables.mean(axis=0), np.ptp(variables, axis=0) > 0
    reach = varies / np.where(varies, variables.std(axis=0), 1)
    points, probes = (variables - centre) * reach, slice(None, None, 1 + len(rows) // _PROBES)
    squares = (
        (points**2).sum(axis=1) - 2 * points[probes] @ points.T + (points[probes] ** 2).sum(axis=1)[:, None]
    )
    squares[np.abs(rows[probes, None] - rows) <= min(lags, len(rows) // 4)] = np.inf
    width = np.sqrt(max(np.median(squares.min(axis=1)), 1e-10)) / 2
    misfit = np.sqrt(((after[probes] - after[squares.argmin(axis=1)]) ** 2).mean(axis=0))
    return DelayMap.of(WeightedMean(centre, reach / width, points / width, after), lags, data, misfit)
