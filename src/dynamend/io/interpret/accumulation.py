"""Running totals, such as a forecast's rain since its start, as the amount of each step and back."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import BLOCK_VALUES, spans
from dynamend.core.intervals import is_probability
from dynamend.core.observations import Points
from dynamend.core.periods import DAY
from dynamend.core.spans import Spans
from dynamend.errors import InputError
from dynamend.io.interpret.timing import Stated

_ROUNDING = 1e-4  # of the largest total: packed values may fall by their last digit
_FEWEST_RISES, _FEWEST_RISING_STEPS = 12, 4
_SIGNED = r"flux|evapo|net|thermal"  # such totals fall without starting afresh
_SAMPLE_FRAMES = 200


@dataclass(frozen=True)
class Accumulation:
    """total[k] = carry[k] · total[previous[k]] + gain[k] · step[k]. A total that starts afresh carries 0.

    The gain is 1 for a sum. Where the `first` frame's start is not known, it has no step but is passed on.
    """

    previous: Ints
    carry: Floats
    gain: Floats
    first: Floats | None = None

    def steps(self, read: Callable[[int, int], Floats], start: int, stop: int) -> Floats:
        origin, own = int(self.previous[start:stop].min()), np.s_[start:stop, None]
        totals = read(origin, stop)
        earlier = np.where(self.carry[own] > 0, totals[self.previous[start:stop] - origin], 0)
        steps = (totals[start - origin :] - self.carry[own] * earlier) / self.gain[own]
        steps[(steps < 0) & (steps > -_ROUNDING * earlier)] = 0
        if start == 0 and self.first is not None:
            steps[0, self.first != 0] = np.nan
        return steps

    def totals(
        self, blocks: Iterable[tuple[int, int, Mapping[str, Floats]]]
    ) -> Iterator[tuple[int, int, dict[str, Floats]]]:
        """Every column but a probability adds up, so that its differences are again each step's."""
        held: dict[str, Floats] = {}
        for start, stop, columns in blocks:
            found = {}
            for name, steps in columns.items():
                found[name], held[name] = self._added(name, steps, start, held.get(name, 0.0))
            yield start, stop, found

    def whole(self, name: str, steps: Any) -> Any:
        """The same for a Dask array of all frames."""
        return steps.rechunk({0: -1, 1: "auto"}).map_blocks(self._sites_added, name, dtype=float)

    def _sites_added(self, steps: Floats, name: str, block_info: Any = None) -> Floats:
        sites = slice(*block_info[0]["array-location"][1])
        return replace(self, first=None if self.first is None else self.first[sites])._added(
            name, steps, 0, 0.0
        )[0]

    def _added(self, name: str, steps: Floats, start: int, held: Any) -> tuple[Floats, Floats]:
        if is_probability(name):
            return steps, held
        totals = np.empty_like(steps)
        for k, step in enumerate(steps, start):
            if k == 0 and self.first is not None:
                step = np.where(self.first != 0, self.first * (not name.endswith("_std")), step)
            totals[k - start] = total = self.carry[k] * held + self.gain[k] * step
            held = np.where(np.isnan(total), held, total)
        return totals, held


def by_bounds(times: Floats, own: Spans) -> tuple[Accumulation, Spans] | None:
    """If spans that follow each other share their start; with the spans of the steps."""
    start, end, known = times + own.before, times + own.after, own.length > 0
    latest = np.maximum.accumulate(np.where(known, np.arange(len(times)), 0))
    previous = np.r_[0, latest[:-1]]
    nested = known & known[previous] & (start == start[previous]) & (end > end[previous])
    if not nested.any() or own.statistic not in ("sum", "mean"):
        return None
    carry = np.where(
        nested, 1.0 if own.statistic == "sum" else own.length[previous] / own.length.clip(1e-300), 0
    )
    gain = np.ones(len(times)) if own.statistic == "sum" else 1 - carry
    steps = replace(own, before=np.where(nested, end[previous] - times, own.before))
    return Accumulation(previous, carry, gain), steps


def by_values(field: Field, stated: Stated, what: str) -> Accumulation | None:
    """If it is said to accumulate, or is a sum that falls at one or two times of day at most. A fall is a new start."""
    count, hours = len(np.asarray(field.times)), np.asarray(field.times) % DAY
    said = stated.statistic == "accumulated"
    if not said and (stated.by_option or count < 3):
        return None
    sample = field.read(0, min(count, _SAMPLE_FRAMES, max(4 * BLOCK_VALUES // len(field.sites), 8)))
    rises, drops = _changes(sample[:-1], sample[1:])
    rising, falling = (np.unique(hours[1 : len(sample)][moves.any(axis=1)]) for moves in (rises, drops))
    grows = not drops.any() or (bool(field.calendar) and len(falling) <= min(2, len(rising) // 4))
    if re.search(_SIGNED, field.description.lower()) and not grows:
        starts = _sawtooth(sample, hours[: len(sample)])
        fresh = np.isin(hours, starts) | (np.arange(count) == 0)
        return _stepping(fresh, sample[0]) if said or len(starts) else None
    if not (said or (grows and _are_enough(rises.sum(), rises.any(axis=1).sum()))):
        return None
    fresh, (moving, wet) = np.ones(count, bool), np.zeros((2, count), bool)
    for start, stop in spans(count - 1, len(field.sites)):
        block = field.read(start, stop + 1)
        rises, drops = _changes(block[:-1], block[1:])
        fresh[start + 1 : stop + 1], moving[start + 1 : stop + 1] = (
            drops.any(axis=1),
            (rises | drops).any(axis=1),
        )
        wet[start + 1 : stop + 1] = (block[:-1] > 0).any(axis=1)
    if stated.statistic == "accumulated":
        _refuse_falling(fresh[1:].sum(), moving.sum(), what)
    for hour in np.unique(hours[fresh & wet]) if field.calendar else ():
        shown = fresh[wet & (hours == hour)]
        fresh[hours == hour] |= shown.sum() > max(len(shown) / 2, 1)  # a wetter start hides the fall
    return _stepping(fresh, sample[0])


def _stepping(fresh: Bools, first: Floats) -> Accumulation:
    return Accumulation(
        np.arange(-1, len(fresh) - 1).clip(0), 1.0 * ~fresh, np.ones(len(fresh)), first.copy()
    )


def _sawtooth(frames: Floats, hours: Floats) -> Floats:
    """The time of day at which a total of either sign starts afresh: its size collapses there, and else grows."""
    distinct, hour = np.unique(hours[1:], return_inverse=True)
    sizes = np.nansum(np.abs(frames), axis=1)
    ratio = np.bincount(hour, sizes[1:]) / np.bincount(hour, sizes[:-1]).clip(1e-300)
    return distinct[ratio < 0.3] if (ratio < 0.3).sum() == 1 and np.mean(ratio > 0.9) > 0.8 else distinct[:0]


def steps_of_rows(points: Points, values: Floats, stated: Stated, what: str) -> tuple[Floats, Floats] | None:
    """For observations that accumulate: each row's amount since the one before at its place, and the time since."""
    known = np.flatnonzero(np.isfinite(values) & np.isfinite(points.times))
    order = known[np.lexsort((points.times[known], points.place[known]))]
    same = np.diff(points.place[order]) == 0
    earlier, later = order[:-1][same], order[1:][same]
    rises, drops = _changes(values[earlier], values[later])
    if stated.statistic == "accumulated":
        _refuse_falling(drops.sum(), (rises | drops).sum(), what)
    elif (
        stated.by_option
        or drops.any()
        or not _are_enough(rises.sum(), len(np.unique(points.times[later[rises]])))
    ):
        return None
    steps, since = np.full((2, len(values)), np.nan)
    steps[later] = np.where(drops, values[later], (values[later] - values[earlier]).clip(0))
    since[later] = points.times[later] - points.times[earlier]
    return steps, since


def only_rises(earlier: Floats, later: Floats) -> bool:
    rises, drops = _changes(earlier, later)
    return bool(rises.any() and not drops.any())


def _changes(earlier: Floats, later: Floats) -> tuple[Bools, Bools]:
    slack = _ROUNDING * np.fmax.reduce(np.abs(earlier), None, initial=0)
    return later - earlier > slack, earlier - later > slack


def _are_enough(rises: int, steps: int) -> bool:
    return rises >= _FEWEST_RISES and steps >= _FEWEST_RISING_STEPS


def _refuse_falling(drops: int, changes: int, what: str) -> None:
    if drops > max(0.4 * changes, 3):
        raise InputError(
            f"{what} is taken for a running total, but falls in {drops:,} of {changes:,} steps. If it holds each "
            "step's own amount, say so with --statistic NAME=sum."
        )
