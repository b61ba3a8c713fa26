"""How wrong a corrected value may be."""

from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Floats
from dynamend.correction.inputs import Frames, Inputs
from dynamend.correction.probe import Rows
from dynamend.storable import storable


@dataclass(frozen=True)
class Situation:
    """What decides each row's variance.

    `features` describe the weather, and `level` the log-variance of the stations around. `remoteness` is 0 at
    a station and about 1 one spacing away. `known` is the share of the variance that recent readings explain,
    and `doubt` comes from the jury.
    `between` is 0 at a reading's own place and 1 away from it.
    """

    features: Floats
    level: Floats | float = 0.0
    remoteness: Floats | float = 0.0
    fade: Floats | float = 1.0
    lead: Floats | float = 0.0
    doubt: Floats | float = 0.0
    beyond: Floats | float = 0.0
    correction: Floats | float = 0.0
    known: Floats | float = 0.0
    between: Floats | float = 1.0


@storable
class Uncertainty:
    """Calibrated on held-out errors; `interval` is their central 90%, in standard deviations.

    Variance at a station is exp(`weights` · features + its `levels`), and is `remote` times more a spacing away.
    `kriged` scales what kriging claims to leave. After the observed period the standard deviation grows, to
    `drift` times at `drift_lead`. Where nothing is known, the variance is the simulation's `raw` one.
    """

    weights: Floats
    levels: Floats
    interval: tuple[float, float]
    raw: float
    remote: float = 0.0
    kriged: float = 1.0
    drift: float = 1.0
    drift_lead: float = 1.0
    uncorrected: float = 0.0

    def variance(self, at: Situation) -> Floats:
        near = np.exp(self.weights[0] + at.features @ self.weights[1:] + at.level)
        usual = near * (1 + self.remote * np.minimum(at.remoteness, 1))
        variance = near * (1 + self.remote * at.remoteness) + at.doubt
        if self.drift > 1:
            variance *= self.drift ** (2 * np.clip(at.lead / self.drift_lead, 0, 1))
        variance = np.minimum(variance, np.maximum(2 * usual, self.raw) * self.drift**2)
        variance += self.uncorrected
        variance += (1 - np.square(at.fade)) * (self.raw - variance).clip(0)
        if np.any(at.beyond):
            variance += np.square(at.beyond) * (variance + np.maximum(np.square(at.correction), self.raw))
        if np.any(at.known):
            variance *= np.minimum((1 - at.known) * (1 + (self.kriged - 1) * at.known * at.between), 1)
        return variance


def restlessness(inputs: Inputs, frames: Frames) -> Floats:
    """(time, 1): how much the corrected variable's modes have been changing, about 0 when it is usual."""
    modes, spans = frames.drivers[:, : inputs.ranks[0]], inputs.target.persistence * np.array([1.0, 8.0])
    recent = frames.memory.smooth("recent modes", frames.times, modes, spans[:1], spans[0])[:, 0]
    squares = ((modes - recent) ** 2).sum(axis=1, keepdims=True) - 0.5
    return np.log(
        frames.memory.smooth("restlessness", frames.times, squares, spans[1:], spans[0])[:, 0].clip(-0.5)
        + 0.6
    )


def weather(inputs: Inputs, restless: Floats, rows: Rows) -> Floats:
    """The features of `Situation`."""
    size = np.arcsinh(rows.anomaly)[..., None]
    shared = np.concatenate([rows.of_frames(restless), inputs.phases(rows.times)], axis=-1)
    shared = np.broadcast_to(shared, (*size.shape[:-1], shared.shape[-1]))
    return np.concatenate([size, np.abs(size), shared], axis=-1)
