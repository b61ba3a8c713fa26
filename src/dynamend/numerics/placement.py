"""Choosing, one by one, the points whose values would most reduce the kriging variance over a region."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from dynamend.arrays import Floats, Ints
from dynamend.numerics.kriging import Kernel

_LEAST_NUGGET = 1e-9


class Doubt:
    """What is unknown at `points`, each standing for `weights` sites, of a field measured at `known` ones.

    The field has the `kernel` times `variance`. Its nugget is a part that only a sensor at the very site learns.
    """

    def __init__(
        self, kernel: Kernel, variance: float, known: Floats, points: Floats, weights: Floats
    ) -> None:
        known, points = known * kernel.scales, points * kernel.scales
        self.nugget = max(kernel.nugget, _LEAST_NUGGET)
        factor = cholesky(kernel.between(known, known) + self.nugget * np.eye(len(known)), lower=True)
        explained = solve_triangular(factor, kernel.between(known, points), lower=True)
        self.covariance = kernel.between(points, points) - explained.T @ explained
        self.variance, self.weights, self.unmeasured = variance, weights, weights.copy()

    @property
    def total(self) -> float:
        return self.variance * float(self.weights @ self._own + self.nugget * self.unmeasured.sum())

    def gains(self) -> Floats:
        """By how much a sensor at each point would lower the `total`."""
        shared = np.einsum("p,pc,pc->c", self.weights, self.covariance, self.covariance)
        return (
            self.variance * (shared + self.nugget * (2 * self._own + self.nugget)) / (self._own + self.nugget)
        )

    def measure(self, point: int) -> None:
        column = self.covariance[point] / np.sqrt(self._own[point] + self.nugget)
        self.covariance -= np.outer(column, column)
        self.unmeasured[point] = max(self.unmeasured[point] - 1, 0)
        # The site's own value is now known whole, not only the part that it shares with others.
        self.weights = np.where(np.arange(len(column)) == point, self.unmeasured, self.weights)

    @property
    def _own(self) -> Floats:
        return np.diag(self.covariance).clip(0)


def best_points(doubts: list[Doubt], count: int) -> tuple[Ints, Floats]:
    """The points in order of choice, and after each the share of the summed variance that is left."""
    allowed, chosen, totals = (
        np.ones(len(doubts[0].weights), bool),
        [],
        [sum(doubt.total for doubt in doubts)],
    )
    for _ in range(count):
        point = int(np.where(allowed, sum(doubt.gains() for doubt in doubts), -np.inf).argmax())
        for doubt in doubts:
            doubt.measure(point)
        allowed[point] = False
        chosen.append(point)
        totals.append(sum(doubt.total for doubt in doubts))
    return np.array(chosen), np.array(totals[1:]) / totals[0]


def spread_out(points: Floats, count: int, distance: Floats | None = None) -> Ints:
    """`count` points, each the farthest from the earlier ones and from whatever `distance` is measured to."""
    squares, chosen = np.full(len(points), np.inf) if distance is None else distance**2, np.empty(count, int)
    for number in range(count):
        chosen[number] = farthest = squares.argmax()
        offsets = points - points[farthest]
        squares = np.minimum(squares, np.einsum("pa,pa->p", offsets, offsets))
        squares[farthest] = -1
    return chosen
