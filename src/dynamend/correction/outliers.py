"""Finding readings that no sensor in working order would give."""

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.numerics.gaps import FEWEST_SERIES, completed

_COMMON = 0.002
_CHEAP = 2**20
_FEWEST_READINGS = 20
_STEPS = 4.0  # a spike is this many usual steps from the readings around it


def gross_outliers(times: Floats, sensor: Ints, observed: Floats, simulated: Floats) -> Bools:
    """Spikes that the readings on either side and the simulation know nothing of, and runs of a stuck sensor."""
    found, order = np.zeros(len(observed), bool), np.lexsort((times, sensor))
    _, starts, counts = np.unique(sensor[order], return_index=True, return_counts=True)
    for count in np.unique(counts[counts >= _FEWEST_READINGS]):
        rows = order[starts[counts == count, None] + np.arange(count)]
        error = observed[rows] - simulated[rows]
        spikes = _spikes(error)
        some = spikes.any(axis=1)
        if some.any():
            # Spikes side by side hide each other, until the largest are smoothed away.
            spikes[some] |= _spikes(np.where(spikes[some], _around(error[some], 11), error[some]))
            spikes[some] &= ~_spikes(simulated[rows[some]])
            if (times[rows] == times[rows[0]]).all() and len(rows) >= FEWEST_SERIES:
                spikes = _cross_checked(error, spikes)
        found[rows] = spikes | _stuck(observed[rows], error)
    return found


def _cross_checked(error: Floats, spikes: Bools) -> Bools:
    """Sensors that are read together vouch for a real jump, and show up smaller spikes once spikes are common."""
    common = spikes.mean() > _COMMON
    if not common and error.size > _CHEAP:
        return spikes
    steps = np.quantile(np.abs(np.diff(error)), 0.8, axis=1, keepdims=True)
    least, clean, found = np.maximum(2 * steps, error.std(where=~spikes)), error, spikes
    for _ in range(1 + common):
        jumps = np.abs(error - _around(clean, 5))
        suspects = found | (common & (jumps > least))
        expected = completed(np.where(suspects, np.nan, error).T).T
        jumps = np.maximum(jumps, expected.std(axis=1, keepdims=True))
        found = suspects & (np.abs(error - expected) > np.where(spikes, 0.25, 0.6) * jumps)
        clean = np.where(found, expected, error)
    return found


def _around(series: Floats, width: int) -> Floats:
    from scipy.ndimage import median_filter

    padded = np.pad(series, ((0, 0), (width // 2, width // 2)), "reflect")
    return median_filter(padded.ravel(), width).reshape(padded.shape)[:, width // 2 : -(width // 2)]


def _spikes(series: Floats) -> Bools:
    """Of (sensor, reading). Where a series moves fast, as when a run starts, its steps there are the usual ones."""
    from scipy.ndimage import maximum_filter1d

    around, span = _around(series, 5), np.ptp(series, axis=1, keepdims=True)
    usual = np.quantile(np.abs(np.diff(series)), 0.8, axis=1, keepdims=True)
    spread = np.quantile(
        np.abs(series - np.median(series, axis=1, keepdims=True)), 0.9, axis=1, keepdims=True
    )
    found = np.abs(series - around) > np.maximum(np.maximum(_STEPS * usual, 0.5 * spread), 1e-9 * span)
    nearby = maximum_filter1d(np.abs(np.diff(around, append=around[:, -1:])), 4)
    found &= np.abs(series - around) > _STEPS * nearby
    # A run that starts from the truth has a small error at first, which is no spike.
    larger = np.abs(series) > np.abs(around)
    found[:, :2] &= larger[:, :2]
    return found & ((usual > 1e-6 * span) | larger)


def _stuck(observed: Floats, error: Floats) -> Bools:
    """The very same value again and again, while the error is far from its usual size."""
    run = np.cumsum(np.diff(observed, prepend=np.nan) != 0).reshape(observed.shape) - 1
    lengths = np.bincount(run.ravel())[run]
    suspect = (lengths >= 3) & (lengths < run.shape[1] / 4)
    if not suspect.any():
        return suspect
    typical = np.median(error, axis=1, keepdims=True)
    usual = 4 * np.quantile(np.abs(error - typical), 0.6, axis=1) + 1e-9 * np.abs(observed).max(axis=1)
    away, size = (
        np.bincount(run.ravel(), np.abs(x).ravel())[run] / lengths for x in (error - typical, error)
    )
    return suspect & (away > usual[:, None]) & (size > 0.1 * np.abs(typical))  # else the simulation agrees
