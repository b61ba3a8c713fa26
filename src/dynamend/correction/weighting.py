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
    """A learner's fit, and its estimates of the error: each fold's (fold, row), the final one, and the `held_out` one."""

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
    found = [
        _stacked(training, estimates, rows, new)
        for rows, new in ((seen, False), (training.unseen, True))
        if rows.any()
    ]
    if seen.any() and len(tried) > 1:
        found = _towards_simplest(training, estimates, found)
    overall = np.stack([found[0], found[-1]], axis=1) if found and tried else np.zeros((len(tried), 2))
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
    if not estimates.shape[1]:
        return np.zeros(0)
    root = np.sqrt(training.weights[rows])
    error, estimates = root * training.sample.error[rows], root[:, None] * estimates[rows]
    misses = estimates - error[:, None]
    best = misses[:, [(misses**2).sum(axis=0).argmin()]]
    whiten = (
        np.asarray if unseen else Whitening.of(best, training.chunks(training.sample.times[rows]), most=0.7)
    )
    return blend(
        estimates, error, training.clusters(unseen)[rows], whiten, np.random.default_rng(training.seed)
    )


def _towards_simplest(training: Training, estimates: Floats, found: list[Floats]) -> list[Floats]:
    """The blend must beat the first learner alone by a standard error, which few blocks of time make larger."""
    rows, cluster = training.seen, training.clusters(unseen=False)
    root, simple = np.sqrt(training.weights[rows]), estimates[rows, 0]
    gain = root * (estimates[rows] @ found[0] - simple)
    t = significance(root * (training.sample.error[rows] - simple), gain, cluster[rows])
    share = np.clip(t / small_sample_factor(training.blocks) ** 2, 0, 1)
    if share == 1 or not found[0][1:].any():
        return found
    alone = [
        np.r_[_stacked(training, estimates[:, :1], own, new), np.zeros(len(found[0]) - 1)]
        for own, new in ((rows, False), (training.unseen, True))
        if own.any()
    ]
    return [share * blended + (1 - share) * first for blended, first in zip(found, alone, strict=True)]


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
