"""Pairing observations with the simulation, and counting the ones that cannot be paired."""

from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import between, bracket, components, rows_by_block, usual_step
from dynamend.core.interpolation import Interpolation, interpolation
from dynamend.core.observations import Observations, Points
from dynamend.core.passes import each_block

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

    def take(self, rows: Ints | Bools) -> Matches:
        return Matches(self.points.take(rows), self.observed[rows], self.simulated[rows], self.dropped)


def match(field: Field, observations: Observations) -> Matches:
    """Observations that are means over a window meet the simulation's mean over it, dated at its middle."""
    assert field.times is not None
    points, shifts = observations.points, np.zeros(1)
    if observations.window:
        shifts = np.arange(*observations.window, usual_step(field.times))
        points = replace(points, times=points.times + shifts.mean())
        shifts -= shifts.mean()
    operator = interpolation(field.sites, points.places)
    simulated = sample(field, points, operator, shifts)
    faults = {
        NO_VALUE: ~np.isfinite(observations.values),
        NO_TIME: np.isnan(points.times),
        OUTSIDE_SPACE: ~operator.inside[points.place],
        OUTSIDE_TIME: np.any([~bracket(field.times, points.times + shift)[2] for shift in shifts], axis=0),
        ON_LAND: ~np.isfinite(simulated),
    }
    kept, dropped = np.ones(len(points), bool), {}
    for reason, faulty in faults.items():
        if count := int((kept & faulty).sum()):
            dropped[reason] = count
        kept &= ~faulty
    if not dropped and np.bincount(points.place, minlength=len(points.places)).all():
        return Matches(points, observations.values, simulated, dropped)
    return Matches(points.take(kept), observations.values[kept], simulated[kept], dropped)


def sample(
    field: Field, points: Points, operator: Interpolation | None = None, shifts: Floats | None = None
) -> Floats:
    """The field at each point, linear in space and time; NaN where it has no value there.

    With `shifts`, the mean of the values at the points' times plus each of them.
    """
    operator = operator or interpolation(field.sites, points.places)
    if field.circular:
        sine, cosine = (sample(part, points, operator, shifts) for part in components(field))
        return np.degrees(np.arctan2(sine, cosine)) % 360
    if shifts is not None and len(shifts) > 1:
        many = Points(
            (points.times + shifts[:, None]).ravel(), np.tile(points.place, len(shifts)), points.places
        )
        return sample(field, many, operator).reshape(len(shifts), -1).mean(axis=0)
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
