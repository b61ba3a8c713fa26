"""Any stepper, run on the coefficients of a field's leading POD modes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import GriddedTrajectories, spreads
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.models.delay import polynomial as delay
from dynamend.flowmap.models.ode import field
from dynamend.flowmap.models.polynomial import basis
from dynamend.flowmap.stepper import History, Reduced, Stepper
from dynamend.flowmap.task import Candidate, Task
from dynamend.numerics.pod import pod
from dynamend.store.schema import storable

_LOSSES = (1e-1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-16)  # the shares of variance that each rank leaves out
_MOST_MODES, _MOST_INPUT_MODES = 64, 8
_FIELD_MODES = 12  # up to which a vector field is affordable
_PATIENCE = 2


@storable("field modes")
class Modes:
    """A row is about `mean + spread * (coefficients @ shapes.T)`, with orthonormal `shapes`."""

    mean: Floats
    spread: Floats
    shapes: Floats
    variances: Floats

    @classmethod
    def of(cls, rows: Floats, spread: Floats, most: int) -> Modes:
        mean, rank = rows.mean(axis=0), min(most, *rows.shape)
        if not rank:
            return cls(mean, spread, np.empty((0, 0)), np.empty(0))
        shapes, singular = pod(
            lambda: ((rows[k : k + 256] - mean) / spread for k in range(0, len(rows), 256)), len(mean), rank
        )
        return cls(mean, spread, shapes, singular**2 / len(rows))

    def leading(self, loss: float) -> Modes:
        """The fewest that leave out no more than the share `loss` of these modes' variance."""
        left = np.cumsum(self.variances[::-1])[::-1]
        rank = max(int((left > loss * self.variances.sum()).sum()), 1)
        return replace(self, shapes=self.shapes[:, :rank].copy(), variances=self.variances[:rank])

    def project(self, rows: Any) -> Any:
        return ((rows - self.mean) / self.spread) @ self.shapes

    def expand(self, coefficients: Any) -> Any:
        xp, flat = coefficients.__array_namespace__(), coefficients.reshape(-1, coefficients.shape[-1])
        rows = xp.concatenate([flat, xp.ones_like(flat[:, :1])], axis=1) @ self._in_units
        return rows.reshape(*coefficients.shape[:-1], -1)

    @cached_property
    def _in_units(self) -> Floats:
        """The shapes and then the mean, so that one product writes each row once."""
        return np.vstack([self.shapes.T * self.spread, self.mean])

    def fitted(self, rows: Floats) -> Floats:
        """`project` for (..., cell) rows with gaps: the likeliest coefficients, or NaN for an empty row."""
        coefficients = self.project(rows)
        for index in zip(
            *np.nonzero(np.isnan(coefficients[..., 0]) & np.isfinite(rows).any(axis=-1)), strict=True
        ):
            known = np.isfinite(rows[index])
            shapes, values = self.shapes[known], ((rows[index] - self.mean) / self.spread)[known]
            prior = np.diag(self.variances[-1] / (self.variances + 1e-300) * 0.01 + 1e-12)
            coefficients[index] = np.linalg.solve(shapes.T @ shapes + prior, values @ shapes)
        return coefficients


@storable("modal stepper")
class ModalStepper(Reduced):
    """It has no ensemble: its intervals are the held-out errors at each lead and cell."""

    inner: Stepper
    modes: Modes
    input_modes: Modes
    noise = process_noise = np.zeros(1)

    @property
    def any_step(self) -> bool:  # type: ignore[override]
        return self.inner.any_step

    @property
    def arithmetic(self) -> tuple[float, float]:
        operations, flops = self.inner.arithmetic
        return operations, flops + self.modes.shapes.size + 2 * self.input_modes.shapes.size

    def init(self, history: History) -> Floats:
        times, states, inputs = history
        return self.inner.init(History(times, self.modes.fitted(states), self.input_modes.project(inputs)))

    def reduced(self, inputs: Any) -> Any:
        return self.input_modes.project(inputs)

    def expanded(self, states: Any) -> Any:
        return self.modes.expand(states)


def worth_trying(task: Task) -> bool:
    # Patterns say nothing of the cells between stations, and the validation would not show it.
    unseen = task.solver and ("pde" in task.best or np.isfinite(task.train.states).mean(axis=0).min() < 0.1)
    return not unseen and not task.good_enough


def propose(task: Task) -> Iterator[Candidate]:
    """The best model at each rank, from a few modes up, while more of them help."""
    data = task.train
    assert isinstance(data, GriddedTrajectories)
    every = Modes.of(data.filled, data.spread, min(_MOST_MODES, max(len(data) // 4, 1)))
    input_modes = Modes.of(data.inputs, spreads(data.input_layers, data.inputs), _MOST_INPUT_MODES).leading(
        1e-6
    )
    errors, sample = [], data.filled[:: -(-len(data) // 100)]
    for modes in {len(m.variances): m for m in map(every.leading, _LOSSES)}.values():
        lost = np.sqrt(np.mean(((modes.expand(modes.project(sample)) - sample) / data.spread) ** 2))
        if lost > 2 * min(task.errors.values(), default=np.inf):
            continue
        if found := list(_candidates(task, modes, input_modes)):
            yield (best := min(found, key=lambda candidate: task.handicapped(candidate.stepper)))
            errors.append(task.judge(best.stepper))
        if len(errors) > _PATIENCE and min(errors[-_PATIENCE:]) > min(errors[:-_PATIENCE]) < 0.5:
            return


def _candidates(task: Task, modes: Modes, input_modes: Modes) -> Iterator[Candidate]:
    wrappers: dict[Stepper, Stepper] = {}

    def wrapped(inner: Stepper) -> Stepper:
        return wrappers.setdefault(inner, ModalStepper(inner, modes, input_modes))

    reduce, rank = partial(_reduced, modes, input_modes), len(modes.variances)
    inner = Task(reduce(task.train), task.settings, lambda stepper: task.judge(wrapped(stepper)))
    methods = (basis, delay) if task.train.schema.regular else (field,) * (rank <= _FIELD_MODES)
    for method in (method for method in methods if method.worth_trying(inner)):
        for found in method.propose(inner):
            refit = found.refit and (lambda data, again=found.refit: wrapped(again(reduce(data))))
            yield Candidate(
                f"{found.name} on {rank} POD mode{'s' * (rank > 1)}", wrapped(found.stepper), refit
            )


def _reduced(modes: Modes, input_modes: Modes, data: Trajectories) -> Trajectories:
    runs = tuple(
        Run(run.times, modes.fitted(run.states), input_modes.project(run.inputs)) for run in data.runs
    )
    states, inputs = ([f"mode {k}" for k in range(len(m.variances))] for m in (modes, input_modes))
    schema = Schema.plain(states, inputs, data.schema.dt)
    return Trajectories(runs, replace(schema, regular=data.schema.regular, jitter=data.schema.jitter))
