"""How much the folds' models disagree, which is what grows when a near-exact fit is carried into the future."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.correction.inputs import Frames, Inputs
from dynamend.correction.probe import Rows
from dynamend.correction.training import Member, Training
from dynamend.numerics.memory import Memory
from dynamend.storable import storable

_STATIONS = 16
_JACKKNIFE = 2.5  # the folds share most of their rows, so they scatter less than independent fits would


@storable
class Jury:
    """The `members` of each fold, with their `patterns` at a few stations, and their `usual` disagreement."""

    members: list[Member]
    patterns: list[object]
    stations: int
    weight: float
    usual: float = 0.0

    def doubt(self, inputs: Inputs, frames: Frames) -> Floats:
        """(time,): the variance to add, for disagreement beyond the usual."""
        count, shape = len(frames.times), (len(frames.times), self.stations)
        frame, place, none = np.arange(count)[:, None], np.arange(self.stations)[None], np.zeros(shape)
        rows = Rows(
            frames.times[:, None], frame, 0.0 * frame, place, none, none, none[..., None], none[..., None]
        )
        series = self.members[0].series(inputs, frames.part("juror 0"))
        votes = [
            member.predict(patterns, series, rows)
            for member, patterns in zip(self.members, self.patterns, strict=True)
        ]
        scatter = _JACKKNIFE * self.weight**2 * np.var(votes, axis=0).mean(axis=1, keepdims=True)
        span = np.array([inputs.target.persistence])
        return (
            frames.memory.smooth("doubt", frames.times, scatter, span, span[0])[:, 0, 0] - self.usual
        ).clip(0)


def fit_jury(training: Training, members: list[Member], weight: float) -> Jury | None:
    """For members that need only the drivers. The jurors are heard at stations that all of them knew."""
    known = np.setdiff1d(training.stations, training.sample.place[training.folds.group >= 0])
    if members[0].reads or not len(training.stations):
        return None
    if len(known) < 3:  # then each juror's ignorance of its own withheld stations is part of the usual
        known = training.stations
    places = training.places.take(known[:: 1 + len(known) // _STATIONS])
    jury = Jury(
        members, [member.patterns(training.inputs, places) for member in members], len(places), weight
    )
    doubt = jury.doubt(training.inputs, replace(training.frames, memory=Memory()))
    return replace(jury, usual=float(np.quantile(doubt[training.frames.times >= training.inputs.start], 0.7)))
