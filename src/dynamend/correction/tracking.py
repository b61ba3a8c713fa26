"""Following what the correction leaves at the sensors through time, by Kalman filters."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.frames import spans
from dynamend.correction.analysis import Analysis, Readings
from dynamend.numerics.kriging import ALL_AT_ONCE, Kernel

_KEPT_KRIGINGS = 64


@dataclass
class Progress:
    """After `updates` updates, the last at `time`: the `state` (part, row, anchor), and each anchor's last reading
    if that was `doubted`. The rows are each column's mean, then the covariance with each part that is known."""

    updates: int
    time: float
    state: Floats
    doubted: Floats


class Tracker:
    """A Kalman filter at each anchor. One with no reading is told the others' surprises, kriged.

    It runs forward through the readings, or backward, and can be asked for times in that order.
    """

    def __init__(self, analysis: Analysis, readings: Readings, backward: bool = False) -> None:
        self.analysis, self.readings, self.sign = analysis, readings, -1 if backward else 1
        count, self.columns = len(readings.anchors), readings.values.shape[1]
        self.progress = Progress(0, -np.inf, np.zeros((3, self.columns + 3, count)), np.full(count, np.inf))
        self.due = np.append(self.sign * readings.times[:: self.sign], np.inf)
        self.rates = (1 / analysis.spans[:, None] + np.r_[np.zeros(self.columns), 1 / analysis.spans])[
            ..., None
        ]
        self.prior = np.r_[np.zeros(self.columns), analysis.shares][:, None]
        self.krigings: dict[bytes, tuple[sparse.csr_array | Floats, Floats]] = {}

    def states(self, times: Floats) -> tuple[Floats, Floats]:
        """The residuals (time, anchor, column), and the share of their variance that is known (time, anchor).

        The first column is without the sensor's noise. Backward, a reading at the very time is not used.
        """
        analysis, progress = self.analysis, self.progress
        means = np.empty((len(times), len(self.readings.anchors), self.columns))
        known, slack = np.empty(means.shape[:2]), 1e-3 * analysis.spans[0] * self.sign
        ahead = self.sign * (self.readings.issued or np.asarray)(times) + slack
        for rows in (slice(*span) for span in spans(len(times), 16 * progress.state.size)):
            last, states = zip(*map(self._up_to, ahead[rows]), strict=True)
            kept = np.exp(-(self.sign * times[rows] - last).clip(0)[:, None] / analysis.spans)
            faded = np.einsum("tk,tkra->tra", kept, state := np.array(states))
            faded[:, 0] -= analysis.noise / analysis.shares[0] * kept[:, :1] * state[:, 0, 0]
            means[rows] = faded[:, : self.columns].mT
            known[rows] = np.einsum("tk,tka->ta", kept, faded[:, self.columns :])
        return self.readings.amended(times, means) if self.readings.amended else means, known.clip(0, 1)

    def _up_to(self, time: float) -> tuple[float, Floats]:
        while self.due[self.progress.updates] <= time:
            self._update()
        return self.progress.time, self.progress.state

    def _update(self) -> None:
        progress, columns = self.progress, self.columns
        time, update = (
            self.due[progress.updates],
            range(len(self.readings.times))[:: self.sign][progress.updates],
        )
        progress.state = state = progress.state * np.exp((progress.time - time) * self.rates)
        progress.updates, progress.time = progress.updates + 1, time
        anchors, values = self.readings.at(update)
        gaps = self.prior - (state[0] + state[1] + state[2])
        surprise, unknown = values + gaps[:columns].T.take(anchors, axis=0), gaps[columns:]
        if np.abs(surprise[:, 0]).max() > self.analysis.gate:
            believed = self._believed(anchors, values[:, 0], surprise[:, 0])
            anchors, surprise = anchors[believed], surprise[believed]
        if not len(anchors):
            return
        gain = unknown / (unknown[0] + unknown[1] + unknown[2] + 1e-12)
        if len(anchors) < state.shape[-1]:
            weights, told = self._kriging(anchors)
            surprise = weights @ surprise
            unknown *= told
        gaps[:columns] = surprise.T
        state += gain[:, None] * gaps

    def _believed(self, anchors: Ints, values: Floats, surprise: Floats) -> Bools:
        """A wild reading counts if most others are as wild, or if it repeats that sensor's last wild one."""
        shared = np.median(surprise) if len(surprise) > 2 else 0.0
        wild = np.minimum(np.abs(surprise), np.abs(surprise - shared)) > self.analysis.gate
        repeats = np.abs(values - self.progress.doubted[anchors]) < self.analysis.gate
        self.progress.doubted[anchors] = np.where(wild, values, np.inf)
        return ~wild | repeats

    def _kriging(self, present: Ints) -> tuple[sparse.csr_array | Floats, Floats]:
        """(anchor, present) weights, and the share of each anchor's variance that they explain."""
        if not (found := self.krigings.get(present.tobytes())):
            traits = self.readings.anchors.traits
            own = np.full(len(traits), -1)
            own[present] = np.arange(len(present))
            weights, told = spreading(self.analysis.kernel, traits[present], traits, own)
            if len(self.krigings) >= _KEPT_KRIGINGS:
                self.krigings.clear()
            found = weights.toarray() if len(traits) <= ALL_AT_ONCE else weights, told
            self.krigings[present.tobytes()] = found
        return found


def spreading(kernel: Kernel, known: Floats, wanted: Floats, own: Ints) -> tuple[sparse.csr_array, Floats]:
    """Kriging weights and the share of variance explained. A point that is its `own` known one keeps that value."""
    others, same = np.flatnonzero(own < 0), np.flatnonzero(own >= 0)
    kriged, explained = kernel.weights(known, wanted[others])
    copied = sparse.csr_array(
        (np.ones(len(same)), own[same], np.arange(len(same) + 1)), (len(same), len(known))
    )
    order = np.argsort(np.r_[others, same])
    return sparse.vstack([kriged, copied], format="csr")[order], np.r_[explained, np.ones(len(same))][order]


class Smoother:
    """A forward and a backward `Tracker` together, at `times` that are known beforehand."""

    def __init__(self, analysis: Analysis, readings: Readings, times: Floats) -> None:
        self.forward, self.times = Tracker(analysis, readings), np.unique(times)
        self.later = [
            part[::-1] for part in Tracker(analysis, readings, backward=True).states(self.times[::-1])
        ]

    def states(self, times: Floats) -> tuple[Floats, Floats]:
        slack = 1e-3 * self.forward.analysis.spans[0]
        sides = (
            self.forward.states(times),
            [part[np.searchsorted(self.times, times - slack)] for part in self.later],
        )
        (earlier, first), (later, second) = ((mean, 1 / (1 - known + 1e-12)) for mean, known in sides)
        total = first + second - 1
        return (earlier * first[..., None] + later * second[..., None]) / total[..., None], 1 - 1 / total
