"""From fits to a stepper: which of them to average, and how far its filter should trust the readings."""

from functools import partial
from itertools import islice

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.state_space.dynamics import stacked
from dynamend.flowmap.models.state_space.folds import SHORT, Fold, spread_rows
from dynamend.flowmap.models.state_space.guesses import moved, polished
from dynamend.flowmap.models.state_space.record import Record
from dynamend.flowmap.models.state_space.shooting import LANE, Fit, iteration_work
from dynamend.flowmap.models.state_space.stepper import StateSpaceStepper
from dynamend.numerics.threads import in_threads

_SPLITS = 4
_DRIFTS = (1e-2, 1e-6, 1e-4, 1e-1, 1.0)  # a step's variance over a reading's
_ITERATIONS = 23  # at most, in `moved` and one round of `polished`


def assembled(
    groups: list[list[Fit]], data: Trajectories, budget: float
) -> tuple[StateSpaceStepper, list[list[Fit]]]:
    """The stepper and its members, refined on as much of `data` as `budget` allows.

    Each group holds fits of one shape, and the best shape comes first.
    """
    first, fits = groups[0][0], [fit for group in groups for fit in group]
    whole = Record.of(data, first.record.scaling.with_rails(data))
    lane = iteration_work(LANE, first.states.shape[1], whole.outputs.shape[1], len(first.stiffness))
    most = max(LANE * int(budget / (_ITERATIONS * len(fits) * lane)), len(first.record), 2 * LANE)
    rows = spread_rows(whole, np.ones(len(whole), bool), most)
    fold = Fold(data, whole, rows, rows)
    refits = iter(in_threads(partial(_refitted, record=fold.record), fits))
    groups = [best_first(list(islice(refits, len(group))), fold)[: len(group) // 2 + 1] for group in groups]
    best = groups[0][0]
    # An average is the safer guess, but of chaotic forecasts it is no trajectory at all.
    groups = [[best]] if best.chaotic else [[fit for fit in group if _near(fit, best)] for group in groups]
    members = [fit for group in groups for fit in group]
    stepper = min((stepper_of(members, drift) for drift in _DRIFTS), key=fold.seen.typical_error)
    return stepper, [group for group in groups if group]


def _near(fit: Fit, best: Fit) -> bool:
    """Whether the gap between their errors is one that overfitting could explain."""
    slack = 2.5 if len(fit.record) < SHORT else 1.03
    return not fit.chaotic and bool(fit.errors.std() <= slack * best.errors.std())


def _refitted(fit: Fit, record: Record) -> Fit:
    return polished(moved(fit, record), rounds=1 if len(record) > 4 * LANE else 3)


def best_first(fits: list[Fit], fold: Fold) -> list[Fit]:
    """By their error on the rows they were fitted to, with the size of the weights counted against them."""
    if len({fit.starts.sum() for fit in fits}) > 1:  # their costs do not compare
        return sorted(fits, key=lambda fit: fold.seen.typical_error(stepper_of([fit])))
    decay = min(fit.decay for fit in fits)
    return sorted(fits, key=lambda f: (f.errors**2).sum() + decay * f.stiffness @ f.dynamics.weights**2)


def stepper_of(fits: list[Fit], drift: float = _DRIFTS[0]) -> StateSpaceStepper:
    record = fits[0].record
    readings = np.maximum(np.isfinite(record.outputs).sum(axis=0), 1)
    misfit = np.array([(fit.errors**2).sum(axis=0) / readings + 1e-14 for fit in fits])
    order, units = np.max([(fit.states.shape[1], fit.dynamics.inner.shape[1]) for fit in fits], axis=0)
    added = [order - fit.states.shape[1] for fit in fits]
    members = stacked(
        [fit.dynamics.padded(order - more, more, units) for fit, more in zip(fits, added, strict=True)]
    )
    drifts = np.outer(drift * misfit.mean(axis=1), np.ones(order))
    states = (np.pad(fit.states, ((0, 0), (0, more))) for fit, more in zip(fits, added, strict=True))
    tiles = list(zip(*(_tiles(own, _SPLITS) for own in states), strict=True))
    anchors = np.array([[tile.mean(axis=0) for tile in across] for across in tiles])
    scatters = np.array([[2 * _covariance(tile) for tile in across] for across in tiles])
    scatters += 1e-3 * np.eye(anchors.shape[-1])
    return StateSpaceStepper(members, record.scaling, anchors, scatters, misfit, drifts)


def _tiles(states: Floats, splits: int) -> list[Floats]:
    """Equal shares of the states, halved again and again across their widest direction."""
    if not splits:
        return [states]
    order = np.argsort(states @ np.linalg.eigh(_covariance(states))[1][:, -1])
    halves = order[: (len(order) + 1) // 2], order[len(order) // 2 :]
    return [tile for half in halves for tile in _tiles(states[half], splits - 1)]


def _covariance(states: Floats) -> Floats:
    return np.atleast_2d(np.cov(states.T, bias=True))
