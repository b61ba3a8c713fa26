"""Each station's mean error, kriged to other places: all that a very short record can tell."""

from typing import ClassVar

import numpy as np

from dynamend.arrays import Floats
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import Rows
from dynamend.correction.spatial.coefficients import StationCoefficients, fit_coefficients
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.training import Fitted, Training
from dynamend.store.schema import storable
from dynamend.validation.splits import EACH_FIT


@storable("bias model")
class BiasModel:
    reads: ClassVar[tuple[str, ...]] = ()
    coefficients: StationCoefficients

    def patterns(self, inputs: Inputs, places: Places) -> Floats:
        return self.coefficients.at(places)[:, 0]

    def series(self, inputs: Inputs, frames: Frames) -> None:
        return None

    def predict(self, patterns: Floats, series: None, rows: Rows) -> Floats:
        return np.broadcast_to(rows.of_places(patterns), rows.anomaly.shape)


def fit_bias(training: Training) -> Fitted:
    every, stations = training.every, training.stations
    means, unseen = [], []
    for fold in EACH_FIT:
        rows = training.every_fold.trains(fold) & every.sensors.fixed
        counts = np.bincount(every.place[rows], minlength=len(training.places))[stations]
        totals = np.bincount(every.place[rows], every.error[rows], len(training.places))[stations]
        means.append((totals / counts.clip(1))[:, None])
        unseen.append(counts == 0)
    spread = fit_coefficients(
        training.space,
        training.places.take(stations),
        means,
        unseen,
        np.ones((1, 1)),
        afresh=not training.every_fold.by_time,
    )
    *folds, final = map(BiasModel, spread)
    return Fitted(final, [*folds], "the mean error at each station")
