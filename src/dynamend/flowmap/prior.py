"""The user's imperfect equation. A model file holds only its values at a few points, to know it again."""

import inspect
from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.parameters import Parameters, Unknowns, is_clock, with_defaults
from dynamend.io.names import listed
from dynamend.store.schema import storable

_PROBES, _NUDGE = 37, 1e-7
FORMS = "Write it as f(x), f(t, x) or f(t, x, u), returning the time derivative of each state."
type Rate = Callable[[Any, Any, Any], Any]  # of the states, the inputs and the time


@storable("prior")
class Prior:
    """Called on (batch, variable): the states, the inputs and the time. `measured` states are a record's columns."""

    name: str
    probes: Floats
    answers: Floats
    function: Callable[..., Any] | None = field(default=None, metadata={"stored": False})
    parameters: Parameters = field(default_factory=Parameters)
    measured: Ints | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], data: Trajectories, unknowns: Unknowns = Unknowns()) -> Prior:  # noqa: B008
        name, measured = name_of(function), _measured(data.schema.states, unknowns)
        rough = [unknowns.hidden[state] for state in _in_order(unknowns)]
        states = np.empty((len(data), len(measured) + len(rough)))
        states[:, measured] = data.interpolated
        states[:, np.setdiff1d(range(states.shape[1]), measured)] = rough
        named = unknowns.named(function, name)
        unchecked = cls(name, np.empty(0), states[:0], function, named, measured if rough else None)
        prior = unchecked.probed(states, data, strict=True)
        if not np.isfinite(prior.answers).all():
            state = prior.probes[np.isfinite(prior.answers).all(axis=1).argmin(), : states.shape[1]]
            remedy = "Mend it there" + ", or give --hidden NAME=VALUE another value" * bool(rough)
            raise InputError(
                f"the prior {name} is not finite at the measured state {state.tolist()}. {remedy}."
            )

        def rates(parameters: Parameters) -> Floats:
            # A hidden state that starts at 0 would hide the effect of its factors.
            moved = prior.probes.copy()
            moved[:, prior.hidden] += (moved[:, prior.hidden] == 0) * np.linspace(0.1, 1, len(moved))[:, None]
            return replace(prior, parameters=parameters)._row_by_row(moved, strict=False)

        return replace(prior, parameters=with_defaults(named, function, rates))

    @property
    def hidden(self) -> Ints:
        every = np.arange(self.answers.shape[1])
        return every[:0] if self.measured is None else np.setdiff1d(every, self.measured)

    def probed(self, states: Floats, data: Trajectories, strict: bool = False) -> Prior:
        """Known by its values at some of these states, one for each row of the data."""
        rows = np.linspace(0, len(data) - 1, _PROBES).astype(int)
        prior = replace(self, probes=np.column_stack([states[rows], data.inputs[rows], data.times[rows]]))
        return replace(prior, answers=prior._row_by_row(prior.probes, strict))

    def with_parameters(self, parameters: Parameters) -> Prior:
        prior = replace(self, parameters=parameters)
        return replace(prior, answers=prior._row_by_row(self.probes, strict=False))

    def restored(self, function: Callable[..., Any] | None) -> Prior:
        prior = replace(self, function=function)
        scale = np.abs(self.answers).max(axis=0)
        if function and not (np.abs(prior._row_by_row(self.probes) - self.answers) <= 1e-9 * scale).all():
            raise mismatch(self.name)
        return prior

    def __call__(self, variables: Floats) -> Floats:
        if self.function is None:
            raise missing(self.name)
        return self._batched(variables) if self._batched else self._row_by_row(variables, strict=False)

    @property
    def takes_batches(self) -> bool:
        return self._batched is not None

    def slopes(self, variables: Floats) -> Floats:
        """The derivative (batch, state, state), by differences."""
        states = self.answers.shape[1]
        nudges = _NUDGE * np.abs(self.probes[:, :states]).max(axis=0, initial=1e-30)
        shifts = np.eye(states + 1, variables.shape[1], -1) * np.r_[0, nudges][:, None]
        values = self(np.concatenate(variables + shifts[:, None])).reshape(states + 1, -1, states)
        return np.moveaxis(values[1:] - values[0], 0, 2) / nudges

    @cached_property
    def _batched(self) -> Callable[[Floats], Floats] | None:
        """Whole batches, if the function then gives the same values as row by row."""
        for way in (
            lambda v: self._call(*(part.T for part in self._parts(v))).T,
            lambda v: self._call(*self._parts(v)),
        ):
            try:
                with np.errstate(all="ignore"):
                    values = way(self.probes)
                if values.shape == self.answers.shape and np.allclose(
                    values, self.answers, 1e-12, 1e-12 * np.abs(self.answers).max()
                ):
                    return way
            except Exception:  # whatever it raises, the function was not written for batches
                continue
        return None

    def _row_by_row(self, variables: Floats, strict: bool = True) -> Floats:
        states = self.answers.shape[1]
        values = np.full((len(variables), states), np.nan)
        for row, point in enumerate(zip(*self._parts(variables), strict=True)):
            try:
                value = self._call(*point)
            except Exception as error:
                if not strict and isinstance(error, ArithmeticError | ValueError):
                    continue  # a trial step outside its domain
                raise InputError(
                    f"the prior {self.name} failed ({type(error).__name__}: {error}). {FORMS}"
                ) from error
            if value.size != states:
                raise InputError(
                    f"the prior {self.name} gives {value.size} values for {states} states. {FORMS}"
                )
            values[row] = value.ravel()
        return values

    def _parts(self, variables: Floats) -> tuple[Floats, Floats, Floats]:
        """The states, the inputs and the times, of a copy."""
        copy, states = variables.copy(order="K"), self.answers.shape[1]
        return copy[:, :states], copy[:, states:-1], copy[:, -1]

    def _call(self, states: Floats, inputs: Floats, time: Floats) -> Floats:
        result = self._bound(states, inputs, time)
        try:
            return np.array(result, float)
        except ValueError:  # a constant rate beside rates of a batch
            return np.array(np.broadcast_arrays(*result), float)

    @cached_property
    def _bound(self) -> Rate:
        assert self.function is not None
        return bound(self.function, self.parameters, self.probes.shape[1] > self.answers.shape[1] + 1)


def missing(name: str) -> InputError:
    return InputError(
        f"this model was learned with the prior {name}, and holds no code. Pass it again: --prior FILE.py:{name},"
        " or prior= in Python."
    )


def mismatch(name: str) -> InputError:
    return InputError(
        f"this prior gives other values than {name}, which the model was learned with. Pass that one, or learn"
        " again."
    )


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def bound(function: Callable[..., Any], parameters: Parameters, has_inputs: bool) -> Rate:
    """The function with these parameters. Its other arguments without defaults are the time, states and inputs."""
    keywords, every = parameters.keywords, inspect.signature(function).parameters.values()
    names = [
        p.name for p in every if p.default is p.empty and p.kind < p.VAR_POSITIONAL and p.name not in keywords
    ]
    clocks, roles = [number for number, name in enumerate(names) if is_clock(name)], [0, 1]
    if clocks or len(names) > 1 + has_inputs:
        roles.insert(clocks[0] if clocks else 0, 2)
    return lambda *given: function(*[given[role] for role in roles[: len(names)]], **keywords)


def _in_order(unknowns: Unknowns) -> list[str]:
    """The hidden states."""
    placed = [name for name in unknowns.order if isinstance(name, str) and name in unknowns.hidden]
    return list(dict.fromkeys([*placed, *unknowns.hidden]))


def _measured(columns: tuple[str, ...], unknowns: Unknowns) -> Ints:
    """Their places among the equation's states. Hidden ones come last, unless `order` has them."""
    if both := unknowns.hidden.keys() & set(columns):
        raise InputError(
            f"--hidden {listed(both)}: is a column of the record. Name the states in order with --state, and that"
            " column is not read."
        )
    places = [
        place for place, name in enumerate(dict.fromkeys(unknowns.order)) if name not in unknowns.hidden
    ]
    return np.array(places) if len(places) == len(columns) else np.arange(len(columns))
