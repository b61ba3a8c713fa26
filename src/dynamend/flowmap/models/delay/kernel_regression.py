"""Regressions with a Gaussian kernel, as the laws of delay maps."""

from functools import cached_property
from typing import Any

from dynamend.arrays import Floats, Ints
from dynamend.store.schema import storable


def bumps(places: Any, points: Floats) -> Any:
    """exp(-|place - point|² / 2), as (place, point)."""
    xp = places.__array_namespace__()
    own = xp.sum(places * places, axis=1, keepdims=True)
    return xp.exp(places @ points.T - own / 2 - (points * points).sum(axis=1) / 2)


@storable("kernel regression")
class KernelRegression:
    """`offset + v @ linear + bumps(v * reach, points) @ weights`, where v is the variables less `centre`.

    Far from the data the bumps fade, and leave the linear part. Without `points` it is linear.
    """

    centre: Floats
    offset: Floats
    linear: Floats  # (variable, output)
    reach: Floats
    points: Floats  # (point, variable)
    weights: Floats  # (point, output)

    def __call__(self, variables: Any) -> Any:
        centred = variables - self.centre
        value = self.offset + centred @ self.linear
        return value + bumps(centred * self.reach, self.points) @ self.weights if len(self.points) else value

    def slopes(self, variables: Floats, along: Ints) -> Floats:
        """The derivative (batch, output, variable) along some of the variables."""
        places = (variables - self.centre) * self.reach
        heights = bumps(places, self.points)[:, None] * self.weights.T
        pull = heights @ self.points[:, along] - heights.sum(axis=2, keepdims=True) * places[:, None, along]
        return self.linear[along].T + pull * self.reach[along]

    @cached_property
    def arithmetic(self) -> tuple[float, float]:
        return 8 + 10 * bool(len(self.points)), self.linear.size + self.points.size + 12 * self.weights.size


@storable("kernel-weighted mean")
class WeightedMean:
    """The change to the mean of `after`, weighted by the bumps at `points` (Nadaraya and Watson's estimate).

    It never leaves the record's range. The variables begin with the present states.
    """

    centre: Floats
    reach: Floats
    points: Floats  # (point, variable)
    after: Floats  # (point, state)

    def __call__(self, variables: Any) -> Any:
        xp = variables.__array_namespace__()
        nearness = ((variables - self.centre) * self.reach) @ self.points.T - self._half_squares
        # Smaller weights are no use, and slow down the arithmetic as they underflow.
        weights = xp.exp(xp.maximum(nearness - xp.max(nearness, axis=1, keepdims=True), -60))
        return (
            weights @ self.after / xp.sum(weights, axis=1, keepdims=True)
            - variables[:, : self.after.shape[1]]
        )

    @cached_property
    def _half_squares(self) -> Floats:
        return (self.points**2).sum(axis=1) / 2

    @property
    def arithmetic(self) -> tuple[float, float]:
        return 14, self.points.size + 12 * self.after.size
