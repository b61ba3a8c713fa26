"""The predictive distribution that both jobs deliver: its quantiles, probabilities and draws."""

from dataclasses import dataclass, field, replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import Z90
from dynamend.core.transforms import Transform, wrapped

_CERTAIN = 6.0  # normal score


def tail(score: Floats | float, tails: float) -> Floats:
    """sinh(δ arsinh z) of Jones and Pewsey (2009), scaled to ±1 at the ends of the 90% interval."""
    return np.asarray(np.sinh(tails * np.arcsinh(score)) / np.sinh(tails * np.arcsinh(Z90)))


def cut_at(chance: Floats, value: Floats | float, low: Floats | float, high: Floats | float) -> Floats:
    """The `chance` of exceeding a `value`, once the distribution is clipped to those bounds."""
    return np.where((low <= value) & (value < high), chance, 0 * chance + (value < low))


@dataclass(frozen=True)
class Predictive:
    """g(y) = median + (below if z < 0 else above) · tail(z), for a standard normal score z.

    g is the `transform`. What falls beyond a bound lies on it, and so does what falls below a `trace`
    on that scale, which gives rain its chance of being dry.
    `tails` is 1 for a normal distribution, and more for heavier ones. The transform's bounds hold unless the
    `simulated` value is far beyond them; without one they are left to the caller.
    """

    median: Floats
    below: Floats
    above: Floats
    tails: float = 1.0
    transform: Transform = field(default_factory=Transform)
    simulated: Floats | None = None
    trace: float = -np.inf

    @classmethod
    def between(cls, median: Floats, lower: Floats, upper: Floats) -> Predictive:
        """Normal on each side, for a method that gives just an interval."""
        return cls(median, median - lower, upper - median)

    def at(self, score: Floats | float) -> Floats:
        """The value with that normal score. Several scores for each value go along leading axes."""
        side = np.where(np.less(score, 0), self.below, self.above)
        scaled = self.median + side * tail(score, self.tails)
        values = self.transform.inverse(scaled)
        if self.trace > -np.inf:
            values = np.where(scaled < self.trace, values.clip(None, self.transform.low), values)
        return values if self.simulated is None else self.transform.held(values, self.simulated)

    def quantile(self, level: float) -> Floats:
        from scipy.special import ndtri

        return self.at(ndtri(level))

    def score(self, value: Floats) -> Floats:
        """The inverse of `at`. At a lower bound it is the largest score that lands there, at an upper the least."""
        miss = np.maximum(self.transform(value), self.trace) - self.median
        miss = wrapped(miss) if self.transform.kind == "circular" else miss
        with np.errstate(all="ignore"):  # a certain value has no width
            ratio = np.where(miss == 0, 0, miss / np.where(miss < 0, self.below, self.above))
            return np.asarray(np.sinh(np.arcsinh(ratio * np.sinh(self.tails * np.arcsinh(Z90))) / self.tails))

    def trace_for(self, share: float) -> float:
        """The trace with which that share of all values is expected on the lower bound; none if it is already."""
        from scipy.optimize import brentq
        from scipy.special import ndtr

        def excess(trace: float) -> float:
            return float(ndtr(replace(self, trace=trace).score(np.array(self.transform.low))).mean() - share)

        low, high = (
            float(self.transform(np.array(self.transform.low))),
            float(np.max(self.median + self.above)),
        )
        return float(brentq(excess, low, high, rtol=1e-3)) if excess(low) < 0 < excess(high) else -np.inf

    def exceedance(self, value: Floats) -> Floats:
        """P(y > value)."""
        from scipy.special import ndtr

        least, most = self.at(-_CERTAIN), self.at(_CERTAIN)
        excess = 0 * least  # where a bound gives way, a transform that ends there is moved as a whole
        if not self.transform.linear:
            excess = (least - self.transform.low).clip(None, 0) + (most - self.transform.high).clip(0)
        return np.where(value >= most, 0, np.where(value < least, 1, ndtr(-self.score(value - excess))))
