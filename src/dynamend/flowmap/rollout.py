"""Running a stepper: in NumPy for short jobs, compiled by JAX for long ones."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.stepper import Drive, Stepper

_BLOCK_VALUES = 2_000_000
_SECONDS_PER_OPERATION, _SECONDS_PER_FLOP = 2e-6, 5e-10  # of NumPy
_SECONDS_TO_COMPILE = 1.5


class Course(NamedTuple):
    """The start and every step after it: times (batch, 1 + step) and inputs (batch, 1 + step, input)."""

    times: Floats
    inputs: Floats


def rollout(
    stepper: Stepper,
    hidden: Floats,
    course: Course,
    kicks: Callable[[int], Floats] | None = None,
) -> Iterator[Floats]:
    """Yield the states after each step, in blocks shaped (step, batch, state). Divergence is not an error here.

    `hidden` may stack several copies of the course's batch. `kicks(steps)` gives what to add to it after each
    of the next steps.
    """
    copies, steps = len(hidden) // len(course.times), course.times.shape[1] - 1
    blocks = -(-steps * (hidden.size + copies * course.inputs[:, 0].size) // _BLOCK_VALUES)
    size = -(-steps // max(blocks, 1))
    advance = _compiled(stepper) if _worth_compiling(stepper, len(hidden), steps) else partial(_loop, stepper)
    for first in range(0, steps, max(size, 1)):
        # The last block is padded to the one compiled shape.
        rows = np.minimum(np.arange(first, first + size + 1), steps)
        times = np.tile(course.times[:, rows].T, copies)[..., None]
        inputs = np.tile(course.inputs[:, rows].swapaxes(0, 1), (1, copies, 1))
        drives = Drive(inputs[:-1], inputs[1:], times[:-1], np.diff(times, axis=0))
        hidden, states = advance(hidden, drives, kicks(size) if kicks else np.zeros((size, 1, 1)))
        yield states[: steps - first]


def _worth_compiling(stepper: Stepper, batch: int, steps: int) -> bool:
    operations, flops = stepper.effort
    return (
        steps * (operations * _SECONDS_PER_OPERATION + batch * flops * _SECONDS_PER_FLOP)
        > _SECONDS_TO_COMPILE
    )


def _one_step(stepper: Stepper, hidden: Any, drive_and_kick: tuple[Drive, Any]) -> tuple[Any, Any]:
    drive, kick = drive_and_kick
    hidden = stepper.step(hidden, drive) + kick
    return hidden, stepper.observe(hidden, drive.after)


def _loop(stepper: Stepper, hidden: Floats, drives: Drive, kicks: Floats) -> tuple[Floats, Floats]:
    path = []
    with np.errstate(all="ignore"):
        for *drive, kick in zip(*drives, kicks, strict=True):
            hidden, states = _one_step(stepper, hidden, (Drive(*drive), kick))
            path.append(states)
    return hidden, np.stack(path)


def _compiled(stepper: Stepper) -> Callable[[Floats, Drive, Floats], tuple[Floats, Floats]]:
    import jax

    scan = jax.jit(lambda hidden, *along: jax.lax.scan(partial(_one_step, stepper), hidden, along))

    def advance(hidden: Floats, drives: Drive, kicks: Floats) -> tuple[Floats, Floats]:
        with jax.enable_x64():
            return jax.device_get(scan(hidden, drives, kicks))

    return advance
