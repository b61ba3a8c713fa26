"""The user's imperfect equation plus a learned remainder: a few terms and periodic forces, or a network."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dynamend.errors import InputError
from dynamend.flowmap.models.ode import field, neural_field
from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.models.polynomial.least_squares import Polynomials
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import stepper_for
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.task import Candidate, Task


def propose(task: Task) -> Iterator[Candidate]:
    if task.prior is None:
        raise InputError("--method prior needs an equation. Give it with --prior FILE.py:NAME.")
    if not field.worth_trying(task):
        raise InputError(field.TOO_MANY)
    fits = field.equations(task)
    yield from fits
    yield Candidate("the prior alone", _alone(task))
    if not fits[0].final and neural_field.worth_trying(task):
        yield from neural_field.propose(replace(task, best={"prior": fits[0].stepper}))


def _alone(task: Task) -> VectorField:
    view = fitting.FieldData(task.train)
    ramp, variables, rates = view.rates(100)
    linear = Polynomials(
        Coordinates.spanning(variables[:, :-1], task.train.schema.periods), variables, rates, 1
    ).fit(1)
    law = Equation.of(linear.with_parameters(np.zeros_like(linear.parameters)), task.prior)
    shot = Shot.begun(stepper_for(VectorField, law, task.train, ramp=ramp), Segments.of(task.train, 1, 500))
    return fitting.finished(fitting.with_integrator(shot), task.train)
