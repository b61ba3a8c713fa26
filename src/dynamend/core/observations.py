"""Measured values, and the points at which estimates are asked for."""

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.sites import Sites
from dynamend.core.spans import Spans
from dynamend.store.schema import storable


@storable("points")
class Points:
    """Rows of (time, place), in any order. `place` indexes `places`, the distinct stations or positions.

    Times and axes are the simulation's. A time or position that is missing, or a date that the simulation's
    calendar lacks, is NaN. Places that come with only a name have NaN positions.
    """

    times: Floats
    place: Ints
    places: Sites

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: Ints | Bools | slice) -> Points:
        """Those rows, with only the places that they use."""
        place = self.place[rows]
        used = np.bincount(place, minlength=len(self.places)) > 0
        return Points(self.times[rows], (np.cumsum(used, dtype=np.int32) - 1)[place], self.places.take(used))


@storable("observations")
class Observations:
    """One variable's values at `points`, in the simulation's units. An empty cell of a table is NaN.

    Values without `spans` belong to their instant, or to the simulation's frame of that time.
    """

    points: Points
    values: Floats
    spans: Spans | None = None

    @property
    def opening(self) -> Floats:
        return self.points.times + self.spans.before if self.spans else self.points.times

    @property
    def closing(self) -> Floats:
        """When each value is known."""
        return self.points.times + self.spans.after if self.spans else self.points.times

    def take(self, rows: Ints | Bools | slice) -> Observations:
        return Observations(self.points.take(rows), self.values[rows], self.spans and self.spans.take(rows))
