"""The `stochastic` method: the scale of each state, the memory and the measurement noise, chosen by the BIC."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dynamend.arrays import Bools
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.stochastic.fitting import Fit, finished, fitted
from dynamend.flowmap.models.stochastic.measurement import with_measurement_noise
from dynamend.flowmap.models.stochastic.random_map import RandomMap
from dynamend.flowmap.models.stochastic.record import Record, without_spikes
from dynamend.flowmap.models.stochastic.whiteness import importance, is_white, remembers
from dynamend.flowmap.task import Candidate, Task

_LAGS, _SHORT_MEMORY = (2, 3, 5, 8, 12), 5
_MOST_VARIABLES, _ROWS_A_VARIABLE, _FEWEST_ROWS = 24, 10, 50
_HOPELESS = 2  # times a deterministic model's error, which noise would have made as large
_MOSTLY_MEASURED = 0.8  # of the innovations' variance


@dataclass(frozen=True)
class RandomCandidate(Candidate):
    """The `evidence` that the record is random is -1 (against), 0 or 1 (for)."""

    evidence: int = 0


def worth_trying(task: Task) -> bool:
    return task.train.schema.regular and _affordable(_plain(task.train), _MOST_VARIABLES)


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("stochastic")
    if not _affordable(_plain(task.train), np.inf):
        raise InputError(
            f"--method stochastic needs {_FEWEST_ROWS} complete rows that follow another, and"
            f" {_ROWS_A_VARIABLE} for each state. Give more data, or use another method."
        )
    fit = with_measurement_noise(_on_best_scales(without_spikes(task.train)))
    for lags in _LAGS:
        longer = replace(fit.record, lags=lags)
        if not _affordable(longer, _MOST_VARIABLES) or (is_white(fit) and not remembers(fit, longer)):
            break
        rival = with_measurement_noise(fitted(longer))
        if rival.criterion >= fit.criterion:
            break
        fit = rival
        # Residuals that are still not white in a model that is behind are its own error, and no noise.
        error, least = task.judge(finished(fit)), min(task.errors.values(), default=np.inf)
        if error > least * (_HOPELESS if is_white(fit) else 1):
            break
    record, evidence, model = fit.record, _evidence(fit), finished(fit)
    refit = partial(_refit, record.lags, record.relative, bool(fit.measured.any()))
    final = evidence > 0 and (record.lags == 1 or not task.train.schema.driven)
    yield RandomCandidate(_name(model), model, refit, final, evidence=evidence)


def _evidence(fit: Fit) -> int:
    """White residuals prove little if they are mostly measurement noise, or if they took a long or nonlinear
    memory: a deterministic system that is partly hidden leaves those too."""
    if not is_white(fit):
        return -1
    lags, linear = fit.record.lags, not fit.drift[1 + len(fit.design.terms.coordinates) :].any()
    plain = lags == 1 or (linear and lags <= _SHORT_MEMORY)
    return int(plain and importance(fit) @ fit.measured < _MOSTLY_MEASURED)


def _plain(data: Trajectories) -> Record:
    return Record(data, 1, np.zeros(len(data.spread), bool))


def _affordable(record: Record, most: float) -> bool:
    variables = record.lags * len(record.relative) + 2 * len(record.data.schema.inputs)
    return variables <= most and len(record.rows) >= max(_FEWEST_ROWS, _ROWS_A_VARIABLE * variables)


def _positive(data: Trajectories) -> Bools:
    return (np.nanmin(data.states, axis=0) > 0) & (data.schema.periods == 0)


def _on_best_scales(data: Trajectories) -> Fit:
    """A positive state changes by a factor if that makes its readings likelier, and its law no longer."""
    plain, positive = fitted(_plain(data)), _positive(data)
    if not positive.any():
        return plain
    logged = fitted(Record(data, 1, positive))
    relative = (
        positive & (logged.costs + 2 / len(plain.hidden) < plain.costs) & (logged.counts <= plain.counts)
    )
    if (relative == positive).all():
        return logged
    return fitted(Record(data, 1, relative)) if relative.any() else plain


def _refit(lags: int, relative: Bools, noisy: bool, data: Trajectories) -> RandomMap:
    fit = fitted(Record(without_spikes(data), lags, relative & _positive(data)))
    return finished(with_measurement_noise(fit) if noisy else fit)


def _name(model: RandomMap) -> str:
    notes = [
        f"{model.lags} lags" * (model.lags > 1),
        "noise that depends on the state" * bool(model.log_scale[1:].any() or model.variables.relative.any()),
        "measurement noise" * bool(model.noise.any()),
    ]
    return f"random process of {np.count_nonzero(model.drift)} terms" + "".join(f", {n}" for n in notes if n)
