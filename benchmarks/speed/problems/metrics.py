"""Scores of an estimate against an answer of the same shape, whose last axis lists the variables."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.flow_tools import valid_steps
from dynamend.systems.odes import LORENZ_LYAPUNOV


@dataclass(frozen=True)
class Metric:
    label: str
    score: Callable[[np.ndarray, np.ndarray], float]
    higher_is_better: bool = False

    def error(self, score: float) -> float:
        """A figure that is lower for the better score."""
        if not np.isfinite(score) or (self.higher_is_better and score == 0):
            return np.inf
        return 1 / score if self.higher_is_better else score


def _mse(estimate, answer):
    """NaN if any estimate is, so that a gap cannot improve a score."""
    return float(np.mean(np.square(estimate - answer)))


MSE = Metric("MSE", _mse)


def rmse(unit, scale=1, columns=None):
    def score(estimate, answer):
        return scale * _mse(estimate[..., :columns], answer[..., :columns]) ** 0.5

    return Metric(f"RMSE, {unit}", score)


def valid_time(step):
    def score(estimate, answer):
        # valid_steps skips the start, which these arrays leave out.
        both = (np.concatenate([answer[:, :1], runs], axis=1) for runs in (estimate, answer))
        return valid_steps(*both) * step * LORENZ_LYAPUNOV

    return Metric("valid Lyapunov times", score, higher_is_better=True)
