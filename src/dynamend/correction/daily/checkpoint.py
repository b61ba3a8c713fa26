"""What one call leaves for the next: the memory up to a cut, and the frames and observations since.

The last frames stay as they came, so that a newer run can replace them and a late reading can still meet them.
"""

from collections.abc import Callable, Mapping
from dataclasses import field, replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.core.interpolation import located
from dynamend.core.observations import Observations
from dynamend.core.spans import Spans
from dynamend.correction.application import Application
from dynamend.correction.assimilation.residuals import Residuals, joined_points
from dynamend.errors import InputError
from dynamend.io.calendars import time_text
from dynamend.numerics.memory import Memory
from dynamend.store.schema import storable

type Seen = Callable[[Mapping[str, Field]], dict[str, Observations]]

_AHEAD_STEPS = 2.5  # a reading this far past the last frame waits for the next file
_MOST_FRAMES, _WARMING_FRAMES = 512, 96
_CHEAP_VALUES, _MOST_VALUES = 2**19, 2**25


class TooOldError(InputError):
    """The track has moved on past the file."""


@storable("checkpoint")
class Checkpoint:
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

    def agrees(self, fields: Mapping[str, Field]) -> bool:
        """Whether the fields have most of the stored values, as a file that was mended or completed has."""
        for name, (times, values) in self.frames.items():
            _, stored, own = np.intersect1d(times, np.asarray(fields[name].times), return_indices=True)
            if len(own):
                new = fields[name].read(own[0], own[-1] + 1)[own - own[0]]
                telling = np.abs(new) + np.abs(values[stored]) > 0
                if 2 * np.isclose(new, values[stored], rtol=1e-6, atol=0)[telling].sum() < telling.sum():
                    return False
        return True

    def carrying_on(self, application: Application) -> Application:
        """From the cut on, with the frames and the observations since."""
        name, fields = application.name, self.before(application.fields)
        whole = _since(fields[name], self.cut)
        return replace(
            application,
            fields=fields | {name: whole},
            observations=self.observations.get(name),
            memory=self.memories.get(name),
            earlier=self.settled.get(name),
            first=len(np.asarray(whole.times)) - len(application.times),
        )

    def told(self, seen: Mapping[str, Observations], fields: Mapping[str, Field], step: float) -> Checkpoint:
        """With these observations too. One that is given again replaces the stored one."""
        known = dict(self.observations)
        for name, new in seen.items():
            times, last = new.opening, np.asarray(fields[name].times)[-1]
            new = new.take(
                np.isfinite(new.values) & (times >= self.cut) & (times <= last + _AHEAD_STEPS * step)
            )
            new = replace(
                new, points=replace(new.points, places=located(new.points.places, fields[name].sites))
            )
            known[name] = _merged(known.get(name, new.take(slice(0))), new)
        return replace(self, observations=known)

    def moved(self, applications: Mapping[str, Application], cut: float) -> Checkpoint:
        """With the cut at a later time, and no frames yet. `applications` carry on from this checkpoint."""
        if cut <= self.cut:
            return self
        memories, settled, pending = {}, {}, {}
        for name, application in applications.items():
            old = None
            if given := self.observations.get(name):
                past = given.opening < cut
                old, pending[name] = application.residuals(given.take(past)), given.take(~past)
            old = Residuals.joined([application.earlier, old])
            settled[name] = old and old.take(old.points.times >= cut - application.lifetime)
            memories[name] = application.memory_at(cut)
        return Checkpoint(cut, memories, settled, {}, pending)

    def holding(self, fields: Mapping[str, Field], until: float) -> Checkpoint:
        """With the frames that are needed to interpolate from the cut `until` then."""
        frames = {}
        for name, whole in fields.items():
            if (times := whole.times) is None:
                continue
            first = max(int(np.searchsorted(times, self.cut, side="right")) - 1, 0)
            stop = min(int(np.searchsorted(times, until)) + 1, len(times))
            frames[name] = times[first:stop], whole.read(first, stop)
        return replace(self, frames=frames)


@storable("track")
class Track:
    """One series of files, the last of which began at `start`.

    If that file was too long to keep, the first of two `checkpoints` is cut where it began, so that it can be repeated.
    """

    start: float
    checkpoints: list[Checkpoint]


def advance(
    track: Track | None, applications: Mapping[str, Application], seen: Seen
) -> tuple[Track, dict[str, Application]]:
    """The track after these frames, or as it was if they are older; and the applications, carrying on from it."""
    lead = next(iter(applications.values()))
    start = min(a.times[0] for a in applications.values())
    end = max(a.times[-1] for a in applications.values())
    track = track or Track(start, [Checkpoint()])
    if not (usable := [each for each in track.checkpoints if each.cut <= start]):
        first, earliest = (time_text(time, lead.field.calendar) for time in (start, track.checkpoints[0].cut))
        raise TooOldError(
            f"{lead.name}: this file starts at {first}, but the state reaches back only to {earliest}. Apply it "
            "without --state, or with a new one."
        )
    whole = usable[-1].before(lead.fields)
    times = np.asarray(whole[lead.name].times)
    checkpoint = usable[-1].told(seen(whole), whole, usual_step(times))

    def carrying_on(checkpoint: Checkpoint) -> dict[str, Application]:
        return {name: checkpoint.carrying_on(each) for name, each in applications.items()}

    if start < track.start:
        return track, carrying_on(checkpoint)
    cut = _cut(times, len(lead.times), sum(len(f.sites) for f in whole.values() if f.times is not None))
    checkpoints = [checkpoint.moved(carrying_on(checkpoint), min(cut, start))]
    if cut > start:
        checkpoints = [held := checkpoints[0].holding(whole, start), held.moved(carrying_on(held), cut)]
    checkpoints[-1] = checkpoints[-1].holding(whole, end)
    return Track(start, checkpoints), carrying_on(checkpoints[0])


def last_frames(fields: Mapping[str, Field], until: float) -> Track | None:
    """A track with the end of the fitted run, as far as that is small, so that the first update has a past."""
    moving = [field for field in fields.values() if field.times is not None]
    times = np.asarray(moving[0].times)
    times = times[: np.searchsorted(times, until) + 1]
    width = sum(len(f.sites) * max(usual_step(times) / usual_step(np.asarray(f.times)), 1) for f in moving)
    kept = min(int(_CHEAP_VALUES / width), _WARMING_FRAMES, len(times))
    return Track(times[-kept], [Checkpoint(times[-kept]).holding(fields, until)]) if kept else None


def _cut(times: Floats, new: int, width: int) -> float:
    """Keep two files' worth of frames, or more if they are small."""
    kept = min(max(2 * new, _CHEAP_VALUES // width), _MOST_FRAMES, max(_MOST_VALUES // width, 2))
    return float(times[-min(kept, len(times))])


def _since(whole: Field, time: float) -> Field:
    times = np.asarray(whole.times)
    first = int(np.searchsorted(times, time))
    spans = whole.spans and whole.spans.take(slice(first, None))
    return replace(
        whole,
        times=times[first:],
        read=lambda start, stop: whole.read(first + start, first + stop),
        spans=spans,
    )


def _spliced(times: Floats, values: Floats, new: Field) -> Field:
    count = int(np.searchsorted(times, np.asarray(new.times)[0]))

    def read(start: int, stop: int) -> Floats:
        later = [new.read(max(start - count, 0), stop - count)] if stop > count else []
        return np.vstack([values[:count][start:stop], *later])

    spans = None
    if own := new.spans:  # stored frames are as long as the first one that has a length
        spans = own.take(np.r_[np.full(count, np.argmax(own.length > 0)), np.arange(len(own.length))])
    return replace(new, times=np.r_[times[:count], np.asarray(new.times)], read=read, spans=spans)


def _merged(old: Observations, new: Observations) -> Observations:
    points, count = joined_points([old.points, new.points]), len(old.points)
    key = np.unique(points.times, return_inverse=True)[1] * len(points.places) + points.place
    rows = np.flatnonzero(np.r_[~np.isin(key[:count], key[count:]), np.ones(len(new.points), bool)])
    rows = rows[np.argsort(key[rows], kind="stable")]
    spans = None
    if kind := new.spans or old.spans:
        if bool(old.spans) != bool(new.spans) and count:  # those of another kind are given up
            return new
        known = [each.spans for each in (old, new) if each.spans]
        spans = Spans(
            kind.statistic, *(np.concatenate([vars(s)[end] for s in known]) for end in ("before", "after"))
        )
    return Observations(points, np.r_[old.values, new.values], spans).take(rows)
