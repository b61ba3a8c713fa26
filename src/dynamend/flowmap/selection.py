"""Choosing among candidates by their free-running forecasts of the validation data."""

from functools import cache

from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.held_out import Windows
from dynamend.flowmap.methods import METHODS, method
from dynamend.flowmap.task import Candidate, Settings, Task
from dynamend.io.names import listed
from dynamend.progress import log

_CLEAR_GAIN = 0.97  # a later candidate is costlier or needs more history, so a tie is not enough


def select(
    train: Trajectories, validation: Windows, name: str, settings: Settings
) -> tuple[str, Candidate, dict[str, float]]:
    """The winning method and candidate, and every candidate's validation error."""
    task = Task(train, settings, cache(validation.typical_error), alone=name != "auto")
    best: tuple[str, Candidate] | None = None
    errors = {}
    for current in METHODS if name == "auto" else [name]:
        module = method(current)
        if name == "auto" and not (hasattr(module, "worth_trying") and module.worth_trying(task)):
            continue
        settled = False
        for candidate in module.propose(task):
            errors[candidate.name] = error = task.judge(candidate.stepper)
            log.info(f"  {candidate.name}: validation error {error:.3g}")
            task.errors[current] = min(error, task.errors.get(current, error))
            if best is None or error < _CLEAR_GAIN * task.judge(best[1].stepper):
                best = current, candidate
            settled |= candidate.final and task.judge(best[1].stepper) > error / 2
        if settled:
            break
    if best is None:
        raise InputError(f"method {name!r} found no model for these data. Try another, or give more data.")
    return *best, errors


def check_method(name: str) -> None:
    if name != "auto" and name not in METHODS:
        raise InputError(f"there is no method {name!r}. Choose from: {listed(['auto', *METHODS])}.")
