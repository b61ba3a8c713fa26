"""The blended correction of one variable, and its estimates at a set of places."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.interpolation import same_place
from dynamend.core.observations import Observations
from dynamend.core.transforms import wrapped
from dynamend.correction.assimilation.analysis import Analysis
from dynamend.correction.assimilation.increments import Increment
from dynamend.correction.assimilation.residual_forecast import ResidualForecast
from dynamend.correction.drift import Drift
from dynamend.correction.error_shape import ErrorShape
from dynamend.correction.fallback import RunSignature
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import Rows
from dynamend.correction.jackknife import Jackknife
from dynamend.correction.spatial.kernel_space import KernelSpace, Places
from dynamend.correction.spatial.proximity import CARRY, Proximity
from dynamend.correction.training import ErrorModel
from dynamend.correction.variance import Situation, VarianceModel, restlessness
from dynamend.predictive.distribution import UNBENT, Distribution
from dynamend.store.schema import storable


@storable("blend")
class Blend:
    """A weighted sum of `models`, with `weights` (model, 2): at the stations, and between them.

    `observed` are the places that had readings. The first of them are fixed, and each of those has its own
    `station_weights` (station, model) and the mean error, `offsets`, that the second blend leaves there. The fitted
    run began at `origin`. Once a run departs from its `signature`, the `fallback` corrects it. `faults` are the
    readings that screening left out. A variable with dry values has `log_gains`, which restore each station's total.
    Other stations' readings of the same time made a share of the variance `usually_known`.
    """

    inputs: Inputs
    space: KernelSpace
    models: list[ErrorModel]
    weights: Floats
    station_weights: Floats
    observed: Places
    offsets: Floats
    analysis: Analysis | None
    variance: VarianceModel
    distribution: Distribution
    origin: float
    carry: float = CARRY
    log_gains: Floats | None = None
    jackknife: Jackknife | None = None
    forecast: ResidualForecast | None = None
    signature: RunSignature | None = None
    fallback: Blend | None = None
    faults: Observations | None = None
    shape: ErrorShape | None = None
    usually_known: float = 1.0
    drift: Drift | None = None

    @property
    def stations(self) -> Places:
        return self.observed.take(np.arange(len(self.station_weights)))

    @property
    def bounds(self) -> tuple[float, float]:
        return self.distribution.transform.low, self.distribution.transform.high

    def reads(self, what: str) -> bool:
        if what == "near" and self.shape and self.shape.reads_near:
            return True
        return any(what in model.reads for model in self.models) or bool(
            self.fallback and self.fallback.reads(what)
        )

    def with_inputs(self, inputs: Inputs) -> Blend:
        return replace(self, inputs=inputs, fallback=self.fallback and self.fallback.with_inputs(inputs))


class Series(NamedTuple):
    """What a blend computes once for each frame of a block. `age` is the time since a start without memory."""

    models: list[Any]
    restless: Floats
    jackknife: Floats
    age: Floats
    departed: Bools | None = None
    fallback: Series | None = None


class Predictor:
    """A blend at a set of places: `series` for each block in turn, then estimates for rows inside it."""

    def __init__(self, blend: Blend, places: Places) -> None:
        self.blend, self.places = blend, places
        self.patterns = [model.patterns(blend.inputs, places) for model in blend.models]
        self.taper = Proximity.of(blend.observed, places, blend.carry).taper
        self.wall_taper = blend.space.wall_taper(blend.observed, places)
        self.fallback = blend.fallback and Predictor(blend.fallback, places)
        self.remoteness = self.nearness = self.offset = self.log_gain = np.zeros(len(places))
        self.level = np.ones(len(places))
        self.weights = np.broadcast_to(blend.weights[:, 1], (len(places), len(blend.models)))
        if len(stations := blend.stations):
            close, same = Proximity.of(stations, places), same_place(stations.sites, places.sites)
            own = np.where(close.weight.any(axis=1)[:, None], close.mean(blend.station_weights), self.weights)
            self.weights = self.weights + close.nearness[:, None] * (own - self.weights)
            self.nearness = close.nearness
            self.level, self.remoteness = np.exp(close.mean(blend.variance.levels)), close.remoteness
            if blend.log_gains is not None:
                self.log_gain = close.nearness * close.mean(blend.log_gains)
            self.offset = np.where(same >= 0, blend.offsets[same], 0)

    def series(self, frames: Frames) -> Series:
        blend, inputs = self.blend, self.blend.inputs
        (started,) = frames.memory.held.setdefault("started", (np.array(frames.times[0]),))
        as_fitted = abs(started - blend.origin) < inputs.step / 2
        found = Series(
            [model.series(inputs, frames.part(f"member {k}")) for k, model in enumerate(blend.models)],
            restlessness(inputs, frames),
            blend.jackknife.variance(inputs, frames) if blend.jackknife else 0 * frames.times,
            frames.times - started + (1e300 if as_fitted else 0),
        )
        if not (self.fallback and blend.signature):
            return found
        other = self.fallback.series(frames.part("other runs"))
        return found._replace(departed=blend.signature.departed(inputs, frames), fallback=other)

    def corrections(self, series: Series, rows: Rows) -> tuple[Floats, Floats]:
        """The correction, and what it would be if the place were no station."""
        own, shared = np.zeros((2, *rows.anomaly.shape))
        weights, taper = rows.of_places(self.weights), rows.of_places(self.taper)
        for k, model in enumerate(self.blend.models):
            error = model.predict(self.patterns[k], series.models[k], rows)
            own += weights[..., k] * error
            shared += self.blend.weights[k, 1] * error
        if self.blend.drift:
            level = self.blend.drift(rows.times) * np.sqrt(rows.of_places(self.level))
            own, shared = own + level, shared + level
        return taper * own, taper * shared

    def residuals(self, series: Series, rows: Rows, error: Floats) -> Floats:
        """The columns of `Readings`."""
        correction, shared = self.corrections(series, rows)
        left = np.c_[error - correction, error - shared - self.offset[rows.place]]
        left = wrapped(left) if self.blend.inputs.transform.kind == "circular" else left
        if self.fallback and series.fallback:
            other = self.fallback.residuals(series.fallback, rows, error)
            left = np.where(self._away(series, rows)[:, None], other, left)
        background = self._background(rows, shared)
        return left if background is None else np.c_[left, background]

    def estimate(
        self, series: Series, rows: Rows, simulated: Floats, increment: Increment | None
    ) -> Sequence[Floats]:
        """The columns of an `Estimate`, and then the median and the two sides of its `Predictive`."""
        if not (self.fallback and series.fallback and (away := self._away(series, rows)).any()):
            return self._own_estimate(series, rows, simulated, increment)
        other = self.fallback.estimate(series.fallback, rows, simulated, increment)
        if away.all():
            return other
        return [*np.where(away, other, self._own_estimate(series, rows, simulated, increment))]

    def regimes(self, place: Ints | None, increment: Increment | None) -> Sequence[Floats | float]:
        """The share of each regime of a `Correlation`, at those places or at all."""
        nearness = self.nearness if place is None else self.nearness[place]
        informed = (increment.known / self.blend.usually_known).clip(0, 1) if increment else 0.0
        return (1 - informed) * nearness, (1 - informed) * (1 - nearness), informed

    def _own_estimate(
        self, series: Series, rows: Rows, simulated: Floats, increment: Increment | None
    ) -> Sequence[Floats]:
        blend, inside_walls = self.blend, rows.of_places(self.wall_taper)
        correction, shared = self.corrections(series, rows)
        change = correction + increment.shift if increment else correction
        if increment and (background := self._background(rows, shared)) is not None:
            change += increment.contrasts(background)[0]
        situation = replace(
            Situation.of(blend.inputs, series.restless, rows, change),
            level=rows.of_places(self.level),
            remoteness=rows.of_places(self.remoteness),
            taper=rows.of_places(self.taper) * inside_walls,
            lead=rows.times - blend.inputs.end,
            age=rows.of_frames(series.age),
            jackknife=rows.of_frames(series.jackknife),
            beyond=rows.beyond,
            correction=correction,
        )
        if increment:
            situation = replace(situation, known=increment.known * inside_walls, between=increment.between)
        variance, usual = blend.variance(situation)
        location = blend.inputs.transform(simulated) + change
        variance[np.isnan(location)] = np.nan
        gain = (
            None if blend.log_gains is None else np.exp(rows.of_places(self.log_gain) * (1 - situation.known))
        )
        kriged = situation.known * situation.between, (change - correction) * situation.between
        bend = blend.shape(location, change, kriged, rows.near) if blend.shape else UNBENT
        found, odds = blend.distribution.described(simulated, location, np.sqrt(variance), usual, gain, bend)
        return *found, odds.median, odds.below, odds.above

    def _background(self, rows: Rows, shared: Floats) -> Floats | None:
        analysis = self.blend.analysis
        if analysis is None or analysis.contrasts is None:
            return None
        return (
            analysis.contrasts[0] * self.blend.inputs.target.scale * rows.anomaly
            + analysis.contrasts[1] * shared
        )

    def _away(self, series: Series, rows: Rows) -> Bools:
        """Times before the first observation go to the fallback too: a decay cannot be run backwards."""
        assert series.departed is not None
        return series.departed[rows.frame + (rows.share > 0)] | (rows.times < self.blend.inputs.start)
