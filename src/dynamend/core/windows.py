"""Choosing the frames of a long record that are learned from."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Ints
from dynamend.core.trajectories import LONGEST_FILLED_GAP

MOST_VALUES = 100_000_000
RUNS_TO_HOLD_WHOLE = 7
FEWEST_FRAMES = 4 * RUNS_TO_HOLD_WHOLE
_USUAL_VALUES, _USEFUL_FRAMES = 2**24, 256
_GOLDEN = (5**0.5 - 1) / 2


class Window(NamedTuple):
    """Consecutive frames of the run with that number."""

    run: int
    start: int
    stop: int


def affordable_frames(width: int) -> int:
    """At `width` values a frame. Very large frames get more memory, since a few would teach nothing."""
    return min(max(_USUAL_VALUES // width, _USEFUL_FRAMES), MOST_VALUES // width)


def windows(lengths: Sequence[int], frames: int) -> list[Window]:
    """At most so many `frames` of runs of these `lengths`: all, or else windows of up to 4 √frames.

    Tile k from the end has the rank frac(k φ), with φ the golden ratio. The lowest ranks are evenly spread, and
    unlike every n-th tile they cannot all fall in one season. The first tile and the last are always taken.
    """
    if sum(lengths) <= frames:
        return [Window(run, 0, length) for run, length in enumerate(lengths)]
    longest = min(int(4 * frames**0.5), frames // RUNS_TO_HOLD_WHOLE)
    tiles = [
        Window(run, start, stop)
        for run, length in enumerate(lengths)
        for start, stop in pairwise(np.linspace(0, length, -(-length // longest) + 1).astype(int).tolist())
    ]
    ranks = np.arange(len(tiles))[::-1] * _GOLDEN % 1
    ranks[0] = 0
    order = np.argsort(ranks)
    taken = np.cumsum([tiles[k].stop - tiles[k].start for k in order]) <= frames
    return [tiles[k] for k in np.sort(order[taken])]


def without_outages(steps: Ints) -> Ints:
    """The ascending `steps` and all between them, except in gaps far longer than usual. Lone steps are left out."""
    gaps = np.diff(steps)
    if not len(gaps):
        return steps[:0]
    kept = gaps <= LONGEST_FILLED_GAP * np.median(gaps)
    edges = np.flatnonzero(np.diff(np.r_[False, kept, False])).reshape(-1, 2)
    return np.concatenate([np.arange(first, last + 1) for first, last in steps[edges]])
