"""An estimate, and perhaps a baseline, beside the truth."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.observations import Points
from dynamend.core.sites import Sites

_BOUNDS = ("_lower", "_upper")
_MOST_CELLS_PER_VALUE = 4


@dataclass(frozen=True, eq=False)
class Comparison:
    """One variable, in the estimate's units. Each of `columns` has a value for each of `points`.

    They are "truth", "estimate", and perhaps "baseline" and an archive's "lead" or the number of the "run". A side
    may have columns such as "estimate_lower", "estimate_q05" and "estimate_above_10". An ensemble is its mean, and
    also has (row, member) values as "estimate members". `notes` say what could not be scored.
    """

    points: Points
    columns: dict[str, Floats]
    calendar: str | None = None
    units: str | None = None
    circular: bool = False
    dropped: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def take(self, rows: Ints | Bools) -> Comparison:
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, points=self.points.take(rows), columns=columns)

    def without(self, rows: Bools, reason: str) -> Comparison:
        if not rows.any():
            return self
        return replace(self.take(~rows), dropped=self.dropped | {reason: int(rows.sum())})

    def interval(self, side: str) -> tuple[Floats, Floats] | None:
        lower, upper = (self.columns.get(side + end) for end in _BOUNDS)
        return None if lower is None or upper is None else (lower, upper)

    @cached_property
    def frames(self) -> tuple[Ints, Floats]:
        """Each row's index into the distinct times, and those times."""
        return pd.factorize(self.points.times, sort=True)

    def matrix(self, column: str) -> Floats | None:
        """(time, place), with NaN in gaps; None for an archive, or if places move and leave mostly gaps.

        Each run's places are its own.
        """
        (frame, times), place, count = self.frames, self.points.place, len(self.points.places)
        if "run" in self.columns:
            place, distinct = pd.factorize(self.columns["run"] * count + place, sort=True)
            count = len(distinct)
        if "lead" in self.columns or len(times) * count > _MOST_CELLS_PER_VALUE * len(frame):
            return None
        matrix = np.full((len(times), count), np.nan)
        matrix[frame, place] = self.columns[column]
        return matrix


def same_rows(points: Points, other: Points) -> bool:
    pairs = [(points.times, other.times), (points.place, other.place)]
    pairs.append((points.places.positions, other.places.positions))
    return points.places.names == other.places.names and all(np.array_equal(*pair, True) for pair in pairs)


def joined(parts: Sequence[Comparison]) -> Comparison:
    """All their rows, with the columns that all have."""
    each = [part.points.places for part in parts]
    positions = np.concatenate([places.positions for places in each])
    names = [name for places in each for name in places.names or [""] * len(places)]
    keys = pd.DataFrame(positions).assign(name=names)
    place = keys.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()
    places = Sites(each[0].axes, positions, names=tuple(names)).take(np.unique(place, return_index=True)[1])
    starts = np.cumsum([0, *map(len, each[:-1])])
    points = Points(
        np.concatenate([part.points.times for part in parts]),
        np.concatenate([place[start + part.points.place] for start, part in zip(starts, parts, strict=True)]),
        places,
    )
    shared = [key for key in parts[0].columns if all(key in part.columns for part in parts)]
    columns = {key: np.concatenate([part.columns[key] for part in parts]) for key in shared}
    dropped = sum((Counter(part.dropped) for part in parts), Counter[str]())
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return replace(parts[0], points=points, columns=columns, dropped=dict(dropped), notes=tuple(notes))
