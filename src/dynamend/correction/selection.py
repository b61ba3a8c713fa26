"""Trying methods on a training set, and saying what came of each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.calibration import Tried, calibrate, held_out_rows
from dynamend.correction.inputs import DAY
from dynamend.correction.methods import METHODS
from dynamend.correction.model import Correction
from dynamend.correction.skill import Candidate
from dynamend.correction.training import Training
from dynamend.progress import log

_UNCORRELATED = 0.15
_UNPREDICTABLE = 0.3
_FEWEST_TIMES = 300
_HOPELESS = 30.0  # times the best mean square: a family that far behind is not tried further


def select(training: Training, methods: Sequence[str], amount: bool) -> tuple[Correction, list[Candidate]]:
    seen, unseen = held_out_rows(training)
    tried: dict[str, Tried] = {}
    squares: dict[str, Floats] = {}
    for name in methods:
        if (
            name == "kernel"
            and "regression" in squares
            and (squares["regression"] > _HOPELESS * np.min([*squares.values()], axis=0)).all()
        ):
            continue
        log.info("  %s", name)
        if fitted := METHODS[name](training):
            tried[name] = Tried.of(training, fitted)
            misses = (tried[name].held_out(training) - training.sample.error) ** 2
            squares[name] = np.array([_mean(misses, rows) for rows in (seen, unseen)])
            training = replace(
                training, rivals=min(training.rivals, _mean(misses, training.folds.tuning == 2))
            )
    model, weights = calibrate(training, list(tried.values()), list(methods) == ["quantile"], amount)
    raw = [np.sqrt(_mean(training.sample.error**2, rows)) for rows in (seen, unseen)]
    candidates = [Candidate("raw", *raw, *(1 - weights.sum(axis=0)), "the simulation as it is")]
    candidates += [
        Candidate(name, *np.sqrt(squares[name]), *share, each.fitted.note)
        for (name, each), share in zip(tried.items(), weights, strict=True)
    ]
    return model, candidates


def is_free_running(training: Training) -> bool:
    """Whether the observed anomalies follow neither the simulation's nor anything else that was given."""
    sample, inputs = training.sample, training.inputs
    observed, rows = sample.simulated + sample.error, sample.sensors.fixed
    if len(np.unique(sample.times[rows])) < _FEWEST_TIMES or inputs.target.static:
        return False
    if (
        training.fields[inputs.variable].circular
        or abs(_anomaly_correlation(training, sample.simulated, observed, rows)) > _UNCORRELATED
    ):
        return False
    fitted = METHODS["modal"](training)
    if fitted is None:
        return False
    estimate = sample.simulated + Tried.of(training, fitted).held_out(training)
    return _anomaly_correlation(training, estimate, observed, held_out_rows(training)[0]) < _UNPREDICTABLE


def _anomaly_correlation(training: Training, first: Floats, second: Floats, rows: Bools) -> float:
    """The mean over stations, after each one's mean, trend and yearly and daily cycles are taken out."""
    inputs, sample, found = training.inputs, training.sample, []
    cycles = [cycle / k for cycle in (inputs.year, DAY) if cycle in inputs.cycles for k in (1, 2, 3, 4)]
    for place in training.stations[:: 1 + len(training.stations) // 40]:
        own = rows & (sample.place == place)
        if own.sum() > 4 * len(cycles) + 10:
            age = (sample.times[own] - inputs.start) / (inputs.end - inputs.start)
            usual = np.c_[
                np.vander(age, 4 if inputs.year else 2), inputs.phases(sample.times[own], np.array(cycles))
            ]
            both = np.c_[first[own], second[own]]
            a, b = (both - usual @ np.linalg.lstsq(usual, both)[0]).T
            lively = min(a.std() / (first[own].std() + 1e-300), b.std() / (second[own].std() + 1e-300)) > 1e-3
            found.append(a @ b / np.sqrt((a @ a) * (b @ b)) if lively else 1.0)
    return float(np.mean(np.abs(found))) if found else 1.0


def _mean(values: Floats, rows: Bools) -> float:
    return float(values[rows].mean()) if rows.any() else np.nan
