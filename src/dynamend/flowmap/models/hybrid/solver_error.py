"""Learning what a solver gets wrong on a table: from single steps and then, under noise, by multiple shooting."""

from collections.abc import Iterator

from dynamend.flowmap.models.hybrid.single_steps import SingleSteps
from dynamend.flowmap.models.hybrid.solver_shooting import Shooting
from dynamend.flowmap.task import Candidate, Task


def propose(task: Task) -> Iterator[Candidate]:
    """The solver alone comes first."""
    assert task.solver is not None
    steps = SingleSteps.of(task.solver, task.train, task.settings)
    if (alone := steps.alone()).final:
        yield alone
        return
    if steps.noisy and (shooting := Shooting.of(steps)):
        yield from shooting.candidates()
        return
    fits = [alone, *steps.polynomials(task.judge)]
    yield from fits
    if not fits[-1].final:
        yield from steps.networks()
