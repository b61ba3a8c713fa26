"""Maps for Δt, 2Δt, 4Δt and so on, composed so that a far time costs few evaluations.

After Liu, Kutz and Brunton, with a polynomial for each map where one is accurate enough.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.held_out import split, stacked
from dynamend.flowmap.models.ode import field
from dynamend.flowmap.models.ode.equation_search import EquationSearch
from dynamend.flowmap.models.polynomial import networks
from dynamend.flowmap.models.polynomial.increment_map import IncrementMap
from dynamend.flowmap.models.polynomial.least_squares import Polynomials, highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import Pairs, stepper_for, with_error_levels
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.flowmap.task import Candidate, Task
from dynamend.store.schema import storable

_TOLERANCE = 1e-5  # of the states' spread: the error that one leap may add for the steps it saves
_QUIET = 1e-3  # noise below this share of the spread is left alone
_HOPELESS = 0.25  # a map this poor forecasts the mean
_JITTER = 0.05  # of the states' spread
_PAIRS, _CHECKS, _NETWORK_PAIRS = 5000, 2000, 2500
_BLOCK_ROWS = 1024
_MOST_TERMS, _MOST_DEGREE = 460, 24
_NETWORK_REACH = 300  # a network is never this much better than the polynomial
_NETWORK_SECONDS, _NETWORKS = 4.0, 2


@storable("hierarchy")
class Hierarchy(Stepper):
    """`levels[k]` takes 2^k steps of `dt`."""

    levels: tuple[IncrementMap, ...]
    dt: float
    noise: Floats
    process_noise: Floats
    leaps = True

    def init(self, history: History) -> Floats:
        return self.starter.init(history)

    @property
    def starter(self) -> Stepper:
        return self.levels[0]

    def step(self, hidden: Any, drive: Drive) -> Any:
        return self.levels[0].step(hidden, drive)

    @np.errstate(all="ignore")
    def leap_to(
        self, hidden: Floats, inputs: Floats, elapsed: Floats, drift: Floats
    ) -> tuple[Floats, Floats, Floats]:
        def leap(level: int, states: Floats, which: Any) -> Floats:
            return _leap(self.levels[level], states, inputs[which]) + drift[which] * self.dt * 2**level

        counts, top = np.round(elapsed / self.dt).astype(int), len(self.levels) - 1
        rows, columns = np.meshgrid(*map(np.arange, counts.shape), indexing="ij")
        anchors = [hidden]
        for _ in range(counts.max() >> top):
            anchors.append(leap(top, anchors[-1], slice(None)))
        states: Any = np.stack(anchors)[counts >> top, columns]
        onward = states[-1].copy(), (counts[-1] >> top << top) * self.dt
        for level in range(top)[::-1]:
            # Times that agree down to this binary digit share the leap.
            first = np.diff(counts >> level, axis=0, prepend=-1) > 0
            due = first & (counts >> level & 1 == 1)
            if due.any():
                states[due] = leap(level, states[due], columns[due])
                states = states[np.maximum.accumulate(rows * first), columns]
        return states, *onward

    @property
    def arithmetic(self) -> tuple[float, float]:
        return 0, 3 * self.levels[0].arithmetic[1]


def _leap(level: IncrementMap, states: Floats, inputs: Floats) -> Floats:
    blocks = (slice(first, first + _BLOCK_ROWS) for first in range(0, len(states), _BLOCK_ROWS))
    return np.concatenate([level.step(states[b], Drive(inputs[b], inputs[b], 0, 0)) for b in blocks])


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("hierarchical")
    if varying := set(task.train.schema.inputs) - set(task.train.schema.constants):
        raise InputError(
            f"--method hierarchical leaps over rows, so {min(varying)!r} must be constant in each run. Use"
            " another method."
        )
    teacher = _teacher(task)
    data = _denoised(task.train, teacher.stepper if teacher else None)
    train, *others = split(data, task.settings.seed)
    checked = train.with_runs(run for part in others for run in part.runs)
    levels: list[IncrementMap] = []
    while level := _next_level(levels, train, checked, task.settings.seed):
        levels.append(level)

    def refit(everything: Trajectories) -> Hierarchy:
        better = teacher.refit(everything) if teacher and teacher.refit else None
        return _solved(levels, _denoised(everything, better), better)

    if levels:
        name = f"hierarchy of {len(levels)} maps, the longest of {2 ** (len(levels) - 1)} steps"
        yield Candidate(name, _solved(levels, data, teacher.stepper if teacher else None), refit)


def _teacher(task: Task) -> Candidate | None:
    """Noise in its starts biases a map, so where an equation explains noisy data, the maps learn from that."""
    search = EquationSearch(task.train, task)
    if search.pace.noise < _QUIET or not field.worth_trying(task):
        return None
    best = next(search.candidates())
    return best if best.final else None


def _denoised(data: Trajectories, teacher: Stepper | None) -> Trajectories:
    """The teacher's own runs from the same starts."""
    if teacher is None:
        return data
    times, _, inputs = stacked(list(data.runs), data.schema.dt)
    starts = data.interpolated[np.r_[0, np.flatnonzero(data.rows_left == 0)[:-1] + 1]]
    paths = np.concatenate([starts[None], *rollout(teacher, starts, Course(times, inputs))])
    paths[Extent.of(data).diverged(paths)] = np.nan
    return data.with_runs(replace(run, states=paths[: len(run), k]) for k, run in enumerate(data.runs))


def _next_level(
    levels: list[IncrementMap], train: Trajectories, checked: Trajectories, seed: int
) -> IncrementMap | None:
    """The map for twice the step, unless it is clearly worse than two steps of the last."""
    pairs, checks = (
        Pairs.of(data, most, lag=2 ** len(levels)) for data, most in ((train, _PAIRS), (checked, _CHECKS))
    )
    if len(pairs) < 10 or not len(checks):
        return None
    allowed = (
        min(max(1.05 * _error(checks, *levels[-1:] * 2), _TOLERANCE), _HOPELESS) if levels else _TOLERANCE
    )
    coordinates = Coordinates.spanning(_problem(pairs)[0], train.schema.periods)
    top = highest_degree(len(coordinates), min(_MOST_TERMS, len(pairs) / 3), _MOST_DEGREE)
    fits = Polynomials(coordinates, *_problem(pairs, levels), top)
    degrees = sorted({*range(1, min(top, 8)), *range(top, 0, -2)})
    options = [stepper_for(IncrementMap, fits.fit(degree), train) for degree in degrees]
    errors = np.array([_error(checks, option) for option in options])
    best = options[int(np.argmax(errors <= 1.02 * errors.min() + 1e-14))]
    if (
        allowed < errors.min() < _NETWORK_REACH * allowed
        and sum(bool(level.law.layers) for level in levels) < _NETWORKS
    ):
        widths = networks.default_widths(len(coordinates), len(train.spread), len(pairs))
        few = _problem(Pairs.of(train, _NETWORK_PAIRS, pairs.lag))
        if networks.parameter_count(len(coordinates), widths, len(train.spread)) <= networks.MOST_PARAMETERS:
            network = replace(
                best, law=networks.trained_network(coordinates, *few, widths, seed, _NETWORK_SECONDS)
            )
            best = min(best, network, key=partial(_error, checks))
    return best if not levels or _error(checks, best) <= allowed else None


def _problem(pairs: Pairs, below: Sequence[IncrementMap] = ()) -> tuple[Floats, Floats]:
    """Variables and increments: the pairs' and, if the map `below` is accurate, its own from nearby starts.

    Runs on a thin attractor leave a polynomial free to be wild just beside it, where a leap may land.
    """
    variables, increments = IncrementMap.variables(pairs.before, pairs.drive), pairs.after - pairs.before
    if not below or _error(pairs, below[-1], below[-1]) > 10 * _TOLERANCE:
        return variables, increments
    near = pairs.before + _JITTER * pairs.data.spread * np.random.default_rng(0).uniform(
        -1, 1, increments.shape
    )
    with np.errstate(all="ignore"):
        moves = below[-1].step(below[-1].step(near, pairs.drive), pairs.drive) - near
    sound = (np.abs(moves - increments) < pairs.data.spread).all(axis=1)
    more = IncrementMap.variables(near, pairs.drive)[sound]
    return np.vstack([variables, more]), np.vstack([increments, moves[sound]])


def _error(pairs: Pairs, *maps: IncrementMap) -> float:
    states = pairs.before
    with np.errstate(all="ignore"):
        for level in maps:
            states = level.step(states, pairs.drive)
        return float(np.sqrt(np.fmin(((states - pairs.after) / pairs.data.spread) ** 2, 9).mean()))


def _solved(levels: list[IncrementMap], data: Trajectories, teacher: Stepper | None) -> Hierarchy:
    """Polynomials are solved again; networks are kept."""
    fitted: list[IncrementMap] = []
    for number, level in enumerate(levels):
        law, pairs = level.law, Pairs.of(data, _PAIRS, lag=2**number)
        law = (
            law
            if law.layers
            else Polynomials(law.coordinates, *_problem(pairs, fitted), law.degree).fit(law.degree)
        )
        fitted.append(stepper_for(IncrementMap, law, data))
    known = teacher or with_error_levels(fitted[0], data)
    fitted[0] = replace(fitted[0], noise=known.noise, process_noise=known.process_noise)
    process_noise = data.spread * _error(pairs, fitted[-1]) / pairs.lag + (
        teacher.process_noise if teacher else 0
    )
    return Hierarchy(tuple(fitted), data.schema.dt, fitted[0].noise, process_noise)
