"""Calling the user's step: its arguments, its result's shape, and the ways in which it may take a batch."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.frame_layout import FrameLayout
from dynamend.errors import InputError
from dynamend.flowmap.stepper import Drive
from dynamend.numerics.device import on_device

FORMS = (
    "Write it as step(x), returning the state one step later. It may also take the inputs, and arguments named"
    " t and dt."
)
_NAMED = {"t": "time", "time": "time", "dt": "dt"}


@contextmanager
def calling() -> Iterator[None]:
    """The settings for calls. A step that is written in JAX would otherwise round to float32."""
    with np.errstate(all="ignore"), on_device(double=True) if "jax" in sys.modules else nullcontext():
        yield


@dataclass(frozen=True)
class Calls:
    function: Callable[..., Any]
    name: str
    states: FrameLayout
    inputs: FrameLayout
    dt: float

    def one(self, row: Floats, inputs: Floats, time: float) -> Floats:
        """Whatever the function raises is passed on."""
        result = self._apply(self._arguments(row, inputs, time))
        if len(self.states.parts) == 1 and type(result) in (np.ndarray, list, tuple):
            frame = np.asarray(result)  # the full checks take longer than a small solver does
            if frame.dtype == float and frame.shape == self.states.shapes[0]:
                return frame.take(self.states.places)
        return self.states.rows(self._checked(result))

    def watched(self, row: Floats, inputs: Floats, time: float) -> Floats:
        """As `one`, but the function must leave its argument as it is."""
        arguments = self._arguments(row, inputs, time)
        result = self._apply(arguments)
        given, before = (self._listed(each) for each in (arguments["x"], self.states.frames(row)))
        if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(given, before, strict=True)):
            raise InputError(
                f"the solver {self.name} changes its argument. Make it work on a copy, and return that."
            )
        return self.states.rows(self._checked(result))

    def rows_first(self, rows: Floats, inputs: Floats, times: Floats) -> Floats:
        """A batch along a new first axis, as `np.roll(x, 1, -1)` and `fft2` take it."""
        times = times.reshape(-1, *[1] * self.states.parts[0].ndim).copy()
        result = self._apply(self._arguments(rows, inputs, times))
        return self.states.rows(self._checked(result, (len(rows),)))

    def rows_last(self, rows: Floats, inputs: Floats, times: Floats) -> Floats:
        """A batch along a new last axis, as `x, y, z = state` takes it."""
        arguments = self._arguments(rows, inputs, times.copy())
        result = self._apply(arguments | {role: np.moveaxis(arguments[role], 0, -1) for role in "xu"})
        return self.states.rows(self._checked(np.moveaxis(np.asarray(result), -1, 0), (len(rows),)))

    def compiled(self, rows: Floats, inputs: Floats, times: Floats) -> Floats:
        """A batch by JAX, padded to a power of four so that few sizes are compiled."""
        padded = np.arange(4 ** -(-(len(rows) - 1).bit_length() // 2)) % len(rows)
        drive = Drive(inputs[padded], None, times[padded, None], None)
        return np.asarray(self._program(rows[padded], drive)[: len(rows)])

    @cached_property
    def _program(self) -> Callable[..., Any]:
        from dynamend.numerics.compiling import compiled_products

        return compiled_products(self.traced, double=True)

    def returns_jax(self, row: Floats, inputs: Floats, time: float) -> bool:
        result = self._listed(self._apply(self._arguments(row, inputs, time)))[0]
        return type(result).__module__.startswith("jax")

    def traced(self, rows: Any, drive: Drive) -> Any:
        import jax
        import jax.numpy as jnp

        def one(row: Any, inputs: Any, time: Any) -> Any:
            result = self._apply(self._arguments(row, inputs, time))
            return self.states.rows([jnp.asarray(part, row.dtype) for part in self._listed(result)])

        return jax.vmap(one)(jnp.asarray(rows), jnp.asarray(drive.before), jnp.asarray(drive.time)[:, 0])

    def _arguments(self, rows: Any, inputs: Any, time: Any) -> dict[str, Any]:
        return {"x": self.states.frames(rows), "u": self.inputs.frames(inputs), "time": time, "dt": self.dt}

    def _apply(self, arguments: dict[str, Any]) -> Any:
        return self.function(*(arguments[role] for role in self.roles))

    def _listed(self, frame: Any) -> list[Any]:
        return list(frame) if len(self.states.parts) > 1 and isinstance(frame, list | tuple) else [frame]

    def _checked(self, result: Any, leading: tuple[int, ...] = ()) -> list[Floats]:
        if result is None or any(np.iscomplexobj(part) for part in self._listed(result)):
            what = "nothing" if result is None else "complex numbers"
            raise InputError(f"the solver {self.name} returns {what}. {FORMS}")
        parts = [np.ma.filled(np.ma.asarray(part, float), np.nan) for part in self._listed(result)]
        shapes, wanted = [part.shape for part in parts], [leading + shape for shape in self.states.shapes]
        if shapes == [()] and wanted == [(1,)]:
            return [parts[0][None]]
        if shapes != wanted:
            got, own = (" and ".join(map(str, each)) for each in (shapes, wanted))
            raise InputError(f"the solver {self.name} returns the shape {got} for a state of {own}. {FORMS}")
        return parts

    @cached_property
    def roles(self) -> list[str]:
        """What each argument without a default stands for. Only the time and the step go by name."""
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except ValueError:  # a compiled function need not say
            return ["x"]
        names = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        unnamed = ["x", "u"] if any(part.size for part in self.inputs.parts) else ["x"]
        if len(names) <= 1:
            return ["x"]
        if not 0 < sum(name not in _NAMED for name in names) <= len(unnamed):
            raise InputError(
                f"the solver {self.name} takes ({', '.join(names)}), and the record has"
                f" {'no ' * (len(unnamed) == 1)}inputs. {FORMS}"
            )
        return [_NAMED.get(name) or unnamed.pop(0) for name in names]
