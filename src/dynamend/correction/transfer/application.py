"""A transferable correction as it meets one run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.disaggregation import disaggregated
from dynamend.core.frames import sample_frames
from dynamend.core.interpolation import located, same_place
from dynamend.core.matching import match
from dynamend.core.sites import Sites
from dynamend.core.spans import summarised
from dynamend.correction.application import Application
from dynamend.correction.assimilation.analysis import Readings
from dynamend.correction.assimilation.increments import Increments
from dynamend.correction.checks import require_usual_errors
from dynamend.correction.pipeline import Block, Stage
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.stages import Assimilate, ReadSimulation
from dynamend.correction.target import OnSites, Target
from dynamend.correction.transfer.model import Transfer
from dynamend.correction.transfer.predictors import ReadPredictors
from dynamend.progress import log

_BETWEEN_STATIONS = (0.0, 1.0, 0.0)
_TABLE_ROWS = 2**16
_SURVEYED_ROWS = 4000


@dataclass(frozen=True)
class TransferApplication(Application):
    """Stations that the fit had keep their own correction, `known`, whose `present` is -1 at the others."""

    correction: Transfer  # type: ignore[assignment]
    known: Application | None = None

    @property
    def width(self) -> int:
        return max(self.correction.predictors.width(self.fields), self.known.width if self.known else 0)

    def stages(self, target: Target, odds: bool = False) -> tuple[list[Stage], list[Stage]]:
        stated = self.regridding.statics if self.regridding else {}
        reader = ReadPredictors(self.correction.predictors, self.fields, target.places, stated)
        readers: list[Stage] = [ReadSimulation(self.field, target), reader]
        stages: list[Stage] = [_Predict(self.correction, reader, self.correction.station_at(target.places))]
        if (analysis := self.correction.analysis) and (readings := self._own_readings):
            smooth_at = target.asked_times if self.smooth else None
            increments = Increments(analysis, readings, self._places(reader, target.places), smooth_at)
            stages.insert(0, Assimilate(self.name, increments, self.times))
        if self.known and not self.regridding:  # it reads files too, and so all stay on one thread
            return [*readers, *stages, _AtKnownStations.of(self.known, self.field.sites, target, odds)], []
        return readers, stages

    def novelty(self) -> Floats:
        """At some of the sites and frames that this correction serves."""
        frames, sites = sample_frames(self.field), np.arange(len(self.field.sites))
        if self.known and self.known.present is not None and (self.known.present < 0).any():
            sites = sites[self.known.present < 0]
        sites = np.random.default_rng(0).permutation(sites)[: _SURVEYED_ROWS // len(frames)]
        reader = ReadPredictors(self.correction.predictors, self.fields, self.field.sites)
        wet = (sites[np.isfinite(self.field.read(frame, frame + 1)[0, sites])] for frame in frames)
        return self.correction.novelty(np.vstack([*map(reader.in_frame, frames, wet, strict=True)]))

    def announce(self, label: str) -> None:
        """Say how far the run is outside the fit's experience."""
        if not len(novelty := self.novelty()):
            return
        beyond = float(np.mean(novelty > self.correction.carry))
        text = (
            f"{label}: {self.name} has a novelty of {np.median(novelty):.2f} (median) to {novelty.max():.2f}, "
            "where up to 1 was tested in the fit."
        )
        if beyond < 0.01:
            return log.info("%s", text)
        return log.warning(
            "%s At %.0f%% of its values the correction fades to the raw simulation, and the interval widens. "
            "Check that this is the right file for the model.",
            text,
            100 * beyond,
        )

    def _places(self, reader: ReadPredictors, sites: Sites) -> Places:
        return self.correction.places(sites, reader.in_frame(0, np.arange(len(sites))))

    @cached_property
    def _own_readings(self) -> Readings | None:
        """What the correction leaves at the run's observations. One with a span is known when that closes."""
        model = self.correction
        if not (self.observations and len(self.observations.values)):
            return None
        if not len((matches := match(self.field, self.observations)).points):
            log.warning(
                "%s: no observation can be compared with this simulation, so none is used.", self.name
            )
            return None
        spread = disaggregated(self.field, matches)
        frames, sites = spread.frames, located(matches.points.places, self.field.sites)
        transform = model.distribution.transform
        require_usual_errors(
            self.name, frames, transform.difference(frames.observed, frames.simulated), model.raw
        )
        table, station = model.predictors.at(self.fields, frames.points), model.station_at(sites)
        correction = model.predict(table, frames.simulated, station[frames.points.place]).correction
        if transform.kind == "circular":
            left = transform.difference(frames.observed, frames.simulated + correction)
        else:
            left = transform.difference(frames.observed, frames.simulated) - correction
        left = summarised(left, spread.row, spread.weight, "mean") if matches.spans else left
        # Places that are observed once would be merged, as those of a moving sensor are.
        places = self._places(ReadPredictors(model.predictors, self.fields, sites), sites)
        anchors = replace(places, spatial=places.spatial * (len(self.times) > 1))
        found = Readings.of(
            model.predictors.inputs,
            anchors,
            matches.observations.closing,
            matches.points.place,
            np.c_[left, left],
        )
        return replace(found, anchors=replace(found.anchors, spatial=places.spatial), issued=self.issued)


@dataclass(frozen=True)
class _Predict:
    model: Transfer
    reader: ReadPredictors
    station: Ints
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        name, request = self.reader.name, block.request
        simulated, increment = block.simulated[name], block.increments.get(name)
        correction, variance, usual = predicted = np.full((3, *simulated.shape), np.nan)
        wet = np.flatnonzero(np.isfinite(simulated))
        for some in (wet[start : start + _TABLE_ROWS] for start in range(0, len(wet), _TABLE_ROWS)):
            at = np.unravel_index(some, simulated.shape)
            place = at[1] if request.place is None else request.place[some]
            table = self.reader.table(block.features[name], request.frame[at[0]], request.share[at[0]], place)
            found = self.model.predict(table, simulated[at], self.station[place])
            if increment:
                found = found.told(increment.shift[at], increment.known[at], self.model.noise)
            predicted[:, *at] = found
        law = self.model.distribution
        estimate, odds = law.described(
            simulated, law.transform(simulated) + correction, np.sqrt(variance), usual
        )
        return state, block.noting(
            name, columns=np.array(estimate), predictive=odds, regimes=_BETWEEN_STATIONS
        )


@dataclass(frozen=True)
class _AtKnownStations:
    """Runs another correction's `stages`, and takes its estimates at each place whose `site` there is not -1."""

    name: str
    stages: list[Stage]
    site: Ints

    @classmethod
    def of(cls, known: Application, sites: Sites, target: Target, odds: bool) -> _AtKnownStations:
        site = np.arange(len(sites)) if known.present is None else known.present
        if isinstance(target, OnSites):
            target = replace(target, places=known.field.sites)
        else:
            site = np.append(site, -1)[same_place(sites, target.places)]
        readers, stages = known.stages(target, odds)
        return cls(known.name, [*readers, *stages], site)

    @property
    def start(self) -> list[Any]:
        return [stage.start for stage in self.stages]

    def step(self, state: list[Any], block: Block) -> tuple[list[Any], Block]:
        inner, after = Block(block.start, block.stop, block.request), []
        for stage, own in zip(self.stages, state, strict=True):
            own, inner = stage.step(own, inner)
            after.append(own)
        if not block.asked:
            return after, block
        name, place, shape = self.name, block.request.place, inner.simulated[self.name].shape

        def merged(theirs: Floats | float, ours: Floats | float) -> Floats:
            if place is not None:
                return np.where(self.site[place] >= 0, theirs, ours)
            return np.where(self.site >= 0, (theirs + np.zeros(shape))[..., self.site], ours)

        block = block.noting(name, columns=merged(inner.columns[name], block.columns[name]))
        if name not in inner.predictive:
            return after, block
        theirs, ours = inner.predictive[name], block.predictive[name]
        sides = {
            key: merged(getattr(theirs, key), getattr(ours, key)) for key in ("median", "below", "above")
        }
        regimes = [*map(merged, inner.regimes[name], block.regimes[name], strict=True)]
        return after, block.noting(name, predictive=replace(ours, **sides), regimes=regimes)
