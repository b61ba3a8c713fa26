"""A stepper that adds a learned increment."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.stepper import Drive, by_columns
from dynamend.store.schema import storable


@storable("increment map")
class IncrementMap(Observed):
    """x + law(x, u, Δu), at one fixed step."""

    @staticmethod
    def variables(states: Any, drive: Drive) -> Any:
        if not drive.before.shape[1]:
            return states
        return states.__array_namespace__().concatenate(
            [states, drive.before, drive.after - drive.before], axis=1
        )

    def step(self, hidden: Any, drive: Drive) -> Any:
        hidden = by_columns(hidden)
        return self._bounded(hidden + self.law(self.variables(hidden, drive)))

    def derivatives(
        self, states: Floats, after: Floats, drive: Drive, parameters: bool = False
    ) -> tuple[Floats, Floats | None]:
        variables, unit = self.variables(states, drive), np.eye(states.shape[1])
        jacobian = self._unless_bounded(after, unit + self.law.slopes(variables)[..., : len(unit)])
        seed = self._unless_bounded(after, np.broadcast_to(unit, jacobian.shape))
        return jacobian, self.law.sensitivity(variables, seed) if parameters else None

    @property
    def arithmetic(self) -> tuple[float, float]:
        return self.law.arithmetic
