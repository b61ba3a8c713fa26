"""A polynomial of the last few states and inputs (NARX), whose lags stand in for what is not measured."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.delay.delay_map import DelayMap, lagged
from dynamend.flowmap.models.polynomial.least_squares import Polynomials, highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates, Regression
from dynamend.flowmap.pairs import Pairs
from dynamend.flowmap.task import Candidate, Task

_LAGS = (2, 3, 4, 6, 12, 24)
_MOST_ROWS, _MOST_TERMS = 8000, 300
_ROUND_OFF, _SHAKINGS = 1e-12, (0, 1e-6, 1e-4, 1e-3)  # of the states' spread
_CLEAR_GAIN = 0.93
_DIVERGED = 1  # the judge's error is at least this if a forecast diverges


def worth_trying(task: Task) -> bool:
    return task.train.schema.regular and len(Pairs.of(task.train, 100, span=_LAGS[0])) >= 50


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("delay")
    best: Candidate | None = None
    for lags in _LAGS:
        for candidate in _candidates(task, lags):
            # More lags ask for a longer history, so they must be clearly better.
            margin = _CLEAR_GAIN if best and lags > best.stepper.history_needed else 1
            if best is None or task.judge(candidate.stepper) < margin * task.judge(best.stepper):
                best = candidate
        if best and best.final:
            break
    if best:
        yield best
    elif task.alone:
        raise InputError(
            "too few complete rows follow one another for --method delay. Use --method state-space."
        )


def _candidates(task: Task, lags: int) -> Iterator[Candidate]:
    """Lags of smooth, clean data are nearly alike, so that their fit is unstable. Noise on them steadies it."""
    data, misfit = task.train, 0.0
    for shaking in _SHAKINGS:
        if shaking < misfit:
            continue
        if not (fits := _fits(data, lags, shaking, _MOST_ROWS)):
            return
        polynomials, top = fits
        misfits = np.array([polynomials.misfit(degree) for degree in range(1, top + 1)]) / data.spread
        scores = np.log(np.maximum(misfits, _ROUND_OFF)).mean(axis=1)
        enough = 1 + int(np.argmax(scores < scores.min() + 0.02))
        misfit, errors = misfits[enough - 1].max(), []
        if not shaking and _ROUND_OFF <= misfit < _SHAKINGS[1]:
            continue
        for degree in dict.fromkeys([enough, -(-enough // 2)]):
            stepper = _stepper(polynomials, lags, degree, data)
            errors.append(task.judge(stepper))
            exact = bool(misfit < _ROUND_OFF and degree == enough and errors[0] < _DIVERGED)
            name = f"delay map of degree {degree} with {lags} lags"
            yield Candidate(name, stepper, partial(_refit, stepper, shaking), final=exact)
        if min(errors) < _DIVERGED and (shaking or errors[0] < _DIVERGED):
            return


def _fits(
    data: Trajectories, lags: int, shaking: float, most_rows: int, degree: int = 0
) -> tuple[Polynomials, int] | None:
    """The fits up to `degree`, or else the highest that the rows support; None if they are too few."""
    latest = Pairs.of(data, most_rows // (2 if shaking else 1), span=lags).rows + lags - 1
    count, inputs = len(data.spread), data.inputs.shape[1]
    terms = min(_MOST_TERMS, len(latest) / 4)
    if lags * (count + inputs) > terms:
        return None
    variables = lagged(data, latest, lags)
    coordinates = Coordinates.spanning(variables, np.tile(np.pad(data.schema.periods, (0, inputs)), lags))
    after = data.states[latest + 1]
    if shaking:  # on two copies, in opposite directions
        noise = shaking * variables.std(axis=0) * np.random.default_rng(0).normal(size=variables.shape)
        variables, after = np.vstack([variables + noise, variables - noise]), np.vstack([after, after])
    degree = degree or highest_degree(len(coordinates), terms)
    return Polynomials(coordinates, variables, after - variables[:, :count], degree), degree


def _stepper(fits: Polynomials, lags: int, degree: int, data: Trajectories) -> DelayMap:
    return DelayMap.of(fits.fit(degree), lags, data, fits.misfit(degree))


def _refit(stepper: DelayMap, shaking: float, data: Trajectories) -> DelayMap:
    assert isinstance(stepper.law, Regression)
    fits = _fits(data, stepper.lags, shaking, 8 * _MOST_ROWS, stepper.law.degree)
    return replace(stepper, law=fits[0].fit(stepper.law.degree)) if fits else stepper
