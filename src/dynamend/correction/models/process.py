"""Gaussian process regression on position and the predictors, for few observations.

Each predictor has a range of its own, under a prior that it hardly matters, so few are used until the data ask
for more. Three processes are averaged, which see the predictors as they are, by rank, and with their tails drawn in.
"""

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.correction.features.local import Rows, near_labels
from dynamend.correction.models.pooling import positions_of, with_positions, with_stations
from dynamend.correction.training import Fitted, Training
from dynamend.numerics.kriging import Kernel, fit_kernels
from dynamend.numerics.threads import in_threads
from dynamend.store.schema import storable
from dynamend.validation.splits import EACH_FIT

_KNOTS = 33
_TUNING_ROWS = 120
_MOST_PREDICTORS = 24


@storable("gaussian process")
class GaussianProcess:
    """The mean of kriging `values` with each of `kernels`, from the `known` rows of some `columns`.

    For each kernel, a column is first warped, linearly between its `knots` and that kernel's `heights`.
    """

    columns: Ints
    knots: Floats
    heights: Floats
    kernels: list[Kernel]
    known: Floats
    values: Floats

    def __call__(self, rows: Rows, positions: Floats) -> Floats:
        table = with_positions(rows, positions)[:, self.columns]
        found = [
            kernel.interpolate(
                _warped(self.known, self.knots, heights), _warped(table, self.knots, heights), self.values
            )
            for kernel, heights in zip(self.kernels, self.heights, strict=True)
        ]
        return np.mean(found, axis=0).reshape(rows.near.shape[:-1])


def fit_process(training: Training) -> Fitted | None:
    positions, labels, error = positions_of(training), near_labels(training.inputs), training.sample.error
    table = with_positions(training.rows, positions).astype(float)
    varies = np.ptp(table, axis=0) > 1e-5
    plain = [
        c for c, label in enumerate(labels) if varies[c] and not {"memory", "slope", "contrast"} & set(label)
    ]
    place = len(labels) + np.flatnonzero(varies[len(labels) :])
    columns = np.r_[plain[:_MOST_PREDICTORS], place].astype(int)
    if not len(columns):
        return None
    table, is_place = table[:, columns], columns >= len(labels)
    knots = np.quantile(table, np.linspace(0, 1, _KNOTS), axis=0).T
    heights = _warps(knots, is_place)
    order = np.random.default_rng(training.seed).permutation(len(table))

    def fit(fold: int | None) -> GaussianProcess:
        rows = order[training.folds.trains(fold)[order]]
        tuning = rows[:_TUNING_ROWS]
        kernels = [
            fit_kernels(
                [(_warped(table[tuning], knots, each), error[tuning, None])],
                np.arange(len(columns)),
                np.where(is_place, -1.5, -2.5),
                np.ones(len(columns)),
            )[0]
            for each in heights
        ]
        return GaussianProcess(columns, knots, heights, kernels, table[rows], error[rows, None])

    models = in_threads(fit, EACH_FIT)
    shared = np.array([model(training.rows, positions) for model in models])
    return with_stations(training, models, shared, f"{len(columns)} inputs, each with its own range")


def _warps(knots: Floats, is_place: np.ndarray) -> Floats:
    """(warp, column, knot), of unit spread. Position is never warped."""
    quartiles = np.quantile(knots, [0.25, 0.5, 0.75], axis=1)[..., None]
    width = np.maximum(quartiles[2] - quartiles[0], 1e-3 * np.ptp(knots, axis=1, keepdims=True))
    ranks = (knots[:, :, None] > knots[:, None]).sum(axis=2) + (knots[:, :, None] >= knots[:, None]).sum(
        axis=2
    )
    heights = np.where(is_place[:, None], knots, [knots, ranks, np.arcsinh((knots - quartiles[1]) / width)])
    return (heights - heights.mean(axis=2, keepdims=True)) / heights.std(axis=2, keepdims=True)


def _warped(table: Floats, knots: Floats, heights: Floats) -> Floats:
    return np.stack([np.interp(*each) for each in zip(table.T, knots, heights, strict=True)], axis=1)
