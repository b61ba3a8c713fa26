"""Small boxes of space and time cut from gridded fields, and smooth averages of derivatives over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.sites import EARTH_RADIUS_KM, Sites
from dynamend.explanation.differences import difference_weights

REACH = 3  # points on each side of a difference
FEWEST_POINTS = 2 * REACH + 3
_WIDEST = (15, 15, 9, 3)  # inner points along an axis, by the number of axes in space
_STARTS = 60
_VALUES, _MOST_BOXES, _FEWEST_BOXES = 2_000_000, 3000, 5 * _STARTS
_TRIES = 20


@dataclass(frozen=True)
class Windows:
    """`values` are (box, time, *space), and `lines` (box, point) the coordinates along each of those axes.

    An axis that is too short for derivatives has one point. `start` is each box's first frame.
    """

    values: dict[str, Floats]
    lines: list[Floats]
    start: Ints

    def __len__(self) -> int:
        return len(self.start)

    def take(self, boxes: Bools) -> Windows:
        values = {name: part[boxes] for name, part in self.values.items()}
        return Windows(values, [line[boxes] for line in self.lines], self.start[boxes])

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, line in enumerate(self.lines) if line.shape[1] > 1]

    def derivative(self, name: str, *axes: int) -> Floats:
        """At the inner points, once along each of `axes`, which may repeat."""
        values = self.values[name]
        for axis in sorted(self.long_axes, key=axes.count):
            values = np.moveaxis(values, axis + 1, -1)
            if order := axes.count(axis):
                weights = difference_weights(self.lines[axis], order, REACH)
                values = (values.reshape(len(self), -1, values.shape[-1]) @ weights.mT).reshape(
                    *values.shape[:-1], -1
                )
            else:
                values = values[..., REACH:-REACH]
            values = np.moveaxis(values, -1, axis + 1)
        return values

    def mean(self, inner: Floats) -> Floats:
        """Under a bump that vanishes smoothly at the box's edge, so that a derivative's noise cancels."""
        return np.einsum("bp,bp->b", inner.reshape(len(self), -1), self._bump)

    @cached_property
    def _bump(self) -> Floats:
        bump = np.ones((len(self), 1))
        for line in (self.lines[axis] for axis in self.long_axes):
            line = line[:, REACH - 1 : line.shape[1] - REACH + 1]
            across = (line[:, 1:-1] - line[:, :1]) / (line[:, -1:] - line[:, :1])
            along = (across * (1 - across)) ** 4 * (line[:, 2:] - line[:, :-2])
            bump = (bump[:, :, None] * along[:, None]).reshape(len(self), -1)
        return bump / bump.sum(axis=1, keepdims=True)


def time_width(frames: int, sites: Sites) -> int:
    return 2 * REACH + int(np.clip(frames // 12, 3, _WIDEST[len(sites.axes)]))


def cut_windows(fields: Mapping[str, Field], starts: Ints, width: int) -> Windows:
    """Boxes without gaps that begin at some of the frames `starts`. A field without axes is the same everywhere."""
    main, rng = next(iter(fields.values())), np.random.default_rng(0)
    sites, times = main.sites, np.asarray(main.times)
    widths = [_space_width(len(line), len(sites.axes)) for line in sites.lines]
    boxes = int(np.clip(_VALUES // (width * np.prod(widths) * len(fields)), _FEWEST_BOXES, _MOST_BOXES))
    most = _STARTS if sites.axes else boxes
    starts = starts[np.unique(np.linspace(0, len(starts) - 1, most).round().astype(int))]
    pieces: dict[str, list[Floats]] = {name: [] for name in fields}
    corners = []
    for start in starts:
        frames = {name: field.read(start, start + width) for name, field in fields.items()}
        frames = {name: np.broadcast_to(part, (width, len(sites))) for name, part in frames.items()}
        whole = np.all([np.isfinite(part).all(axis=0) for part in frames.values()], axis=0)
        corner, cells = _whole_boxes(whole, sites.shape, widths, -(-boxes // len(starts)), rng)
        corners.append(np.c_[np.full(len(corner), start), corner])
        for name, part in frames.items():
            pieces[name].append(part[:, cells].swapaxes(0, 1).reshape(len(corner), width, *widths))
    corner = np.concatenate(corners)
    lines = [
        line[first[:, None] + np.arange(size)]
        for line, first, size in zip((times, *sites.lines), corner.T, (width, *widths), strict=True)
    ]
    values = {name: np.concatenate(parts) for name, parts in pieces.items()}
    return Windows(values, _in_metres(lines) if sites.spherical else lines, corner[:, 0])


def _space_width(points: int, axes: int) -> int:
    return 2 * REACH + int(np.clip(points // 4, 3, _WIDEST[axes])) if points >= FEWEST_POINTS else 1


def _whole_boxes(
    whole: Bools, shape: Sequence[int], widths: Sequence[int], count: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """The (box, axis) corners and (box, cell) sites of up to `count` boxes in which every site is `whole`."""
    if not widths:
        return np.zeros((int(whole[0]), 0), int), np.zeros((int(whole[0]), 1), int)
    room = np.subtract(shape, widths) + 1
    drawn = rng.choice(room.prod(), min(room.prod(), _TRIES * count), replace=False)
    corners = np.unravel_index(drawn, room)
    offsets = np.ravel_multi_index(tuple(np.indices(widths).reshape(len(widths), -1)), shape)
    cells = np.ravel_multi_index(corners, shape)[:, None] + offsets
    kept = np.flatnonzero(whole[cells].all(axis=1))[:count]
    return np.stack(corners, axis=1)[kept], cells[kept]


def _in_metres(lines: list[Floats]) -> list[Floats]:
    times, lon, lat, *rest = lines
    degree = 1000 * np.radians(EARTH_RADIUS_KM)
    return [times, degree * lon * np.cos(np.radians(lat.mean(axis=1, keepdims=True))), degree * lat, *rest]
