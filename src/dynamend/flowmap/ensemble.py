"""Intervals from an ensemble of slightly wrong forecasts, calibrated on held-out errors.

Each member starts from a history shaken by the measurement noise and drifts at its own constant rate, as
a model with another error would. Members come in opposite pairs and are the same for every run, so a
run's interval does not depend on the runs beside it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.frames import between
from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.intervals import Z90
from dynamend.core.trajectories import Forecast
from dynamend.flowmap.error_floor import error_floor, field_interval
from dynamend.flowmap.error_process import ErrorProcess
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.held_out import Windows, lead_bins
from dynamend.flowmap.paths import RandomStepper, statistics, summarised
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.stepper import History, Stepper
from dynamend.predictive.conformal import LEVEL, independent_values, small_sample_factor
from dynamend.store.schema import storable

MEMBERS = 16
_TEST_PATHS = 128
_UNSATURATED = 0.2  # standard deviations, below which the ensemble's width is proportional to its drift


class Ensemble(NamedTuple):
    """The undisturbed forecast, the members' mean and their standard deviation, as (step, run, state).

    A random process is forecast by its paths' mean, and has their 90% `interval`, which needs no calibration.
    """

    centre: Floats
    mean: Floats
    width: Floats
    interval: tuple[Floats, Floats] | None = None


def member_starts(stepper: Stepper, history: History, members: int) -> Floats:
    """Hidden states (1 + member, run, hidden); the first is undisturbed. A filter may have members of its own."""
    times, states, inputs = history = history.last(stepper.history_rows)
    if members and (own := getattr(stepper, "init_members", None)):
        return np.asarray(own(history, members))
    members *= bool(stepper.noise.any() or stepper.process_noise.any())  # else they would all be alike
    with np.errstate(all="ignore"):
        if not (members and stepper.noise.any()):
            return np.tile(stepper.init(history), (1 + members, 1, 1))
        shaken = states + stepper.noise * _opposites(members, states.shape[1:], seed=1)[:, None]
        copies = History(
            np.vstack([times] * (1 + members)), np.concatenate(shaken), np.vstack([inputs] * (1 + members))
        )
        return stepper.init(copies).reshape(1 + members, len(times), -1)


def _opposites(members: int, shape: tuple[int, ...], seed: int) -> Floats:
    draws = np.random.default_rng(seed).normal(size=(-(-members // 2), *shape))
    draws /= np.sqrt((draws**2).sum(axis=0) / max(len(draws), 1))
    return np.concatenate([np.zeros((1, *shape)), draws, -draws])[: 1 + members]


def ensembles(
    stepper: Stepper, starts: Floats, course: Course, gain: float, extent: Extent, uses: int = 1
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """An `Ensemble`'s arrays, in blocks of steps. A member that diverges counts as a draw from the training data."""
    for states, lost, kept in _members(stepper, starts, course, gain, extent, uses):
        if len(starts) == 1:
            yield states[:, 0], kept[:, 0], lost[:, 0, :, None] * extent.spread
            continue
        # Offsets from the centre keep a width near round-off exact.
        offsets = extent.schema.difference(kept, kept[:, :1])
        variance = offsets.var(axis=1) + lost.mean(axis=1)[..., None] * extent.spread**2
        yield states[:, 0], kept[:, 0] + offsets.mean(axis=1), np.sqrt(variance)


def departures(stepper: Stepper, starts: Floats, course: Course, gain: float, extent: Extent) -> Floats:
    """(member, step, state): each disturbed member of one run, less their mean."""
    blocks = [kept[:, :, 0] for *_, kept in _members(stepper, starts, course, gain, extent, 1)]
    states = np.concatenate(blocks).swapaxes(0, 1)
    offsets = extent.schema.difference(states[1:], states[:1])
    return np.asarray(offsets - offsets.mean(axis=0))


def _members(
    stepper: Stepper, starts: Floats, course: Course, gain: float, extent: Extent, uses: int
) -> Iterator[tuple[Floats, Bools, Floats]]:
    """Blocks of (step, member, run, state) values, where they diverged, and the values with the mean there."""
    copies, runs, size = starts.shape
    drift = gain * stepper.process_noise / extent.schema.dt * _opposites(copies - 1, (size,), seed=2)
    for block in rollout(stepper, starts.reshape(-1, size), course, np.repeat(drift, runs, axis=0), uses):
        states = extent.bounded(block).reshape(len(block), copies, runs, -1)
        lost = extent.diverged(states)
        yield states, lost, np.where(lost[..., None], extent.mean, states) if lost.any() else states


def ensemble_on(
    stepper: Stepper, windows: Windows, gain: float, uses: int = 1, members: int = MEMBERS
) -> Ensemble:
    if isinstance(stepper, RandomStepper):
        hidden = stepper.init(windows.history.last(stepper.history_rows))
        mean, width, lower, upper = summarised(stepper, hidden, windows.course, _TEST_PATHS, statistics)
        return Ensemble(mean, mean, width, (lower, upper))
    starts = member_starts(stepper, windows.history, members)
    blocks = ensembles(stepper, starts, windows.course, gain, windows.extent, uses)
    centre, mean, width = map(np.concatenate, zip(*blocks, strict=True))
    return Ensemble(centre, mean, width)


def matched_gain(stepper: Stepper, windows: Windows, members: int = MEMBERS) -> float:
    """The share of the stepper's `process_noise` at which the ensemble is about as wide as the errors are large."""
    gain, spread = 1.0, windows.extent.spread
    for _ in range(2 if stepper.process_noise.any() and not isinstance(stepper, RandomStepper) else 0):
        ensemble = ensemble_on(stepper, windows, gain, members=members)
        error = np.sqrt(np.nansum(windows.squared_errors(ensemble.centre), axis=2))
        width = np.linalg.norm(ensemble.width / spread, axis=2)
        usable = (error > 0) & (width > 0) & (np.minimum(error, width) < _UNSATURATED)
        ratio = float(np.median(error[usable] / width[usable])) if usable.any() else 1.0
        gain *= np.clip(ratio, 0.01, 100)
        if 0.3 < ratio < 3:
            break
    return gain


@storable("forecast calibration")
class Calibration:
    """Half an interval is `factor * hypot(width, floor)`. Both vary with the lead, in steps.

    Past the leads that were tested only the width grows, so it takes a `far_factor` fitted to it alone.
    """

    gain: float
    leads: Floats
    floor: Floats
    factor: Floats
    far_factor: float
    process: ErrorProcess | None = None

    @classmethod
    def fit(cls, gain: float, trials: Sequence[tuple[Windows, Ensemble]]) -> Calibration:
        extent = trials[0][0].extent
        errors = [
            np.abs(extent.schema.difference(ensemble.mean, windows.truth)) for windows, ensemble in trials
        ]
        gridded = isinstance(trials[0][0].train, GriddedTrajectories)
        leads, floors, factors = [], [], []
        for first, stop in pairwise(lead_bins(max(map(len, errors)), 2.5)):
            error = _rows(errors, first, stop)
            if np.isnan(error).all():
                continue
            typical = error_floor(error, trials[0][0].train)
            floor = np.where(np.isnan(typical), extent.spread, typical) + 1e-16 * extent.spread
            width = _rows([ensemble.width for _, ensemble in trials], first, stop)
            if gridded:
                floor, factor = field_interval(error, width, floor)
            else:
                factor = float(np.nanquantile(error / np.hypot(width, floor), LEVEL, method="higher"))
            leads.append(np.sqrt((first + 1) * stop))
            floors.append(floor)
            factors.append(factor)
            ratios = error / np.maximum(width, 0.03 * floor)
        far_factor = float(np.clip(np.nanquantile(ratios, LEVEL), Z90, 10))
        caution = 1.0
        if extent.schema.driven:
            caution = small_sample_factor(sum(_independent(*trial) for trial in trials))
        if gridded:  # the cells of one forecast are hard or easy together
            caution = max(caution, small_sample_factor(sum(windows.truth.shape[1] for windows, _ in trials)))
        return cls(gain, np.array(leads), np.array(floors), caution * np.maximum(factors, 1e-3), far_factor)

    def with_process(self, trials: Sequence[tuple[Windows, Ensemble]]) -> Calibration:
        standardised = []
        for windows, ensemble in trials:
            extent, leads = windows.extent, 1 + np.arange(len(windows.truth))[:, None]
            std = np.asarray(self.widen(ensemble._replace(centre=ensemble.mean), leads, extent).std)
            standardised.append(extent.schema.difference(windows.truth, ensemble.mean) / (std + 1e-300))
        return replace(self, process=ErrorProcess.fit(standardised))

    def widen(self, ensemble: Ensemble, leads: Floats | Ints, extent: Extent) -> Forecast:
        """`ensemble`'s arrays are shaped like `leads`, with the state added as a last axis."""
        if ensemble.interval:
            return Forecast(ensemble.centre, ensemble.width, *ensemble.interval)
        place = np.interp(np.log(leads), np.log(self.leads), np.arange(len(self.leads)))
        before = place.astype(int)
        floor, factor = (
            np.exp(between(np.log(values), before, place - before))
            for values in (self.floor, self.factor[:, None])
        )
        # Members that have spread over the whole attractor need no correction.
        spent = np.minimum(2 * ensemble.width / extent.spread, 1)
        far = np.clip(np.log(leads / self.leads[-1]) - 0.5, 0, 1)[..., None]
        stretch = (
            factor ** (1 - far) * self.far_factor**far * np.exp(far * np.log(Z90 / self.far_factor) * spent)
        )
        half = np.hypot(stretch * ensemble.width, factor * floor)
        bounds = extent.schema.bounds
        lower = np.maximum(np.minimum(ensemble.mean - half, ensemble.centre), bounds[0])
        upper = np.minimum(np.maximum(ensemble.mean + half, ensemble.centre), bounds[1])
        return Forecast(ensemble.centre, np.hypot(half / Z90, ensemble.mean - ensemble.centre), lower, upper)


def _independent(windows: Windows, ensemble: Ensemble) -> float:
    """How many independent errors the forecast rows are worth. Inputs give overlapping windows the same ones."""
    errors = windows.extent.schema.difference(ensemble.mean, windows.truth) / windows.extent.spread
    known = np.isfinite(errors.T)
    if not known.any():
        return 0.0
    series = np.nonzero(known.reshape(-1, len(errors)))[0]
    return windows.rows * independent_values(errors.T[known], series) / len(series)


def _rows(parts: Sequence[Floats], first: int, stop: int) -> Floats:
    return np.concatenate([part[first:stop].swapaxes(0, 1).reshape(-1, part.shape[2]) for part in parts])
