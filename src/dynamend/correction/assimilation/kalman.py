"""Following what the correction leaves at the sensors through time, by Kalman filters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.frames import spans
from dynamend.correction.assimilation.analysis import Analysis, Readings
from dynamend.numerics.kriging import ALL_AT_ONCE, Kernel

_KEPT_KRIGINGS = 64
_RESIDUALS = 2  # columns that are filtered


@dataclass
class Progress:
    """After `updates` updates, the last at `time`.

    `state` is (part, row, anchor), whose rows are the two residuals' means, then the covariance with each part
    that is known. `doubted` is each anchor's last reading, if that was not believed. `backgrounds` (anchor, column)
    are those of the last update and a 1, kriged to the anchors that had no reading.
    """

    updates: int
    time: float
    state: Floats
    doubted: Floats
    backgrounds: Floats


class Analysed(NamedTuple):
    """(time, anchor, ...): the residuals' `means`, the share of their variance that is `known`, and `backgrounds`."""

    means: Floats
    known: Floats
    backgrounds: Floats


class KalmanFilter:
    """A Kalman filter at each anchor. One with no reading is told the others' innovations, kriged.

    It runs forward through the readings, or backward, and can be asked for times in that order.
    """

    def __init__(self, analysis: Analysis, readings: Readings, backward: bool = False) -> None:
        self.analysis, self.readings, self.sign = analysis, readings, -1 if backward else 1
        count, extra = len(readings.anchors), readings.values.shape[1] - _RESIDUALS
        none = np.zeros((count, extra + bool(extra)))
        self.start = Progress(0, -np.inf, np.zeros((3, _RESIDUALS + 3, count)), np.full(count, np.inf), none)
        self.due = np.append(self.sign * readings.times[:: self.sign], np.inf)
        self.rates = (1 / analysis.spans[:, None] + np.r_[np.zeros(_RESIDUALS), 1 / analysis.spans])[
            ..., None
        ]
        self.prior = np.r_[np.zeros(_RESIDUALS), analysis.shares][:, None]
        self.krigings: dict[bytes, tuple[sparse.csr_array | Floats, Floats]] = {}

    def at(self, progress: Progress, times: Floats) -> tuple[Progress, Analysed]:
        """The first mean is without the sensor's noise. Backward, a reading at the very time is not used."""
        analysis, progress = self.analysis, replace(progress, doubted=progress.doubted.copy())
        means = np.empty((len(times), len(self.readings.anchors), _RESIDUALS))
        known, backgrounds = np.empty(means.shape[:2]), np.empty((len(times), *progress.backgrounds.shape))
        slack = 1e-3 * analysis.spans[0] * self.sign
        ahead = self.sign * (self.readings.issued or np.asarray)(times) + slack
        for rows in (slice(*span) for span in spans(len(times), 16 * progress.state.size)):
            last, states, latest = zip(*(self._up_to(progress, time) for time in ahead[rows]), strict=True)
            kept = np.exp(-(self.sign * times[rows] - last).clip(0)[:, None] / analysis.spans)
            faded = np.einsum("tk,tkra->tra", kept, state := np.array(states))
            faded[:, 0] -= analysis.noise / analysis.shares[0] * kept[:, :1] * state[:, 0, 0]
            means[rows] = faded[:, :_RESIDUALS].mT
            known[rows] = np.einsum("tk,tka->ta", kept, faded[:, _RESIDUALS:])
            backgrounds[rows] = kept[:, :1, None] * np.array(latest)
        means = self.readings.amended(times, means) if self.readings.amended else means
        return progress, Analysed(means, known.clip(0, 1), backgrounds)

    def _up_to(self, progress: Progress, time: float) -> tuple[float, Floats, Floats]:
        while self.due[progress.updates] <= time:
            self._update(progress)
        return progress.time, progress.state, progress.backgrounds

    def _update(self, progress: Progress) -> None:
        time = self.due[progress.updates]
        update = range(len(self.readings.times))[:: self.sign][progress.updates]
        progress.state = state = progress.state * np.exp((progress.time - time) * self.rates)
        progress.updates, progress.time = progress.updates + 1, time
        anchors, values = self.readings.at(update)
        gaps = self.prior - (state[0] + state[1] + state[2])
        innovation = values[:, :_RESIDUALS] + gaps[:_RESIDUALS].T.take(anchors, axis=0)
        unknown = gaps[_RESIDUALS:]
        if progress.backgrounds.size:
            innovation = np.c_[innovation, values[:, _RESIDUALS:], np.ones(len(values))]
        if np.abs(innovation[:, 0]).max() > self.analysis.gate:
            believed = self._believed(progress.doubted, anchors, values[:, 0], innovation[:, 0])
            anchors, innovation = anchors[believed], innovation[believed]
        if not len(anchors):
            progress.backgrounds = self.start.backgrounds
            return
        gain = unknown / (unknown[0] + unknown[1] + unknown[2] + 1e-12)
        if len(anchors) < state.shape[-1]:
            weights, told = self._kriging(anchors)
            innovation = weights @ innovation
            unknown *= told
        gaps[:_RESIDUALS], progress.backgrounds = innovation[:, :_RESIDUALS].T, innovation[:, _RESIDUALS:]
        state += gain[:, None] * gaps

    def _believed(self, doubted: Floats, anchors: Ints, values: Floats, innovation: Floats) -> Bools:
        """A wild reading counts if most others are as wild, or if it repeats that sensor's last wild one."""
        gate = self.analysis.gate
        shared = np.median(innovation) if len(innovation) > 1 else 0.0
        wild = np.minimum(np.abs(innovation), np.abs(innovation - shared)) > gate
        if len(innovation) == 2:  # their median is their mean, which one alone can move
            wild = (np.abs(innovation) > gate) & (innovation * innovation[::-1] < innovation**2 / 4)
        repeats = np.abs(values - doubted[anchors]) < gate
        doubted[anchors] = np.where(wild, values, np.inf)
        return ~wild | repeats

    def _kriging(self, present: Ints) -> tuple[sparse.csr_array | Floats, Floats]:
        """(anchor, present) weights, and the share of each anchor's variance that they explain."""
        if not (found := self.krigings.get(present.tobytes())):
            if len(self.krigings) >= _KEPT_KRIGINGS:
                self.krigings.clear()
            found = self.krigings[present.tobytes()] = self._weights(present)
        return found

    def _weights(self, present: Ints) -> tuple[sparse.csr_array | Floats, Floats]:
        kernel, coordinates = self.analysis.kernel, self.readings.anchors.coordinates
        if len(coordinates) > ALL_AT_ONCE:
            own = np.full(len(coordinates), -1)
            own[present] = np.arange(len(present))
            return spreading(kernel, coordinates[present], coordinates, own)
        reach = self._covariance[present]
        weights = np.linalg.solve(reach[:, present], reach)
        return weights.T, (weights * reach).sum(axis=0) / self._covariance.diagonal()

    @cached_property
    def _covariance(self) -> Floats:
        return self.analysis.kernel.covariance(self.readings.anchors.coordinates)


def spreading(kernel: Kernel, known: Floats, wanted: Floats, own: Ints) -> tuple[sparse.csr_array, Floats]:
    """Kriging weights and the share of variance explained. A point that is its `own` known one keeps that value."""
    others, same = np.flatnonzero(own < 0), np.flatnonzero(own >= 0)
    kriged, explained = kernel.weights(known, wanted[others])
    copied = sparse.csr_array(
        (np.ones(len(same)), own[same], np.arange(len(same) + 1)), (len(same), len(known))
    )
    order = np.argsort(np.r_[others, same])
    return sparse.vstack([kriged, copied], format="csr")[order], np.r_[explained, np.ones(len(same))][order]


class KalmanSmoother(KalmanFilter):
    """The forward filter joined with a backward one, at `times` that are known beforehand."""

    def __init__(self, analysis: Analysis, readings: Readings, times: Floats) -> None:
        super().__init__(analysis, readings)
        self.times, backward = np.unique(times), KalmanFilter(analysis, readings, backward=True)
        self.later = backward.at(backward.start, self.times[::-1])[1]

    def at(self, progress: Progress, times: Floats) -> tuple[Progress, Analysed]:
        progress, earlier = super().at(progress, times)
        index = np.searchsorted(self.times, times - 1e-3 * self.analysis.spans[0]).clip(
            max=len(self.times) - 1
        )
        first, second = (1 / (1 - known + 1e-12) for known in (earlier.known, self.later.known[::-1][index]))
        total = first + second - 1
        means = earlier.means * first[..., None] + self.later.means[::-1][index] * second[..., None]
        return progress, Analysed(means / total[..., None], 1 - 1 / total, earlier.backgrounds)
