"""Running a stepper: in NumPy for short jobs, compiled by JAX for long ones."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.stepper import Drive, Leaper, Stepper
from dynamend.numerics.device import on_device

_BLOCK_VALUES = 2_000_000
_SECONDS_PER_OPERATION, _SECONDS_PER_FLOP = 1.5e-6, 1e-10  # that compiling saves
_SECONDS_TO_COMPILE = 1.0


class Course(NamedTuple):
    """The start and every step after it: times (batch, 1 + step) and inputs (batch, 1 + step, input)."""

    times: Floats
    inputs: Floats


def rollout(
    stepper: Stepper, hidden: Floats, course: Course, drift: Floats | None = None
) -> Iterator[Floats]:
    """Yield the states after each step, in blocks shaped (step, batch, state). They may diverge.

    `hidden` may stack several copies of the course's batch. `drift`, of the same shape, is added to it for
    each unit of time.
    """
    copies, steps = len(hidden) // len(course.times), course.times.shape[1] - 1
    blocks = -(-steps * (hidden.size + copies * course.inputs[:, 0].size) // _BLOCK_VALUES)
    size = max(1, -(-steps // max(blocks, 1)))
    drift = np.zeros_like(hidden) if drift is None else drift
    advance = _compiled(stepper) if _worth_compiling(stepper, len(hidden), steps) else partial(_loop, stepper)
    origin = np.tile(course.times[:, 0], copies)
    for first in range(0, steps, size):
        # The last block is padded to the one compiled shape.
        rows = np.minimum(np.arange(first, first + size + 1), steps)
        times = np.tile(course.times[:, rows].T, copies)[..., None]
        inputs = np.tile(course.inputs[:, rows].swapaxes(0, 1), (1, copies, 1))
        if isinstance(stepper, Leaper):
            states, hidden, elapsed = stepper.reach(hidden, inputs[0], times[1:, :, 0] - origin, drift)
            origin = origin + elapsed
        else:
            drives = Drive(inputs[:-1], inputs[1:], times[:-1], np.diff(times, axis=0))
            hidden, states = advance(hidden, drift, drives)
        yield states[: steps - first]


def _worth_compiling(stepper: Stepper, batch: int, steps: int) -> bool:
    operations, flops = stepper.effort
    each = operations * _SECONDS_PER_OPERATION + batch * flops * _SECONDS_PER_FLOP
    return operations > 0 and steps * each > _SECONDS_TO_COMPILE * (1 + min(operations, 400) / 200)


def _one_step(stepper: Stepper, drift: Any, hidden: Any, drive: Drive) -> tuple[Any, Any]:
    hidden = stepper.step(hidden, drive) + drift * drive.dt
    return hidden, stepper.observe(hidden, drive.after)


def _loop(stepper: Stepper, hidden: Floats, drift: Floats, drives: Drive) -> tuple[Floats, Floats]:
    path = []
    with np.errstate(all="ignore"):
        for drive in zip(*drives, strict=True):
            hidden, states = _one_step(stepper, drift, hidden, Drive(*drive))
            path.append(states)
    return hidden, np.stack(path)


@lru_cache(maxsize=4)
def _compiled(stepper: Stepper) -> Callable[[Floats, Floats, Drive], tuple[Floats, Floats]]:
    import jax

    @jax.jit
    def scan(hidden: Any, drift: Any, drives: Drive) -> Any:
        return jax.lax.scan(partial(_one_step, stepper, drift), hidden, drives)

    def advance(hidden: Floats, drift: Floats, drives: Drive) -> tuple[Floats, Floats]:
        with on_device(double=True):
            return jax.device_get(scan(hidden, drift, drives))

    return advance
