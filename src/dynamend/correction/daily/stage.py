"""What one call leaves for the next: the memory up to a cut, and the frames and observations since.

The last frames stay as they came, so that a newer run can replace them and a late reading can still meet them.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import field, replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import spans
from dynamend.core.interpolation import located
from dynamend.core.observations import Observations
from dynamend.correction.estimation import Run
from dynamend.correction.model import Correction
from dynamend.correction.probe import Probe
from dynamend.correction.residuals import Residuals, joined_points
from dynamend.correction.switching import placed_at
from dynamend.numerics.memory import Memory
from dynamend.storable import storable

_AHEAD_STEPS = 2.5  # a reading this far past the last frame waits for the next file


@storable
class Stage:
    """`memories` and `settled` residuals cover the time before `cut`; `frames` (times, values) follow it."""

    cut: float = -np.inf
    memories: dict[str, Memory] = field(default_factory=dict)
    settled: dict[str, Residuals | None] = field(default_factory=dict)
    frames: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    observations: dict[str, Observations] = field(default_factory=dict)

    def before(self, fields: Mapping[str, Field]) -> dict[str, Field]:
        """Each field, led by the stored frames that it does not replace."""
        return {
            name: _spliced(*self.frames[name], new) if name in self.frames else new
            for name, new in fields.items()
        }

    def run(self, model: Correction, fields: Mapping[str, Field], present: Ints | None = None) -> Run:
        """From the cut on. `fields` come from `before`."""
        name = model.inputs.variable
        run = Run(model, {**fields, name: since(fields[name], self.cut)}, present, None, False)
        run.start, run.earlier = self.memories.get(name), self.settled.get(name)
        return run

    def told(self, seen: Mapping[str, Observations], fields: Mapping[str, Field], step: float) -> Stage:
        """With these observations too. One that is given again replaces the stored one."""
        known = dict(self.observations)
        for name, new in seen.items():
            times, last = _opening(new), np.asarray(fields[name].times)[-1]
            new = _only(
                new, np.isfinite(new.values) & (times >= self.cut) & (times <= last + _AHEAD_STEPS * step)
            )
            new = replace(
                new, points=replace(new.points, places=located(new.points.places, fields[name].sites))
            )
            known[name] = _merged(known.get(name, _only(new, np.zeros(len(new.values), bool))), new)
        return replace(self, observations=known)

    def moved(self, models: Mapping[str, Correction], fields: Mapping[str, Field], cut: float) -> Stage:
        """With the cut at a later time, and no frames yet."""
        if cut <= self.cut:
            return self
        memories, settled, pending = {}, {}, {}
        for name, model in models.items():
            run, old = self.run(model, fields), None
            if given := self.observations.get(name):
                past = _opening(given) < cut
                old, pending[name] = run.residuals(_only(given, past)), _only(given, ~past)
            old = Residuals.joined([run.earlier, old])
            settled[name] = old and old.take(old.points.times >= cut - run.reach)
            memories[name] = memory_at(run, cut)
        return Stage(cut, memories, settled, {}, pending)

    def holding(self, fields: Mapping[str, Field], until: float) -> Stage:
        """With the frames that are needed to interpolate from the cut `until` then."""
        frames = {}
        for name, whole in fields.items():
            times = np.asarray(whole.times)
            first = max(int(np.searchsorted(times, self.cut, side="right")) - 1, 0)
            stop = min(int(np.searchsorted(times, until)) + 1, len(times))
            frames[name] = times[first:stop], whole.read(first, stop)
        return replace(self, frames=frames)


def memory_at(run: Run, time: float) -> Memory:
    """After the frames before `time`, for every site, since the next call may ask for any place."""
    model, memory = run.model, deepcopy(run.start) or Memory()
    site = model.inputs.target.sites.take(model.inputs.target.wet.argmax(0, keepdims=True))
    probe = Probe(model.inputs, site, near=True, wide=False)
    placed = placed_at(model, model.landscape.describe(model.inputs, site, probe.corners))
    for tap in probe.taps:
        tap.used = np.arange(len(tap.source.sites))
    for start, stop in spans(int(np.searchsorted(run.times, time)), model.inputs.width):
        block = model.inputs.read(run.fields, start, stop, memory)
        probe.advance(block)
        placed.advance(block)
    return memory


def since(whole: Field, time: float) -> Field:
    times = np.asarray(whole.times)
    first = int(np.searchsorted(times, time))
    return replace(
        whole, times=times[first:], read=lambda start, stop: whole.read(first + start, first + stop)
    )


def _spliced(times: Floats, values: Floats, new: Field) -> Field:
    count = int(np.searchsorted(times, np.asarray(new.times)[0]))

    def read(start: int, stop: int) -> Floats:
        later = [new.read(max(start - count, 0), stop - count)] if stop > count else []
        return np.vstack([values[:count][start:stop], *later])

    return replace(new, times=np.r_[times[:count], np.asarray(new.times)], read=read)


def _opening(given: Observations) -> Floats:
    return given.points.times + (given.window[0] if given.window else 0)


def _only(given: Observations, rows: Bools) -> Observations:
    return replace(given, points=given.points.take(rows), values=given.values[rows])


def _merged(old: Observations, new: Observations) -> Observations:
    points, count = joined_points([old.points, new.points]), len(old.points)
    key = np.unique(points.times, return_inverse=True)[1] * len(points.places) + points.place
    rows = np.flatnonzero(np.r_[~np.isin(key[:count], key[count:]), np.ones(len(new.points), bool)])
    rows = rows[np.argsort(key[rows], kind="stable")]
    return Observations(points.take(rows), np.r_[old.values, new.values][rows], new.window)
