"""A sparse vector field for many states: its terms are found in the weak form, and then polished."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.ode.sparse_field import SparseField
from dynamend.flowmap.models.ode.sparse_polish import polished
from dynamend.flowmap.models.ode.sparse_search import SparseSearch, Term
from dynamend.flowmap.models.ode.weak_form import WeakForm, window_starts
from dynamend.flowmap.models.polynomial.least_squares import coordinate_choices
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import Pairs
from dynamend.flowmap.task import Candidate, Task

_FEWEST_STATES = 8  # `field` serves fewer
_FEWEST_WINDOWS = 100
_REACHES = (6, 12, 24, 48, 96)  # rows on each side of a bump
_PILOTS = 6  # states on which the choices of factors and bumps are compared
_CLEAR_GAIN = np.log(2)  # sines can mimic powers, so they must halve the variance
_FOUND = 1e-3  # of a step's change: no other family comes so close with so many states


def worth_trying(task: Task) -> bool:
    return task.train.schema.regular and len(task.train.spread) >= _FEWEST_STATES


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("sparse")
    reaches = [reach for reach in _REACHES if len(window_starts(task.train, reach)) >= _FEWEST_WINDOWS]
    if not reaches:
        return
    coordinates, reach = _design(task.train, reaches)
    search = SparseSearch(WeakForm.of(task.train, reach), coordinates, _variables(task.train))
    terms = [search.choice(state).terms for state in range(len(task.train.spread))]
    stepper, pairs = polished(search.law(terms), task.train), Pairs.of(task.train, 200)
    miss, change = (
        np.linalg.norm(gap, axis=0) for gap in (pairs.misses(stepper), pairs.after - pairs.before)
    )
    name = f"sparse field of {np.count_nonzero(stepper.law.coefficients)} terms"
    yield Candidate(
        name, stepper, partial(_refit, coordinates, reach, terms), bool((miss <= _FOUND * change).all())
    )


def _variables(data: Trajectories) -> Floats:
    return np.hstack([data.states, data.inputs])


def _design(data: Trajectories, reaches: list[int]) -> tuple[Coordinates, int]:
    """Whether sines are factors, and the bump's reach: those that fix a few states' equations most precisely.

    A wider bump averages more noise, but blurs fast terms and leaves fewer independent windows.
    """
    variables, pilots = _variables(data), np.random.default_rng(0).permutation(len(data.spread))[:_PILOTS]

    def tuned(coordinates: Coordinates) -> tuple[float, Coordinates, int]:
        best = np.inf, coordinates, reaches[0]
        for reach in reaches:
            search = SparseSearch(WeakForm.of(data, reach), coordinates, variables)
            log_variance = np.mean([search.choice(k).criterion for k in pilots]) - np.log(
                search.weak.independent
            )
            if log_variance >= best[0]:
                break
            best = log_variance, coordinates, reach
        return best

    plain, *wavy = coordinate_choices(data, variables, most_guessed=len(data.spread))
    best, *richer = map(tuned, [plain, *map(_as_angles, wavy), *wavy])
    for other in richer:
        if other[0] < best[0] - _CLEAR_GAIN:
            best = other
    return best[1:]


def _as_angles(coordinates: Coordinates) -> Coordinates:
    """Without the powers of the variables that have sines. A phase that keeps growing would only mislead."""
    kept = ~np.isin(coordinates.plain, coordinates.waves)
    return replace(
        coordinates,
        plain=coordinates.plain[kept],
        centre=coordinates.centre[kept],
        scale=coordinates.scale[kept],
    )


def _refit(coordinates: Coordinates, reach: int, terms: list[list[Term]], data: Trajectories) -> SparseField:
    return polished(SparseSearch(WeakForm.of(data, reach), coordinates, _variables(data)).law(terms), data)
