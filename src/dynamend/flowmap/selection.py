"""Choosing among candidates by their free-running forecasts of the validation data."""

from functools import cache, reduce

import numpy as np

from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.trajectories import Trajectories
from dynamend.effort import check_effort
from dynamend.errors import InputError
from dynamend.flowmap.held_out import Windows
from dynamend.flowmap.models import FOR_GRIDS, METHODS, method
from dynamend.flowmap.prior import Prior
from dynamend.flowmap.replay import Replay
from dynamend.flowmap.task import Candidate, Settings, Task
from dynamend.io.names import listed
from dynamend.progress import log

_WIDEST = 2048
_FINAL_MARGIN = 1.1  # a fit that leaves only noise is not passed over for a rival's luck
_CLEAR_GAIN = 0.97  # a later candidate is costlier or needs more history, so a tie is not enough
_LUCK = 1.5  # standard errors of the logarithm of a ratio of two RMS errors

type Entry = tuple[str, Candidate]  # with its method's name


def select(
    train: Trajectories, validation: Windows, name: str, settings: Settings
) -> tuple[str, Candidate, dict[str, float]]:
    """The winning method and candidate, and every candidate's validation error."""
    prior = Prior.of(settings.prior, train) if settings.prior else None
    name = "prior" if prior else name
    task = Task(train, settings, cache(validation.typical_error), name != "auto", prior)
    entries: list[Entry] = []
    errors = {}
    for current in _suited(name, train):
        module = method(current)
        if name == "auto" and not (hasattr(module, "worth_trying") and module.worth_trying(task)):
            continue
        settled = False
        for candidate in module.propose(task):
            errors[candidate.name] = error = task.judge(candidate.stepper)
            log.info(f"  {candidate.name}: validation error {error:.3g}")
            task.best[current] = min(
                task.best.get(current, candidate.stepper), candidate.stepper, key=task.judge
            )
            entries.append((current, candidate))
            settled |= candidate.final and task.judge(_winner(entries, task)[1].stepper) > error / 2
        if settled:
            break
    if not entries:
        raise InputError(f"method {name!r} found no model for these data. Try another, or give more data.")
    if not train.schema.driven or isinstance(train, GriddedTrajectories):
        return *_winner(entries, task), errors
    return *_safe_winner(entries, task, validation.rows), errors


def _winner(entries: list[Entry], task: Task) -> Entry:
    return reduce(lambda best, entry: entry if _beats(entry[1], best[1], task) else best, entries)


def _safe_winner(entries: list[Entry], task: Task, rows: int) -> Entry:
    """The best that replays the record and beats the linear baseline by more than luck on so many `rows`."""
    replay, left = Replay.of(task.train), list(entries)
    while len(entries) > 1 and left:
        best = _winner(left, task)
        if best[1].final:
            return best
        luck = np.exp(_LUCK / np.sqrt(rows)) * task.handicapped(best[1].stepper)
        best = next((e for e in left if e[0] == "linear" and task.handicapped(e[1].stepper) < luck), best)
        if np.isfinite(replay.error(best[1].stepper)):
            return best
        log.info(f"  {best[1].name} cannot replay the record.")
        left.remove(best)
    return _winner(entries, task)


def _beats(candidate: Candidate, best: Candidate, task: Task) -> bool:
    margin = _FINAL_MARGIN if candidate.final and not best.final else _CLEAR_GAIN
    return task.handicapped(candidate.stepper) < margin * task.handicapped(best.stepper)


def _suited(name: str, train: Trajectories) -> list[str]:
    gridded = isinstance(train, GriddedTrajectories)
    suited = [method for method in METHODS if (method in FOR_GRIDS) == gridded]
    if name != "auto" and name not in suited:
        kind = "gridded fields" if gridded else "series"
        raise InputError(f"--method {name} does not learn {kind}. Choose from: {listed(['auto', *suited])}.")
    return suited if name == "auto" else [name]


def check_options(name: str, settings: Settings) -> None:
    check_effort(settings.effort)
    if name != "auto" and name not in METHODS:
        raise InputError(f"there is no method {name!r}. Choose from: {listed(['auto', *METHODS])}.")
    if settings.prior is not None and not callable(settings.prior):
        raise InputError(
            "the prior is not a function. Pass f(t, x) or f(t, x, u), which gives the time derivative."
        )
    if settings.prior is not None and name not in ("auto", "prior"):
        raise InputError(f"--method {name} cannot use a prior. Leave out one of the two.")
    if name != "lecture" and (settings.activations or settings.epochs):
        raise InputError(
            "--activations and --epochs belong to --method lecture. Add that, or leave them out."
        )
    if settings.widths and name not in ("lecture", "network", "neural-field"):
        raise InputError(
            "--widths belongs to --method lecture, network or neural-field. Add one, or leave it out."
        )
    if not all(1 <= width <= _WIDEST for width in settings.widths):
        raise InputError(f"--widths: each must be from 1 to {_WIDEST}.")
    if settings.seed < 0 or (settings.epochs is not None and settings.epochs < 1):
        raise InputError("--seed cannot be negative, and --epochs must be 1 or more.")
