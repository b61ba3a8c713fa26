"""The fields that a correction reads, streamed as anomalies on the corrected variable's frames."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import bracket, components, on_times, rows_by_block, usual_step
from dynamend.core.matching import Matches, sample
from dynamend.correction.screening import period_of
from dynamend.correction.source import Source, fit_source
from dynamend.errors import InputError
from dynamend.io.calendars import DAY
from dynamend.numerics.memory import Memory
from dynamend.storable import storable

ECHO = "last known error"
_YEAR_DAYS = {"noleap": 365, "all_leap": 366, "360_day": 360}
_ABSENT = 1.6  # a predictor that is missing altogether counts as this far beyond its range
_MOST_DRIVERS = 64


@dataclass(frozen=True)
class Frames:
    """A block of time. `drivers` are the (time, driver) coefficients of the sources' leading modes.

    `anomalies` (source: time, site) are held inside the training range. `beyond` says by how many half ranges
    they had left it, for the sources that did. `unheld` has the corrected variable's as they were.
    """

    times: Floats
    drivers: Floats
    memory: Memory
    anomalies: dict[str, Floats]
    beyond: dict[str, Floats]
    unheld: Floats | None = None

    def part(self, name: str) -> Frames:
        return replace(self, memory=self.memory.part(name))


@storable
class Inputs:
    """The first of `sources` is the corrected variable; `ranks` is how many modes of each drive the error.

    `cycles` are periods whose phases are predictors. `echo` names a predictor that repeats what was observed
    one frame earlier, as forecast archives do, and so tells the simulation's last error.
    """

    variable: str
    sources: list[Source]
    ranks: list[int]
    step: float
    start: float
    end: float
    cycles: Floats
    year: float | None
    echo: str | None

    @property
    def target(self) -> Source:
        return self.sources[0]

    @cached_property
    def moving(self) -> list[Source]:
        return [source for source in self.sources if not source.static]

    @property
    def width(self) -> int:
        """About how many numbers the work on one frame takes."""
        return 4 * sum(len(source.sites) for source in self.sources) + 512

    @cached_property
    def driver_modes(self) -> list[tuple[Source, int]]:
        return [(s, mode) for s, rank in zip(self.sources, self.ranks, strict=True) for mode in range(rank)]

    def phases(self, times: Floats, cycles: Floats | None = None) -> Floats:
        """Cosine and sine of each cycle in turn, along a last axis."""
        angles = 2 * np.pi * (times[..., None] / (self.cycles if cycles is None else cycles) % 1)
        return np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(*times.shape, -1)

    def stream(
        self, fields: Mapping[str, Field], frame: Ints, memory: Memory | None = None
    ) -> Iterator[tuple[int, Frames, Ints]]:
        """Blocks up to the last `frame`: where each starts, the block, and which of `frame` it holds (-1: none).

        A block ends with the next one's first frame, so that any time lies inside one.
        """
        count, memory = len(np.asarray(fields[self.variable].times)), memory or Memory()
        for start, stop, rows in rows_by_block(frame, frame >= 0, count, self.width):
            yield start, self.read(fields, start, min(stop + 1, count), memory), rows

    def read(self, fields: Mapping[str, Field], start: int, stop: int, memory: Memory) -> Frames:
        """`fields` come from `aligned`."""
        times = np.asarray(fields[self.variable].times)[start:stop]
        anomalies, beyond, drivers, unheld = {}, {}, [np.empty((len(times), 0))], None
        for source, rank in zip(self.sources, self.ranks, strict=True):
            if source.static:
                continue
            if source.name == ECHO:
                values = _echo(fields[self.variable], fields[str(self.echo)], self.step, start, stop, memory)
            else:
                values = fields[source.name].read(start, stop)
            free = source.anomalies(times, values, memory)
            unheld = free if source is self.target else unheld
            anomalies[source.name] = held = free.clip(source.low, source.high)
            if free.min() < source.low - 1e-9 or free.max() > source.high + 1e-9:
                beyond[source.name] = np.abs(free - held) * 2 / (source.high - source.low)
            if (
                source is not self.target
                and source.name != ECHO
                and (absent := np.isnan(values).all(axis=1)).any()
            ):
                beyond[source.name] = np.maximum(beyond.get(source.name, 0 * held), _ABSENT * np.c_[absent])
            # Halfway to white: weak modes count for less than strong ones, but are not lost.
            drivers.append(
                held @ source.modes[:, :rank] / np.sqrt(source.strengths[:rank] * source.strengths[0])
            )
        return Frames(times, np.hstack(drivers), memory, anomalies, beyond, unheld)


def aligned(fields: Mapping[str, Field], variable: str) -> dict[str, Field]:
    """All fields on the frames of `variable`, which comes first, and each direction as sine and cosine too."""
    target = fields[variable]
    assert target.times is not None
    for name, field in fields.items():
        if (
            field.times is not None
            and len(target.times) > 1
            and not bracket(field.times, target.times)[2].any()
        ):
            raise InputError(
                f"{name}: runs {period_of(field.times, field)}, and {variable} {period_of(target.times, target)}. "
                "Give forcing that covers the simulation."
            )
    parts = [part for field in (target, *fields.values()) for part in components(field)]
    return {part.name: on_times(part, target.times) for part in parts} | {variable: target}


def fit_inputs(
    fields: Mapping[str, Field], variable: str, span: tuple[float, float], periods: Floats, echo: str | None
) -> Inputs:
    """Statistics come from the `span` of time that was observed."""
    target, times = fields[variable], np.asarray(fields[variable].times)
    first = max(int(np.searchsorted(times, span[0], side="right")) - 1, 0)
    stop = min(int(np.searchsorted(times, span[1])) + 1, len(times))
    step = usual_step(times[first:stop] if stop - first > 1 else times)
    static = {name for name, field in fields.items() if field.times is None and not field.circular}
    parts = [fields[name] if name in static else part for name, part in aligned(fields, variable).items()]
    if echo:
        parts.append(_echo_field(target, on_times(fields[echo], times), step))
    found = [fit_source(part, first, stop) for part in parts if not part.circular]
    sources = [found[0] or _constant(parts[0]), *(source for source in found[1:] if source)]
    year = DAY * _YEAR_DAYS.get(target.calendar, 365.2425) if target.calendar else None
    length, cycles = span[1] - span[0], []
    if year and length > 0.95 * year and step < year / 5:
        cycles += [year, year / 2]
    if year and length > 4 * DAY and step < DAY / 3:
        cycles += [DAY, DAY / 2]
    cycles += [period / harmonic for period in periods for harmonic in (1, 2)]
    return Inputs(
        variable,
        sources,
        _ranks(sources, stop - first),
        step,
        times[first],
        span[1],
        np.array(cycles),
        year,
        echo,
    )


def find_echo(fields: Mapping[str, Field], variable: str, matches: Matches, until: float) -> str | None:
    """The predictor of a station table whose next value is what was observed, if there is one."""
    target = fields[variable]
    if target.sites.shape or target.circular:
        return None
    rows = np.flatnonzero(matches.points.times <= until)[:: 1 + len(matches.observed) // 2000]
    points, observed = matches.points.take(rows), matches.observed[rows]
    later = replace(points, times=points.times + usual_step(np.asarray(target.times)))
    for name, field in fields.items():
        if name != variable and field.sites is target.sites and field.times is not None:
            misses = np.abs(
                np.c_[sample(field, later), sample(field, points), matches.simulated[rows]]
                - observed[:, None]
            )
            misses = misses[np.isfinite(misses).all(axis=1)]
            if len(misses) > len(rows) / 2 and misses[:, 0].mean() < 0.5 * misses[:, 1:].mean(axis=0).min():
                return name
    return None


def _echo(target: Field, observed: Field, step: float, start: int, stop: int, memory: Memory) -> Floats:
    times, values = np.asarray(target.times)[start:stop], target.read(start, stop)
    earlier_times, earlier = memory.held.get(ECHO, (np.empty(0), values[:0]))
    known_times, known = np.r_[earlier_times, times], np.vstack([earlier, values])
    memory.held[ECHO] = (known_times[-2:], known[-2:])
    before = np.searchsorted(known_times, times - 1.01 * step)
    found = np.abs(known_times[before] + step - times) < 0.01 * step
    return np.where(found[:, None], observed.read(start, stop) - known[before], np.nan)


def _echo_field(target: Field, observed: Field, step: float) -> Field:
    def read(start: int, stop: int) -> Floats:
        return _echo(target, observed, step, max(start - 1, 0), stop, Memory())[start > 0 :]

    return replace(target, name=ECHO, read=read)


def _constant(field: Field) -> Source:
    """A simulation that is one number throughout can still be corrected from its predictors."""
    values = field.read(0, 1)[0]
    wet, none = np.isfinite(values), np.zeros(len(values))
    value = float(values[wet][0]) if wet.any() else 0.0
    return Source(
        field.name,
        field.sites,
        wet | ~wet.any(),
        none + value,
        none,
        value,
        1,
        0,
        0,
        none[:, None][:, :0],
        none[:0],
        1,
    )


def _ranks(sources: list[Source], frames: int) -> list[int]:
    """Share the drivers out by each mode's strength within its source, the corrected variable's first."""
    merit = [s.strengths / s.strengths[:1] * (3 if s is sources[0] else 1) for s in sources]
    ordered = np.sort(np.concatenate(merit))[::-1]
    most = min(_MOST_DRIVERS, max(frames // 8, 6))
    least = ordered[most - 1] if len(ordered) > most else 0
    return [int((values >= least).sum()) for values in merit]
