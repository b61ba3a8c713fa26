"""Fitting one correction on several runs, and scoring it on runs that were held out whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Ints
from dynamend.core.case import Case
from dynamend.core.disaggregation import disaggregated
from dynamend.core.frames import at_frames, sample_frames
from dynamend.core.interpolation import located
from dynamend.core.intervals import UNBOUNDED
from dynamend.core.matching import Matches, match
from dynamend.core.walls import find_walls
from dynamend.correction import checks, error_kind
from dynamend.correction.band import BandModel
from dynamend.correction.compatibility import Expected
from dynamend.correction.estimates import Estimates
from dynamend.correction.evidence import NEW_RUN, Evidence, HeldOut, TestRows
from dynamend.correction.features.inputs import fit_inputs
from dynamend.correction.fit_limits import AskedLimits, Bounds
from dynamend.correction.holdout import held_out_tests, scores_of
from dynamend.correction.imposed import WallTaper, fit_wall_taper
from dynamend.correction.limits import Limits
from dynamend.correction.runs import Runs
from dynamend.correction.screening import unsupported
from dynamend.correction.size import require_within_limits
from dynamend.correction.transfer.application import TransferApplication
from dynamend.correction.transfer.fitting import Fitted, TransferFit
from dynamend.correction.transfer.model import Transfer
from dynamend.correction.transfer.predictors import Predictors
from dynamend.correction.transfer.sample import Sample, pooled, some_rows
from dynamend.correction.variable_fit import Options
from dynamend.effort import by_effort
from dynamend.errors import InputError
from dynamend.io.interpret.archives import archive_of
from dynamend.io.names import label_of, listed
from dynamend.io.reading import Reading
from dynamend.numerics.threads import one_blas_thread
from dynamend.predictive.distribution import Distribution
from dynamend.progress import log
from dynamend.validation.splits import Holdout, Sensors

_ROWS = (6000, 15_000, 60_000)  # by effort
_TEST_SHARE = 0.2
_FEW_RUNS = 3


def fit_runs(
    runs: Runs, reference: Case, options: Options, bounds: Bounds | None, conserve: str | Sequence[str]
) -> BandModel:
    """`reference` is the case of `runs.reference`, whose names and units the others take."""
    if archive_of(runs.reference.simulation.mean.data, runs.reference.simulation.reading):
        raise InputError(
            f"{label_of(runs.split.whole)}: each run is a forecast archive. Fit one run at a time."
        )
    if conserve or options.method != "auto":
        raise InputError(
            f"{'--conserve' if conserve else '--method'} is for a single run. Drop it, or fit one run."
        )
    reading: Reading = runs.reference.simulation.reading
    expected = {
        name: Expected.of(field, corrected=name in reference.observations)
        for name, field in reference.fields.items()
        if name != runs.split.identifier
    }
    model = BandModel(0, {}, {}, expected, reference.pairs, AskedLimits.of(reference, bounds, ()).limits)
    cases: dict[str, Case] = {}
    for run in runs.observed:
        case = model.on_own_sites(run.simulation, run.forcing, reading)
        cases[run.label] = replace(
            case, observations=model.observations(run.observations, case.fields, reading)
        )
        require_within_limits(cases[run.label])
    fitters = {
        name: _RunsFitter(name, cases, reference, options, model.limits) for name in reference.observations
    }
    with one_blas_thread:
        for name, fitter in fitters.items():
            model.corrections[name], model.evidence[name] = fitter.fit()  # type: ignore[assignment]
    walls = {
        name: taper for name, each in fitters.items() if (taper := each.wall_taper(model.corrections[name]))
    }
    return replace(model, limits=replace(model.limits, walls=walls))


@dataclass(frozen=True)
class _Matched:
    """One run's readings of one variable, of which those that are `sound` are fitted."""

    label: str
    case: Case
    matches: Matches
    sound: Bools


class _RunsFitter:
    """Making one does every check that can refuse the data. `fit` does the long work."""

    def __init__(
        self, name: str, cases: dict[str, Case], reference: Case, options: Options, limits: Limits
    ) -> None:
        self.name, self.options, self.field = name, options, reference.fields[name]
        self.limits = Limits({name: limits.bounds[name]} if name in limits.bounds else {})
        found = {
            label: match(case.fields[name], case.observations[name])
            for label, case in cases.items()
            if name in case.observations
        }
        self.matches = whole = _pooled(list(found.values()))
        log.info("%s: matched %d observations in %d runs", name, len(whole.observed), len(found))
        checks.require_enough(self.field, reference.observations[name], whole)
        if name not in reference.units_declared and not self.field.circular:
            checks.require_same_units(name, whole, name not in reference.units_unconfirmed)
        if empty := [label for label, each in found.items() if not len(each.observed)]:
            log.warning("%s: no observation of the run %s meets its simulation.", name, listed(empty))
        self.runs = [
            _Matched(label, cases[label], each, self._sound(each))
            for label, each in found.items()
            if label not in empty
        ]
        bounds = error_kind.inferred_bounds(self.field, whole, limits.bounds.get(name, UNBOUNDED))
        self.transforms = error_kind.candidate_transforms(name, bounds, whole, options.errors.get(name))
        self.keeps_zeros = bounds.low == 0 and error_kind.keeps_zeros(self.field, whole)

    def fit(self) -> tuple[Transfer, Evidence]:
        rng, count = np.random.default_rng(self.options.seed), len(self.runs)
        predictors = self._predictors()
        sample = Sample.joined([self._sample(number, predictors, rng) for number in range(count)])
        withheld, tests = rng.permutation(count)[: max(round(_TEST_SHARE * count), 1)], []
        if count > 1 and (trains := ~np.isin(sample.run, withheld)).sum() >= checks.FEWEST_OBSERVATIONS:
            log.info("%s: fitting without the runs that will score it", self.name)
            tests = [self._test(self._fitted(predictors, sample.take(trains), trial=True).model, withheld)]
        log.info("%s: fitting on all runs", self.name)
        fitted = self._fitted(predictors, sample)
        scored = f" Scored on the run {listed(self.runs[k].label for k in sorted(withheld))}." * bool(tests)
        return fitted.model, self._evidence(tests, fitted, scored)

    def wall_taper(self, model: Any) -> WallTaper | None:
        """From the run with most readings. The walls of any other are found anew."""
        run = max(self.runs, key=lambda run: len(run.sound))
        if not (walls := find_walls(run.case.fields, self.name)):
            return None
        field, application = (
            run.case.fields[self.name],
            TransferApplication(self.name, model, run.case.fields),
        )
        frames = sample_frames(field)
        changes = Estimates({self.name: application}, quiet=True).frames(self.name, frames)[0] - at_frames(
            field, frames
        )
        return fit_wall_taper(field, walls, run.matches, changes)

    def _sound(self, matches: Matches) -> Bools:
        points, observed = matches.points, matches.observed
        if not self.options.screening or self.field.circular or error_kind.has_zeros(observed):
            return np.ones(len(points), bool)
        return ~unsupported(points.times, points.place, observed, matches.simulated)

    def _predictors(self) -> Predictors:
        first, times = self.runs[0], self.matches.points.times
        own = {self.name: first.case.fields[self.name]}
        places, periods = replace(first.matches.points.places, altitude=None), np.array(self.options.periods)
        inputs = fit_inputs(
            own, self.name, self.transforms[0], places, (times.min(), times.max()), periods, None
        )
        return Predictors.of(inputs, [run.case.fields for run in self.runs])

    def _sample(self, number: int, predictors: Predictors, rng: np.random.Generator) -> Sample:
        run = self.runs[number]
        field, most = run.case.fields[self.name], by_effort(self.options.effort, *_ROWS) // len(self.runs)
        frames = disaggregated(field, run.matches.take(run.sound)).frames
        frames = frames.take(some_rows(frames.points, most, rng))
        points = replace(frames.points, places=located(frames.points.places, field.sites))
        table = predictors.at(run.case.fields, points)
        return Sample(
            points, np.full(len(points), number), table, frames.simulated, frames.observed, frames.observed
        )

    def _fitted(self, predictors: Predictors, sample: Sample, trial: bool = False) -> Fitted:
        fit = TransferFit(predictors, sample, self.options.seed)
        distribution = Distribution(fit.best_of(self.transforms), (0, 0), keeps_zeros=self.keeps_zeros)
        return fit.fit(distribution, self.options.effort, trial)

    def _test(self, model: Transfer, withheld: Ints) -> HeldOut:
        """As `apply` would deliver those runs, without their observations."""
        found = []
        for run in (self.runs[number] for number in withheld):
            every, application = (
                np.ones(len(run.sound), bool),
                TransferApplication(self.name, model, run.case.fields),
            )
            split = Holdout(Sensors.of(run.matches.points), later=every, withheld=~every)
            found += [
                test.rows
                for test in held_out_tests(application, run.matches, split, self.limits)
                if test.rows
            ]
        columns = (
            np.concatenate(each) for each in zip(*([*vars(rows).values()][1:] for rows in found), strict=True)
        )
        rows = TestRows(pooled([rows.points for rows in found]), *columns)
        return HeldOut(NEW_RUN, False, scores_of(rows, False), rows)

    def _evidence(self, tests: list[HeldOut], fitted: Fitted, scored: str) -> Evidence:
        cautions = [] if tests else ["No run could be held out, so the skill is unknown."]
        if len(self.runs) < _FEW_RUNS:
            cautions.append(
                "With fewer than three observed runs, the interval in a new one is only a rough guide."
            )
        for caution in cautions:
            log.warning("%s: %s", self.name, caution)
        shares = [f"{c.weight_between:.0%} {c.method}" for c in fitted.candidates[1:] if c.weight_between]
        chosen = " + ".join(shares) or "no correction, since none clearly beat the raw simulation"
        faults = self.matches.take(~np.concatenate([run.sound for run in self.runs]))
        return Evidence(
            len(self.matches.observed),
            self.matches.dropped,
            faults.points,
            faults.observed,
            False,
            fitted.candidates,
            tests,
            f"Chosen by leaving out each of {len(self.runs)} runs: {chosen}.{scored}",
            cautions,
            fitted.model.distribution.transform.kind,
            scored=[fitted.scored, None, None],
        )


def _pooled(each: Sequence[Matches]) -> Matches:
    observed, simulated = (
        np.concatenate([getattr(m, side) for m in each]) for side in ("observed", "simulated")
    )
    dropped = sum((Counter(matches.dropped) for matches in each), Counter[str]())
    return Matches(pooled([matches.points for matches in each]), observed, simulated, dict(dropped))
