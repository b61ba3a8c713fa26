"""The fitted correction of one variable, and its estimates at a set of places."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.observations import Observations
from dynamend.correction.analysis import Analysis
from dynamend.correction.elsewhere import Elsewhere
from dynamend.correction.inputs import Frames, Inputs
from dynamend.correction.jury import Jury
from dynamend.correction.kriged import Added
from dynamend.correction.landscape import Landscape, Places, same_place
from dynamend.correction.outlook import Outlook
from dynamend.correction.probe import Rows
from dynamend.correction.reach import Closeness
from dynamend.correction.training import Member
from dynamend.correction.uncertainty import Uncertainty, restlessness, weather
from dynamend.storable import storable

if TYPE_CHECKING:
    from dynamend.correction.estimation import Run


@storable
class Correction:
    """A blend of `members`, with `weights` (member, 2): at the stations, and between them.

    `observed` are the places that had readings, the first `stations` of them fixed; `offsets` are the mean
    errors that the second blend leaves there. An `amount` is never negative; a `circular` variable is an angle.
    """

    inputs: Inputs
    landscape: Landscape
    members: list[Member]
    weights: Floats
    observed: Places
    stations: int
    carry: float
    offsets: Floats
    analysis: Analysis | None
    uncertainty: Uncertainty
    jury: Jury | None
    amount: bool
    circular: bool
    elsewhere: Elsewhere | None = None
    outlook: Outlook | None = None
    ignored: np.ndarray | None = None  # time + i · value of each gross outlier

    def run(
        self,
        fields: Mapping[str, Field],
        present: Ints | None,
        observations: Observations | None,
        smooth: bool,
    ) -> Run:
        from dynamend.correction.estimation import Run

        return Run(self, fields, present, observations, smooth)

    def reads(self, what: str) -> bool:
        spare = self.elsewhere.correction.members if self.elsewhere else []
        return any(what in member.reads for member in (*self.members, *spare))


class Estimate(NamedTuple):
    value: Floats
    std: Floats
    lower: Floats
    upper: Floats


class Placed:
    """A correction at a set of places. Call `advance` with each block in turn, then ask for rows inside it."""

    def __init__(self, model: Correction, places: Places) -> None:
        self.model, self.places = model, places
        self.patterns = [member.patterns(model.inputs, places) for member in model.members]
        self.fade = Closeness.of(model.observed, places, model.carry).fade
        self.vouched = model.landscape.vouched(model.observed, places)
        none: Floats = np.zeros(len(places))
        self.nearness = self.remoteness = self.offset = none
        self.level = none + 1
        if model.stations:
            stations = model.observed.take(np.arange(model.stations))
            close, same = Closeness.of(stations, places), same_place(stations.sites, places.sites)
            self.nearness, self.level, self.remoteness = (
                close.nearness,
                np.exp(close.spread(model.uncertainty.levels)),
                remoteness(close),
            )
            self.offset = np.where(same >= 0, model.offsets[same], 0)

    def advance(self, frames: Frames) -> None:
        inputs = self.model.inputs
        self.series: list[Any] = [
            member.series(inputs, frames.part(f"member {k}")) for k, member in enumerate(self.model.members)
        ]
        self.restless = restlessness(inputs, frames)
        self.doubt = self.model.jury.doubt(inputs, frames) if self.model.jury else 0 * frames.times

    def corrections(self, rows: Rows) -> tuple[Floats, Floats]:
        """The correction, and what it would be if the place were no station."""
        own, shared = blends = self._blends(rows)
        blends *= rows.of_places(self.fade)
        own -= shared
        own *= rows.of_places(self.nearness)
        return np.add(own, shared, out=own), shared

    def _blends(self, rows: Rows) -> Floats:
        parts = zip(self.model.members, self.patterns, self.series, strict=True)
        errors = [member.predict(patterns, series, rows) for member, patterns, series in parts]
        return np.tensordot(self.model.weights.T, np.reshape(errors, (len(errors), *rows.anomaly.shape)), 1)

    def residuals(self, rows: Rows, error: Floats) -> Floats:
        """The columns of `Readings`: for the reading's own place, and to be spread to others."""
        correction, shared = self.corrections(rows)
        left = np.c_[error - correction, error - shared - self.offset[rows.place]]
        return wrapped(left) if self.model.circular else left

    def estimate(self, rows: Rows, simulated: Floats, added: Added | None) -> Estimate:
        model, vouched, (correction, _) = self.model, rows.of_places(self.vouched), self.corrections(rows)
        situation = replace(
            weather(model.inputs, self.restless, rows),
            level=rows.of_places(self.level),
            remoteness=rows.of_places(self.remoteness),
            fade=rows.of_places(self.fade) * vouched,
            lead=rows.times - model.inputs.end,
            doubt=rows.of_frames(self.doubt),
            beyond=rows.beyond,
            correction=correction,
        )
        value = simulated + correction
        if added:
            value += added.shift
            situation = replace(situation, known=added.known * vouched, between=added.between)
        std = np.sqrt(model.uncertainty.variance(situation))
        std[np.isnan(value)] = np.nan
        if model.circular:
            value %= 360
        elif model.amount:
            value = np.maximum(value, 0)
        lower, upper = (value + edge * std for edge in model.uncertainty.interval)
        return Estimate(value, std, np.maximum(lower, 0) if model.amount else lower, upper)


def remoteness(close: Closeness) -> Floats:
    return (1 - close.nearness) * (1 + close.distance**2) / 2


def wrapped(degrees: Floats) -> Floats:
    return (degrees + 180) % 360 - 180
