"""The user's imperfect equation. A model file holds only its values at a few points, to know it again."""

import inspect
from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.store.schema import storable

_PROBES, _NUDGE = 37, 1e-7
_FORMS = "Write it as f(x), f(t, x) or f(t, x, u), returning the time derivative of each state."


@storable("prior")
class Prior:
    """Called on (batch, variable): the states, the inputs and the time."""

    name: str
    probes: Floats
    answers: Floats
    function: Callable[..., Any] | None = field(default=None, metadata={"stored": False})

    @classmethod
    def of(cls, function: Callable[..., Any], data: Trajectories) -> Prior:
        rows = np.linspace(0, len(data) - 1, _PROBES).astype(int)
        probes = np.column_stack([data.interpolated[rows], data.inputs[rows], data.times[rows]])
        name = getattr(function, "__name__", type(function).__name__)
        unchecked = cls(name, probes, np.empty((0, len(data.spread))), function)
        answers = unchecked._row_by_row(probes)
        if not np.isfinite(answers).all():
            states = probes[np.isfinite(answers).all(axis=1).argmin(), : len(data.spread)]
            raise InputError(
                f"the prior {name} is not finite at the measured state {states.tolist()}. Mend it there."
            )
        return replace(unchecked, answers=answers)

    def restored(self, function: Callable[..., Any] | None) -> Prior:
        prior = replace(self, function=function)
        scale = np.abs(self.answers).max(axis=0)
        if function and not (np.abs(prior._row_by_row(self.probes) - self.answers) <= 1e-9 * scale).all():
            raise InputError(
                f"this prior gives other values than {self.name}, which the model was learned with. Pass that"
                " one, or learn again."
            )
        return prior

    def __call__(self, variables: Floats) -> Floats:
        if self.function is None:
            raise InputError(
                f"this model was learned with the prior {self.name}, and holds no code. Pass it again:"
                f" --prior FILE.py:{self.name}, or prior= in Python."
            )
        return self._fastest(variables)

    def slopes(self, variables: Floats) -> Floats:
        """The derivative (batch, state, state), by differences."""
        states = self.answers.shape[1]
        nudges = _NUDGE * np.abs(self.probes[:, :states]).max(axis=0, initial=1e-30)
        shifts = np.eye(states + 1, variables.shape[1], -1) * np.r_[0, nudges][:, None]
        values = self(np.concatenate(variables + shifts[:, None])).reshape(states + 1, -1, states)
        return np.moveaxis(values[1:] - values[0], 0, 2) / nudges

    @cached_property
    def _fastest(self) -> Callable[[Floats], Floats]:
        """Whole batches, if the function then gives the same values as row by row."""
        for way in (lambda v: self._call(v.T, axis=0).T, lambda v: self._call(v, axis=1)):
            try:
                with np.errstate(all="ignore"):
                    values = way(self.probes)
                if values.shape == self.answers.shape and np.allclose(
                    values, self.answers, 1e-12, 1e-12 * np.abs(self.answers).max()
                ):
                    return way
            except Exception:  # whatever it raises, the function was not written for batches
                continue
        return lambda variables: self._row_by_row(variables, strict=False)

    def _row_by_row(self, variables: Floats, strict: bool = True) -> Floats:
        states = self.answers.shape[1]
        values = np.full((len(variables), states), np.nan)
        for row, point in enumerate(variables):
            try:
                value = self._call(point, axis=0)
            except Exception as error:
                if not strict and isinstance(error, ArithmeticError | ValueError):
                    continue  # a trial step outside its domain
                raise InputError(
                    f"the prior {self.name} failed ({type(error).__name__}: {error}). {_FORMS}"
                ) from error
            if value.size != states:
                raise InputError(
                    f"the prior {self.name} gives {value.size} values for {states} states. {_FORMS}"
                )
            values[row] = value.ravel()
        return values

    def _call(self, variables: Floats, axis: int) -> Floats:
        states, inputs, time = np.split(variables.copy(), [self.answers.shape[1], -1], axis=axis)
        given = {"t": time.take(0, axis), "x": states, "u": inputs}
        result = self.function(*(given[role] for role in self._roles))  # type: ignore[misc]
        return np.array(np.broadcast_arrays(*result) if isinstance(result, list | tuple) else result, float)

    @cached_property
    def _roles(self) -> list[str]:
        """What each argument without a default stands for."""
        parameters = inspect.signature(self.function).parameters.values()  # type: ignore[arg-type]
        names = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        clocks = [number for number, name in enumerate(names) if name.strip("_") in ("t", "time", "")]
        roles, has_inputs = ["x", "u"], self.probes.shape[1] > self.answers.shape[1] + 1
        if clocks or len(names) > 1 + has_inputs:
            roles.insert(clocks[0] if clocks else 0, "t")
        return roles[: len(names)]
