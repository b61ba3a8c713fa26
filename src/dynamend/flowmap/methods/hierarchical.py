"""Maps for Δt, 2Δt, 4Δt and so on, composed so that a far time costs few evaluations.

After Liu, Kutz and Brunton, with a polynomial for each map where one is accurate enough.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap import networks
from dynamend.flowmap.held_out import split
from dynamend.flowmap.observed import IncrementMap
from dynamend.flowmap.pairs import Pairs, stepper_for, with_error_levels
from dynamend.flowmap.polynomials import Polynomials, highest_degree
from dynamend.flowmap.regression import Coordinates
from dynamend.flowmap.stepper import Drive, History, Leaper
from dynamend.flowmap.task import Candidate, Task
from dynamend.storable import storable

_TOLERANCE = 1e-4  # of the states' spread: the error that one leap may add for the steps it saves
_HOPELESS = 0.25  # a map this poor forecasts the mean
_PAIRS, _CHECKS, _NETWORK_PAIRS = 12_000, 2000, 2500
_BLOCK_ROWS = 1024
_MOST_TERMS, _MOST_DEGREE = 460, 24
_NETWORK_SECONDS, _NETWORKS = 5.0, 3


@storable
class Hierarchy(Leaper):
    """`levels[k]` takes 2^k steps of `dt`."""

    levels: tuple[IncrementMap, ...]
    dt: float
    noise: Floats
    wobble: Floats

    def start(self, history: History) -> Floats:
        return self.levels[0].start(history)

    def step(self, hidden: Any, drive: Drive) -> Any:
        return self.levels[0].step(hidden, drive)

    @np.errstate(all="ignore")
    def reach(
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
    def effort(self) -> tuple[float, float]:
        return 0, 3 * self.levels[0].effort[1]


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
    train, *others = split(task.train, task.settings.seed)
    checked = train.with_runs(run for part in others for run in part.runs)
    levels: list[IncrementMap] = []
    while level := _next_level(levels, train, checked, task.settings.seed):
        levels.append(level)
    if levels:
        name = f"hierarchy of {len(levels)} maps, the longest of {2 ** (len(levels) - 1)} steps"
        yield Candidate(name, _refit(levels, task.train), partial(_refit, levels))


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
    fits = Polynomials(coordinates, *_problem(pairs), top)
    options = [stepper_for(IncrementMap, fits.fit(degree), train) for degree in range(1, top + 1)]
    errors = np.array([_error(checks, option) for option in options])
    best = options[int(np.argmax(errors <= 1.02 * errors.min() + 1e-14))]
    if errors.min() > allowed and sum(bool(level.law.layers) for level in levels) < _NETWORKS:
        widths = networks.default_widths(len(coordinates), len(train.spread), len(pairs))
        few = _problem(Pairs.of(train, _NETWORK_PAIRS, pairs.lag))
        if networks.parameter_count(len(coordinates), widths, len(train.spread)) <= networks.MOST_PARAMETERS:
            network = replace(
                best, law=networks.trained_network(coordinates, *few, widths, seed, _NETWORK_SECONDS)
            )
            best = min(best, network, key=partial(_error, checks))
    return best if not levels or _error(checks, best) <= allowed else None


def _problem(pairs: Pairs) -> tuple[Floats, Floats]:
    return IncrementMap.variables(pairs.before, pairs.drive), pairs.after - pairs.before


def _error(pairs: Pairs, *maps: IncrementMap) -> float:
    states = pairs.before
    with np.errstate(all="ignore"):
        for level in maps:
            states = level.step(states, pairs.drive)
        return float(np.sqrt(np.fmin(((states - pairs.after) / pairs.data.spread) ** 2, 9).mean()))


def _refit(levels: list[IncrementMap], data: Trajectories) -> Hierarchy:
    """Polynomials are solved again; networks are kept."""
    fitted = []
    for number, level in enumerate(levels):
        law, pairs = level.law, Pairs.of(data, _PAIRS, lag=2**number)
        law = (
            law if law.layers else Polynomials(law.coordinates, *_problem(pairs), law.degree).fit(law.degree)
        )
        fitted.append(stepper_for(IncrementMap, law, data))
    fitted[0] = with_error_levels(fitted[0], data)
    wobble = data.spread * _error(pairs, fitted[-1]) / pairs.lag
    return Hierarchy(tuple(fitted), data.schema.dt, fitted[0].noise, wobble)
