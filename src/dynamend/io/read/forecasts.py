"""Reading across an archive's bands: a forecast's neighbouring leads, and forcing by issue and lead."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import bracket, spans
from dynamend.core.interpolation import same_place
from dynamend.io.interpret.archives import Band

_NEIGHBOURS = re.compile(r"(?P<variable>.+) over the (?P<side>last|next) (?P<count>\d+) leads?")
_MOST_LEADS = 8
_SAME_TIME = 1e-7  # of the longest lead


def neighbour_names(variable: str, count: int) -> list[str]:
    """The names define these predictors, so a saved model that lists them reads the same ones."""
    return [f"{variable} over the {side} {count} lead{'s' * (count > 1)}" for side in ("last", "next")]


def neighboured(name: str) -> str | None:
    """The variable whose neighbouring leads have that name."""
    return found["variable"] if (found := _NEIGHBOURS.fullmatch(name)) else None


class Forecasts:
    """One variable in all bands. Its cells, which are the bands' frames, are sorted by issue and then by lead."""

    def __init__(self, bands: Sequence[tuple[Band, Field]]) -> None:
        self.fields = [field for _, field in bands]
        times = [np.asarray(field.times) for field in self.fields]
        issue = np.concatenate([band.issued(own) for (band, _), own in zip(bands, times, strict=True)])
        valid, totals = (
            np.concatenate(times),
            self.fields[0].spans and self.fields[0].spans.statistic == "sum",
        )
        order = np.lexsort((valid, issue))
        # Nothing has fallen by lead 0, so a band holds an earlier forecast's step there.
        self.frame = order[(valid > issue)[order]] if totals else order
        self._totals = bool(totals)
        self.issue, self.valid = issue[self.frame], valid[self.frame]
        self._starts = np.cumsum([0, *map(len, times)])

    def neighbours(self, name: str, band: Band, own: Field) -> Field:
        """The mean over the leads that `name` states. A forecast's first and last lead stand in for those beyond."""
        asked = _NEIGHBOURS.fullmatch(name)
        assert asked
        times = np.asarray(own.times)
        first, stop = (np.searchsorted(self.issue, band.issued(times), side) for side in ("left", "right"))
        offsets = np.arange(1, int(asked["count"]) + 1) * (1 if asked["side"] == "next" else -1)
        cell = self._at_or_before(first, stop, times)
        cells = (cell[:, None] + offsets).clip(first[:, None], stop[:, None] - 1)
        weights = np.broadcast_to(1.0 * (stop > first)[:, None], cells.shape)
        return replace(self._mixed(own, times, cells, weights), name=name, description=own.description)

    def persistence(self, band: Band, own: Field) -> int:
        """For how many leads a forecast stays much the same: 1.5 σ / (rms change from one lead to the next).

        For a wave, that is a quarter of its period. It is 0 if the forecasts have one lead, or never change.
        """
        stop = next(spans(len(np.asarray(own.times)), 8 * len(own.sites)))[1]
        values = np.ma.masked_invalid(own.read(0, stop))
        sides = [self.neighbours(name, band, own).read(0, stop) for name in neighbour_names(own.name, 1)]
        change = max(np.ma.masked_invalid((side - values) ** 2).mean() or 0.0 for side in sides)
        if not change:
            return 0
        return int(np.clip(round(1.5 * np.sqrt(values.var(axis=0).mean() / change)), 1, _MOST_LEADS))

    def as_known(self, issues: Floats, times: Floats) -> Field | None:
        """At `times`, by the latest forecast that was out at each of `issues`; linear between its leads.

        None if no forecast reaches any of those times.
        """
        slack = _SAME_TIME * np.abs(self.valid - self.issue).max(initial=0)
        stop = np.searchsorted(self.issue, issues + slack, "right")
        cells, weights = np.zeros((len(times), 2), int), np.zeros((len(times), 2))
        for end in np.unique(stop[stop > 0]):
            rows, first = np.flatnonzero(stop == end), np.searchsorted(self.issue, self.issue[end - 1])
            begun = self._totals & (times[rows] == self.issue[first])  # the first step stands in at lead 0
            before, share, covered = bracket(
                self.valid[first:end], np.where(begun, self.valid[first], times[rows])
            )
            cells[rows] = first + np.c_[before, before + (share > 0)]
            weights[rows] = np.c_[1 - share, share] * covered[:, None]
        return self._mixed(self.fields[0], times, cells, weights) if weights.any() else None

    def _at_or_before(self, first: Ints, stop: Ints, times: Floats) -> Ints:
        """The cell of each time, among those from `first` to `stop`."""
        rank = np.unique(np.r_[self.valid, times], return_inverse=True)[1]
        keys = np.searchsorted(self.issue, self.issue) * len(rank) + rank[: len(self.valid)]
        return np.searchsorted(keys, first * len(rank) + rank[len(self.valid) :], "right").clip(0, stop) - 1

    def _mixed(self, like: Field, times: Floats, cells: Ints, weights: Floats) -> Field:
        """A field on the sites of `like`, whose frames are weighted means of (frame, k) `cells`."""
        row, k = np.nonzero(weights)
        entries = weights[row, k], (row, self.frame[cells[row, k]])
        matrix = sparse.csr_array(entries, shape=(len(times), self._starts[-1]))
        sources = [
            _Source(field, part, _site_numbers(like, field))
            for field, start, stop in zip(self.fields, self._starts, self._starts[1:], strict=False)
            if (part := matrix[:, start:stop]).nnz
        ]
        read = _WeightedMean(sources, len(like.sites), like.circular)
        return replace(like, times=times, read=read, spans=None, accumulated=False)


@dataclass(frozen=True)
class _Source:
    """`weights` are (frame to make, frame of the `field`). `sites` are the field's for each one wanted, or -1."""

    field: Field
    weights: sparse.csr_array
    sites: Ints | None


@dataclass(frozen=True)
class _WeightedMean:
    """A missing value gives its weight to the others. Directions are averaged as unit vectors."""

    sources: list[_Source]
    width: int
    circular: bool

    def __call__(self, start: int, stop: int) -> Floats:
        total = np.zeros((stop - start, self.width), complex if self.circular else float)
        weight = np.zeros(total.shape)
        for source in self.sources:
            if not (part := source.weights[start:stop]).nnz:
                continue
            first, last = int(part.indices.min()), int(part.indices.max())
            for low, high in ((first + a, first + b) for a, b in spans(last + 1 - first, self.width)):
                values = source.field.read(low, high)
                if source.sites is not None:
                    values = np.where(source.sites >= 0, values[:, source.sites], np.nan)
                known, some = np.isfinite(values), part[:, low:high]
                values = np.where(known, values, 0)
                total += some @ (known * np.exp(1j * np.radians(values)) if self.circular else values)
                weight += some @ known.astype(float)
        mean = np.degrees(np.angle(total)) % 360 if self.circular else total / weight.clip(1e-300)
        return np.where(weight > 0, mean, np.nan)


def _site_numbers(wanted: Field, other: Field) -> Ints | None:
    """None if they have the same sites. In a table, a station may lack some leads."""
    first, second = wanted.sites, other.sites
    if first.names == second.names and np.array_equal(first.positions, second.positions):
        return None
    return same_place(second, first)
