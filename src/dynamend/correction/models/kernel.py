"""Kernel regression: the station regression plus a smooth non-linear function of its predictors and position."""

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.correction.features.local import Rows, near_labels
from dynamend.correction.models.pooling import positions_of, with_positions, with_stations
from dynamend.correction.models.regression import pooled_ridge
from dynamend.correction.training import Fitted, Training
from dynamend.effort import by_effort
from dynamend.numerics.kriging import Kernel
from dynamend.store.schema import storable

_LANDMARKS = (160, 60, 40)  # for all predictors together, for the few that matter most, and for position
_FEW = 3
_CACHED_ROWS = 400


@storable("landmarks")
class Bumps:
    """A Matérn kernel between some `columns` of a row's inputs and those of landmark rows."""

    columns: Ints
    kernel: Kernel
    landmarks: Floats

    def __call__(self, table: Floats, heights: Floats) -> Floats:
        """Their sums, weighted by `heights` (landmark, ...)."""
        points = table[:, self.columns] * self.kernel.scales.astype(np.float32)
        parts = np.array_split(points, 1 + len(points) // _CACHED_ROWS)
        return np.concatenate([self.kernel.between(part, self.landmarks) @ heights for part in parts])


@storable("kernel function")
class KernelError:
    intercept: float
    weights: Floats
    bumps: list[Bumps]
    heights: list[Floats]

    def __call__(self, rows: Rows, positions: Floats) -> Floats:
        table = with_positions(rows, positions)
        bent = sum(bumps(table, heights) for bumps, heights in zip(self.bumps, self.heights, strict=True))
        return self.intercept + rows.weighted(self.weights) + np.reshape(bent, rows.near.shape[:-1])


def fit_kernel_regression(training: Training) -> Fitted:
    rng, labels = np.random.default_rng(training.seed), near_labels(training.inputs)
    table, linear = with_positions(training.rows, positions_of(training)), len(labels)
    place = np.arange(linear, table.shape[1])
    plain = [column for column, label in enumerate(labels) if not {"memory", "slope"} & set(label)]
    choices = (np.r_[plain, place], _most_telling(table[:, :linear], training.sample.error, labels), place)
    features, bumps, whiteners = [training.rows.near], [], []
    for number, (columns, count) in enumerate(zip(choices, _LANDMARKS, strict=True)):
        if len(columns) or not number:
            count = int(count * by_effort(training.effort, 0.5, 1, 1))
            bumps.append(_bumps(table, columns.astype(int), count, 1.0 if number == 0 else 0.5, rng))
            values, vectors = np.linalg.eigh(
                bumps[-1].kernel.between(*[bumps[-1].landmarks.astype(float)] * 2)
            )
            strong = values > 1e-4 * values[-1] / len(values)
            whiteners.append(3 * vectors[:, strong] / np.sqrt(values[strong]))
            features.append(bumps[-1](table, whiteners[-1].astype(np.float32)))
            labels = labels + [[f"bumps {number}"]] * int(strong.sum())
    models, (intercepts, weights, estimates) = [], pooled_ridge(training, np.hstack(features), labels)
    for intercept, row in zip(intercepts.tolist(), weights, strict=True):
        straight, *bent = np.split(row, np.cumsum([part.shape[1] for part in features])[:-1])
        models.append(
            KernelError(intercept, straight, bumps, [w @ b for w, b in zip(whiteners, bent, strict=True)])
        )
    return with_stations(training, models, estimates, f"{sum(len(b.landmarks) for b in bumps)} landmarks")


def _bumps(table: Floats, columns: Ints, count: int, reach: float, rng: np.random.Generator) -> Bumps:
    """The kernel's range is `reach` times the usual distance between rows."""
    points = np.unique(table[rng.permutation(len(table))[: 4 * count]][:, columns], axis=0)
    points = rng.permutation(points)[:count]
    scale = 1 / (reach * np.sqrt(2 * points.var(axis=0).sum()) or 1.0)
    kernel = Kernel(1.5, np.full(len(columns), scale), common=0.0, local=1.0, nugget=0.0)
    return Bumps(columns, kernel, (points * scale).astype(np.float32))


def _most_telling(table: Floats, error: Floats, labels: list[list[str]]) -> Ints:
    """The predictors whose deciles, one predictor after another, explain most of the error."""
    candidates = [column for column, label in enumerate(labels) if "value" in label]
    deciles = {
        c: np.searchsorted(np.quantile(table[:, c], np.arange(1, 10) / 10), table[:, c]) for c in candidates
    }
    chosen: list[int] = []
    while deciles and len(chosen) < _FEW:
        fits = {c: (np.bincount(d, error) / np.maximum(np.bincount(d), 1))[d] for c, d in deciles.items()}
        chosen.append(max(fits, key=lambda column: fits[column].var()))
        error = error - fits[chosen[-1]]
        del deciles[chosen[-1]]
    return np.array(chosen, int)
