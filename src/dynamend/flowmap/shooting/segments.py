"""The short stretches of the data that a stepper's free runs are fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.pairs import Pairs, drive_between, spread_out
from dynamend.flowmap.stepper import Drive

FAR = 30  # standard deviations; a segment that strays so far is held there, to keep the cost finite


@dataclass(frozen=True, eq=False)
class Segments:
    """`rows` (1 + step, segment) are stacked rows of `data`. A short segment repeats its last row."""

    data: Trajectories
    rows: Ints
    free: bool = True

    @classmethod
    def of(cls, data: Trajectories, steps: int, most_rows: int) -> Segments:
        """Single steps start from the measured row. Longer segments tile the runs, from free starts."""
        if steps == 1:
            firsts = Pairs.of(data, most_rows).rows
            return cls(data, np.stack([firsts, firsts + 1]), free=False)
        ends = np.cumsum([len(run) for run in data.runs])
        edges = [
            np.linspace(end - len(run), end, -(-len(run) // (steps + 1)) + 1).round().astype(int)
            for run, end in zip(data.runs, ends, strict=True)
        ]
        firsts, stops = np.concatenate([e[:-1] for e in edges]), np.concatenate([e[1:] for e in edges])
        kept = spread_out(data, firsts, max(most_rows // (steps + 1), 1))
        return cls(data, np.minimum(firsts + np.arange((stops - firsts).max())[:, None], stops - 1)[:, kept])

    @cached_property
    def measured(self) -> Floats:
        """(1 + step, segment, state)."""
        repeats = np.diff(self.rows, axis=0, prepend=-1) == 0
        measured = self._along(self.data.states)
        measured[repeats] = np.nan
        return measured

    @cached_property
    def drive(self) -> Drive:
        """(step, segment, ...) arrays."""
        flat = drive_between(self.data, self.rows[:-1].ravel(), self.rows[1:].ravel())
        return Drive(*(part.reshape(*self.rows[1:].shape, part.shape[1]) for part in flat))

    @cached_property
    def drives(self) -> list[Drive]:
        return [Drive(*parts) for parts in zip(*self.drive, strict=True)]

    @cached_property
    def freedom(self) -> Floats:
        """For each state, how many measurements are left once the starts are spent."""
        return np.maximum(np.isfinite(self.measured).sum(axis=(0, 1)) - self.rows.shape[1], 1)

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """Between which paths are held."""
        near = self._along(self.data.interpolated)
        return near - FAR * self.data.spread, near + FAR * self.data.spread

    def _along(self, states: Floats) -> Floats:
        """(1 + step, segment, state), with the segments side by side in memory."""
        return np.ascontiguousarray(states[self.rows].mT).mT
