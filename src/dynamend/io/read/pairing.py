"""Deciding which observed variable measures which simulated one."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dynamend.errors import InputError
from dynamend.io.interpret.layout import Layout
from dynamend.io.names import find, listed, require
from dynamend.io.read.fields import Fields
from dynamend.progress import log

type Variables = str | Sequence[str] | Mapping[str, str] | None


class Pair(NamedTuple):
    """`observed` is "" where only SIM was given. SIM~OBS says that it is an `other_quantity`."""

    simulated: str
    observed: str
    other_quantity: bool = False


def listed_pairs(variables: Variables) -> list[Pair]:
    if isinstance(variables, Mapping):
        return [Pair(*pair) for pair in variables.items()]
    words = [variables] if isinstance(variables, str) else variables or ()
    parts = [word.partition("=" if "=" in word else "~") for word in words]
    return [Pair(name.strip(), other.strip(), sign == "~") for name, sign, other in parts]


def asked_pairs(variables: Variables) -> dict[str, str]:
    """SIM -> OBS."""
    return {pair.simulated: pair.observed for pair in listed_pairs(variables)}


def resolved(name: str, own: Fields) -> str:
    """The simulation's own spelling of a variable."""
    return require(own.layout.superseded.get(name, name), own.names, own.layout.label, "--var")


def pair_up(own: Fields, seen: Layout, asked: dict[str, str]) -> dict[str, str]:
    label = own.layout.label
    if seen is own.layout and not (asked and all(other and other != name for name, other in asked.items())):
        raise InputError(
            f"{label}: with one file, say which variable is simulated and which observed, as --var SIM=OBS. "
            f"It has {listed(own.names)}."
        )
    if seen.nameless and len(asked) > 1:
        raise InputError(f"{seen.label}: a wide table holds one variable. Give --var once.")
    if not asked:
        return _in_common(own, seen)
    pairs = {}
    for name, other in asked.items():
        simulated = resolved(name, own)
        if name in own.layout.superseded:
            log.info("%s lies along the grid, so %s is corrected instead.", name, simulated)
        alike = None if other else _counterpart(simulated, own.layout, seen)
        other = seen.superseded.get(other or name, other)
        pairs[simulated] = alike or require(other or name, seen.variables, seen.label, f"--var {name}=")
    return pairs


def refuse_turned(own: Layout, name: str, seen: Layout, other: str) -> None:
    if name in own.turned and re.search(
        r"(?<!grid_)(east|north)ward", str(seen.attrs(other).get("standard_name"))
    ):
        raise InputError(
            f"{own.label}: {name} lies along a grid that is turned, but {other} points east or north. Give both of "
            "the simulation's components, so that they can be turned."
        )


def _in_common(own: Fields, seen: Layout) -> dict[str, str]:
    layout = own.layout
    moving = [name for name in own.names if not layout.is_static(name)] or own.names
    if len(moving) == 1 and (seen.nameless or (layout.nameless and len(seen.variables) == 1)):
        return {moving[0]: seen.variables[0]}
    pairs = {name: other for name in moving if (other := _counterpart(name, layout, seen))}
    for rough, true in layout.superseded.items():
        if true not in pairs and (other := find(rough, seen.variables)):
            pairs[true] = other
    if not pairs:
        raise InputError(
            f"{layout.label} and {seen.label} have no variable in common. Pair them with --var SIM=OBS, "
            f"where SIM is one of: {listed(moving)}; and OBS one of: {listed(seen.variables)}."
            + (
                ""
                if "station" in seen.roles
                else " If those are stations, give their positions with --stations."
            )
        )
    return pairs


def _counterpart(name: str, own: Layout, seen: Layout) -> str | None:
    """The variable of that name, or else the only one on each side with its CF standard name."""
    if found := find(
        name, [other for other in seen.variables if other == name or other not in own.variables]
    ):
        return found
    standard = own.attrs(name).get("standard_name")
    ours, theirs = (
        [other for other in side.variables if side.attrs(other).get("standard_name") == standard]
        for side in (own, seen)
    )
    return theirs[0] if standard and len(ours) == len(theirs) == 1 else None
