"""Telling the user where a run left what the fit had seen."""

from dataclasses import dataclass

import numpy as np

from dynamend.core.field import Field
from dynamend.correction.features.local import Rows
from dynamend.io.calendars import to_dates
from dynamend.progress import log

_NOTABLE = 0.05  # half ranges beyond the training range


@dataclass(frozen=True)
class Excursions:
    """The `count` of estimates whose inputs were beyond the training range, from the time `first` on.

    `departed` is the time from which the run is not the fitted one.
    """

    count: int = 0
    first: float = np.inf
    departed: float = np.inf

    @classmethod
    def of(cls, rows: Rows) -> Excursions:
        if not (outside := rows.beyond > _NOTABLE).any():
            return cls()
        return cls(int(outside.sum()), np.broadcast_to(rows.times, outside.shape)[outside].min())

    def __add__(self, other: Excursions) -> Excursions:
        return Excursions(
            self.count + other.count, min(self.first, other.first), min(self.departed, other.departed)
        )

    def report(self, field: Field) -> None:
        def when(time: float) -> str:
            return str(to_dates(np.array([time]), field.calendar)[0])[:19]

        if np.isfinite(self.departed):
            log.warning(
                "%s: from %s this run does not carry on from the one that was fitted. There the correction relies "
                "on the simulation and its predictors alone.",
                field.name,
                when(self.departed),
            )
        if self.count:
            log.warning(
                "%s: at %d values, the first at %s, the inputs are beyond the training range, or missing. The "
                "correction is held at its edge or usual value there, and the interval is wider.",
                field.name,
                self.count,
                when(self.first),
            )
