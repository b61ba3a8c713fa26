"""What every method yields: a map from hidden state to hidden state, made of a few array operations."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.errors import InputError

HISTORY_ROWS = 50


class Drive(NamedTuple):
    """What acts on one step: the inputs at its two ends (batch, input), its start and length (batch, 1)."""

    before: Any
    after: Any
    time: Any
    dt: Any


class History(NamedTuple):
    """Rows one step apart, up to a forecast's start: times (batch, row), the rest (batch, row, column).

    Any state may be NaN, but the last row has at least one. There may be a single row.
    """

    times: Floats
    states: Floats
    inputs: Floats

    def last(self, rows: int) -> History:
        return History(*(part[:, -rows:] for part in self))

    def drive(self, row: int) -> Drive:
        """The step from `row` to the next."""
        time = self.times[:, row : row + 1]
        return Drive(self.inputs[:, row], self.inputs[:, row + 1], time, self.times[:, row + 1, None] - time)


class Stepper:
    """Subclass this as a `storable`.

    `step` and `observe` take (batch, width) arrays of NumPy or JAX and call only the array's own namespace,
    `hidden.__array_namespace__()`, so that one definition is run, compiled and exported.

    `noise` (state,) is the standard deviation of a measurement and `process_noise` (hidden,) that of one step's
    error. Ensemble members start from histories shaken by the first and drift by the second. Both may be
    rough or zero: intervals are calibrated on held-out data afterwards.
    """

    noise: Floats
    process_noise: Floats
    any_step: ClassVar[bool] = False  # whether `drive.dt` is obeyed; else each step is the schema's `dt`
    leaps: ClassVar[bool] = False  # whether it has `leap_to`, which needs constant inputs

    def init(self, history: History) -> Floats:
        """The hidden state (batch, hidden) at the history's last row. NumPy only."""
        raise NotImplementedError

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        """`init`, with its guess at each state that the history does not show moved by `offset` (state,)."""
        return self.init(history)

    @property
    def starter(self) -> Stepper:
        """The stepper whose `init` this one uses."""
        return self

    @property
    def leader(self) -> Stepper:
        """The one model that stands for this in long runs."""
        return self

    def step(self, hidden: Any, drive: Drive) -> Any:
        raise NotImplementedError

    def observe(self, hidden: Any, inputs: Any) -> Any:
        """The states (batch, state), given the inputs at the same instant."""
        return hidden

    def advance(self, drift: Any, hidden: Any, drive: Drive) -> tuple[Any, Any]:
        """The hidden state and the states after a step. Any `drift` is added for each unit of time."""
        hidden = self.step(hidden, drive)
        hidden = hidden if drift is None else hidden + drift * drive.dt
        return hidden, self.observe(hidden, drive.after)

    def leap_to(
        self, hidden: Floats, inputs: Floats, elapsed: Floats, drift: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The states (time, batch, state) after `elapsed` (time, batch), without the steps between.

        Also a later hidden state to go on from, and the time (batch,) that has elapsed until it.
        """
        raise NotImplementedError

    @property
    def runner(self) -> Stepper:
        """The stepper that a long rollout runs, on `reduced` inputs. Its states are then `expanded`."""
        return self

    def reduced(self, inputs: Any) -> Any:
        return inputs

    def expanded(self, states: Any) -> Any:
        return states

    def step_limit(self, dt: float) -> float:
        """The longest step to take at once, if the schema's is `dt`."""
        return dt

    def with_prior(self, prior: Callable[..., Any] | None) -> Stepper:
        """The stepper with the user's equation, which no model file holds, put back."""
        if prior is not None:
            raise InputError("this model was learned without a prior. Leave the prior out.")
        return self

    def with_solver(self, function: Callable[..., Any] | None) -> Stepper:
        """The stepper with the user's solver put back, in its field `solver` and in the steppers that it holds."""

        def restored(name: str, value: Any) -> Any:
            if isinstance(value, tuple) and value and isinstance(value[0], Stepper):
                return tuple(each.with_solver(function) for each in value)
            if isinstance(value, Stepper):
                return value.with_solver(function)
            return value.restored(function) if name == "solver" and value is not None else value

        assert is_dataclass(self)
        return replace(
            self, **{f.name: restored(f.name, getattr(self, f.name)) for f in fields(self) if f.init}
        )

    @property
    def history_rows(self) -> int:
        """`init` is given at most this many."""
        return HISTORY_ROWS

    @property
    def history_needed(self) -> int:
        """The rows without which `init` has to guess."""
        return 1

    @property
    def arithmetic(self) -> tuple[float, float]:
        """Roughly, a step's array operations and flops a row; no operations if it cannot be compiled."""
        return 30, 500


class Reduced(Stepper):
    """Another stepper, `inner`, that runs on a few numbers which stand for the states and the inputs."""

    inner: Stepper

    @property
    def runner(self) -> Stepper:
        return self.inner

    @property
    def history_needed(self) -> int:
        return self.inner.history_needed

    def step(self, hidden: Any, drive: Drive) -> Any:
        before, after = map(self.reduced, drive[:2])
        return self.inner.step(hidden, drive._replace(before=before, after=after))

    def observe(self, hidden: Any, inputs: Any) -> Any:
        return self.expanded(self.inner.observe(hidden, self.reduced(inputs)))


def by_columns(values: Any) -> Any:
    """In column order, so that NumPy's inner loops run along the batch and not along a few states."""
    return np.asfortranarray(values) if isinstance(values, np.ndarray) else values


def repeat(body: Callable[[Any, Any], Any], count: int, value: Any) -> Any:
    """`value = body(index, value)`, `count` times; as a compiled loop while JAX traces it."""
    if count > 1 and not isinstance(value, np.ndarray) and type(value).__module__.startswith("jax"):
        from jax import lax

        return lax.fori_loop(0, count, body, value)
    for index in range(count):
        value = body(index, value)
    return value
