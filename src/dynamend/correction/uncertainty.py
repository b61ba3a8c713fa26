"""How wrong a corrected value may be."""

from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.correction.inputs import Frames, Inputs
from dynamend.correction.probe import Rows
from dynamend.storable import storable


@dataclass(frozen=True)
class Situation:
    """What decides each row's variance.

    `size` and `shared` describe the weather, and `level` is the stations' own factor. `remoteness` is 0 at
    a station and about 1 one spacing away. `known` is the share of the variance that recent readings explain,
    and `doubt` comes from the jury.
    `between` is 0 at a reading's own place and 1 away from it.
    """

    size: Floats
    shared: Floats
    level: Floats | float = 1.0
    remoteness: Floats | float = 0.0
    fade: Floats | float = 1.0
    lead: Floats | float = 0.0
    doubt: Floats | float = 0.0
    beyond: Floats | float = 0.0
    correction: Floats | float = 0.0
    known: Floats | float = 0.0
    between: Floats | float = 1.0

    @property
    def features(self) -> Floats:
        return np.c_[self.size, np.abs(self.size), self.shared]

    def take(self, rows: Ints | Bools) -> Situation:
        return Situation(**{name: x[rows] if np.ndim(x) else x for name, x in vars(self).items()})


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
        usual, signed, unsigned = map(float, self.weights[:3])
        near = np.exp(signed * at.size + unsigned * np.abs(at.size)) * np.exp(
            usual + at.shared @ self.weights[3:]
        )
        variance = near * (at.level * (1 + self.remote * at.remoteness))
        if np.any(at.doubt):
            variance += at.doubt * at.level
        if self.drift > 1:
            variance *= self.drift ** (2 * np.clip(at.lead / self.drift_lead, 0, 1))
        near *= 2 * self.drift**2 * at.level * (1 + self.remote * np.minimum(at.remoteness, 1))
        np.minimum(variance, near.clip(self.raw * self.drift**2, np.inf, out=near), out=variance)
        variance += self.uncorrected
        if np.any(at.fade < 1):
            variance += (1 - np.square(at.fade)) * (self.raw - variance).clip(0, np.inf)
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


def weather(inputs: Inputs, restless: Floats, rows: Rows) -> Situation:
    """Its `size` is the anomaly's arcsinh, spelled out in float32 since those functions are vectorised."""
    anomaly = rows.anomaly.astype(np.float32)
    size = np.copysign(np.log(np.abs(anomaly) + np.sqrt(anomaly * anomaly + 1)), anomaly)
    return Situation(size, np.concatenate([rows.of_frames(restless), inputs.phases(rows.times)], axis=-1))
