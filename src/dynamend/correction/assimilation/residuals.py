"""What a correction leaves at observations, and joining such rows from several files."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Floats
from dynamend.core.observations import Points
from dynamend.store.schema import storable


@storable("residuals")
class Residuals:
    """`values` are the columns of `Readings`. The times of `points` are those at which each became known."""

    points: Points
    values: Floats

    def take(self, rows: Bools) -> Residuals:
        return Residuals(self.points.take(rows), self.values[rows])

    @classmethod
    def joined(cls, parts: Sequence[Residuals | None]) -> Residuals | None:
        some = [part for part in parts if part and len(part.points)]
        if len(some) < 2:
            return some[0] if some else None
        return cls(joined_points([part.points for part in some]), np.vstack([part.values for part in some]))


def joined_points(parts: Sequence[Points]) -> Points:
    """All rows in turn. Places, which must be on the same axes, are one if name and position agree."""
    positions = np.vstack([part.places.positions for part in parts])
    names = [name for part in parts for name in part.places.names or [""] * len(part.places)]
    table = pd.DataFrame(dict(enumerate([names, *positions.T])))
    number = table.groupby(list(table), dropna=False).ngroup().to_numpy()
    first = np.unique(number, return_index=True)[1]
    starts = np.cumsum([0, *(len(part.places) for part in parts)])
    stated = [
        np.full(len(p.places), np.nan) if p.places.altitude is None else p.places.altitude for p in parts
    ]
    altitude = np.concatenate(stated)[first] if any(p.places.altitude is not None for p in parts) else None
    like = parts[0].places
    named = tuple(names[place] for place in first) if any(names) else ()
    return Points(
        np.concatenate([part.times for part in parts]),
        np.concatenate([number[start + part.place] for start, part in zip(starts, parts, strict=False)]),
        type(like)(like.axes, positions[first], names=named, periods=like.periods, altitude=altitude),
    )
