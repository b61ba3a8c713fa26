"""Checking the history that a user starts a forecast from, which may be unlike the training data."""

import warnings
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.stepper import Drive, History, Stepper

_NEGLIGIBLE, _ROUND_OFF, _NUDGE = 1e-3, 1e-7, 0.1  # of the states' spread
_FEWEST_FOR_SPIKES, _FEWEST_FOR_NOISE = 4, 8  # one-step misses
_SPIKE, _NOISIER, _UNEXPLAINED = 4, 3, 10  # times the usual miss
_BEYOND_WORST = 2  # times the worst miss in training
_MEDIAN_TO_STD = 1.4826
_UNDONE = -0.1  # the correlation of one miss with the next; pure noise gives -0.5


class Screened(NamedTuple):
    """The history without its `spikes` (run, row, state), and the `noise` (run, state) that it shows.

    Runs that are `noisier` than the training data need that noise. In `unexplained` (run, state) the model
    misses by far more than it did in training, and not as noise would make it.
    """

    history: History
    spikes: Bools
    noise: Floats
    noisier: Bools
    unexplained: Bools


def screened(stepper: Observed, history: History) -> Screened:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # a run may have no misses
        misses = _misses(stepper, history)
        counts = np.isfinite(misses).sum(axis=1)
        usual = np.maximum(
            np.hypot(2**0.5 * stepper.noise, stepper.process_noise), _ROUND_OFF * stepper.spread
        )
        own = _MEDIAN_TO_STD * np.nanmedian(np.abs(misses), axis=1)
        larger = (counts >= _FEWEST_FOR_NOISE) & (own > _NOISIER * usual)
        # Noise makes one miss undo the last; a wrong model repeats it.
        clipped = np.clip(misses / own[:, None], -3, 3)
        products = np.where(larger[:, None], clipped[:, 1:] * clipped[:, :-1], np.nan)
        noisier = np.nanmean(products, axis=(1, 2)) < _UNDONE
        noise = np.where(noisier[:, None], np.fmax(own / 2**0.5, stepper.noise), stepper.noise)
        least = _NEGLIGIBLE * stepper.spread
        limit = np.maximum(_SPIKE * np.where(larger, own, usual), least)
        if stepper.worst_miss is not None:  # a model errs far more in a few places than it usually does
            limit = np.maximum(limit, _BEYOND_WORST * stepper.worst_miss)
        spikes = _spikes(stepper, history, misses, np.where(counts >= _FEWEST_FOR_SPIKES, limit, np.inf))
    unexplained = larger & ~noisier[:, None] & (own > np.maximum(_UNEXPLAINED * usual, least))
    kept = history._replace(states=np.where(spikes, np.nan, history.states))
    return Screened(kept, spikes, noise, noisier, unexplained)


def _misses(stepper: Observed, history: History) -> Floats:
    """(run, row, state): the step from the row before, less the row. NaN for the first row and at gaps."""
    times, states, inputs = history
    misses = np.full(states.shape, np.nan)
    runs, rows = np.nonzero(np.isfinite(states[:, :-1]).all(axis=2))
    if len(rows):
        before, after = (runs, rows), (runs, rows + 1)
        lengths = times[after] - times[before]
        drive = Drive(inputs[before], inputs[after], times[before][:, None], lengths[:, None])
        misses[after] = stepper.step(states[before], drive) - states[after]
    return misses


def _spikes(stepper: Observed, history: History, misses: Floats, limit: Floats) -> Bools:
    """Lone values that are further than `limit` (run, state) from what the rows beside them say."""
    spikes = np.zeros(misses.shape, bool)
    if np.isinf(limit).all():
        return spikes
    far = np.abs(misses) > limit[:, None]
    odd = np.pad(far.any(axis=2), ((0, 0), (1, 2)))
    if stepper.noise.any():  # else only the last row is read
        spikes = far & (~odd[:, :-3] & odd[:, 2:-1] & ~odd[:, 3:])[..., None]
        spikes &= _bridged(stepper, history, spikes.any(axis=2), limit)[..., None]
    limit = np.maximum(limit, 2 * np.nanmedian(np.abs(misses[:, -4:-1]), axis=1))
    suspect = ~(np.abs(misses[:, -1]) < limit / 2) & np.isfinite(limit + history.states[:, -2:].sum(axis=1))
    suspect &= ~far[:, -2].any(axis=1, keepdims=True)
    if suspect.any():
        earlier = np.where(spikes, np.nan, history.states)
        earlier[:, -1] = np.nan
        expected = stepper.init(history._replace(states=earlier))
        spikes[:, -1] = suspect & (np.abs(expected - history.states[:, -1]) > limit)
    return spikes


def _bridged(stepper: Observed, history: History, suspect: Bools, limit: Floats) -> Bools:
    """(run, row): whether two steps across a `suspect` row land on the next. A model's own error would last."""
    bridged = np.zeros_like(suspect)
    runs, rows = np.nonzero(suspect)
    if len(rows):
        around = History(*(part[runs[:, None], rows[:, None] + np.arange(-1, 2)] for part in history))
        landed = stepper.step(stepper.step(around.states[:, 0], around.drive(0)), around.drive(1))
        bridged[runs, rows] = ~(np.abs(landed - around.states[:, 2]) > limit[runs]).any(axis=1)
    return bridged


def guessed(stepper: Stepper, history: History, extent: Extent, usual_error: Floats) -> Bools:
    """(run, state): whether the first step depends on what `init` takes for values that are missing."""
    gappy = np.isnan(history.states).any(axis=(1, 2)).reshape(-1, 1)
    # An ensemble filter's members show what the history leaves open.
    if hasattr(stepper, "init_members") or not gappy.any() or history.times.shape[1] < stepper.history_needed:
        return np.zeros((len(gappy), len(extent.spread)), bool)
    inputs, time = history.inputs[:, -1], history.times[:, -1:]
    drive = Drive(inputs, inputs, time, np.full_like(time, extent.schema.dt))
    with np.errstate(all="ignore"):
        starts = stepper.init(history), stepper.init_otherwise(history, _NUDGE * extent.spread)
        one, other = (stepper.observe(stepper.step(hidden, drive), inputs) for hidden in starts)
        return gappy & (
            np.abs(one - other) / _NUDGE > np.maximum(5 * usual_error, _NEGLIGIBLE * extent.spread)
        )


def reads_time(stepper: Stepper, history: History, dt: float) -> bool:
    """Whether a step from the end of any of these histories depends on when it is taken."""
    with np.errstate(all="ignore"):
        hidden, inputs, time = stepper.init(history.last(2)), history.inputs[:, -1], history.times[:, -1:]
        first, *others = (
            stepper.step(hidden, Drive(inputs, inputs, share * time, np.full_like(time, dt)))
            for share in (1, 0.618, 0.1, 0)
        )
    return not all(np.array_equal(first, other, equal_nan=True) for other in others)
