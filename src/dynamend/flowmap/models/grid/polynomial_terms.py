"""Fitting a field's polynomial terms to frames that are taken as exact: an equation, and corrections of a step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.gridded import GriddedTrajectories
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.field_stepper import FieldStepper
from dynamend.flowmap.models.grid.pde_regression import regressions
from dynamend.flowmap.models.grid.pde_search import CLEAR_GAIN, Design, first_designs, searched
from dynamend.flowmap.models.grid.pde_term import PdeTerm
from dynamend.flowmap.models.grid.transitions import Transitions, drawn_rows

_FIT_VALUES, _SEARCH_VALUES, _TRIAL_VALUES = 2e5, 3e4, 4e4
_FEWEST_STRETCHES = 8
_TRIAL_STEPS = 8
_SUBSTEPS = (1, 2, 3, 5, 8, 13)
_STIFFEST = 5  # substeps, after which an equation that has not begun to settle is unstable in itself
_SHAKING = 0.3  # of a step's error
_RIDGES = (0.03, 0.5)  # of a step's error
_CHEAP_FLOPS = 1e7
_WORST = 3.0  # standard deviations


def _spaced(total: int, count: int) -> Ints:
    return np.unique(np.linspace(0, total - 1, count).astype(int))


@dataclass(frozen=True)
class PolynomialFitter:
    """`share` scales how many frames are drawn from `data`."""

    data: GriddedTrajectories
    channels: Channels
    share: float

    def _drawn(self, steps: int, values: float, seed: int) -> Transitions:
        count = max(self.share * values / len(self.data.spread), _FEWEST_STRETCHES)
        steps = min(steps, self.data.rows_left.max())
        return Transitions.of(self.data, drawn_rows(self.data, steps, count, seed), steps)

    @cached_property
    def _trials(self) -> Transitions:
        """One passes through the largest increment of the sample."""
        steps = min(_TRIAL_STEPS, self.data.rows_left.max())
        sample = self._drawn(steps, _FIT_VALUES / 2, seed=1)
        liveliest = (np.abs(np.diff(sample.states, axis=1)) / self.data.spread).max(axis=(1, 2)).argmax()
        count = max(int(self.share * _TRIAL_VALUES / steps / len(self.data.spread)), 2)
        return sample.take(np.unique(np.r_[liveliest, _spaced(sample.stretches, count)]))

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

    def cost(self, stepper: FieldStepper) -> float:
        """The error, raised by the fourth root of a large field's work: twice the work must gain a sixth."""
        return float(self.error(stepper) * (1 + stepper.term_flops / _CHEAP_FLOPS) ** 0.25)

    def chosen_design(self, blank: FieldStepper, starts: list[Design]) -> Design:
        few = self._drawn(2, _SEARCH_VALUES, seed=2)
        starts = starts or first_designs(len(self.channels.lattice.axes))
        return searched(starts, lambda design: self._integrated(blank, design, few)[1], self.channels)[0]

    def equation(self, blank: FieldStepper, design: Design) -> FieldStepper:
        """With half as many substeps again as the trials need, since a forecast may be livelier than they."""
        term, _ = self._integrated(blank, design, self._drawn(2, _FIT_VALUES, seed=0))
        return replace(blank, terms=(replace(term, substeps=3 * term.substeps // 2),))

    def _integrated(self, blank: FieldStepper, design: Design, data: Transitions) -> tuple[PdeTerm, float]:
        """With the substeps beyond which more gain little, and its `cost`."""
        (term,) = regressions(design, self.channels, data, corrects=False)
        best, least, still = term, np.inf, self.error(blank)
        for substeps in _SUBSTEPS:
            error = self.cost(replace(blank, terms=(finer := replace(term, substeps=substeps),)))
            if error < CLEAR_GAIN * least:
                best, least = finer, error
            elif least < still or substeps >= _STIFFEST:
                break
        return best, least

    def corrected(self, stepper: FieldStepper, designs: Sequence[Design | None]) -> FieldStepper:
        """With further terms, each fitted to what is left, while they pay. A design that is None is searched for."""
        least = self.cost(stepper)
        for given in designs:
            data = self._drawn(1, _FIT_VALUES, seed=len(stepper.terms)).solved_by(stepper.step)
            if data.stretches < 4:
                break
            design, left = self._chosen_correction(data, given)
            if not left < CLEAR_GAIN * self._size(data.solved - data.states[:, 1]):
                break
            terms = regressions(design, self.channels, data, True, [ridge * left for ridge in _RIDGES])
            rivals = [stepper.with_term(term, self.channels, data) for term in terms]
            costs = np.array([self.cost(rival) for rival in rivals])
            if not costs.min() < CLEAR_GAIN * least:
                break
            # Of those that forecast about as well, the steadiest is safest in a long run.
            stepper, least = rivals[np.flatnonzero(CLEAR_GAIN * costs <= costs.min())[-1]], costs.min()
        return stepper

    def _chosen_correction(self, data: Transitions, given: Design | None) -> tuple[Design, float]:
        count = min(
            max(int(1.5 * self.share * _SEARCH_VALUES) // len(self.data.spread), _FEWEST_STRETCHES),
            data.stretches,
        )
        rows = _spaced(data.stretches, count)
        held, seen = data.take(rows[::3]), data.take(np.delete(rows, slice(None, None, 3)))

        def error(design: Design) -> float:
            if design.weak:
                return np.inf
            (term,) = regressions(design, self.channels, seen, corrects=True)
            return self._size(
                held.solved + term(held.states[:, 0], held.solved, held.drive(0)) - held.states[:, 1]
            )

        if given:
            return given, error(given)
        starts = [each._replace(weak=False) for each in first_designs(len(self.channels.lattice.axes))]
        return searched(starts, error, self.channels, len(self.channels.centre))
