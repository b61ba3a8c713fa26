"""The weights of a blend, from its learners' held-out estimates, such that it harms no station and no later time."""

from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.training import Fitted, Training
from dynamend.numerics.ridge import Whitening
from dynamend.predictive.conformal import small_sample_factor
from dynamend.validation.splits import FOLDS
from dynamend.validation.stacking import blend, harmless_shares, significance

_CLEAR_HARM = -2.5  # Student's t


@dataclass(frozen=True)
class Tried:
    """A learner's fit, and its estimates of the error: each fold's (fold, row), the `final` and the `held_out`."""

    fitted: Fitted
    folds: Floats
    final: Floats
    held_out: Floats

    @classmethod
    def of(cls, training: Training, fitted: Fitted) -> Tried:
        estimates = fitted.estimates
        if estimates is None:
            estimates = training.predictions([*fitted.folds, fitted.final])
        held_out = np.take_along_axis(estimates, training.folds.tuning.clip(0)[None], axis=0)[0]
        return cls(fitted, estimates[:-1], estimates[-1], held_out)


@dataclass(frozen=True)
class Weights:
    """`overall` is (learner, 2): at the stations, and between them. Each place keeps its `shares` of the first.

    Both already hold the share that was `kept` after the test at later times. `left` is what they leave of each
    row's error, held out.
    """

    overall: Floats
    shares: Floats
    kept: float
    left: Floats


def blend_weights(training: Training, tried: list[Tried]) -> Weights:
    sample, seen = training.sample, training.seen
    estimates = np.reshape([each.held_out for each in tried], (len(tried), len(sample))).T
    overall = np.zeros((len(tried), 2))
    tests = [(rows, unseen) for rows, unseen in ((seen, False), (training.unseen, True)) if rows.any()]
    if tried and tests:  # with only one kind of held-out rows, its weights serve for both
        found = [_stacked(training, estimates, *test) for test in tests]
        overall = np.stack([found[0], found[-1]], axis=1)
    kept = _kept_later(training, estimates @ overall[:, 0])
    own, between = (estimates @ overall * kept).T
    shares = np.ones(len(training.places))
    if seen.any():
        stretch = training.clusters(unseen=False)[seen]
        shares = harmless_shares(sample.error[seen], own[seen], sample.place[seen], stretch, len(shares))
    return Weights(
        kept * overall, shares, kept, sample.error - np.where(seen, shares[sample.place] * own, between)
    )


def _stacked(training: Training, estimates: Floats, rows: Bools, unseen: bool) -> Floats:
    """On a short record, the blend must beat the first and simplest learner by a standard error.

    Withheld stations count alike: a quiet one would veto a fine interpolation, for errors that it takes from others.
    """
    root = np.ones(rows.sum()) if unseen else np.sqrt(training.weights[rows])
    cluster = training.clusters(unseen)[rows]
    error, estimates = root * training.sample.error[rows], root[:, None] * estimates[rows]
    misses = estimates - error[:, None]
    best = misses[:, [(misses**2).sum(axis=0).argmin()]]
    whiten = (
        np.asarray if unseen else Whitening.of(best, training.chunks(training.sample.times[rows]), most=0.7)
    )
    weights = blend(estimates, error, cluster, whiten, np.random.default_rng(training.seed))
    if not (training.folds.by_time and weights[1:].any()):
        return weights
    stretch, simplest = training.clusters(unseen=False)[rows], estimates[:, 0]
    t = significance(error - simplest, estimates @ weights - simplest, stretch)
    doubt = small_sample_factor(training.blocks) ** 2
    if (share := np.clip(t / doubt, 1 / doubt**2, 1)) < 1:
        weights *= share
        weights[0] += (1 - share) * blend(
            estimates[:, :1], error, cluster, whiten, np.random.default_rng(training.seed)
        )[0]
    return weights


def _kept_later(training: Training, correction: Floats) -> float:
    """1, or what helped in the last block if the whole did clear harm there. That fold runs forward in time."""
    rows = training.seen & (training.folds.block == FOLDS - 1)
    if rows.sum() < 20:
        return 1.0
    times, root = training.sample.times[rows], np.sqrt(training.weights[rows])
    error, correction = root * training.sample.error[rows], root * correction[rows]
    stretch = np.searchsorted(np.quantile(times, np.arange(1, 10) / 10), times)
    if significance(error, correction, stretch) > _CLEAR_HARM:
        return 1.0
    return float(np.clip(error @ correction / (correction @ correction), 0, 1))
