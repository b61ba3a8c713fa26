"""The user's equation with its parameters fitted, plus a remainder: a few terms and periodic forces, or a network."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.identification import series
from dynamend.flowmap.models.identification.annealing import Fit
from dynamend.flowmap.models.identification.missing_terms import pruned, with_missing_terms
from dynamend.flowmap.models.identification.path import with_named
from dynamend.flowmap.models.identification.uncertainty import BEFORE
from dynamend.flowmap.models.ode import field, neural_field
from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.equation_search import described
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.models.polynomial.least_squares import Polynomials
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import stepper_for
from dynamend.flowmap.prior import Prior
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.stepper import Stepper
from dynamend.flowmap.task import Candidate, Task

_MOST_JOINT = 25  # coefficients of a remainder that is fitted together with the parameters


def propose(task: Task) -> Iterator[Candidate]:
    if task.prior is None:
        raise InputError("--method prior needs an equation. Give it with --prior FILE.py:NAME.")
    if task.prior.parameters.free or task.prior.measured is not None:
        yield from _identified(task, task.prior)
        return
    if not field.worth_trying(task):
        raise InputError(field.TOO_MANY)
    fits = field.equations(task)
    yield from fits
    yield Candidate("the prior alone", _alone(task))
    yield from _networks(task, fits[0])


def _networks(task: Task, formula: Candidate) -> Iterator[Candidate]:
    if not formula.final and neural_field.worth_trying(task):
        yield from neural_field.propose(replace(task, best={"prior": formula.stepper}))


def _identified(task: Task, prior: Prior) -> Iterator[Candidate]:
    """The equation alone, and those remainders that beat it on the validation data."""
    rows = series.sample(task.train, prior, task.settings.share)
    fit = series.identified(prior, task.train, rows)
    yield (alone := _candidate(task, fit, rows))
    if fit.complete:
        return
    for candidate in _remainders(task, fit, rows, alone.stepper):
        if task.judge(candidate.stepper) < task.judge(alone.stepper):
            yield candidate
            if candidate.final:
                return


def _remainders(task: Task, alone: Fit, rows: Trajectories, stepper: Stepper) -> Iterator[Candidate]:
    named = alone.path.point.stepper.law.prior.parameters
    named = named.with_vector(named.vector(), "alone")
    fit = with_missing_terms(
        alone.with_stepper(with_named(alone.path.point.stepper, named)), rows.schema.periods
    )
    if len(fit.path.point.stepper.law.parameters):
        yield _candidate(task, fit, rows)
    if not (isinstance(stepper, VectorField) and field.worth_trying(task)):
        return
    held = stepper.law.prior
    task = replace(task, prior=replace(held, parameters=held.parameters.noting(BEFORE)))
    fits = field.equations(task)
    if isinstance(found := fits[0].stepper, VectorField) and 0 < len(found.law.parameters) <= _MOST_JOINT:
        fit = pruned(series.continued(alone, rows, with_named(found, named)))
        if fit.path.point.stepper.law.coefficient_count:
            yield _candidate(task, fit, rows)
    yield from fits
    yield from _networks(task, fits[0])


def _candidate(task: Task, fit: Fit, rows: Trajectories) -> Candidate:
    stepper = fit.path.point.stepper

    def refit(data: Trajectories) -> Stepper:
        more = series.sample(data, stepper.law.prior, task.settings.share)
        return series.finished(series.continued(fit, more, stepper), more)

    if len(stepper.law.parameters):
        name = f"fitted {described(stepper.law, task.train.schema)}"
    else:
        name = "the prior with fitted parameters" if stepper.law.prior.parameters.free else "the prior alone"
    return Candidate(name, series.finished(fit, rows), refit, fit.complete)


def _alone(task: Task) -> VectorField:
    view = fitting.FieldData(task.train)
    ramp, variables, rates = view.rates(100)
    linear = Polynomials(
        Coordinates.spanning(variables[:, :-1], task.train.schema.periods), variables, rates, 1
    ).fit(1)
    law = Equation.of(linear.with_parameters(np.zeros_like(linear.parameters)), task.prior)
    shot = Shot.begun(stepper_for(VectorField, law, task.train, ramp=ramp), Segments.of(task.train, 1, 500))
    return fitting.finished(fitting.with_integrator(shot), task.train)
