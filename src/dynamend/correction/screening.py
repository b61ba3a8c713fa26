"""Finding readings that nothing supports: neither the simulation, nor other sensors, nor the sensor's own next one."""

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.interpolation import same_place
from dynamend.core.observations import Observations, Points
from dynamend.numerics.gaps import FEWEST_SERIES, completed

_COMMON = 0.002
_CHEAP = 2**20
_FEWEST_READINGS = 20
_STEPS = 4.0  # a jump is this many usual steps
_ECHO = 0.1  # of a jump, which another record must show to support it


def unsupported(times: Floats, sensor: Ints, observed: Floats, simulated: Floats) -> Bools:
    """Spikes that nothing else knows of, and runs of a stuck sensor."""
    spikes, stuck = np.zeros((2, len(observed)), bool)
    jumps, unusual = np.zeros(len(observed)), np.zeros(len(observed), bool)
    order = np.lexsort((times, sensor))
    _, starts, counts = np.unique(sensor[order], return_index=True, return_counts=True)
    for count in np.unique(counts[counts >= _FEWEST_READINGS]):
        rows = order[starts[counts == count, None] + np.arange(count)]
        error = observed[rows] - simulated[rows]
        jumps[rows], found = error - _around(error, 5), _spikes(error)
        unusual[rows] = np.abs(jumps[rows]) > _usual_step(error)
        if (some := found.any(axis=1)).any():
            # Spikes side by side hide each other, until the largest are smoothed away.
            found[some] |= _spikes(np.where(found[some], _around(error[some], 11), error[some]))
            if (times[rows] == times[rows[0]]).all() and len(rows) >= FEWEST_SERIES:
                found = _cross_checked(error, found)
            found &= ~(_simulated_too(simulated[rows], jumps[rows]) | _recedes(error, found))
        spikes[rows], stuck[rows] = found, _stuck(observed[rows], error)
    return stuck | (spikes & ~_seen_by_others(times, observed, jumps, unusual, spikes))


def known_faults(points: Points, observed: Floats, wild: Bools, faults: Observations | None) -> Bools:
    """The readings that the fit left out, and `wild` ones whose very value that sensor has given before."""
    found, rows = np.zeros(len(observed), bool), np.flatnonzero(wild)
    rows = rows[np.argsort(points.times[rows], kind="stable")]
    found[rows] = pd.MultiIndex.from_arrays([points.place[rows], observed[rows]]).duplicated()
    if faults is not None and len(faults.values):
        rows = np.flatnonzero(np.isin(observed, faults.values))
        place = same_place(faults.points.places, points.places)[points.place[rows]]
        listed = pd.MultiIndex.from_arrays([faults.points.times, faults.points.place, faults.values])
        found[rows] |= pd.MultiIndex.from_arrays([points.times[rows], place, observed[rows]]).isin(listed)
    return found


def _usual_step(series: Floats) -> Floats:
    return np.quantile(np.abs(np.diff(series)), 0.8, axis=1, keepdims=True)


def _simulated_too(simulated: Floats, jumps: Floats) -> Bools:
    """Where the simulation takes a sudden turn, one reading before, at the time or one after, as in a flood."""
    from scipy.ndimage import maximum_filter1d

    turns = np.abs(np.diff(simulated, 2, prepend=simulated[:, :1], append=simulated[:, -1:]))
    turns[:, [0, -1]] = 0
    nearby = maximum_filter1d(turns, 3)
    return (nearby > 2 * _STEPS * np.median(turns, axis=1, keepdims=True)) & (nearby > _ECHO * np.abs(jumps))


def _recedes(error: Floats, spikes: Bools) -> Bools:
    """Where the next reading still holds a part of the jump, and is no spike or is followed by less again."""
    padded = np.pad(error, ((0, 0), (1, 2)), "edge")
    rise, first, second = (padded[:, k : k + error.shape[1]] - padded[:, :-3] for k in (1, 2, 3))
    first, second, least = first * np.sign(rise), second * np.sign(rise), _STEPS * _usual_step(error)
    holds = (first > np.maximum(_ECHO * np.abs(rise), least)) & ~np.roll(spikes, 1, axis=1)
    holds[:, -1] = False  # nothing follows the last
    falls = holds & (first < np.abs(rise)) & (second < first) & (second > np.maximum(_ECHO * first, least))
    return (holds & ~np.roll(spikes, -1, axis=1)) | falls | np.roll(falls, 1, axis=1)


def _seen_by_others(times: Floats, observed: Floats, jumps: Floats, unusual: Bools, spikes: Bools) -> Bools:
    """Where a third of the other sensors jump the same way, and not to the same value, which a logger would do."""
    seen, rows = np.zeros(len(spikes), bool), np.flatnonzero(spikes)
    if not len(rows):
        return seen
    order = np.argsort(times, kind="stable")
    firsts, stops = (np.searchsorted(times[order], times[rows], side) for side in ("left", "right"))
    for row, first, stop in zip(rows, firsts, stops, strict=True):
        others = order[first:stop]
        agree = unusual[others] & (jumps[others] * np.sign(jumps[row]) > 2 * _ECHO * abs(jumps[row]))
        seen[row] = (agree & (observed[others] != observed[row])).sum() >= max((len(others) - 1) / 3, 1)
    return seen


def _cross_checked(error: Floats, spikes: Bools) -> Bools:
    """Sensors that are read together vouch for a real jump, and show up smaller spikes once spikes are common."""
    common = spikes.mean() > _COMMON
    if not common and error.size > _CHEAP:
        return spikes
    least, clean, found = np.maximum(2 * _usual_step(error), error.std(where=~spikes)), error, spikes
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
    usual = _usual_step(series)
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
    """The very same value again and again, with an error far from its usual size, and a jump at either end.

    Water at its freezing point comes to that value, and leaves it, smoothly.
    """
    run = np.cumsum(np.diff(observed, prepend=np.nan) != 0).reshape(observed.shape) - 1
    lengths = np.bincount(run.ravel())[run]
    suspect = (lengths >= 3) & (lengths < run.shape[1] / 4)
    if not suspect.any():
        return suspect
    steps = np.abs(np.diff(observed, prepend=observed[:, :1]))
    moving = np.where((steps > 0) | (steps.max(axis=1, keepdims=True) == 0), steps, np.nan)
    jumps = (steps > _STEPS * np.nanquantile(moving, 0.8, axis=1, keepdims=True)).ravel()
    suspect &= np.isin(run, np.r_[run.ravel()[jumps], run.ravel()[jumps] - 1])
    typical = np.median(error, axis=1, keepdims=True)
    usual = 4 * np.quantile(np.abs(error - typical), 0.6, axis=1) + 1e-9 * np.abs(observed).max(axis=1)
    away, size = (
        np.bincount(run.ravel(), np.abs(x).ravel())[run] / lengths for x in (error - typical, error)
    )
    return suspect & (away > usual[:, None]) & (size > 0.1 * np.abs(typical))  # else the simulation agrees
