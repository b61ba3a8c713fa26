"""From fits to a stepper: which of them to average, and how far its filter should trust the readings."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.latent.dynamics import stacked
from dynamend.flowmap.latent.folds import Fold, spread_rows
from dynamend.flowmap.latent.guesses import moved, polished
from dynamend.flowmap.latent.record import Record
from dynamend.flowmap.latent.shooting import LANE, Fit, iteration_work
from dynamend.flowmap.latent.stepper import StateSpaceStepper

_SPLITS = 4
_DRIFTS = (1e-2, 1e-6, 1e-4, 1e-3, 1e-1, 1.0)  # a step's variance over a reading's
_ITERATIONS = 23  # at most, in `moved` and one round of `polished`


def assembled(fits: list[Fit], data: Trajectories, budget: float) -> tuple[StateSpaceStepper, list[Fit]]:
    """The stepper and its members, from fits of one shape refined on as much of `data` as `budget` allows."""
    whole = Record.of(data, fits[0].record.scaling.with_rails(data))
    lane = iteration_work(LANE, fits[0].states.shape[1], whole.outputs.shape[1], len(fits[0].stiffness))
    most = max(LANE * int(budget / (_ITERATIONS * len(fits) * lane)), len(fits[0].record), 2 * LANE)
    rows = spread_rows(whole, np.ones(len(whole), bool), most)
    fold = Fold(data, whole, rows, rows)
    fits = best_first(in_parallel(partial(_refitted, fit, fold.record) for fit in fits), fold)
    judge, members = fold.seen.typical_error, fits[: len(fits) // 2 + 1]
    # An average is the safer guess, but of chaotic forecasts it is no trajectory at all.
    if fits[0].chaotic or judge(stepper_of(members)) > 1.2 * judge(stepper_of(fits[:1])):
        members = fits[:1]
    return min((stepper_of(members, drift) for drift in _DRIFTS), key=judge), members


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
    drifts = np.outer(drift * misfit.mean(axis=1), np.ones(fits[0].states.shape[1]))
    tiles = list(zip(*(_tiles(fit.states, _SPLITS) for fit in fits), strict=True))
    anchors = np.array([[tile.mean(axis=0) for tile in across] for across in tiles])
    scatters = np.array([[2 * _covariance(tile) for tile in across] for across in tiles])
    scatters += 1e-3 * np.eye(anchors.shape[-1])
    members = stacked([fit.dynamics for fit in fits])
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


def in_parallel(jobs: Iterable[Callable[[], Fit]]) -> list[Fit]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda job: job(), jobs))
