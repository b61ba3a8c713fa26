"""Stretches of frames, as a term of a field's step is fitted to them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.gridded import GriddedTrajectories
from dynamend.flowmap.stepper import Drive

_RARE = 0.2


class Transitions(NamedTuple):
    """Arrays by (stretch, row, ...). `states` have no gaps; `known` is 1 where they were measured or estimated.

    `solved` is the step that is to be corrected, from each stretch's first row.
    """

    states: Any
    known: Any
    inputs: Any
    times: Any
    solved: Any

    @classmethod
    def of(cls, data: GriddedTrajectories, rows: Ints, steps: int) -> Transitions:
        """From each of `rows`, with persistence as the step so far."""
        index = rows[:, None] + np.arange(steps + 1)
        states = data.filled[index]
        return cls(
            states, np.isfinite(data.states[index]), data.inputs[index], data.times[index], states[:, 0]
        )

    def solved_by(self, step: Callable[[Floats, Drive], Floats]) -> Transitions:
        """Stretches at which it fails are left out."""
        with np.errstate(all="ignore"):
            solved = step(self.states[:, 0], self.drive(0))
            return self._replace(solved=solved).take(
                np.abs(solved).max(axis=1) < 1e3 * np.abs(self.states).max()
            )

    @property
    def stretches(self) -> int:
        return len(self.states)

    @property
    def steps(self) -> int:
        return int(self.states.shape[1]) - 1

    def take(self, chosen: Any) -> Transitions:
        return Transitions(*(part[chosen] for part in self))

    def drive(self, row: Any) -> Drive:
        time = self.times[:, row, None]
        return Drive(self.inputs[:, row], self.inputs[:, row + 1], time, self.times[:, row + 1, None] - time)


def drawn_rows(data: GriddedTrajectories, steps: int, most: float, seed: int = 0) -> Ints:
    """Up to `most` random rows that `steps` more follow: of stretches without gaps, unless those are rare."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(data.rows_left >= steps))
    gaps = np.r_[0, np.cumsum(~data.complete)]
    whole = rows[gaps[rows + steps + 1] == gaps[rows]]
    return np.sort((whole if len(whole) >= _RARE * len(rows) else rows)[: int(np.ceil(most))])
