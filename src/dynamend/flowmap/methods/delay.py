"""A polynomial of the last few states and inputs (NARX), whose lags stand in for what is not measured."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.pairs import Pairs
from dynamend.flowmap.polynomials import Polynomials, highest_degree
from dynamend.flowmap.regression import Coordinates, Regression
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.flowmap.task import Candidate, Task
from dynamend.storable import storable

_LAGS = (2, 3, 4, 6, 12, 24)
_MOST_ROWS, _MOST_TERMS = 10_000, 300
_ROUND_OFF = 1e-12  # of the states' spread


@storable
class DelayMap(Stepper):
    """The hidden state is the last `lags` rows of states and inputs, newest first.

    `mean` stands in for a state that a history never shows.
    """

    law: Regression
    lags: int
    mean: Floats
    bounds: Floats
    noise: Floats
    wobble: Floats

    def start(self, history: History) -> Floats:
        """A gap takes the model's own forecast, and the system rests before the history begins."""
        rows = history.states.swapaxes(0, 1)
        first = np.broadcast_to(self.mean, rows[0].shape)
        for row in rows[::-1]:
            first = np.where(np.isnan(row), first, row)
        hidden = np.tile(np.hstack([first, history.inputs[:, 0]]), self.lags)
        for number, row in enumerate(rows[1:]):
            hidden = self.step(hidden, history.drive(number))
            np.copyto(hidden[:, : len(self.mean)], row, where=np.isfinite(row))
        return hidden

    def step(self, hidden: Any, drive: Drive) -> Any:
        xp, count = hidden.__array_namespace__(), len(self.mean)
        states = hidden[:, :count] + self.law(xp.concatenate([hidden, drive.after], axis=1))
        older = hidden[:, : -(count + drive.after.shape[1])]
        return xp.concatenate([xp.clip(states, *self.bounds), drive.after, older], axis=1)

    def observe(self, hidden: Any, inputs: Any) -> Any:
        return hidden[:, : len(self.mean)]

    @property
    def effort(self) -> tuple[float, float]:
        return self.law.effort


def worth_trying(task: Task) -> bool:
    return task.train.schema.regular and len(Pairs.of(task.train, 100, span=_LAGS[0])) >= 50


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("delay")
    found = []
    for lags in _LAGS:
        if not (fits := _fits(task.train, lags, _MOST_ROWS)):
            break
        polynomials, top = fits
        misfits = np.array([polynomials.misfit(degree) for degree in range(1, top + 1)]) / task.train.spread
        scores = np.log(np.maximum(misfits, _ROUND_OFF)).mean(axis=1)
        enough = 1 + int(np.argmax(scores < scores.min() + 0.02))
        exact = bool((misfits[enough - 1] < _ROUND_OFF).all())
        for degree in {enough} if exact else {enough, -(-enough // 2)}:
            stepper = _stepper(polynomials, lags, degree, task.train)
            name = f"delay map of degree {degree} with {lags} lags"
            found.append(Candidate(name, stepper, partial(_refit, stepper), final=exact))
        if exact:
            break
    if not found:
        raise InputError(
            "too few complete rows follow one another for --method delay. Use --method state-space."
        )
    yield min(found, key=lambda candidate: task.judge(candidate.stepper))


def _fits(data: Trajectories, lags: int, most_rows: int, degree: int = 0) -> tuple[Polynomials, int] | None:
    """The fits up to `degree`, or else the highest that the rows support; None if they are too few."""
    latest = Pairs.of(data, most_rows, span=lags).rows + lags - 1
    columns = np.hstack([data.states, data.inputs])
    terms = min(_MOST_TERMS, len(latest) / 4)
    if lags * columns.shape[1] > terms:
        return None
    variables = np.hstack([*(columns[latest - lag] for lag in range(lags)), data.inputs[latest + 1]])
    periods = np.tile(np.r_[data.schema.periods, np.zeros(data.inputs.shape[1])], lags)
    coordinates = Coordinates.spanning(variables, periods)
    degree = degree or highest_degree(len(coordinates), terms)
    return Polynomials(coordinates, variables, data.states[latest + 1] - data.states[latest], degree), degree


def _stepper(fits: Polynomials, lags: int, degree: int, data: Trajectories) -> DelayMap:
    misfit, width = fits.misfit(degree), lags * (len(data.spread) + data.inputs.shape[1])
    wobble = np.pad(misfit, (0, width - len(misfit)))
    mean = np.nanmean(data.states, axis=0)
    return DelayMap(fits.fit(degree), lags, mean, data.schema.bounds, 0 * misfit, wobble)


def _refit(stepper: DelayMap, data: Trajectories) -> DelayMap:
    fits = _fits(data, stepper.lags, 8 * _MOST_ROWS, stepper.law.degree)
    return replace(stepper, law=fits[0].fit(stepper.law.degree)) if fits else stepper
