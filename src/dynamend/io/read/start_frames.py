"""The frames that a gridded forecast starts from, and those that it is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.frames import spans
from dynamend.core.gridded import Layer
from dynamend.core.trajectories import Run, Schema
from dynamend.core.windows import MOST_VALUES
from dynamend.errors import InputError
from dynamend.io.names import find, label_of, listed
from dynamend.io.read.beside_grid import grids_and_tables
from dynamend.io.read.files import open_data
from dynamend.io.read.gridded_runs import with_filled_inputs
from dynamend.io.read.gridded_source import GriddedRun, run_dimension, runs_of, with_clock, with_time_axis
from dynamend.io.read.station_runs import SteppedRun, stepped_start
from dynamend.io.reading import Reading
from dynamend.progress import log


class Start(NamedTuple):
    """`data` has every frame of the answer, and `parts` are its runs. Each of `runs` begins at its history."""

    data: Any
    run_dim: str | None
    parts: Sequence[GriddedRun]
    runs: list[Run]
    timed: bool


@dataclass(frozen=True)
class StartReader:
    """For a model that looks at a `history` of so many frames, or at all."""

    schema: Schema
    layers: tuple[Layer, ...]
    input_layers: tuple[Layer, ...]
    history: int | None
    reading: Reading

    def read(self, source: Any, steps: int | None) -> Start:
        """From a gridded file, or from a list of one and of tables of stations."""
        states = [layer.name for layer in self.layers]
        sources = source if isinstance(source, list | tuple) else [source]
        grids, tables = grids_and_tables(
            [open_data(each, self.reading) for each in sources], states, self.reading
        )
        if len(grids) != 1:
            raise InputError(
                f"a forecast starts from one gridded file, not {len(grids)}. Join them along time."
            )
        given, label = with_time_axis(grids[0], self.reading), label_of(grids[0], "the start")
        data = with_clock(given, self.schema.dt, self._run_name(given), self.reading)
        timed, parts = data is given, self._parts(data)
        self._check(parts[0], steps, label)
        if tables:
            parts = [stepped_start(parts, tables, self.layers, self.schema)]
        lasts = [self._last_state(part) for part in parts]
        ahead = [len(part.stamps) - 1 - last + (steps or 0) for part, last in zip(parts, lasts, strict=True)]
        if not any(ahead):
            raise InputError(
                f"{label}: no run ends in empty frames, so there is nothing to forecast. Add such frames, or "
                "pass --steps."
            )
        data, parts = self._on_answer_frames(data, parts, self._skipped(parts, lasts, steps or 0), steps or 0)
        runs = [self._run(part, len(part.stamps) - count) for part, count in zip(parts, ahead, strict=True)]
        return Start(data, run_dimension(data, self._run_name(data), label), parts, runs, timed)

    def _run_name(self, data: Any) -> str | None:
        name = self.schema.run_name
        return name and find(name, map(str, getattr(data, "coords", ())))

    def _parts(self, data: Any) -> Sequence[GriddedRun]:
        names = [layer.name for layer in self.layers + self.input_layers]
        return list(runs_of(data, self._run_name(data), names, self.reading))

    def _check(self, first: GriddedRun, steps: int | None, label: str) -> None:
        if (first.calendar is None) != (self.schema.epoch is None):
            own, learned = ("dates", "plain numbers") if first.calendar else ("plain numbers", "dates")
            raise InputError(
                f"{label}: its times are {own}, but the model learned from {learned}. Use the same kind."
            )
        if steps is not None and steps < 1:
            raise _too_long(label)
        varying = [layer.name for layer in self.input_layers if layer.name not in self.schema.constants]
        if steps and varying:
            raise InputError(
                f"{label}: --steps cannot know the future of {listed(varying)}. Add frames that have inputs "
                "and no states instead."
            )

    def _last_state(self, part: GriddedRun) -> int:
        """The last frame that has one, sought from the end."""
        for start, stop in reversed(list(spans(len(part.stamps), len(self.schema.states)))):
            if len(known := np.flatnonzero(np.isfinite(part.rows(self.layers, start, stop)).any(axis=1))):
                return start + int(known[-1])
        raise InputError(
            f"{part.label}: no frame has a state to start from. Fill in the first frames' states."
        )

    def _first(self, stop: int) -> int:
        """Of the history that ends before the frame `stop`."""
        return max(stop - (self.history or stop), 0)

    def _skipped(self, parts: Sequence[GriddedRun], lasts: list[int], steps: int) -> int:
        """How many frames the answer leaves out: none if it can hold them all, and else those before the history."""
        count, most = len(parts[0].stamps), MOST_VALUES // (len(parts) * len(self.schema.states))
        if count + steps <= most:
            return 0
        if count + steps - (first := self._first(min(lasts) + 1)) > most:
            raise _too_long(parts[0].label)
        log.info(
            f"{parts[0].label}: the forecast holds only the last {count - first:,} of its {count:,} frames."
        )
        return first

    def _on_answer_frames(
        self, data: Any, parts: Sequence[GriddedRun], skipped: int, steps: int
    ) -> tuple[Any, Sequence[GriddedRun]]:
        first = parts[0]
        if isinstance(first, SteppedRun):
            numbers = np.r_[first.numbers[skipped:], first.numbers[-1] + 1 + np.arange(steps)]
            first = replace(first, numbers=numbers)
            data = _on_steps(first)
            return data, [replace(first, data=data)]
        if skipped:
            kept = np.any([part.layout.clock.frames >= skipped for part in parts], axis=0)
            data = data.isel({first.layout.time_dim: np.flatnonzero(kept)})
        if steps:
            data = _appended(data, first, self.schema, steps)
        return data, self._parts(data) if skipped or steps else parts

    def _run(self, part: GriddedRun, stop: int) -> Run:
        """Only the frames before `stop` have states, so the others' are left out."""
        first, times = self._first(stop), part.times(self.schema.epoch, self.schema.time_units)
        states, inputs = part.rows(self.layers, first, stop), part.rows(self.input_layers, first, len(times))
        run = with_filled_inputs(Run(times[first:], states, inputs))
        early = min(int(np.isfinite(run.inputs).all(axis=1).argmax()), len(states) - 1)
        if np.isnan((run := run[early:]).inputs).any():
            frame, cell = np.argwhere(np.isnan(run.inputs))[0]
            raise InputError(
                f"{part.label}: input {self.schema.inputs[cell]!r} has a gap in frame {first + early + frame + 1}."
                " Fill it in."
            )
        return run


def _too_long(label: str) -> InputError:
    return InputError(
        f"{label}: a forecast may hold from one step to {MOST_VALUES:,} values. Forecast in stages."
    )


def _on_steps(run: SteppedRun) -> Any:
    """The grid's dataset with the run's frames. Those that it lacks are empty."""
    layout, own = run.layout, run.grid.stamps
    dim, held = layout.time_dim, run.steps.holds(own)
    sources = dict(zip(run.steps.nearest(own[held]).tolist(), layout.clock.sources[held], strict=True))
    numbered = _without_times(run.grid.data, layout).assign_coords({dim: np.arange(run.grid.data.sizes[dim])})
    frames = numbered.reindex({dim: [sources.get(number, -1) for number in run.numbers.tolist()]})
    stamps = _after(run.grid.data[layout.time].values[layout.clock.sources[0]], run.stamps - own[0])
    return _with_times(frames.drop_vars(dim), run.grid.data, layout, stamps)


def _appended(data: Any, first: GriddedRun, schema: Schema, steps: int) -> Any:
    """`steps` more frames, empty but for the constant inputs."""
    layout = first.layout
    stamps, dim, rest = data[layout.time].values, layout.time_dim, _without_times(data, layout)
    later = _later(stamps, replace(schema, dt=schema.dt / first.stretch(schema.time_units)), steps)
    kept = [find(name, map(str, data.variables)) for name in schema.constants]
    longer = rest.pad({dim: (0, steps)}, keep_attrs=True)
    for name in (name for name in kept if dim in data[name].dims):
        longer[name] = rest[name].pad({dim: (0, steps)}, mode="edge", keep_attrs=True)
    return _with_times(longer, data, layout, np.concatenate([stamps, later]))


def _without_times(data: Any, layout: Any) -> Any:
    time = data[layout.time]
    return data.drop_vars([layout.time, {**time.encoding, **time.attrs}.get("bounds")], errors="ignore")


def _with_times(frames: Any, like: Any, layout: Any, stamps: np.ndarray) -> Any:
    time = like[layout.time]
    attrs = {key: value for key, value in time.attrs.items() if key != "bounds"}
    encoding = {key: time.encoding[key] for key in ("units", "calendar") if key in time.encoding}
    result = frames.assign_coords({layout.time: (layout.time_dim, stamps, attrs, encoding)})
    result.encoding = like.encoding
    return result


def _later(stamps: np.ndarray, schema: Schema, steps: int) -> np.ndarray:
    """The next times. Months go on as months."""
    import xarray as xr

    last = stamps.max()
    if schema.epoch is not None and schema.jitter and len(stamps) > 2:
        index = xr.IndexVariable("time", np.sort(stamps)).to_index()
        if frequency := xr.infer_freq(index):
            calendar, own = getattr(last, "calendar", "standard"), stamps.dtype.kind == "O"
            return xr.date_range(
                index[-1], periods=steps + 1, freq=frequency, calendar=calendar, use_cftime=own
            ).values[1:]
    return _after(last, schema.dt * np.arange(1, steps + 1))


def _after(stamp: Any, elapsed: Floats) -> np.ndarray:
    """In the coordinate's own type, if that can hold them."""
    dtype = np.asarray(stamp).dtype
    if dtype.kind in "iuf":
        return (stamp + elapsed).astype(dtype if dtype.kind != "f" and not (elapsed % 1).any() else float)
    durations = np.round(elapsed * 1e6).astype("m8[us]")
    return stamp + (durations.astype(object) if dtype.kind == "O" else durations)
