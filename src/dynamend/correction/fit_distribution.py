"""Fitting the shape of a blend's errors to what its folds left, and scoring those errors by it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.transforms import Transform
from dynamend.correction.blend import Blend
from dynamend.correction.error_shape import ErrorShape, fit_error_shape
from dynamend.correction.fit_variance import Calibrated
from dynamend.correction.training import Training
from dynamend.predictive.copula import coordinates_of
from dynamend.predictive.distribution import Distribution
from dynamend.predictive.fit_copula import Scored
from dynamend.predictive.shape import Residuals


def fit_distribution(
    training: Training, calibrated: Calibrated, distribution: Distribution, local: bool
) -> tuple[Distribution, ErrorShape]:
    """The local predictors are offered only if `local`, since reading them slows a large run."""
    rows, left, scale, caution, *kriged = calibrated.held_out
    sample, transform = training.sample.take(rows), distribution.transform
    observed, scale = (
        transform(sample.observed) if transform.kind != "circular" else sample.simulated + sample.error,
        scale / caution + 1e-300,
    )
    errors = Residuals(
        observed,
        observed - left,
        scale,
        weight=training.weights[rows] ** 0.25 / np.sqrt(scale * scale.mean() + 1e-300),
        cluster=training.clusters(unseen=not training.folds.by_time)[rows],
        ends=_ends(transform, observed),
        interval=calibrated.interval,
        independent=calibrated.independent,
    )
    near = training.rows.near[rows] if local else np.empty((len(rows), 0))
    shape, tails = fit_error_shape(errors, sample.error - left, kriged, near)
    distribution = replace(distribution, tails=tails)
    if dry := float(np.mean(observed <= errors.ends[0])):
        bend, delivered = shape(errors.location, sample.error - left, kriged, near), scale * caution
        odds = distribution.predictive(
            transform.inverse(sample.simulated), errors.location, delivered, delivered, bend
        )
        distribution = replace(distribution, trace=odds.trace_for(dry))
    return distribution, shape


def _ends(transform: Transform, observed: Floats) -> tuple[float, float]:
    """The bounds on the transformed scale, where no reading has passed them."""
    low, high = transform(np.array([transform.low, transform.high])).tolist()
    return low if observed.min() >= low else -np.inf, high if observed.max() <= high else np.inf


def held_out_scores(
    training: Training, calibrated: Calibrated, blend: Blend, by_fold: Floats
) -> list[Scored | None]:
    """At known stations, at withheld ones, and at those with the others' readings. `by_fold` are the corrections."""
    rows, left, scale, caution, *kriged = calibrated.held_out
    coordinates, first = coordinates_of(training.places.sites), calibrated.first_kriged

    def scored(rows: Ints, left: Floats, scale: Floats, kriged: Sequence[Floats | float]) -> Scored | None:
        if not len(rows):
            return None
        assert blend.shape
        sample = training.sample.take(rows)
        location = sample.simulated + sample.error - left
        bend = blend.shape(location, sample.error - left, kriged, training.rows.near[rows])
        law = replace(blend.distribution, keeps_zeros=False)
        odds = law.predictive(law.transform.inverse(sample.simulated), location, scale, scale, bend)
        return Scored.of(sample.times, sample.place, coordinates, odds, sample.observed)

    group = training.folds.group
    withheld = np.flatnonzero((group >= 0) & training.seen.any())
    between = training.sample.error[withheld] - by_fold[group[withheld], withheld]
    usual = calibrated.variance(calibrated.situation.take(withheld))[1]
    return [
        scored(rows[:first], left[:first], (scale / caution)[:first], (0.0, 0.0)),
        scored(withheld, between, np.sqrt(usual), (0.0, 0.0)),
        scored(rows[first:], left[first:], (scale / caution)[first:], [each[first:] for each in kriged]),
    ]
