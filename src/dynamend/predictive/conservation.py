"""The least change to a correction after which it adds no integral, or no divergence."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from dynamend.arrays import Floats
from dynamend.core.budgets import cell_sizes, slopes
from dynamend.core.sites import Sites
from dynamend.store.schema import storable

# From the raw values, the corrected ones and their standard deviations, all (variable, time, site), to new values.
type Projection = Callable[[Floats, Floats, Floats], Floats]

_LEAST_VARIANCE = 1e-4  # of the mean, so that every cell can give a little


@storable("conserved integral")
class Integral:
    """At each time the variable's integral stays the simulation's, as far as its bounds allow."""

    names: tuple[str, ...]
    low: float
    high: float

    def projection(self, sites: Sites) -> Projection:
        sizes = cell_sizes(sites)

        def project(raw: Floats, values: Floats, std: Floats) -> Floats:
            known = np.isfinite(values) & np.isfinite(raw)
            wanted, give = np.where(known, raw, 0) @ sizes, np.where(known, floored(std**2), 0)
            found = np.where(known, values.clip(self.low, self.high), 0)
            while True:  # each round fills some cells to a bound, or is the last
                lack = (wanted - found @ sizes)[..., None]
                give = give * np.where(lack > 0, found < self.high, found > self.low)
                room = (give @ sizes)[..., None]
                moved = found + give * lack / np.where(room > 0, room, np.inf)
                found = np.where(known, moved.clip(self.low, self.high), 0)
                if np.array_equal(found, moved, equal_nan=True):
                    return np.where(known, found, values)

        return project


@storable("conserved divergence")
class Divergence:
    """The velocity's divergence on a `stencil` stays the simulation's.

    Each value moves in proportion to its usual variance, `give` (component, site). That is fixed at the fit, so
    one factorisation serves all times, and a time's result does not depend on the others in its file.
    """

    names: tuple[str, ...]
    stencil: str
    give: Floats

    def projection(self, sites: Sites) -> Projection:
        from scipy.sparse.linalg import splu

        operator = sparse.hstack(slopes(sites, len(self.names), self.stencil), format="csr")
        last: dict[bytes, Callable[[Floats], Floats]] = {}

        def remover(gaps: Floats) -> Callable[[Floats], Floats]:
            wet = operator[abs(operator) @ gaps == 0]
            spread = sparse.diags_array(self.give.ravel()) @ wet.T
            system = wet @ spread
            system = system + sparse.diags_array(1e-13 * system.diagonal())
            factor = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
            return lambda changes: (spread @ factor.solve(wet @ changes.T)).T

        def project(raw: Floats, values: Floats, std: Floats) -> Floats:
            changes = np.hstack(list(values - raw))
            gaps, excess = ~np.isfinite(changes), np.zeros(changes.shape)
            shifts = np.flatnonzero((gaps[1:] != gaps[:-1]).any(axis=1)) + 1  # cells dry out, or flood
            for rows in np.split(np.arange(len(changes)), shifts):
                if (key := gaps[rows[0]].tobytes()) not in last:
                    last.clear()
                    last[key] = remover(gaps[rows[0]].astype(float))
                excess[rows] = last[key](np.where(gaps[rows], 0, changes[rows]))
            return values - np.array(np.hsplit(excess, len(values)))

        return project


def floored(variances: Floats) -> Floats:
    """Along the last axis: relative to their mean, which also stands in for those that are missing."""
    known = np.isfinite(variances)
    mean = variances.sum(axis=-1, where=known, keepdims=True) / known.sum(axis=-1, keepdims=True).clip(1)
    return (
        np.divide(variances, mean, out=np.ones(variances.shape), where=known & (mean > 0)) + _LEAST_VARIANCE
    )
