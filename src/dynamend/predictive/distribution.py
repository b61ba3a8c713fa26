"""From a location and a scale of the transformed value to its mean, spread and interval."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import Z90
from dynamend.core.transforms import Transform
from dynamend.predictive.quantiles import Predictive
from dynamend.store.schema import storable

_WIDEST_FACTOR = 1.5  # the largest standard deviation of a logarithm, so that nothing is scaled without limit
_ZERO_SHARE = 0.05  # of the observations, from which zero is a value of its own


class Estimate(NamedTuple):
    value: Floats
    std: Floats
    lower: Floats
    upper: Floats


class Bend(NamedTuple):
    """How far the median lies from the location, in usual scales, and factors on the interval's two sides."""

    shift: Floats | float = 0.0
    below: Floats | float = 1.0
    above: Floats | float = 1.0


UNBENT = Bend()


@storable("predictive distribution")
class Distribution:
    """g(y) = location + scale · ε, where the central 90% of ε is `interval`.

    `tails` and `trace` are as in `Predictive`.

    The mean is ½ g⁻¹(location + s) + ½ g⁻¹(location - s), with s = `smearing` · min(scale, `largest_scale`), after
    Duan (1983). With a mass at zero, a mean under `dry_below` becomes zero, and the others gain `wet_gain`, which
    keeps the totals. Both shrink with the scale below `dry_scale`, so that a sure light rain stays.
    With `keeps_zeros`, the estimate is zero wherever the simulation is, as sunshine is at night.
    """

    transform: Transform
    interval: tuple[float, float]
    smearing: float = 0.0
    largest_scale: float = np.inf
    dry_below: float = 0.0
    dry_scale: float = 1.0
    wet_gain: float = 0.0
    keeps_zeros: bool = False
    tails: float = 1.0
    trace: float = -np.inf

    def __call__(
        self, simulated: Floats, location: Floats, scale: Floats, usual_variance: Floats
    ) -> Estimate:
        """`usual_variance` is without the part that only says how little is known, which moves no mean."""
        return self.described(simulated, location, scale, usual_variance)[0]

    def described(
        self,
        simulated: Floats,
        location: Floats,
        scale: Floats,
        usual_variance: Floats,
        gain: Floats | None = None,
        bend: Bend = UNBENT,
    ) -> tuple[Estimate, Predictive]:
        """The interval is the distribution's, stretched if need be to hold the mean."""
        transform, usual = self.transform, np.sqrt(usual_variance)
        if transform.kind == "circular":
            location = location % 360
        elif transform.kind == "factor":
            scale = np.minimum(scale, _WIDEST_FACTOR)
        odds = self.predictive(simulated, location, scale, usual, bend)
        mean = self.mean(location, usual)
        value = transform.held(mean if gain is None else gain * mean, simulated)
        std = scale * ((bend.below + bend.above) / 2)
        if not transform.linear:
            std = (transform.inverse(location + std) - transform.inverse(location - std)) / 2
        found = Estimate(value, std, np.minimum(odds.at(-Z90), value), np.maximum(odds.at(Z90), value))
        if self.keeps_zeros:
            found = Estimate(*(column * (simulated != 0) for column in found))
        return found, odds

    def predictive(
        self, simulated: Floats, location: Floats, scale: Floats, usual: Floats, bend: Bend = UNBENT
    ) -> Predictive:
        transform = self.transform
        median = (transform.held(location, simulated) if transform.linear else location) + bend.shift * usual
        if self.keeps_zeros:
            median = np.where(simulated != 0, median, transform(np.zeros(1)) - 1 + 0 * median)
            scale = scale * (simulated != 0)
        below, above = -self.interval[0] * bend.below * scale, self.interval[1] * bend.above * scale
        if not self.dry_below:  # as in `central_range`, a bias that may not last closes neither side
            least, shift = (below + above) / 4, bend.shift * usual
            below = np.maximum(below, np.minimum(below, least) + shift)
            above = np.maximum(above, np.minimum(above, least) - shift)
        return Predictive(median, below, above, self.tails, transform, simulated, self.trace)

    def mean(self, location: Floats, scale: Floats) -> Floats:
        inverse, step = self.transform.inverse, self.smearing * np.minimum(scale, self.largest_scale)
        mean = (
            location if self.transform.linear else (inverse(location + step) + inverse(location - step)) / 2
        )
        if not self.dry_below:
            return mean
        doubt = np.minimum(scale / self.dry_scale, 1)
        return np.where(mean > self.dry_below * doubt, mean + self.wet_gain * doubt, 0 * mean)

    def calibrated(self, observed: Floats, location: Floats, scale: Floats, weight: Floats) -> Distribution:
        """With the weighted total and the share of zeros of these held-out observations, and the least squares."""
        total, zeros = weight @ observed, float(np.mean(observed <= 0))
        dry = self.transform.low == 0 and zeros >= _ZERO_SHARE

        def with_zeros(fitted: Distribution) -> Distribution:
            mean = fitted.mean(location, scale).clip(0)
            dry_scale = float(np.quantile(scale, zeros / 2)) + 1e-300
            doubt = np.minimum(scale / dry_scale, 1)
            dry_below = float(np.quantile(mean / (doubt + 1e-300), zeros))
            wet = mean > dry_below * doubt
            gain = max(total - weight[wet] @ mean[wet], 0) / (weight[wet] @ doubt[wet] + 1e-300)
            return replace(fitted, dry_below=dry_below, dry_scale=dry_scale, wet_gain=float(gain))

        def with_total(largest: float) -> Distribution:
            choices = (
                replace(self, smearing=each, largest_scale=largest) for each in np.linspace(0, 2, 41).tolist()
            )
            return min(choices, key=lambda each: abs(weight @ each.mean(location, scale) - total))

        if self.transform.linear:
            return with_zeros(self) if dry else self
        choices = [with_total(largest) for largest in np.quantile(scale, [0.8, 0.9, 0.97, 0.995]).tolist()]
        if dry:  # then the gain can make up the total too
            choices = [
                with_zeros(replace(c, smearing=share * c.smearing))
                for c in choices
                for share in (0, 0.5, 0.75, 1)
            ]
        return min(choices, key=lambda each: np.sum((weight * (each.mean(location, scale) - observed)) ** 2))
