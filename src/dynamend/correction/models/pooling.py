"""Partial pooling: a model shared by all sites, plus what each station does differently."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats, Ints
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import Rows, near_labels
from dynamend.correction.spatial.coefficients import StationCoefficients, fit_coefficients
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.training import Fitted, Training
from dynamend.numerics.ridge import Sums, Whitening
from dynamend.store.schema import storable
from dynamend.validation.splits import EACH_FIT, FOLDS

_STATION_SLOPES = 8
_TUNING_STATIONS = 16
_KERNEL_STATIONS = 70


class PooledFunction(Protocol):
    """A model of the error from a row's own inputs. `positions` are its place's spatial coordinates."""

    def __call__(self, rows: Rows, positions: Floats) -> Floats: ...


@storable("pooled model")
class PooledModel:
    """`shared`, plus each station's own bias and slopes on some `columns`, held between `low` and `high`.

    `statics` (2, static) bound the static predictors, which lead `Rows.near`, to about what the sensors had.
    """

    reads: ClassVar[tuple[str, ...]] = ("near",)
    shared: PooledFunction
    columns: Ints
    coefficients: StationCoefficients | None
    low: float
    high: float
    statics: Floats

    def patterns(self, inputs: Inputs, places: Places) -> tuple[Floats, Floats | None]:
        return places.positions, np.asfortranarray(
            self.coefficients.at(places)
        ) if self.coefficients else None

    def series(self, inputs: Inputs, frames: Frames) -> None:
        return None

    def predict(self, patterns: Any, series: None, rows: Rows) -> Floats:
        positions, coefficients = patterns
        statics = rows.near[..., : self.statics.shape[1]]
        if ((statics < self.statics[0]) | (statics > self.statics[1])).any():
            rows = replace(rows, near=np.copy(rows.near))
            rows.near[..., : self.statics.shape[1]] = statics.clip(*self.statics)
        return self.with_own(self.shared(rows, rows.of_places(positions)), coefficients, rows)

    def with_own(self, shared: Floats, coefficients: Floats | None, rows: Rows) -> Floats:
        error = shared.astype(float)
        if coefficients is not None:
            bias, *slopes = np.moveaxis(rows.of_places(coefficients), -1, 0)
            error += bias
            for column, slope in zip(self.columns, slopes, strict=True):
                error += rows.near[..., column] * slope
        return error.clip(self.low, self.high, out=error)


def positions_of(training: Training) -> Floats:
    """The spatial coordinates of each sampled row."""
    return training.places.positions[training.sample.place]


def with_positions(rows: Rows, positions: Floats) -> Floats:
    """(row, the local predictors and then position), in float32."""
    shape = rows.near.shape[:-1]
    parts = [rows.near, np.broadcast_to(2 * positions, (*shape, positions.shape[-1]))]
    return np.concatenate(parts, axis=-1, dtype=np.float32).reshape(int(np.prod(shape)), -1)


def own_bias(training: Training, trains: Bools) -> Floats:
    """For each row, how much its station's mean error really differs from the others'.

    The station's own terms put that back. Left in, it would teach a flexible model to tell stations apart.
    """
    sample, count = training.sample, len(training.places)
    rows = trains & sample.sensors.fixed & (training.folds.block >= 0)
    cell = sample.place[rows] * FOLDS + training.folds.block[rows]
    counts, sums = (
        np.bincount(cell, w, count * FOLDS).reshape(count, FOLDS) for w in (None, sample.error[rows])
    )
    known = (counts > 0).sum(axis=1) > 1
    if known.sum() < 2:
        return np.zeros(len(rows))
    means = np.ma.masked_array(sums / counts.clip(1), counts == 0)[known]
    means -= means.mean(axis=0)
    bias, chance = np.zeros(count), (means.var(axis=1, ddof=1) / means.count(axis=1)).mean()
    bias[known] = means.mean(axis=1)
    return bias[sample.place] * max(1 - 2 * chance / (bias[known].var() + 1e-300), 0)


def with_stations(
    training: Training,
    models: Sequence[PooledFunction],
    shared: Floats,
    note: str,
    kind: type[PooledModel] = PooledModel,
) -> Fitted:
    """`models` has one for each fold, then the one from all rows. `shared` (model, row) are their estimates."""
    sample, labels = training.sample, near_labels(training.inputs)
    values = [column for column, label in enumerate(labels) if "value" in label][:_STATION_SLOPES]
    columns = np.array(values + [column for column, label in enumerate(labels) if "phase" in label], int)
    spreads = _station_terms(
        training, (sample.error - shared).T, columns, [labels[column] for column in columns]
    )
    low, high = training.every.error.min(), training.every.error.max()
    margin = 0.25 * (high - low)
    seen = training.rows.near[:, : labels.count(["static"])]
    statics = np.array([seen.min(axis=0), seen.max(axis=0)]) + np.outer([-0.25, 0.25], np.ptp(seen, axis=0))
    pooled = [
        kind(model, columns, spread, low - margin, high + margin, statics)
        for model, spread in zip(models, spreads, strict=True)
    ]
    estimates = [
        model.with_own(each, model.patterns(training.inputs, training.places)[1], training.rows)
        for model, each in zip(pooled, shared, strict=True)
    ]
    return Fitted(pooled[-1], [*pooled[:-1]], note, np.array(estimates))


def _station_terms(
    training: Training, residuals: Floats, columns: Ints, labels: list[list[str]]
) -> list[StationCoefficients] | list[None]:
    sample, folds = training.sample, training.folds
    fixed = sample.sensors.fixed
    if not fixed.any() or not folds.by_time:
        return [None] * (FOLDS + 1)
    # What all stations share at one time says nothing of any one of them.
    root = np.sqrt(training.weights[fixed, None])
    residuals = root * residuals[fixed]
    residuals = Whitening.of(residuals[:, -1:], sample.times[fixed])(residuals)
    design = np.c_[np.ones(fixed.sum()), training.rows.near[fixed][:, columns]]
    places, station = np.unique(sample.place[fixed], return_inverse=True)
    cell = station * (FOLDS + 1) + folds.block[fixed] % (FOLDS + 1)
    add = sparse.csr_array(
        (np.ones(len(cell)), (cell, np.arange(len(cell)))), (len(places) * (FOLDS + 1), len(cell))
    )

    def summed(first: Floats, second: Floats) -> Floats:
        products = np.stack([add @ (second * column[:, None]) for column in first.T], axis=1)
        return products.reshape(len(places), FOLDS + 1, first.shape[1], second.shape[1])

    gram, cross, squares = summed(design, design), summed(design, residuals), summed(*[residuals[:, -1:]] * 2)
    some = range(0, len(places), 1 + len(places) // _TUNING_STATIONS)
    problems = [Sums(gram[s], cross[s, ..., -1:], squares[s, :, 0, 0]) for s in some]
    penalties = training.tune(problems, [["bias"], *labels])
    group = np.zeros(len(places), int)
    group[station] = folds.group[fixed]
    fits = []
    for number, fold in enumerate(EACH_FIT):
        used = np.arange(FOLDS + 1) != fold
        ridges = (penalties.for_fold(fold) + 1e-9 * gram.max())[:, None, None] * np.eye(design.shape[1])
        solved = np.linalg.solve(
            gram[:, used].sum(axis=1) + ridges, cross[..., [number]][:, used].sum(axis=1)
        )
        fits.append(solved.mean(axis=0)[..., 0] / np.sqrt(training.place_weights[places, None]))
    stations = training.places.take(places)
    unseen, products = [group == k for k in EACH_FIT], design.T @ design / len(design)
    return fit_coefficients(training.space, stations, fits, unseen, products, _KERNEL_STATIONS)
