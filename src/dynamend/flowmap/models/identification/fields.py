"""Identifying an equation from noisy fields, by instrumental variables.

Least squares on single steps is biased, because it gains by smoothing away the noise of the frame that a step
starts from. So the misses r are made orthogonal to instruments Z that do not share their noise: Zᵀ r = 0, where Z
is the step's derivative along the parameters at a forecast from older frames.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.frame_layout import FrameLayout
from dynamend.core.gridded import GriddedTrajectories, by_layer, columns
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.field_prior import FieldPrior
from dynamend.flowmap.models.identification.steps import bounded_step, descended, on_bounds
from dynamend.flowmap.models.identification.stretches import Stretches
from dynamend.flowmap.models.identification.substeps import calls, refined, with_substeps
from dynamend.flowmap.models.identification.uncertainty import (
    BEFORE,
    INCOMPLETE,
    RESOLVED,
    Directions,
    with_errors,
)
from dynamend.flowmap.parameters import Unknowns
from dynamend.io.names import listed
from dynamend.numerics.device import on_device
from dynamend.numerics.threads import one_blas_thread

_WORK, _VALUES, _FEWEST_FRAMES = 4e6, 300_000, 12  # the first is values × calls in one pass over the frames
_ACCURACY, _FINEST = 0.02, 1e-6  # the integrator's error: of the misses, and of the spread
_NUDGE, _ITERATIONS = 1e-5, 12
_REPLICATES, _BLOCK = 32, 8  # draws of the noise, and frames in a block
_MOST_STALE = 0.1  # of the cells; the misses would otherwise show the first guess at them
_SIGNIFICANT = 3  # standard errors


@one_blas_thread
def identified_field(
    function: Callable[..., Any],
    data: Trajectories,
    layouts: tuple[FrameLayout, FrameLayout],
    unknowns: Unknowns,
    share: float = 1,
) -> FieldPrior:
    assert isinstance(data, GriddedTrajectories)
    if unknowns.hidden:
        raise InputError("--hidden serves tables, not gridded fields. Leave it out, and give every field.")
    if not data.schema.regular:
        raise InputError(
            "a prior for fields takes steps of one length. Give times that are whole steps apart."
        )
    # A rate that is written in JAX would otherwise round to float32.
    with on_device(double=True) if "jax" in sys.modules else nullcontext():
        probes = Stretches.of(data, 2 * _FEWEST_FRAMES).probes
        prior = FieldPrior.of(function, layouts, data.schema.dt, unknowns, probes)
        prior = with_substeps(prior, probes, data.spread, 1e-3)
        frames = max(int(share * min(_WORK / calls(prior), _VALUES) / len(data.spread)), _FEWEST_FRAMES)
        return _Estimator(Stretches.of(data, frames), data).estimated(prior)


@dataclass(frozen=True)
class _Estimator:
    """Misses count in units of `scatter` (state,), by default the spread."""

    stretches: Stretches
    data: GriddedTrajectories
    scatter: Floats | None = None

    def estimated(self, prior: FieldPrior) -> FieldPrior:
        if not np.isfinite(self.stretches.misses(prior)).all():
            raise InputError(
                f"the prior {prior.name} cannot be integrated over one step: it diverges. Check its signs and"
                " units, or give better starts with --parameter."
            )
        fit = self._reweighed(prior)
        if not prior.parameters.free:
            return fit._planned(prior)
        if self.stretches.stale > _MOST_STALE:
            raise InputError(
                f"the record is too sparse to fit the parameters of {prior.name}: {self.stretches.stale:.0%} of the"
                f" cells have no reading in {self.stretches.lag} frames. Give --fix for each of"
                f" {listed(each.name for each in prior.parameters.free)}; a correction is still learned."
            )
        for instrumented in (False, True, True):
            prior = fit._planned(prior)
            project = partial(np.matmul, fit._instruments(prior).T) if instrumented else np.asarray
            prior = fit._solved(prior, project)
            fit = fit._reweighed(prior)
        return fit._with_errors(prior)

    def _reweighed(self, prior: FieldPrior) -> _Estimator:
        scatter = np.maximum(self._by_layer(self.stretches.misses(prior)), _FINEST * self.data.spread)
        return replace(self, scatter=scatter)

    def _by_layer(self, misses: Floats) -> Floats:
        """The root mean square."""
        squares, counts = (part.sum(axis=(0, 1)) for part in (misses**2, self._seen))
        parts = [part for _, part in columns(self.data.layers)]
        return by_layer(
            self.data.layers, [np.sqrt(squares[p].sum() / max(counts[p].sum(), 1)) for p in parts]
        )

    @cached_property
    def _seen(self) -> Floats:
        return 1.0 * np.isfinite(self.stretches.readings[self.stretches.lag + 1 :])

    def _planned(self, prior: FieldPrior) -> FieldPrior:
        tolerance = max(_ACCURACY * float(np.min(self.scatter / self.data.spread)), _FINEST)
        return with_substeps(prior, self.stretches.probes, self.data.spread, tolerance)

    def _residuals(self, prior: FieldPrior) -> Floats:
        return np.ravel(self.stretches.misses(prior) / self.scatter)

    def _instruments(self, prior: FieldPrior) -> Floats:
        """Orthonormal columns."""
        stretches, states = self.stretches, self.stretches.free_runs(prior)

        def step(at: FieldPrior) -> Floats:
            return np.ravel(self._seen * stretches.stepped(at, states, stretches.lag) / self.scatter)

        basis, strengths, _ = np.linalg.svd(_jacobian(step, prior), full_matrices=False)
        return basis[:, strengths > RESOLVED * strengths[0]]

    def _solved(self, prior: FieldPrior, project: Callable[[Floats], Floats]) -> FieldPrior:
        """Minimise the projected residuals by Levenberg-Marquardt."""

        def trial(at: _Trial, jacobian: Floats, damping: float) -> _Trial:
            named, count = at.prior.parameters, jacobian.shape[1]
            low, high = ((named.vector(end) - named.vector()) / named.sizes for end in ("low", "high"))
            ridge = np.sqrt(damping + (damping - 1) * at.cost / 100 + RESOLVED**2 * (jacobian**2).sum())
            damped = np.vstack([jacobian, ridge * np.eye(count)])
            change = bounded_step(damped, np.r_[at.residuals, np.zeros(count)], low, high)
            moved = _moved(at.prior, change)
            moved = self._planned(moved) if np.abs(change).max() > 0.3 else moved
            return _Trial(moved, project(self._residuals(moved)))

        best = _Trial(prior, project(self._residuals(prior)))
        for _ in range(_ITERATIONS):
            jacobian = _jacobian(lambda at: project(self._residuals(at)), best.prior, best.residuals)
            before, best = best, descended(lambda at: at.cost, partial(trial, best, jacobian), best)
            if before.cost - best.cost < max(1, 1e-2 * best.cost):
                break
        return best.prior

    def _with_errors(self, prior: FieldPrior) -> FieldPrior:
        """By a bootstrap of the noise, which also shows what bias the step's curvature leaves.

        Scatter between blocks of frames that noise does not explain is added, and so is the integrator's error.
        """
        instruments, residuals = self._instruments(prior), self._residuals(prior)
        jacobian = instruments.T @ _jacobian(self._residuals, prior)
        directions = Directions.of(jacobian)
        influence = -instruments @ (jacobian @ directions.inverse(directions.resolved))
        draws = np.array([self._blocks(influence, each) for each in self._replicates(prior, residuals)])
        totals, explained = draws.sum(axis=1), (draws**2).sum(axis=1)
        excess = (self._blocks(influence, residuals) ** 2).sum(axis=0)
        excess = np.where(excess > explained.max(axis=0), excess - explained.mean(axis=0), 0)
        rounding = self._residuals(refined(prior)) - residuals
        variances = (
            totals.var(axis=0, ddof=1) * (1 + 1 / _REPLICATES) + excess + (2 * rounding @ influence) ** 2
        )
        notes = [BEFORE] + [INCOMPLETE] * self._persist(residuals, rounding)
        free = np.array([each.value not in (each.low, each.high) for each in prior.parameters.free])
        prior = _moved(prior, -totals.mean(axis=0) * free)
        return replace(prior, parameters=with_errors(prior.parameters, directions, variances).noting(*notes))

    def _replicates(self, prior: FieldPrior, residuals: Floats) -> Iterator[Floats]:
        """The changes of the residuals under new noise, of a size that would explain them all."""
        rng, shape = np.random.default_rng(0), self.stretches.readings.shape

        def change(noise: Floats) -> Floats:
            noisier = replace(self, stretches=self.stretches.with_noise(noise * rng.normal(size=shape)))
            return np.nan_to_num(noisier._residuals(prior) - residuals, posinf=0, neginf=0)

        noise = self.scatter / (self._by_layer(change(self.scatter).reshape(self._seen.shape)) + 1e-300)
        return (change(noise) for _ in range(_REPLICATES))

    def _blocks(self, influence: Floats, residuals: Floats) -> Floats:
        """(block, parameter): how far each block of frames moves the parameters."""
        by_frame = (influence * residuals[:, None]).reshape(*self._seen.shape, -1).sum(axis=2)
        return np.concatenate(np.add.reduceat(by_frame, np.arange(0, len(by_frame), _BLOCK)))

    def _persist(self, residuals: Floats, rounding: Floats) -> bool:
        """Whether misses resemble those that share no reading with them, as a wrong equation's do."""
        misses, lag = residuals.reshape(self._seen.shape), self.stretches.lag + 1
        products = (misses[lag:] * misses[:-lag]).sum(axis=2).ravel()
        chance = _SIGNIFICANT * np.sqrt(((products - products.sum() / max(len(products), 1)) ** 2).sum())
        return bool(products.sum() > chance + 4 * rounding @ rounding + 0.01 * self._seen.sum())


@dataclass(frozen=True, eq=False)
class _Trial:
    prior: FieldPrior
    residuals: Floats

    @property
    def cost(self) -> float:
        return float(self.residuals @ self.residuals)


def _moved(prior: FieldPrior, change: Floats) -> FieldPrior:
    named = prior.parameters
    values = on_bounds(
        named.vector() + change * named.sizes, named.sizes, named.vector("low"), named.vector("high")
    )
    return replace(prior, parameters=named.with_vector(values))


def _jacobian(
    function: Callable[[FieldPrior], Floats], prior: FieldPrior, usual: Floats | None = None
) -> Floats:
    """For a change of each parameter by its own size: by central differences, or forward from the `usual` value."""
    found, sizes = [], prior.parameters.sizes
    for k, unit in enumerate(_NUDGE * np.eye(len(sizes))):
        up, down = _moved(prior, unit), _moved(prior, -unit)
        if usual is not None:
            up, down = (down if up.parameters.vector()[k] == prior.parameters.free[k].high else up), prior
        gap = up.parameters.vector()[k] - down.parameters.vector()[k]
        found.append((function(up) - (function(down) if usual is None else usual)) * sizes[k] / gap)
    return np.nan_to_num(np.column_stack(found), posinf=0, neginf=0)
