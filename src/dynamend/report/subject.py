"""What the figures of one corrected variable are drawn from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.disaggregation import disaggregated
from dynamend.core.frames import BLOCK_VALUES, at_frames, bracket
from dynamend.core.interpolation import located
from dynamend.core.intervals import SUFFIXES
from dynamend.core.matching import Matches
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.core.transforms import wrapped
from dynamend.correction.application import Application
from dynamend.correction.estimates import Estimates
from dynamend.correction.evidence import Evidence
from dynamend.evaluation.groups import place_labels
from dynamend.io.interpret.quantities import falls
from dynamend.predictive.distribution import Estimate
from dynamend.report.plots import with_units

FEWEST_AT_A_STATION = 8


class Event(NamedTuple):
    """Its strongest `frame`, the `frames` to average for a map, and the matches' `rows`, the most unusual first."""

    frame: int
    frames: Ints
    rows: Ints


@dataclass(frozen=True)
class Subject:
    estimates: Estimates
    name: str
    matches: Matches
    evidence: Evidence

    @property
    def run(self) -> Application:
        return self.estimates.applications[self.name]

    @property
    def label(self) -> str:
        return with_units(self.name, self.run.field.units)

    @property
    def calendar(self) -> str | None:
        return self.run.field.calendar

    @property
    def steady(self) -> bool:
        return len(self.run.times) == 1

    @cached_property
    def adds_up(self) -> bool:
        """Whether it falls or flows, or is like such a quantity: never negative, with errors that grow with it."""
        amount = falls(self.run.field.description) or self.evidence.error in ("factor", "root")
        return bool(amount and not self.steady and np.quantile(self.matches.observed, 0.01) >= 0)

    @cached_property
    def logarithmic(self) -> bool:
        """Whether its error is a factor and its values span decades, as those of a river network do."""
        low, high = np.quantile(self.matches.observed, [0.01, 0.99])
        return bool(self.evidence.error == "factor" and 0 < 30 * low < high)

    @cached_property
    def nearest(self) -> Ints:
        """The frame nearest to each observation."""
        return self._frames_at(self.matches.points.times)

    def _frames_at(self, times: Floats) -> Ints:
        before, share, _ = bracket(self.run.times, times)
        return before + (share > 0.5)

    @cached_property
    def event(self) -> Event:
        """The time with the largest sum of |value - its station's median|, not counting screened readings.

        A run with its own weather has its own events. A mean over a long span is met by all its frames, if they
        fit in a block.
        """
        matches, place, faults = self.matches, self.matches.points.place, self.evidence.outliers
        values = matches.simulated if self.evidence.free_running else matches.observed
        stations = np.where(np.isin(place, self.stations), place, -1)
        usual = pd.Series(values).groupby(stations).transform("median").to_numpy()
        size = np.abs(self.difference(values, usual))
        faulty = np.isin(matches.points.times, faults.times) & np.isin(values, self.evidence.outlier_values)
        size[faulty] = 0
        frame = self.nearest[np.bincount(self.nearest, size)[self.nearest].argmax()]
        rows = np.flatnonzero(self.nearest == frame)
        rows = rows[np.argsort(-size[rows], kind="stable")]
        if not matches.spans:
            return Event(int(frame), np.array([frame]), rows)
        inside = disaggregated(self.run.field, matches.take(rows[:1])).frames
        frames = self._frames_at(inside.points.times)
        frame = frames[np.abs(self.difference(inside.simulated, usual[rows[:1]])).argmax()]
        means = matches.spans.statistic == "mean" and not self.run.field.circular
        whole = means and len(frames) * len(self.run.field.sites) <= BLOCK_VALUES
        return Event(int(frame), np.unique(frames if whole else frame), rows)

    @cached_property
    def errors(self) -> Floats:
        return self.difference(self.matches.observed, self.matches.simulated)

    def difference(self, values: Floats, others: Floats) -> Floats:
        return wrapped(values - others) if self.run.field.circular else values - others

    @cached_property
    def places(self) -> Sites:
        """The observed places, with positions also where they came with only a name."""
        return located(self.matches.points.places, self.run.field.sites)

    @cached_property
    def stations(self) -> Ints:
        """The places with a record in time, the longest first."""
        counts = np.bincount(self.matches.points.place)
        order = np.argsort(-counts, kind="stable")
        return order[counts[order] >= min(FEWEST_AT_A_STATION, len(self.run.times))]

    def unaided(self, points: Points) -> dict[str, Floats]:
        """Estimates without the help of any reading, which at a station would only repeat it."""
        alone = {name: replace(each, observations=None) for name, each in self.estimates.applications.items()}
        found = replace(self.estimates, applications=alone, as_stored=False).at({self.name: points})
        return {
            key: found[self.name + suffix] for key, suffix in zip(Estimate._fields, SUFFIXES, strict=True)
        }

    def frames(self, frames: Ints) -> list[dict[str, Floats]]:
        """All columns at each of the frames, which ascend."""
        raw, columns = at_frames(self.run.field, frames), self.estimates.frames(self.name, frames)
        return [
            dict(zip(("raw", *Estimate._fields), (raw[k], *columns[:, k]), strict=True))
            for k in range(len(raw))
        ]


def place_name(places: Sites, place: int) -> str:
    (label,) = place_labels(places, [place])
    return "station " * label.isdigit() + label
