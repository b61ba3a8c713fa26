"""Reading a field in blocks, and between its frames."""

from collections.abc import Iterator

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field

BLOCK_VALUES = 2**22
_GAP_STEPS = 2.5


def spans(frames: int, width: int) -> Iterator[tuple[int, int]]:
    """(start, stop) of blocks that hold a bounded number of values at `width` values a frame."""
    size = max(1, BLOCK_VALUES // max(width, 1))
    return ((start, min(start + size, frames)) for start in range(0, frames, size))


def blocks(field: Field) -> Iterator[Floats]:
    frames = 1 if field.times is None else len(field.times)
    return (field.read(start, stop) for start, stop in spans(frames, len(field.sites)))


def usual_step(times: Floats) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else 1.0


def bracket(frames: Floats, times: Floats, step: float | None = None) -> tuple[Ints, Floats, Bools]:
    """For each time: the frame at or before it, the next frame's share, and whether the frames cover it.

    They do not cover the inside of a gap, which is an interval much longer than usual and than its
    neighbours; a run that goes over to coarser output has no gaps.
    """
    step = step or usual_step(frames)
    slack = 1e-4 * step
    before = (np.searchsorted(frames, times + slack, side="right") - 1).clip(0)
    intervals = np.append(np.diff(frames), np.inf)
    beside = np.minimum(np.append(intervals[1:], np.inf), np.append(np.inf, intervals[:-1]))
    beside[np.isinf(beside)] = step
    bridged = intervals <= _GAP_STEPS * np.maximum(step, beside)
    elapsed = times - frames[before]
    on_frame = np.abs(elapsed) <= slack
    covered = on_frame | ((elapsed > 0) & bridged[before])
    return before, np.where(covered & ~on_frame, elapsed / intervals[before], 0.0), covered
