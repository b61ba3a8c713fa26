"""The least change to a correction after which it adds no integral, or no divergence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dynamend.arrays import Floats
from dynamend.core.budgets import cell_sizes, has_sizes, slopes
from dynamend.core.mesh import Mesh
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.store.schema import storable

# From the raw values, the corrected ones and their standard deviations, all (variable, time, site), to new values.
type Projection = Callable[[Floats, Floats, Floats], Floats]

_LEAST_VARIANCE = 1e-4  # of the mean, so that every cell can give a little
_MOST_FACTORED = 10_000  # cells in three dimensions, where a factor grows much faster than they do


@storable("conserved integral")
class Integral:
    """At each time the variable's integral stays the simulation's, as far as its bounds allow."""

    names: tuple[str, ...]
    low: float
    high: float
    mesh: Mesh | None = None

    def projection(self, sites: Sites) -> Projection:
        sizes = cell_sizes(with_cells(sites, self))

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
    mesh: Mesh | None = None

    def projection(self, sites: Sites) -> Projection:
        operator = sparse.hstack(slopes(with_cells(sites, self), len(self.names), self.stencil), format="csr")
        last: dict[bytes, Callable[[Floats], Floats]] = {}

        def remover(gaps: Floats) -> Callable[[Floats], Floats]:
            wet = operator[abs(operator) @ gaps == 0]
            wet = wet[abs(wet) @ self.give.ravel() > 0]  # inside a solid nothing moves
            spread = sparse.diags_array(self.give.ravel()) @ wet.T
            solve = _solver(wet @ spread, iterate=len(self.names) > 2 and wet.shape[0] > _MOST_FACTORED)
            return lambda changes: (spread @ solve(wet @ changes.T)).T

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


class _Saved(NamedTuple):
    mesh: Mesh
    boundary: None = None


def with_cells(sites: Sites, law: Integral | Divergence) -> Sites:
    """A model keeps no cells but those of its laws. Other sites than the fit's need their own."""
    if law.mesh and np.array_equal(law.mesh.positions, sites.positions):
        return replace(sites, connectivity=_Saved(law.mesh))
    require_cells(sites, law.names)
    return sites


def require_cells(sites: Sites, names: Sequence[str]) -> None:
    if not has_sizes(sites):
        raise InputError(
            f"--conserve {','.join(names)}: the sites to write on have no cells. Give a grid, or a mesh as VTK, "
            "UGRID, MIKE or an OpenFOAM case."
        )


def _solver(system: sparse.csr_array, iterate: bool) -> Callable[[Floats], Floats]:
    """For a symmetric system that may be singular, as a closed domain's is, and right-hand sides as columns."""
    from scipy.sparse.linalg import cg, splu

    diagonal = system.diagonal()
    system = system + sparse.diags_array(1e-13 * diagonal)
    if not iterate:
        return splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve
    jacobi = sparse.diags_array(1 / diagonal)
    return lambda sides: np.column_stack([cg(system, side, rtol=1e-8, M=jacobi)[0] for side in sides.T])


def floored(variances: Floats) -> Floats:
    """Along the last axis: relative to their mean, which also stands in for those that are missing.

    A variance of exactly zero, as on a wall, stays zero.
    """
    known = np.isfinite(variances)
    mean = variances.sum(axis=-1, where=known, keepdims=True) / known.sum(axis=-1, keepdims=True).clip(1)
    relative = np.divide(variances, mean, out=np.ones(variances.shape), where=known & (mean > 0))
    return relative + _LEAST_VARIANCE * (relative > 0)
