"""Fitting the variance model to held-out errors: a regression of their scale, then conformal factors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.correction.spatial.proximity import Proximity
from dynamend.correction.training import Training
from dynamend.correction.variance import Situation, VarianceModel, restlessness
from dynamend.numerics.memory import Memory
from dynamend.predictive.conformal import LEVEL, central_range, independent_values, small_sample_factor
from dynamend.predictive.scale import variance_regression
from dynamend.validation.splits import FOLDS

_LEVEL_ROWS = 20  # that a station's level is shrunk by


class HeldOutErrors(NamedTuple):
    """What is `left` at `rows` of the sample, and its `scale`, which holds a factor of `caution` for few errors.

    Other sensors' readings explained the share `kriged` of the variance, and `added` so much to the estimate.
    """

    rows: Ints
    left: Floats
    scale: Floats
    caution: Floats
    kriged: Floats
    added: Floats


@dataclass(frozen=True)
class Calibrated:
    """`situation` is each row's as it was for the fold that left its sensor out.

    `held_out` has the rows that calibrated it, which are worth so many `independent` ones. From
    `first_kriged` on they had other sensors' readings.
    """

    variance: VarianceModel
    interval: tuple[float, float]
    situation: Situation
    held_out: HeldOutErrors
    independent: float
    first_kriged: int

    def with_analysis(
        self, training: Training, rows: Ints, left: Floats, known: Floats, between: Floats, added: Floats
    ) -> Calibrated:
        """From withheld `rows`, with what is `left` of their errors once other sensors' readings are used."""
        corrected = _situation(training, rows, left).corrected
        there = replace(self.situation.take(rows), corrected=corrected, known=known, between=between)
        caution = _few_places(training, rows, left)
        variance = _covering(lambda x: replace(self.variance, kriged=x), self.interval, there, caution * left)
        more = (
            rows,
            left,
            np.sqrt(variance(there)[1]),
            np.full(len(rows), caution),
            known * between,
            added * between,
        )
        joined = HeldOutErrors(*(np.r_[old, new] for old, new in zip(self.held_out, more, strict=True)))
        return replace(self, variance=variance, held_out=joined)


def fit_variance(training: Training, left: Floats) -> Calibrated:
    sample, seen, unseen = training.sample, training.seen, training.unseen
    situation = _situation(training, np.arange(len(left)), left)
    rows = np.flatnonzero(seen if seen.any() else unseen if unseen.any() else ~seen)
    rows = rows[np.lexsort((sample.times[rows], sample.place[rows]))]
    features, raw = situation.features, float(np.mean(sample.error**2))
    squares = left**2 + 1e-24 * raw + 1e-200
    weights = variance_regression(features[rows], (training.weights * squares)[rows], training.evidence)
    expected = np.exp(weights[0] + features @ weights[1:]) / training.weights
    counts = np.bincount(sample.place[seen], minlength=len(training.places))
    ratios = training.place_means(np.minimum(squares / expected, 16), seen)
    levels = np.log((ratios * counts + _LEVEL_ROWS) / (counts + _LEVEL_ROWS) / training.place_weights)
    standard = (left / np.exp((weights[0] + features @ weights[1:] + levels[sample.place]) / 2))[rows]
    spread = float(np.sqrt(np.mean(standard**2))) or 1.0
    interval = central_range(standard / spread)
    independent = independent_values(standard, sample.place[rows])
    if seen.any():  # stations share much of their weather
        independent /= np.sqrt(len(training.stations))
    factor = small_sample_factor(independent)
    weights[0] += 2 * np.log(spread * factor)
    variance = VarianceModel(weights, levels[training.stations], raw * factor**2)
    scale = np.sqrt(variance(replace(situation, level=np.exp(levels[sample.place])).take(rows))[1])
    situation = _as_withheld(training, situation, levels)
    if seen.any() and unseen.any():
        widened = left[unseen] * _few_places(training, np.flatnonzero(unseen), left[unseen])
        variance = _covering(lambda x: replace(variance, remote=x), interval, situation.take(unseen), widened)
    elif seen.any():
        variance = replace(variance, remote=float(raw / squares[rows].mean()))
    if seen.any():
        variance = _drifting(
            training, variance, rows, standard / spread / np.where(standard > 0, *interval[::-1])
        )
    held_out = HeldOutErrors(rows, left[rows], scale, np.full(len(rows), factor), *np.zeros((2, len(rows))))
    return Calibrated(variance, interval, situation, held_out, independent, len(rows))


def _situation(training: Training, rows: Ints, left: Floats) -> Situation:
    restless = restlessness(training.inputs, replace(training.frames, memory=Memory()))
    inputs = replace(training.rows, near=training.rows.near[:, :0], wide=training.rows.wide[:, :0]).take(rows)
    return Situation.of(training.inputs, restless, inputs, training.sample.error[rows] - left)


def _as_withheld(training: Training, situation: Situation, levels: Floats) -> Situation:
    place = training.sample.place
    level, remoteness = levels[place], np.zeros(len(place))
    for fold in range(FOLDS) if training.seen.any() else ():
        withheld = training.folds.group == fold
        if len(others := np.setdiff1d(training.stations, place[withheld])):
            close = Proximity.of(training.places.take(others), training.places)
            level[withheld] = close.mean(levels[others])[place[withheld]]
            remoteness[withheld] = close.remoteness[place[withheld]]
    return replace(situation, level=np.exp(level), remoteness=remoteness)


def _few_places(training: Training, rows: Ints, left: Floats) -> float:
    """The widening for errors that few withheld places decide."""
    sensor = training.sample.sensors.sensor[rows]
    order = np.lexsort((training.sample.times[rows], sensor))
    return small_sample_factor(max(independent_values(left[order], sensor[order]), len(np.unique(sensor))))


def _drifting(training: Training, variance: VarianceModel, rows: Ints, excess: Floats) -> VarianceModel:
    """How errors grow after the record: as those of the last fold did, and the more the fewer blocks it has.

    Only that fold runs forward in time. The logarithm of its `excess`, the errors in half intervals, is shrunk by
    the scatter among the other folds, as James and Stein would.
    """
    block, times = training.folds.block[rows], training.sample.times[rows]
    logs = [np.log(np.quantile(excess[block == k], LEVEL) + 1e-9) for k in range(FOLDS) if (block == k).any()]
    drift = small_sample_factor(3.5 + training.blocks / 2)
    if len(logs) == FOLDS and logs[-1] > max(np.mean(logs[:-1]), 0):
        drift *= np.exp(
            logs[-1] * max(1 - np.var(logs[:-1], ddof=1) / (logs[-1] - np.mean(logs[:-1])) ** 2, 0)
        )
    return replace(
        variance, drift=float(drift), drift_lead=max(float(np.ptp(times)) / (2 * FOLDS), training.inputs.step)
    )


def _covering(
    family: Callable[[float], VarianceModel],
    interval: tuple[float, float],
    situation: Situation,
    errors: Floats,
) -> VarianceModel:
    """The narrowest of a widening family whose interval covers 90% of `errors`."""

    def coverage(log: float) -> float:
        standard = errors / np.sqrt(family(np.exp(log))(situation)[0] + 1e-300)
        return float(np.mean((standard >= interval[0]) & (standard <= interval[1])))

    low, high = -8.0, 16.0
    goal = min(LEVEL, coverage(high))
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if coverage(middle) < goal else (low, middle)
    return family(float(np.exp(high)))
