"""A gridded run on a solver's steps, with the readings of tables of stations set into its frames."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import at_frames, on_times, sample_frames
from dynamend.core.gridded import Layer
from dynamend.core.gridding import OFF_GRID, ON_LAND, Gridding, at_steps, cells_of
from dynamend.core.observations import Observations, Points
from dynamend.core.sampling import sampling_of
from dynamend.core.sites import Sites
from dynamend.core.trajectories import SLOWEST_RUN, Run, Schema
from dynamend.core.windows import without_outages
from dynamend.errors import InputError
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.names import find, listed
from dynamend.io.read.checks import check_options
from dynamend.io.read.gridded_source import GriddedRun
from dynamend.io.read.layouts import layout_of
from dynamend.io.read.observations import beside, read_observations
from dynamend.io.read.pairing import pair_up, refuse_turned
from dynamend.io.read.run_tables import run_name
from dynamend.io.read.water import water_of
from dynamend.progress import log

_SLACK = 0.26  # steps, by which a gridded frame may miss its time


class Column(NamedTuple):
    """The variable `name` of a table, which measures the grid's `state`."""

    layout: Layout
    name: str
    state: str

    def points(self, field: Field) -> Points:
        """Of its readings, on the field's clock and axes."""
        found = self.layout.measured(self.name, np.inf)
        points = beside(field, found.points, found.stamps.calendar, self.layout, self.name)
        known = np.isfinite(found.values) & np.isfinite(points.times)
        if not known.any():
            raise InputError(f"{self.layout.label}: {self.name} has no values with a time. Check the file.")
        return points.take(known)


class Steps(NamedTuple):
    """The times `origin + k dt`."""

    origin: float
    dt: float

    def nearest(self, times: Floats) -> Ints:
        return np.round((times - self.origin) / self.dt).astype(int)

    def holds(self, times: Floats) -> Bools:
        return np.abs(self.times(self.nearest(times)) - times) < _SLACK * self.dt

    def times(self, numbers: Ints) -> Floats:
        return self.origin + self.dt * numbers


@dataclass(frozen=True, eq=False)
class SteppedRun(GriddedRun):
    """Its frames are at the steps with these `numbers`. Inputs are linear between the `grid`'s own frames.

    A state has the grid's frames that fall on a step, and where those are empty, its `readings`.
    """

    grid: GriddedRun
    steps: Steps
    numbers: Ints
    readings: Mapping[str, list[Gridding]]
    water: Mapping[str, Bools]
    constants: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        grid: GriddedRun,
        found: Sequence[Column],
        steps: Steps,
        states: Sequence[str],
        water: Mapping[str, Bools],
    ) -> SteppedRun:
        """At the steps that have a frame or a reading. `water` has the wet sites of each state that is measured."""
        readings = {
            state: [_gridding(grid, column, steps, water[state]) for column in found if column.state == state]
            for state in states
        }
        times = [each.readings.points.times for own in readings.values() for each in own]
        numbers = np.unique(steps.nearest(np.concatenate([grid.stamps[steps.holds(grid.stamps)], *times])))
        return cls(grid.data, grid.label, grid.wanted, grid.reading, grid, steps, numbers, readings, water)

    @property
    def layout(self) -> Any:
        return self.grid.layout

    @property
    def stamps(self) -> Floats:
        return self.steps.times(self.numbers)

    @property
    def most_frames(self) -> int:
        return len(self.numbers)

    def field(self, name: str) -> Field:
        own = self.grid.field(name)
        if name in self.readings:
            return replace(own, times=self.stamps, read=partial(self._states, own))
        if find(name, self.constants):
            return replace(own, times=None)
        return own if own.times is None else on_times(own, self.stamps)

    def _states(self, own: Field, start: int, stop: int) -> Floats:
        numbers, times = self.numbers[start:stop], self.grid.stamps
        block = np.full((stop - start, len(own.sites)), np.nan)
        for gridding in self.readings[own.name]:
            np.copyto(block, gridding.frames(self.steps.times(numbers)), where=np.isnan(block))
        nearest = self.steps.nearest(times)
        wanted = np.flatnonzero(self.steps.holds(times) & np.isin(nearest, numbers))
        for frames in np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1) if len(wanted) else ():
            rows, values = np.searchsorted(numbers, nearest[frames]), own.read(frames[0], frames[-1] + 1)
            block[rows] = np.where(np.isnan(values), block[rows], values)
        return block


def stepped_record(
    parts: Sequence[GriddedRun], tables: Sequence[Any], states: Sequence[str], dt: float | None
) -> Iterator[SteppedRun]:
    """With a frame for every step, also for those between the readings."""
    _require_one_run(parts, tables)
    for grid in parts:
        found = columns_of(grid, tables, states)
        fields = [grid.field(column.state) for column in found]
        seen = [np.isfinite(at_frames(own, sample_frames(own))).any(axis=0) for own in fields]
        water = {own.name: water_of(grid.fields, own, cells) for own, cells in zip(fields, seen, strict=True)}
        steps = _usual_steps(grid, found, dt) if found else Steps(float(grid.stamps[0]), dt or np.nan)
        if any(cells.any() for cells in seen):
            steps = steps._replace(origin=float(grid.stamps[0]))
        run = SteppedRun.of(grid, found, steps, states, water)
        _check_spacing(run, bool(found))
        yield replace(run, numbers=without_outages(run.numbers))


def stepped_start(
    parts: Sequence[GriddedRun], tables: Sequence[Any], layers: tuple[Layer, ...], schema: Schema
) -> SteppedRun:
    """On the model's steps. These follow the grid's last frame, unless it is old and out of phase with the readings."""
    _require_one_run(parts, tables)
    grid = parts[0]
    water = {grid.field_of(own).name: np.isin(np.arange(len(own.sites)), own.cells) for own in layers}
    found = columns_of(grid, tables, list(water))
    steps = _usual_steps(grid, found, schema.dt / grid.stretch(schema.time_units))
    if grid.stamps[-1] > steps.origin or steps.holds(grid.stamps[-1]):
        steps = steps._replace(origin=float(grid.stamps[-1]))
    return replace(SteppedRun.of(grid, found, steps, list(water), water), constants=schema.constants)


def _require_one_run(parts: Sequence[GriddedRun], tables: Sequence[Any]) -> None:
    if tables and len(parts) > 1:
        raise InputError(f"{parts[1].label}: stations go with one run, and this is a second. Select one.")


def _check_spacing(run: SteppedRun, stations: bool) -> None:
    dt, between = f"{run.steps.dt:g}{' s' * bool(run.calendar)}", ~run.steps.holds(run.grid.stamps)
    if between.any() and not stations:
        raise InputError(f"{run.label}: its frames are not whole steps of {dt} apart. Check --dt.")
    if between.any() and len(between) > 1:
        log.warning(
            f"{run.label}: {between.sum():,} frames lie between the steps of {dt}, and give only inputs."
        )
    if len(run.numbers) < 2:
        raise InputError(f"{run.label}: all its values are within one step of {dt}. Give a longer record.")
    if (spacing := np.median(np.diff(run.numbers))) > SLOWEST_RUN:
        raise InputError(
            f"{run.label}: its values are {spacing:,.0f} steps of {dt} apart, and the limit is {SLOWEST_RUN}. "
            "Check --dt, or let the solver take several steps at once."
        )


def columns_of(grid: GriddedRun, tables: Sequence[Any], states: Sequence[str]) -> list[Column]:
    """Paired by name or by standard name, as a correction's are."""
    found = []
    for table in tables:
        layout = layout_of(table, grid.reading, "the observations", states, grid.field(states[0]).sites)
        _require_one_series(layout, states)
        pairs = {state: name for state in states if (name := find(state, layout.variables))}
        with suppress(InputError):  # its remedy is an option of `correct`
            pairs = pair_up(grid.fields, layout, {}) | pairs
        if not pairs.keys() & set(states):
            raise InputError(
                f"{layout.label}: has no readings of {listed(states)}. It has {listed(layout.variables)}: "
                "rename the right one, or if those are stations, give their positions with --stations."
            )
        found += [Column(layout, name, state) for state, name in pairs.items() if state in states]
    for column in found:
        refuse_turned(grid.layout, column.state, column.layout, column.name)
    if found:
        check_options(grid.reading, [grid.layout, *(column.layout for column in found)])
    return found


def _require_one_series(layout: Layout, states: Sequence[str]) -> None:
    if not layout.timed:
        raise InputError(f"{layout.label}: has no times. Name their column with --time.")
    run = run_name(layout.names, None, layout.label)
    if run and isinstance(layout, TableLayout) and not layout.nameless and layout.table[run].nunique() > 1:
        raise InputError(
            f"{layout.label}: has several values of {run}, and stations go with one run. Select one."
        )
    if layout.nameless and len(states) > 1:
        raise InputError(
            f"{layout.label}: has a column for each station, so it does not say which of {listed(states)} it "
            "holds. Give a row for each time and station."
        )


def _usual_steps(grid: GriddedRun, found: Sequence[Column], dt: float | None) -> Steps:
    """Steps of `dt`, or else of the stations' own spacing, in the phase that most readings have."""
    points, label = [column.points(grid.field(column.state)) for column in found], found[0].layout.label
    series = [
        np.unique(times)
        for each in points
        for times in np.split(
            each.times[np.argsort(each.place, kind="stable")], np.cumsum(np.bincount(each.place))[:-1]
        )
    ]
    times = np.concatenate(series)
    if dt is None:
        runs = [Run(own, own[:, None], own[:, None]) for own in series if len(own) > 1]
        if not (runs and (sampling := sampling_of(runs)).regular):
            raise InputError(f"{label}: its times are not evenly spaced. Give the solver's step with --dt.")
        dt = _roundest(sampling.dt, sampling.jitter * sampling.dt / np.ptp(times))
    phases = np.exp(2j * np.pi * (times - times[0]) / dt)
    return Steps(float(times[np.argmax((phases * phases.mean().conj()).real.round(9))]), dt)


def _roundest(value: float, share: float) -> float:
    """With the fewest digits that change it by no more than that `share`."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(each for each in rounded if abs(each - value) <= share * value)


def _gridding(grid: GriddedRun, column: Column, steps: Steps, water: Bools) -> Gridding:
    field = grid.field(column.state)
    readings = _instants(column, field, steps)
    cells = cells_of(readings.points.places, field.sites, water)
    _mention_strays(column, readings.points.places, cells, grid.label)
    kept = readings.take(cells[readings.points.place] >= 0)
    return Gridding(at_steps(kept, *steps), cells[cells >= 0], field.sites)


def _instants(column: Column, field: Field, steps: Steps) -> Observations:
    """As a correction would read them beside an empty simulation that has those steps."""
    what, times = f"{column.layout.label}: {column.name}", column.points(field).times
    numbers = np.unique(steps.nearest(times)[:, None] + [-1, 0, 1, 2])
    empty = replace(
        field,
        times=steps.times(numbers),
        read=lambda start, stop: np.full((stop - start, len(field.sites)), np.nan),
    )
    readings = read_observations(column.layout, column.name, empty).observations
    if readings.spans:
        raise InputError(
            f"{what} is taken to cover spans of several steps, as a date covers its day, and a state is an instant."
            f" If they are instants, pass --statistic obs:{column.name}=point."
        )
    return readings.take(np.isfinite(readings.values) & np.isfinite(readings.points.times))


def _mention_strays(column: Column, places: Sites, cells: Ints, grid: str) -> None:
    names = np.array(places.names or [f"({listed(f'{x:g}' for x in at)})" for at in places.positions])
    what = f"{column.layout.label}: {column.name}"
    if (cells < 0).all():
        raise InputError(
            f"{what} has no station in the water of {grid}. Check the positions and their units, and the mask."
        )
    for code, where in ((OFF_GRID, "off the grid"), (ON_LAND, "on land")):
        if strays := list(dict.fromkeys(names[cells == code])):
            log.warning(f"{what} is left out at stations {where}: {listed(strays, 10)}.")
    log.info(f"{what} at {(cells >= 0).sum():,} stations, in {len(set(cells[cells >= 0])):,} cells.")
