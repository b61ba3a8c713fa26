"""Measured values, and the points at which estimates are asked for."""

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.sites import Sites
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

    With a `window`, a value at time t is a mean from t + window[0] to t + window[1].
    """

    points: Points
    values: Floats
    window: tuple[float, float] | None = None

    def take(self, rows: Ints | Bools | slice) -> Observations:
        return Observations(self.points.take(rows), self.values[rows], self.window)
