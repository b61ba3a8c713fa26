"""Choosing among candidates, or combining them, by their free-running forecasts of held-out data."""

from collections.abc import Container
from dataclasses import replace
from functools import cache, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.combination import Combination
from dynamend.flowmap.held_out import Windows
from dynamend.flowmap.models import FOR_GRIDS, METHODS, method
from dynamend.flowmap.replay import Replay
from dynamend.flowmap.stepper import Stepper
from dynamend.flowmap.task import Candidate, Task
from dynamend.io.names import listed
from dynamend.progress import log

_FINAL_MARGIN = 1.1  # a fit that leaves only noise is not passed over for a rival's luck
_CLEAR_GAIN = 0.97  # a later candidate is costlier or needs more history, so a tie is not enough
_MOST_MEMBERS, _CLOSE = 5, 1.5


class Entry(NamedTuple):
    method: str
    candidate: Candidate


def entered(task: Task, name: str, among: Container[str] = METHODS) -> list[Entry]:
    """The candidates of the method `name`, or of all `among` those that suit the data."""
    entries: list[Entry] = []
    for current in _suited(name, task.train):
        module = method(current)
        if name == "auto" and not (hasattr(module, "worth_trying") and module.worth_trying(task)):
            continue
        if current not in among or (task.settled and current != "linear"):
            continue
        for candidate in module.propose(task):
            error = task.judge(candidate.stepper)
            log.info(f"  {candidate.name}: validation error {error:.3g}")
            task.best[current] = min(
                task.best.get(current, candidate.stepper), candidate.stepper, key=task.judge
            )
            entries.append(Entry(current, candidate))
            if candidate.final and task.judge(best(entries, task).candidate.stepper) > error / 2:
                task = replace(task, settled=True)
    return entries


def best(entries: list[Entry], task: Task) -> Entry:
    def beats(new: Candidate, old: Candidate) -> bool:
        margin = _FINAL_MARGIN if new.final and not old.final else _CLEAR_GAIN
        return task.handicapped(new.stepper) < margin * task.handicapped(old.stepper)

    return reduce(lambda old, new: new if beats(new.candidate, old.candidate) else old, entries)


def chosen(entries: list[Entry], task: Task, validation: Windows) -> Entry:
    """The best that can replay the record or, where others come close, their combination."""
    winner = best(entries, task)
    if winner.candidate.final or len(entries) == 1 or isinstance(task.train, GriddedTrajectories):
        return winner
    replays = cache(Replay.of(task.train).holds)
    left = list(entries)
    while not replays((leader := best(left, task)).candidate.stepper):
        log.info(f"  {leader.candidate.name} cannot replay the record.")
        left.remove(leader)
        if not left:
            return winner
    if task.prior:
        return leader
    first = leader.candidate.stepper
    ranked = sorted(left, key=lambda entry: task.judge(entry.candidate.stepper))
    close = (entry for entry in ranked if task.judge(entry.candidate.stepper) <= _CLOSE * task.judge(first))
    members = list(islice((entry for entry in close if replays(entry.candidate.stepper)), _MOST_MEMBERS))
    if len(members) < 2:
        return leader
    combined = _combined([entry.candidate for entry in members], validation)
    # A law of the present state alone is simpler to use, so it gives way only to a better forecast.
    if (
        first.history_needed == 1
        and leader.method != "linear"
        and task.handicapped(combined.stepper) > task.handicapped(first)
    ):
        return leader
    return Entry(members[0].method, combined)


def _combined(members: list[Candidate], validation: Windows) -> Candidate:
    first = members[0].stepper
    patience = validation.horizon(first) if validation.chaotic(first) else np.inf
    name = f"robust mean of {len(members)} models, led by the {members[0].name}"
    return Candidate(
        name, Combination.of([member.stepper for member in members], patience), members=tuple(members)
    )


def safest(entries: list[Entry], winner: Candidate, task: Task) -> Stepper | None:
    """The best linear model that can replay the record, unless the winner is exact or is that model."""
    linear = (entry.candidate.stepper for entry in entries if entry.method == "linear" and not winner.final)
    found = next(filter(Replay.of(task.train).holds, sorted(linear, key=task.judge)), None)
    return None if found is winner.stepper else found


def refitted(winner: Candidate, data: Trajectories, validation: Windows) -> Stepper:
    """The winner on all rows. A refit or a member that does clearly worse on rows that it has seen went astray."""
    replayed = data.schema.driven and not (winner.final or isinstance(data, GriddedTrajectories))
    replay = cache(Replay.of(data).error) if replayed else lambda _: 0.0

    def refit(candidate: Candidate) -> Stepper:
        old, new = candidate.stepper, candidate.refit(data) if candidate.refit else candidate.stepper
        if new is old or replay(new) < replay(old) / 2:
            return new
        sound = replay(new) <= 2 * replay(old) and validation.typical_error(
            new
        ) <= 2 * validation.typical_error(old)
        return new if sound else old

    steppers = [refit(candidate) for candidate in winner.members or [winner]]
    kept = [stepper for stepper in steppers if replay(stepper) <= 2 * min(map(replay, steppers))]
    return Combination.of(kept, winner.stepper.patience) if len(kept) > 1 else kept[0]


def _suited(name: str, train: Trajectories) -> list[str]:
    gridded = isinstance(train, GriddedTrajectories)
    suited = [method for method in METHODS if (method in FOR_GRIDS) == gridded]
    if name != "auto" and name not in suited:
        kind = "gridded fields" if gridded else "series"
        raise InputError(f"--method {name} does not learn {kind}. Choose from: {listed(['auto', *suited])}.")
    return suited if name == "auto" else [name]
