"""A solver's errors over single steps of a table, and regressions on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.hybrid.mended_map import MendedMap, StandIn
from dynamend.flowmap.models.polynomial import networks
from dynamend.flowmap.models.polynomial.least_squares import Polynomials, coordinate_choices, highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates, Regression
from dynamend.flowmap.pairs import Pairs, drive_between, error_levels, spread_out
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Stepper
from dynamend.flowmap.task import Candidate, Settings
from dynamend.numerics.collinearity import dependent

ALONE = "the solver alone"
_MOST_PAIRS, _FEWEST_PAIRS, _NETWORK_PAIRS = 10_000, 2000, 2500
_COMPLETE = 0.25  # of the steps
_IMITATION = 0.01  # of a step's noise: an error that lasts counts more than one that averages out
_MOST_TERMS, _MOST_DEGREE = 500, 9
_ROUND_OFF = 1e-13  # of the states' size
_EXACT = 1e-8  # of their spread: no other model need be tried
_NETWORK_SECONDS = 4.0  # nominal


@dataclass(frozen=True)
class SingleSteps:
    """The `variables` of a `MendedMap` at recorded rows, and by how much the solver `missed` the next ones.

    Where too few complete rows follow one another, gaps are `bridged` by straight lines.
    """

    solver: Solver
    data: Trajectories
    settings: Settings
    rows: Ints
    variables: Floats
    missed: Floats
    bridged: bool

    @classmethod
    def of(cls, solver: Solver, data: Trajectories, settings: Settings) -> SingleSteps:
        most = int(np.clip(solver.affordable(settings.share), _FEWEST_PAIRS, _MOST_PAIRS))
        every, rows = np.flatnonzero(data.rows_left > 0), Pairs.of(data, len(data)).rows
        if bridged := len(rows) < _COMPLETE * len(every):
            rows = every
        if len(rows) > most:  # two steps in a row show the noise
            firsts = rows[spread_out(data, rows, most // 2)]
            rows = np.intersect1d(rows, np.r_[firsts, firsts + 1])
        states, drive = data.interpolated[rows], drive_between(data, rows, rows + 1)
        solved = solver(states, drive) if bridged else solver.recorded(states, drive)
        kept = np.isfinite(solved).all(axis=1)
        variables, missed = MendedMap.variables(states, solved, drive), data.interpolated[rows + 1] - solved
        return cls(solver, data, settings, rows[kept], variables[kept], missed[kept], bridged)

    @cached_property
    def coordinates(self) -> list[Coordinates]:
        return list(dict.fromkeys(each for pair in self._choices for each in pair))

    @cached_property
    def _choices(self) -> list[tuple[Coordinates, Coordinates]]:
        """Coordinates of the states and inputs, each also with the solver's increments."""
        known = self.variables.shape[1] - self.missed.shape[1]
        return [
            (each, self._with_increments(each, known))
            for each in coordinate_choices(self.data, self.variables[:, :known])
        ]

    def _with_increments(self, coordinates: Coordinates, known: int) -> Coordinates:
        """Those that are not linear in the others."""
        increments = self.variables[:, known:]
        repeats = dependent(
            np.hstack([coordinates(self.variables), increments]), lambda left: left.std() < 1e-6
        )
        if not len(new := np.flatnonzero(~repeats[len(coordinates) :])):
            return coordinates
        own = Coordinates.spanning(increments[:, new], np.zeros(0))
        return replace(
            coordinates,
            plain=np.r_[coordinates.plain, known + new[own.plain]],
            centre=np.r_[coordinates.centre, own.centre],
            scale=np.r_[coordinates.scale, own.scale],
        )

    def stepper(self, law: Regression) -> MendedMap:
        data, none = self.data, np.zeros_like(self.data.spread)
        return MendedMap(law, data.schema.bounds, data.mean, data.spread, none, none, solver=self.solver)

    @cached_property
    def nothing(self) -> Regression:
        linear = Polynomials(self.coordinates[0], self.variables, self.missed, 1).fit(1)
        return replace(linear, coefficients=0 * linear.coefficients, active=~linear.active)

    def alone(self) -> Candidate:
        exact = self._is_exact(np.abs(self.missed).max(axis=0))
        return Candidate(ALONE, self._finished(self.nothing), final=exact)

    @cached_property
    def fits(self) -> list[tuple[Polynomials, int]]:
        """For each of the `coordinates`, with the degree that fits best. The best of them comes first."""
        found = []
        for coordinates in self.coordinates:
            found.append(self._fit(coordinates, self.missed))
            if self._is_exact(found[-1][0].misfit(found[-1][1])):
                return found[-1:]
        return sorted(found, key=lambda fit: self._score(*fit))

    def _fit(self, coordinates: Coordinates, targets: Floats) -> tuple[Polynomials, int]:
        top = highest_degree(len(coordinates), min(_MOST_TERMS, len(targets) / 3), _MOST_DEGREE)
        fits = Polynomials(coordinates, self.variables, targets, top)
        scores = np.array([self._score(fits, degree) for degree in range(1, top + 1)])
        return fits, 1 + int(np.argmax(scores < scores.min() + 0.02))

    def _score(self, fits: Polynomials, degree: int) -> float:
        return float(np.log(fits.misfit(degree) + self._floor / 10).mean())

    def polynomials(self, judge: Callable[[Stepper], float]) -> Iterator[Candidate]:
        """The two best `fits`, and lower degrees while those forecast better."""
        for fits, top in self.fits[:2]:
            degree, least = top, np.inf
            while degree:
                stepper, exact = self._finished(fits.fit(degree)), self._is_exact(fits.misfit(degree))
                refit = partial(self._refit, fits.coordinates, degree)
                yield Candidate(named(stepper.law, self.data), stepper, refit if self._cheap else None, exact)
                if exact or judge(stepper) > least:
                    break
                degree, least = 2 * degree // 3, judge(stepper)

    @cached_property
    def noisy(self) -> bool:
        """Whether gaps or noise, more than its form, limit the best polynomial."""
        fits, degree = self.fits[0]
        noise, own = (((level / self.data.spread) ** 2).sum() for level in self._levels(fits.fit(degree)))
        return self.bridged or bool(10 * noise > own)

    def stand_in(self) -> StandIn | None:
        """A polynomial for the solver's own increments, if it errs far less than the best term can."""
        increments = self.variables[:, -self.missed.shape[1] :]
        found = [self._fit(plain, increments) for plain, _ in self._choices]
        (fits, degree), (best, top) = min(found, key=lambda fit: self._score(*fit)), self.fits[0]
        return (
            StandIn(fits.fit(degree)) if (fits.misfit(degree) < _IMITATION * best.misfit(top)).all() else None
        )

    def networks(self) -> Iterator[Candidate]:
        if (law := self.network(_NETWORK_SECONDS * self.settings.share)) is not None:
            yield Candidate(named(law, self.data), self._finished(law))

    def network(self, seconds: float) -> Regression | None:
        coordinates, outputs = self._choices[0][1], self.missed.shape[1]
        rows = slice(None, None, 1 + len(self.missed) // _NETWORK_PAIRS)
        widths = networks.default_widths(len(coordinates), outputs, len(self.missed), "quick")
        if networks.parameter_count(len(coordinates), widths, outputs) > networks.MOST_PARAMETERS:
            return None
        problem = coordinates, self.variables[rows], self.missed[rows], widths, self.settings.seed
        return networks.trained_network(*problem, seconds)

    def _refit(self, coordinates: Coordinates, degree: int, data: Trajectories) -> MendedMap:
        steps = SingleSteps.of(self.solver, data, self.settings)
        return steps._finished(Polynomials(coordinates, steps.variables, steps.missed, degree).fit(degree))

    def _finished(self, law: Regression) -> MendedMap:
        """A filter would multiply the calls of a costly solver, so its noise counts as the step's own."""
        noise, own = self._levels(law)
        if not self._cheap:
            noise, own = 0 * noise, np.hypot(noise, own)
        worst = np.abs(law(self.variables) - self.missed).max(axis=0)
        return replace(self.stepper(law), noise=noise, process_noise=own, worst_miss=worst).tapered(
            self.variables
        )

    def _levels(self, law: Regression) -> tuple[Floats, Floats]:
        misses, firsts = law(self.variables) - self.missed, np.flatnonzero(np.diff(self.rows) == 1)
        if not len(firsts):
            return 0 * misses[0], np.sqrt((misses**2).mean(axis=0))
        return error_levels(self.data.spread, misses[firsts], misses[firsts + 1])

    @property
    def _cheap(self) -> bool:
        return self.solver.affordable() > _MOST_PAIRS

    @cached_property
    def _floor(self) -> Floats:
        return _ROUND_OFF * np.abs(self.data.interpolated).max(axis=0) + 1e-300

    def _is_exact(self, errors: Floats) -> bool:
        return not self.bridged and bool((errors < self._floor + _EXACT * self.data.spread).all())


def named(law: Regression, data: Trajectories) -> str:
    if law.layers:
        return f"the solver plus a network ({'-'.join(str(len(bias)) for _, bias in law.layers[:-1])})"
    if not (count := int(law.active.sum())):
        return ALONE
    extras = ["sines"] * bool(len(law.coordinates.waves))
    extras += ["its increments"] * bool(
        (law.coordinates.plain >= len(data.spread) + 2 * data.inputs.shape[1]).any()
    )
    return (
        f"the solver plus a polynomial of degree {law.degree}{' with ' * bool(extras)}{' and '.join(extras)}"
        f" ({count} term{'s' * (count != 1)})"
    )
