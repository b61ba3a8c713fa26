"""Carrying a correction from one call to the next, and the file that holds what it carries."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.correction.application import Application
from dynamend.correction.daily.checkpoint import Seen, Track, advance
from dynamend.errors import InputError
from dynamend.io.calendars import time_text
from dynamend.io.names import label_of
from dynamend.io.reading import Data
from dynamend.progress import log
from dynamend.store import archive
from dynamend.store.schema import UNSTORED, storable

_RUN_ATTRIBUTES = ("source_id", "experiment_id", "variant_label", "scenario")


@storable("state")
class State:
    """Of the model with that `fingerprint`, and the `run` with those attributes. An archive has a track a band."""

    fingerprint: str
    tracks: dict[str, Track]
    run: dict[str, str] = field(default_factory=dict)

    member: str = field(default="", metadata=UNSTORED)

    def of_member(self, number: int) -> State:
        """A view with tracks of its own, in the same file."""
        return replace(self, member=f"member {number}")

    def claim(self, data: Data) -> None:
        """Refuse a file that says it is of another run. A scenario may follow its historical run."""
        for key in (key for key in _RUN_ATTRIBUTES if key in data.attrs):
            if (before := self.run.get(key, "historical")) not in ("historical", now := str(data.attrs[key])):
                raise InputError(
                    f"{label_of(data)}: has the {key} {now}, but the state follows {before}. Give each run a state "
                    "file of its own."
                )
            self.run[key] = now

    def advanced(
        self, key: str, applications: Mapping[str, Application], seen: Seen, quiet: bool
    ) -> dict[str, Application]:
        """The applications, carrying on from the track named `key`, which moves on."""
        if key:
            applications = {
                name: replace(each, fields={n: self._with_first_step(n, f) for n, f in each.fields.items()})
                for name, each in applications.items()
            }
        lead, track = next(iter(applications.values())), self.tracks.get(self.member + key)
        if track and lead.times[0] == track.start and not track.checkpoints[-1].agrees(lead.fields):
            raise InputError(
                f"{lead.name}: this file starts at {time_text(track.start, lead.field.calendar)}, as the state's last "
                "one did, but has other values. Give each scenario a state file of its own."
            )
        moved, carrying = advance(track, applications, seen)
        if moved is track and not quiet:
            log.warning("This file is older than the last one, so the state stays as it is.")
        elif not quiet:
            _note_gap(carrying[lead.name].field, lead.field)
        self.tracks[self.member + key] = moved
        return carrying

    def _with_first_step(self, name: str, new: Field) -> Field:
        """Nothing has fallen by lead 0. As in a whole archive, that frame holds the last forecast's step."""
        if not new.spans or new.spans.length[0] > 0 or len(new.spans.length) < 2:
            return new
        for track in self.tracks.values():
            times, values = track.checkpoints[-1].frames.get(name, (np.empty(0), np.empty(0)))
            if len(rows := np.flatnonzero(times == np.asarray(new.times)[0])):
                return replace(
                    new,
                    read=partial(_led_by, values[rows[0]], new.read),
                    spans=new.spans.take(np.arange(len(new.spans.length)).clip(1)),
                )
        return new


def _led_by(first: Floats, read: Callable[[int, int], Floats], start: int, stop: int) -> Floats:
    return np.vstack([first, read(start, stop)[1:]]) if start == 0 else read(start, stop)


def _note_gap(whole: Field, new: Field) -> None:
    times, fresh = np.asarray(whole.times), np.asarray(new.times)
    step = max(usual_step(times), usual_step(fresh)) if len(fresh) > 1 else usual_step(times)
    if len(times) > len(fresh) and fresh[0] - (last := times[-len(fresh) - 1]) > 1.5 * step:
        log.warning(
            "Skipped %d time steps, between %s and %s. The memory fades across the gap, as it would in one long file.",
            round((fresh[0] - last) / step) - 1,
            time_text(last, new.calendar),
            time_text(fresh[0], new.calendar),
        )


@contextmanager
def carried(path: str | PathLike[str], fingerprint: str) -> Iterator[State]:
    """The file is locked, made if it is not there, and replaced only if the block succeeds."""
    from filelock import FileLock, Timeout

    lock = FileLock(f"{Path(path).resolve()}.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{path}: another job is using this state. Wait for it to end.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot write there ({error.strerror}). Choose another folder.") from error
    try:
        state = State(fingerprint, {})
        if Path(path).exists():
            state = archive.read(path, prepare=lambda kind: _require_state(path, kind))
        if state.fingerprint != fingerprint:
            raise InputError(f"{path}: is the state of another model. Name a new file, to start afresh.")
        yield state
        archive.write(path, "state", state)
    finally:
        lock.release()


def _require_state(path: object, kind: str) -> None:
    if kind != "state":
        raise InputError(f"{path}: is a {kind}, not a state. Name a new file, or one that --state wrote.")
