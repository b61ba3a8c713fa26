"""Basis regression on increments: polynomials, and sines of angles, solved by QR to round-off."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.polynomial.increment_map import IncrementMap
from dynamend.flowmap.models.polynomial.least_squares import Polynomials, coordinate_choices, highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import Pairs, stepper_for, with_error_levels
from dynamend.flowmap.task import Candidate, Task

_MOST_PAIRS = 30_000
_TERMS = (130, 700)  # the second only if the first was still gaining
_ROUND_OFF = 3e-15  # of the states' size


def worth_trying(task: Task) -> bool:
    return task.train.schema.regular and len(Pairs.of(task.train, 20)) >= 10


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("basis")
    pairs = Pairs.of(task.train, _MOST_PAIRS)
    if len(pairs) < 5:
        raise InputError("too few complete rows follow one another for --method basis. Use --method field.")
    for coordinates in coordinate_choices(task.train, IncrementMap.variables(pairs.before, pairs.drive)):
        best = np.inf
        wide = len(coordinates.waves) == task.train.schema.periods.astype(bool).sum()
        fits, degrees, exact = _degrees(pairs, coordinates, wide, spare=task.settings.by_effort(0, 1, 3))
        for degree in degrees:
            stepper = _stepper(fits, degree, task.train)
            name = f"map of degree {degree}{' with sines' * bool(len(coordinates.waves))}"
            yield Candidate(name, stepper, partial(_refit, coordinates, degree), final=exact)
            if task.judge(stepper) > best and not exact:
                break
            best = min(best, task.judge(stepper))
        if exact:
            return


def _degrees(
    pairs: Pairs, coordinates: Coordinates, wide: bool, spare: int
) -> tuple[Polynomials, list[int], bool]:
    """A few degrees worth a forecast, the likeliest first, and whether they fit to round-off."""
    floor = _ROUND_OFF * np.abs(pairs.before).max(axis=0) + 1e-300
    for terms in _TERMS:
        top = highest_degree(len(coordinates), min(terms, len(pairs) / 3))
        fits = _fits(pairs, coordinates, top)
        misfits = np.array([np.hypot(fits.misfit(degree) / floor, 0.01) for degree in range(1, top + 1)])
        scores = np.log(misfits).mean(axis=1)
        exact = bool((misfits[-1] < 1).all())
        if exact or not wide or (top > 2 and scores[-3] - scores[-1] < 0.1):
            break
    nearly, enough = (1 + int(np.argmax(scores < scores.min() + slack)) for slack in (0.5, 0.02))
    if exact:
        # Truncation that hides below round-off in one step still adds up over many.
        higher = range(nearly + 1, enough + 1)[:spare]
        return fits, [*dict.fromkeys([nearly, max(nearly - 1, 1), *higher])], True
    return fits, [*dict.fromkeys([enough, -(-2 * enough // 3), -(-enough // 3), 1])], False


def _fits(pairs: Pairs, coordinates: Coordinates, degree: int) -> Polynomials:
    return Polynomials(
        coordinates, IncrementMap.variables(pairs.before, pairs.drive), pairs.after - pairs.before, degree
    )


def _stepper(fits: Polynomials, degree: int, data: Trajectories) -> IncrementMap:
    return with_error_levels(stepper_for(IncrementMap, fits.fit(degree), data), data)


def _refit(coordinates: Coordinates, degree: int, data: Trajectories) -> IncrementMap:
    return _stepper(_fits(Pairs.of(data, 3 * _MOST_PAIRS), coordinates, degree), degree, data)
