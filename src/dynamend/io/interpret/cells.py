"""A table's rows as cells of a (time, site) array, which may have gaps."""

from collections.abc import Callable

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.sites import Sites


class Cells:
    """The (frame, site) of each usable row of a table, in that order."""

    def __init__(
        self, rows: Ints, frame: Ints, site: Ints, times: Floats, calendar: str | None, sites: Sites
    ) -> None:
        order = np.argsort(frame * len(sites) + site, kind="stable")
        self.rows, self.frame, self.site = rows[order], frame[order], site[order]
        self.times, self.calendar, self.sites = times, calendar, sites

    def within(self, start: int, stop: int) -> slice:
        return slice(*np.searchsorted(self.frame, [start, stop]))

    def per_site(self, values: Floats) -> Floats:
        result, known = np.full(len(self.sites), np.nan), ~np.isnan(values)
        result[self.site[known]] = values[known]
        return result

    def reader(self, values: Floats) -> Callable[[int, int], Floats]:
        def read(start: int, stop: int) -> Floats:
            part = self.within(start, stop)
            known = ~np.isnan(values[part])
            block = np.full((min(stop, len(self.times)) - start, len(self.sites)), np.nan)
            block[self.frame[part][known] - start, self.site[part][known]] = values[part][known]
            return block

        return read
