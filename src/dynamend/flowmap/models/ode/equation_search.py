"""The search for a vector field on a basis: its degree, sines, special terms and which terms to keep."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Schema, Trajectories
from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.sparsity import PRICE, score, sparse
from dynamend.flowmap.models.ode.term_search import with_terms
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.models.polynomial.least_squares import Polynomials, coordinate_choices, highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import stepper_for
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.task import Candidate, Task
from dynamend.numerics.basis import term_count

MOST_PARAMETERS = 420
_MOST_DEGREE, _MOST_QUADRATIC = 5, 900
_SEARCH_ROWS, _SEARCH_PAIRS, _ROWS, _PAIRS = 6000, 500, 100_000, 4000
_TANGENTS = 1.5e7  # rows × states × parameters, in one iteration
_BEYOND_NETWORKS = 1e-4  # the error, in standard deviations, while the states move one
_LONGEST_SEARCH, _LONGEST_STRETCH = 150, 500  # steps in a segment
_RIDGE = 1e-2
_PATIENCE, _NEARLY_WHITE = 4, 0.05  # further rounds, and the correlation of residuals that earns them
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
        if self._is_accurate(shot):
            yield self._candidate(_polished(shot, self.data), final=True)
            return
        fits = self._lengthened(shot)
        if fitting.is_noise(fits[-1]) and not self.pace.coarse:
            # Forecasts from noisy starts cannot tell these fits apart, and the last has used the most.
            yield self._candidate(sparse(fits[-1]), final=True)
            return
        best = min(fits, key=self._error)
        yield from (self._candidate(fit) for fit in (sparse(best), best))

    def rough_candidate(self) -> Candidate:
        """One quick fit, of the degree that the differences ask for: all that is worth doing if states are hidden."""
        ramp, variables, rates = self._rates
        coordinates, top = self._choices(variables)[0]
        fits, rows = Polynomials(coordinates, variables, rates, top), len(rates) / self.span

        def criterion(degree: int) -> float:
            price = PRICE * term_count(len(coordinates), degree)
            return float((2 * rows * np.log(fits.misfit(degree) + 1e-300) + price).sum())

        guess = self._first_guess(fits, ramp, min(range(1, top + 1), key=criterion))
        shot = self._starts(guess, None, ridge=_RIDGE, tail=3)[0]
        return self._candidate(fitting.converged(shot, 2, fitting.ROUGH))

    def _is_accurate(self, shot: Fit) -> bool:
        small = fitting.misfit(shot) * max(self.pace.steps, 1) < _BEYOND_NETWORKS
        return self.by_pairs and small and fitting.follows_every_row(shot)

    def _best_form(self) -> Fit:
        """The best polynomial, with or without sines, or else a small one with special terms."""
        families: list[list[Fit]] = []
        for guesses in self._guesses():
            families.append(fits := [])
            for shot in self._degrees(guesses):
                fits.append(shot)
                if fitting.is_exact(shot):
                    return shot
                # Two more degrees gain nothing on an accurate fit: it has reached the data's own rounding.
                if len(fits) > 2 and self._is_accurate(fits[-3]) and not _far_better(shot, fits[-3], 3):
                    return fits[-3]
        plain, *others = families
        best = min(plain, key=score)
        found = plain + [shot for fits in others for shot in fits if _earns_sines(shot, best)]
        return self._with_terms(found)

    def _with_terms(self, found: list[Fit]) -> Fit:
        """A high degree imitates a corner or a force, and so hides it. So low degrees get special terms too."""
        ranked = sorted(found, key=score)
        small = [shot for shot in ranked if len(shot.stepper.law.parameters) <= _MOST_BESIDE_TERMS]
        best = ranked[0]
        low = (
            found[:2]
            if best.stepper.law.regression.degree > 2 and found[1:] and found[1] in small
            else found[:1]
        )
        for base in dict.fromkeys([*low, *small[: self.task.settings.by_effort(0, 1, 2)]]):
            best = min(best, with_terms(base, self, best), key=score)
            if best.stepper.law.terms and (fitting.is_noise(best) or _far_better(best, ranked[0], 10)):
                break
        return best

    @cached_property
    def _rates(self) -> tuple[float, Floats, Floats]:
        ramp, variables, rates = self.rates(_SEARCH_ROWS)
        return ramp, variables, rates - self.task.prior(variables) if self.task.prior else rates

    def _choices(self, variables: Floats) -> list[tuple[Coordinates, int]]:
        """Plain coordinates and then any with sines, each with the highest degree that can be afforded."""

        def top(coordinates: Coordinates, parameters: int, limit: int) -> int:
            terms = min(parameters / len(self.data.spread), len(self.data) / 2)
            return highest_degree(len(coordinates), terms, limit)

        plain, *others = map(uncentred, coordinate_choices(self.data, variables[:, :-1]))
        # Products of two states are too common to go without.
        highest = max(top(plain, MOST_PARAMETERS, _MOST_DEGREE), top(plain, _MOST_QUADRATIC, 2))
        return [(plain, highest), *((each, top(each, MOST_PARAMETERS, _MOST_DEGREE)) for each in others)]

    def _guesses(self) -> Iterator[Iterator[VectorField]]:
        """For each choice of coordinates, first guesses of rising degree."""
        ramp, variables, rates = self._rates
        for coordinates, top in self._choices(variables):
            fits = Polynomials(coordinates, variables, rates, top)
            yield map(partial(self._first_guess, fits, ramp), range(1, top + 1))

    def _degrees(self, guesses: Iterator[VectorField]) -> Iterator[Fit]:
        """Raise the degree until two in a row gain nothing."""
        scores, shot = [], None
        for guess in guesses:
            yield (shot := self._fitted(guess, shot))
            scores.append(score(shot))
            if np.argmin(scores) < len(scores) - 2:
                break

    def _first_guess(self, fits: Polynomials, ramp: float, degree: int) -> VectorField:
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
        steps = int(np.clip(round(self.pace.steps), 3, _LONGEST_SEARCH))
        return Segments.of(self.data, steps, _SEARCH_ROWS // self.task.settings.by_effort(2, 1, 1))

    def _starts(self, guess: VectorField, below: Fit | None, **options: float) -> list[Fit]:
        """The guess and the fit of one degree less, the nearer first."""
        starts = [Shot.begun(guess, self._segments, below.states if below else None, **options)]
        if below:
            stepper = replace(below.stepper, law=_widened(below.stepper.law, guess.law))
            starts.append(replace(below, stepper=stepper))
        return sorted(starts, key=fitting.misfit)

    def _fitted(self, guess: VectorField, below: Fit | None) -> Fit:
        shot, *other = self._starts(guess, below, ridge=_RIDGE, tail=3)
        if self.pace.coarse:
            shot = fitting.unfolded(shot)
            if other and guess.law.regression.degree <= 3 and fitting.misfit(shot) > 0.1:
                shot = min(shot, fitting.unfolded(other[0]), key=fitting.misfit)
        rounds = 14 if self.by_pairs else 1 + (len(guess.law.parameters) < 150)
        return fitting.converged(shot, rounds, fitting.ROUGH if fitting.misfit(shot) > 0.03 else None)

    def _lengthened(self, shot: Fit) -> list[Fit]:
        """Fits on ever longer segments, while noise is all that is left or forecasts get better."""
        fits = [_polished(shot, self.data)] if self.by_pairs else []
        for steps in self.pace.lengths(self.data):
            white = fitting.is_noise(shot)
            shot = fitting.converged(
                fitting.lengthened(shot, steps, _affordable_rows(shot, self.share)), rounds=2
            )
            shot = _whitened(shot) if white else shot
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
            described(shot.stepper.law, self.train.schema),
            shot.__dict__["finished"],
            partial(self._refit, shot),
            final,
        )

    def _refit(self, shot: Fit, data: Trajectories) -> VectorField:
        if not shot.segments.free:
            return fitting.finished(_polished(shot, fitting.thinned(data, self.stride)), data)
        moved = self.moved(
            shot, data, len(shot.segments.drives), _affordable_rows(shot, self.share)
        ).improved(4)
        moved = _whitened(moved) if fitting.correlation(shot) < _NEARLY_WHITE else moved
        return fitting.finished(_stretched(moved, self.share), data)


def _far_better(shot: Fit, other: Fit, factor: float) -> bool:
    return factor * fitting.misfit(shot) < fitting.misfit(other)


def _earns_sines(shot: Fit, polynomial: Fit) -> bool:
    """Sines that only add freedom gain a little on any record. True ones save terms, or halve the misfit."""
    fewer = len(shot.stepper.law.parameters) <= len(polynomial.stepper.law.parameters)
    return fewer or _far_better(shot, polynomial, 2)


def _whitened(shot: Fit) -> Fit:
    """More iterations for a field that left only noise before, since a few hard segments converge late."""
    for _ in range(_PATIENCE):
        if fitting.is_noise(shot):
            break
        before, shot = shot, shot.settled(1).improved(3)
        if not _far_better(shot, before, 1.002):
            break
    return shot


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


def uncentred(coordinates: Coordinates) -> Coordinates:
    """Equations are sparse about the user's own zero, so it is kept where it is near the data."""
    near = np.abs(coordinates.centre) < 2 * coordinates.scale
    scale = coordinates.scale + near * np.abs(coordinates.centre)
    return replace(coordinates, centre=coordinates.centre * ~near, scale=scale)


def _widened(law: Equation, wider: Equation) -> Equation:
    coefficients = np.zeros_like(wider.regression.coefficients)
    scaled = law.regression.coefficients * law.regression.size / wider.regression.size
    coefficients[: len(scaled)] = scaled
    return law.around(replace(wider.regression, coefficients=coefficients))


def _affordable_rows(shot: Fit, share: float = 1) -> int:
    size = len(shot.scatter) * len(shot.stepper.law.parameters) * shot.stepper.usual_substeps
    # More rows average out noise, but cannot mend a form that does not fit.
    share *= 0.3 if shot.segments.free and fitting.correlation(shot) > 0.3 else 1
    return int(min(share * _TANGENTS / max(size, 1), max(share, 1) * _ROWS))


def _polished(shot: Fit, data: Trajectories) -> Fit:
    """On many single steps, the rare and the fast ones counting in full."""
    pairs = min(_PAIRS, _affordable_rows(shot))
    return fitting.converged(replace(fitting.lengthened(shot, 1, pairs, data), tail=30), rounds=3)


def described(law: Equation, schema: Schema) -> str:
    count = law.coefficient_count
    extras = ["sines"] * bool(len(law.regression.coordinates.waves))
    extras += [term.described(schema.states + schema.inputs) for term in law.terms]
    name = f"{'prior plus a remainder' if law.prior else 'vector field'} of degree {law.regression.degree}"
    return f"{name}{' with ' * bool(extras)}{', '.join(extras)} ({count} term{'s' * (count != 1)})"
