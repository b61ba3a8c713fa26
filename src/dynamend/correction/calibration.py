"""From a choice of learners and its held-out errors to a blend: the analysis, the variance and the distribution."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.correction.assimilation.analysis import Analysis, Readings, fit_analysis
from dynamend.correction.assimilation.increments import Increments
from dynamend.correction.blend import Blend
from dynamend.correction.drift import Drift, fit_drift
from dynamend.correction.fit_distribution import fit_distribution, held_out_scores
from dynamend.correction.fit_variance import Calibrated, fit_variance
from dynamend.correction.jackknife import fit_jackknife
from dynamend.correction.selection import Choice
from dynamend.correction.training import Training
from dynamend.correction.weighting import Tried
from dynamend.effort import by_effort
from dynamend.predictive.distribution import Distribution
from dynamend.predictive.fit_copula import Scored
from dynamend.validation.splits import FOLDS
from dynamend.validation.stacking import log_gains, significance

_ANALYSIS_TIMES = (400, 1500, 1500)  # by effort
_NEAR_EXACT = 0.05
_LOOSE_PLACES = 4000


class _Kriged(NamedTuple):
    """Withheld `rows`, with what is `left` of their errors once the other sensors' readings are used."""

    rows: Ints
    left: Floats
    known: Floats
    between: Floats
    added: Floats

    def loss(self, training: Training) -> float:
        return float(training.weights[self.rows] @ self.left**2)


def calibrate(training: Training, choice: Choice, keeps_zeros: bool) -> tuple[Blend, list[Scored | None]]:
    """With the normal scores of the held-out errors, in each regime of a `Correlation`."""
    sample, stations, seen, unseen = training.sample, training.stations, training.seen, training.unseen
    tried, weights, left = choice.blended, choice.weights.overall, choice.weights.left

    def between(estimates: Callable[..., Floats], shape: tuple[int, ...]) -> Floats:
        return sum(
            (w * estimates(each) for w, each in zip(weights[:, 1], tried, strict=True)), np.zeros(shape)
        )

    offsets = training.place_means(sample.error - between(lambda each: each.final, left.shape))
    known = seen | (unseen & ~(sample.sensors.fixed & seen.any()))
    centred = left - training.place_means(left, seen)[sample.place]
    by_fold = between(lambda each: each.folds, (FOLDS, len(left)))
    analysis, kriged = _tried_between(training, _fit_analysis(training, centred, known), by_fold)
    if kriged and (contrasts := analysis.contrasts) is not None:
        # What is kriged now holds the backgrounds too, and may be far smoother than the residual alone.
        anomaly = training.inputs.target.scale * training.rows.anomaly
        whole = centred + contrasts @ [anomaly, sample.error - left]
        kernel = _fit_analysis(training, whole - training.place_means(whole)[sample.place], known).kernel
        other, again = _tried_between(training, replace(analysis, kernel=kernel), by_fold)
        if again and again.loss(training) < kriged.loss(training):
            analysis, kriged = other, again
    calibrated = fit_variance(training, left)
    calibrated = calibrated.with_analysis(training, *kriged) if kriged else calibrated
    loose = np.unique(training.every.place[~training.every.sensors.fixed])
    used, leader = weights.any(axis=1), np.r_[weights[:, 0], 0].argmax()
    # Otherwise noise drowns what a jackknife would add.
    near_exact = np.mean(left**2) < _NEAR_EXACT * calibrated.variance.raw
    distribution = _distribution(training, calibrated, keeps_zeros, smear=bool(used.any()))
    models = [tried[number].fitted.final for number in np.flatnonzero(used)]
    local = any("near" in model.reads for model in models) or training.inputs.has_spread
    distribution, shape = fit_distribution(training, calibrated, distribution, local)
    blend = Blend(
        inputs=training.inputs,
        space=training.space,
        models=models,
        weights=weights[used],
        station_weights=np.outer(choice.weights.shares[stations], weights[used, 0]),
        observed=training.places.take(np.r_[stations, loose[:: 1 + len(loose) // _LOOSE_PLACES]]),
        offsets=offsets[stations],
        analysis=analysis,
        variance=calibrated.variance,
        distribution=distribution,
        log_gains=_gains(training, calibrated, distribution),
        origin=float(training.frames.times[0]),
        jackknife=fit_jackknife(training, tried[leader].fitted.folds, weights[leader, 0])
        if used.any() and near_exact
        else None,
        shape=shape,
        drift=_drift(training, calibrated, tried, weights[:, 0]) if used.any() else None,
        usually_known=max(float(kriged.known.mean()), 1e-3) if kriged else 1.0,
    )
    return blend, held_out_scores(training, calibrated, blend, by_fold)


def _drift(training: Training, calibrated: Calibrated, tried: list[Tried], weights: Floats) -> Drift | None:
    """From what the final models leave at the stations, each by its own scale. Only dates say when a run is."""
    sample, rows = training.sample, training.sample.sensors.fixed
    if not (training.inputs.year and rows.any()):
        return None
    left = sample.error - weights @ [each.final for each in tried]
    level = calibrated.variance.levels[np.searchsorted(training.stations, sample.place[rows])]
    return fit_drift(
        sample.times[rows], (left - training.place_means(left)[sample.place])[rows] / np.exp(level / 2)
    )


def _distribution(training: Training, calibrated: Calibrated, keeps_zeros: bool, smear: bool) -> Distribution:
    distribution = Distribution(training.inputs.transform, calibrated.interval, keeps_zeros=keeps_zeros)
    rows, left, scale, *_ = calibrated.held_out
    sample = training.sample.take(rows)
    if not smear and distribution.transform.low != 0:
        return distribution
    # A station counts by its own mean, so that the totals hold at small ones too.
    means = training.place_means(np.abs(training.sample.observed))[sample.place]
    weight = 1 / (means + 0.05 * np.abs(sample.observed).mean() + 1e-300)
    return distribution.calibrated(sample.observed, sample.simulated + sample.error - left, scale, weight)


def _gains(training: Training, calibrated: Calibrated, distribution: Distribution) -> Floats | None:
    """One rule for dry values serves stations of any wetness, so each needs a factor that restores its total."""
    if not (distribution.dry_below and np.isinf(distribution.transform.high) and training.seen.any()):
        return None
    rows, left, scale, *_ = (each[: training.seen.sum()] for each in calibrated.held_out)
    sample, stretch = training.sample.take(rows), training.clusters(unseen=False)[rows]
    mean = distribution.mean(sample.simulated + sample.error - left, scale)
    return log_gains(sample.observed, mean, sample.place, stretch, len(training.places))[training.stations]


def _readings(training: Training, rows: Bools, values: Floats) -> Readings:
    sample = training.sample
    return Readings.of(training.inputs, training.places, sample.times[rows], sample.place[rows], values[rows])


def _fit_analysis(training: Training, left: Floats, known: Bools) -> Analysis:
    known = known if known.any() else ~known
    together = known & training.whole if (known & training.whole).any() else known
    readings = (_readings(training, rows, left[:, None]) for rows in (together, known))
    analysis = fit_analysis(training.inputs, training.space, *readings)
    # Whatever screening let into the fit is a reading to believe.
    return replace(analysis, gate=max(analysis.gate, 1.5 * np.abs(left).max()))


def _tried_between(
    training: Training, analysis: Analysis, corrections: Floats
) -> tuple[Analysis, _Kriged | None]:
    """Krige each fold's withheld sensors from the others, to learn how far to trust that, and the contrasts."""
    sample, folds, found = training.sample, training.folds, []
    moments = len(np.unique(sample.sensors.moment[training.whole]))
    chunk, anomaly = training.chunks(sample.times), training.inputs.target.scale * training.rows.anomaly
    for fold, correction in enumerate(corrections):
        usable = training.whole & (
            (chunk + fold) % (1 + moments // by_effort(training.effort, *_ANALYSIS_TIMES)) == 0
        )
        usable &= (folds.block != fold) | ~sample.sensors.fixed
        given, asked = usable & (folds.group != fold), np.flatnonzero(usable & (folds.group == fold))
        if given.any() and len(asked):
            asked, left = asked[np.argsort(sample.times[asked], kind="stable")], sample.error - correction
            centred = left - training.place_means(left, folds.trains(fold))[sample.place]
            places, place = np.unique(sample.place[asked], return_inverse=True)
            readings = _readings(training, given, np.c_[centred, centred, anomaly, correction])
            increments = Increments(analysis, readings, training.places.take(places))
            _, added = increments.at(increments.filter.start, sample.times[asked], place)
            contrasts = added.contrasts(np.array([anomaly[asked], correction[asked]]))
            found.append([asked, left[asked], added.known, added.between, added.shift, *contrasts])
    if not found:
        return analysis, None
    index, error, known, between, *terms = np.hstack(found)
    rows, design = index.astype(int), np.stack(terms, axis=1)
    shares = _shares(design, error, training.weights[rows], training.clusters(unseen=False)[rows])
    trust = float(shares[0])
    kriged = _Kriged(rows, error - design @ shares, known * trust * (2 - trust), between, design @ shares)
    return replace(analysis, trust=trust, contrasts=shares[1:] if shares[1:].any() else None), kriged


def _shares(design: Floats, error: Floats, weights: Floats, cluster: Ints) -> Floats:
    """Least squares between 0 and 1. The later columns count only if they clearly add to the first."""
    from scipy.optimize import lsq_linear

    root = np.sqrt(weights) / (np.linalg.norm(error) or 1)
    design, error = design * root[:, None], error * root
    plain = np.r_[np.clip(1.1 * (error @ design[:, 0]) / (design[:, 0] @ design[:, 0] + 1e-300), 0, 1), 0, 0]
    full = lsq_linear(np.vstack([design, 0.03 * np.eye(3)]), np.r_[error, 0.03 * plain], (0, 1), "bvls").x
    return full if significance(error - design @ plain, design @ (full - plain), cluster) > 1 else plain
