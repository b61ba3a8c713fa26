"""Monte Carlo paths of a random process, and the forecast that they make."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.odds import Odds
from dynamend.core.trajectories import Forecast
from dynamend.flowmap.rollout import Course
from dynamend.flowmap.stepper import Drive, Stepper
from dynamend.predictive.conformal import LEVEL

PATHS = 1024  # n independent paths add 1/n to the quantile loss
POOL = 4096  # equally likely values of a step's noise
_BATCH_ROWS, _BLOCK_VALUES = 16_384, 500_000

type Picker = Callable[[np.random.Generator, int, int], Ints]


class RandomStepper(Stepper):
    """A stepper whose `step` leaves out the noise, and whose forecasts are made of paths that have it."""

    @property
    def positive(self) -> Bools:
        """The states that change by factors."""
        raise NotImplementedError

    def draw(self, hidden: Floats, drive: Drive, picks: Ints) -> tuple[Floats, Floats]:
        """The next hidden state and readings. `picks` (batch,) are uniform below `POOL`, and select the noise."""
        raise NotImplementedError


def stratified(rng: np.random.Generator, runs: int, paths: int) -> Ints:
    """A Latin hypercube: a path in each stratum of the noise. All runs share it, so none depends on the others."""
    return np.tile(((rng.permutation(paths) + rng.random(paths)) * (POOL / paths)).astype(int), runs)


def independent(rng: np.random.Generator, runs: int, paths: int) -> Ints:
    return rng.integers(POOL, size=runs * paths)


def summarised(
    stepper: RandomStepper,
    hidden: Floats,
    course: Course,
    paths: int,
    summary: Callable[[Floats], Floats],
    picker: Picker = stratified,
) -> Floats:
    """(statistic, step, run, state): the `summary` of (step, run, state, path) readings, block by block."""
    size, whole = max(_BATCH_ROWS // paths, 1), None
    for first in range(0, len(hidden), size):
        runs, done = slice(first, first + size), 0
        rng = np.random.default_rng(0 if picker is stratified else 1 + first)
        own = Course(course.times[runs], course.inputs[runs])
        for block in map(summary, _paths(stepper, hidden[runs], own, paths, partial(picker, rng))):
            if whole is None:
                whole = np.empty((len(block), course.times.shape[1] - 1, len(hidden), block.shape[3]))
            whole[:, done : (done := done + block.shape[1]), runs] = block
    assert whole is not None
    return whole


def _paths(
    stepper: RandomStepper, hidden: Floats, course: Course, paths: int, picks: Callable[[int, int], Ints]
) -> Iterator[Floats]:
    runs, steps, states = len(hidden), course.times.shape[1] - 1, len(stepper.noise)
    hidden, size = hidden.repeat(paths, axis=0), max(_BLOCK_VALUES // (runs * paths * states), 1)
    after = course.inputs[:, 0].repeat(paths, axis=0)
    for first in range(0, steps, size):
        block = np.empty((min(size, steps - first), runs, states, paths))
        for row, step in enumerate(range(first, first + len(block))):
            before, after = after, course.inputs[:, step + 1].repeat(paths, axis=0)
            hidden, readings = stepper.draw(hidden, Drive(before, after, None, None), picks(runs, paths))
            block[row] = readings.reshape(runs, paths, states).mT
        yield block


def statistics(
    readings: Floats, levels: tuple[float, ...] = (), thresholds: tuple[Floats, ...] = ()
) -> Floats:
    """Over the last axis: mean, standard deviation, the 90% interval, further quantiles, and exceedances."""
    ranked, count = np.sort(readings), readings.shape[-1]
    places = (np.array([(1 - LEVEL) / 2, (1 + LEVEL) / 2, *levels]) * (count + 1) - 1).clip(0, count - 1)
    below = np.minimum(places.astype(int), count - 2)
    quantiles = ranked[..., below] + (places - below) * (ranked[..., below + 1] - ranked[..., below])
    chances = [(ranked > threshold[:, None]).mean(axis=-1) for threshold in thresholds]
    return np.array([ranked.mean(axis=-1), ranked.std(axis=-1), *np.moveaxis(quantiles, -1, 0), *chances])


def path_forecasts(
    stepper: RandomStepper,
    hidden: Floats,
    course: Course,
    members: int,
    odds: Odds,
    thresholds: Mapping[str, Floats],
) -> Floats:
    """(column, step, run, state), for `as_forecast`. Each run has draws of its own."""
    levels = tuple(percent / 100 for percent in odds.quantiles)
    summary = partial(statistics, levels=levels, thresholds=tuple(thresholds.values()))
    found = summarised(stepper, hidden, course, max(members, PATHS), summary)
    if not odds.samples:
        return found
    draws = summarised(stepper, hidden, course, odds.samples, lambda x: np.moveaxis(x, -1, 0), independent)
    return np.concatenate([found, draws])


def as_forecast(columns: Floats, odds: Odds, thresholds: Mapping[str, Floats]) -> Forecast:
    """From one run's (column, row, state) values. The interval holds the mean, however skewed the paths are."""
    (mean, std, lower, upper), suffixes = columns[:4], replace(odds, above=()).suffixes("")
    suffixes[len(odds.quantiles) : len(odds.quantiles)] = thresholds
    more = dict(zip(suffixes, columns[4:], strict=True))
    return Forecast(mean, std, np.minimum(lower, mean), np.maximum(upper, mean), more, thresholds)
