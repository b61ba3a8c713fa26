"""The rows that a transferable correction is fitted on."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.store.schema import storable

_STRETCHES = 20
_FEWEST_TIMES = 100


@storable("transfer sample")
class Sample:
    """Row by row: the predictors in `table`, and the `target` to fit: `observed`, less any known noise."""

    points: Points
    run: Ints
    table: Floats
    simulated: Floats
    target: Floats
    observed: Floats

    def __len__(self) -> int:
        return len(self.run)

    @classmethod
    def joined(cls, samples: Sequence[Sample]) -> Sample:
        columns = (np.concatenate([getattr(each, f.name) for each in samples]) for f in fields(cls)[1:])
        return cls(pooled([each.points for each in samples]), *columns)

    def take(self, rows: Ints | Bools) -> Sample:
        return Sample(self.points.take(rows), *(getattr(self, f.name)[rows] for f in fields(self)[1:]))


def pooled(parts: Sequence[Points]) -> Points:
    """The points of several runs. Places of one name and position become one."""
    places = [part.places for part in parts]
    positions = np.vstack([each.positions for each in places])
    names = [name for each in places for name in each.names or [""] * len(each)]
    keys = pd.DataFrame(positions).assign(name=names)
    number = keys.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()
    starts = np.cumsum([0, *map(len, places)])
    place = np.concatenate([number[start + part.place] for start, part in zip(starts, parts, strict=False)])
    sites = Sites(places[0].axes, positions, names=tuple(names) if any(names) else ())
    return Points(np.concatenate([p.times for p in parts]), place, sites.take(np.unique(number, True)[1]))


def some_rows(points: Points, most: int, rng: np.random.Generator) -> Ints:
    """About `most` rows. They are whole stretches of time at the same places, so they still show how errors persist."""
    if len(points) <= most:
        return np.arange(len(points))
    moments, moment = np.unique(points.times, return_inverse=True)
    share = most / len(points)
    of_times = min(max(share, _FEWEST_TIMES / len(moments)), 1)
    kept = np.linspace(0, _STRETCHES + 0.999 * of_times, len(moments)) % 1 < of_times
    places = rng.permutation(len(points.places)) < share / of_times * len(points.places)
    return np.flatnonzero(kept[moment] & places[points.place])
