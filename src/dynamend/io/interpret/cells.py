"""A table's rows as cells of a (time, site) array, which may have gaps."""

from collections.abc import Callable

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.sites import Sites
from dynamend.core.spans import logging_steps

_WASTEFUL = 8  # cells for each row
_STEADY = 0.02  # of a step


def on_one_clock(times: Floats, site: Ints) -> tuple[Floats, Floats | None]:
    """Stations that log at one step, each at its own offset, share frames. Returns those times, and the offsets.

    Otherwise each station would add its own frames, and the work would grow with the square of their number.
    """
    count = site.max() + 1
    if len(np.unique(times)) * count <= _WASTEFUL * len(times):
        return times, None
    step = float(np.median(logging_steps(times, site)))
    if not step > 0:
        return times, None
    first = times[np.unique(site, return_index=True)[1]]
    lags = first - step * np.round(first / step)
    frames = step * np.round((times - lags[site]) / step)
    steady = np.abs(frames + lags[site] - times).max() < _STEADY * step
    return (frames, lags) if steady and np.ptp(lags) > 1e-6 * step else (times, None)


class Cells:
    """The (frame, site) of each usable row of a table, in that order."""

    def __init__(
        self,
        rows: Ints,
        frame: Ints,
        site: Ints,
        times: Floats,
        calendar: str | None,
        sites: Sites,
        lags: Floats | None,
    ) -> None:
        order = np.argsort(frame * len(sites) + site, kind="stable")
        self.rows, self.frame, self.site = rows[order], frame[order], site[order]
        self.times, self.calendar, self.sites, self.lags = times, calendar, sites, lags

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
