"""A residual network for one step: Levenberg-Marquardt if it is small, else Adam on multi-step errors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.neural_field import MOST_STATES
from dynamend.flowmap.models.polynomial import networks
from dynamend.flowmap.models.polynomial.increment_map import IncrementMap
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import Pairs, drive_between, stepper_for, with_error_levels
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.stepper import Drive
from dynamend.flowmap.task import Candidate, Task

# Nominal seconds of work.
_ONE_STEP, _RUNG, _ADAM, _REFIT = 8.0, 3.0, 14.0, 3.0
_PAIRS, _ROWS = 2500, 8000
_WIDE = (128, 128)
_BATCH, _AHEAD, _MOST_WINDOWS = 64, 4, 50_000


def worth_trying(task: Task) -> bool:
    """A vector field does better where there is one: not with many states, nor for a map that jumps."""
    if (
        not task.train.schema.regular
        or len(Pairs.of(task.train, 50)) < 50
        or task.points_to_hidden_states(0.3)
    ):
        return False
    if min(task.errors.values(), default=1) < networks.BEST_ERROR:
        return False
    if len(task.train.schema.states) > MOST_STATES:
        return task.errors.get("sparse", np.inf) > 0.5 * task.errors["basis"]
    return (
        fitting.Pace.of(task.train).coarse and task.errors.get("field", np.inf) > 0.7 * task.errors["basis"]
    )


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("network")
    data, pairs, share = task.train, Pairs.of(task.train, _PAIRS), task.settings.share
    if len(pairs) < 5:
        raise InputError("too few complete rows follow one another for --method network. Use --method field.")
    variables, increments = IncrementMap.variables(pairs.before, pairs.drive), pairs.after - pairs.before
    coordinates, states = Coordinates.spanning(variables, data.schema.periods), len(data.spread)
    usual = (
        _WIDE
        if states > MOST_STATES
        else networks.default_widths(len(coordinates), states, len(data), task.settings.effort)
    )
    widths = task.settings.widths or usual
    name = f"residual network ({'-'.join(map(str, widths))})"
    problem = coordinates, variables, increments, widths, task.settings.seed
    if networks.parameter_count(len(coordinates), widths, states) > networks.MOST_PARAMETERS:
        start = stepper_for(IncrementMap, networks.untrained_network(*problem), data)
        stepper = _by_adam(start, task.settings.seed, 3e-3, share * _ADAM, data)
        yield Candidate(name, stepper, partial(_by_adam, stepper, task.settings.seed, 3e-4, share * _REFIT))
        return
    stepper = stepper_for(IncrementMap, networks.trained_network(*problem, share * _ONE_STEP), data)
    shot = Shot.begun(stepper, Segments.of(data, 1, _PAIRS), ridge=0.1 * networks.RIDGE, tail=30)
    best = _candidate(name, shot, share)
    for steps in list(fitting.Pace.of(data).lengths(data))[:3]:
        shot = networks.within(fitting.lengthened(shot, steps, _ROWS), share * _RUNG)
        longer = _candidate(name, shot, share)
        if task.judge(longer.stepper) > task.judge(best.stepper):
            break
        best = longer
    yield best


def _candidate(name: str, shot: Shot[IncrementMap], share: float) -> Candidate:
    def refit(data: Trajectories) -> IncrementMap:
        again = fitting.lengthened(shot, len(shot.segments.drives), 2 * shot.segments.rows[1:].size, data)
        return fitting.finished(networks.within(again, share * _REFIT, damping=1e-7), data)

    return Candidate(name, fitting.finished(shot, shot.segments.data), refit)


def _by_adam(start: IncrementMap, seed: int, rate: float, seconds: float, data: Trajectories) -> IncrementMap:
    """Each error is that of a free run of a few steps, which teaches the network to undo its own mistakes."""
    from dynamend.numerics.adam import adam, cosine_rates, shuffled_batches

    ahead = max(n for n in (1, 2, _AHEAD) if n == 1 or len(Pairs.of(data, 50, span=n)) == 50)
    firsts = Pairs.of(data, _MOST_WINDOWS, span=ahead).rows

    def with_weights(weights: Any) -> IncrementMap:
        return replace(start, law=replace(start.law, coefficients=weights[0], layers=list(weights[1])))

    def loss(weights: Any, table: Any, rows: Any) -> Any:
        (states, drive), stepper, total = table, with_weights(weights), 0
        path = states[rows]
        for step in range(ahead):
            path = stepper.step(path, Drive(*(part[rows + step] for part in drive)))
            total += (((path - states[rows + step + 1]) / start.law.size / (step + 1)) ** 2).mean()
        return total

    every = np.arange(len(data) - 1)
    table = np.nan_to_num(data.states), drive_between(data, every, every + 1)
    steps = int(
        min(seconds / (2e-10 * _BATCH * ahead * start.arithmetic[1] + 1e-4), 600 * len(firsts) / _BATCH)
    )
    batches = shuffled_batches(firsts, _BATCH, steps, np.random.default_rng(seed))
    weights = start.law.coefficients, start.law.layers
    weights, _, _ = adam(loss, weights, table, batches, cosine_rates(rate, steps), decay=0.01, clip=1.0)
    return with_error_levels(with_weights(weights), data)
