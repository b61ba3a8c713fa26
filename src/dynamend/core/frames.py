"""Reading a field in blocks, and between its frames."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field

BLOCK_VALUES = 2**22
_GAP_STEPS = 2.5
_SAMPLE_FRAMES = 16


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
    intervals = np.append(np.diff(frames), np.inf)
    beside = np.minimum(np.append(intervals[1:], np.inf), np.append(np.inf, intervals[:-1]))
    beside[np.isinf(beside)] = step
    bridged = intervals <= _GAP_STEPS * np.maximum(step, beside)
    before, share, covered = np.empty(len(times), np.int32), np.empty(len(times)), np.empty(len(times), bool)
    for rows in (slice(*span) for span in spans(len(times), 8)):
        before[rows] = frame = (np.searchsorted(frames, times[rows] + slack, side="right") - 1).clip(0)
        elapsed = times[rows] - frames[frame]
        inside = (elapsed > slack) & bridged[frame]
        share[rows] = np.where(inside, elapsed / intervals[frame], 0)
        covered[rows] = inside | (np.abs(elapsed) <= slack)
    return before, share, covered


def rows_by_block(frame: Ints, wanted: Bools, frames: int, width: int) -> Iterator[tuple[int, int, Ints]]:
    """(start, stop, the wanted rows whose frame is in it) for each block, up to the last that has any."""
    rows = np.flatnonzero(wanted)
    ordered = frame[rows]
    if (ordered[1:] < ordered[:-1]).any():
        rows = rows[np.argsort(ordered, kind="stable")]
        ordered = frame[rows]
    for start, stop in spans(min(frames, ordered[-1] + 1) if len(rows) else 0, width):
        yield start, stop, rows[slice(*np.searchsorted(ordered, np.array([start, stop], ordered.dtype)))]


def between(values: Floats, frame: Ints, share: Floats) -> Floats:
    """`values`, whose first axis is the frame, at `share` of the way from each `frame` to the next."""
    first = values[frame]
    if not share.any():
        return first
    return first + share.reshape(share.shape + (1,) * (values.ndim - 1)) * (
        values[frame + (share > 0)] - first
    )


def on_times(field: Field, times: Floats) -> Field:
    """The field at other times, linear between its frames and NaN where they do not cover."""
    if field.times is None:
        return replace(
            field, times=times, read=lambda start, stop: field.read(0, 1).repeat(stop - start, axis=0)
        )
    if np.array_equal(field.times, times):
        return field
    frame, share, covered = bracket(field.times, times)

    def read(start: int, stop: int) -> Floats:
        values = np.full((stop - start, len(field.sites)), np.nan)
        rows = start + np.flatnonzero(covered[start:stop])
        size = max(1, BLOCK_VALUES // len(field.sites))
        for part in np.split(rows, np.flatnonzero(np.diff(frame[rows] // size)) + 1) if len(rows) else ():
            first, last = frame[part[0]], frame[part[-1]] + (share[part[-1]] > 0)
            values[part - start] = between(field.read(first, last + 1), frame[part] - first, share[part])
        return values

    return replace(field, times=times, read=read, spans=None)


def components(field: Field) -> list[Field]:
    """A direction as its sine and cosine, which can be averaged; any other field as it is."""
    if not field.circular:
        return [field]

    def part(function: np.ufunc) -> Field:
        def read(start: int, stop: int) -> Floats:
            return function(np.radians(field.read(start, stop)))

        return replace(field, name=f"{function.__name__}({field.name})", read=read, circular=False)

    return [part(np.sin), part(np.cos)]


def sample_frames(field: Field, first: float = -np.inf, last: float = np.inf) -> Ints:
    """A few frames, spread from time `first` to `last`."""
    times = np.asarray(field.times)
    ends = np.searchsorted(times, [first, last]).clip(0, len(times) - 1)
    count = np.clip(BLOCK_VALUES // len(field.sites), 2, _SAMPLE_FRAMES)
    return np.unique(np.linspace(ends[0], ends[1], count).round().astype(int))


def at_frames(field: Field, frames: Ints) -> Floats:
    return np.vstack([field.read(frame, frame + 1) for frame in frames])
