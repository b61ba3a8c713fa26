"""Leaving out whole runs, together with places that the other runs would give away."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynamend.arrays import Bools, Ints
from dynamend.core.observations import Points
from dynamend.validation.splits import FOLDS, Sensors

FEWEST_CLUSTERS = 3


@dataclass(frozen=True)
class RunSplits:
    """Each split leaves out some rows for their run, `by_run`, and some for their place, `by_place`: (split, row).

    A `group` is a run. One run alone has stretches of time as its groups, or if it is steady clusters of places.
    """

    group: Ints
    by_run: Bools
    by_place: Bools

    @classmethod
    def of(cls, points: Points, run: Ints, rng: np.random.Generator) -> RunSplits:
        """Where runs have places of their own, one more split leaves out only a fifth of those."""
        sensors = Sensors.of(points)
        run, cluster = (
            np.unique(each, return_inverse=True)[1] for each in (run, sensors.cluster[sensors.sensor])
        )
        placed = cluster.max() + 1 >= FEWEST_CLUSTERS
        group, timed = run, len(np.unique(points.times)) >= 2 * FOLDS
        if not run.any():
            stretch = np.argsort(np.argsort(points.times, kind="stable")) * FOLDS // len(points)
            group = cluster if placed and not timed else stretch
        count = min(group.max() + 1, FOLDS)
        by_run = _folds(group, count, rng)
        if np.mean(in_several_runs(points, group)[points.place]) > 0.5:
            return cls(group, by_run, _folds(cluster, max(count, FEWEST_CLUSTERS), rng)[:count] & placed)
        if not run.any():
            return cls(group, by_run, by_run)
        near = rng.permutation(len(points.places))[points.place] < len(points.places) // FOLDS
        return cls(group, np.vstack([by_run, near & False]), np.vstack([by_run, near]))

    @cached_property
    def out(self) -> Bools:
        return self.by_run | self.by_place

    @cached_property
    def rows(self) -> Ints:
        """The rows that are left out, split after split."""
        return np.nonzero(self.out)[1]

    @cached_property
    def new_run(self) -> Bools:
        """For each of `rows`."""
        return self.by_run[self.out]

    @cached_property
    def new_place(self) -> Bools:
        return self.by_place[self.out]

    def __iter__(self) -> Iterator[tuple[Bools, slice]]:
        """The rows that each split leaves out, and where they stand among `rows`."""
        ends = np.cumsum(self.out.sum(axis=1))
        return (
            (out, slice(end - out.sum(), end)) for out, end in zip(self.out, ends, strict=True) if out.any()
        )


def in_several_runs(points: Points, run: Ints) -> Bools:
    """For each place."""
    count = len(points.places)
    return np.bincount(np.unique(run * count + points.place) % count, minlength=count) > 1


def _folds(label: Ints, count: int, rng: np.random.Generator) -> Bools:
    return rng.permutation(label.max() + 1)[label] % count == np.arange(count)[:, None]
