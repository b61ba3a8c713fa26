"""Levenberg-Marquardt on a problem that supplies its own cost and damped steps."""

from collections.abc import Callable

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.numerics.threads import stop_if_abandoned

_TRIES = 12


def levenberg_marquardt(
    cost: Callable[[Floats], float],
    linearise: Callable[[Floats], Callable[[float], Floats]],
    start: Floats,
    iterations: int,
    damping: float = 1e-4,
    tolerance: float = 1e-4,
) -> tuple[Floats, float]:
    """`damped_descent` on a vector: `linearise(point)` maps the damping to a step (see `damped_steps`)."""

    def trials(point: Floats) -> Callable[[float], Floats]:
        step = linearise(point)
        return lambda damping: point + step(damping)

    return damped_descent(cost, trials, start, iterations, damping, tolerance)


def damped_descent[P](
    cost: Callable[[P], float],
    trials: Callable[[P], Callable[[float], P]],
    start: P,
    iterations: int,
    damping: float,
    tolerance: float,
) -> tuple[P, float]:
    """The best point found and its cost, which may be NaN or infinite where the model diverges.

    `trials(point)` maps the damping to the next point to try. The search ends when no damping helps, or when
    two steps in a row each gain less than the share `tolerance`.
    """
    point, best, slow = start, cost(start), 0
    for _ in range(iterations if np.isfinite(best) else 0):
        stop_if_abandoned()
        trial_at = trials(point)
        for attempt in range(_TRIES):
            trial = trial_at(damping)
            if (value := cost(trial)) < best:
                break
            damping *= 2.0 ** (attempt + 2)
        else:
            break
        slow = slow + 1 if value > best * (1 - tolerance) else 0
        point, best, damping = trial, value, max(damping / (3 if attempt else 6), 1e-15)
        if slow == 2:
            break
    return point, best


def damped_steps(normal: Floats, gradient: Floats, scale: Floats | None = None) -> Callable[[float], Floats]:
    """Solve (JᵀJ + damping · diag(scale)) step = -Jᵀr. `scale` defaults to JᵀJ's diagonal.

    The normal equations square the condition number, but each iteration corrects the one before.
    """
    diagonal = np.diag(normal) if scale is None else scale
    size = np.sqrt(np.maximum(diagonal, 1e-14 * diagonal.max(initial=0) + 1e-300))
    scaled = normal / size / size[:, None]

    def step(damping: float) -> Floats:
        try:
            factor = scipy.linalg.cho_factor(scaled + damping * np.eye(len(size)), overwrite_a=True)
            return -scipy.linalg.cho_solve(factor, gradient / size) / size
        except scipy.linalg.LinAlgError, ValueError:
            return np.zeros_like(gradient)  # gains nothing, so the damping rises

    return step
