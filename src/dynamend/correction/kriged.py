"""What recent readings add to the correction at a set of places."""

from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import spans
from dynamend.correction.analysis import Analysis, Readings
from dynamend.correction.landscape import Places, same_place
from dynamend.correction.reach import Closeness
from dynamend.correction.tracking import Smoother, Tracker, spreading


class Added(NamedTuple):
    """The `shift` of each value, the share of its variance that is now `known`, and 0 or 1 `between` readings."""

    shift: Floats
    known: Floats
    between: Floats

    def part(self, places: slice) -> Added:
        return Added(*(values[..., places] for values in self))


class Kriged:
    """Ask for times in order. With `smooth_at`, which lists them all, later readings count too."""

    def __init__(
        self, analysis: Analysis, readings: Readings, places: Places, smooth_at: Floats | None = None
    ) -> None:
        self.tracker = (
            Tracker(analysis, readings) if smooth_at is None else Smoother(analysis, readings, smooth_at)
        )
        own = same_place(readings.anchors.sites, places.sites)
        self.weights, explained = spreading(analysis.kernel, readings.anchors.traits, places.traits, own)
        close = Closeness.of(readings.anchors, places)
        self.between = 1 - close.nearness
        trust = close.fade * (1 - self.between * (1 - analysis.trust))
        self.mixture = np.c_[close.nearness, self.between] * trust[:, None]
        self.near = np.flatnonzero(close.nearness > 1e-12)
        self.near_weights = self.weights[self.near]
        self.explained = np.minimum(explained, 1 - analysis.noise) * trust * (2 - trust)
        self.attention = (
            abs(self.weights).multiply(1 / (abs(self.weights).sum(axis=1)[:, None] + 1e-300)).tocsr()
        )

    @property
    def forward(self) -> Tracker:
        return self.tracker.forward if isinstance(self.tracker, Smoother) else self.tracker

    def everywhere(self, times: Floats) -> Added:
        """(time, place)."""
        means, known = self.tracker.states(times)
        shift = self.mixture[:, 1] * (self.weights @ means[..., 1].T).T
        shift[:, self.near] += self.mixture[self.near, 0] * (self.near_weights @ means[..., 0].T).T
        alike = np.ptp(known, axis=1).max() < 1e-9  # every anchor reported, or none did
        return Added(
            shift, self.explained * (known[:, :1] if alike else (self.attention @ known.T).T), self.between
        )

    def at(self, times: Floats, place: Ints) -> Added:
        shift, known = np.empty((2, len(times)))
        distinct, first, which = np.unique(times, return_index=True, return_inverse=True)
        first = np.append(first, len(times))
        for start, stop in spans(len(distinct), 4 * self.weights.shape[1]):
            means, shares = self.tracker.states(distinct[start:stop])
            rows = slice(first[start], first[stop])
            when, here = which[rows] - start, place[rows]
            w, a = self.weights[here].tocoo(), self.attention[here].tocoo()
            mixed = (means[when[w.row], w.col] * self.mixture[here[w.row]]).sum(axis=1)
            shift[rows] = np.bincount(w.row, w.data * mixed, len(here))
            known[rows] = np.bincount(a.row, a.data * shares[when[a.row], a.col], len(here))
        return Added(shift, self.explained[place] * known, self.between[place])
