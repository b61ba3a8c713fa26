"""Trying methods on a training set, and saying what came of each."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.calibration import Tried, calibrate, held_out_rows
from dynamend.correction.free_running import could_be_free, follows
from dynamend.correction.methods import FOR_ONE_RUN, LOCAL, METHODS, NON_LINEAR
from dynamend.correction.model import Correction
from dynamend.correction.skill import Candidate
from dynamend.correction.training import PILOT_FOLD, Training
from dynamend.evaluation.splits import FOLDS
from dynamend.progress import log

_UNCORRELATED = 0.15
_UNPREDICTABLE = 0.3
_LARGE = 5_000_000  # values
_CLEAR_LEAD = 0.95
_HOPELESS = 6.0  # times the best RMSE: if local regression is that far behind, no local method will catch up
_NEAR = 1.5
_FAR_AHEAD = 10.0


class Contest:
    """Methods on one training set. Each is fitted once, when it is first asked for."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self.seen, self.unseen = held_out_rows(training)
        self.tried: dict[str, Tried | None] = {}
        self.misses: dict[str, Floats] = {}

    def enter(self, name: str) -> Tried | None:
        if name not in self.tried:
            log.info("  %s", name)
            training = self.training
            pilot = training.folds.tuning == PILOT_FOLD
            rivals = min(
                (_mean(misses, pilot) for misses in self.misses.values() if len(self.misses) > 1),
                default=np.inf,
            )
            fitted = METHODS[name](replace(training, rivals=rivals))
            self.tried[name] = tried = Tried.of(training, fitted) if fitted else None
            if tried:
                self.misses[name] = (tried.held_out(training) - training.sample.error) ** 2
        return self.tried[name]

    def select(self, methods: Sequence[str], amount: bool) -> tuple[Correction, list[Candidate]]:
        chosen: dict[str, Tried] = {}
        for name in methods:
            if (
                not (name in NON_LINEAR and self._local_is_hopeless())
                and (tried := self.enter(name))
                and self._pays(name, chosen)
            ):
                chosen[name] = tried
        blended, weights = self._seer([*chosen]) or [*chosen], np.zeros((len(chosen), 2))
        model, weights[np.isin([*chosen], blended)] = calibrate(
            self.training, [chosen[name] for name in blended], "quantile" in methods, amount
        )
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
        return model, candidates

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

    def _local_is_hopeless(self) -> bool:
        scores = {name: np.array(self._rmse(misses)) for name, misses in self.misses.items()}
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
