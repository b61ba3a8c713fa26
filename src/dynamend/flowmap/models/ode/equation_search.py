"""The search for a vector field on a basis: its degree, sines, special terms and which terms to keep."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dynamend.core.trajectories import Schema, Trajectories
from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.sparsity import score, sparse
from dynamend.flowmap.models.ode.term_search import with_terms
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.models.polynomial.least_squares import Polynomials, coordinate_choices, highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import stepper_for
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.task import Candidate, Task

MOST_PARAMETERS = 420
_MOST_DEGREE, _MOST_QUADRATIC = 5, 900
_SEARCH_ROWS, _SEARCH_PAIRS, _ROWS, _PAIRS = 6000, 500, 100_000, 4000
_TANGENTS = 1.5e7  # rows × states × parameters, in one iteration
_BEYOND_NETWORKS = 1e-4  # the error, in standard deviations, while the states move one
_LONGEST_STRETCH = 500
_RIDGE = 1e-2
_MOST_BESIDE_TERMS = 150

Fit = Shot[VectorField]


@dataclass(frozen=True)
class EquationSearch(fitting.FieldData):
    task: Task

    @property
    def share(self) -> float:
        return self.task.settings.share

    def candidates(self) -> Iterator[Candidate]:
        shot = self._best_form()
        if self.by_pairs and fitting.misfit(shot) * max(self.pace.steps, 1) < _BEYOND_NETWORKS:
            yield self._candidate(_polished(shot, self.data), final=True)
            return
        fits = self._lengthened(shot)
        if fitting.is_noise(fits[-1]) and not self.pace.coarse:
            # Forecasts from noisy starts cannot tell these fits apart, and the last has used the most.
            yield self._candidate(sparse(fits[-1]), final=True)
            return
        best = min(fits, key=self._error)
        yield from (self._candidate(fit) for fit in (sparse(best), best))

    def _best_form(self) -> Fit:
        """The best polynomial, with or without sines, or else a small one with special terms."""
        ramp, variables, rates = self.rates(_SEARCH_ROWS)
        rates = rates - self.task.prior(variables) if self.task.prior else rates
        found: list[tuple[float, Fit]] = []
        for coordinates in map(_uncentred, coordinate_choices(self.data, variables[:, :-1])):
            most = min(MOST_PARAMETERS / rates.shape[1], len(self.data) / 2)
            top = highest_degree(len(coordinates), most, _MOST_DEGREE)
            if not found:  # products of two states are too common to go without
                top = max(
                    top,
                    highest_degree(
                        len(coordinates), min(_MOST_QUADRATIC / rates.shape[1], len(self.data) / 2), 2
                    ),
                )
            for scored in self._degrees(Polynomials(coordinates, variables, rates, top), top, ramp):
                if fitting.is_exact(scored[1]):
                    return scored[1]
                found.append(scored)
        ranked = [shot for _, shot in sorted(found, key=lambda scored: scored[0])]
        small = [shot for shot in ranked if len(shot.stepper.law.parameters) <= _MOST_BESIDE_TERMS]
        # A high degree imitates a corner or a force, and so hides it.
        best = ranked[0]
        for base in dict.fromkeys([found[0][1], *small[: self.task.settings.by_effort(0, 1, 2)]]):
            best = min(best, with_terms(base, self), key=score)
            if best.stepper.law.terms and (
                fitting.is_noise(best) or fitting.misfit(best) < 0.1 * fitting.misfit(ranked[0])
            ):
                break
        return best

    def _degrees(self, fits: Polynomials, top: int, ramp: float) -> Iterator[tuple[float, Fit]]:
        """Raise the degree until two in a row gain nothing."""
        scores, shot = [], None
        for degree in range(1, top + 1):
            shot = self._fitted(self._first_guess(fits, degree, ramp), shot)
            scores.append(score(shot))
            yield scores[-1], shot
            if np.argmin(scores) < len(scores) - 2:
                break

    def _first_guess(self, fits: Polynomials, degree: int, ramp: float) -> VectorField:
        regression, size = fits.fit(degree), self.data.spread / (self.pace.steps * self.data.schema.dt)
        regression = replace(
            regression, coefficients=regression.coefficients * regression.size / size, size=size
        )
        substeps = 8 if self.pace.coarse else 1
        return stepper_for(
            VectorField, Equation.of(regression, self.task.prior), self.data, ramp=ramp, substeps=substeps
        )

    @cached_property
    def _segments(self) -> Segments:
        if self.by_pairs:
            return Segments.of(self.data, 1, _SEARCH_PAIRS)
        return Segments.of(
            self.data, max(round(self.pace.steps), 3), _SEARCH_ROWS // self.task.settings.by_effort(2, 1, 1)
        )

    def _fitted(self, guess: VectorField, below: Fit | None) -> Fit:
        """From the guess, or from the fit of one degree less if that is nearer."""
        starts = [Shot.begun(guess, self._segments, below.states if below else None, ridge=_RIDGE, tail=3)]
        if below:
            stepper = replace(below.stepper, law=_widened(below.stepper.law, guess.law))
            starts.append(replace(below, stepper=stepper))
        starts.sort(key=fitting.misfit)
        shot = starts[0]
        if self.pace.coarse:
            shot = fitting.unfolded(shot)
            if below and guess.law.regression.degree <= 3 and fitting.misfit(shot) > 0.1:
                shot = min(shot, fitting.unfolded(starts[1]), key=fitting.misfit)
        rounds = 14 if self.by_pairs else 1 + (len(guess.law.parameters) < 150)
        return fitting.converged(shot, rounds, fitting.ROUGH if fitting.misfit(shot) > 0.03 else None)

    def _lengthened(self, shot: Fit) -> list[Fit]:
        """Fits on ever longer segments, while noise is all that is left or forecasts get better."""
        fits = [_polished(shot, self.data)] if self.by_pairs else []
        for steps in self.pace.lengths(self.data):
            shot = fitting.converged(
                fitting.lengthened(shot, steps, _affordable_rows(shot, self.share)), rounds=2
            )
            kept_up = bool(fits) and fitting.misfit(shot) < 1.03 * fitting.misfit(fits[-1])
            if fits and not kept_up and self._error(shot) > 0.97 * self._error(fits[-1]):
                break
            fits.append(shot)
            if steps > 12 * self.pace.steps:
                break
        return fits

    def _error(self, shot: Fit) -> float:
        return self.task.judge(self._candidate(shot).stepper)

    def _candidate(self, shot: Fit, final: bool = False) -> Candidate:
        if "finished" not in shot.__dict__:
            shot.__dict__["finished"] = fitting.finished(shot, self.task.train)
        return Candidate(
            _named(shot.stepper.law, self.train.schema),
            shot.__dict__["finished"],
            partial(self._refit, shot),
            final,
        )

    def _refit(self, shot: Fit, data: Trajectories) -> VectorField:
        if not shot.segments.free:
            return fitting.finished(_polished(shot, fitting.thinned(data, self.stride)), data)
        moved = self.moved(shot, data, len(shot.segments.drives), _affordable_rows(shot, self.share))
        return fitting.finished(_stretched(moved.improved(4), self.share), data)


def _stretched(shot: Fit, share: float) -> Fit:
    """Longer segments pin the coefficients further, as long as the paths still follow the data."""
    most = min(1.5 * max(map(len, shot.segments.data.runs)), _LONGEST_STRETCH)
    while fitting.is_noise(shot) and (steps := 2 * len(shot.segments.drives)) < most:
        longer = fitting.lengthened(shot, steps, _affordable_rows(shot, share)).improved(4)
        grown = len(longer.segments.drives) > len(shot.segments.drives)
        if not grown or fitting.misfit(longer) > 1.005 * fitting.misfit(shot):
            break
        shot = longer
    return shot


def _uncentred(coordinates: Coordinates) -> Coordinates:
    """Equations are sparse about the user's own zero, so it is kept where it is near the data."""
    near = np.abs(coordinates.centre) < 2 * coordinates.scale
    scale = coordinates.scale + near * np.abs(coordinates.centre)
    return replace(coordinates, centre=coordinates.centre * ~near, scale=scale)


def _widened(law: Equation, wider: Equation) -> Equation:
    coefficients = np.zeros_like(wider.regression.coefficients)
    coefficients[: len(law.regression.coefficients)] = law.regression.coefficients
    return replace(law, regression=replace(wider.regression, coefficients=coefficients))


def _affordable_rows(shot: Fit, share: float = 1) -> int:
    size = len(shot.scatter) * len(shot.stepper.law.parameters) * shot.stepper.substeps
    # More rows average out noise, but cannot mend a form that does not fit.
    share *= 0.3 if shot.segments.free and fitting.correlation(shot) > 0.3 else 1
    return int(min(share * _TANGENTS / max(size, 1), max(share, 1) * _ROWS))


def _polished(shot: Fit, data: Trajectories) -> Fit:
    """On many single steps, the rare and the fast ones counting in full."""
    pairs = min(_PAIRS, _affordable_rows(shot))
    return fitting.converged(replace(fitting.lengthened(shot, 1, pairs, data), tail=30), rounds=3)


def _named(law: Equation, schema: Schema) -> str:
    count = law.coefficient_count
    extras = ["sines"] * bool(len(law.regression.coordinates.waves))
    extras += [term.described(schema.states + schema.inputs) for term in law.terms]
    name = f"{'prior plus a remainder' if law.prior else 'vector field'} of degree {law.regression.degree}"
    return f"{name}{' with ' * bool(extras)}{', '.join(extras)} ({count} term{'s' * (count != 1)})"
