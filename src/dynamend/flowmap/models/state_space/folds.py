"""Blocks of the training data that a state-space model is fitted without, and judged on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynamend.arrays import Bools, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.held_out import Part, Windows
from dynamend.flowmap.models.state_space.record import Record
from dynamend.flowmap.models.state_space.shooting import LANE

SHORT = 2500  # rows, below which every block takes its turn to be held out
_HISTORY, _STEPS, _WINDOWS = 32, 256, 32


@dataclass(frozen=True, eq=False)
class Fold:
    """`fitted` and `held` are row numbers in `data`, and in `whole`, which is the same in standard units."""

    data: Trajectories
    whole: Record
    fitted: Ints
    held: Ints
    windows: int = _WINDOWS

    @cached_property
    def record(self) -> Record:
        return self.whole[self.fitted]

    @cached_property
    def seen(self) -> Windows:
        return self._windows(self.fitted)

    @cached_property
    def unseen(self) -> Windows:
        return self._windows(self.held)

    def _windows(self, rows: Ints) -> Windows:
        history = int(np.clip(self.whole.run_length // 8, 1, _HISTORY))
        piece, run_of = self.whole[rows], np.cumsum(self.whole.age == 0) - 1
        runs = []
        for first, more in zip(rows[piece.age == 0], piece.rows_left[piece.age == 0], strict=True):
            age = self.whole.age[first]
            runs.append(self.data.runs[run_of[first]][max(age - history, 0) : age + more + 1])
        return Windows.over(Part(runs, history), self.data, self.windows, _STEPS)


def folds(data: Trajectories, whole: Record, most_rows: int) -> list[Fold]:
    """Four folds of a short record, or one of a long one that is fitted on at most `most_rows` rows."""
    block = _blocks(whole)
    turn = block % 4 if len(whole) < SHORT else np.where(block % 4 == 2, 0, -1)
    count = 4 if len(whole) < SHORT else 1
    return [
        Fold(
            data,
            whole,
            spread_rows(whole, turn != k, most_rows),
            np.flatnonzero(turn == k),
            _WINDOWS // count,
        )
        for k in range(count)
    ]


def spread_rows(whole: Record, allowed: Bools, most: int) -> Ints:
    """The allowed rows or, if they are too many, stretches of them from all over the record."""
    rows = np.flatnonzero(allowed)
    if len(rows) <= most:
        return rows
    stretch = min(LANE, most // 8)
    firsts = np.linspace(0, len(rows) // stretch - 1, most // stretch).round().astype(int) * stretch
    return rows[(firsts[:, None] + np.arange(stretch)).ravel()]


def _blocks(whole: Record) -> Ints:
    """Each row's block: eight or more, with equal shares of the readings. Short runs stay whole."""
    readings = np.cumsum(np.isfinite(whole.outputs).any(axis=1)) - 1
    block = np.maximum(readings, 0) * max(8, len(whole) // LANE) // (readings[-1] + 1)
    short = whole.age + whole.rows_left < len(whole) / 16
    return np.where(short, block[np.arange(len(whole)) - whole.age], block)
