"""Going through a simulation's own sites, block by block: at once, or as Dask tasks."""

from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import spans
from dynamend.correction.excursions import Excursions
from dynamend.correction.kriged import Kriged
from dynamend.correction.model import Estimate, Placed
from dynamend.correction.probe import Probe, Tap
from dynamend.correction.tracking import Smoother, Tracker
from dynamend.numerics.memory import Memory
from dynamend.numerics.threads import meanwhile

if TYPE_CHECKING:
    from dynamend.correction.estimation import Run

_COLUMNS = len(Estimate._fields)


@dataclass
class Sweep:
    """What `run` needs at its own sites, and what it has carried up to the last frame that it passed."""

    run: Run
    probe: Probe
    placed: Placed
    kriged: Kriged | None
    memory: Memory = field(default_factory=Memory)

    def over(self, first: int, last: int, wanted: Ints) -> Iterator[tuple[int, int, Floats]]:
        """Pass frames `first` to `last`, and give (start, stop, (column, time, site)) for the `wanted` ones."""
        excursions, ready = Excursions(), list[tuple[int, int, Floats]]()
        portions = (self._tiles(frames, offset) for offset, frames in self._portions(first, last, wanted))
        portion = next(portions, None)
        while portion:
            frames, columns, tiles = portion
            # Files are touched by this thread alone. It writes the last portion and reads the next, meanwhile.
            with meanwhile(call, tiles) as noted:
                yield from ready
                portion = next(portions, None)
            excursions.add(noted)
            present = slice(None) if self.run.present is None else self.run.present
            ready = [(int(frames[0]), int(frames[-1]) + 1, columns[:, :, present])]
        yield from ready
        excursions.report(self.run.field)

    def _portions(self, first: int, last: int, wanted: Ints) -> Iterator[tuple[int, Ints]]:
        """Advance block by block, and give the block's first frame with each run of wanted frames in it."""
        inputs = self.run.model.inputs
        for start, stop in spans(last - first, inputs.width):
            block = inputs.read(self.run.fields, first + start, first + stop, self.memory)
            self.probe.advance(block)
            self.placed.advance(block)
            inside = wanted[(wanted >= first + start) & (wanted < first + stop)]
            for together in np.split(inside, np.flatnonzero(np.diff(inside) > 1) + 1) if len(inside) else ():
                yield first + start, together

    def _tiles(self, frames: Ints, offset: int) -> tuple[Ints, Floats, list[Callable[[], Excursions]]]:
        """The frames, their columns to come, and the pieces of work that fill them, each small enough for the cache."""
        simulated = self.run.field.read(frames[0], frames[-1] + 1)
        added = self.kriged.everywhere(self.run.times[frames]) if self.kriged else None
        columns, frame = np.empty((_COLUMNS, *simulated.shape)), frames[:, None] - offset
        probe, placed = _branched([self.probe, self.placed])  # which go on to the next block

        def fill(places: Ints) -> Excursions:
            rows = probe.rows(frame, np.zeros(frame.shape), places[None])
            span, noted = slice(places[0], places[-1] + 1), Excursions()
            found = placed.estimate(rows, simulated[:, span], added and added.part(span))
            for column, values in zip(columns, found, strict=True):
                column[:, span] = values
            noted.note(rows)
            return noted

        parts = self.probe.portions(np.arange(simulated.shape[1]), len(frames))
        return frames, columns, [partial(fill, places) for places in parts]


def lazy_columns(run: Run) -> Any:
    """A Dask array (column, time, site).

    A chain of light tasks carries the memory from chunk to chunk, and the estimates hang off it side by side.
    """
    import dask.array
    from dask import delayed

    sites = len(run.field.sites) if run.present is None else len(run.present)
    sweep, carried, chunks = delayed(run.sweep, pure=False)(run.times), None, []
    for start, stop in spans(len(run.times), sites):
        estimate = delayed(_estimate, pure=False)(sweep, carried, start, stop)
        chunks.append(dask.array.from_delayed(estimate, (_COLUMNS, stop - start, sites), float))
        carried = delayed(_carry, pure=False)(sweep, carried, start, stop)
    return dask.array.concatenate(chunks, axis=1)


def _estimate(sweep: Sweep, carried: Any, start: int, stop: int) -> Floats:
    parts = _resumed(sweep, carried).over(start, stop, np.arange(start, stop))
    return np.concatenate([columns for _, _, columns in parts], axis=1)


def _carry(sweep: Sweep, carried: Any, start: int, stop: int) -> Any:
    own = _resumed(sweep, carried)
    for _ in own.over(start, stop, np.arange(0)):
        pass
    if own.kriged:
        own.kriged.tracker.states(own.run.times[stop - 1 : stop])
    return own.memory, own.kriged and own.kriged.forward.progress


def _resumed(sweep: Sweep, carried: Any) -> Sweep:
    """Tasks share `sweep` and may run twice, so each works on a copy of the parts that change."""
    own = _branched(sweep)
    own.memory, progress = deepcopy(carried or (sweep.memory, sweep.kriged and sweep.kriged.forward.progress))
    if own.kriged:
        own.kriged.forward.progress = progress
    return own


def _branched(value: Any) -> Any:
    if isinstance(value, list):
        return [_branched(item) for item in value]
    if isinstance(value, Sweep | Probe | Tap | Placed | Kriged | Tracker | Smoother):
        value = copy(value)
        vars(value).update({name: _branched(part) for name, part in vars(value).items()})
    return value
