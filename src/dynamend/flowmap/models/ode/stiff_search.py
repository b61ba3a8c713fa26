"""The search for a vector field in a stiff record, or one whose steps differ by orders of magnitude."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.equation_search import EquationSearch, Fit
from dynamend.flowmap.models.ode.integral_form import Guess, IntegralForm
from dynamend.flowmap.models.ode.stiff_field import StiffField
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.models.polynomial.regression import Coordinates, Regression
from dynamend.flowmap.pairs import stepper_for
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.task import Candidate

_INTERVALS, _FEWEST_INTERVALS = 3000, 20
_STIFF = 6  # a decay rate times a step, beyond which even a step of order 8 is unstable
_JUMPING = 2  # the same, without which no field jumps within a row
_CLEAN = 0.03  # of a typical change, left by the integral form
_GAIN = 3  # that a degree must bring, since any gains a little by imitating the quadrature's error
_TRIAL_PAIRS, _TRIAL_SUBSTEPS, _NOISY_DEGREE = 500, 30, 3
_RIDGE = 1e-8  # a fast rate may be far above its first guess


@dataclass(frozen=True)
class StiffSearch(EquationSearch):
    """Its first guesses come from the integral form, and its steppers are implicit."""

    @cached_property
    def needed(self) -> bool:
        if len(self._form) < _FEWEST_INTERVALS:
            return False
        if self.train.uneven:
            return True
        simplest = self._promising[0][0]
        least = _JUMPING if self._form.jumps else _STIFF
        return simplest.left < _CLEAN and self._form.stiffness(simplest.regression) > least

    def plain_candidate(self) -> Candidate:
        """The best polynomial on single steps. For even rows, the ordinary search tries everything else."""
        fits = []
        for shot in self._degrees(next(self._guesses())):
            if self._is_accurate(shot):
                return self._candidate(shot, final=True)
            fits.append(shot)
        return self._candidate(min(fits, key=fitting.plain_misfit))

    @property
    def stride(self) -> int:
        return 1

    @cached_property
    def by_pairs(self) -> bool:
        return min(guess.left for guesses in self._promising for guess in guesses) < _CLEAN

    @cached_property
    def _form(self) -> IntegralForm:
        return IntegralForm.of(self.data, _INTERVALS, self.task.prior)

    @cached_property
    def _promising(self) -> list[list[Guess]]:
        """For each choice of coordinates, the likeliest guess and those of up to two more degrees."""
        families = []
        for coordinates, top in self._choices(self._form.variables):
            guesses: list[Guess] = []
            for degree in range(1, top + 1):
                guesses.append(self._form.fit(coordinates, degree))
                first = int(np.argmin(list(map(self._demerit, guesses))))
                guesses = guesses[first:]
                if len(guesses) == 3 and self._can_jump(guesses[0]):
                    break
            families.append(guesses)
        return families

    def _demerit(self, guess: Guess) -> float:
        """The slow stretches count most in a guess, and a field that has no jumps may fit them too."""
        return guess.left * _GAIN**guess.regression.degree * (1 if self._can_jump(guess) else _GAIN**4)

    def _can_jump(self, guess: Guess) -> bool:
        """As far as the record asks for it. Among uneven rows a large change may be only a long step."""
        return self.train.uneven or not self._form.jumps or self._form.stiffness(guess.regression) > _JUMPING

    def _guesses(self) -> Iterator[Iterator[VectorField]]:
        if self.by_pairs:
            return ((self._stepper(guess.regression) for guess in family) for family in self._promising)
        return (
            map(partial(self._noisy_guess, coordinates), range(1, min(top, _NOISY_DEGREE) + 1))
            for coordinates, top in self._choices(self._form.variables)
        )

    def _noisy_guess(self, coordinates: Coordinates, degree: int) -> StiffField:
        """The one whose single steps miss least."""
        pairs = Segments.of(self.data, 1, _TRIAL_PAIRS)

        def miss(stepper: StiffField) -> float:
            rough = replace(stepper, tolerance=1e-2, substeps=_TRIAL_SUBSTEPS)
            return fitting.plain_misfit(Shot.begun(rough, pairs))

        fits = self._form.fit(coordinates, degree).regression, *self._form.noisy_fits(coordinates, degree)
        return min(map(self._stepper, fits), key=miss)

    def _stepper(self, regression: Regression) -> StiffField:
        steps = {"usual_step": self.data.schema.dt, "longest_step": self.data.longest_step}
        stepper = stepper_for(StiffField, Equation.of(regression, self.task.prior), self.data, **steps)
        return stepper.with_tolerance(fitting.TOLERANCES[1])

    def _fitted(self, guess: VectorField, below: Fit | None) -> Fit:
        # The few rows in a jump say most, so they must not count as outliers.
        shot = self._starts(guess, below, ridge=_RIDGE, tail=30 if self.by_pairs else 3)[0]
        return fitting.converged(shot, rounds=10)
