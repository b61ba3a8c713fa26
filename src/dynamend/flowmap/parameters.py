"""The named parameters of the user's equation: what was asked for, and what was found."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io.names import listed
from dynamend.store.schema import storable

_NUDGE = 1e-4
type Start = float | tuple[float | None, float | None, float | None] | None


def is_clock(name: str) -> bool:
    return name.strip("_") in ("t", "time", "")


@storable("parameter")
class Parameter:
    """`error` is the standard error: 0 if `fixed`, and infinite if the data do not determine the value.

    `scale` is a typical size. If a remainder was fitted with it, `alone` is its value without that.
    """

    name: str
    value: float
    start: float
    low: float = -np.inf
    high: float = np.inf
    fixed: bool = False
    scale: float = 1.0
    error: float = 0.0
    alone: float | None = None

    @property
    def status(self) -> str:
        if self.fixed:
            return "fixed"
        if np.isinf(self.error):
            return "not determined"
        return "at a bound" if self.value in (self.low, self.high) else "fitted"

    def summary(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("value", "error", "start", "low", "high", "alone")}
        finite = {name: v if v is not None and np.isfinite(v) else None for name, v in numbers.items()}
        return finite | {"status": self.status}

    def __str__(self) -> str:
        if self.fixed or np.isinf(self.error):
            return f"{self.name} = {self.value:.6g} ({self.status})"
        digits = np.floor(np.log10(abs(self.value) + 1e-300)) - np.floor(np.log10(self.error + 1e-300)) + 2
        remarks = [f"from {self.start:.6g}", *[self.status] * (self.status != "fitted")]
        remarks += [] if self.alone is None else [f"{self.alone:.4g} without the remainder"]
        value = f"{self.value:.{int(np.clip(digits, 2, 10))}g}"
        return f"{self.name} = {value} ± {self.error:.2g} ({', '.join(remarks)})"


@storable("parameters")
class Parameters(Mapping[str, Parameter]):
    """By name. `notes` say how far the values can be trusted."""

    entries: tuple[Parameter, ...] = ()
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Parameter:
        return {each.name: each for each in self.entries}[name]

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def keywords(self) -> dict[str, float]:
        return {each.name: each.value for each in self.entries}

    @property
    def free(self) -> list[Parameter]:
        return [each for each in self.entries if not each.fixed]

    def vector(self, attribute: str = "value") -> Floats:
        """Of the free ones."""
        return np.array([getattr(each, attribute) for each in self.free], float)

    @property
    def sizes(self) -> Floats:
        return np.maximum(self.vector("scale"), np.abs(self.vector()))

    def with_vector(self, values: Floats, attribute: str = "value") -> Parameters:
        given: dict[str, Any] = dict(zip((each.name for each in self.free), values.tolist(), strict=True))
        entries = (p if p.fixed else replace(p, **{attribute: given[p.name]}) for p in self.entries)
        return replace(self, entries=tuple(entries))

    def noting(self, *notes: str) -> Parameters:
        return replace(self, notes=self.notes + notes) if self.free else self

    def rows(self) -> list[dict[str, str]]:
        """For a table on a page."""
        return [dict(zip(("parameter", "estimate"), str(p).split(" = "), strict=True)) for p in self.entries]

    def summary(self) -> dict[str, Any]:
        found = {each.name: each.summary() for each in self.entries}
        return {"parameters": found, "parameter_notes": list(self.notes)} if found else {}

    def __str__(self) -> str:
        lines = [f"  {each}" for each in self.entries]
        return "\n".join(["Parameters, with standard errors:", *lines, *self.notes]) if lines else ""


@dataclass(frozen=True)
class Unknowns:
    """The user's options. `starts` are values or (value, low, high), and `hidden` maps states to rough values.

    `order` names the states as the equation takes them, if the user gave one.
    """

    starts: Mapping[str, Start] = field(default_factory=dict)
    fixed: Mapping[str, float | None] = field(default_factory=dict)
    hidden: Mapping[str, float] = field(default_factory=dict)
    order: tuple[str | int, ...] = ()

    @classmethod
    def of(cls, parameters: Any, fixed: Any, hidden: Any, states: Sequence[str | int]) -> Unknowns:
        def by_name(given: Any) -> dict[str, Any]:
            given = [given] if isinstance(given, str) else given or ()
            return dict(given) if isinstance(given, Mapping) else dict.fromkeys(given)

        rough = {name: _number(value, 0, f"--hidden {name}") for name, value in by_name(hidden).items()}
        order = (states,) if isinstance(states, str | int) else tuple(states)
        return cls(by_name(parameters), by_name(fixed), rough, order)

    def __bool__(self) -> bool:
        return bool(self.starts or self.fixed or self.hidden)

    @property
    def measured(self) -> list[str | int]:
        return [name for name in self.order if name not in self.hidden]

    def named(self, function: Callable[..., Any], label: str) -> Parameters:
        """Those that the options name."""
        arguments = _arguments(function)
        if both := self.starts.keys() & self.fixed.keys():
            raise InputError(f"{listed(both)} cannot be both fitted and fixed. Give --parameter or --fix.")
        for name in (*self.starts, *self.fixed):
            if name not in arguments:
                raise InputError(
                    f"the prior {label} has no parameter {name!r}. Give --parameter or --fix one of:"
                    f" {listed(arguments)}."
                )
        return Parameters(
            tuple(self._parameter(n, v) for n, v in arguments.items() if n in self.starts or n in self.fixed)
        )

    def _parameter(self, name: str, default: Any) -> Parameter:
        if name in self.fixed:
            value = _number(self.fixed[name], default, f"--fix {name}")
            return Parameter(name, value, value, fixed=True)
        given, option = self.starts[name], f"--parameter {name}"
        start, *ends = given if isinstance(given, tuple | list) else (given, None, None)
        if len(ends) != 2:
            raise InputError(f"{option}: give a start, or a start and two bounds, of which any may be empty.")
        low, high = (
            float(limit if end is None or end == limit else _number(end, None, option))
            for end, limit in zip(ends, (-np.inf, np.inf), strict=True)
        )
        value = float(_number(start, default, option))
        if not (low < high and low <= value <= high):
            raise InputError(
                f"{option}: needs LOW < HIGH with the start between them, and has {value:g},{low:g},{high:g}."
                " Change the start or the bounds."
            )
        return Parameter(name, value, value, low, high)


def with_defaults(
    named: Parameters, function: Callable[..., Any], rates: Callable[[Parameters], Floats]
) -> Parameters:
    """Also each argument whose default is a number, if the `rates` vary smoothly with it: no count or switch."""
    found, usual = [], rates(named)
    for name, default in _arguments(function).items():
        if name not in named and not (_is_number(default) and not is_clock(name)):
            continue
        own = named.get(name) or Parameter(name, float(default), float(default))
        slope = 0.0 if own.fixed else _slope(own, named, rates, usual)
        if slope is None and name in named:
            raise InputError(
                f"--parameter {name}: the prior fails or jumps when that changes a little, so it cannot be"
                " fitted. Give it with --fix, or from another start."
            )
        if slope is not None and (slope or name in named or not isinstance(default, Integral)):
            natural = float(np.linalg.norm(usual)) / slope if slope else 0
            found.append(replace(own, scale=abs(own.start) or natural or 1.0))
    return Parameters(tuple(found))


@np.errstate(all="ignore")
def _slope(
    own: Parameter, named: Parameters, rates: Callable[[Parameters], Floats], usual: Floats
) -> float | None:
    """The norm of the rates' derivative, or None unless two nudges change them twice as much as one."""
    nudge = _NUDGE * min(abs(own.value) or 1, own.high - own.low)
    nudge *= 1 if own.value + 2 * nudge <= own.high else -1
    others = tuple(each for each in named.entries if each.name != own.name)
    try:
        once, twice = (
            rates(Parameters((*others, replace(own, value=own.value + k * nudge)))) for k in (1, 2)
        )
    except InputError:
        return None
    first, second, size = (float(np.linalg.norm(v)) for v in (once - usual, twice - once, usual))
    return first / abs(nudge) if second >= first / 2 - 1e-12 * size and np.isfinite(second) else None


def _arguments(function: Callable[..., Any]) -> dict[str, Any]:
    """The defaults of those that can be passed by name, but for the first, which is the state or the time."""
    every = list(inspect.signature(function).parameters.values())[1:]
    return {p.name: p.default for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))


def _number(given: Any, default: Any, option: str) -> float:
    """Whole numbers stay whole, since a fixed one may be a count."""
    if not _is_number(value := default if given is None else given):
        raise InputError(f"{option}: needs a finite number. Give one, as in NAME=1.5.")
    return int(value) if isinstance(value, Integral) else float(value)
