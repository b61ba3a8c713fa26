"""What a method is fitted on, and what it must return."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import bracket
from dynamend.core.sites import Sites
from dynamend.correction.inputs import Frames, Inputs
from dynamend.correction.landscape import Landscape, Places, fit_landscape
from dynamend.correction.probe import Probe, Rows
from dynamend.effort import by_effort
from dynamend.evaluation.splits import Folds, Sensors
from dynamend.numerics.memory import Memory
from dynamend.numerics.ridge import Penalties, Sums, tune

_SAMPLE_ROWS = (15_000, 60_000, 180_000)  # by effort
PILOT_FOLD = 2


class Member(Protocol):
    """A fitted, storable model of the simulation's error.

    `patterns` is called once for a set of places, `series` once for each block in turn, and `predict` for
    rows inside that block. `reads` names what it needs beyond the drivers: "near" and "wide" of `Rows`, or
    the "fields" in `Frames`.
    """

    reads: ClassVar[tuple[str, ...]]

    def patterns(self, inputs: Inputs, places: Places) -> Any: ...

    def series(self, inputs: Inputs, frames: Frames) -> Any: ...

    def predict(self, patterns: Any, series: Any, rows: Rows) -> Floats: ...


@dataclass(frozen=True)
class Fitted:
    """A method's model from all rows, and one for each fold, fitted without that fold's rows.

    All have the same `series`. A method that has their `estimates` of the sample at hand passes them on.
    """

    final: Member
    folds: list[Member]
    note: str = ""
    estimates: Floats | None = None


@dataclass(frozen=True)
class Errors:
    """Observed minus simulated, row by row."""

    times: Floats
    place: Ints
    simulated: Floats
    error: Floats
    sensors: Sensors

    def __len__(self) -> int:
        return len(self.error)

    def take(self, rows: Ints | Bools) -> Errors:
        return Errors(
            self.times[rows],
            self.place[rows],
            self.simulated[rows],
            self.error[rows],
            self.sensors.take(rows),
        )


@dataclass(frozen=True)
class Training:
    """`every` error, and local inputs (`rows`) for the `sampled` ones, which are all unless there are many.

    The sample holds every sensor at some times (where `whole`), so that it shows errors in space too.
    `frames` has the drivers from the first frame on. `rivals` waits for the cheaper methods, and gives their least
    mean square on the pilot fold.
    """

    inputs: Inputs
    fields: Mapping[str, Field]
    landscape: Landscape
    places: Places
    frames: Frames
    every: Errors
    every_fold: Folds
    sampled: Ints
    whole: Bools
    rows: Rows
    seed: int
    effort: str
    rivals: Callable[[], float] = lambda: np.inf

    @cached_property
    def sample(self) -> Errors:
        return self.every.take(self.sampled)

    @cached_property
    def folds(self) -> Folds:
        return self.every_fold.take(self.sampled)

    @cached_property
    def stations(self) -> Ints:
        """The places that hold a fixed sensor."""
        return np.flatnonzero(np.bincount(self.every.place[self.every.sensors.fixed], minlength=1))

    @cached_property
    def evidence(self) -> float:
        """About how many independent rows there are: sensors at one time, and times close by, repeat each other."""
        moments = len(np.unique(self.sample.sensors.moment))
        return float(max(moments / 10, np.sqrt(len(self.sample))))

    def tune(
        self, problems: Sequence[Sums], labels: Sequence[Sequence[str]], start: Penalties | None = None
    ) -> Penalties:
        """A longer search would fit the held-out blocks, and carry worse into the future."""
        return tune(problems, labels, self.evidence, start, steps=by_effort(self.effort, 8, 25, 25))

    def chunks(self, times: Floats, frames: int = 48) -> Ints:
        """Stretches of time within which errors drift together."""
        length = min(frames * self.inputs.step, (self.inputs.end - self.inputs.start) / 20) or 1.0
        return ((times - self.inputs.start) // length).astype(int)

    def only(self, kept: Bools) -> Training:
        every, inside = self.every.take(kept), kept[self.sampled]
        return replace(
            self,
            every=every,
            every_fold=Folds.of(every.sensors, np.random.default_rng(self.seed)),
            sampled=(np.cumsum(kept) - 1)[self.sampled[inside]],
            whole=self.whole[inside],
            rows=self.rows.take(inside),
        )

    def stream(self) -> Iterator[tuple[int, Frames, Ints]]:
        """The fields again: each block's first frame, the block, and the rows of the sample inside it."""
        return self.inputs.stream(self.fields, self.rows.frame)

    def predictions(self, members: Sequence[Member]) -> Floats:
        """(member, row of the sample), for members of one `Fitted`."""
        patterns = [member.patterns(self.inputs, self.places) for member in members]
        memory, found = Memory(), np.empty((len(members), len(self.sampled)))
        reread = "fields" in members[0].reads
        for start, frames, inside in (
            self.stream() if reread else [(0, self.frames, np.arange(len(self.sampled)))]
        ):
            rows = self.rows.take(inside) if reread else self.rows
            rows = replace(rows, frame=rows.frame - start)
            series = members[0].series(self.inputs, replace(frames, memory=memory))
            for k, member in enumerate(members):
                found[k, inside] = member.predict(patterns[k], series, rows)
        return found


def gather_training(
    inputs: Inputs, aligned: Mapping[str, Field], places: Sites, errors: Errors, seed: int, effort: str
) -> Training:
    """One pass over the fields. `errors` lie at `places`."""
    rng, times = np.random.default_rng(seed), np.asarray(aligned[inputs.variable].times)
    sampled, whole = _sample(errors, by_effort(effort, *_SAMPLE_ROWS), rng)
    frame, share, _ = bracket(times, errors.times[sampled])
    probe = Probe(inputs, places, near=True, wide=True)
    drivers, parts, order = [], [], []
    last = bracket(times, errors.times.max(keepdims=True))[0]
    for start, frames, rows in inputs.stream(aligned, np.r_[frame, last]):
        probe.advance(frames)
        drivers.append(frames.drivers[start > 0 :])
        rows = rows[rows < len(frame)]
        for some in probe.portions(rows):
            found = probe.rows(frame[some] - start, share[some], errors.place[sampled[some]])
            parts.append(replace(found, frame=frame[some]))
            order.append(some)
    joined = Rows(
        *(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Rows))
    )
    arrival = np.concatenate(order)
    series = np.vstack(drivers)
    landscape = replace(fit_landscape(inputs, places, probe.corners), hasty=effort == "quick")
    return Training(
        inputs=inputs,
        fields=aligned,
        landscape=landscape,
        places=landscape.describe(inputs, places, probe.corners),
        frames=Frames(times[: len(series)], series, Memory(), {}, {}),
        every=errors,
        every_fold=Folds.of(errors.sensors, np.random.default_rng(seed)),
        sampled=sampled[arrival],
        whole=whole[arrival],
        rows=joined,
        seed=seed,
        effort=effort,
    )


def _sample(errors: Errors, rows: int, rng: np.random.Generator) -> tuple[Ints, Bools]:
    """All sensors during ten short stretches of time, and as many rows again at random."""
    size = int(np.clip(40 * errors.sensors.sensor.max(), rows, _SAMPLE_ROWS[-1]))
    if len(errors) <= size:
        return np.arange(len(errors)), np.ones(len(errors), bool)
    share, moments = size / len(errors) / 2, np.unique(errors.sensors.moment)
    length = max(1, int(share * len(moments) / 10))
    starts = ((np.arange(10) + 0.5) / 10 * (len(moments) - length)).astype(int)
    starts = starts[:: int(np.ceil(10 * length / max(2 * share * len(moments), 1)))]
    chosen = np.zeros(len(moments), bool)
    chosen[starts[:, None] + np.arange(length)] = True
    whole = chosen[np.searchsorted(moments, errors.sensors.moment)]
    sampled = np.flatnonzero(whole | (rng.random(len(errors), np.float32) < share))
    return sampled, whole[sampled]
