"""Carrying a correction from one call to the next, and the file that holds what it carries."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.core.observations import Observations
from dynamend.correction.daily.stage import Stage, memory_at
from dynamend.correction.estimation import Run
from dynamend.correction.model import Correction
from dynamend.correction.residuals import Residuals
from dynamend.errors import InputError
from dynamend.io import model_file
from dynamend.io.calendars import time_text
from dynamend.progress import log
from dynamend.storable import storable

type Seen = Callable[[Mapping[str, Field]], dict[str, Observations]]

_MOST_FRAMES, _WARMING_FRAMES = 512, 96
_CHEAP_VALUES, _MOST_VALUES = 2**19, 2**25


@storable
class Track:
    """One series of files, the last of which began at `start`.

    If that file was too long to keep, the first of two `stages` is cut where it began, so that it can be repeated.
    """

    start: float
    stages: list[Stage]


@storable
class State:
    """A forecast archive has a track for each band of leads."""

    fingerprint: str
    tracks: dict[str, Track]


@dataclass
class Cycle:
    """Makes a corrector's runs. With `tracks`, they carry on from the one named `key`, and move it on.

    `issued` gives the time up to which observations may serve each valid time.
    """

    tracks: dict[str, Track] | None = None
    key: str = ""
    issued: Callable[[Floats], Floats] | None = None
    quiet: bool = False

    def runs(
        self,
        models: Mapping[str, Any],
        fields: Mapping[str, Field],
        present: Mapping[str, Ints | None],
        seen: Seen,
        smooth: bool,
    ) -> dict[str, Run]:
        if smooth:
            raise InputError("--smooth needs later observations, which a forecast does not have. Drop it.")
        require_blends(models)
        if self.tracks is None:
            given = seen(fields)
            runs = {n: Run(model, fields, present[n], given.get(n), False) for n, model in models.items()}
        else:
            stage, whole = self.advance(models, fields, seen)
            runs = {n: _today(stage, model, whole, fields[n], present[n]) for n, model in models.items()}
        for run in runs.values():
            run.issued = self.issued
        return runs

    def advance(
        self, models: Mapping[str, Correction], fields: Mapping[str, Field], seen: Seen
    ) -> tuple[Stage, dict[str, Field]]:
        """A stage cut before the new frames, with the new observations; and the fields led by its frames."""
        assert self.tracks is not None
        targets = [np.asarray(fields[name].times) for name in models]
        start, end = min(times[0] for times in targets), max(times[-1] for times in targets)
        name, step = next((name, model.inputs.step) for name, model in models.items())
        track = self.tracks.get(self.key, Track(start, [Stage()]))
        stage = _reaching(track, start, fields[name])
        whole = stage.before(fields)
        stage = stage.told(seen(whole), whole, step)
        if start < track.start:
            self._say("This file is older than the last one, so the state stays as it is.")
            return stage, whole
        self._note_gap(whole[name], fields[name], step)
        cut = _cut(np.asarray(whole[name].times), len(targets[0]), sum(len(f.sites) for f in fields.values()))
        stages = [stage.moved(models, whole, min(cut, start))]
        if cut > start:
            stages = [stages[0].holding(whole, start), stages[0].moved(models, whole, cut)]
        stages[-1] = stages[-1].holding(whole, end)
        self.tracks[self.key] = Track(start, stages)
        return stages[0], stages[0].before(fields)

    def _note_gap(self, whole: Field, new: Field, step: float) -> None:
        times, fresh = np.asarray(whole.times), np.asarray(new.times)
        step = max(step, usual_step(fresh)) if len(fresh) > 1 else step
        if len(times) > len(fresh) and fresh[0] - (last := times[-len(fresh) - 1]) > 1.5 * step:
            self._say(
                f"Skipped {round((fresh[0] - last) / step) - 1} time steps, between "
                f"{time_text(last, new.calendar)} and {time_text(fresh[0], new.calendar)}. The memory fades "
                "across the gap, as it would in one long file."
            )

    def _say(self, text: str) -> None:
        if not self.quiet:
            log.warning("%s", text)


class TooOldError(InputError):
    """The state has moved on past the file."""


def require_blends(models: Mapping[str, Any]) -> None:
    if not all(isinstance(model, Correction) for model in models.values()):
        raise InputError(
            "--method paper corrects one whole run, and cannot run in cycles. Use --method auto."
        )


@contextmanager
def carried(path: str | PathLike[str], models: Mapping[str, Any]) -> Iterator[Cycle]:
    """The file is made if it is not there, and replaced only if the block succeeds."""
    require_blends(models)
    state = State(_fingerprint(models), {})
    if Path(path).exists():
        found = model_file.read(path, prepare=lambda kind: _require_state(path, kind))
        if found.fingerprint != state.fingerprint:
            raise InputError(f"{path}: is the state of another model. Name a new file, to start afresh.")
        state = found
    yield Cycle(state.tracks)
    model_file.write(path, "state", state)


def last_frames(fields: Mapping[str, Field], until: float) -> dict[str, Track]:
    """A track with the end of the fitted run, as far as that is small, so that the first update has a past."""
    moving = {name: field for name, field in fields.items() if field.times is not None}
    times = np.asarray(next(iter(moving.values())).times)
    times = times[: np.searchsorted(times, until) + 1]
    width = sum(
        len(f.sites) * max(usual_step(times) / usual_step(np.asarray(f.times)), 1) for f in moving.values()
    )
    kept = min(int(_CHEAP_VALUES / width), _WARMING_FRAMES, len(times))
    return {"": Track(times[-kept], [Stage(times[-kept]).holding(moving, until)])} if kept else {}


def _require_state(path: object, kind: str) -> None:
    if kind != "state":
        raise InputError(f"{path}: is a {kind}, not a state. Name a new file, or one that --state wrote.")


def _fingerprint(models: Mapping[str, Correction]) -> str:
    """Of parts that every fit sets and no update touches."""
    digest = hashlib.sha256()
    for name, model in models.items():
        digest.update(name.encode())
        for values in (model.uncertainty.weights, *(source.mean for source in model.inputs.sources)):
            digest.update(values.tobytes())
    return digest.hexdigest()


def _reaching(track: Track, start: float, field: Field) -> Stage:
    if usable := [stage for stage in track.stages if stage.cut <= start]:
        return usable[-1]
    raise TooOldError(
        f"{field.name}: this file starts at {time_text(start, field.calendar)}, but the state reaches back only "
        f"to {time_text(track.stages[0].cut, field.calendar)}. Apply it without --state, or with a new one."
    )


def _cut(times: Floats, new: int, width: int) -> float:
    """Keep two files' worth of frames, or more if they are small."""
    kept = min(max(2 * new, _CHEAP_VALUES // width), _MOST_FRAMES, max(_MOST_VALUES // width, 2))
    return float(times[-min(kept, len(times))])


def _today(
    stage: Stage, model: Correction, whole: Mapping[str, Field], new: Field, present: Ints | None
) -> Run:
    recent, given = stage.run(model, whole), stage.observations.get(new.name)
    run = Run(model, {**whole, new.name: new}, present, None, False)
    run.start = memory_at(recent, run.times[0])
    run.earlier = Residuals.joined([recent.earlier, recent.residuals(given) if given else None])
    if given and len(given.values) and not run.earlier:
        log.warning("%s: no observation can be compared with this simulation, so none is used.", new.name)
    return run
