"""Using observations of the time being corrected: what the correction leaves at them is kriged and fades."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.correction.features.inputs import Inputs
from dynamend.correction.spatial.kernel_space import KernelSpace, Places
from dynamend.numerics.kriging import Kernel
from dynamend.store.schema import storable

_EXACT_PLACES = 200
_CELLS_ACROSS = 25
_UPDATES_A_STEP = 8
_KERNEL_PATTERNS = 24


@storable("analysis")
class Analysis:
    """What is left has the spatial `kernel`, and in time three parts that fade over `spans`.

    They hold `shares` of its variance, of which `noise`, inside the first, is the sensor's own. A reading
    further than `gate` from all that was expected is ignored. Away from sensors the result counts by `trust`.

    There, `contrasts` also move the simulated anomaly and the correction towards those kriged from the sensors.
    With the second at 1 that is plain kriging of the raw error, and with both, kriging of the readings alone.
    """

    kernel: Kernel
    shares: Floats
    spans: Floats
    noise: float
    gate: float
    trust: float = 1.0
    contrasts: Floats | None = None


@dataclass(frozen=True)
class Readings:
    """(row, column) at `anchors`, in order of their update. Update u has rows from `first[u]` on.

    The columns are the residual for the anchor itself, the one for other places, and any backgrounds to contrast.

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
    def of(cls, inputs: Inputs, places: Places, times: Floats, place: Ints, values: Floats) -> Readings:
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


def fit_analysis(inputs: Inputs, space: KernelSpace, in_space: Readings, in_time: Readings) -> Analysis:
    """From held-out residuals: `in_space` has times at which all sensors are present, `in_time` all rows."""
    patterns: dict[bytes, list[Floats]] = {}
    limit = 4 * np.quantile(np.abs(in_time.values), 0.9)  # a freak reading would pass for a short range
    for update in range(len(in_space.times)):
        anchors, values = in_space.at(update)
        patterns.setdefault(anchors.tobytes(), []).append(values[:, 0].clip(-limit, limit))
    samples = [
        (in_space.anchors.coordinates[np.frombuffer(k, in_space.anchor.dtype)], np.array(v).T)
        for k, v in patterns.items()
    ]
    samples.sort(key=lambda sample: -(len(sample[0]) - 1) * sample[1].shape[1])
    kernel = space.fit_kernel(samples[: _KERNEL_PATTERNS if len(samples[0][0]) < 50 else 6])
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
    lag = np.bincount(octave, lag) / counts
    correlation = np.bincount(octave, products) / (np.bincount(octave, squares) + 1e-300)
    weight = np.sqrt(counts / counts.max() / (1 + lag / shortest) ** 0.5)
    choices = np.geomspace(shortest, max(length / 10, shortest), 14)
    fits = []
    for spans in (np.array([shortest / 4, a, b]) for a in choices for b in choices[choices >= a]):
        design = np.vstack([np.exp(-lag[:, None] / spans) * weight[:, None], np.full(3, 100)])
        fits.append((*nnls(design, np.r_[correlation * weight, 100]), spans))
    shares, _, spans = min(fits, key=lambda fit: fit[1])
    shares[0] = max(shares[0], 1e-3)
    return shares / shares.sum(), spans
