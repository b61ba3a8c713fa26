"""What recent readings add to the correction at a set of places."""

from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import spans
from dynamend.core.interpolation import same_place
from dynamend.correction.assimilation.analysis import Analysis, Readings
from dynamend.correction.assimilation.kalman import KalmanFilter, KalmanSmoother, Progress, spreading
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.spatial.proximity import Proximity


class Increment(NamedTuple):
    """The `shift` of each value, the share of its variance that is now `known`, and 0 or 1 `between` readings.

    `backgrounds` has one more axis in front: each background kriged from the sensors, and then a kriged 1.
    """

    shift: Floats
    known: Floats
    between: Floats
    backgrounds: Floats

    def part(self, chosen: slice | Ints) -> Increment:
        return Increment(*(values[..., chosen] for values in self))

    def contrasts(self, own: Floats) -> Floats:
        """The kriged backgrounds less those of the place itself."""
        return self.backgrounds[:-1] - self.backgrounds[-1] * own


class Increments:
    """Ask for times in order. With `smooth_at`, which lists them all, later readings count too."""

    def __init__(
        self, analysis: Analysis, readings: Readings, places: Places, smooth_at: Floats | None = None
    ) -> None:
        self.filter = (
            KalmanFilter(analysis, readings)
            if smooth_at is None
            else KalmanSmoother(analysis, readings, smooth_at)
        )
        own = same_place(readings.anchors.sites, places.sites)
        self.weights, explained = spreading(
            analysis.kernel, readings.anchors.coordinates, places.coordinates, own
        )
        close = Proximity.of(readings.anchors, places)
        self.between = 1 - close.nearness
        trust = close.taper * (1 - self.between * (1 - analysis.trust))
        self.mixture = np.c_[close.nearness, self.between] * trust[:, None]
        self.contrasted = close.taper * self.between
        self.near = np.flatnonzero(close.nearness > 1e-12)
        self.near_weights = self.weights[self.near]
        self.explained = np.minimum(explained, 1 - analysis.noise) * trust * (2 - trust)
        self.attention = (
            abs(self.weights).multiply(1 / (abs(self.weights).sum(axis=1)[:, None] + 1e-300)).tocsr()
        )

    def everywhere(self, progress: Progress, times: Floats) -> tuple[Progress, Increment]:
        """(time, place)."""
        progress, (means, known, backgrounds) = self.filter.at(progress, times)
        shift = self.mixture[:, 1] * (self.weights @ means[..., 1].T).T
        shift[:, self.near] += self.mixture[self.near, 0] * (self.near_weights @ means[..., 0].T).T
        alike = np.ptp(known, axis=1).max() < 1e-9  # every anchor reported, or none did
        known = self.explained * (known[:, :1] if alike else (self.attention @ known.T).T)
        kriged = np.reshape(
            [self.contrasted * (self.weights @ each).T for each in backgrounds.T], (-1, *shift.shape)
        )
        return progress, Increment(shift, known, self.between, kriged)

    def at(self, progress: Progress, times: Floats, place: Ints) -> tuple[Progress, Increment]:
        shift, known = np.empty((2, len(times)))
        kriged = np.empty((progress.backgrounds.shape[1], len(times)))
        distinct, first, which = np.unique(times, return_index=True, return_inverse=True)
        first = np.append(first, len(times))
        for start, stop in spans(len(distinct), 8 * self.weights.shape[1]):
            progress, (means, shares, backgrounds) = self.filter.at(progress, distinct[start:stop])
            rows = slice(first[start], first[stop])
            when, here = which[rows] - start, place[rows]
            w, a = self.weights[here].tocoo(), self.attention[here].tocoo()
            mixed = (means[when[w.row], w.col] * self.mixture[here[w.row]]).sum(axis=1)
            shift[rows] = np.bincount(w.row, w.data * mixed, len(here))
            known[rows] = np.bincount(a.row, a.data * shares[when[a.row], a.col], len(here))
            for column, values in zip(kriged, backgrounds.T, strict=True):
                column[rows] = np.bincount(w.row, w.data * values[w.col, when[w.row]], len(here))
        between, kriged = self.between[place], kriged * self.contrasted[place]
        return progress, Increment(shift, self.explained[place] * known, between, kriged)
