"""Cox and Matthews' (2002) exponential Runge-Kutta method for dx/dt = λ x + N(x), with a diagonal, stiff λ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats

_CIRCLE = np.exp(1j * np.pi * (np.arange(12) + 0.5) / 12)


class ExponentialRK4(NamedTuple):
    """The coefficients for one step, each shaped like λ."""

    half_decay: Floats
    half_gain: Floats
    first: Floats
    middle: Floats
    last: Floats

    @classmethod
    def of(cls, rates: Floats, length: float) -> ExponentialRK4:
        """Means over a circle round each λ avoid cancellation near zero (Kassam and Trefethen, 2005)."""
        z = length * rates[..., None] + _CIRCLE
        grown = np.exp(z)
        parts = (
            (np.exp(z / 2) - 1) / z,
            (grown * (4 - 3 * z + z**2) - 4 - z) / z**3,
            2 * (grown * (z - 2) + 2 + z) / z**3,
            (grown * (4 - z) - 4 - 3 * z - z**2) / z**3,
        )
        return cls(np.exp(length * rates / 2), *(length * part.real.mean(axis=-1) for part in parts))

    def step(self, rest: Callable[[float, Any], Any], state: Any) -> Any:
        """`rest(share, state)` is N at that share of the step."""
        decayed, start = self.half_decay * state, rest(0.0, state)
        halfway = decayed + self.half_gain * start
        early = rest(0.5, halfway)
        late = rest(0.5, decayed + self.half_gain * early)
        end = rest(1.0, self.half_decay * halfway + self.half_gain * (2 * late - start))
        return self.half_decay * decayed + self.first * start + self.middle * (early + late) + self.last * end
