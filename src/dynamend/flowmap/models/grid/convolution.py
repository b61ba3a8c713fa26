"""A convolutional network that learns what the best step so far gets wrong, or else the whole step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import GriddedTrajectories
from dynamend.flowmap.models.grid import pde
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.convolution_term import DILATIONS, ConvolutionTerm, kernel_offsets
from dynamend.flowmap.models.grid.field_states import (
    blank_stepper,
    needs_smoothing,
    smoothed_record,
    with_errors,
)
from dynamend.flowmap.models.grid.field_stepper import FieldStepper, MendedField
from dynamend.flowmap.models.grid.patches import require_one_grid
from dynamend.flowmap.models.grid.pde_search import CLEAR_GAIN
from dynamend.flowmap.models.grid.transitions import Transitions, drawn_rows
from dynamend.flowmap.task import Candidate, Task
from dynamend.numerics.network import initial_layers

_WIDTH, _MAPS = 16, 2
_STEPS = 3
_RECORD_VALUES, _TRAINING_VALUES = 1e6, 3e6
_PILOT = 0.2  # of the training, after which it must show a gain
_SHAKING = 0.2  # of the error after that, so that the network learns to damp ripples
_MOST_SITES = 70_000
_HALF_EXPLAINED = 0.3  # a step's error over its increment


def worth_trying(task: Task) -> bool:
    if not pde.worth_trying(task) or task.settings.effort == "quick":
        return False
    return len(task.train.spread) <= _MOST_SITES and not task.good_enough


def propose(task: Task) -> Iterator[Candidate]:
    data, share = task.train, task.settings.by_effort(0.3, 1, 4)
    assert isinstance(data, GriddedTrajectories)
    require_one_grid(data, "convolution")
    (base, channels), best = blank_stepper(data, task.solver), task.best.get("pde")
    if isinstance(best, FieldStepper):
        base = best if _keeps_terms(best, task) else replace(base, kalman=best.kalman, noisy=best.noisy)
    frames = (
        smoothed_record(best, data, 2 * share)[1] if isinstance(best, FieldStepper) and best.noisy else data
    )
    if not (stepper := _with_network(base, channels, frames, share, task.settings.seed, task.alone)):
        return
    if not base.noisy and needs_smoothing(stepper, data):
        base, frames = smoothed_record(stepper, data, 2 * share)
        stepper = (
            _with_network(
                replace(base, terms=base.terms[:-1]), channels, frames, share, task.settings.seed, True
            )
            or base
        )
    if stepper.noisy:
        stepper = smoothed_record(stepper, data, share / 4)[0]
    yield Candidate(pde.described(stepper, channels, task), stepper)


def _keeps_terms(stepper: FieldStepper, task: Task) -> bool:
    """Terms that explain little only stand in the way of training over several steps."""
    return bool(np.mean(stepper.process_noise / stepper.pace) < _HALF_EXPLAINED and task.judge(stepper) < 1)


def _with_network(
    base: FieldStepper, channels: Channels, data: GriddedTrajectories, share: float, seed: int, wanted: bool
) -> FieldStepper | None:
    """Unless it is `wanted` anyway, only if a short training gains on stretches that it did not see."""
    from dynamend.flowmap.models.grid.convolution_training import Trainer

    traced = _traced(base)
    steps = min(_STEPS, data.rows_left.max()) if traced else 1
    rows = drawn_rows(data, steps, max(share * _RECORD_VALUES / len(data.spread), 16))
    every = Transitions.of(data, rows, steps).solved_by(base.step)
    if every.stretches < 8:
        return None
    cut = every.stretches - max(min(every.stretches // 8, 50_000 // len(data.spread)), 2)
    seen, held = every.take(slice(cut)), every.take(slice(cut, None))
    term = _blank(channels, every, np.random.default_rng(seed))
    trainer = Trainer(term, traced, (term.size * channels.scale[: channels.variables])[base.kalman.groups])

    def error(stepped: Floats) -> float:
        return float(np.linalg.norm((stepped - held.states[:, 1]) / trainer.error))

    term = trainer.trained(term, seen, _PILOT * share * _TRAINING_VALUES, 0, seed)
    gain = error(held.solved + term(held.states[:, 0], held.solved, held.drive(0))) / error(held.solved)
    if not (wanted or gain < CLEAR_GAIN):
        return None
    term = trainer.trained(term, every, (1 - _PILOT) * share * _TRAINING_VALUES, _SHAKING * gain, seed + 1)
    return with_errors(base.with_term(term, channels, every), data)


def _traced(base: FieldStepper) -> Any:
    """The base's step on JAX arrays, if it is cheap and can be traced."""
    from dynamend.flowmap.models.grid.convolution_training import persistence

    if isinstance(base, MendedField):
        return base.solver.traced and base.step
    return None if base.terms else persistence


def _blank(channels: Channels, data: Transitions, rng: np.random.Generator) -> ConvolutionTerm:
    """Its output is near zero."""
    start, solved, end = map(channels.states, (data.states[:, 0], data.solved, data.states[:, 1]))
    pace, size = (np.sqrt(np.mean((end - other) ** 2, axis=(1, 2))) + 1e-12 for other in (start, solved))
    term = ConvolutionTerm(channels, pace, size, np.zeros((_MAPS, channels.lattice.size)), [])
    one = data.take(slice(1))
    count, reads = (
        term.read(one.solved, one.solved, one.drive(0), term.static).shape[2],
        len(kernel_offsets(channels)),
    )
    width = max(_WIDTH * (1 + (len(channels.lattice.axes) == 1)), 4 * channels.variables)
    layers = [
        initial_layers([reads * (width if number else count), width], rng)[0]
        for number in range(len(DILATIONS))
    ]
    return replace(term, layers=[*layers, *initial_layers([width, channels.variables], rng, 0.05)])
