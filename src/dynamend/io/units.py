"""Converting between units as files spell them."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io.names import SPELLINGS, plain, split_units

_SPELLINGS = {
    r"(deg(rees?)?[ _.]*|[°º] ?)?c(elsius)?|℃": "degC",
    r"(deg(rees?)?[ _.]*|[°º] ?)?f(ahrenheit)?": "degF",
    r"(deg(rees?)?[ _.]*|[°º] ?)?k(elvins?)?": "K",
    r"(deg(rees?)?|°)([ _]?(true|t|n|north))?": "degree",
    r"met(er|re)s?": "m",
    r"psu|pss(-78)?|1e-0?3|0\.001|ppt|g/kg|g kg-1": "g/kg",
    r"mb|mbar|millibars?|hpa": "hPa",
    r"kts?|kn|knots?": "knot",
    r"kph|kmh": "km/h",
    r"cfs": "ft**3/s",
    r"cumecs?|cms": "m**3/s",
    r"%|percent": "percent",
    r"1|-|\(0 ?- ?1\)|fraction|dimensionless": "dimensionless",
    r"m of water( equivalent)?": "m",
}


def standard_spelling(units: str) -> str:
    """UDUNITS and everyday spellings, as pint reads them."""
    text = units.strip()
    for pattern, spelling in _SPELLINGS.items():
        if re.fullmatch(pattern, text, re.IGNORECASE):
            return spelling
    text = re.sub(r"[_ ]per[_ ]", "/", text)
    text = re.sub(r"(?<=[A-Za-z\d])\.(?=[A-Za-z])", " ", text)
    return re.sub(r"(?<=[A-Za-z])\^?(-?\d+)(?![A-Za-z\d])", r"**\1", text)


def convert(
    values: Floats, units: str, target: str, what: str, steps: tuple[float, float] | None = None
) -> Floats:
    """`steps` are the seconds between values on each side. They relate an amount of rain to a rate."""
    if standard_spelling(units) == standard_spelling(target):
        return values
    registry = _registry()
    try:
        quantity = registry.Quantity(values, standard_spelling(units))
        wanted = registry.Unit(standard_spelling(target))
    except Exception as error:  # pint's parser raises many kinds
        raise InputError(
            f"{what}: cannot convert {units!r} to {target!r}, since one is not a unit that dynamend knows. "
            "State both with --units sim:NAME=UNIT --units obs:NAME=UNIT."
        ) from error
    if quantity.is_compatible_with(wanted):
        return quantity.m_as(wanted)
    water = registry.Quantity(1000.0, "kg/m**3")  # a kilogram of rain on a square metre is a millimetre
    factors = [water, 1 / water]
    if steps and re.search(r"mm|kg", units + target):
        own, other = (registry.Quantity(step, "s") for step in steps)
        factors += [depth * time for depth in (1, *factors) for time in (1 / own, other)]
    for factor in factors:
        if quantity.dimensionality * factor.dimensionality == wanted.dimensionality:
            return (quantity * factor).m_as(wanted)
    raise InputError(
        f"{what}: {units!r} and the simulation's {target!r} measure different things. Pair the right "
        "variables with --var SIM=OBS, or mend the units with --units obs:NAME=UNIT."
    )


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def is_direction(name: str, units: str | None, description: str, values: Callable[[], Floats]) -> bool:
    """Whether a variable is a compass direction in degrees. Its spread or a slope is not.

    Without units a name is not enough: some of its `values` must come near both ends of one turn.
    """
    words = f"{name} {description}".lower()
    if re.search(r"spread|spr\b|width|slope|std|deviation", words):
        return False
    named = bool(
        re.search(r"direction|heading|bearing|(^|[\W_])(w?dir|mwd|wd|wdir|pwd|mdir|vmdr)($|[\W_])", words)
    )
    if units is None:
        return named and _fill_a_turn(values())
    return standard_spelling(units) == "degree" and (named or "dir" in words or "true" in units.lower())


def _fill_a_turn(values: Floats) -> bool:
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    return any(start <= low < start + 15 and start + 345 < high <= start + 360 for start in (0, -180))


def bracketed_units(name: str) -> str | None:
    """The units in a heading such as "level (m)", as against a remark such as "level (observed)"."""
    text = split_units(name)[1]
    remarks = ("at", "a", "b", *(() if plain(name) in SPELLINGS["time"] else ("min",)))
    if text is None or text.lower() in remarks:
        return None
    if " since " in text or any(
        re.fullmatch(usual, text, re.IGNORECASE) for usual in (*_SPELLINGS, "[cm]?m|m/s|s")
    ):
        return text
    try:
        _registry().Unit(standard_spelling(text))
    except Exception:  # pint's parser raises many kinds
        return None
    return text
