"""A stabilised explicit step of order 2 for stiff diffusion, for NumPy and JAX arrays alike.

The method is RKL2 (Meyer, Balsara and Aslam 2014). With s stages it is stable for decay rates up to
(s² + s - 2) / (2 · step), and it needs no Jacobian.
"""

from collections.abc import Callable
from math import ceil, sqrt
from typing import Any


def stages_for(stiffness: float) -> int:
    """`stiffness` is the fastest decay rate times the step."""
    return max(ceil((sqrt(9 + 8 * stiffness) - 1) / 2), 2)


def legendre_step(
    rate: Callable[[Any, Any], Any], state: Any, length: float, stages: int, repeat: Callable[..., Any]
) -> Any:
    """`rate(share, state)` is the derivative at that share of the step. `repeat(body, count, value)` is the loop."""
    xp, weight = state.__array_namespace__(), 4 / (stages**2 + stages - 2)
    first = length * weight * rate(0.0, state)

    def b(j: Any) -> Any:
        j = j + (2 - j) * (j < 2)
        return (j**2 + j - 2) / (2 * j * (j + 1))

    def stage(done: Any, offsets: Any) -> Any:
        """On the last two stages' offsets from the state."""
        j, (older, last) = done + 2, offsets
        mu, nu = (2 * j - 1) / j * b(j) / b(j - 1), (1 - j) / j * b(j) / b(j - 2)
        slope = length * weight * rate(weight * b(j - 1) * j * (j - 1) / 2, state + last)
        return xp.stack([last, mu * (last + slope - (1 - b(j - 1)) * first) + nu * older])

    return state + repeat(stage, stages - 1, xp.stack([0 * first, first / 3]))[1]
