"""The variance of a corrected value's error, on the transformed scale."""

from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import Rows
from dynamend.store.schema import storable

_LARGEST_ANOMALY = 8.0


@dataclass(frozen=True)
class Situation:
    """What decides each row's variance.

    `simulated` and `corrected` are the sizes of those anomalies, and `shared` describes the time. `level` is the
    stations' own factor, and `remoteness` is 0 at a station and about 1 one spacing away. `lead` is the time since
    the fitted record, and `age` that since a start without memory. `known` is the share of the variance that recent
    readings explain, and `between` is 0 at a reading's own place and 1 away from it.
    """

    simulated: Floats
    corrected: Floats
    shared: Floats
    level: Floats | float = 1.0
    remoteness: Floats | float = 0.0
    taper: Floats | float = 1.0
    lead: Floats | float = 0.0
    age: Floats | float = np.inf
    jackknife: Floats | float = 0.0
    beyond: Floats | float = 0.0
    correction: Floats | float = 0.0
    known: Floats | float = 0.0
    between: Floats | float = 1.0

    @classmethod
    def of(cls, inputs: Inputs, restless: Floats, rows: Rows, change: Floats) -> Situation:
        """`change` is all that is added to the simulation."""
        corrected = (rows.anomaly + change / inputs.target.scale).clip(-_LARGEST_ANOMALY, _LARGEST_ANOMALY)
        shared = np.concatenate([rows.of_frames(restless), inputs.phases(rows.times)], axis=-1)
        return cls(_arcsinh(rows.anomaly), _arcsinh(corrected), shared)

    @property
    def sizes(self) -> tuple[Floats, ...]:
        return self.simulated, np.abs(self.simulated), self.corrected, np.abs(self.corrected)

    @property
    def features(self) -> Floats:
        return np.column_stack([*self.sizes, self.shared])

    def take(self, rows: Ints | Bools) -> Situation:
        return Situation(**{name: x[rows] if np.ndim(x) else x for name, x in vars(self).items()})


@storable("variance model")
class VarianceModel:
    """The variance: exp(`weights` · (1, features) + `levels`) at a station, and `remote` times more a spacing away.

    After the fitted record the standard deviation grows, to `drift` times at `drift_lead`. `kriged` scales what
    kriging claims to leave. What held-out errors cannot show is added: a `floor`, the `raw` variance where the
    correction is tapered or its inputs are new, and the variance of a `cold` start, as (age, variance).
    """

    weights: Floats
    levels: Floats
    raw: float
    remote: float = 0.0
    kriged: float = 1.0
    drift: float = 1.0
    drift_lead: float = 1.0
    floor: float = 0.0
    cold: Floats | None = None

    def __call__(self, at: Situation) -> tuple[Floats, Floats]:
        """The whole variance, and the part of it that held-out errors showed."""
        logs = sum(weight * size for weight, size in zip(self.weights[1:5].tolist(), at.sizes, strict=True))
        station = np.exp(logs) * np.exp(self.weights[0] + at.shared @ self.weights[5:]) * at.level
        usual = station * (1 + self.remote * np.minimum(at.remoteness, 1))
        variance = station * (1 + self.remote * at.remoteness) + at.jackknife * at.level
        if self.drift > 1:
            variance *= self.drift ** (2 * np.clip(at.lead / self.drift_lead, 0, 1))
        variance = np.minimum(variance, self.drift**2 * np.maximum(2 * usual, self.raw)) + self.floor
        if self.cold is not None:
            variance += np.interp(at.age, *self.cold)
        if np.any(at.taper < 1):
            variance += (1 - np.square(at.taper)) * (self.raw - variance).clip(0, np.inf)
            usual *= np.square(at.taper)
        if np.any(at.beyond):
            variance += np.square(at.beyond) * (variance + np.maximum(np.square(at.correction), self.raw))
        if np.any(at.known):
            left = np.minimum((1 - at.known) * (1 + (self.kriged - 1) * at.known * at.between), 1)
            return variance * left, usual * left
        return variance, usual


def restlessness(inputs: Inputs, frames: Frames) -> Floats:
    """(time, 1): how much the corrected variable's modes have been changing, about 0 when it is usual."""
    modes, spans = frames.drivers[:, : inputs.ranks[0]], inputs.target.persistence * np.array([1.0, 8.0])
    recent = frames.memory.smooth("recent modes", frames.times, modes, spans[:1], spans[0])[:, 0]
    squares = ((modes - recent) ** 2).sum(axis=1, keepdims=True) - 0.5
    lately = frames.memory.smooth("restlessness", frames.times, squares, spans[1:], spans[0])[:, 0]
    return np.log(lately.clip(-0.5) + 0.6)


def _arcsinh(values: Floats) -> Floats:
    """Spelled out in float32, since those functions are vectorised."""
    single = values.astype(np.float32)
    return np.copysign(np.log(np.abs(single) + np.sqrt(single * single + 1)), single)
