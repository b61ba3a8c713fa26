"""Telling when a shell has expanded one side's pattern into two arguments."""

import re
from pathlib import Path

import numpy as np

from dynamend.errors import InputError
from dynamend.io.read.fields import Fields
from dynamend.io.read.layouts import layout_of
from dynamend.io.read.pairing import Variables, asked_pairs
from dynamend.io.reading import Data, Reading

_MEASURED = re.compile(r"obs|meas|tru|gauge|station|buoy|sat|real|exp|ref|sensor|situ|fine|dns", re.I)


def look_like_one_side(names: list[str], data: list[Data], variables: Variables, reading: Reading) -> bool:
    """Whether two files are named as a pattern's matches are, and hold the same variables in the same way."""
    first, second = map(Path, names)
    pairs = asked_pairs(variables)
    if first == second or first.suffix != second.suffix or any(sim == obs for sim, obs in pairs.items()):
        return False
    numbered = re.sub(r"\d+", "0", names[0]) == re.sub(r"\d+", "0", names[1])
    alike = first.stem[:3] == second.stem[:3] and _MEASURED.findall(names[0]) == _MEASURED.findall(names[1])
    paired = any(pairs.values())  # then each file holds both sides, whatever it is called
    if not (paired or numbered or alike):
        return False
    try:
        sides = [Fields(layout_of(each, reading, "the data"), simulation=False) for each in data]
        if not sides[0].names or sides[0].names != sides[1].names:
            return False
        if paired or numbered:
            return True
        # Observations on the simulation's own grid have gaps where it has none.
        frames = [side.field(side.names[0], static=False).read(0, 1) for side in sides]
    except InputError:
        return False
    return np.array_equal(np.isnan(frames[0]), np.isnan(frames[1]))
