"""Running a correction through a simulation, block by block."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import bracket
from dynamend.core.interpolation import located
from dynamend.core.intervals import SUFFIXES
from dynamend.core.matching import match, sample
from dynamend.core.observations import Observations, Points
from dynamend.core.sites import Sites
from dynamend.correction.analysis import Readings
from dynamend.correction.excursions import Excursions
from dynamend.correction.inputs import aligned
from dynamend.correction.kriged import Kriged
from dynamend.correction.model import Correction, Placed
from dynamend.correction.outlook import Foresight
from dynamend.correction.probe import Probe, Rows
from dynamend.correction.residuals import Residuals
from dynamend.correction.screening import faulty, require_usual_errors
from dynamend.correction.sweep import Sweep, lazy_columns
from dynamend.correction.switching import placed_at
from dynamend.numerics.memory import Memory
from dynamend.progress import log

_FORGOTTEN = 15  # spans after which a reading is worth less than a millionth


class Run:
    """One variable's correction on one simulation, with the observations that it may use.

    A run that carries on from another has that one's memory to `start` from, and `earlier` residuals in place
    of observations. A forecast uses only those up to when it was `issued`.
    """

    start: Memory | None = None
    earlier: Residuals | None = None
    issued: Callable[[Floats], Floats] | None = None

    def __init__(
        self,
        model: Correction,
        fields: Mapping[str, Field],
        present: Ints | None,
        observations: Observations | None,
        smooth: bool,
    ) -> None:
        """`present` says which sites of the fit the simulation has, if not just those."""
        self.model, self.present, self.observations, self.smooth = model, present, observations, smooth
        self.fields = aligned(fields, model.inputs.variable)
        self.field = self.fields[model.inputs.variable]
        self.times = np.asarray(self.field.times)

    def blocks(self, frames: Ints | None = None) -> Iterator[tuple[int, int, dict[str, Floats]]]:
        """(start, stop, columns as (time, site)) at the simulation's own sites; all frames, or just those."""
        wanted = np.arange(len(self.times)) if frames is None else np.unique(frames)
        for start, stop, columns in self.sweep(self.times[wanted]).over(0, wanted[-1] + 1, wanted):
            yield start, stop, self._named(columns)

    def lazy(self) -> dict[str, Any]:
        """The columns as Dask arrays (time, site)."""
        return self._named(lazy_columns(self))

    def sweep(self, times: Floats) -> Sweep:
        # First, so that the work on many observations is freed before the grid's.
        readings = self._readings(times)
        probe, placed = self._at(self.model.inputs.target.sites)
        return Sweep(self, probe, placed, self._kriged(readings, placed, times), probe.recalled(self.start))

    def at(self, points: Points) -> dict[str, Floats]:
        """One value for each point; NaN where the simulation has none."""
        simulated, excursions = sample(self.field, points), Excursions()
        known = np.flatnonzero(np.isfinite(simulated))
        columns = np.full((len(SUFFIXES), len(points)), np.nan)
        if len(known) < len(points):
            log.warning(
                "%s: %d of %d points are on land or outside the simulation, and are left empty.",
                self.field.name,
                len(points) - len(known),
                len(points),
            )
        if len(known):
            known = known[np.argsort(points.times[known], kind="stable")]
            points = points.take(known)
            probe, placed = self._at(located(points.places, self.model.inputs.target.sites))
            kriged = self._kriged(self._readings(points.times), placed, points.times)
            for some, rows in self._rows(points, probe, placed):
                excursions.note(rows)
                added = kriged.at(points.times[some], rows.place) if kriged else None
                columns[:, known[some]] = placed.estimate(rows, simulated[known[some]], added)
        excursions.report(self.field)
        return self._named(columns)

    def _named(self, columns: Floats) -> dict[str, Floats]:
        return {self.field.name + suffix: values for suffix, values in zip(SUFFIXES, columns, strict=True)}

    def _at(self, sites: Sites) -> tuple[Probe, Placed]:
        model = self.model
        probe = Probe(model.inputs, sites, model.reads("near"), model.reads("wide"))
        return probe, placed_at(model, model.landscape.describe(model.inputs, sites, probe.corners))

    def _rows(self, points: Points, probe: Probe, placed: Placed) -> Iterator[tuple[Ints, Rows]]:
        frame, share, _ = bracket(self.times, points.times)
        for start, block, inside in self.model.inputs.stream(self.fields, frame, probe.recalled(self.start)):
            probe.advance(block)
            placed.advance(block)
            for some in probe.portions(inside):
                yield some, probe.rows(frame[some] - start, share[some], points.place[some])

    def _kriged(self, readings: Readings | None, asked: Placed, times: Floats) -> Kriged | None:
        analysis = self.model.analysis
        return (
            Kriged(analysis, readings, asked.places, times if self.smooth else None)
            if analysis and readings
            else None
        )

    def _readings(self, times: Floats) -> Readings | None:
        analysis, given, found = self.model.analysis, self.observations, self.earlier
        if analysis is None:
            return None
        if given is not None and found is None:
            first = (self.issued or np.asarray)(times).min()
            recent = (given.points.times >= first - self.reach) & (
                given.points.times <= times.max() + self.reach * self.smooth + analysis.spans[0]
            )
            inside = (given.points.times >= self.times[0]) & (given.points.times <= self.times[-1])
            if not (recent | inside).any():
                log.warning("%s: the observations are from another period, so none is used.", self.field.name)
            if not recent.all():
                given = replace(given, points=given.points.take(recent), values=given.values[recent])
            if recent.any() and not (found := self.residuals(given)):
                log.warning(
                    "%s: no observation can be compared with this simulation, so none is used.",
                    self.field.name,
                )
        if not found:
            return None
        points = found.points
        corners = Probe(self.model.inputs, points.places, near=False, wide=False).corners
        places = self.model.landscape.describe(self.model.inputs, points.places, corners)
        readings = Readings.of(self.model.inputs, places, points.times, points.place, found.values)
        if self.issued and self.model.outlook:
            readings = replace(
                readings, amended=Foresight.of(self.model.outlook, analysis, readings, self.issued)
            )
        return replace(readings, issued=self.issued)

    @property
    def reach(self) -> float:
        """How long a reading counts."""
        analysis = self.model.analysis
        return _FORGOTTEN * analysis.spans[analysis.shares > 0].max() if analysis else 0.0

    def residuals(self, given: Observations) -> Residuals | None:
        """None if no observation can be compared with the simulation."""
        if not len(given.values) or not len(points := (matches := match(self.field, given)).points):
            return None
        require_usual_errors(self.field.name, matches, self.model.uncertainty.raw)
        left = np.empty((len(points), 2))
        for some, _, found in self.compared(points, matches.observed - matches.simulated):
            left[some] = found
        # A mean is known only when its window closes.
        delay = (given.window[1] - given.window[0]) / 2 if given.window and not self.smooth else 0
        places = located(points.places, self.model.inputs.target.sites)
        whole = Residuals(Points(points.times + delay if delay else points.times, points.place, places), left)
        gate = self.model.analysis.gate if self.model.analysis else np.inf
        bad = faulty(matches, left[:, 0], gate, self.model.ignored)
        return None if bad.all() else whole.take(~bad) if bad.any() else whole

    def compared(self, points: Points, error: Floats) -> Iterator[tuple[Ints, Rows, Floats]]:
        """Portions of the points: their numbers, their inputs, and what the correction leaves of their `error`."""
        probe, placed = self._at(located(points.places, self.model.inputs.target.sites))
        for some, rows in self._rows(points, probe, placed):
            yield some, rows, placed.residuals(rows, error[some])
