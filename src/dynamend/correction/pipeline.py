"""The one driver that takes blocks of time through stages: at once, as Dask tasks, or just to carry their state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any, Protocol

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.frames import spans
from dynamend.correction.features.excursions import Excursions
from dynamend.correction.target import Request, Target
from dynamend.numerics.threads import meanwhile
from dynamend.predictive.quantiles import Predictive

type States = tuple[Any, ...]


@dataclass(frozen=True)
class Block:
    """Frames `start` to `stop`, and what the stages so far have found for each variable.

    `columns` are (column, ...), with the shape of `simulated` after that. `regimes` are those of a `Correlation`.
    """

    start: int
    stop: int
    request: Request
    simulated: dict[str, Floats] = field(default_factory=dict)
    features: dict[str, Any] = field(default_factory=dict)
    increments: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Floats] = field(default_factory=dict)
    predictive: dict[str, Predictive] = field(default_factory=dict)
    regimes: dict[str, Sequence[Floats | float]] = field(default_factory=dict)
    shifts: dict[str, Floats] = field(default_factory=dict)
    excursions: dict[str, Excursions] = field(default_factory=dict)

    @property
    def asked(self) -> bool:
        return bool(len(self.request.wanted))

    def noting(self, name: str, **found: Any) -> Block:
        return replace(self, **{key: getattr(self, key) | {name: value} for key, value in found.items()})


class Stage(Protocol):
    """`step` is pure: it changes neither argument, so a task may run twice."""

    @property
    def start(self) -> Any: ...

    def step(self, state: Any, block: Block) -> tuple[Any, Block]: ...


@dataclass(frozen=True)
class Pipeline:
    """`readers` touch files, and so run on the calling thread. The other `stages` work meanwhile.

    `width` is about how many numbers the work on one frame takes.
    """

    target: Target
    width: int
    readers: Sequence[Stage]
    stages: Sequence[Stage] = ()

    def run(
        self, states: States | None = None, first: int = 0, last: int | None = None, asking: bool = True
    ) -> Iterator[tuple[States, Block]]:
        """Each block from frame `first` to `last`, with the states after it."""
        states = states or tuple(stage.start for stage in (*self.readers, *self.stages))
        count = len(self.readers)
        read = self._read(states[:count], first, self.target.end if last is None else last, asking)
        later = states[count:]
        current, ready = next(read, None), list[tuple[States, Block]]()
        while current:
            with meanwhile(partial(_through, self.stages, later), [current[1]]) as results:
                yield from ready
                upcoming = next(read, None)
            later, block = results[0]
            ready, current = (
                [
                    (
                        (*current[0], *later),
                        replace(block, features={}, increments={}, predictive={}, regimes={}),
                    )
                ],
                upcoming,
            )
        yield from ready

    def carried(self, states: States | None, first: int, last: int) -> States | None:
        """The states after those frames, with nothing estimated."""
        for after, _ in self.run(states, first, last, asking=False):
            states = after
        return states

    def _read(self, states: States, first: int, last: int, asking: bool) -> Iterator[tuple[States, Block]]:
        for start, stop in ((first + a, first + b) for a, b in spans(last - first, self.width)):
            request = self.target.request(start, stop if asking else start)
            block = Block(start, min(stop + self.target.overlap, len(self.target.times)), request)
            states, block = _through(self.readers, states, block)
            yield states, block


def _through(stages: Sequence[Stage], states: States, block: Block) -> tuple[States, Block]:
    after = []
    for stage, state in zip(stages, states, strict=True):
        state, block = stage.step(state, block)
        after.append(state)
    return tuple(after), block


def in_chunks(make: Any, collect: Any, first: int, last: int, shape: tuple[int, ...]) -> Any:
    """A Dask array (..., time, site) of frames `first` to `last`, where `shape` is that of one frame.

    `make()` gives the pipeline, and `collect` turns its blocks into a chunk. A chain of light tasks carries the
    states from chunk to chunk, and the estimates hang off it side by side.
    """
    import dask.array
    from dask import delayed

    pipeline, chunks = delayed(make, pure=False)(), []
    states = delayed(_carry, pure=False)(pipeline, None, 0, first)
    for start, stop in ((first + a, first + b) for a, b in spans(last - first, prod(shape) // 4)):
        chunk = delayed(_estimate, pure=False)(pipeline, collect, states, start, stop)
        chunks.append(dask.array.from_delayed(chunk, (*shape[:-1], stop - start, shape[-1]), float))
        states = delayed(_carry, pure=False)(pipeline, states, start, stop)
    return dask.array.concatenate(chunks, axis=-2)


def _carry(pipeline: Pipeline, states: States | None, start: int, stop: int) -> States | None:
    return pipeline.carried(states, start, stop)


def _estimate(pipeline: Pipeline, collect: Any, states: States | None, start: int, stop: int) -> Floats:
    return np.concatenate([*collect(pipeline.run(states, start, stop))], axis=-2)
