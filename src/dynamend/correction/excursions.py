"""Telling the user where inputs were beyond the training range."""

from dataclasses import dataclass

import numpy as np

from dynamend.core.field import Field
from dynamend.correction.probe import Rows
from dynamend.io.calendars import to_dates
from dynamend.progress import log

_NOTABLE = 0.05  # half ranges beyond the training range


@dataclass
class Excursions:
    """Counts the estimates whose inputs were beyond the training range."""

    count: int = 0
    first: float = np.inf

    def note(self, rows: Rows) -> None:
        if (outside := rows.beyond > _NOTABLE).any():
            self.count += int(outside.sum())
            self.first = min(self.first, np.broadcast_to(rows.times, outside.shape)[outside].min())

    def add(self, others: list[Excursions]) -> None:
        for other in others:
            self.count, self.first = self.count + other.count, min(self.first, other.first)

    def report(self, field: Field) -> None:
        if self.count:
            log.warning(
                "%s: at %d values, the first at %s, the inputs are beyond the training range, or missing. The "
                "correction is held at its edge or usual value there, and the interval is wider.",
                field.name,
                self.count,
                str(to_dates(np.array([self.first]), field.calendar)[0])[:19],
            )
