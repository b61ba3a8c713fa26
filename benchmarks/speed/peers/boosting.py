"""LightGBM on space-time cubes: one model for each variable, shared by all sites."""

import sys

import numpy as np

from benchmarks.speed.peers.record import read

sys.modules["sklearn"] = (
    None  # LightGBM would spend a second importing it, for an interface that is not used here
)
import lightgbm  # noqa: E402

_FIRST_TREES, _GROWTH = 25, 4


def fit(task, clock, lags, trees, offsets=(0,), periods=(), placed=True, differences=False, **parameters):
    """It stops at `trees`, or when training and prediction together have used the time allowed."""
    record = read(task)
    nodes, calendar = record.neighbours(offsets), record.calendar(periods)
    places = record.places.astype("f4") if placed else record.places[:, :0].astype("f4")

    def features(frame, site):
        cubes = record.cubes(frame, nodes[site], lags).reshape(len(frame), -1, record.values.shape[2])
        if differences:  # trees cannot form gradients for themselves
            middle = nodes.shape[1] // 2
            centre = cubes[:, middle].copy()
            cubes -= centre[:, None]
            cubes[:, middle] = centre
        return np.hstack([cubes.reshape(len(frame), -1), places[site], calendar[frame]])

    def predict(test):
        rows = features(*record.wanted[test])
        return record.corrected(test, np.column_stack([booster.predict(rows) for booster in boosters]))

    parameters = {"objective": "l2", "verbose": -1, "force_col_wise": True, **parameters}
    seen = features(*record.observed)
    boosters = [
        lightgbm.Booster(parameters, lightgbm.Dataset(seen, errors, params=parameters))
        for errors in record.errors[record.observed].T.copy()
    ]
    fixed, grown, goal = clock.spent(), 0, _FIRST_TREES
    while goal > grown:
        for booster in boosters * (goal - grown):
            booster.update()
        grown = goal
        yield predict
        used = clock.spent() + clock.last_pause
        if used < clock.allowed:
            goal = min(trees, _GROWTH * grown, int(1.25 * grown * (clock.allowed - fixed) / (used - fixed)))
