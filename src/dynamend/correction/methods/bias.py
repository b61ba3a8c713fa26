"""Each station's mean error, kriged to other places: all that a very short record can tell."""

from typing import ClassVar

import numpy as np

from dynamend.arrays import Floats
from dynamend.correction.inputs import Frames, Inputs
from dynamend.correction.landscape import Places
from dynamend.correction.probe import Rows
from dynamend.correction.spread import Spread
from dynamend.correction.training import Fitted, Training
from dynamend.evaluation.splits import FOLDS
from dynamend.storable import storable


@storable
class BiasMember:
    reads: ClassVar[tuple[str, ...]] = ()
    spread: Spread

    def patterns(self, inputs: Inputs, places: Places) -> Floats:
        return self.spread.at(places)[:, 0]

    def series(self, inputs: Inputs, frames: Frames) -> None:
        return None

    def predict(self, patterns: Floats, series: None, rows: Rows) -> Floats:
        return np.broadcast_to(rows.of_places(patterns), rows.anomaly.shape)


def fit_bias(training: Training) -> Fitted | None:
    every, stations = training.every, training.stations
    if not len(stations):
        return None
    places, members = training.places.take(stations), []
    for fold in reversed(range(FOLDS + 1)):
        rows = training.every_fold.trains(fold) & every.sensors.fixed
        counts = np.bincount(every.place[rows], minlength=len(training.places))[stations]
        means = np.bincount(every.place[rows], every.error[rows], len(training.places))[
            stations
        ] / counts.clip(1)
        if fold == FOLDS:
            kernel = training.landscape.fit_kernel([(places.traits, means[:, None])])
        members.append(BiasMember(Spread(places, means[:, None], [kernel]).without(counts == 0)))
    return Fitted(members[0], [*members[:0:-1]], "the mean error at each station")
