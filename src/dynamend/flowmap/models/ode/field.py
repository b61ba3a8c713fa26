"""A vector field on a basis, fitted by multiple shooting: for noise, coarse steps and irregular times."""

from collections.abc import Iterator
from dataclasses import replace

from dynamend.errors import InputError
from dynamend.flowmap.models.ode import neural_field
from dynamend.flowmap.models.ode.closure import is_closed
from dynamend.flowmap.models.ode.equation_search import MOST_PARAMETERS, EquationSearch
from dynamend.flowmap.models.ode.stiff_search import StiffSearch
from dynamend.flowmap.task import Candidate, Task

TOO_MANY = "a vector field is fitted to at most about 20 states and inputs. Use --method network or basis."


def worth_trying(task: Task) -> bool:
    states, inputs = len(task.train.schema.states), len(task.train.schema.inputs)
    return states * (1 + states + inputs) <= MOST_PARAMETERS


def equations(task: Task) -> list[Candidate]:
    """From the search that suits the record."""
    stiff, search = StiffSearch(task.train, task), EquationSearch(task.train, task)
    if stiff.needed and task.train.uneven:
        return list(stiff.candidates())
    fits = [stiff.plain_candidate()] if stiff.needed else []
    if fits and fits[0].final:
        return fits
    found = search.candidates() if task.prior or is_closed(search) else [search.rough_candidate()]
    # What an explicit integrator leaves of a stiff record's jumps may look like noise, but is none.
    return [*(replace(each, final=each.final and not fits) for each in found), *fits]


def propose(task: Task) -> Iterator[Candidate]:
    if not worth_trying(task):
        raise InputError(TOO_MANY)
    fits = equations(task)
    yield from fits
    if task.alone and not fits[0].final and neural_field.worth_trying(task):
        yield from neural_field.propose(task)
