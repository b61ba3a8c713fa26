"""Learning with a solver: its mended forms compete with the solver alone, and with models that do without it."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import GriddedTrajectories
from dynamend.flowmap.held_out import Windows
from dynamend.flowmap.models.hybrid import solver_error
from dynamend.flowmap.models.hybrid.mended import SolverAlone
from dynamend.flowmap.models.hybrid.single_steps import ALONE
from dynamend.flowmap.rollout import rollout
from dynamend.flowmap.selection import Entry, best, chosen, entered
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Stepper
from dynamend.flowmap.task import Candidate, Task
from dynamend.progress import log

METHOD = "solver"
_FEWEST_WINDOWS, _FEWEST_STEPS = 8, 16
_ROUND_OFF = 1e-11  # standard deviations
_WITHOUT = 0.8  # a solver also holds beyond the record, which no validation shows


def within_budget(solver: Solver | None, share: float, count: int, steps: int) -> tuple[int, int]:
    """Fewer forecasts, and then shorter ones, where the solver is costly."""
    if solver is None:
        return count, steps
    states, fewest = solver.affordable(share), min(count, _FEWEST_WINDOWS)
    steps = min(max(int(states / fewest), _FEWEST_STEPS), steps)
    return min(max(int(states / steps), fewest), count), steps


def forecast_alone(solver: Solver, stepper: Stepper, windows: Windows) -> Floats:
    """The solver's own forecasts, from the states that the `stepper` starts from."""
    with np.errstate(all="ignore"):
        hidden = stepper.init(windows.history.last(stepper.history_rows))
    starts = stepper.observe(hidden, windows.course.inputs[:, 0])
    return np.concatenate(list(rollout(SolverAlone.of(solver), starts, windows.course)))


def entered_with_solver(task: Task) -> list[Entry]:
    """The solver alone comes first, so that another must be clearly better."""
    assert task.solver is not None
    gridded, entries = isinstance(task.train, GriddedTrajectories), []
    for each in [Candidate(ALONE, SolverAlone.of(task.solver))] if gridded else solver_error.propose(task):
        log.info(f"  {each.name}: validation error {task.judge(each.stepper):.3g}")
        entries.append(Entry(METHOD, each))
    if gridded:
        return (
            entries
            if task.judge(entries[0].candidate.stepper) < _ROUND_OFF
            else entries + entered(task, "auto")
        )
    return (
        entries
        if best(entries, task).candidate.final
        else entries + entered(replace(task, solver=None), "auto")
    )


def chosen_with_solver(entries: list[Entry], task: Task, validation: Windows) -> Entry:
    if isinstance(task.train, GriddedTrajectories):
        return chosen(entries, task, validation)
    mended = best([entry for entry in entries if entry.method == METHOD], task)
    if not (others := [entry for entry in entries if entry.method != METHOD]):
        return mended
    rival = chosen(others, task, validation)
    better = task.judge(rival.candidate.stepper) < _WITHOUT * task.judge(mended.candidate.stepper)
    named = replace(rival.candidate, name=f"{rival.candidate.name}, without the solver")
    return rival._replace(candidate=named) if better else mended
