"""A vector field with an adaptive implicit integrator, for stiff systems and steps of very different lengths."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.stepper import Drive
from dynamend.numerics.rosenbrock import STAGES, Progress, Rosenbrock
from dynamend.store.schema import storable

_FAR = 1e3  # standard deviations
_SLOWEST, _USUAL = 40, 5  # sub-steps: NumPy waits for the slowest system of a batch


@storable("stiff vector field")
class StiffField(VectorField):
    """At most `substeps` Rosenbrock steps, each with an error below `tolerance` standard deviations.

    `usual_step` and `longest_step` are those of the training data.
    """

    tolerance: float = 1e-4
    usual_step: float = 1.0
    longest_step: float = 1.0

    def step(self, hidden: Any, drive: Drive) -> Any:
        return self._bounded(self._integrator.solve(hidden.T, self._table(drive)).T)

    def advance(self, drift: Any, hidden: Any, drive: Drive) -> tuple[Any, Any]:
        """A long step drifts only as far as a usual one, since the error was measured row by row."""
        hidden, xp = self.step(hidden, drive), drive.dt.__array_namespace__()
        hidden = hidden if drift is None else hidden + drift * xp.minimum(drive.dt, self.usual_step)
        return hidden, hidden

    def with_tolerance(self, tolerance: float, spare: int = 1) -> Self:
        """With sub-steps enough for `spare` times a jump; a field that needs more is taken for unstable."""
        return replace(self, tolerance=tolerance, substeps=spare * round(15 * tolerance**-0.25))

    def step_limit(self, dt: float) -> float:
        return self.longest_step

    @cached_property
    def _integrator(self) -> Rosenbrock:
        reach = _FAR * self.spread
        reach[self.law.regression.coordinates.waves] = np.inf  # an angle may turn without end
        limits = self.mean + np.outer([-1, 1], reach)
        return Rosenbrock(self._rate, self.spread, limits, self.tolerance, self.substeps)

    def _table(self, drive: Drive) -> Any:
        """(quantity, batch): the inputs and the time at the start, then their changes, the step's length last."""
        return drive.dt.__array_namespace__().concatenate([part.T for part in self._givens(drive)])

    def _rate(self, share: Any, states: Any, table: Any) -> Any:
        return table[-1:] * self.law(_variables(share, states, table)).T

    def derivatives(
        self, states: Floats, after: Floats, drive: Drive, parameters: bool = False
    ) -> tuple[Floats, Floats | None]:
        """The variational equations, along the integrator's own steps."""
        (batch, count), table = states.shape, self._table(drive)
        tangents = np.tile(np.eye(count, count + parameters * len(self.law.parameters)), (batch, 1, 1))
        for rows, start, end in self._integrator.steps(states.T, table):
            tangents[rows] = self._carried(tangents[rows], start, end, table[:, rows])
        tangents = self._unless_bounded(after, tangents)
        return tangents[..., :count], tangents[..., count:] if parameters else None

    def _carried(self, tangents: Floats, start: Progress, end: Progress, table: Floats) -> Floats:
        """Lobatto IIIC, which is L-stable and reads the law only at the step's ends, on the slow manifold.

        With g = h (J Y + ∂law/∂parameters) / 2 at each end: Y₀ = S + g₀ - g₁, and Y₁ = S + g₀ + g₁.
        """
        count, half = len(start.state), ((end.time - start.time) * table[-1:] / 2).T[..., None]
        ends = [_variables(now.time, now.state, table) for now in (start, end)]
        first, last = (half * self.law.slopes(variables)[..., :count] for variables in ends)
        unit = np.eye(count)
        matrix = np.block([[unit - first, last], [-first, unit - last]])
        left, right = np.split(_inverted(matrix)[:, count:], 2, axis=2)
        tangents = (left + right) @ tangents
        if tangents.shape[2] > count:
            for variables, seed in zip(ends, (right + left, right - left), strict=True):
                tangents[..., count:] += self.law.sensitivity(variables, half * seed)
        return tangents

    @property
    def usual_substeps(self) -> int:
        return _USUAL

    @property
    def arithmetic(self) -> tuple[float, float]:
        (operations, flops), count = self.law.arithmetic, len(self.spread)
        each = STAGES * (operations + 30) + 100 if operations else 0
        return _SLOWEST * each, _USUAL * ((STAGES + 2 * count + 2) * flops + 4 * count**3)


def _variables(share: Any, states: Any, table: Any) -> Any:
    """(batch, variable) at `share` of the way through the step."""
    start, change = table[: len(table) // 2], table[len(table) // 2 :]
    return states.__array_namespace__().concatenate([states, start + share * change]).T


def _inverted(matrices: Floats) -> Floats:
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        return np.linalg.pinv(np.nan_to_num(matrices))
