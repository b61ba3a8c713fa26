"""A stepper's rollout, compiled by JAX: the whole batch at once on a GPU, and run by run on a CPU's cores."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.stepper import Drive, Stepper
from dynamend.numerics.compiling import compiled_loop, on_cpu
from dynamend.numerics.threads import in_threads

# What one call on a CPU has room for. Every job is cut to this, so a stepper is compiled once.
_RUNS, _ROWS = 16, 4096

Advance = Callable[[Floats, Floats, Drive], tuple[Floats, Floats]]


def compiled(stepper: Stepper) -> Advance:
    """From the hidden state, the drift and (step, batch, ...) drives, to the last hidden state and the states."""
    return partial(_run_by_run, _program(_in_turn, stepper)) if on_cpu() else _program(_all_at_once, stepper)


@lru_cache(maxsize=4)
def _program(loop: Callable[..., Any], stepper: Stepper) -> Callable[..., Any]:
    return compiled_loop(partial(loop, stepper))


def _all_at_once(stepper: Stepper, hidden: Any, drift: Any, drives: Drive) -> Any:
    return jax.lax.scan(partial(stepper.advance, drift), hidden, drives)


def _in_turn(stepper: Stepper, hidden: Any, drift: Any, table: Any, counts: Any) -> Any:
    """`counts` are the runs and the steps of each. The rows of `table` are their drives, one run after another."""
    (runs, steps), inputs = counts, table.shape[1] // 2 - 1

    def row(values: Any, index: Any) -> Any:
        return jax.lax.dynamic_slice_in_dim(values, index, 1, allow_negative_indices=False)

    def put(values: Any, index: Any, new: Any) -> Any:
        return jax.lax.dynamic_update_slice_in_dim(values, new, index, 0, allow_negative_indices=False)

    def one_run(run: Any, carried: Any) -> Any:
        def one_step(index: Any, carried: Any) -> Any:
            drive = Drive(*jnp.split(row(table, index), [inputs, 2 * inputs, 2 * inputs + 1], axis=1))
            now, states = stepper.advance(own_drift, carried[0], drive)
            return now, put(carried[1], index, states)

        (hidden, path), own_drift = carried, row(drift, run)
        last, path = jax.lax.fori_loop(run * steps, (run + 1) * steps, one_step, (row(hidden, run), path))
        return put(hidden, run, last), path

    width = jax.eval_shape(stepper.observe, hidden[:1], table[:1, :inputs]).shape[1]
    return jax.lax.fori_loop(0, runs, one_run, (hidden, jnp.zeros((len(table), width))))


def _run_by_run(
    program: Callable[..., Any], hidden: Floats, drift: Floats, drives: Drive
) -> tuple[Floats, Floats]:
    table = np.concatenate(drives, axis=2).swapaxes(0, 1)

    def group(runs: slice) -> tuple[Floats, Floats]:
        count = len(hidden[runs])
        now, own_drift, parts = _padded(hidden[runs], _RUNS), _padded(drift[runs], _RUNS), []
        for first in range(0, table.shape[1], _ROWS // count):
            part = table[runs, first : first + _ROWS // count]
            rows = part.reshape(-1, part.shape[2])
            now, path = program(now, own_drift, _padded(rows, _ROWS), np.array(part.shape[:2]))
            parts.append(path[: len(rows)].reshape(*part.shape[:2], -1))
        return now[:count], np.concatenate(parts, axis=1)

    size = min(-(-len(hidden) // 2), _RUNS)
    groups = (slice(first, first + size) for first in range(0, len(hidden), size))
    last, paths = map(np.concatenate, zip(*in_threads(group, groups), strict=True))
    return last, np.ascontiguousarray(paths.transpose(1, 2, 0)).mT


def _padded(rows: Floats, count: int) -> Floats:
    padded = np.zeros((count, rows.shape[1]))
    padded[: len(rows)] = rows
    return padded
