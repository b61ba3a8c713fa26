"""An adaptive, L-stable Rosenbrock integrator of order 4, for NumPy and JAX arrays alike.

The method is RODAS (Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.7). Each
system of a batch goes from time 0 to 1 in steps of its own. Arrays are shaped (quantity, batch).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints

STAGES = 6
_GAMMA = 0.25
_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_A = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _FIFTH,
    (*_FIFTH, 1.0),
)
_C = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
_TIMES, _D = (0.386, 0.21, 0.63, 1.0, 1.0), (-0.1043, 0.1035, -0.0362, 0.0, 0.0)
_NUDGE = 1e-6  # of the scale


class Progress(NamedTuple):
    """The `state` at `time`, and the `length` of the step to try next."""

    time: Any
    state: Any
    length: Any

    def __call__(self, rows: Any) -> Progress:
        return Progress(*(part[:, rows] for part in self))


@dataclass(frozen=True)
class Rosenbrock:
    """Solves state' = rate(time, state, given), with each step's error below `tolerance * scale`.

    A system that leaves the `limits` (2, state), or needs more than `most_steps`, ends as NaN.
    """

    rate: Callable[[Any, Any, Any], Any]
    scale: Floats
    limits: Floats
    tolerance: float
    most_steps: int

    def solve(self, state: Any, given: Any) -> Any:
        """The state at time 1."""
        if isinstance(state, np.ndarray):
            end = np.full_like(state, np.nan)
            for rows, _, after in self.steps(state, given):
                end[:, rows] = np.where(after.time >= 1, after.state, np.nan)
            return end
        from jax import lax

        _, last = lax.while_loop(
            lambda carry: (carry[0] < self.most_steps) & self._unfinished(carry[1]).any(),
            lambda carry: (carry[0] + 1, self._attempt(carry[1], given)),
            (np.float64(0), _begun(state)),
        )
        return state.__array_namespace__().where(last.time >= 1, last.state, np.nan)

    def steps(self, state: Floats, given: Floats) -> Iterator[tuple[Ints, Progress, Progress]]:
        """For each attempt, the systems that took a step, and where they were before and after. NumPy only."""
        rows, now = np.arange(state.shape[1]), _begun(state)
        for _ in range(self.most_steps):
            going = self._unfinished(now)[0]
            if not going.all():
                rows, now, given = rows[going], now(going), given[:, going]
            if not len(rows):
                return
            with np.errstate(all="ignore"):  # a step that overflows is tried again, shorter
                before, now = now, self._attempt(now, given)
            if (moved := (now.time > before.time)[0]).any():
                yield rows[moved], before(moved), now(moved)

    def _unfinished(self, now: Progress) -> Any:
        inside = (now.state > self.limits[0, :, None]) & (now.state < self.limits[1, :, None])
        return (now.time < 1) & inside.all(axis=0, keepdims=True)

    def _attempt(self, now: Progress, given: Any) -> Progress:
        """One step, if its error allows, and a next length of 0.8 · length / error^(1/4)."""
        xp, going = now.state.__array_namespace__(), self._unfinished(now)
        last = now.length >= 1 - now.time
        length = xp.where(last & going, 1 - now.time, now.length)
        state, error = self._step(now.time, now.state, length, given)
        error = xp.sqrt(xp.sum((error / (self.tolerance * self.scale[:, None])) ** 2, axis=0, keepdims=True))
        error = xp.where(error < 1e4, error + 1e-4, 1e4)  # NaN counts as large
        taken = going & (error < 1)
        return Progress(
            xp.where(taken, xp.where(last, 1.0, now.time + length), now.time),
            xp.where(taken, state, now.state),
            xp.minimum(0.8 * length / xp.sqrt(xp.sqrt(error)), 1.0),
        )

    def _step(self, time: Any, state: Any, h: Any, given: Any) -> tuple[Any, Any]:
        """(I/γh - J) uᵢ = rate(state + Σ aᵢⱼ uⱼ) + Σ cᵢⱼ uⱼ / h + dᵢ h ∂rate/∂t. The last u is the error."""
        value, jacobian, drift = self._linearised(time, state, given)
        inverse = _inverse(np.eye(len(state))[..., None] / (_GAMMA * h) - jacobian)
        stages = [(inverse * (value + _GAMMA * h * drift)).sum(axis=1)]
        for a, c, share, d in zip(_A, _C, _TIMES, _D, strict=True):
            point = state + _combined(a, stages)
            right = self.rate(time + share * h, point, given) + _combined(c, stages) / h
            stages.append((inverse * (right + d * h * drift if d else right)).sum(axis=1))
        return point + stages[-1], stages[-1]

    def _linearised(self, time: Any, state: Any, given: Any) -> tuple[Any, Any, Any]:
        """The rate, and its central differences along the state (out, in, batch) and along the time."""
        xp, (count, batch) = state.__array_namespace__(), state.shape
        nudges = _NUDGE * np.r_[self.scale, 1]
        offsets = np.hstack([np.zeros((count + 1, 1)), np.diag(nudges), -np.diag(nudges)])
        points = (xp.concatenate([state, time])[:, None] + offsets[..., None]).reshape(count + 1, -1)
        copies = xp.concatenate([given] * offsets.shape[1], axis=1)
        values = self.rate(points[count:], points[:count], copies).reshape(count, -1, batch)
        slopes = (values[:, 1 : count + 2] - values[:, count + 2 :]) / (2 * nudges[:, None])
        return values[:, 0], slopes[:, :count], slopes[:, count]


def _begun(state: Any) -> Progress:
    zeros = state.__array_namespace__().zeros_like(state[:1])
    return Progress(zeros, state, zeros + 1)


def _combined(weights: tuple[float, ...], terms: list[Any]) -> Any:
    first, *others = (weight * term for weight, term in zip(weights, terms, strict=True))
    return sum(others, first)


def _inverse(matrix: Any) -> Any:
    """Gauss-Jordan elimination of (n, n, batch). A small pivot gives a large error, and so a shorter step."""
    xp, unit = matrix.__array_namespace__(), np.eye(len(matrix))[..., None]
    table = xp.concatenate([matrix, xp.broadcast_to(unit, matrix.shape)], axis=1)
    for k in range(len(matrix)):
        row = table[k] / table[k, k]
        table = xp.where(unit[:, k, None] > 0, row, table - table[:, k, None] * row)
    return table[:, len(matrix) :]
