"""Readings over a long span, spread over the simulation's frames inside it."""

from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.matching import Matches, sample
from dynamend.core.periods import Periods
from dynamend.core.spans import EXTREMES, summarised

_MOST_FACTOR = 3.0


@dataclass(frozen=True)
class Disaggregated:
    """`frames` has a match for each frame inside each reading, whose number is `row`."""

    frames: Matches
    row: Ints | slice
    weight: Floats | None = None
    statistic: str = "mean"
    circular: bool = False

    def aggregated(self, values: Floats) -> Floats:
        """From frames back to readings."""
        if self.weight is None:
            return values
        return summarised(values, self.row, self.weight, self.statistic, self.circular)


def disaggregated(field: Field, matches: Matches) -> Disaggregated:
    """Frames keep the simulation's course, which nobody measured, and take the reading's level.

    That is x + (y - x̄), or x · y / x̄ for a positive variable that varies as widely as rain. Where the simulation
    had far too little to scale, the rest is spread evenly.
    """
    if not (spans := matches.spans) or not len(matches.observed):
        return Disaggregated(matches, slice(None))
    row, points, weight = Periods.of(field, matches.points, spans).shares(matches.points, spans)
    simulated, level, mean = sample(field, points), matches.observed[row], matches.simulated[row]
    factor = np.ones(len(row))
    positive = min(simulated.min(), level.min()) >= -1e-3 * simulated.std() and not field.circular
    if positive and spans.statistic not in EXTREMES and 3 * simulated.std() > simulated.mean():
        factor = np.minimum(level, _MOST_FACTOR * mean).clip(0) / np.where(mean > 0, mean, np.inf)
    shift = level - factor * mean
    observed = factor * simulated + np.where(np.abs(shift) > 1e-12 * np.abs(level), shift, 0)
    frames = replace(matches, points=points, observed=observed, simulated=simulated, spans=None)
    return Disaggregated(frames, row, weight, spans.statistic, field.circular)
