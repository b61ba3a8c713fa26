"""An archive's totals since each issue, as the amounts between its leads and back."""

from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Bools, Floats, Ints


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

    def totals(self, steps: Floats) -> Floats:
        """Along the first axis."""
        totals = steps.copy()
        totals[self.empty] = 0
        for lead in np.unique(self.leads[self.carries]):
            cells = np.flatnonzero(self.carries & (self.leads == lead))
            totals[cells] += totals[self.previous[cells]]
        return totals
