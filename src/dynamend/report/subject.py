"""What the figures of one corrected variable are drawn from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import at_frames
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
from dynamend.predictive.distribution import Estimate
from dynamend.report.plots import with_units

FEWEST_AT_A_STATION = 8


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
