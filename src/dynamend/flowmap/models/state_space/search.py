"""Choosing a state-space model's family, order and size on held-out blocks, within a fixed amount of work."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.state_space import guesses
from dynamend.flowmap.models.state_space.assembly import best_first, stepper_of
from dynamend.flowmap.models.state_space.folds import folds
from dynamend.flowmap.models.state_space.guesses import FAMILIES, Shape
from dynamend.flowmap.models.state_space.record import Record, Scaling
from dynamend.flowmap.models.state_space.shooting import LANE, Fit, iteration_work
from dynamend.numerics.threads import in_threads
from dynamend.progress import log

_SEARCH_ROWS = 6 * LANE
# What a model must achieve to displace a plainer one. A long record shows a small gain from a
# higher order more surely. More units must always earn more, as they go astray beyond the data.
_CLEAR_GAIN, _CLEAR_GAIN_IF_LONG = 0.96, 0.985
_CLEAR_LINEAR_GAIN, _CLOSE = 0.8, 1.25
_MOST_WEIGHTS = 900
_COMPILING_WORK = 1.2


class Trial(NamedTuple):
    """A shape's held-out error, and its fits on each fold, best first."""

    shape: Shape
    error: float
    fits: list[list[Fit]]


@dataclass
class Search:
    """Tries the neighbours of the best shape so far, until none is better or `budget` is spent."""

    data: Trajectories
    seed: int
    budget: float
    trials: dict[Shape, Trial] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.whole = Record.of(self.data, Scaling.of(self.data))
        self.outputs, self.inputs = self.whole.outputs.shape[1], self.whole.inputs.shape[1]
        self.folds = folds(self.data, self.whole, max(_SEARCH_ROWS // self.outputs, 2 * LANE))
        self.driven = bool(np.diff(self.whole.inputs, axis=0)[self.whole.age[1:] > 0].any())
        self._linear: dict[tuple[int, int], list[Fit]] = {}

    def best(self, first: Shape | None = None) -> Trial:
        best = self._trial(first or self._first_shape())
        while True:
            before = best
            for moves in (_other_families, _other_orders, _other_sizes):
                for shape in moves(best.shape):
                    if shape.order > self.outputs and (shape in self.trials or self._affordable(shape)):
                        best = min(best, self._trial(shape, best), key=partial(self._handicapped, best))
            if best is before:
                return best

    def leaders(self, best: Trial) -> list[list[Fit]]:
        """The fits to average. A short record cannot tell close shapes apart, so it keeps a few."""
        if len(self.folds) == 1:
            return best.fits
        close = (t for t in self.trials.values() if t is not best and t.error < _CLOSE * best.error)
        return [[ranked[0] for ranked in t.fits] for t in (best, *sorted(close, key=lambda t: t.error)[:2])]

    def _handicapped(self, best: Trial, trial: Trial) -> float:
        """Of two models that are about as good, the smaller or plainer one extrapolates better."""
        ranks = [(t.shape.order, t.shape.units, list(FAMILIES).index(t.shape.family)) for t in (trial, best)]
        sure = (
            len(self.whole) > 4 * _SEARCH_ROWS and trial.shape._replace(order=best.shape.order) == best.shape
        )
        return trial.error / ((_CLEAR_GAIN_IF_LONG if sure else _CLEAR_GAIN) if ranks[0] > ranks[1] else 1)

    def _first_shape(self) -> Shape:
        """With inputs and a long record, linear models are a cheap guide to the order."""
        if not self.driven:
            return Shape("tanh", self.outputs + 2, 12)
        shape = Shape("linear", self.outputs + min(self.outputs, 3), 4)
        while len(self.folds) == 1 and self._affordable(higher := shape._replace(order=shape.order + 2)):
            if self._trial(higher).error > _CLEAR_LINEAR_GAIN * self._trial(shape).error:
                break
            shape = higher
        return shape._replace(family="polynomial")

    def _affordable(self, shape: Shape) -> bool:
        weights = _weights(shape, self.inputs, self.outputs)
        rows = len(self.folds[0].fitted)
        work = 80 * len(self.folds) * iteration_work(rows, shape.order, self.outputs, weights)
        return weights <= min(_MOST_WEIGHTS, rows * self.outputs / 3) and work <= self.budget

    def _trial(self, shape: Shape, parent: Trial | None = None) -> Trial:
        if shape in self.trials:
            return self.trials[shape]
        if shape[1:] not in self._linear:
            records = [fold.record for fold in self.folds]
            self._linear[shape[1:]] = self._run(partial(guesses.linear_fit, r, shape) for r in records)
            self.budget -= _COMPILING_WORK
        if shape.family == "linear":
            fits = self._linear[shape[1:]]
        else:
            fits = self._run(job for k in range(len(self.folds)) for job in self._jobs(shape, k, parent))
        each = len(fits) // len(self.folds)
        ranked = [best_first(fits[k * each : (k + 1) * each], fold) for k, fold in enumerate(self.folds)]
        errors = [
            fold.unseen.typical_error(stepper_of(r[:1])) for r, fold in zip(ranked, self.folds, strict=True)
        ]
        self.trials[shape] = Trial(shape, float(np.mean(errors)), ranked)
        log.debug(f"    {shape}: held-out error {np.mean(errors):.3g}")
        return self.trials[shape]

    def _jobs(self, shape: Shape, k: int, parent: Trial | None) -> list[Callable[[], Fit]]:
        """Several starts, as one alone often ends in a poor minimum."""
        record, linear = self.folds[k].record, self._linear[shape[1:]][k]
        guess = partial(guesses.from_windows, record, shape)
        starts: list[Callable[[np.random.Generator], Fit]] = [guess, guess]
        if self.driven:
            starts = [partial(guesses.from_linear, linear, shape, staged=s) for s in (True, False)]
            if len(self.folds) > 1:
                starts.append(starts[-1])
            if np.mean(linear.errors**2) > 0.2:
                starts[-1] = guess
        if (
            parent
            and parent.shape.family == shape.family
            and min(np.subtract(shape[1:], parent.shape[1:])) >= 0
        ):
            starts[-1] = partial(guesses.widened, parent.fits[k][0], shape)
        seeds = (np.random.default_rng([self.seed, len(self.trials), k, n]) for n in range(len(starts)))
        return [partial(_settled, start, rng) for start, rng in zip(starts, seeds, strict=True)]

    def _run(self, jobs: Iterable[Callable[[], Fit]]) -> list[Fit]:
        fits = in_threads(call, jobs)
        self.budget -= sum(fit.work for fit in fits)
        return fits


def _other_families(shape: Shape) -> Iterator[Shape]:
    return (shape._replace(family=family) for family in FAMILIES)


def _other_orders(shape: Shape) -> Iterator[Shape]:
    steps = (1, 2, -1) if shape.order < 4 else (2, -1)
    return (shape._replace(order=shape.order + step) for step in steps if shape.order + step > 0)


def _other_sizes(shape: Shape) -> Iterator[Shape]:
    return iter([shape._replace(units=2 * shape.units)] if shape.family != "linear" else [])


def _weights(shape: Shape, inputs: int, outputs: int) -> int:
    width = shape.order + inputs + 1
    return width * shape.units + (width + shape.units) * (shape.order + outputs)


def _settled(start: Callable[[np.random.Generator], Fit], rng: np.random.Generator) -> Fit:
    return guesses.polished(start(rng), rounds=2)
