"""What kind of quantity a variable is, by its name, its attributes and its units."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.io.interpret.units import are_alike, standard_spelling
from dynamend.io.names import find
from dynamend.io.reading import Reading

_FALLS = r"rain|precip|prcp|snowfall|runoff|evapo|niederschlag|(^|[\W_])(pr|tp|rr|pcp|ppt|apcp)($|[\W_])"
_STOCKS = r"precipitable|content|depth|height|(?<![a-z])(ter|g|d|st)rain|rate|intensity|prob"


def description_of(name: str, attrs: Mapping[Any, Any]) -> str:
    keys = ("standard_name", "long_name", "description", "units_metadata", "cell_methods")
    return " ".join([name, *(str(attrs[key]) for key in keys if key in attrs)])


def falls(description: str) -> bool:
    """Whether it is rain or the like, which adds up over time."""
    words = description.lower()
    return bool(re.search(_FALLS, words)) and not re.search(_STOCKS, words)


def is_amount(description: str, units: str | None) -> bool:
    """Whether it is a total of something that falls, or of radiation."""
    if not units:
        return False
    if re.search(r"radiat|flux", description.lower()) and are_alike(units, "J m-2"):
        return True
    return falls(description) and any(are_alike(units, usual) for usual in ("m", "kg m-2"))


def is_rate(units: str | None) -> bool:
    return bool(units) and any(are_alike(str(units), usual) for usual in ("m s-1", "kg m-2 s-1", "W m-2"))


def turn_of(
    name: str, attrs: Mapping[Any, Any], units: str | None, reading: Reading, values: Callable[[], Floats]
) -> float:
    """A whole turn in the variable's units if it is a compass direction, and else 0. Its spread or a slope is none.

    Without units a name is not enough: some of its `values` must come near both ends of 360°.
    """
    words, spelt = description_of(name, attrs).lower(), standard_spelling(units) if units else None
    radians = spelt in ("rad", "radian", "radians")
    turn = 2 * np.pi if radians else 360.0
    if find(name, reading.directions):
        return turn
    if re.search(r"spread|spr\b|width|slope|std|deviation", words):
        return 0
    named = re.search(r"direction|heading|bearing|(^|[\W_])(w?dir|mwd|wd|wdir|pwd|mdir|vmdr)($|[\W_])", words)
    if units is None:
        return turn * bool(named and _fill_a_turn(values()))
    return turn * bool(
        (radians and named) or (spelt == "degree" and (named or "dir" in words or "true" in units.lower()))
    )


def _fill_a_turn(values: Floats) -> bool:
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    return any(start <= low < start + 15 and start + 345 < high <= start + 360 for start in (0, -180))
