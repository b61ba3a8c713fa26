"""Using observations of the time being corrected: what the correction leaves at them is kriged and fades."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats, Ints
from dynamend.correction.inputs import Inputs
from dynamend.correction.landscape import Landscape, Places
from dynamend.numerics.kriging import Kernel
from dynamend.storable import storable

_EXACT_PLACES = 200
_CELLS_ACROSS = 25
_UPDATES_A_STEP = 8
_KEPT_KRIGINGS = 64
_KERNEL_PATTERNS = 24


@storable
class Analysis:
    """What is left has the spatial `kernel`, and in time three parts that fade over `spans`.

    They hold `shares` of its variance, of which `noise`, inside the first, is the sensor's own. A reading
    further than `gate` from all that was expected is ignored. Away from sensors the result counts by `trust`.
    """

    kernel: Kernel
    shares: Floats
    spans: Floats
    noise: float
    gate: float
    trust: float = 1.0


@dataclass(frozen=True)
class Readings:
    """Residuals (row, column) at `anchors`, in order of their update. Update u has rows from `first[u]` on.

    A forecast for some time may use only those up to when it was `issued`, and is then `amended`.
    """

    anchors: Places
    times: Floats
    first: Ints
    anchor: Ints
    values: Floats
    issued: Callable[[Floats], Floats] | None = None
    amended: Callable[[Floats, Floats], Floats] | None = None

    @classmethod
    def of(cls, inputs: Inputs, places: Places, times: Floats, place: Ints, values: Floats) -> "Readings":
        """The many places of moving sensors are merged in cells, and their times put off to a later tick."""
        counts = np.bincount(place, minlength=len(places))
        loose = np.flatnonzero((counts > 0) & (counts < 5))
        leader = np.arange(len(places))
        if merged := len(loose) > _EXACT_PLACES and places.spatial > 0:
            cells = np.floor(places.positions[loose] * _CELLS_ACROSS / 2.5)
            _, cell, sizes = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
            leader[loose] = loose[np.argsort(cell, kind="stable")[np.cumsum(sizes) - 1 - sizes // 2]][cell]
        used = np.flatnonzero(np.bincount(leader[counts > 0]))
        anchor, tick = np.searchsorted(used, leader).astype(np.int32)[place], inputs.step / _UPDATES_A_STEP
        updates = np.unique(times)
        if merged or len(updates) > 1 + np.ptp(updates) / tick:
            times = inputs.start + tick * np.ceil((times - inputs.start) / tick - 1e-3)
            updates = np.unique(times)
        key = np.searchsorted(updates, times) * len(used) + anchor
        if (key[1:] <= key[:-1]).any():
            order = np.argsort(key, kind="stable")
            key, values = key[order], values[order]
        if (repeated := key[1:] == key[:-1]).any():
            starts = np.flatnonzero(np.r_[True, ~repeated])
            key, values = (
                key[starts],
                np.add.reduceat(values, starts) / np.diff(starts, append=len(key))[:, None],
            )
        first = np.searchsorted(key, np.arange(len(updates) + 1) * len(used))
        return cls(places.take(used), updates, first, (key % len(used)).astype(np.int32), values)

    def at(self, update: int) -> tuple[Ints, Floats]:
        rows = slice(self.first[update], self.first[update + 1])
        return self.anchor[rows], self.values[rows]


@dataclass
class Progress:
    """After `updates` updates, the last at `time`: each anchor's `mean` (part, column), the covariance of the
    parts that is `known`, and its last reading if that was `doubted`."""

    updates: int
    time: float
    mean: Floats
    known: Floats
    doubted: Floats


class Tracker:
    """A Kalman filter at each anchor. One with no reading is told the others' surprises, kriged.

    It runs forward through the readings, or backward, and can be asked for times in that order.
    """

    def __init__(self, analysis: Analysis, readings: Readings, backward: bool = False) -> None:
        self.analysis, self.readings, self.sign = analysis, readings, -1 if backward else 1
        count, columns = len(readings.anchors), readings.values.shape[1]
        self.progress = Progress(
            0, -np.inf, np.zeros((count, 3, columns)), np.zeros((count, 3, 3)), np.full(count, np.inf)
        )
        self.krigings: dict[bytes, tuple[Ints, sparse.csr_array, Floats]] = {}

    def states(self, times: Floats) -> tuple[Floats, Floats]:
        """The residuals (time, anchor, column), and the share of their variance that is known (time, anchor).

        The first column is without the sensor's noise. Backward, a reading at the very time is not used.
        """
        means = np.empty((len(times), *self.progress.mean.shape[::2]))
        known, slack = np.empty(means.shape[:2]), 1e-3 * self.analysis.spans[0] * self.sign
        ahead, done = self.sign * (self.readings.issued or np.asarray)(times) + slack, 0
        signal = np.ones(self.progress.mean.shape[1:])
        signal[0, 0] -= self.analysis.noise / self.analysis.shares[0]
        while done < len(times):
            while self._next() <= ahead[done]:
                self._update()
            rows = slice(done, done := int(np.searchsorted(ahead, self._next())))
            kept = np.exp(-(self.sign * times[rows, None] - self.progress.time).clip(0) / self.analysis.spans)
            means[rows] = np.einsum("tk,akc->tac", kept, self.progress.mean * signal)
            known[rows] = ((kept @ self.progress.known) * kept).sum(axis=-1).T
        return self.readings.amended(times, means) if self.readings.amended else means, known.clip(0, 1)

    def _next(self) -> float:
        done, times = self.progress.updates, self.readings.times[:: self.sign]
        return self.sign * times[done] if done < len(times) else np.inf

    def _update(self) -> None:
        time, update = self._next(), range(len(self.readings.times))[:: self.sign][self.progress.updates]
        self.progress.updates += 1
        kept, self.progress.time = np.exp((self.progress.time - time) / self.analysis.spans), time
        self.progress.mean *= kept[:, None]
        self.progress.known *= kept[:, None] * kept
        anchors, values = self.readings.at(update)
        surprise = values - self.progress.mean[anchors].sum(axis=1)
        if np.abs(surprise[:, 0]).max() > self.analysis.gate:
            believed = self._believed(anchors, values[:, 0], surprise[:, 0])
            anchors, surprise = anchors[believed], surprise[believed]
        told: Floats | float = 1.0
        if not len(anchors):
            return
        if len(anchors) < len(self.progress.mean):
            others, weights, told = self._kriging(anchors)
            everywhere = np.empty((len(self.progress.mean), surprise.shape[1]))
            everywhere[anchors], everywhere[others] = surprise, weights @ surprise
            surprise = everywhere
        unknown = self.analysis.shares - self.progress.known.sum(axis=2)
        gain = unknown / (unknown.sum(axis=1, keepdims=True) + 1e-12)
        self.progress.mean += gain[:, :, None] * surprise[:, None]
        self.progress.known += (told * gain)[:, :, None] * unknown[:, None]

    def _believed(self, anchors: Ints, values: Floats, surprise: Floats) -> Bools:
        """A wild reading counts if most others are as wild, or if it repeats that sensor's last wild one."""
        shared = np.median(surprise) if len(surprise) > 2 else 0.0
        wild = np.minimum(np.abs(surprise), np.abs(surprise - shared)) > self.analysis.gate
        repeats = np.abs(values - self.progress.doubted[anchors]) < self.analysis.gate
        self.progress.doubted[anchors] = np.where(wild, values, np.inf)
        return ~wild | repeats

    def _kriging(self, present: Ints) -> tuple[Ints, sparse.csr_array, Floats]:
        if not (found := self.krigings.get(present.tobytes())):
            traits = self.readings.anchors.traits
            others, told = np.delete(np.arange(len(traits)), present), np.ones(len(traits))
            weights, told[others] = self.analysis.kernel.weights(traits[present], traits[others])
            if len(self.krigings) >= _KEPT_KRIGINGS:
                self.krigings.clear()
            self.krigings[present.tobytes()] = found = others, weights, told[:, None]
        return found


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


def fit_analysis(inputs: Inputs, landscape: Landscape, in_space: Readings, in_time: Readings) -> Analysis:
    """From held-out residuals: `in_space` has times at which all sensors are present, `in_time` all rows."""
    patterns: dict[bytes, list[Floats]] = {}
    limit = 4 * np.quantile(np.abs(in_time.values), 0.9)  # a freak reading would pass for a short range
    for update in range(len(in_space.times)):
        anchors, values = in_space.at(update)
        patterns.setdefault(anchors.tobytes(), []).append(values[:, 0].clip(-limit, limit))
    samples = [
        (in_space.anchors.traits[np.frombuffer(k, in_space.anchor.dtype)], np.array(v).T)
        for k, v in patterns.items()
    ]
    samples.sort(key=lambda sample: -(len(sample[0]) - 1) * sample[1].shape[1])
    kernel = landscape.fit_kernel(samples[: _KERNEL_PATTERNS if len(samples[0][0]) < 50 else 6])
    shares, spans = _fit_persistence(inputs, in_time, limit)
    gate = 5 * np.quantile(np.abs(in_time.values), 0.99)
    return Analysis(kernel, shares, spans, min(kernel.nugget, shares[0]), gate)


def _fit_persistence(inputs: Inputs, readings: Readings, limit: float) -> tuple[Floats, Floats]:
    """Fit three exponentials to the correlation of each anchor's readings with its later ones."""
    from scipy.optimize import nnls

    order = np.argsort(readings.anchor, kind="stable")
    anchor, values = readings.anchor[order], readings.values[order, 0].clip(-limit, limit)
    times = np.repeat(readings.times, np.diff(readings.first))[order]
    pairs = []
    for skip in np.unique(np.geomspace(1, 512, 14).astype(int)):
        same = anchor[skip:] == anchor[:-skip]
        early, late = values[:-skip][same], values[skip:][same]
        pairs.append([(times[skip:] - times[:-skip])[same], early * late, (early**2 + late**2) / 2])
    lag, products, squares = np.hstack(pairs)
    if (
        len(lag) < 200 or not squares.any()
    ):  # too few revisits: the residual is taken to last as the field does
        return np.array([0.2, 0.8, 0]), np.array([0.25 * inputs.step, *[inputs.target.persistence] * 2])
    shortest, length = np.quantile(pairs[0][0], 0.25), max(inputs.end - inputs.start, inputs.step)
    _, octave, counts = np.unique(
        np.round(1.5 * np.log2(lag / shortest)), return_inverse=True, return_counts=True
    )
    lag, correlation = (
        np.bincount(octave, lag) / counts,
        np.bincount(octave, products) / (np.bincount(octave, squares) + 1e-300),
    )
    weight = np.sqrt(counts / counts.max() / (1 + lag / shortest) ** 0.5)
    choices = np.geomspace(shortest, max(length / 10, shortest), 14)
    fits = []
    for spans in (np.array([shortest / 4, a, b]) for a in choices for b in choices[choices >= a]):
        design = np.vstack([np.exp(-lag[:, None] / spans) * weight[:, None], np.full(3, 100)])
        fits.append((*nnls(design, np.r_[correlation * weight, 100]), spans))
    shares, _, spans = min(fits, key=lambda fit: fit[1])
    shares[0] = max(shares[0], 1e-3)
    return shares / shares.sum(), spans
