"""Jackknife variance of the folds' predictions, which grows when a near-exact fit is carried into the future."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import Rows
from dynamend.correction.training import ErrorModel, Training
from dynamend.numerics.memory import Memory
from dynamend.store.schema import storable

_STATIONS = 16
_INFLATION = 2.5  # the folds share most of their rows, so they scatter less than independent fits would


@storable("jackknife")
class Jackknife:
    """The `models` of each fold, with their `patterns` at a few stations, and their `usual` disagreement."""

    models: list[ErrorModel]
    patterns: list[object]
    stations: int
    factor: float
    usual: float = 0.0

    def variance(self, inputs: Inputs, frames: Frames) -> Floats:
        """(time,): the variance to add, for disagreement beyond the usual."""
        count, shape = len(frames.times), (len(frames.times), self.stations)
        frame, place, none = np.arange(count)[:, None], np.arange(self.stations)[None], np.zeros(shape)
        rows = Rows(
            frames.times[:, None], frame, 0.0 * frame, place, none, none, none[..., None], none[..., None]
        )
        series = self.models[0].series(inputs, frames.part("juror 0"))
        predictions = [
            model.predict(patterns, series, rows)
            for model, patterns in zip(self.models, self.patterns, strict=True)
        ]
        scatter = self.factor * np.var(predictions, axis=0).mean(axis=1, keepdims=True)
        span = np.array([inputs.target.persistence])
        return (
            frames.memory.smooth("doubt", frames.times, scatter, span, span[0])[:, 0, 0] - self.usual
        ).clip(0)


def fit_jackknife(training: Training, models: list[ErrorModel], weight: float) -> Jackknife | None:
    """For models that need only the drivers, at stations that every fold was fitted on."""
    known = np.setdiff1d(training.stations, training.sample.place[training.folds.group >= 0])
    if models[0].reads or not len(training.stations):
        return None
    if len(known) < 3:  # then each fold's ignorance of its own withheld stations is part of the usual
        known = training.stations
    places = training.places.take(known[:: 1 + len(known) // _STATIONS])
    jackknife = Jackknife(
        models,
        [model.patterns(training.inputs, places) for model in models],
        len(places),
        _INFLATION * weight**2,
    )
    variance = jackknife.variance(training.inputs, replace(training.frames, memory=Memory()))
    return replace(
        jackknife, usual=float(np.quantile(variance[training.frames.times >= training.inputs.start], 0.7))
    )
