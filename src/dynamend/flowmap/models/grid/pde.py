"""Learning a field's equation, or what a solver gets wrong of it. A noisy or sparse record is smoothed in turn."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.field_states import (
    blank_stepper,
    needs_smoothing,
    smoothed_record,
    smooths_all,
    with_errors,
)
from dynamend.flowmap.models.grid.field_stepper import FieldStepper, MendedField
from dynamend.flowmap.models.grid.patches import on_one_grid, require_one_grid
from dynamend.flowmap.models.grid.pde_search import CLEAR_GAIN, Design
from dynamend.flowmap.models.grid.polynomial_terms import PolynomialFitter
from dynamend.flowmap.task import Candidate, Task

_CORRECTIONS = (None, None)  # two at most, each searched for
_MOST_ROUNDS = 8
_EXACT = 1e-5  # standard deviations
_ONLY_NOISE = 0.2  # a step's error over the noise


class Fit(NamedTuple):
    """`design` is that of the latest equation, whether or not the `stepper` has it."""

    stepper: FieldStepper
    design: Design | None = None


def worth_trying(task: Task) -> bool:
    data = task.train
    assert isinstance(data, GriddedTrajectories)
    return on_one_grid(data)


def propose(task: Task) -> Iterator[Candidate]:
    data = task.train
    assert isinstance(data, GriddedTrajectories)
    require_one_grid(data, "pde")
    share = task.settings.by_effort(0.4, 1, 3)
    blank, channels = blank_stepper(data, task.solver)
    fit = _fitted(Fit(blank), data, channels, share)
    refit = (
        partial(_refit, fit, channels, share) if not fit.stepper.noisy or smooths_all(data, share) else None
    )
    yield Candidate(described(fit.stepper, channels, task), fit.stepper, refit, final=is_final(fit.stepper))


def _fitted(start: Fit, data: GriddedTrajectories, channels: Channels, share: float) -> Fit:
    """To the record as it is and then, if it has noise or many gaps, to its smoothed states, round by round."""
    solves, sparse = isinstance(start.stepper, MendedField), needs_smoothing(None, data)
    fit = start if solves and sparse else _learned(start, start, PolynomialFitter(data, channels, share))
    if not needs_smoothing(fit.stepper, data):
        return fit
    best, least = fit, np.inf
    for number in range(_MOST_ROUNDS):
        stepper, estimates = smoothed_record(fit.stepper, data, share)
        fit, error = fit._replace(stepper=stepper), float(np.mean(stepper.process_noise / data.spread))
        stalled = error > CLEAR_GAIN * least
        if error < least:
            best, least = fit, error
        if stalled or (number and is_final(stepper)) or number + 1 == _MOST_ROUNDS:
            break
        fit = _learned(start, fit, PolynomialFitter(estimates, channels, share))
    return best


def _learned(start: Fit, last: Fit, fitter: PolynomialFitter) -> Fit:
    """An equation of its own gives way to the solver's correction, unless it is clearly better."""
    kept = {"kalman": last.stepper.kalman, "noisy": last.stepper.noisy}
    blank = replace(start.stepper, terms=(), **kept)  # type: ignore[arg-type]
    alone = FieldStepper(**{field.name: getattr(blank, field.name) for field in fields(FieldStepper)})
    design = fitter.chosen_design(alone, [last.design] if last.design else [])
    best = fitter.equation(alone, design)
    if isinstance(blank, MendedField):
        mended = fitter.corrected(blank, _CORRECTIONS)
        if CLEAR_GAIN * fitter.error(mended) <= fitter.error(best):
            return Fit(with_errors(mended, fitter.data), design)
    return Fit(with_errors(fitter.corrected(best, _CORRECTIONS), fitter.data), design)


def _refit(fit: Fit, channels: Channels, share: float, data: Trajectories) -> FieldStepper:
    """The same kind of model, with or without the solver, on all the rows."""
    assert isinstance(data, GriddedTrajectories)
    stepper = fit.stepper
    if stepper.noisy:
        stepper, data = smoothed_record(stepper, data, share)
    fitter, blank = PolynomialFitter(data, channels, share), replace(stepper, terms=())
    if fit.design and not isinstance(stepper, MendedField):
        blank = fitter.equation(blank, fit.design)
    return with_errors(
        fitter.corrected(blank, [Design.of(each.term) for each in stepper.terms[len(blank.terms) :]]), data
    )


def is_final(stepper: FieldStepper) -> bool:
    floor = np.maximum(_ONLY_NOISE * stepper.noise, _EXACT * stepper.kalman.spread)
    return bool((stepper.process_noise < floor).all())


def described(stepper: FieldStepper, channels: Channels, task: Task) -> str:
    parts = ["the solver"] * isinstance(stepper, MendedField) + [str(term) for term in stepper.terms]
    lattice = channels.lattice
    wrapping = [axis for axis, ring in zip(lattice.layer.sites.axes, lattice.rings, strict=True) if ring]
    periodic = f", periodic in {' and '.join(wrapping)}" * bool(wrapping)
    without = ", without the solver" * bool(task.solver and not isinstance(stepper, MendedField))
    name = " + ".join(dict.fromkeys(parts)) + without
    return name + periodic + ", with a Kalman filter" * stepper.noisy
