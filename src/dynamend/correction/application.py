"""One variable's correction as it meets one run: its stages, and what it leaves at observations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.disaggregation import disaggregated
from dynamend.core.field import Field
from dynamend.core.interpolation import located
from dynamend.core.matching import match
from dynamend.core.observations import Observations, Points
from dynamend.core.sites import Sites
from dynamend.core.spans import summarised
from dynamend.correction.assimilation.analysis import Readings
from dynamend.correction.assimilation.increments import Increments
from dynamend.correction.assimilation.residual_forecast import ResidualForecaster
from dynamend.correction.assimilation.residuals import Residuals
from dynamend.correction.blend import Blend
from dynamend.correction.checks import require_usual_errors
from dynamend.correction.direct import Direct, EstimateDirectly
from dynamend.correction.features.local import corners_of
from dynamend.correction.pipeline import Pipeline, Stage
from dynamend.correction.regridding import Regridding
from dynamend.correction.screening import known_faults
from dynamend.correction.stages import Assimilate, Compare, Predict, ReadFeatures, ReadSimulation
from dynamend.correction.target import AtPoints, OnSites, Target
from dynamend.numerics.memory import Memory
from dynamend.progress import log

type Correction = Blend | Direct

_FORGOTTEN = 15  # spans after which a reading is worth less than a millionth


@dataclass(frozen=True)
class Application:
    """`present` says which sites of the fit the run has, if not just those.

    A run that carries on from another has that one's `memory` and `earlier` residuals, and its own frames begin
    at `first`. A forecast uses only the observations up to when it was `issued`.
    """

    name: str
    correction: Correction
    fields: Mapping[str, Field]
    observations: Observations | None = None
    present: Ints | None = None
    smooth: bool = False
    issued: Callable[[Floats], Floats] | None = None
    memory: Memory | None = None
    earlier: Residuals | None = None
    first: int = 0
    regridding: Regridding | None = None

    @property
    def field(self) -> Field:
        return self.fields[self.name]

    @property
    def times(self) -> Floats:
        return np.asarray(self.field.times)

    @property
    def width(self) -> int:
        return (
            self.correction.inputs.width if isinstance(self.correction, Blend) else 4 * len(self.field.sites)
        )

    @property
    def lifetime(self) -> float:
        """How long a reading counts."""
        analysis = self.correction.analysis if isinstance(self.correction, Blend) else None
        return _FORGOTTEN * analysis.spans[analysis.shares > 0].max() if analysis else 0.0

    @property
    def places(self) -> Sites:
        """Where whole frames are written."""
        return self.regridding.places if self.regridding else self.field.sites

    def on_sites(self, frames: Ints) -> OnSites:
        return OnSites(self.places, self.times, frames, self.regridding.operator if self.regridding else None)

    def stages(self, target: Target, odds: bool = False) -> tuple[list[Stage], list[Stage]]:
        """Those that read files, and the others."""
        simulation, correction = ReadSimulation(self.field, target), self.correction
        if not isinstance(correction, Blend):
            return [simulation, EstimateDirectly(self.name, correction.at(self.fields, target.places))], []
        readings = self._readings(
            correction, target.asked_times
        )  # first, so that its work is freed before a grid's
        features = self._features(target)
        if not (correction.analysis and readings):
            return [simulation, features], [Predict(features, odds)]
        smooth_at = target.asked_times if self.smooth else None
        increments = Increments(correction.analysis, readings, features.predictor.places, smooth_at)
        return [simulation, features], [
            Assimilate(self.name, increments, self.times),
            Predict(features, odds),
        ]

    def memory_at(self, time: float) -> Memory:
        """After the frames before `time`, for every site, since the next call may ask for any place."""
        if not isinstance(blend := self.correction, Blend):
            return Memory()
        site = blend.inputs.target.sites.take(blend.inputs.target.wet.argmax(0, keepdims=True))
        features = ReadFeatures(blend, self.fields, site, self.memory, local=True, everywhere=True)
        pipeline = Pipeline(OnSites(site, self.times, np.arange(0)), self.width, [features])
        return (pipeline.carried(None, 0, int(np.searchsorted(self.times, time))) or [features.start])[0]

    def residuals(self, given: Observations) -> Residuals | None:
        """None if no observation can be compared with the simulation, or the correction uses none."""
        blend = self.correction
        if not (isinstance(blend, Blend) and blend.analysis and len(given.values)):
            return None
        if not len((matches := match(self.field, given)).points):
            return None
        spread = disaggregated(self.field, matches)
        frames, places = spread.frames, located(matches.points.places, blend.inputs.target.sites)
        errors = blend.inputs.transform.difference(frames.observed, frames.simulated)
        require_usual_errors(self.name, frames, errors, blend.variance.raw)
        left = each = self.compared(frames.points, errors)
        if matches.spans:
            left = np.column_stack([summarised(c, spread.row, spread.weight, "mean") for c in each.T]).astype(
                each.dtype
            )
        points = replace(matches.points, places=places)
        bad = known_faults(points, matches.observed, np.abs(left[:, 0]) > blend.analysis.gate, blend.faults)
        if matches.spans and self.smooth:
            whole, bad = Residuals(replace(frames.points, places=places), each), bad[spread.row]
        else:  # a reading is known only when its span closes
            whole = Residuals(replace(points, times=matches.observations.closing), left)
        return None if bad.all() else whole.take(~bad) if bad.any() else whole

    def compared(self, points: Points, errors: Floats, local: bool = False) -> Floats:
        """(point, column): see `Compare`. Plain residuals may be many millions, and are kept in single precision."""
        target, found = AtPoints.of(self.field, points, {}), None
        features = self._features(target, local)
        for _, block in Pipeline(target, self.width, [features], [Compare(features, errors, local)]).run():
            if block.asked:
                columns = block.columns[self.name]
                found = (
                    np.empty((len(points), len(columns)), float if local else np.float32)
                    if found is None
                    else found
                )
                found[block.request.wanted] = columns.T
        assert found is not None
        return found

    def _features(self, target: Target, local: bool = False) -> ReadFeatures:
        assert isinstance(self.correction, Blend)
        blend, places = self.correction, self.correction.inputs.target.sites
        if not isinstance(target, OnSites):
            places = located(target.places, places)
        elif self.regridding:
            blend, places = blend.with_inputs(self.regridding.inputs(blend.inputs)), target.places
        return ReadFeatures(blend, self.fields, places, self.memory, local)

    def _readings(self, blend: Blend, times: Floats) -> Readings | None:
        if not blend.analysis or not (found := Residuals.joined([self.earlier, self._recent(blend, times)])):
            return None
        points = found.points
        places = blend.space.describe(blend.inputs, points.places, corners_of(blend.inputs, points.places))
        readings = Readings.of(blend.inputs, places, points.times, points.place, found.values)
        if self.issued and blend.forecast:
            readings = replace(
                readings, amended=ResidualForecaster.of(blend.forecast, blend.analysis, readings, self.issued)
            )
        return replace(readings, issued=self.issued)

    def _recent(self, blend: Blend, times: Floats) -> Residuals | None:
        """Of the observations that can bear on those times."""
        if not (given := self.observations) or not len(given.values) or not blend.analysis:
            return None
        first = (self.issued or np.asarray)(times).min() - self.lifetime
        last = times.max() + self.lifetime * self.smooth + blend.analysis.spans[0]
        recent = (given.points.times >= first) & (given.points.times <= last)
        if not recent.any():
            if not ((given.points.times >= self.times[0]) & (given.points.times <= self.times[-1])).any():
                log.warning("%s: the observations are from another period, so none is used.", self.name)
            return None
        found = self.residuals(given if recent.all() else given.take(recent))
        if not (found or self.earlier):
            log.warning(
                "%s: no observation can be compared with this simulation, so none is used.", self.name
            )
        return found
