"""What `--bounds` and `--conserve` ask for, checked before a fit and settled after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.budgets import best_stencil, has_divergence
from dynamend.core.field import Field
from dynamend.core.intervals import UNBOUNDED, checked_bounds
from dynamend.core.problem import Problem
from dynamend.core.sites import Sites
from dynamend.correction.conservation import Divergence, Integral, floored
from dynamend.errors import InputError
from dynamend.io.names import require
from dynamend.progress import log
from dynamend.storable import storable

type Bounds = Mapping[str, tuple[float | None, float | None]]

_SAMPLE_FRAMES, _SAMPLE_VALUES = 16, 2**22
_EXTRAPOLATED = 100  # times the variance: held-out sensors cannot vouch for cells beyond the outermost
_NOT_FREE = 0.01  # of the terms that a divergence sums


@storable
class Limits:
    bounds: dict[str, tuple[float, float]]
    conserved: list[Integral | Divergence]


@dataclass(frozen=True)
class Asked:
    """With the names as the simulation spells them."""

    bounds: dict[str, tuple[float, float]]
    groups: list[tuple[str, ...]]

    @classmethod
    def of(cls, problem: Problem, bounds: Bounds | None, conserve: str | Sequence[str]) -> Asked:
        def named(word: str, option: str) -> str:
            name = require(word.strip(), problem.observations, "The correction", option)
            if problem.fields[name].circular:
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
            _check_group([problem.fields[name] for name in group], ranges)
        return cls(ranges, groups)

    def settled(self, problem: Problem, corrections: Mapping[str, Any]) -> Limits | None:
        conserved: list[Integral | Divergence] = []
        for names in self.groups:
            if len(names) > 1:
                conserved.append(_divergence(problem, corrections, names))
                continue
            low, high = self.bounds.get(names[0], UNBOUNDED)
            amount = getattr(corrections[names[0]], "amount", False)
            conserved.append(Integral(names, max(low, 0.0) if amount else low, high))
        return Limits(self.bounds, conserved) if self.bounds or conserved else None


def sample_frames(field: Field, first: float = -np.inf, last: float = np.inf) -> Ints:
    """A few frames, spread from time `first` to `last`."""
    times = np.asarray(field.times)
    ends = np.searchsorted(times, [first, last]).clip(0, len(times) - 1)
    count = np.clip(_SAMPLE_VALUES // len(field.sites), 2, _SAMPLE_FRAMES)
    return np.unique(np.linspace(ends[0], ends[1], count).round().astype(int))


def at_frames(field: Field, frames: Ints) -> Floats:
    return np.vstack([field.read(frame, frame + 1) for frame in frames])


def is_velocity(components: Sequence[Field]) -> bool:
    """Whether they share a grid and times on which their divergence can be taken."""
    first = components[0]
    return has_divergence(first.sites, len(components)) and all(
        np.array_equal(field.sites.positions, first.sites.positions)
        and np.array_equal(np.asarray(field.times), np.asarray(first.times))
        for field in components
    )


def _check_group(fields: list[Field], bounds: Mapping[str, object]) -> None:
    option = "--conserve " + ",".join(field.name for field in fields)
    if not fields[0].sites.shape or len(fields[0].sites) < 2:
        raise InputError(f"{option}: needs a grid, since scattered sites have no cell sizes. Drop it.")
    if len(fields) == 1:
        return
    if not is_velocity(fields) or (fields[0].sites.spherical and len(fields) > 2):
        raise InputError(
            f"{option}: a divergence needs one component for each of x, y and perhaps z, or for lon and lat, on "
            "one rectilinear grid of 3 cells or more each way. For integrals, give --conserve once for each."
        )
    if any(field.name in bounds for field in fields):
        raise InputError(f"{option}: clipping a component would add divergence. Drop its --bounds.")


def _divergence(problem: Problem, corrections: Mapping[str, Any], names: tuple[str, ...]) -> Divergence:
    fields, times = [problem.fields[name] for name in names], problem.observations[names[0]].points.times
    frames = sample_frames(fields[0], float(np.nanmin(times)), float(np.nanmax(times)))
    stencil, left = best_stencil(fields[0].sites, [at_frames(field, frames) for field in fields])
    if left > _NOT_FREE:
        log.warning(
            "%s: the simulation itself is not free of divergence (%.0f%% of its slopes remain). The correction "
            "adds none, and removes none. Check that the components are in the order of the axes.",
            ",".join(names),
            100 * left,
        )
    variances = []
    for name in names:
        blocks = corrections[name].run(problem.fields, None, None, False).blocks(frames)
        stds = np.ma.masked_invalid([columns[name + "_std"][0] for _, _, columns in blocks])
        variances.append((stds**2).mean(axis=0).filled(np.nan))
    give = floored(np.concatenate(variances)).reshape(len(names), -1)
    outside = [_beyond(fields[0].sites, problem.observations[name].points.places) for name in names]
    return Divergence(names, stencil, give * np.where(outside, _EXTRAPOLATED, 1))


def _beyond(sites: Sites, observed: Sites) -> Bools:
    """The sites outside the box that the observed places span."""
    low, high = np.fmin.reduce(observed.positions), np.fmax.reduce(observed.positions)
    slack = 1e-6 * np.ptp(sites.positions, axis=0)
    return ((sites.positions < low - slack) | (sites.positions > high + slack)).any(axis=1)
