"""Learning with a solver: its mended forms compete with the solver alone, and with models that do without it."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import GriddedTrajectories
from dynamend.flowmap.held_out import Windows
from dynamend.flowmap.models.grid.patches import on_one_grid
from dynamend.flowmap.models.hybrid import solver_error
from dynamend.flowmap.models.hybrid.mended import SolverAlone
from dynamend.flowmap.models.hybrid.single_steps import ALONE
from dynamend.flowmap.rollout import rollout
from dynamend.flowmap.selection import Entry, best, chosen, entered
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Drive, Stepper
from dynamend.flowmap.task import Candidate, Task
from dynamend.progress import log

METHOD = "solver"
_FEWEST_WINDOWS, _FEWEST_STEPS = 8, 16
_CHECKED_VALUES = 2_000_000
_ROUND_OFF, _EXACT = 1e-11, 1e-8  # standard deviations
_CLEAR = 0.8  # a ratio of errors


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
    if isinstance(task.train, GriddedTrajectories):
        _check_frames(task.solver, task.train)
        if not on_one_grid(task.train):
            log.warning(
                "The fields are not on one grid, so no term is added to the solver. It competes as it is."
            )
        alone = _entry(Candidate(ALONE, SolverAlone.of(task.solver)), task)
        exact = task.judge(alone.candidate.stepper) < _ROUND_OFF
        return [alone] if exact else [alone, *entered(task, "auto")]
    entries = [_entry(each, task) for each in solver_error.propose(task)]
    # A term can hide a good part of its error in the noise, where a short equation of the whole has none.
    leader = best(entries, task).candidate
    if leader.final and (leader.name == ALONE or _noise(leader.stepper, task) < _EXACT):
        return entries
    return entries + entered(replace(task, solver=None), "auto")


def chosen_with_solver(entries: list[Entry], task: Task, validation: Windows) -> Entry:
    """On a table, errors are compared less the noise, which no model can forecast.

    A close call goes to what holds beyond the record: an equation that leaves only noise, or else the solver.
    """
    if isinstance(task.train, GriddedTrajectories):
        return chosen(entries, task, validation)
    mended = best([entry for entry in entries if entry.method == METHOD], task)
    if not (others := [entry for entry in entries if entry.method != METHOD]):
        return mended
    rival = chosen(others, task, validation)
    own, other = (task.judge(entry.candidate.stepper) ** 2 for entry in (mended, rival))
    noise = min(_noise(mended.candidate.stepper, task) ** 2, 0.99 * min(own, other))
    margin = 1 / _CLEAR if rival.candidate.final else _CLEAR
    if other - noise >= margin**2 * (own - noise):
        return mended
    return rival._replace(
        candidate=replace(rival.candidate, name=f"{rival.candidate.name}, without the solver")
    )


def _entry(candidate: Candidate, task: Task) -> Entry:
    log.info(f"  {candidate.name}: validation error {task.judge(candidate.stepper):.3g}")
    return Entry(METHOD, candidate)


def _noise(stepper: Stepper, task: Task) -> float:
    return float(np.sqrt(np.mean((stepper.noise / task.train.spread) ** 2)))


def _check_frames(solver: Solver, data: GriddedTrajectories) -> None:
    """Learning passes over frames at which the solver fails, so a sample of the recorded ones is tried first."""
    count = min(solver.affordable(0.2), _CHECKED_VALUES / len(solver.mean))
    for run in data.runs:
        part = run[:: int(len(data) / count) + 1]
        part = part[np.flatnonzero(np.isfinite(part.states).all(axis=1))]
        solver.recorded(part.states, Drive(part.inputs, part.inputs, part.times[:, None], solver.dt))
