"""Station regression: ridge on local predictors, season and static predictors, pooled over all sites."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.correction.features.local import Rows, near_labels
from dynamend.correction.models.pooling import with_stations
from dynamend.correction.training import Fitted, Training
from dynamend.numerics.ridge import Sums, Whitening
from dynamend.store.schema import storable
from dynamend.validation.splits import EACH_FIT, FOLDS


@storable("linear function")
class LinearError:
    intercept: float
    weights: Floats

    def __call__(self, rows: Rows, positions: Floats) -> Floats:
        return self.intercept + rows.weighted(self.weights)


def fit_regression(training: Training) -> Fitted:
    labels = near_labels(training.inputs)
    intercepts, weights, estimates = pooled_ridge(training, training.rows.near, labels)
    models = list(map(LinearError, intercepts.tolist(), weights, strict=True))
    return with_stations(training, models, estimates, f"{len(labels)} local predictors")


def pooled_ridge(
    training: Training, features: Floats, labels: list[list[str]]
) -> tuple[Floats, Floats, Floats]:
    """The intercept, weights and estimates of each fold, then of all rows.

    Rows of one time, one sensor or one stretch of days share noise. Whitening it away (generalised least
    squares) keeps 25 stations on one day from counting as 25 independent cases.
    """
    sample, folds = training.sample, training.folds
    shares = training.weights / training.weights.sum()
    centre, mean = shares @ features, shares @ sample.error
    table = np.empty((len(features), len(labels) + 1))
    np.subtract(features, centre, out=table[:, :-1])
    table[:, -1] = sample.error - mean
    table *= np.sqrt(training.weights[:, None])
    quick = Sums.of(table[:, :-1], table[:, -1:], np.full(len(table), -1), 0)
    residuals = table[:, -1:] - table[:, :-1] @ quick.solve(np.full((1, len(labels)), 1e-3 * len(table)))
    for group, most in (
        (sample.times, 0.93),
        (sample.sensors.sensor, 0.93),
        (training.chunks(sample.times), 0.6),
    ):
        whiten = Whitening.of(residuals, group, most)
        whiten.in_place(residuals)
        whiten.in_place(table)
    cells = (folds.block % (FOLDS + 1)) * (FOLDS + 1) + folds.group % (FOLDS + 1)
    both = Sums.of(table[:, :-1], table[:, -1:], cells, (FOLDS + 1) ** 2)
    parts = [
        part[:-1].reshape(FOLDS + 1, FOLDS + 1, *part.shape[1:])
        for part in (both.gram, both.cross, both.squares)
    ]
    tuning = Sums(*(part.sum(axis=1 if folds.by_time else 0) for part in parts))
    penalties = training.tune([tuning], labels)
    weights = np.empty((len(EACH_FIT), len(labels)))
    for row, fold in zip(weights, EACH_FIT, strict=True):
        kept = np.arange(FOLDS + 1) != fold
        row[:] = Sums(*(part[kept][:, kept].sum(axis=1) for part in parts)).solve(penalties.for_fold(fold))[
            :, 0
        ]
    estimates = np.hstack([weights @ part.T for part in np.array_split(features, 1 + len(features) // 1000)])
    trains = np.array([folds.trains(fold) for fold in EACH_FIT])
    intercepts = ((sample.error - estimates) * trains) @ shares / (trains @ shares + 1e-300)
    return intercepts, weights, estimates + intercepts[:, None]
