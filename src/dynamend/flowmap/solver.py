"""The user's own step, as a black box. A model file holds only its values at a few states, to know it again."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.frame_layout import FrameLayout
from dynamend.core.trajectories import Run, Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.solver_calls import FORMS, Calls, calling
from dynamend.flowmap.stepper import Drive
from dynamend.numerics.device import on_device
from dynamend.numerics.gaps import bridged
from dynamend.store.schema import UNSTORED, storable

_PROBES, _PROBE_VALUES, _NEIGHBOURS = (2, 13), 20_000, 10
_BATCH_VALUES = 1 << 15  # more would spill a solver's work arrays out of the cache
_DIVERGED = 100  # times the record's reach
_STAGE_SECONDS = 5.0
_SAME = 1e-8  # of the states' spread

type Batched = Callable[[Floats, Floats, Floats], Floats]


@dataclass
class Usage:
    """`calls` of the function, and the `states` that they stepped."""

    calls: int = 0
    states: int = 0


@storable("solver")
class Solver:
    """Called on (batch, state) rows and a `Drive`, of which the function may get the first inputs and the time.

    `probes` are states, inputs and times from the record, and `answers` their next states. No recorded state is
    further than `reach` times `spread` from `mean`.
    """

    name: str
    layouts: tuple[FrameLayout, FrameLayout]
    dt: float
    periods: Floats
    mean: Floats
    spread: Floats
    reach: float
    probes: tuple[Floats, Floats, Floats]
    answers: Floats
    function: Callable[..., Any] | None = field(default=None, metadata=UNSTORED)
    usage: Usage = field(default_factory=Usage, metadata=UNSTORED)

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        data: Trajectories,
        layouts: tuple[FrameLayout, FrameLayout] | None = None,
    ) -> Solver:
        """`layouts` shape the states and the inputs of a gridded record."""
        name, schema = getattr(function, "__name__", type(function).__name__), data.schema
        if not schema.regular:
            raise InputError(
                f"the solver {name} takes steps of one length, and the record's times are uneven. Give times that"
                " are whole steps apart, or give the equation with --prior."
            )
        layouts = layouts or (FrameLayout.plain(len(schema.states)), FrameLayout.plain(len(schema.inputs)))
        ends = np.array([f.reduce(run.states) for run in data.runs for f in (np.fmin, np.fmax)])
        reach = float(np.nanmax(np.abs(schema.difference(ends, data.mean)) / data.spread))
        scales = schema.periods, data.mean, data.spread, reach
        solver = cls(name, layouts, schema.dt, *scales, _probes(data), np.empty(0), function)
        if layouts[0].has_land or layouts[1].has_land:
            solver = solver._with_suitable_land()
        solver = replace(solver, answers=solver._required(solver._probed(), solver.probes[2]))
        if not solver._agrees(solver._probed(1)):
            raise InputError(
                f"the solver {name} gives different values for the same state. It must keep nothing between"
                " calls, and draw no random numbers."
            )
        return solver

    def restored(self, function: Callable[..., Any] | None) -> Solver:
        """With its function back, once that is checked. A `Solver` has been checked already."""
        if isinstance(function, Solver):
            return function
        solver = replace(self, function=function, usage=Usage())
        if function is not None and not solver._agrees(solver._probed()):
            raise InputError(
                f"this solver gives other values than {self.name}, which the model was learned with. Pass that"
                " one, or learn again."
            )
        return solver

    def __call__(self, states: Floats, drive: Drive) -> Floats:
        """NaN for a row that has diverged, or that the function cannot step outside the record's range."""
        solved, rows = np.full(states.shape, np.nan), np.flatnonzero(self._within(states, _DIVERGED))
        times = np.broadcast_to(drive.time, (len(states), 1))[:, 0]
        inputs = np.broadcast_to(drive.before, (len(states), self.probes[1].shape[1]))
        size = max(_BATCH_VALUES // states.shape[1], 1)
        for part in (rows[first : first + size] for first in range(0, len(rows), size)):
            solved[part] = self._stepped(states[part], inputs[part], times[part])
        return np.where(np.isfinite(solved), self._on_same_turn(solved, states), np.nan)

    def recorded(self, states: Floats, drive: Drive) -> Floats:
        """As a call, for states that were measured, at which the function must be finite."""
        return self._required(self(states, drive), drive.time[:, 0])

    @cached_property
    def traced(self) -> Callable[[Any, Drive], Any] | None:
        """As a call, on JAX arrays; None unless JAX finds the same values and finite derivatives."""
        import jax

        calls, (states, inputs, times) = self._calls, self.probes
        drive = Drive(inputs, inputs, times[:, None], np.full((len(times), 1), self.dt))

        def step(rows: Any, drive: Drive) -> Any:
            return self._on_same_turn(calls.traced(rows, drive), rows)

        def checks(rows: Any) -> Any:
            values, pull = jax.vjp(lambda rows: step(rows, drive), rows)
            return values, pull(jax.numpy.ones_like(values))[0]

        try:
            with on_device(double=True):
                values, slopes = jax.device_get(jax.jit(checks)(states))
        except Exception:  # whatever it raises, the function was not written for JAX
            return None
        return step if self._agrees(values) and np.isfinite(slopes).all() else None

    @cached_property
    def seconds(self) -> float:
        """The time that one state of a batch takes."""
        count = int(np.clip(_BATCH_VALUES // len(self.mean), 1, 256)) if self._batched else 1
        arguments = [part[np.arange(count) % len(part)] for part in self.probes]
        times: list[float] = []
        while len(times) < 2 or (len(times) < 5 and sum(times) < 0.1):  # the first may compile
            start = perf_counter()
            self._stepped(*arguments)
            times.append(perf_counter() - start)
        return min(times) / count

    @property
    def nominal_seconds(self) -> float:
        """To the nearest power of ten, so that a repeated fit has the same budgets."""
        return float(10.0 ** round(np.log10(max(self.seconds, 1e-6))))

    def affordable(self, share: float = 1) -> float:
        """How many states one stage of a fit may step."""
        return share * _STAGE_SECONDS / self.nominal_seconds

    @cached_property
    def _calls(self) -> Calls:
        if self.function is None:
            raise InputError(
                f"this model was learned with the solver {self.name}, and holds no code. Pass it again:"
                f" --solver FILE.py:{self.name}, or solver= in Python."
            )
        return Calls(self.function, self.name, *self.layouts, self.dt)

    @calling()
    def _stepped(self, states: Floats, inputs: Floats, times: Floats) -> Floats:
        if len(states) > 1 and self._batched:
            try:
                return self._counted(self._batched, states, inputs, times)
            except Exception:  # one row may be to blame
                pass
        return self._singly(self._calls.one, states, inputs, times)

    def _counted(self, way: Callable[..., Floats], states: Floats, *rest: Any) -> Floats:
        self.usage.calls += 1
        self.usage.states += states.size // len(self.mean)
        return way(states, *rest)

    @calling()
    def _probed(self, count: int | None = None) -> Floats:
        states, inputs, times = (part[:count] for part in self.probes)
        return self._singly(self._calls.watched, states, inputs, times)

    def _singly(self, way: Callable[..., Floats], states: Floats, inputs: Floats, times: Floats) -> Floats:
        solved = np.full(states.shape, np.nan)
        for row, arguments in enumerate(zip(states, inputs, times.tolist(), strict=True)):
            try:
                solved[row] = self._counted(way, *arguments)
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                if self._within(states[row], 1):
                    raise InputError(
                        f"the solver {self.name} failed at time {times[row]:g} ({type(error).__name__}:"
                        f" {error}). {FORMS}"
                    ) from error
        return solved

    @cached_property
    @calling()
    def _batched(self) -> Batched | None:
        """A way to step a batch that gives the same values as row by row.

        The last row lies outside the record, to expose a step that looks at the largest value of its argument.
        """
        arguments = [np.concatenate([part, part[:1]]) for part in self.probes]
        offset = arguments[0][-1] - self.mean
        arguments[0][-1] += offset * min(2 * self.reach / (np.abs(offset / self.spread).max() + 1e-300), 10)
        calls, first = self._calls, (part[0] for part in self.probes)
        in_jax = "jax" in sys.modules and calls.returns_jax(*first)
        for way in [calls.compiled] * in_jax + [calls.rows_first, calls.rows_last]:
            try:
                if self._agrees(self._counted(way, *arguments)[:-1]):
                    return way
            except Exception, SystemExit:  # the function was not written for such batches
                continue
        return None

    def _agrees(self, values: Floats) -> bool:
        """With the first answers, up to the round-off of the precision that they were found in."""
        answers = self.answers[: len(values)]
        single = np.array_equal(self.answers, self.answers.astype(np.float32))
        slack = 1e-5 * (np.abs(answers) + self.spread) if single else 1e-12 * np.abs(answers)
        return bool(
            (np.abs(self._on_same_turn(values, answers) - answers) <= slack + _SAME * self.spread).all()
        )

    def _required(self, solved: Floats, times: Floats) -> Floats:
        if (failed := ~np.isfinite(solved).all(axis=1)).any():
            raise InputError(
                f"the solver {self.name} returns NaN or infinity for the recorded state at time"
                f" {times[failed.argmax()]:g}. Mend it there, or leave that part of the record out."
            )
        return solved

    def _with_suitable_land(self) -> Solver:
        """NaN, as in the file, unless that spoils wet cells. Then 0."""
        try:
            if np.isfinite(self._probed(1)).all():
                return self
        except InputError:  # any other cause shows again
            pass
        return replace(self, layouts=(replace(self.layouts[0], land=0.0), replace(self.layouts[1], land=0.0)))

    def _within(self, states: Floats, reaches: float) -> Bools:
        with np.errstate(invalid="ignore", over="ignore"):
            distance = np.abs(self._on_same_turn(states, self.mean) - self.mean) / self.spread
            limit = np.where(self.periods > 0, np.inf, reaches * max(self.reach, 1) * (1 + 1e-9))
        return np.asarray((distance < limit).all(axis=-1))

    def _on_same_turn(self, solved: Any, states: Any) -> Any:
        """A solver may wrap its angles, and the model's are unwrapped."""
        if not self.periods.any():
            return solved
        turns = (solved - states) / np.where(self.periods > 0, self.periods, np.inf)
        return solved - self.periods * turns.__array_namespace__().round(turns)


def _probes(data: Trajectories) -> tuple[Floats, Floats, Floats]:
    """The most complete row of each of a few stretches, its gaps bridged in time."""
    count = int(np.clip(_PROBE_VALUES // len(data.mean), *_PROBES))
    runs = [data.runs[number] for number in np.linspace(0, len(data.runs) - 1, count).round().astype(int)]
    found = [_filled_row(run, k * (len(run) - 1) // count, data.mean) for k, run in enumerate(runs)]
    states, inputs, times = map(np.array, zip(*found, strict=True))
    return states, inputs, times


def _filled_row(run: Run, first: int, mean: Floats) -> tuple[Floats, Floats, float]:
    row = first + int(np.isnan(run[first : first + _NEIGHBOURS].states).sum(axis=1).argmin())
    start = max(row - _NEIGHBOURS, 0)
    near = run[start : row + _NEIGHBOURS]
    states = (
        near.states if np.isfinite(near.states[row - start]).all() else bridged(near.states, near.times, mean)
    )
    return states[row - start], run.inputs[row], run.times[row]
