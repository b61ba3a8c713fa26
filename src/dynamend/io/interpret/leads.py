"""An archive's totals since each issue, as the amounts between its leads and back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dynamend.arrays import Bools, Floats, Ints


class Running(Protocol):
    """Turns a running total into its steps and back: arrays over a table's rows, or a dataset's variables."""

    def steps(self, totals: Any) -> Any: ...

    def totals(self, steps: Any) -> Any: ...

    def chances(self, steps: Any) -> Any:
        """Probabilities that each step exceeds an amount, with none at lead 0."""


@dataclass(frozen=True)
class LeadSteps:
    """Cell by cell: step = total - total[previous] where it `carries` on from that, over a `length` of time.

    A cell at lead 0 is `empty`. So that a band has no hole there, its `source` is the latest forecast's step.
    """

    previous: Ints
    carries: Bools
    source: Ints
    length: Floats
    leads: Floats
    empty: Bools

    @classmethod
    def of(cls, issue: Floats, valid: Floats, place: Ints, start: Floats) -> LeadSteps:
        """Each total runs from its `start`, which is NaN where it is absent."""
        cell, leads = np.arange(len(valid)), valid - issue
        usable = np.flatnonzero(valid > start)
        empty = (leads == 0) & ~(valid > start)
        previous, source = cell.copy(), cell.copy()
        order = usable[np.lexsort((valid[usable], start[usable], issue[usable], place[usable]))]
        same = (np.diff(issue[order]) == 0) & (np.diff(place[order]) == 0) & (np.diff(start[order]) == 0)
        previous[order[1:][same]] = order[:-1][same]
        order = np.lexsort((leads, valid, place))
        same = (np.diff(valid[order]) == 0) & (np.diff(place[order]) == 0) & empty[order[:-1]]
        source[order[:-1][same]] = order[1:][same]
        carries = previous != cell
        return cls(
            previous,
            carries,
            source,
            np.nan_to_num(valid - np.where(carries, valid[previous], start))[source],
            leads,
            empty,
        )

    @property
    def adds_up(self) -> bool:
        return bool(self.carries.any() or self.empty.any())

    def between(self, totals: Callable[[Ints], Floats], cells: Ints) -> Floats:
        """The steps of some cells, along a first axis."""
        steps, carries = totals(cells), self.carries[cells]
        if carries.any():
            steps[carries] -= totals(self.previous[cells[carries]])
        return steps

    def summed(self, steps: Callable[[Ints], Floats], cells: Ints) -> Floats:
        """The totals of some cells, along a first axis."""
        needed, new = np.zeros(len(self.leads), bool), cells
        while len(new):
            needed[new] = True
            new = self.previous[new][~needed[self.previous[new]]]
        own = np.flatnonzero(needed)
        totals, carries, leads = steps(own), self.carries[own], self.leads[own]
        totals[self.empty[own]] = 0
        for lead in np.unique(leads[carries]):
            rows = np.flatnonzero(carries & (leads == lead))
            totals[rows] += totals[np.searchsorted(own, self.previous[own[rows]])]
        return totals[np.searchsorted(own, cells)]

    def steps(self, totals: Floats) -> Floats:
        return self.between(totals.__getitem__, np.arange(len(totals)))

    def totals(self, steps: Floats) -> Floats:
        return self.summed(steps.__getitem__, np.arange(len(steps)))

    def chances(self, steps: Floats) -> Floats:
        return np.where(self.empty, 0, steps)
