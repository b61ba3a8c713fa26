"""The fields that a correction reads, streamed as anomalies on the corrected variable's frames."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import bracket, components, on_times, rows_by_block, usual_step
from dynamend.core.interpolation import match_names
from dynamend.core.intervals import SPREAD
from dynamend.core.matching import Matches, sample
from dynamend.core.periods import DAY
from dynamend.core.sites import Sites
from dynamend.core.stencil import Corners, stencil_offsets
from dynamend.core.transforms import Transform
from dynamend.correction.checks import period_of
from dynamend.correction.features.summary import FieldSummary, summarise
from dynamend.errors import InputError
from dynamend.io.interpret.altitude import in_metres, names_altitude
from dynamend.numerics.memory import Memory
from dynamend.store.schema import storable

ECHO = "last known error"
ALTITUDE = "station altitude"
_LATITUDE = "station latitude"
_YEAR_DAYS = {"noleap": 365, "all_leap": 366, "360_day": 360}
_ABSENT = 1.6
_MOST_DRIVERS = 64
_MEMORY_STEPS = (2.0, 8.0, 32.0)
_STENCIL_POINTS = 52
_NOISE = (
    1e-10  # of the corrected variable's spread, or of 1: a solver's residue in a quantity that should be zero
)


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


@storable("inputs")
class Inputs:
    """The first of `sources` is the corrected variable; `ranks` is how many modes of each drive the error.

    `cycles` are periods whose phases are predictors. `echo` names a predictor that repeats what was observed
    one frame earlier, as forecast archives do, and so tells the simulation's last error. Local
    predictors have exponential memories over `memory_steps`, and read each moving source at its `offsets`,
    which are (axis, cells). A predictor that is missing counts as `absent` half ranges beyond its range.
    """

    variable: str
    sources: list[FieldSummary]
    ranks: list[int]
    step: float
    start: float
    end: float
    cycles: Floats
    year: float | None
    echo: str | None
    transform: Transform
    memory_steps: Floats
    offsets: list[list[tuple[int, int]]]
    absent: float

    @property
    def target(self) -> FieldSummary:
        return self.sources[0]

    @property
    def has_spread(self) -> bool:
        return any(source.name == self.variable + SPREAD for source in self.sources)

    @cached_property
    def moving(self) -> list[FieldSummary]:
        return [source for source in self.sources if not source.static]

    @cached_property
    def statics(self) -> list[FieldSummary]:
        """The sources whose level at a place is a covariate."""
        return [source for source in self.sources if source.static or source is self.target]

    def covariates(self, corners: Mapping[str, Corners], places: Sites) -> Floats:
        """(place, static). A place that states its altitude has that one."""
        found = np.stack([corners[source.name](source.level) for source in self.statics], axis=-1)
        for column, source in zip(found.T, self.statics, strict=True):
            if source.name == ALTITUDE and places.altitude is not None:
                stated = np.isfinite(places.altitude)
                column[stated] = (places.altitude[stated] - source.centre) / source.scale
        return found

    def with_statics(self, fields: Mapping[str, Field]) -> Inputs:
        """With the static predictors that these fields have, where they have a value."""

        def current(source: FieldSummary) -> FieldSummary:
            if not source.static or source.name not in fields or fields[source.name].times is not None:
                return source
            values = fields[source.name].read(0, 1)[0]
            return replace(source, mean=np.where(np.isfinite(values) & source.wet, values, source.mean))

        return replace(self, sources=[current(source) for source in self.sources])

    def prepared(self, fields: Mapping[str, Field]) -> dict[str, Field]:
        """For `read`."""
        return aligned(_transformed(fields, self.transform, self.variable, self.echo), self.variable)

    @property
    def width(self) -> int:
        """About how many numbers the work on one frame takes."""
        return 4 * sum(len(source.sites) for source in self.sources) + 512

    @cached_property
    def driver_modes(self) -> list[tuple[FieldSummary, int]]:
        return [(s, mode) for s, rank in zip(self.sources, self.ranks, strict=True) for mode in range(rank)]

    def phases(self, times: Floats, cycles: Floats | None = None) -> Floats:
        """Cosine and sine of each cycle in turn, along a last axis."""
        angles = 2 * np.pi * (times[..., None] / (self.cycles if cycles is None else cycles) % 1)
        return np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(*times.shape, -1)

    def stream(self, fields: Mapping[str, Field], frame: Ints) -> Iterator[tuple[int, Frames, Ints]]:
        """Blocks up to the last `frame`: where each starts, the block, and which of `frame` it holds (-1: none).

        A block ends with the next one's first frame, so that any time lies inside one.
        """
        count, memory = len(np.asarray(fields[self.variable].times)), Memory()
        for start, stop, rows in rows_by_block(frame, frame >= 0, count, self.width):
            yield start, self.read(fields, start, min(stop + 1, count), memory), rows

    def read(self, fields: Mapping[str, Field], start: int, stop: int, memory: Memory) -> Frames:
        """`fields` come from `prepared`."""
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
                and source.name not in (ECHO, self.variable + SPREAD)
                and (absent := np.isnan(values).all(axis=1)).any()
            ):
                beyond[source.name] = np.maximum(
                    beyond.get(source.name, 0 * held), self.absent * np.c_[absent]
                )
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
    fields: Mapping[str, Field],
    variable: str,
    transform: Transform,
    places: Sites,
    span: tuple[float, float],
    periods: Floats,
    echo: str | None,
) -> Inputs:
    """Statistics come from the `span` of time that was observed, at `places`."""
    fields = _transformed(fields, transform, variable, echo) | _altitude(fields, variable, places)
    target, times = fields[variable], np.asarray(fields[variable].times)
    first = max(int(np.searchsorted(times, span[0], side="right")) - 1, 0)
    stop = min(int(np.searchsorted(times, span[1])) + 1, len(times))
    step = usual_step(times[first:stop] if stop - first > 1 else times)
    static = {name for name, field in fields.items() if field.times is None and not field.circular}
    parts = [fields[name] if name in static else part for name, part in aligned(fields, variable).items()]
    if echo:
        parts.append(_echo_field(target, on_times(fields[echo], times), step))
    own, *others = (part for part in parts if not part.circular)
    sources = [summarise(own, first, stop) or _constant(own)]
    noise = _NOISE * min(sources[0].scale, 1)
    sources += [source for part in others if (source := summarise(part, first, stop, noise))]
    moving = [source for source in sources if not source.static]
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
        transform,
        np.array([steps for steps in _MEMORY_STEPS if steps <= max((stop - first) / 8, _MEMORY_STEPS[0])]),
        [stencil_offsets(source.sites, _STENCIL_POINTS // len(moving) - 1) for source in moving],
        _ABSENT,
    )


def _transformed(fields: Mapping[str, Field], transform: Transform, *names: str | None) -> dict[str, Field]:
    def scaled(field: Field) -> Field:
        return replace(field, read=lambda start, stop: transform(field.read(start, stop)))

    return {name: scaled(f) if name in names and not transform.linear else f for name, f in fields.items()}


def _altitude(fields: Mapping[str, Field], variable: str, places: Sites) -> dict[str, Field]:
    """The altitude of a place that states none: the simulation's terrain, or else that of the stations around.

    Latitude comes with it, since the two are confounded among few stations.
    """
    if places.altitude is None or not places.axes:
        return {}
    for name, field in fields.items():
        if name != variable and field.times is None and names_altitude(name):
            sites, values = field.sites, in_metres(field.read(0, 1), field.units)
            if (match_names(sites, places) >= 0).all():  # the simulation's own table has it
                return {}
            break
    else:
        stated = np.flatnonzero(np.isfinite(places.altitude))
        sites, values = places.take(stated), places.altitude[None, stated]
    found = {ALTITUDE: _static(ALTITUDE, sites, values)}
    if (domain := fields[variable].sites).spherical:
        found[_LATITUDE] = _static(_LATITUDE, domain, domain.positions[None, :, 1])
    return found


def _static(name: str, sites: Sites, values: Floats) -> Field:
    return Field(name, sites, None, lambda start, stop: values.copy())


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


def _constant(field: Field) -> FieldSummary:
    """A simulation that is one number throughout can still be corrected from its predictors."""
    values = field.read(0, 1)[0]
    wet, none = np.isfinite(values), np.zeros(len(values))
    value = float(values[wet][0]) if wet.any() else 0.0
    return FieldSummary(
        field.name,
        field.sites,
        wet | ~wet.any(),
        none + value,
        value,
        1,
        0,
        0,
        none[:, None][:, :0],
        none[:0],
        1,
    )


def _ranks(sources: list[FieldSummary], frames: int) -> list[int]:
    """Share the drivers out by each mode's strength within its source, the corrected variable's first."""
    merit = [s.strengths / s.strengths[:1] * (3 if s is sources[0] else 1) for s in sources]
    ordered = np.sort(np.concatenate(merit))[::-1]
    most = min(_MOST_DRIVERS, max(frames // 8, 6))
    least = ordered[most - 1] if len(ordered) > most else 0
    return [int((values >= least).sum()) for values in merit]
