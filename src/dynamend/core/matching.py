"""Pairing observations with the simulation, and counting the ones that cannot be paired."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.frames import bracket, spans
from dynamend.core.interpolation import Interpolation, interpolation
from dynamend.core.observations import Observations, Points
from dynamend.storable import storable

NO_VALUE = "have no value"
NO_TIME = "have no time in the simulation's calendar"
OUTSIDE_SPACE = "lie outside the simulated area"
OUTSIDE_TIME = "fall outside the simulated period or in a gap of it"
ON_LAND = "lie on land or where the simulation has no value"


@storable
class Matches:
    """The observations that were kept, with the simulation at each, and how many were dropped for what."""

    points: Points
    observed: Floats
    simulated: Floats
    dropped: dict[str, int]


def match(field: Field, observations: Observations) -> Matches:
    points = observations.points
    operator = interpolation(field.sites, points.places)
    simulated = sample(field, points, operator)
    faults = {
        NO_VALUE: ~np.isfinite(observations.values),
        NO_TIME: np.isnan(points.times),
        OUTSIDE_SPACE: ~operator.inside[points.place],
        OUTSIDE_TIME: np.zeros(len(points), bool)
        if field.times is None
        else ~bracket(field.times, points.times)[2],
        ON_LAND: np.isnan(simulated),
    }
    kept, dropped = np.ones(len(points), bool), {}
    for reason, faulty in faults.items():
        if count := int((kept & faulty).sum()):
            dropped[reason] = count
        kept &= ~faulty
    return Matches(points.take(kept), observations.values[kept], simulated[kept], dropped)


def sample(field: Field, points: Points, operator: Interpolation | None = None) -> Floats:
    """The field at each point, linear in space and time; NaN where it has no value there."""
    operator = operator or interpolation(field.sites, points.places)
    if field.times is None:
        return operator(field.read(0, 1))[0, points.place]
    before, share, covered = bracket(field.times, points.times)
    rows = np.flatnonzero(covered)
    rows = rows[np.argsort(before[rows], kind="stable")]
    frame, values = before[rows], np.full(len(points), np.nan)
    for start, stop in spans(len(field.times), len(field.sites)):
        inside = rows[np.searchsorted(frame, start) : np.searchsorted(frame, stop)]
        if len(inside):
            frames = field.read(start, min(stop + 1, len(field.times)))
            first, place, later = before[inside] - start, points.place[inside], share[inside]
            values[inside] = (1 - later) * operator.at(frames, first, place)
            values[inside] += later * operator.at(frames, first + (later > 0), place)
    return values
