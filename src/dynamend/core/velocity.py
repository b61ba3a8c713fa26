"""Recognising the components of a velocity by their names."""

import re
from collections.abc import Collection

_LETTERED = re.compile(r"([uvw])(o|a|as|bar|wnd|vel|mean|\d+|_.*)?", re.IGNORECASE)
_INDEXED = re.compile(r"((?:u|v|vel|velocity)_?(?:mean)?[_:]?)([xyz]|(?<=:)[012])", re.IGNORECASE)


def velocity_of(name: str, names: Collection[str]) -> dict[str, str]:
    """By axis, those of `names` that make up one velocity with `name`: as u and v do, U_x and U_y, or Ux and Uy."""
    if found := _INDEXED.fullmatch(name):
        letters = next(each for each in ("xyz", "XYZ", "012") if found[2] in each)
        spelt = [found[1] + letter for letter in letters]
    elif found := _LETTERED.fullmatch(name):
        spelt = [letter + name[1:] for letter in ("UVW" if name[0].isupper() else "uvw")]
    else:
        return {}
    return {axis: each for axis, each in zip("xyz", spelt, strict=True) if each in names}
