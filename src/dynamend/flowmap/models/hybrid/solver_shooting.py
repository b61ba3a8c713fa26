"""A solver's error from a noisy or gappy table: the term and the states are fitted together, by shooting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.hybrid.mended_map import MendedMap, StandIn
from dynamend.flowmap.models.hybrid.single_steps import SingleSteps, named
from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.sparsity import PRICE
from dynamend.flowmap.models.polynomial import networks
from dynamend.flowmap.models.polynomial.regression import Coordinates, Regression
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.task import Candidate
from dynamend.numerics.basis import term_count
from dynamend.numerics.pruning import worth_keeping

_MOST_PARAMETERS, _MOST_DEGREE = 420, 5
_SEARCH_ROWS, _ROWS, _FEWEST_ROWS = 3000, 20_000, 300
_PASSES = 15  # over the rows, with their derivatives, in one stage of the search
_LONGEST_SEARCH, _LONGEST_SEGMENT = 150, 400  # steps
_LEADERS = 5
_KEPT_UP = 1.05  # times the misfit of the shortest segments
_RIDGE = 1e-2
_NETWORK_SECONDS = 3.0  # nominal

type Fit = Shot[MendedMap]


@dataclass(frozen=True)
class Shooting:
    steps: SingleSteps
    most_rows: int
    stand_in: StandIn | None = None

    @classmethod
    def of(cls, steps: SingleSteps) -> Shooting | None:
        """None if the states are too many, or if the solver is too costly and nothing can stand in for it."""
        if len(steps.data.spread) * (1 + len(steps.coordinates[0])) > networks.MOST_PARAMETERS:
            return None
        rows = int(steps.solver.affordable(steps.settings.share) / (_PASSES * (len(steps.data.spread) + 2)))
        if rows < min(_SEARCH_ROWS, len(steps.data)) and (stand_in := steps.stand_in()):
            return cls(steps, _ROWS, stand_in)
        return cls(steps, min(rows, _ROWS)) if rows >= min(_FEWEST_ROWS, len(steps.data)) else None

    def candidates(self) -> Iterator[Candidate]:
        """Forms are ranked on short segments, and the leading ones again on the longest that the best can follow."""
        data = self.steps.data
        segments = Segments.of(data, self._shortest, min(self.most_rows, _SEARCH_ROWS))
        alone = Shot.begun(self._stepper(self.steps.nothing), segments, ridge=_RIDGE, tail=3).settled(3)
        first, *others = sorted(self._polynomials(alone), key=_score)[:_LEADERS]
        best = self._lengthened(first)
        if best is not first:
            best = min(
                best, *(_converged(replace(best, stepper=each.stepper)) for each in others), key=_score
            )
        pruned = _sparse(best)
        white = fitting.is_noise(pruned)
        if len(pruned.stepper.law.parameters):
            yield self._candidate(alone)
        yield self._candidate(pruned, final=white)
        if white:
            return
        yield self._candidate(best)
        if law := self.steps.network(0):
            law = replace(law, coefficients=0 * law.coefficients, size=self._size)
            shot = replace(alone, stepper=self._stepper(law), ridge=networks.RIDGE).reweighed()
            seconds = _NETWORK_SECONDS * self.steps.settings.share
            yield self._candidate(networks.within(shot, seconds, 1e-2))

    @cached_property
    def _pace(self) -> fitting.Pace:
        return fitting.Pace.of(self.steps.data)

    @cached_property
    def _size(self) -> Floats:
        return self.steps.data.spread / max(self._pace.steps, 1)

    def _stepper(self, law: Regression) -> MendedMap:
        return replace(self.steps.stepper(law), stand_in=self.stand_in).imitation

    @cached_property
    def _shortest(self) -> int:
        """The steps of a segment in which the states move a standard deviation; more if there are gaps."""
        measured = np.isfinite(self.steps.data.states).mean()
        return min(round(max(self._pace.steps, 3) / np.sqrt(measured)), _LONGEST_SEARCH)

    def _polynomials(self, alone: Fit) -> list[Fit]:
        """For each choice of coordinates, rising degrees until two in a row gain nothing."""
        found, outputs = list[Fit](), len(self._size)
        most = min(_MOST_PARAMETERS / outputs, len(self.steps.data) / 4)
        for coordinates in self.steps.coordinates:
            fits, shot = list[Fit](), alone
            for degree in range(1, _MOST_DEGREE + 1):
                if term_count(len(coordinates), degree) > most and (fits or found):
                    break
                law = _widened(shot.stepper.law if fits else None, coordinates, degree, self._size)
                fits.append(shot := _converged(replace(shot, stepper=replace(shot.stepper, law=law))))
                if fitting.is_noise(shot) and len(fits) > 1 and _score(fits[-2]) < _score(shot):
                    break
                if np.argmin(list(map(_score, fits))) < len(fits) - 2:
                    break
            found += fits
        return found

    def _lengthened(self, shot: Fit, limit: int = _LONGEST_SEGMENT) -> Fit:
        """Longer segments pin the term further, as long as the paths keep up with the data."""
        most = _KEPT_UP * fitting.misfit(shot)
        while (steps := 2 * len(shot.segments.drives) + 1) < 1.2 * limit:
            longer = _converged(fitting.lengthened(shot, steps, self.most_rows))
            if fitting.misfit(longer) > most or len(longer.segments.drives) <= len(shot.segments.drives):
                break
            shot = longer
        return shot

    def _candidate(self, shot: Fit, final: bool = False) -> Candidate:
        finished = fitting.finished(shot, self.steps.data)
        stepper = replace(finished, solver=self.steps.solver, stand_in=self.stand_in).tapered(
            self.steps.variables
        )

        def refit(data: Trajectories) -> MendedMap:
            begun = fitting.lengthened(shot, self._shortest, self.most_rows, data)
            longest = self._lengthened(begun.settled(2), len(shot.segments.drives))
            return replace(stepper, law=longest.improved(2).stepper.law)

        law = stepper.law
        return Candidate(named(law, self.steps.data), stepper, refit if len(law.parameters) else None, final)


def _widened(below: Regression | None, coordinates: Coordinates, degree: int, size: Floats) -> Regression:
    coefficients = np.zeros((term_count(len(coordinates), degree), len(size)))
    if below:
        coefficients[: len(below.coefficients)] = below.coefficients
    return Regression(coordinates, degree, coefficients, np.ones(coefficients.shape, bool), size, [])


def _converged(shot: Fit) -> Fit:
    """Rounds of a few iterations, with new weights as the residuals shrink."""
    for _ in range(6):
        before, shot = shot, shot.improved(3)
        if fitting.misfit(shot) > 0.9 * fitting.misfit(before):
            break
    return shot


def _pruned(shot: Fit) -> tuple[Regression, float]:
    """The law without the terms that do not earn their price, and the price of the rest plus the loss."""
    law = shot.stepper.law
    if not len(law.parameters):
        return law, 0
    normal = shot.equations.normal
    # Eliminating the starts may leave a curvature below zero, by round-off.
    normal = normal - 2 * min(normal.diagonal().min(), 0) * np.eye(len(normal))
    kept, values, total = worth_keeping(normal, law.parameters, np.full(len(law.parameters), PRICE))
    coefficients = law.with_parameters(values).coefficients
    return replace(law, coefficients=coefficients, active=kept.reshape(law.active.shape)), total


def _score(shot: Fit) -> float:
    if "score" not in shot.__dict__:
        likelihood = 2 * shot.segments.freedom @ np.log(shot.scatter)
        shot.__dict__["score"] = likelihood + _pruned(shot)[1] + len(shot.stepper.law.parameters)
    return shot.__dict__["score"]


def _sparse(shot: Fit) -> Fit:
    law = _pruned(shot)[0]
    pruned = replace(shot, stepper=replace(shot.stepper, law=law))
    return pruned.improved(4) if len(law.parameters) else pruned.settled(2)
