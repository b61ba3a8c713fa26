"""The period of time that each frame fills, and the frames inside a longer span."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.observations import Points
from dynamend.core.spans import Spans, logging_steps

DAY = 86400.0
_SLACK = 1e-3  # of a period


class Shares(NamedTuple):
    """The `points` at the frames inside each `row`'s span, with their weights. A row that they do not fill has none."""

    row: Ints
    points: Points
    weight: Floats


@dataclass(frozen=True)
class Periods:
    """The frames that have a period, by their `times`. `summed` ones are totals over it."""

    times: Floats
    start: Floats
    length: Floats
    summed: bool

    @classmethod
    def of(cls, field: Field, points: Points, spans: Spans | None) -> Periods:
        """An instant fills a step: from its midnight if steps are days, or else in phase with the points' spans."""
        times = np.asarray(field.times)
        if own := field.spans:
            kept = own.length > 0
            return cls(times[kept], (times + own.before)[kept], own.length[kept], own.statistic == "sum")
        assert spans
        steps = logging_steps(times, otherwise=np.nanmin(spans.length))
        steps = np.append(steps[1:], steps[-1])
        if field.calendar and steps.min() >= DAY:
            return cls(times, times // DAY * DAY, steps, False)
        since, step = times[0] - np.nan_to_num(np.fmin.reduce(points.times + spans.before)), steps[0]
        start = times - since + step * np.floor(since / step + _SLACK)
        between = np.append(np.diff(times), np.inf)
        return cls(times, start, np.where(between < 2 * steps, between, steps), False)

    def around(self, times: Floats) -> Periods:
        """For each time, the period that holds it. Past the frames, periods go on as they were."""
        k = (np.searchsorted(self.start, times, side="right") - 1).clip(0)
        shift = self.length[k] * np.floor((times - self.start[k]) / self.length[k])
        return Periods(self.times[k] + shift, self.start[k] + shift, self.length[k], self.summed)

    def shares(self, points: Points, spans: Spans) -> Shares:
        """Weights are the overlap in time, or for totals the share of the period."""
        start, end = points.times + spans.before, points.times + spans.after
        first = np.searchsorted(self.start + (1 - _SLACK) * self.length, start)
        counts = (np.searchsorted(self.start + _SLACK * self.length, end) - first).clip(0)
        row = np.repeat(np.arange(len(points)), counts)
        k = np.arange(len(row)) + np.repeat(first - np.cumsum(counts) + counts, counts)
        overlap = np.minimum(end[row], (self.start + self.length)[k]) - np.maximum(start[row], self.start[k])
        lacking = spans.length - np.bincount(row, overlap, len(points))
        filled = lacking[row] < self.length[k] / 4
        row, k, overlap = row[filled], k[filled], overlap[filled]
        weight = overlap / self.length[k] if self.summed else overlap
        return Shares(row, Points(self.times[k], points.place[row], points.places), weight)

    def usual_length(self, points: Points, spans: Spans | None) -> Floats:
        """Of the periods at each point, or inside its span."""
        if spans is None:
            return self.length[np.searchsorted(self.times, points.times).clip(0, len(self.times) - 1)]
        edges = np.append(self.start, self.start[-1] + self.length[-1])
        first, last = (
            np.interp(points.times + offset, edges, np.arange(len(edges)))
            for offset in (spans.before, spans.after)
        )
        inside = (points.times + spans.before >= edges[0]) & (points.times + spans.after <= edges[-1])
        return np.where(
            inside, spans.length / np.maximum(last - first, _SLACK), self.around(points.times).length
        )
