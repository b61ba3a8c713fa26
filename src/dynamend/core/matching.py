"""Pairing observations with the simulation, and counting the ones that cannot be paired."""

from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import BLOCK_VALUES, between, bracket, components, rows_by_block
from dynamend.core.interpolation import Interpolation, interpolation
from dynamend.core.observations import Observations, Points
from dynamend.core.passes import each_block
from dynamend.core.periods import Periods
from dynamend.core.spans import Spans, summarised

NO_VALUE = "have no value"
NO_TIME = "have no time in the simulation's calendar"
OUTSIDE_SPACE = "lie outside the simulated area"
OUTSIDE_TIME = "fall outside the simulated period or in a gap of it"
ON_LAND = "lie on land, or where their site has no simulated value"
_TABLE_VALUES = 50_000_000


@dataclass(frozen=True, eq=False)
class Matches:
    """The observations that were kept, with the simulation at each, and how many were dropped for what."""

    points: Points
    observed: Floats
    simulated: Floats
    dropped: dict[str, int]
    spans: Spans | None = None

    @property
    def observations(self) -> Observations:
        return Observations(self.points, self.observed, self.spans)

    def take(self, rows: Ints | Bools | slice, all_places: bool = False) -> Matches:
        """With only the places that those rows use, unless `all_places` are to keep their numbers."""
        own = self.points
        points = Points(own.times[rows], own.place[rows], own.places) if all_places else own.take(rows)
        spans = self.spans and self.spans.take(rows)
        return Matches(points, self.observed[rows], self.simulated[rows], self.dropped, spans)


def match(field: Field, observations: Observations) -> Matches:
    """An observation with a span meets the same statistic of the frames inside it."""
    assert field.times is not None
    points, spans = observations.points, observations.spans
    operator = interpolation(field.sites, points.places)
    if spans:
        simulated, covered = sample_over(field, points, spans, operator)
    else:
        simulated, covered = sample(field, points, operator), bracket(field.times, points.times)[2]
    faults = {
        NO_VALUE: ~np.isfinite(observations.values),
        NO_TIME: np.isnan(points.times),
        OUTSIDE_SPACE: ~operator.inside[points.place],
        OUTSIDE_TIME: ~covered,
        ON_LAND: ~np.isfinite(simulated),
    }
    kept, dropped = np.ones(len(points), bool), {}
    for reason, faulty in faults.items():
        if count := int((kept & faulty).sum()):
            dropped[reason] = count
        kept &= ~faulty
    matches = Matches(points, observations.values, simulated, dropped, spans)
    whole = not dropped and np.bincount(points.place, minlength=len(points.places)).all()
    return matches if whole else matches.take(kept)


def sample_over(field: Field, points: Points, spans: Spans, operator: Interpolation) -> tuple[Floats, Bools]:
    """The statistic of the frames inside each span, and whether they fill it. Totals are given per frame."""
    periods, order = Periods.of(field, points, spans), np.argsort(points.times, kind="stable")
    values, covered = np.full(len(points), np.nan), np.zeros(len(points), bool)
    frames = np.nansum(spans.length) / np.median(periods.length)
    for rows in np.array_split(order, min(int(frames // BLOCK_VALUES) + 1, max(len(order), 1))):
        some = Points(points.times[rows], points.place[rows], points.places)
        row, inside, weight = periods.shares(some, spans.take(rows))
        filled, group = np.unique(row, return_inverse=True)
        found = sample(field, inside, operator)
        values[rows[filled]] = summarised(found, group, weight, spans.statistic, field.circular)
        covered[rows[filled]] = True
    return values, covered


def sample(field: Field, points: Points, operator: Interpolation | None = None) -> Floats:
    """The field at each point, linear in space and time; NaN where it has no value there."""
    operator = operator or interpolation(field.sites, points.places)
    if field.circular:
        sine, cosine = (sample(part, points, operator) for part in components(field))
        return np.degrees(np.arctan2(sine, cosine)) % 360
    if field.times is None:
        return operator(field.read(0, 1))[0, points.place]
    before, share, covered = bracket(field.times, points.times)
    blocks = [
        block for block in rows_by_block(before, covered, len(field.times), len(field.sites)) if len(block[2])
    ]
    asked = ((start, before[rows] - start, share[rows], points.place[rows]) for start, _, rows in blocks)
    values = np.full(len(points), np.nan)
    for (_, _, rows), found in zip(blocks, each_block(_sample_block, (field, operator), asked), strict=True):
        values[rows] = found
    if (
        not field.sites.shape
        and np.isnan(values[covered]).any()
        and len(field.times) * len(field.sites) <= _TABLE_VALUES
    ):
        rows = np.flatnonzero(covered & np.isnan(values))
        values[rows] = _sample_block(
            (_bridged(field), operator), 0, before[rows], share[rows], points.place[rows]
        )
    return values


def _bridged(field: Field) -> Field:
    """In a table each station may have its own times. This fills each one's frames between them."""
    times = np.asarray(field.times)
    values = field.read(0, len(times)).copy()
    for column in values.T:
        if 1 < (own := np.isfinite(column)).sum() < len(own):
            frame, share, covered = bracket(times[own], times)
            column[:] = np.where(covered, between(column[own], frame, share), np.nan)
    return replace(field, read=lambda start, stop: values[start:stop])


def _sample_block(
    shared: tuple[Field, Interpolation], start: int, frame: Ints, share: Floats, place: Ints
) -> Floats:
    field, operator = shared
    frames = field.read(start, start + int((frame + (share > 0)).max()) + 1)
    values = operator.at(frames, frame, place)
    return (
        values + share * (operator.at(frames, frame + (share > 0), place) - values) if share.any() else values
    )
