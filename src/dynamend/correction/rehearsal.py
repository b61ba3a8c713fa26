"""Scoring a correction on later times and withheld sensors, which had no part in making it."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Bools, Ints
from dynamend.core.intervals import Z90
from dynamend.core.observations import Points
from dynamend.correction import skill
from dynamend.correction.analysis import Readings
from dynamend.correction.kriged import Kriged
from dynamend.correction.model import Correction, Placed, wrapped
from dynamend.correction.skill import HeldOut
from dynamend.correction.training import Training
from dynamend.evaluation.blending import significance
from dynamend.evaluation.intervals import widening
from dynamend.numerics.memory import Memory

_KEPT_ROWS = 20_000
_CLEARLY_NARROW = 0.75


def held_out_tests(training: Training, model: Correction, later: Bools, withheld: Bools) -> list[HeldOut]:
    """`later` and `withheld` mark the rows of `training.every` that `model` was fitted without."""
    later, withheld, fixed = (
        later[training.sampled],
        withheld[training.sampled],
        training.sample.sensors.fixed,
    )
    tests = [
        (skill.LATER, False, later & ~(withheld & fixed)),
        (skill.UNSEEN, False, withheld & ~later),
        (skill.BOTH, False, withheld & later & fixed),
        (skill.UNSEEN, True, withheld & ~later & training.whole & (model.analysis is not None)),
    ]
    placed = _Whole(model, training)
    return [
        placed.test(name, analysis, rows, ~withheld & ~later) for name, analysis, rows in tests if rows.any()
    ]


class _Whole(Placed):
    """The sample's rows all at once, from the inputs that the training set already holds."""

    def __init__(self, model: Correction, training: Training) -> None:
        found = np.reshape(
            [training.predictions([each]) for each in model.members], (-1, len(training.sample))
        )
        super().__init__(replace(model, members=[]), training.places)
        self.advance(replace(training.frames, memory=Memory()))
        self.training, self.blends = training, model.weights.T @ found
        self.chosen: Ints = np.arange(0)

    def _blends(self, rows: object) -> np.ndarray:
        return self.blends[:, self.chosen]

    def test(self, name: str, analysis: bool, wanted: Bools, given: Bools) -> HeldOut:
        training, sample, kriged = self.training, self.training.sample, None
        if analysis and self.model.analysis:
            self.chosen = rows = np.flatnonzero(given & training.whole)
            left = self.residuals(training.rows.take(rows), sample.error[rows])
            readings = Readings.of(
                training.inputs, training.places, sample.times[rows], sample.place[rows], left
            )
            kriged = Kriged(self.model.analysis, readings, training.places)
        rows = np.flatnonzero(wanted)
        self.chosen = rows = rows[np.argsort(sample.times[rows], kind="stable")]
        raw, place = sample.simulated[rows], sample.place[rows]
        added = kriged.at(sample.times[rows], place) if kriged else None
        observed, found = raw + sample.error[rows], self.estimate(training.rows.take(rows), raw, added)
        turn = observed + wrapped(found.value - observed) - found.value if self.model.circular else 0
        value, lower, upper = found.value + turn, found.lower + turn, found.upper + turn
        if self.model.amount:  # the sum above can miss an observed zero by round-off
            observed = np.where(observed > 1e-12 * raw, observed, 0)
        scores = skill.scores(observed, raw, value, (lower, upper))
        if self.model.analysis is None:
            scores |= skill.distribution_scores(observed, raw, value, place)
        some = np.sort(np.random.default_rng(0).permutation(len(rows))[:_KEPT_ROWS])
        points = Points(sample.times[rows], place, training.places.sites).take(some)
        return HeldOut(
            name, analysis, scores, points, *(a[some] for a in (observed, raw, value, lower, upper))
        )


def heed(model: Correction, tests: list[HeldOut]) -> tuple[Correction, float, list[str]]:
    """Shrink a correction that did clear harm at later times, and widen intervals that were clearly too narrow.

    Also returns the share of the correction that is kept, and cautions.
    """
    later, cautions = next((test for test in tests if test.test == skill.LATER), None), []
    share = 1.0
    if not tests:
        cautions.append("There are too few times and sensors to hold any out, so the skill is unknown.")
    if later is None or len(later.observed) < 20:
        return model, share, cautions
    times, error, correction = later.points.times, later.observed - later.raw, later.estimate - later.raw
    stretch = np.searchsorted(np.quantile(times, np.arange(1, 10) / 10), times)
    if model.analysis and significance(error, correction, stretch) < -2.5:
        share = float(np.clip(error @ correction / (correction @ correction), 0, 1))
        model = _shrunk(model, share)
        cautions.append(
            f"The correction made the last part of the record worse, so only {share:.0%} of it is applied. The "
            "simulation's error has changed: fit on the recent part alone."
        )
    if later.scores["coverage"] < _CLEARLY_NARROW:
        miss = later.observed - later.estimate
        drift = widening(miss, np.where(miss > 0, later.upper, later.lower) - later.estimate)
        lead = max(float(np.ptp(times)) / 2, model.inputs.step)
        model = replace(model, uncertainty=replace(model.uncertainty, drift=max(drift, 1.0), drift_lead=lead))
        cautions.append(
            f"Intervals covered only {later.scores['coverage']:.0%} at later times, so after the last observation "
            f"they widen, {drift:.1f} times."
        )
    return model, share, cautions


def _shrunk(model: Correction, share: float) -> Correction:
    """What is no longer corrected goes into the variance."""
    uncertainty = replace(
        model.uncertainty, interval=(-Z90, Z90), uncorrected=(1 - share) ** 2 * model.uncertainty.raw
    )
    other = model.elsewhere and replace(
        model.elsewhere, correction=_shrunk(model.elsewhere.correction, share)
    )
    return replace(
        model,
        weights=share * model.weights,
        offsets=share * model.offsets,
        uncertainty=uncertainty,
        elsewhere=other,
    )
