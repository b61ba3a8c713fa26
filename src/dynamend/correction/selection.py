"""Trying methods on a training set, and saying what came of each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from threading import Lock

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.calibration import Tried, blend_weights, calibrate, held_out_rows
from dynamend.correction.free_running import could_be_free, follows
from dynamend.correction.methods import FOR_ONE_RUN, LOCAL, METHODS, NON_LINEAR
from dynamend.correction.model import Correction
from dynamend.correction.skill import Candidate
from dynamend.correction.training import PILOT_FOLD, Training
from dynamend.evaluation.splits import FOLDS
from dynamend.numerics.threads import in_threads
from dynamend.progress import log

_UNCORRELATED = 0.15
_UNPREDICTABLE = 0.3
_LARGE = 5_000_000  # values
_CLEAR_LEAD = 0.95
_HOPELESS = 6.0  # times the best RMSE: if local regression is that far behind, no local method will catch up
_NEAR = 1.5
_FAR_AHEAD = 10.0


@dataclass(frozen=True)
class Choice:
    """How each method did. `calibrated` does the rest of the work, given whether the variable is an amount."""

    candidates: list[Candidate]
    calibrated: Callable[[bool], Correction]


class Contest:
    """Methods on one training set. Each is fitted once, when it is first asked for.

    They run side by side, but each heeds only those before it in the list, so timing changes nothing.
    """

    def __init__(self, training: Training, skip_hopeless: bool) -> None:
        self.training, self.skip_hopeless = training, skip_hopeless
        self.seen, self.unseen = held_out_rows(training)
        self.tried: dict[str, Tried | None] = {}
        self.misses: dict[str, Floats] = {}
        self._locks = {name: Lock() for name in METHODS}

    def enter(self, name: str, methods: Sequence[str] = ()) -> Tried | None:
        with self._locks[name]:
            if name not in self.tried:
                self.tried[name] = self._try(name, list(takewhile(name.__ne__, methods)))
        return self.tried[name]

    def _try(self, name: str, cheaper: list[str]) -> Tried | None:
        if name in NON_LINEAR and self.skip_hopeless and self._local_is_hopeless(cheaper):
            return None
        training = self.training
        log.info("  %s: %s", training.inputs.variable, name)
        fitted = METHODS[name](replace(training, rivals=partial(self._best_on_pilot, cheaper)))
        if fitted is None:
            return None
        tried = Tried.of(training, fitted)
        self.misses[name] = (tried.held_out(training) - training.sample.error) ** 2
        return tried

    def _misses(self, methods: Sequence[str]) -> dict[str, Floats]:
        return {name: self.misses[name] for name in methods if self.enter(name, methods)}

    def _best_on_pilot(self, methods: Sequence[str]) -> float:
        misses, pilot = self._misses(methods).values(), self.training.folds.tuning == PILOT_FOLD
        return min(_mean(each, pilot) for each in misses) if len(misses) > 1 else np.inf

    def select(self, methods: Sequence[str]) -> Choice:
        chosen: dict[str, Tried] = {}
        for name, tried in zip(
            methods, in_threads(partial(self.enter, methods=methods), methods), strict=True
        ):
            if tried and self._pays(name, chosen):
                chosen[name] = tried
        names, free_running = self._seer([*chosen]) or [*chosen], "quantile" in methods
        blended, weights = [chosen[name] for name in names], np.zeros((len(chosen), 2))
        weights[np.isin([*chosen], names)] = shares = blend_weights(self.training, blended, free_running)
        raw = self._rmse(self.training.sample.error**2)
        candidates = [
            Candidate(
                "raw", *raw, 1 - weights[:, 0].sum(), 1 - weights[:, 1].sum(), "the simulation as it is"
            )
        ]
        for (name, tried), share in zip(chosen.items(), weights, strict=True):
            candidates.append(
                Candidate(name, *self._rmse(self.misses[name]), share[0], share[1], tried.fitted.note)
            )
        return Choice(candidates, partial(calibrate, self.training, blended, shares, free_running))

    def is_free_running(self) -> bool:
        """Whether the observed anomalies follow neither the simulation's nor anything else that was given."""
        training, sample = self.training, self.training.sample
        if not could_be_free(training) or follows(
            training, sample.simulated, sample.sensors.fixed, _UNCORRELATED
        ):
            return False
        estimates = (
            tried.held_out(training) for name in ("modal", "regression") if (tried := self.enter(name))
        )
        return not any(
            follows(training, sample.simulated + each, self.seen, _UNPREDICTABLE) for each in estimates
        )

    def _pays(self, name: str, cheaper: Iterable[str]) -> bool:
        """On a large simulation a local method takes many times longer to apply, so it must lead clearly."""
        training, others = self.training, [self._rmse(self.misses[other]) for other in cheaper]
        size = len(training.inputs.target.sites) * len(
            np.asarray(training.fields[training.inputs.variable].times)
        )
        if size < _LARGE or name not in LOCAL or len(others) < 2:
            return True
        return bool((self._rmse(self.misses[name]) < _CLEAR_LEAD * np.min(others, axis=0)).any())

    def _rmse(self, squares: Floats) -> tuple[float, float]:
        return _mean(squares, self.seen) ** 0.5, _mean(squares, self.unseen) ** 0.5

    def _seer(self, names: list[str]) -> list[str]:
        """A method for one run that foretells the last block far better than the rest, and so is not blended.

        Weights favour what fills the blocks inside the record, and a small share of that would spoil later times.
        """
        last = self.training.folds.block == FOLDS - 1
        scores = {
            name: [_mean(self.misses[name], last & rows) for rows in (self.seen, self.unseen)]
            for name in names
        }
        for name in set(names) & set(FOR_ONE_RUN):
            at, between = np.min(
                [scores[other] for other in names if other != name] or [[np.inf, np.inf]], axis=0
            )
            if _FAR_AHEAD * scores[name][0] < at and not scores[name][1] > 2 * between:
                return [name]
        return []

    def _local_is_hopeless(self, methods: Sequence[str]) -> bool:
        linear = self._misses([name for name in methods if name not in NON_LINEAR])
        scores = {name: np.array(self._rmse(misses)) for name, misses in linear.items()}
        return "regression" in scores and bool(
            (scores["regression"] > _HOPELESS * np.min([*scores.values()], axis=0)).all()
        )


def contenders(candidates: list[Candidate]) -> list[str]:
    """The methods worth fitting again on all data: those that won a share, or came near to it."""
    methods = candidates[1:]
    best = np.fmin.reduce([(c.rmse_at_stations, c.rmse_between) for c in candidates])
    return [
        c.method
        for c in methods
        if c.weight_at_stations
        or c.weight_between
        or ((c.rmse_at_stations, c.rmse_between) < _NEAR * best).any()
    ] or [c.method for c in methods]


def _mean(values: Floats, rows: Bools) -> float:
    return float(values[rows].mean()) if rows.any() else np.nan
