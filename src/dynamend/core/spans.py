"""The stretch of time that a value stands for, and what it says of that stretch."""

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.store.schema import storable

EXTREMES = ("maximum", "minimum")
_STEADY_STEPS = 12  # so many equal gaps in a row are no chance


@storable("spans")
class Spans:
    """Each value is the `statistic` from its time + `before` to its time + `after`: mean, sum, maximum or minimum."""

    statistic: str
    before: Floats
    after: Floats

    @property
    def length(self) -> Floats:
        return self.after - self.before

    def take(self, rows: Ints | Bools | slice) -> Spans:
        return Spans(self.statistic, self.before[rows], self.after[rows])


def logging_steps(times: Floats, series: Ints | None = None, otherwise: float = np.nan) -> Floats:
    """The interval at which each value was logged, so that missing rows do not lengthen it.

    It is the time since the value before where that is steady, and else a short one of its series' intervals.
    """
    series = np.zeros(len(times), int) if series is None else series
    order = np.lexsort((times, series))
    own, since = series[order], np.diff(times[order], prepend=np.nan)
    since[(np.diff(own, prepend=-1) != 0) | (since == 0)] = np.nan
    counts = np.bincount(own, np.isfinite(since)).astype(int)
    firsts = np.searchsorted(own, np.arange(len(counts))).clip(0, len(own) - 1)
    short = np.where(counts, since[np.lexsort((since, own))][firsts + counts // 10], otherwise)
    run = np.cumsum(~np.isclose(since, np.roll(since, 1), rtol=1e-6, atol=0))
    steps = np.empty(len(times))
    steps[order] = np.where(np.bincount(run)[run] >= _STEADY_STEPS, since, short[own])
    return steps


def summarised(values: Floats, group: Ints, weight: Floats, statistic: str, circular: bool = False) -> Floats:
    """For each group 0, 1, …: its extreme, or else Σ weight · value / Σ weight. One NaN makes its group NaN."""
    if circular:
        sine, cosine = (
            summarised(part(np.radians(values)), group, weight, "mean") for part in (np.sin, np.cos)
        )
        return np.degrees(np.arctan2(sine, cosine)) % 360
    with np.errstate(invalid="ignore"):
        result = np.bincount(group, weight * values) / np.bincount(group, weight)
        if statistic in EXTREMES:
            (np.maximum if statistic == "maximum" else np.minimum).at(result, group, values)
    return result
