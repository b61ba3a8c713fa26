"""Trying learners on a training set, and saying what came of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.evidence import Candidate
from dynamend.correction.free_running import could_be_free, follows
from dynamend.correction.models import LEARNERS
from dynamend.correction.training import PILOT_FOLD, Training
from dynamend.correction.weighting import Tried, Weights, blend_weights
from dynamend.numerics.threads import in_threads
from dynamend.progress import log
from dynamend.validation.splits import FOLDS

_UNCORRELATED = 0.15
_UNPREDICTABLE = 0.3
_LARGE = 5_000_000  # values
_CLEAR_LEAD = 0.95
_HOPELESS = 6.0  # times the best RMSE: a costly local learner will not make up so much
_NEAR = 1.1
_FAR_AHEAD = 10.0


@dataclass(frozen=True)
class Choice:
    """How each learner did, and the weights of those that are blended."""

    candidates: list[Candidate]
    blended: list[Tried]
    weights: Weights


class ModelSelection:
    """Learners on one training set, for a run of `size` values. Each is fitted once, when it is first asked for."""

    def __init__(self, training: Training, size: int) -> None:
        self.training, self.size = training, size
        self.tried: dict[str, Tried | None] = {}

    def fit(self, names: Sequence[str], rival: float = np.inf) -> dict[str, Tried]:
        def attempt(name: str) -> Tried | None:
            if not LEARNERS[name].needs(self.training):
                return None
            log.info("  %s: %s", self.training.inputs.variable, name)
            fitted = LEARNERS[name].fit(
                replace(self.training, rival=rival) if rival < np.inf else self.training
            )
            return Tried.of(self.training, fitted) if fitted else None

        new = [name for name in names if name not in self.tried]
        self.tried |= zip(new, in_threads(attempt, new), strict=True)
        return {name: tried for name in names if (tried := self.tried[name])}

    def select(self, names: Sequence[str], automatic: bool) -> Choice:
        """If `automatic`, costly learners run only where the cheap ones leave them hope."""
        chosen = self.fit([name for name in names if not LEARNERS[name].costly])
        costly, rival = [name for name in names if LEARNERS[name].costly], np.inf
        if automatic and len(chosen) > 1:
            rival = min(
                self._mean_square(tried, self.training.folds.tuning == PILOT_FOLD)
                for tried in chosen.values()
            )
            costly = [
                name
                for name in costly
                if not (LEARNERS[name].local and self._local_is_behind(chosen, _HOPELESS))
            ]
        chosen |= self.fit(costly, rival)
        if automatic and self.size > _LARGE:
            chosen = self._worth_their_time(chosen)
        blended = self._far_ahead(chosen) or chosen
        weights = blend_weights(self.training, list(blended.values()))
        shares = dict(zip(blended, weights.overall, strict=True))

        def candidate(name: str, tried: Tried | None, share: Floats) -> Candidate:
            note = tried.fitted.note if tried else "the simulation as it is"
            return Candidate(name, *self._rmse(tried), float(share[0]), float(share[1]), note)

        candidates = [candidate("raw", None, 1 - weights.overall.sum(axis=0))]
        candidates += [
            candidate(name, tried, shares.get(name, np.zeros(2))) for name, tried in chosen.items()
        ]
        return Choice(candidates, list(blended.values()), weights)

    def is_free_running(self) -> bool:
        """Whether the observed anomalies follow neither the simulation's nor anything else that was given."""
        training, sample = self.training, self.training.sample
        if not could_be_free(training) or follows(
            training, sample.simulated, sample.sensors.fixed, _UNCORRELATED, either_way=True
        ):
            return False
        return not any(
            follows(
                training, sample.simulated + tried.held_out, training.seen, _UNPREDICTABLE, either_way=False
            )
            for tried in self.fit(["modal", "regression"]).values()
        )

    def _mean_square(self, tried: Tried | None, rows: Bools) -> float:
        misses = self.training.sample.error - (tried.held_out if tried else 0)
        return float(np.mean(self.training.weights[rows] * misses[rows] ** 2)) if rows.any() else np.nan

    def _rmse(self, tried: Tried | None) -> tuple[float, float]:
        return self._mean_square(tried, self.training.seen) ** 0.5, self._mean_square(
            tried, self.training.unseen
        ) ** 0.5

    def _least(self, chosen: dict[str, Tried], local: bool) -> Floats:
        scores = [self._rmse(tried) for name, tried in chosen.items() if LEARNERS[name].local == local]
        return np.min(scores or [(np.inf, np.inf)], axis=0)

    def _local_is_behind(self, chosen: dict[str, Tried], factor: float) -> bool:
        local = self._least(chosen, local=True)
        return bool((np.isfinite(local) & (local > factor * self._least(chosen, local=False))).all())

    def _worth_their_time(self, chosen: dict[str, Tried]) -> dict[str, Tried]:
        """On a large run a local learner takes many times longer to apply, so it must clearly lead those before it."""
        kept: dict[str, Tried] = {}
        for name, tried in chosen.items():
            best = np.min([self._rmse(other) for other in kept.values()] or [(np.inf, np.inf)], axis=0)
            if not LEARNERS[name].local or len(kept) < 2 or (self._rmse(tried) < _CLEAR_LEAD * best).any():
                kept[name] = tried
        return kept

    def _far_ahead(self, chosen: dict[str, Tried]) -> dict[str, Tried]:
        """A learner for one run that foretells the last block far better than the rest, and so is not blended.

        Weights favour what fills the blocks inside the record, and a small share of that would spoil later times.
        """
        last = self.training.folds.block == FOLDS - 1
        scores = {
            name: [
                self._mean_square(tried, last & rows) for rows in (self.training.seen, self.training.unseen)
            ]
            for name, tried in chosen.items()
        }
        for name in (name for name in chosen if LEARNERS[name].one_run):
            at, between = np.min(
                [scores[other] for other in chosen if other != name] or [[np.inf, np.inf]], axis=0
            )
            if _FAR_AHEAD * scores[name][0] < at and not scores[name][1] > 2 * between:
                return {name: chosen[name]}
        return {}


def contenders(candidates: list[Candidate]) -> list[str]:
    """The learners worth fitting again on all data: those that won a share or came near to it, and the cheap ones."""
    best = np.fmin.reduce([(c.rmse_at_stations, c.rmse_between) for c in candidates])
    return [
        c.method
        for c in candidates[1:]
        if c.weight_at_stations
        or c.weight_between
        or ((c.rmse_at_stations, c.rmse_between) < (_NEAR if LEARNERS[c.method].costly else 1.5) * best).any()
    ] or [c.method for c in candidates[1:]]
