"""Holding out whole blocks of time and whole sensors, as a correction will meet them in use."""

from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.observations import Points
from dynamend.core.sites import Sites

FOLDS = 5
EACH_FIT = (*range(FOLDS), None)  # the fold that each fit leaves out
_STATION_ROWS = 5
_FEWEST_MOMENTS = 8
_TEST_SHARE = 0.2
_LINK, _TWINS = 0.8, 0.1  # of the usual gap
_LINKS = 12  # nearest sensors that one may be linked to


@dataclass(frozen=True)
class Sensors:
    """For each row: its sensor, whether that stands still, and the moment by which it is split in time.

    A moving sensor counts as one sensor for each pass, whose rows all share a moment and so stay together.
    Sensors that stand close together share a `cluster`, so that none is held out beside its twin.
    """

    sensor: Ints
    fixed: Bools
    moment: Floats
    cluster: Ints

    @classmethod
    def of(cls, points: Points) -> Sensors:
        fixed = (np.bincount(points.place) >= _STATION_ROWS)[points.place]
        times = np.unique(points.times[~fixed])
        if len(times) < 3 * FOLDS:
            return cls(points.place, np.ones(len(points), bool), points.times, _clusters(points.places))
        steps, longest = np.diff(times), np.ptp(times) / (4 * FOLDS)
        run = np.r_[0, np.cumsum(steps > min(20 * np.median(steps), longest))]
        piece = (times - times[np.searchsorted(run, run)]) // longest
        starts = times[np.r_[True, (np.diff(run) > 0) | (np.diff(piece) > 0)]]
        number = np.searchsorted(starts, points.times, side="right") - 1
        sensor = np.where(fixed, points.place, len(points.places) + number)
        return cls(
            sensor,
            fixed,
            np.where(fixed, points.times, starts[number]),
            np.r_[
                _clusters(points.places, np.unique(points.place[fixed])),
                len(points.places) + np.arange(len(starts)),
            ],
        )

    def take(self, rows: Ints | Bools | slice) -> Sensors:
        return Sensors(self.sensor[rows], self.fixed[rows], self.moment[rows], self.cluster)


@dataclass(frozen=True)
class Folds:
    """Fold k leaves out the rows whose `block` (of time) or `group` (of sensors) is k; -1 always trains."""

    block: Ints
    group: Ints

    @classmethod
    def of(cls, sensors: Sensors, rng: np.random.Generator) -> Folds:
        """The start of the record always trains: a spin-up cannot be foretold from what came after it."""
        moments = np.unique(sensors.moment)
        block = np.full(len(sensors.moment), -1, np.int8)
        if len(moments) >= _FEWEST_MOMENTS:
            edges = moments[(np.linspace(0.05, 1, FOLDS + 1)[:-1] * len(moments)).astype(int)]
            block = (np.searchsorted(edges, sensors.moment, side="right") - 1).astype(np.int8)
        rank, count = _shuffled(sensors.cluster[sensors.sensor], rng)
        group = rank % (FOLDS if count < 50 else 2 * FOLDS)
        return cls(block, np.where((group < FOLDS) & (count >= 3), group, -1).astype(np.int8))

    def take(self, rows: Ints | Bools) -> Folds:
        return Folds(self.block[rows], self.group[rows])

    @property
    def by_time(self) -> bool:
        return bool((self.block >= 0).any())

    @property
    def tuning(self) -> Ints:
        """The folds on which settings are chosen: blocks of time, if the record is long enough."""
        return self.block if self.by_time else self.group

    def trains(self, fold: int | None) -> Bools:
        return np.ones(len(self.block), bool) if fold is None else (self.block != fold) & (self.group != fold)


@dataclass(frozen=True)
class Holdout:
    """The rows that will give the skill: the last fifth of the moments, and a fifth of the clusters of sensors."""

    sensors: Sensors
    later: Bools
    withheld: Bools

    @classmethod
    def of(cls, sensors: Sensors, rng: np.random.Generator) -> Holdout:
        """Each only where enough would remain."""
        moments = np.unique(sensors.moment)
        enough = len(moments) * (1 - _TEST_SHARE) >= _FEWEST_MOMENTS
        later = sensors.moment >= (moments[int(len(moments) * (1 - _TEST_SHARE))] if enough else np.inf)
        rank, count = _shuffled(sensors.cluster[sensors.sensor], rng)
        return cls(sensors, later, rank < (round(count * _TEST_SHARE) if count >= 4 else 0))

    @property
    def rows(self) -> Bools:
        return self.later | self.withheld


def _shuffled(sensor: Ints, rng: np.random.Generator) -> tuple[Ints, int]:
    """Each row's sensor numbered in a random order, and the number of sensors."""
    present = np.bincount(sensor) > 0
    rank = np.zeros(len(present), np.int32)
    rank[present] = rng.permutation(present.sum())
    return rank[sensor], int(present.sum())


def _clusters(places: Sites, stations: Ints | None = None) -> Ints:
    """Single linkage, at a length that is short beside the distance from any point among the sensors to the nearest.

    A held-out sensor is then about as far from the rest as the places that will be asked for. Sensors that are
    scattered are so already, and only their twins join them. The levels of one profile stay together.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    cluster = np.arange(len(places), dtype=np.int32)
    stations = cluster.copy() if stations is None else stations
    stations = stations[np.isfinite(places.positions[stations]).all(axis=1)]
    if not places.axes or len(stations) < 2:
        return cluster
    sites = places.take(stations)
    if sites.spherical and len(sites.axes) > 2 and len(np.unique(sites.positions[:, :2], axis=0)) >= FOLDS:
        sites = Sites(sites.axes[:2], sites.positions[:, :2])
    spots, spot = np.unique(sites.embedded, axis=0, return_inverse=True)
    low, high, tree = sites.positions.min(axis=0), sites.positions.max(axis=0), KDTree(spots)
    among = sites.at(np.random.default_rng(0).uniform(low, high, (500, len(low))))
    gap = np.median(tree.query(among.embedded)[0])
    distance, near = tree.query(spots, range(1, min(len(spots), _LINKS) + 1))
    length = gap * (_LINK if np.median(distance[:, :2].max(axis=1)) < _LINK * gap else _TWINS)
    while True:  # sensors along a coast or a line leave most of their box empty, and would all be one
        first, which = np.nonzero(distance <= length)
        links = coo_array((np.ones(len(first)), (first, near[first, which])), (len(spots),) * 2)
        count, label = connected_components(links, directed=False)
        if count >= min(len(spots), FOLDS) and np.bincount(label).max() <= max(len(spots) / 3, 1):
            break
        length /= 1.5
    cluster[stations] = stations[np.unique(label[spot], return_index=True)[1]][label[spot]]
    return cluster
