"""Finding readings that no sensor in working order would give."""

import numpy as np

from dynamend.arrays import Bools, Floats, Ints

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
        found[rows] = spikes | _stuck(observed[rows], error)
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
    # The first or last reading may be the edge of a pulse, if the series has many steps that large.
    found[:, [0, -1]] &= (
        np.abs(series - around)[:, [0, -1]] > np.quantile(np.abs(np.diff(series)), 0.92, axis=1)[:, None]
    )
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
    away = np.abs(error - np.median(error, axis=1, keepdims=True))
    usual = 4 * np.quantile(away, 0.6, axis=1) + 1e-9 * np.abs(observed).max(axis=1)
    return suspect & (np.bincount(run.ravel(), away.ravel())[run] / lengths > usual[:, None])
