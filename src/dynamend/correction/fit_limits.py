"""What `--bounds` and `--conserve` ask for and what the data show, checked before a fit and settled after it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Ints
from dynamend.core.budgets import STENCILS, best_stencil, has_divergence, has_sizes
from dynamend.core.case import Case
from dynamend.core.field import Field
from dynamend.core.frames import at_frames, sample_frames
from dynamend.core.intervals import UNBOUNDED, checked_bounds
from dynamend.core.matching import match
from dynamend.core.observations import Observations
from dynamend.core.sites import Sites
from dynamend.core.walls import find_walls
from dynamend.correction.application import Application, Correction
from dynamend.correction.blend import Blend
from dynamend.correction.estimates import Estimates
from dynamend.correction.imposed import WallTaper, fit_wall_taper
from dynamend.correction.limits import Limits
from dynamend.errors import InputError
from dynamend.io.names import require
from dynamend.predictive.conservation import Divergence, Integral, floored
from dynamend.progress import log

type Bounds = Mapping[str, tuple[float | None, float | None]]

_EXTRAPOLATED = 100  # times the variance: held-out sensors cannot vouch for cells beyond the outermost
_NOT_FREE = 0.01  # of the terms that a divergence sums
_NOT_FREE_ON_A_MESH = 0.7  # its solver's fluxes lie on the faces, which no stencil recovers from the cells
_MOST_READINGS = 100_000
_EXTREME_NAME = r"min|max|low|high|dew|gust|^t[nx]|^m[nx]\d|^d2m"


@dataclass(frozen=True)
class AskedLimits:
    """With the names as the simulation spells them. `groups` are to be conserved."""

    limits: Limits
    groups: list[tuple[str, ...]]

    @classmethod
    def of(cls, case: Case, bounds: Bounds | None, conserve: str | Sequence[str]) -> AskedLimits:
        def named(word: str, option: str) -> str:
            name = require(word.strip(), case.observations, "The correction", option)
            if case.fields[name].circular:
                raise InputError(f"{name} is a direction, so {option} has no meaning for it. Drop it.")
            return name

        ranges = {
            named(word, "--bounds"): checked_bounds(word, *ends) for word, ends in (bounds or {}).items()
        }
        texts = [conserve] if isinstance(conserve, str) else conserve
        groups = [tuple(named(word, "--conserve") for word in text.split(",")) for text in texts]
        names = [name for group in groups for name in group]
        if len(set(names)) < len(names):
            raise InputError("--conserve names a variable twice. Keep its integral or its divergence.")
        for group in groups:
            _check_group([case.fields[name] for name in group], ranges)
        ordered = [
            (low, high) for low, high in permutations(case.observations, 2) if _is_below(case, low, high)
        ]
        return cls(Limits(ranges, ordered=ordered), groups)

    def settled(self, case: Case, corrections: Mapping[str, Correction]) -> Limits:
        applications = {name: Application(name, each, case.fields) for name, each in corrections.items()}
        tapers = {name: _wall_taper(case, Estimates(applications, quiet=True), name) for name in applications}
        walls = {name: taper for name, taper in tapers.items() if taper}
        estimates = Estimates(applications, Limits(walls=walls), quiet=True)
        conserved: list[Integral | Divergence] = []
        for names in self.groups:
            if len(names) > 1:
                conserved.append(_divergence(case, estimates, names))
                continue
            (low, high), inferred = self.limits.bounds.get(names[0], UNBOUNDED), corrections[names[0]].bounds
            mesh = case.fields[names[0]].sites.mesh
            conserved.append(Integral(names, max(low, inferred[0]), min(high, inferred[1]), mesh))
        return replace(self.limits, conserved=conserved, walls=walls)


def _wall_taper(case: Case, estimates: Estimates, name: str) -> WallTaper | None:
    """The paper's network runs as published, and quantile mapping knows no single reading."""
    blended = isinstance(estimates.applications[name].correction, Blend)
    if not blended or not (walls := find_walls(case.fields, name)):
        return None
    field, given, frames = case.fields[name], case.observations[name], _observed_frames(case, name)
    some = np.random.default_rng(0).permutation(len(given.values))[:_MOST_READINGS]
    changes = estimates.frames(name, frames)[0] - at_frames(field, frames)
    return fit_wall_taper(field, walls, match(field, given.take(np.sort(some))), changes)


def _observed_frames(case: Case, name: str) -> Ints:
    times = case.observations[name].points.times
    return sample_frames(case.fields[name], float(np.nanmin(times)), float(np.nanmax(times)))


def _is_below(case: Case, low: str, high: str) -> bool:
    """Whether a name suggests it, and both the simulation and the readings bear it out."""
    fields = [case.fields[low], case.fields[high]]
    named = any(re.search(_EXTREME_NAME, name, re.IGNORECASE) for name in (low, high))
    if not (named and _share_a_grid(fields)) or fields[0].units != fields[1].units or fields[0].circular:
        return False
    below, above = (at_frames(field, sample_frames(fields[0])) for field in fields)
    both = _table(case.observations[low]).merge(_table(case.observations[high]), on=["time", "place"])
    return bool(
        (below < above).any()
        and not (below > above).any()
        and not (both.value_x > both.value_y).mean() > 0.01
    )


def _table(given: Observations) -> pd.DataFrame:
    points = given.points.take(slice(_MOST_READINGS))
    place = pd.util.hash_pandas_object(
        pd.DataFrame(points.places.positions).assign(name=points.places.names or ""), index=False
    )
    return pd.DataFrame(
        {
            "time": points.times,
            "place": place.to_numpy()[points.place],
            "value": given.values[:_MOST_READINGS],
        }
    ).dropna()


def _share_a_grid(fields: Sequence[Field]) -> bool:
    return all(
        np.array_equal(field.sites.positions, fields[0].sites.positions)
        and np.array_equal(np.asarray(field.times), np.asarray(fields[0].times))
        for field in fields
    )


def is_velocity(components: Sequence[Field]) -> bool:
    """Whether they share a grid and times on which their divergence can be taken."""
    return has_divergence(components[0].sites, len(components)) and _share_a_grid(components)


def _check_group(fields: list[Field], bounds: Mapping[str, object]) -> None:
    option = "--conserve " + ",".join(field.name for field in fields)
    if not has_sizes(fields[0].sites):
        raise InputError(
            f"{option}: needs a grid or a mesh, since bare points have no cell sizes. Give a file with linear "
            "cells (VTK, UGRID, MIKE or an OpenFOAM case), or drop it."
        )
    if len(fields) == 1:
        return
    if not is_velocity(fields) or (fields[0].sites.spherical and len(fields) > 2):
        raise InputError(
            f"{option}: a divergence needs one component for each of x, y and perhaps z, or for lon and lat, on "
            "one mesh or rectilinear grid of 3 cells or more each way. For integrals, give --conserve once for each."
        )
    if any(field.name in bounds for field in fields):
        raise InputError(f"{option}: clipping a component would add divergence. Drop its --bounds.")


def _divergence(case: Case, estimates: Estimates, names: tuple[str, ...]) -> Divergence:
    fields, frames = [case.fields[name] for name in names], _observed_frames(case, names[0])
    stencil, left = best_stencil(fields[0].sites, [at_frames(field, frames) for field in fields])
    if left > (_NOT_FREE if stencil in STENCILS else _NOT_FREE_ON_A_MESH):
        log.warning(
            "%s: the simulation itself is not free of divergence (%.0f%% of its slopes remain). The correction "
            "adds none, and removes none. Check that the components are in the order of the axes.",
            ",".join(names),
            100 * left,
        )
    stds = [np.ma.masked_invalid(estimates.frames(name, frames)[1]) for name in names]
    give = floored(np.concatenate([(std**2).mean(axis=0).filled(np.nan) for std in stds])).reshape(
        len(names), -1
    )
    if stencil not in STENCILS:
        return Divergence(names, stencil, give, fields[0].sites.mesh)
    if not estimates.limits.walls.keys() & set(names):  # or all excess flow would run along the walls
        outside = [_beyond(fields[0].sites, case.observations[name].points.places) for name in names]
        give = give * np.where(outside, _EXTRAPOLATED, 1)
    return Divergence(names, stencil, give)


def _beyond(sites: Sites, observed: Sites) -> Bools:
    """The sites outside the box that the observed places span."""
    low, high = np.fmin.reduce(observed.positions), np.fmax.reduce(observed.positions)
    slack = 1e-6 * np.ptp(sites.positions, axis=0)
    return ((sites.positions < low - slack) | (sites.positions > high + slack)).any(axis=1)
