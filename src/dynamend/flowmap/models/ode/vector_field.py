"""A stepper that integrates a vector field."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.stepper import Drive, by_columns, repeat
from dynamend.numerics.runge_kutta import STAGES, runge_kutta_step
from dynamend.store.schema import storable

_SMALL_MATRIX = 6


@storable("vector field")
class VectorField(Observed):
    """x' = law(x, u, t), by `substeps` Runge-Kutta steps of order 4 or 8.

    Over a step the inputs follow a straight line if `ramp` is 1, and are held if it is 0.
    """

    order: int = 4
    substeps: int = 1
    ramp: float = 1.0
    any_step = True

    def variables(self, states: Any, drive: Drive, share: Any) -> Any:
        """At `share` of the way through the step."""
        return _beside(states, *self._givens(drive), share)

    def _givens(self, drive: Drive) -> tuple[Any, Any]:
        """The inputs and the time at the start of a step, and their change over it."""
        xp, change = drive.dt.__array_namespace__(), self.ramp * (drive.after - drive.before)
        return xp.concatenate([drive.before.T, drive.time.T]).T, xp.concatenate([change.T, drive.dt.T]).T

    def step(self, hidden: Any, drive: Drive) -> Any:
        return repeat(self._substep(drive), self.substeps, hidden)

    def _substep(self, drive: Drive) -> Callable[[Any, Any], Any]:
        """From the number of sub-steps done, and the states then, to the states after one more."""
        givens = self._givens(drive) if drive.before.shape[1] or self.law.reads_time else None
        length = drive.dt / self.substeps

        def substep(done: Any, states: Any) -> Any:
            def rate(share: Any, point: Any) -> Any:
                return self.law(_beside(point, *givens, (done + share) / self.substeps) if givens else point)

            return self._bounded(runge_kutta_step(rate, by_columns(states), length, self.order))

        return substep

    def derivatives(
        self, states: Floats, after: Floats, drive: Drive, parameters: bool = False
    ) -> tuple[Floats, Floats | None]:
        """They follow the exponential midpoint rule, and only steer a search or a filter."""
        count, length, substep = states.shape[1], drive.dt[..., None] / self.substeps, self._substep(drive)
        jacobian = sensitivity = None
        for done in range(self.substeps):
            later = after if done == self.substeps - 1 else substep(done, states)
            middle = self.variables(by_columns(states + later) / 2, drive, (done + 0.5) / self.substeps)
            slope = self.law.slopes(middle)[..., :count] * (length / 2)
            # The series below fails for a stiff decay, such as friction's near rest.
            decays = np.einsum("bii->bi", slope)
            np.maximum(decays, -1.5, out=decays)
            half = _plus_one(_product(slope, _plus_one(_product(slope, _plus_one(slope / 3)) / 2)))
            whole = self._unless_bounded(later, _product(half, half))
            if parameters:
                own = self.law.sensitivity(middle, self._unless_bounded(later, half * length))
                sensitivity = own if sensitivity is None else np.ascontiguousarray(whole) @ sensitivity + own
            states, jacobian = later, whole if jacobian is None else _product(whole, jacobian)
        assert jacobian is not None
        return jacobian, sensitivity

    @property
    def usual_substeps(self) -> int:
        return self.substeps

    @property
    def arithmetic(self) -> tuple[float, float]:
        (operations, flops), calls = self.law.arithmetic, self.substeps * STAGES[self.order]
        return calls * (operations + 12) if operations else 0, calls * flops


def _beside(states: Any, start: Any, change: Any, share: Any) -> Any:
    return states.__array_namespace__().concatenate([states.T, (start + share * change).T]).T


def _product(left: Floats, right: Floats) -> Floats:
    """Of (batch, n, n) matrices in column order. A sum along the batch beats a call for each small matrix."""
    if left.shape[1] > _SMALL_MATRIX:
        return np.ascontiguousarray(left) @ np.ascontiguousarray(right)
    return np.einsum("bij,bjk->bik", left, right, order="F")


def _plus_one(matrices: Floats) -> Floats:
    """In place."""
    np.einsum("bii->bi", matrices)[:] += 1
    return matrices
