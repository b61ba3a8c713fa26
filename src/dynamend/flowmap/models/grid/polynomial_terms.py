"""Fitting a field's polynomial terms to frames that are taken as exact: an equation, and corrections of a step."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import GriddedTrajectories
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.field_stepper import FieldStepper
from dynamend.flowmap.models.grid.pde_regression import regression
from dynamend.flowmap.models.grid.pde_search import CLEAR_GAIN, Design, first_designs, searched
from dynamend.flowmap.models.grid.pde_term import PdeTerm
from dynamend.flowmap.models.grid.transitions import Transitions, drawn_rows
from dynamend.progress import log

_FIT_VALUES, _SEARCH_VALUES, _TRIAL_VALUES = 2e5, 3e4, 4e4
_FEWEST_STRETCHES = 12
_TRIAL_STEPS = 8
_MOST_SUBSTEPS = 16
_SHAKING = 0.3  # of a step's error
_RIDGES = (0.01, 0.1, 1.0)  # of a step's error
_WORST = 3.0  # standard deviations


@dataclass(frozen=True)
class PolynomialFitter:
    """`share` scales how many frames are drawn from `data`."""

    data: GriddedTrajectories
    channels: Channels
    share: float

    def _drawn(self, steps: int, values: float, seed: int, fewest: int = _FEWEST_STRETCHES) -> Transitions:
        count = max(self.share * values / len(self.data.spread), fewest)
        return Transitions.of(self.data, drawn_rows(self.data, min(steps, self.data.rows_left.max()), count, seed), min(steps, self.data.rows_left.max()))

    @cached_property
    def _trials(self) -> Transitions:
        return self._drawn(_TRIAL_STEPS, _TRIAL_VALUES / _TRIAL_STEPS, seed=1, fewest=2)

    @cached_property
    def _ripples(self) -> Floats:
        return self.data.spread * np.random.default_rng(0).normal(size=self._trials.solved.shape)

    def _size(self, misses: Floats) -> float:
        return float(np.sqrt(np.mean(np.fmin(np.abs(misses) / self.data.spread, _WORST) ** 2)))

    @np.errstate(all="ignore")
    def step_error(self, stepper: FieldStepper) -> float:
        trials = self._trials
        return self._size(stepper.step(trials.solved, trials.drive(0)) - trials.states[:, 1])

    @np.errstate(all="ignore")
    def error(self, stepper: FieldStepper) -> float:
        """Of short forecasts. Their starts have ripples like the model's own errors, which show up instability."""
        trials, errors = self._trials, []
        states = trials.solved + _SHAKING * self.step_error(stepper) * self._ripples
        for row in range(trials.steps):
            states = stepper.step(states, trials.drive(row))
            errors.append(self._size(states - trials.states[:, row + 1]))
        return float(np.mean(errors))

    def chosen_equation(self, blank: FieldStepper, starts: list[Design]) -> tuple[Design, float]:
        few = self._drawn(2, _SEARCH_VALUES, seed=2)
        return searched(
            starts or first_designs(len(self.channels.lattice.axes)),
            lambda design: self.error(replace(blank, terms=(self._integrated(design, few),))),
            self.channels,
        )

    def equation(self, blank: FieldStepper, design: Design) -> FieldStepper:
        return replace(blank, terms=(self._integrated(design, self._drawn(2, _FIT_VALUES, seed=0), margin=5),))

    @np.errstate(all="ignore")
    def _integrated(self, design: Design, data: Transitions, margin: float = 1) -> PdeTerm:
        """With the substeps at which the integrator's error is well below the equation's, in the liveliest frames."""
        term = regression(design, self.channels, data, corrects=False)
        liveliest = np.argsort(-np.abs((data.states[:, 1] - data.solved) / self.data.spread).max(axis=1))
        hard = data.take(liveliest[: 1 + 2000 // len(self.data.spread)])
        coarse = term(hard.solved, hard.solved, hard.drive(0))
        while term.substeps < _MOST_SUBSTEPS:
            finer = replace(term, substeps=2 * term.substeps)
            fine = finer(hard.solved, hard.solved, hard.drive(0))
            miss = self._size(hard.solved + fine - hard.states[:, 1])
            if margin * self._size(coarse - fine) <= 0.3 * miss and (miss < 1 or term.substeps >= 4):
                break
            term, coarse = finer, fine
        return term

    def corrected(self, stepper: FieldStepper, most: int) -> FieldStepper:
        """With up to `most` more terms, each fitted to what is left, while they improve short forecasts."""
        least = self.error(stepper)
        for _ in range(most):
            data = self._drawn(1, _FIT_VALUES, seed=len(stepper.terms)).solved_by(stepper.step)
            if data.count < 4:
                break
            design, left = self._chosen_correction(data)
            if not left < CLEAR_GAIN * self._size(data.solved - data.states[:, 1]):
                break
            terms = [regression(design, self.channels, data, True, ridge * left) for ridge in _RIDGES]
            rivals = [replace(stepper, terms=(*stepper.terms, term)) for term in terms]
            errors = np.array([self.error(rival) for rival in rivals])
            log.debug(f"    {design} {left} {errors} {least}")
            if not errors.min() < CLEAR_GAIN * least:
                break
            # Of those that forecast about as well, the steadiest is safest in a long run.
            stepper, least = rivals[np.flatnonzero(CLEAR_GAIN * errors <= errors.min())[-1]], errors.min()
        return stepper

    def _chosen_correction(self, data: Transitions) -> tuple[Design, float]:
        count = min(max(int(1.5 * self.share * _SEARCH_VALUES) // len(self.data.spread), _FEWEST_STRETCHES), data.count)
        held, seen = data.take(slice(count // 3)), data.take(slice(count // 3, count))

        def error(design: Design) -> float:
            if design.weak:
                return np.inf
            term = regression(design, self.channels, seen, corrects=True)
            return self._size(held.solved + term(held.states[:, 0], held.solved, held.drive(0)) - held.states[:, 1])

        starts = [each._replace(weak=False) for each in first_designs(len(self.channels.lattice.axes))]
        return searched(starts, error, self.channels, self.channels.variables)
