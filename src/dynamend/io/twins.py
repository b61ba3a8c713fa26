"""Telling when a shell has expanded one side's pattern into two arguments."""

import re
from os.path import commonprefix
from pathlib import Path

import numpy as np

from dynamend.io.fields import Fields
from dynamend.io.layouts import layout_of
from dynamend.io.reading import Data, Reading

_MEASURED = re.compile(
    r"obs|meas|tru|gauge|station|buoy|sat|real|exp|ref|sensor|situ|data|fine|dns", re.IGNORECASE
)


def look_like_one_side(names: list[str], first: Data, second: Data, reading: Reading) -> bool:
    """Whether two files are named as a pattern's matches are, and hold the same variables in the same way."""
    one, other = map(Path, names)
    if names != sorted(names) or one.suffix != other.suffix or type(first) is not type(second):
        return False
    shared = commonprefix([one.stem, other.stem])
    numbered = re.sub(r"\d+", "0", names[0]) == re.sub(r"\d+", "0", names[1])
    if not numbered and (len(shared) < 3 or _MEASURED.search(names[1][len(commonprefix(names)) :])):
        return False
    sides = [Fields(layout_of(data, reading, "the data"), simulation=False) for data in (first, second)]
    if not sides[0].names or sides[0].names != sides[1].names:
        return False
    if numbered:
        return True
    # Observations on the simulation's own grid have gaps where it has none.
    frames = [side.field(side.names[0], static=False).read(0, 1) for side in sides]
    return np.array_equal(*map(np.isnan, frames))
