"""The scale on which a variable's error adds up, and the range that its values keep to."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.store.schema import storable

KINDS = {
    "additive": "additive",
    "factor": "a factor",
    "root": "additive on a square root",
    "bounded": "additive on an arcsine between the bounds",
    "circular": "circular",
}


@storable("transform")
class Transform:
    """z = g(y), where the error is g(observed) - g(simulated).

    additive, circular: y.  factor: log(y + offset).  root: √y.  bounded: arcsin √((y - low) / (high - low)).

    Values keep between `low` and `high`. A bound that was inferred gives way where the simulation itself
    is more than `slack` beyond it.
    """

    kind: str = "additive"
    low: float = -np.inf
    high: float = np.inf
    offset: float = 0.0
    slack: float = np.inf

    @property
    def linear(self) -> bool:
        return self.kind in ("additive", "circular")

    def __call__(self, values: Floats) -> Floats:
        match self.kind:
            case "factor":
                return np.log(values.clip(0) + self.offset)
            case "root":
                return np.sqrt(values.clip(0))
            case "bounded":
                return np.arcsin(np.sqrt(((values - self.low) / (self.high - self.low)).clip(0, 1)))
        return values

    def inverse(self, scaled: Floats) -> Floats:
        match self.kind:
            case "factor":
                return (np.exp(scaled) - self.offset).clip(0)
            case "root":
                return scaled.clip(0) ** 2
            case "bounded":
                return self.low + (self.high - self.low) * np.sin(scaled.clip(0, np.pi / 2)) ** 2
        return scaled

    def difference(self, first: Floats, second: Floats) -> Floats:
        return wrapped(first - second) if self.kind == "circular" else self(first) - self(second)

    def held(self, values: Floats, simulated: Floats) -> Floats:
        """Inside the bounds. Where one gives way, a transform that ends there adds the simulation's excess."""
        if np.isinf(self.low) and np.isinf(self.high):
            return values
        inside, excess = values.clip(self.low, self.high), simulated - simulated.clip(self.low, self.high)
        if not (beyond := np.abs(excess) > self.slack).any():
            return inside
        return np.where(beyond, values if self.linear else inside + excess, inside)


def wrapped(degrees: Floats) -> Floats:
    return (degrees + 180) % 360 - 180
