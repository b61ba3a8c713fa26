"""From the methods' held-out estimates to a correction: the blend, the analysis and the intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.analysis import Analysis, Readings, fit_analysis
from dynamend.correction.jury import fit_jury
from dynamend.correction.kriged import Kriged
from dynamend.correction.model import Correction, remoteness
from dynamend.correction.reach import Closeness
from dynamend.correction.training import Fitted, Training
from dynamend.correction.uncertainty import Situation, Uncertainty, restlessness, weather
from dynamend.effort import by_effort
from dynamend.evaluation import metrics
from dynamend.evaluation.blending import blend
from dynamend.evaluation.intervals import LEVEL, central_range, variance_regression
from dynamend.evaluation.splits import FOLDS
from dynamend.numerics.memory import Memory
from dynamend.numerics.ridge import Whitening

_ANALYSIS_TIMES = (400, 1500, 4500)  # by effort
_NEAR_EXACT = 0.05
_LOOSE_PLACES = 4000


@dataclass(frozen=True)
class Tried:
    """A method's fit, with each fold's estimate of the error (fold, row) and the final one (row)."""

    fitted: Fitted
    folds: Floats
    final: Floats

    @classmethod
    def of(cls, training: Training, fitted: Fitted) -> Tried:
        estimates = fitted.estimates
        if estimates is None:
            estimates = training.predictions([*fitted.folds, fitted.final])
        return cls(fitted, estimates[:-1], estimates[-1])

    def held_out(self, training: Training) -> Floats:
        """Each row's estimate from the fold that left it out."""
        return np.take_along_axis(self.folds, training.folds.tuning.clip(0)[None], axis=0)[0]


def held_out_rows(training: Training) -> tuple[Bools, Bools]:
    """Rows whose time was left out: at stations that their fold knew, and at places that it did not."""
    folds, fixed = training.folds, training.sample.sensors.fixed
    left_out = folds.tuning >= 0
    unseen = left_out & ((folds.group == folds.tuning) | ~fixed)
    return left_out & ~unseen, unseen


def clusters(training: Training, unseen: bool) -> np.ndarray:
    """Labels of rows whose errors go together: stretches of time, or sensors if the question is their places."""
    sample = training.sample
    if unseen:
        return np.unique(sample.sensors.sensor, return_inverse=True)[1] % 40
    moments, rank = np.unique(sample.sensors.moment, return_inverse=True)
    return rank * 20 // len(moments)


def blend_weights(training: Training, tried: list[Tried], free_running: bool) -> Floats:
    """(method, 2): at the stations, and between them."""
    seen, unseen = held_out_rows(training)
    estimates = _held_out(training, tried)
    weights = _weights(training, estimates, seen, unseen, free_running)
    kriged_only = np.array([not each.fitted.final.reads for each in tried], bool)
    few = (
        len(training.stations) <= FOLDS
        and training.sample.sensors.fixed.all()
        and seen.any()
        and unseen.any()
    )
    if few and kriged_only.sum() > 1:
        # So few places cannot vouch for a rule on local predictors, which elsewhere take quite other values.
        weights[:, 1] = 0
        weights[kriged_only, 1] = _weights(training, estimates[:, kriged_only], seen, unseen, False)[:, 1]
    return weights


def _held_out(training: Training, tried: list[Tried]) -> Floats:
    """(row, method)."""
    return np.reshape([each.held_out(training) for each in tried], (len(tried), len(training.sample))).T


def calibrate(
    training: Training, tried: list[Tried], weights: Floats, free_running: bool, amount: bool
) -> Correction:
    sample, stations = training.sample, training.stations
    seen, unseen = held_out_rows(training)
    left = sample.error - np.where(seen, *(_held_out(training, tried) @ weights).T)
    if amount:
        left = np.minimum(left, sample.simulated + sample.error)
    shared = sum((w * each.final for w, each in zip(weights[:, 1], tried, strict=True)), np.zeros(len(left)))
    offsets = _place_means(training, sample.error - shared, np.ones(len(left), bool))[stations]
    uncertainty, situation = _fit_uncertainty(training, left, seen, unseen)
    analysis = None
    if not free_running:
        known = seen | (unseen & ~(sample.sensors.fixed & seen.any()))
        analysis = _fit_analysis(training, left - _place_means(training, left, seen)[sample.place], known)
        by_fold = sum(
            (w * each.folds for w, each in zip(weights[:, 1], tried, strict=True)), np.zeros((FOLDS, 1))
        )
        analysis, uncertainty = _try_analysis(
            training, analysis, uncertainty, situation, sample.error - by_fold
        )
    loose = np.unique(training.every.place[~training.every.sensors.fixed])
    used, leader = weights.any(axis=1), np.r_[weights[:, 0], 0].argmax()
    near_exact = np.mean(left**2) < _NEAR_EXACT * uncertainty.raw  # else noise drowns what a jury would add
    return Correction(
        inputs=training.inputs,
        landscape=training.landscape,
        members=[tried[number].fitted.final for number in np.flatnonzero(used)],
        weights=weights[used],
        observed=training.places.take(np.r_[stations, loose[:: 1 + len(loose) // _LOOSE_PLACES]]),
        stations=len(stations),
        carry=_carry(sample.error[unseen], left[unseen]),
        offsets=offsets,
        analysis=analysis,
        uncertainty=uncertainty,
        jury=fit_jury(training, tried[leader].fitted.folds, weights[leader, 0])
        if used.any() and near_exact
        else None,
        amount=amount,
        circular=training.fields[training.inputs.variable].circular,
    )


def _carry(error: Floats, left: Floats) -> float:
    """A correction that explains nearly all the error at unseen places may be carried further from the sensors."""
    explained = max(float(1 - (left @ left) / (error @ error)), 0.0) if error.any() else 0.5
    return float(0.8 + 1.4 * explained**3)


def _weights(training: Training, estimates: Floats, seen: Bools, unseen: Bools, free_running: bool) -> Floats:
    """(method, 2). With only one kind of held-out rows, its weights serve for both."""
    found = [
        _closer_distribution(training, estimates, rows)
        if free_running
        else _blend(training, estimates, rows, new)
        for rows, new in ((seen, False), (unseen, True))
        if rows.any() and estimates.shape[1]
    ]
    return np.stack([found[0], found[-1]], axis=1) if found else np.zeros((estimates.shape[1], 2))


def _blend(training: Training, estimates: Floats, rows: Bools, unseen: bool) -> Floats:
    sample, estimates = training.sample.take(rows), estimates[rows]
    misses = estimates - sample.error[:, None]
    best = misses[:, [(misses**2).sum(axis=0).argmin()]]
    whiten = np.asarray if unseen else Whitening.of(best, training.chunks(sample.times), most=0.7)
    return blend(
        estimates,
        sample.error,
        clusters(training, unseen)[rows],
        whiten,
        np.random.default_rng(training.seed),
    )


def _closer_distribution(training: Training, estimates: Floats, rows: Bools) -> Floats:
    """All or nothing: half a mapping would leave no day dry."""
    sample = training.sample.take(rows)
    own = [sample.place == place for place in np.unique(sample.place)[:50]]
    observed = sample.simulated + sample.error
    before, after = (
        sum(metrics.wasserstein(values[mine], observed[mine]) for mine in own)
        for values in (sample.simulated, sample.simulated + estimates[rows, 0])
    )
    return np.array([float(after < before)])


def _place_means(training: Training, values: Floats, rows: Bools) -> Floats:
    """Zero at places that are no station."""
    rows, count = rows & training.sample.sensors.fixed & training.folds.by_time, len(training.places)
    place = training.sample.place[rows]
    return np.bincount(place, values[rows], count) / np.maximum(np.bincount(place, minlength=count), 1)


def _fit_uncertainty(
    training: Training, left: Floats, seen: Bools, unseen: Bools
) -> tuple[Uncertainty, Situation]:
    """Also returns each row's situation as it was for the fold that left its sensor out."""
    sample, inputs, stations = training.sample, training.inputs, training.stations
    situation = weather(
        inputs, restlessness(inputs, replace(training.frames, memory=Memory())), training.rows
    )
    features, rows = situation.features, seen if seen.any() else unseen if unseen.any() else ~seen
    raw = float(np.mean(sample.error**2))
    squares = left**2 + 1e-24 * raw + 1e-200
    weights = variance_regression(features[rows], squares[rows], training.evidence)
    ratio = np.minimum(squares / np.exp(weights[0] + features @ weights[1:]), 16)
    counts = np.bincount(sample.place[seen], minlength=len(training.places))
    levels = np.log((_place_means(training, ratio, seen) * counts + 20) / (counts + 20))
    level, remote = levels[sample.place], np.zeros(len(left))
    standard = (left / np.exp((weights[0] + features @ weights[1:] + level) / 2))[rows]
    spread = float(np.sqrt(np.mean(standard**2))) or 1.0
    weights[0] += 2 * np.log(spread)
    uncertainty = Uncertainty(weights, levels[stations], central_range(standard / spread), raw)
    for fold in range(FOLDS) if seen.any() else ():
        withheld = training.folds.group == fold
        others = np.setdiff1d(stations, sample.place[withheld])
        if len(others):
            close = Closeness.of(training.places.take(others), training.places)
            level[withheld], remote[withheld] = (
                v[sample.place[withheld]] for v in (close.spread(levels[others]), remoteness(close))
            )
    situation = replace(situation, level=np.exp(level), remoteness=remote)
    if seen.any() and unseen.any():
        uncertainty = _covering(
            lambda x: replace(uncertainty, remote=x), situation.take(unseen), left[unseen]
        )
    elif seen.any():
        uncertainty = replace(uncertainty, remote=float(raw / squares[rows].mean()))
    return uncertainty, situation


def _covering(family: Callable[[float], Uncertainty], situation: Situation, errors: Floats) -> Uncertainty:
    """The narrowest of a widening family whose interval covers 90% of `errors`."""

    def coverage(log: float) -> float:
        uncertainty = family(np.exp(log))
        standard = errors / np.sqrt(uncertainty.variance(situation))
        return float(np.mean((standard >= uncertainty.interval[0]) & (standard <= uncertainty.interval[1])))

    low, high = -8.0, 16.0
    goal = min(LEVEL, coverage(high))
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if coverage(middle) < goal else (low, middle)
    return family(float(np.exp(high)))


def _readings(training: Training, rows: Bools, values: Floats) -> Readings:
    sample = training.sample
    return Readings.of(training.inputs, training.places, sample.times[rows], sample.place[rows], values[rows])


def _fit_analysis(training: Training, left: Floats, known: Bools) -> Analysis:
    known = known if known.any() else ~known
    together = known & training.whole if (known & training.whole).any() else known
    readings = (_readings(training, rows, left[:, None]) for rows in (together, known))
    return fit_analysis(training.inputs, training.landscape, *readings)


def _try_analysis(
    training: Training, analysis: Analysis, uncertainty: Uncertainty, situation: Situation, left: Floats
) -> tuple[Analysis, Uncertainty]:
    """Krige each fold's withheld sensors from the others, to learn how far to trust that. `left` is (fold, row)."""
    sample, folds, found = training.sample, training.folds, []
    moments = len(np.unique(sample.sensors.moment[training.whole]))
    chunk = training.chunks(sample.times)
    for fold in range(FOLDS):
        usable = training.whole & (
            (chunk + fold) % (1 + moments // by_effort(training.effort, *_ANALYSIS_TIMES)) == 0
        )
        usable &= (folds.block != fold) | ~sample.sensors.fixed
        given, asked = usable & (folds.group != fold), np.flatnonzero(usable & (folds.group == fold))
        if given.any() and len(asked):
            asked = asked[np.argsort(sample.times[asked], kind="stable")]
            centred = left[fold] - _place_means(training, left[fold], folds.trains(fold))[sample.place]
            places, place = np.unique(sample.place[asked], return_inverse=True)
            kriged = Kriged(
                analysis, _readings(training, given, np.c_[centred, centred]), training.places.take(places)
            )
            found.append([asked, left[fold, asked], *kriged.at(sample.times[asked], place)])
    if not found:
        return analysis, uncertainty
    index, error, shift, known, between = np.hstack(found)
    rows = index.astype(int)
    trust = float(np.clip(1.1 * (error @ shift) / (shift @ shift + 1e-300), 0, 1))
    there = replace(situation.take(rows), known=known * trust * (2 - trust), between=between)
    return replace(analysis, trust=trust), _covering(
        lambda x: replace(uncertainty, kriged=x), there, error - trust * shift
    )
