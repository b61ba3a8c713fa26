"""Converting between units with UDUNITS, also as people spell them."""

import re
from functools import cache
from typing import Any

from dynamend.core.field import Scale
from dynamend.errors import InputError
from dynamend.io.names import SPELLINGS, plain, split_units

_DEGREES = r"(deg(rees?)?[ _.]*|[°º] ?)?"
# What UDUNITS lacks or reads otherwise: to it C is a coulomb, mb a millibarn and mph a milliphot.
_WHOLE = {
    rf"{_DEGREES}c(elsius)?|℃": "degC",
    rf"{_DEGREES}f(ahrenheit)?": "degF",
    rf"{_DEGREES}k(elvins?)?|delta_degc": "K",
    r"(deg(rees?)?|°)([ _]?(true|t|n|north))?": "degree",
    r"psu|pss(-78)?|‰": "psu",
    r"%|percent": "percent",
    r"-|\(0 ?- ?1\)|fraction|dimensionless|unitless": "1",
    r"pa": "Pa",
    r"m of water( equivalent)?": "m",
}
_WORDS = {
    "mb|millibars?|hpa": "hPa",
    "kts?|(?-i:kn)": "knot",
    "kph|kmh": "(km/h)",
    "kmph": "(km/h)",
    "fps": "(ft/s)",
    "mgd": "(1e6 gallon/day)",
    r"(?-i:ms)(?=\^?-1)": "m s",
    "(?-i:([mµμun])M)": r"(\1mol/L)",
    "(?-i:([mµu]?g)[ -][NPC])": r"\1",
    "cubic[ _]([a-z]+)": r"\1^3",
    "square[ _]([a-z]+)": r"\1^2",
    "mph": "(mile/h)",
    "nmi": "nautical_mile",
    "cfs": "(ft3/s)",
    "cumecs?|cms": "(m3/s)",
    "deg": "degree",
    "(?-i:Nm)": "(N m)",
    "(?-i:kNm)": "(kN m)",
    "(?-i:([kMm]?[WA])h)": r"(\1 h)",
    "mins": "min",
    "hrs": "h",
}
_DATUM = (
    r"((?:0\.1 ?)?(?:[kcm]?m|ft|feet|foot|met(?:er|re)s?))[ ,+]+(?:[a-z][a-z.]+|a\.|[ö.ü])(?!.*[/^*]|.*-\d).*"
)
_LENGTH = r"ft|feet|met(?:er|re)s"  # but "10 ft" says where a sensor is
_LENGTH_AMONG_WORDS = rf"^(?!.*[/^*])(?!(.*\W)?\d+ ?(?:{_LENGTH}))(?:.*\W)?(?P<unit>{_LENGTH})(?!\w)"
_SALINITIES = {"psu", "ppt", "1", "1e-3", "1e-03", "1.e-3", "0.001", "g/kg", "g kg-1", "g kg**-1"}
_NOT_WATER = (
    r"snow.?(depth|thick)|vapou?r|humid|ozone|(?<![a-z])(ice|air|gas|oil)(?![a-z])"
    r"|dust|aerosol|sand|sediment|biomass|carbon"
)
_IN_WATER = r"water|sea(?!son)|ocean|dissolved|river|lake|discharge|runoff|/ ?l\b|\bl-1"
_MASS_RATIO = r"[mkuµn]?g( ?/ ?| )k?g(\*\*|\^)?(-1)?"
_MOLE_RATIO = r"pp[mbt]v|[munµ]?mole?( ?/ ?| )mole?(\*\*|\^)?(-1)?"


@cache
def _parsed(text: str) -> Any:
    if not text:
        return None
    from cf_units import Unit

    try:
        unit = Unit("1e-3" if text == "psu" else text)
    except ValueError:
        return None
    return unit if unit.is_udunits() and not unit.is_time_reference() else None


@cache
def standard_spelling(units: str) -> str:
    """As UDUNITS reads it, if it can. A datum or a remark after the unit, as in "ft NAVD88", is no matter."""
    text = units.strip()
    for pattern, spelling in _WHOLE.items():
        if re.fullmatch(pattern, text, re.IGNORECASE):
            return spelling
    text = re.sub(r"[_ ]per[_ ]", "/", text)
    for pattern, spelling in _WORDS.items():
        text = re.sub(rf"(?<![A-Za-z_])(?:{pattern})(?![A-Za-z_])", spelling, text, flags=re.IGNORECASE)
    found = re.fullmatch(_DATUM, text, re.IGNORECASE) or re.fullmatch(r"(.+?)(?:,| as | of ).*", text)
    text = found[1] if found else text
    if not _parsed(text) and (length := re.search(_LENGTH_AMONG_WORDS, text, re.IGNORECASE)):
        text = length["unit"]
    return text.lower() if text and not _parsed(text) and _parsed(text.lower()) else text


def are_alike(units: str, other: str) -> bool:
    """Whether both are known, and measure the same."""
    first, second = (_parsed(standard_spelling(each)) for each in (units, other))
    return bool(first and second and first.is_convertible(second) and (first / second).is_dimensionless())


def scale_between(units: str, target: str, what: str, description: str = "") -> Scale:
    return relation(units, target, what, description, timed=False)[0]


def relation(units: str, target: str, what: str, description: str, timed: bool) -> tuple[Scale, int]:
    """(scale, p), where scale(value) · seconds^p is in `target`. Only a `timed` amount and its rate have p ≠ 0.

    The `description` says whether the values are salinity, a difference of temperatures, or water.
    """
    own, other = standard_spelling(units), standard_spelling(target)
    words, both = description.lower(), {own, other}
    if own == other or (both <= _SALINITIES and ("psu" in both or re.search(r"salin|\bsalt\b|psal", words))):
        return Scale(), 0
    if both <= _SALINITIES - {"1"}:
        return Scale(), 0
    if not (_parsed(own) and _parsed(other)):
        raise InputError(
            f"{what}: cannot convert {units!r} to {target!r}, since one is not a unit that dynamend knows. "
            "State both with --units sim:NAME=UNIT --units obs:NAME=UNIT. If the observations are another "
            "quantity, say --var SIM~OBS."
        )
    _refuse_moles_for_mass(both, words, what)
    if found := _conversion(own, other, words, timed):
        return found
    raise InputError(
        f"{what}: the units {units!r} and {target!r} measure different things, and no density is assumed but "
        "that of water, for water. Pair the right variables with --var SIM=OBS, or mend the units with "
        "--units obs:NAME=UNIT."
    )


def are_unlike(units: str, other: str, description: str) -> bool:
    """Whether both are known, and neither a span of time nor water's density leads from one to the other."""
    own, other = standard_spelling(units), standard_spelling(other)
    return bool(_parsed(own) and _parsed(other) and not _conversion(own, other, description.lower(), True))


def _conversion(own: str, other: str, words: str, timed: bool) -> tuple[Scale, int] | None:
    first, second = _parsed(own), _parsed(other)
    amounts = timed and re.search(r"mm|kg|\bin|\bJ|rain|precip|runoff|evap", f"{own} {other} {words}")
    for power in (0, -1, 1) if amounts else (0,):
        for density in (0, -1, 1) if _is_water(own, other, words) else (0,):
            ratio = first * _parsed("s") ** power * _parsed("1000 kg m-3") ** density / second
            if ratio.is_dimensionless():
                shifted = not (power or density or re.search(r"anom|difference", words))
                offset = first.convert(0.0, second) if shifted else 0.0
                return Scale(float(ratio.convert(1.0, "1")), float(offset)), power
    return None


def _is_water(own: str, other: str, words: str) -> bool:
    """A mass on an area is water unless it says otherwise. A concentration must say that it is in water."""
    if re.search(_NOT_WATER, words):
        return False
    areas = ("kg m-2", "kg m-2 s-1", "kg s-1")
    on_area = any(are_alike(units, area) for units in (own, other) for area in areas)
    return on_area or bool(re.search(_IN_WATER, f"{words} {own} {other}".lower()))


def _refuse_moles_for_mass(both: set[str], words: str, what: str) -> None:
    """Both are plain numbers to UDUNITS. Parts per million count moles, except in water."""
    moles = _MOLE_RATIO if re.search(_IN_WATER, words) else f"{_MOLE_RATIO}|pp[mb]"
    if all(any(re.fullmatch(kind, units) for units in both) for kind in (_MASS_RATIO, moles)):
        raise InputError(
            f"{what}: of the units {' and '.join(sorted(both))}, one is a ratio of masses and the other of moles, "
            "and the molar mass is unknown. Convert one side."
        )


def trailing_units(name: str) -> str | None:
    """Those of level_ft or "level (ft) NAVD88". Single letters mean too much else, and soil_5_cm is a depth."""
    found = re.search(
        r"(?i)[a-z\])](?:_|, ?| )(ft|feet|[cmk]m|inches|deg_?[cf]|cfs|mph|kts|knots|hpa)$", name
    )
    inner = re.fullmatch(r"(.+[\])]) ?[\w. ]+", name)
    return found[1] if found else inner and bracketed_units(inner[1])


def bracketed_units(name: str) -> str | None:
    """The units in a heading such as "level (m)", as against a remark such as "level (observed)" or "wind (10 m)"."""
    text = split_units(name)[1]
    remarks = ("at", "a", "b", *(() if plain(name) in SPELLINGS["time"] else ("min",)))
    if text is None or text.lower() in remarks:
        return None
    spelt = standard_spelling(text)
    multiple = re.match(r"(1e|1\.e|10(\^|\*\*)|1$|0\.0*1(?! ?c?m$)|1000 ?(m3|m\^3|ft3))", spelt)
    return text if " since " in text or (_parsed(spelt) and (multiple or not spelt[0].isdigit())) else None
