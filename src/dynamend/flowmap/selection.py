"""Choosing among candidates, or combining them, by their free-running forecasts of held-out data."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.combination import Combination
from dynamend.flowmap.held_out import Windows
from dynamend.flowmap.models import FOR_GRIDS, METHODS, method
from dynamend.flowmap.models.stochastic.method import RandomCandidate
from dynamend.flowmap.proper_score import scores
from dynamend.flowmap.replay import Replay
from dynamend.flowmap.stepper import Stepper
from dynamend.flowmap.task import Candidate, Task
from dynamend.io.names import listed
from dynamend.progress import log

_FINAL_MARGIN = 1.1  # a fit that leaves only noise is not passed over for a rival's luck
_CLEAR_GAIN = 0.97  # a later candidate is costlier or needs more history, so a tie is not enough
_CLOSE = 1.5  # times the least error
# Over √rows, logarithms of a ratio of errors: one that chance may give, and the usual luck of the best of many.
_CHANCE, _LUCK = 5, 0.75
POOR = 0.3  # a validation error
_FURTHEST = 100  # half-ranges; well before a forecast counts as diverged
_MOST_MEMBERS = 3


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
            if not isinstance(candidate, RandomCandidate):  # its error says nothing of what else may fit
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
    """The best deterministic model, unless a random one has the better quantile loss."""
    others = [entry for entry in entries if not isinstance(entry.candidate, RandomCandidate)]
    if not others:
        return entries[0]
    rival = cache(partial(_deterministic, others, task, validation))
    for entry in entries:
        if isinstance(own := entry.candidate, RandomCandidate):
            # No combination beats a fit that leaves only noise, so none is made to compare with.
            other = best(others, task) if own.final else rival()
            if _scores_better(own, other.candidate.stepper, task, validation):
                return entry
    return rival()


def _scores_better(own: RandomCandidate, other: Stepper, task: Task, validation: Windows) -> bool:
    """With the evidence for it, it must lose by more than chance. With the evidence against, it must win by as much."""
    chance = _chance(validation)
    if own.evidence < 1 and task.judge(own.stepper) > chance * task.judge(other):
        return False
    loss, error = scores(own.stepper, validation) / scores(other, validation)
    log.info(f"  The random process has {loss:.3g} times the quantile loss of the best other model.")
    return bool(loss < chance**own.evidence and error < chance ** (own.evidence + 1))


def _chance(validation: Windows) -> float:
    return float(min(np.exp(_CHANCE / np.sqrt(validation.rows)), _CLOSE))


def _deterministic(entries: list[Entry], task: Task, validation: Windows) -> Entry:
    """The best that can replay the record or, where others come close, their combination."""
    scored = _on_all_folds(entries, task)
    winner = best(entries, scored)
    if winner.candidate.final or len(entries) == 1 or isinstance(task.train, GriddedTrajectories):
        return winner
    left = list(entries)
    while np.isinf(task.replay((leader := best(left, scored)).candidate.stepper)):
        log.info(f"  {leader.candidate.name} cannot replay the record.")
        left.remove(leader)
        if not left:
            return winner
    if task.prior:
        return leader
    rival = _sharpest(left, scored, task, validation)
    # A law of the present state alone is simpler to use, so unless it is poor it gives way only to a better model.
    law, driven = leader.candidate.stepper, task.train.schema.driven
    simple = law.history_needed == 1 and leader.method != "linear" and not (driven and task.judge(law) > POOR)
    return leader if simple and task.handicapped(law) < task.handicapped(rival.candidate.stepper) else rival


def _sharpest(entries: list[Entry], scored: Task, task: Task, validation: Windows) -> Entry:
    """Of those that replay the record, the one of least error, or its combination with those that come close."""
    ranked = sorted(entries, key=lambda entry: scored.judge(entry.candidate.stepper))
    first = next(entry for entry in ranked if np.isfinite(task.replay(entry.candidate.stepper)))
    # Many rows tell driven models apart more surely. Without inputs, a few events rule the errors.
    widest = _chance(validation) if task.train.schema.driven else _CLOSE
    for margin in (widest, widest ** (1 / 3)):
        limit = margin * scored.judge(first.candidate.stepper)
        close = [
            entry
            for entry in ranked
            if scored.judge(entry.candidate.stepper) <= limit
            and np.isfinite(task.replay(entry.candidate.stepper))
        ]
        if len(close) == 1:
            break
        combined = _across_families(close, validation)
        if task.judge(combined.stepper) <= np.exp(_LUCK / np.sqrt(validation.rows)) * task.judge(
            first.candidate.stepper
        ):
            return Entry(first.method, combined)
    return first


def _on_all_folds(entries: list[Entry], task: Task) -> Task:
    """Its judge also counts the earlier folds, on which the linear model shows how hard they were."""
    known = {
        entry.candidate.stepper: (entry.method, folds)
        for entry in entries
        if (folds := entry.candidate.folds)
    }
    usual = min((folds for method, folds in known.values() if method == "linear"), default=None)
    factors = {
        stepper: folds.over_latest / usual.over_latest for stepper, (_, folds) in known.items() if usual
    }
    return replace(task, judge=lambda stepper: task.judge(stepper) * factors.get(stepper, 1))


def _across_families(entries: list[Entry], validation: Windows) -> Candidate:
    """Each method's few best are combined first, since they share their mistakes. The first entry leads."""
    families: dict[str, list[Candidate]] = defaultdict(list)
    for entry in entries:
        families[entry.method].append(entry.candidate)
    groups = [family[:_MOST_MEMBERS] for family in families.values()][:_MOST_MEMBERS]
    count, first = sum(map(len, groups)), groups[0][0]
    patience = validation.horizon(first.stepper) if validation.chaotic(first.stepper) else np.inf
    name = f"robust mean of {count} models, led by the {first.name}"

    def combined(members: list[Candidate]) -> Candidate:
        stepper = Combination.of([member.stepper for member in members], patience)
        return Candidate(name, stepper, members=tuple(members)) if len(members) > 1 else members[0]

    return combined(list(map(combined, groups)))


def safest(entries: list[Entry], winner: Candidate, task: Task) -> tuple[Stepper | None, float]:
    """The best linear model that can replay the record, unless that is the winner, and the ratio of their errors."""
    linear = sorted(
        (entry.candidate.stepper for entry in entries if entry.method == "linear"), key=task.judge
    )
    found = next((each for each in linear if np.isfinite(task.replay(each))), None)
    if found is None or found is winner.stepper:
        return None, 1.0
    return found, float(np.clip(task.judge(found) / task.judge(winner.stepper), 1, _FURTHEST))


def refitted(winner: Candidate, data: Trajectories, validation: Windows) -> Stepper:
    """The winner on all rows. A refit or a member that does clearly worse on rows that it has seen went astray."""
    if isinstance(winner, RandomCandidate) and winner.refit:  # no single run tells how good it is
        return winner.refit(data)
    replayed = data.schema.driven and not (winner.final or isinstance(data, GriddedTrajectories))
    replay = cache(Replay.of(data).error) if replayed else lambda _: 0.0

    def refit(candidate: Candidate) -> Stepper:
        old = candidate.stepper
        if isinstance(old, Combination):
            members = list(map(refit, candidate.members))
            usual = max(min(map(replay, members)), validation.typical_error(old) if replayed else 0)
            kept = [member for member in members if replay(member) <= 2 * usual]
            return Combination.of(kept, old.patience) if len(kept) > 1 else kept[0]
        new = candidate.refit(data) if candidate.refit else old
        if new is old or replay(new) < replay(old) / 2:
            return new
        sound = all(error(new) <= 2 * error(old) for error in (replay, validation.typical_error))
        return new if sound else old

    return refit(winner)


def _suited(name: str, train: Trajectories) -> list[str]:
    gridded = isinstance(train, GriddedTrajectories)
    suited = [method for method in METHODS if (method in FOR_GRIDS) == gridded]
    if name != "auto" and name not in suited:
        kind = "gridded fields" if gridded else "series"
        raise InputError(f"--method {name} does not learn {kind}. Choose from: {listed(['auto', *suited])}.")
    return suited if name == "auto" else [name]
