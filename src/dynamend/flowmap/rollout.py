"""Running a stepper: in NumPy for short jobs, compiled by JAX for long ones."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.stepper import Drive, Stepper, by_columns

_BLOCK_VALUES = 2_000_000
_SECONDS_PER_OPERATION, _SECONDS_PER_FLOP = 8e-7, 5e-11  # that compiling saves
_SECONDS_TO_COMPILE = 1.4  # most of it to import JAX


class Course(NamedTuple):
    """The start and every step after it: times (batch, 1 + step) and inputs (batch, 1 + step, input)."""

    times: Floats
    inputs: Floats


def rollout(
    stepper: Stepper, hidden: Floats, course: Course, drift: Floats | None = None, uses: int = 1
) -> Iterator[Floats]:
    """Yield the states after each step, in blocks shaped (step, batch, state). They may diverge.

    `hidden` may stack several copies of the course's batch. `drift`, of the same shape, is added to it for
    each unit of time. `uses` is the number of such rollouts that would share a compilation.
    """
    if stepper.runner is not stepper:
        reduced = Course(course.times, stepper.reduced(course.inputs))
        yield from map(stepper.expanded, rollout(stepper.runner, hidden, reduced, drift, uses))
        return
    copies, steps = len(hidden) // len(course.times), course.times.shape[1] - 1
    blocks = -(-steps * (hidden.size + copies * course.inputs[:, 0].size) // _BLOCK_VALUES)
    size = max(1, -(-steps // max(blocks, 1)))
    drift = np.zeros_like(hidden) if drift is None else drift
    advance: Callable[[Floats, Floats, Drive], tuple[Floats, Floats]] = partial(_loop, stepper)
    if _worth_compiling(stepper, len(hidden), uses * steps):
        from dynamend.flowmap.compiled import compiled

        advance = compiled(stepper)
    origin = np.tile(course.times[:, 0], copies)
    for first in range(0, steps, size):
        rows = slice(first, first + size + 1)
        times = np.tile(course.times[:, rows].T, copies)[..., None]
        inputs = np.tile(course.inputs[:, rows].swapaxes(0, 1), (1, copies, 1))
        if stepper.leaps:
            states, hidden, elapsed = stepper.leap_to(hidden, inputs[0], times[1:, :, 0] - origin, drift)
            origin = origin + elapsed
        else:
            drives = Drive(inputs[:-1], inputs[1:], times[:-1], np.diff(times, axis=0))
            hidden, states = advance(hidden, drift, drives)
        yield states


def _worth_compiling(stepper: Stepper, batch: int, steps: int) -> bool:
    operations, flops = stepper.arithmetic
    each = operations * _SECONDS_PER_OPERATION + batch * flops * _SECONDS_PER_FLOP
    return operations > 0 and steps * each > _SECONDS_TO_COMPILE


def _loop(stepper: Stepper, hidden: Floats, drift: Floats, drives: Drive) -> tuple[Floats, Floats]:
    path, moving = [], by_columns(drift) if drift.any() else None
    with np.errstate(all="ignore"):
        for drive in zip(*drives, strict=True):
            hidden, states = stepper.advance(moving, hidden, Drive(*drive))
            path.append(states.T)
    return hidden, np.array(path).mT
