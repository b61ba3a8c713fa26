"""The user's solver plus a regression, for a table."""

from dataclasses import field, replace
from typing import Any, ClassVar

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.hybrid.mended import Mended
from dynamend.flowmap.models.polynomial.increment_map import IncrementMap
from dynamend.flowmap.models.polynomial.least_squares import Polynomials
from dynamend.flowmap.models.polynomial.regression import Regression
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Drive, History
from dynamend.store.schema import storable

_NUDGE = 1e-3  # of the spread: enough for a solver that rounds to float32, or writes its result as text
_GAP_ROWS, _DRAWS = 8, 6


@storable("solver's stand-in")
class StandIn:
    """A polynomial that imitates a costly solver to well within the record's noise."""

    law: Regression
    nominal_seconds: ClassVar[float] = 1e-6

    def __call__(self, states: Floats, drive: Drive) -> Floats:
        return states + self.law(IncrementMap.variables(states, drive))


@storable("taper of a term")
class Taper:
    """1 / (1 + max(h - `recorded`, 0)): the term gives way to the solver alone where the record cannot fix it.

    h is the variance of the term's error over that of the term. It grows as the leverage does, which is the mean
    square of fits to white noise, the `draws`.
    """

    draws: Regression
    recorded: float

    @classmethod
    def of(cls, law: Regression, variables: Floats, error: float) -> Taper:
        """`error` is the term's at the recorded `variables`, as a share of its size."""
        noise = np.random.default_rng(0).normal(size=(len(variables), _DRAWS))
        draws = Polynomials(law.coordinates, variables, noise, law.degree).fit(law.degree)
        leverage = (draws(variables) ** 2).sum(axis=1)
        scale = error / np.sqrt(leverage.mean())
        return cls(replace(draws, size=scale * draws.size), float(scale**2 * leverage.max()))

    def __call__(self, variables: Any) -> Any:
        variance = (self.draws(variables) ** 2).sum(axis=1, keepdims=True)
        return 1 / (1 + variables.__array_namespace__().maximum(variance - self.recorded, 0))


@storable("mended map")
class MendedMap(Observed, Mended):
    """solved + law(x, u, Δu, solved - x). The solver's own increment shows the law where its thresholds lie.

    Any `stand_in` takes the solver's place in filtering a history, but never in a forecast's steps.
    """

    solver: Solver = field(kw_only=True)
    stand_in: StandIn | None = field(default=None, kw_only=True)
    taper: Taper | None = field(default=None, kw_only=True)

    def tapered(self, variables: Floats) -> MendedMap:
        """Beyond these recorded `variables`."""
        size, error = (
            np.mean((part / self.spread) ** 2) for part in (self.law(variables), self.process_noise)
        )
        return (
            replace(self, taper=Taper.of(self.law, variables, np.sqrt(min(error / size, 1))))
            if size
            else self
        )

    @property
    def imitation(self) -> MendedMap:
        return replace(self, solver=self.stand_in, stand_in=None) if self.stand_in else self  # type: ignore[arg-type]

    def tracked(self, history: History, process_noise: Floats) -> tuple[Floats, Floats]:
        return Observed.tracked(self.imitation, history, process_noise)

    @property
    def history_rows(self) -> int:
        """Without noise, rows before the last only fill its gaps."""
        return super().history_rows if self.noise.any() else _GAP_ROWS

    @staticmethod
    def variables(states: Any, solved: Any, drive: Drive) -> Any:
        parts = [IncrementMap.variables(states, drive), solved - states]
        return states.__array_namespace__().concatenate(parts, axis=1)

    def term(self, states: Any, solved: Any, drive: Drive) -> Any:
        variables = self.variables(states, solved, drive)
        term = self.law(variables) * self.taper(variables) if self.taper else self.law(variables)
        return self._bounded(solved + term) - solved if self._has_bounds else term

    def derivatives(
        self, states: Floats, after: Floats, drive: Drive, parameters: bool = False
    ) -> tuple[Floats, Floats | None]:
        (solved, own), unit = self._solved_and_slopes(states, drive), np.eye(states.shape[1])
        variables = self.variables(states, solved, drive)
        slopes = self.law.slopes(variables) * (self.taper(variables)[..., None] if self.taper else 1)
        jacobian = own + slopes[..., : len(unit)] + slopes[..., -len(unit) :] @ (own - unit)
        seed = self._unless_bounded(after, np.broadcast_to(unit, jacobian.shape))
        sensitivity = self.law.sensitivity(np.nan_to_num(variables), seed) if parameters else None
        return self._unless_bounded(after, jacobian), sensitivity

    def _solved_and_slopes(self, states: Floats, drive: Drive) -> tuple[Floats, Floats]:
        """The solver's step, and its derivative (batch, state, state) by forward differences."""
        nudges, count = _NUDGE * self.spread, states.shape[1]
        shifted = states + (np.eye(count + 1, count, -1) * nudges)[:, None]
        copies = Drive(*(np.tile(part, (count + 1, 1)) for part in drive))
        values = self.solver(shifted.reshape(-1, count), copies).reshape(shifted.shape)
        return values[0], np.moveaxis(values[1:] - values[0], 0, 2) / nudges

    @property
    def term_flops(self) -> float:
        return self.law.arithmetic[1] * (2 if self.taper else 1)
