"""From a location and a scale of the transformed value to its mean, spread and interval."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.transforms import Transform
from dynamend.store.schema import storable

_WIDEST_FACTOR = 1.5  # the largest standard deviation of a logarithm, so that nothing is scaled without limit
_ZERO_SHARE = 0.05  # of the observations, from which zero is a value of its own


class Estimate(NamedTuple):
    value: Floats
    std: Floats
    lower: Floats
    upper: Floats


@storable("predictive distribution")
class Distribution:
    """g(y) = location + scale · ε, where the central 90% of ε is `interval`.

    The mean is ½ g⁻¹(location + s) + ½ g⁻¹(location - s), with s = `smearing` · scale (after Duan, 1983).
    With a mass at zero, p = location² / (location² + scale²) stands for the chance of more. The estimate is
    zero where p < `dry_below`, and elsewhere grows by 1 + `wet_gain` · (1 - p), which keeps the totals.
    With `keeps_zeros`, it is zero wherever the simulation is, as sunshine is at night.
    """

    transform: Transform
    interval: tuple[float, float]
    smearing: float = 0.0
    dry_below: float = 0.0
    wet_gain: float = 0.0
    keeps_zeros: bool = False

    def __call__(
        self, simulated: Floats, location: Floats, scale: Floats, usual_variance: Floats
    ) -> Estimate:
        """`usual_variance` is without the part that only says how little is known, which moves no mean."""
        transform = self.transform
        if transform.kind == "circular":
            location = location % 360
        elif transform.kind == "factor":
            scale = np.minimum(scale, _WIDEST_FACTOR)
        centre = transform.held(location, simulated) if transform.linear else location
        value = transform.held(self.mean(location, np.sqrt(usual_variance)), simulated)
        lower, upper = (
            transform.held(transform.inverse(centre + end * scale), simulated) for end in self.interval
        )
        std = scale
        if not transform.linear:
            std = (transform.inverse(location + scale) - transform.inverse(location - scale)) / 2
        if self.dry_below or not transform.linear:
            lower, upper = np.minimum(lower, value), np.maximum(upper, value)
        found = Estimate(value, std, lower, upper)
        return Estimate(*(column * (simulated != 0) for column in found)) if self.keeps_zeros else found

    def mean(self, location: Floats, scale: Floats) -> Floats:
        inverse, step = self.transform.inverse, self.smearing * scale
        mean = (
            location if self.transform.linear else (inverse(location + step) + inverse(location - step)) / 2
        )
        if not self.dry_below:
            return mean
        wet = self._wet(location, scale)
        return mean * (wet >= self.dry_below) * (1 + self.wet_gain * (1 - wet))

    def _wet(self, location: Floats, scale: Floats) -> Floats:
        above = (location - self.transform(np.zeros(1))).clip(0) ** 2
        return above / (above + scale**2 + 1e-300)

    def calibrated(self, observed: Floats, location: Floats, scale: Floats, weight: Floats) -> Distribution:
        """With the weighted total and the share of zeros of these held-out observations."""
        fitted, total = self, weight @ observed
        if not self.transform.linear:
            choices = (replace(self, smearing=float(smearing)) for smearing in np.linspace(0, 1.5, 31))
            fitted = min(choices, key=lambda each: abs(weight @ each.mean(location, scale) - total))
        if self.transform.low != 0 or (zeros := np.mean(observed <= 0)) < _ZERO_SHARE:
            return fitted
        wet, mean = self._wet(location, scale), weight * fitted.mean(location, scale).clip(0)
        dry_below = float(np.quantile(wet, zeros))
        kept = wet >= dry_below
        gain = mean[~kept].sum() / (mean[kept] @ (1 - wet[kept]) + 1e-300)
        return replace(fitted, dry_below=dry_below, wet_gain=float(min(gain, 2)))
