"""Fitting one variable: screen, choose its kind of error, fit without the held-out rows, then fit on all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import call

import numpy as np

from dynamend.arrays import Bools
from dynamend.core.disaggregation import disaggregated
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.core.interpolation import located
from dynamend.core.intervals import UNBOUNDED
from dynamend.core.matching import Matches
from dynamend.core.observations import Observations
from dynamend.core.passes import in_one_go
from dynamend.core.transforms import Transform
from dynamend.correction import error_kind
from dynamend.correction.application import Application, Correction
from dynamend.correction.assimilation.residual_forecast import fit_residual_forecast
from dynamend.correction.blend import Blend
from dynamend.correction.calibration import calibrate
from dynamend.correction.cold_start import with_cold_start
from dynamend.correction.daily.statistics import SufficientStatistics, fit_statistics
from dynamend.correction.evidence import LATER, Candidate, Evidence, HeldOut
from dynamend.correction.fallback import RunSignature
from dynamend.correction.features.inputs import find_echo, fit_inputs
from dynamend.correction.fit_quantiles import fit_quantile_mapping
from dynamend.correction.holdout import held_out_tests
from dynamend.correction.limits import Limits
from dynamend.correction.models import LEARNERS
from dynamend.correction.screening import unsupported
from dynamend.correction.selection import Choice, ModelSelection, contenders
from dynamend.correction.size import thinned
from dynamend.correction.training import Errors, Training, gather_training
from dynamend.correction.transform_choice import best_transform
from dynamend.errors import InputError
from dynamend.numerics.threads import meanwhile
from dynamend.predictive.fit_copula import Scored
from dynamend.progress import log
from dynamend.validation.splits import Holdout, Sensors

_FREE = "The simulation does not follow the observed weather, so only its distribution can be put right. "


@dataclass(frozen=True)
class Options:
    """`errors` maps variables to the kinds of error that were asked for. `sites` will be written on."""

    method: str = "auto"
    effort: str = "normal"
    periods: Sequence[float] = ()
    seed: int = 0
    paper: Sequence[str] = ()
    errors: Mapping[str, str] = field(default_factory=dict)
    screening: bool = True
    sites: int = 0


@dataclass(frozen=True)
class VariableFit:
    correction: Correction
    evidence: Evidence
    statistics: SufficientStatistics | None = None


class VariableFitter:
    """Making one does every check that can refuse the data. `fit` does the long work."""

    def __init__(
        self, fields: Mapping[str, Field], name: str, matches: Matches, options: Options, limits: Limits
    ) -> None:
        self.fields, self.name, self.field, self.options = fields, name, fields[name], options
        self.limits = Limits({name: limits.bounds[name]} if name in limits.bounds else {})
        reasons = "".join(f"; {count} {reason}" for reason, count in matches.dropped.items())
        log.info("%s: matched %d observations%s", name, len(matches.observed), reasons)
        self.matched, matches = (
            len(matches.observed),
            thinned(matches, usual_step(np.asarray(self.field.times))),
        )
        places = located(matches.points.places, self.field.sites)
        self.matches = matches = replace(matches, points=replace(matches.points, places=places))
        self.split = Holdout.of(Sensors.of(matches.points), np.random.default_rng(options.seed))
        self.sound = ~self._faults()
        sound = disaggregated(self.field, matches.take(self.sound)).frames
        bounds = error_kind.inferred_bounds(self.field, sound, limits.bounds.get(name, UNBOUNDED))
        self.transforms = error_kind.candidate_transforms(name, bounds, sound, options.errors.get(name))
        self.keeps_zeros = bounds.low == 0 and error_kind.keeps_zeros(self.field, sound)
        if options.method == "quantile" and (self.field.circular or not self.split.sensors.fixed.any()):
            raise self._unsuited()

    def fit(self) -> VariableFit:
        options = self.options
        if options.method == "quantile":
            return self._quantiles("As asked: ")
        size = max(len(self.field.sites), options.sites) * len(np.asarray(self.field.times))
        log.info("%s: fitting without the data that will score it", self.name)
        automatic, rows = options.method == "auto", slice(None) if self.sound.all() else self.sound
        sound = self.matches.take(rows, all_places=True)
        sensors, trial = self.split.sensors.take(rows), ~self.split.rows[rows]
        if sound.spans and automatic:  # spread over frames, any readings would seem to follow the simulation
            whole = self._training(sound, sensors, self.transforms[0])
            if ModelSelection(whole.only(trial), size).is_free_running():
                return self._quantiles(_FREE)
        spread = disaggregated(self.field, sound)
        gather, trial = partial(self._training, spread.frames, sensors.take(spread.row)), trial[spread.row]
        training, selection = best_transform(self.transforms, gather, trial, size)
        if automatic and not sound.spans and selection.is_free_running():
            return self._quantiles(_FREE)
        names = self._promising(training) if automatic else list(dict.fromkeys(["bias", options.method]))
        tried = choice = selection.select(names, automatic)
        if not (automatic or selection.tried[options.method]):
            raise self._unsuited()
        trial_blend = partial(self._blend, selection.training, tried)
        with meanwhile(call, [] if trial.all() else [trial_blend]) as trial_blends:
            if not trial.all():
                log.info("%s: fitting on all data", self.name)
                selection = ModelSelection(training, size)
                choice = selection.select(
                    contenders(tried.candidates) if automatic else names, automatic=False
                )
            blend, scores = self._blend(training, choice)
        tests = self._tests(trial_blends[0][0]) if trial_blends else []
        blend = with_cold_start(blend, training, self.fields)
        if any(
            LEARNERS[c.method].one_run
            for c in choice.candidates[1:]
            if c.weight_at_stations + c.weight_between
        ):
            log.info("%s: fitting for other runs", self.name)
            others = [c for c in tried.candidates if c.method == "raw" or not LEARNERS[c.method].one_run]
            fallback, _ = self._blend(training, selection.select(contenders(others), automatic=False))
            assert fallback.analysis
            # Readings are filtered once, for the main blend, so they hold no background of this one.
            fallback = replace(fallback, analysis=replace(fallback.analysis, contrasts=None))
            signature = RunSignature.of(training.inputs, training.frames)
            blend = replace(
                blend, signature=signature, fallback=with_cold_start(fallback, training, self.fields)
            )
        evidence = self._evidence(tests, _reason(choice.candidates), training.inputs.transform.kind, choice)
        evidence = replace(evidence, scored=scores)
        rows, left = training.seen & training.whole, choice.weights.left
        station = np.searchsorted(training.stations, training.sample.place[rows])
        assert blend.analysis
        forecast = fit_residual_forecast(blend.analysis, training.sample.times[rows], station, left[rows])
        return VariableFit(replace(blend, forecast=forecast), evidence, fit_statistics(training, blend, left))

    def _faults(self) -> Bools:
        """Wind shifts and showers are real spikes, and a positive variable's must also be spikes of its logarithm."""
        points, observed, simulated = self.matches.points, self.matches.observed, self.matches.simulated
        showery = error_kind.has_zeros(observed) and np.quantile(observed, 0.003) >= 0
        if not self.options.screening or self.field.circular or showery:
            return np.zeros(len(points), bool)
        find = partial(unsupported, points.times, self.split.sensors.sensor)
        faults = find(observed, simulated)
        if faults.any() and (least := np.quantile(simulated, 0.05)) > 0 and simulated.min() >= 0:
            faults &= find(*(np.log(side.clip(0) + least) for side in (observed, simulated)))
        return faults

    def _training(self, matches: Matches, sensors: Sensors, transform: Transform) -> Training:
        name, options, points = self.name, self.options, matches.points
        error = transform.difference(matches.observed, matches.simulated)
        errors = Errors(
            points.times, points.place, matches.observed, transform(matches.simulated), error, sensors
        )
        echo = find_echo(
            self.fields, name, self.matches, until=self.matches.points.times[~self.split.later].max()
        )
        span = errors.times.min(), errors.times.max()
        inputs = fit_inputs(
            self.fields, name, transform, points.places, span, np.array(options.periods), echo
        )
        places = located(points.places, inputs.target.sites)
        return in_one_go(
            partial(gather_training, inputs, self.fields, places, errors, options.seed, options.effort)
        )

    def _promising(self, training: Training) -> list[str]:
        quick = self.options.effort == "quick"
        return [
            name
            for name, each in LEARNERS.items()
            if each.promising(training) and not (quick and each.costly)
        ]

    def _blend(self, training: Training, choice: Choice) -> tuple[Blend, list[Scored | None]]:
        (blend, scores), faults = (
            calibrate(training, choice, self.keeps_zeros),
            self.matches.take(~self.sound),
        )
        assert blend.analysis
        analysis = blend.analysis if self.options.screening else replace(blend.analysis, gate=np.inf)
        return replace(blend, analysis=analysis, faults=Observations(faults.points, faults.observed)), scores

    def _quantiles(self, why: str) -> VariableFit:
        transform = self.transforms[-1]
        usable, trial = self.sound & self.split.sensors.fixed, ~self.split.rows
        fit = partial(fit_quantile_mapping, self.field, transform=transform, keeps_zeros=self.keeps_zeros)
        tests = []
        if not trial.all() and (usable & trial).any():
            tests = self._tests(fit(self.matches.take(usable & trial)), distributions=True)
        model = fit(self.matches.take(usable))
        reason = f"{why}Quantile mapping, with each season's mean {'scaled' if model.scaled else 'shifted'}."
        evidence = self._evidence(tests, reason, "factor" if model.scaled else "additive", None)
        return VariableFit(model, replace(evidence, free_running=True))

    def _tests(self, correction: Correction, distributions: bool = False) -> list[HeldOut]:
        application = Application(self.name, correction, self.fields)
        return held_out_tests(application, self.matches, self.split, self.limits, distributions)

    def _evidence(self, tests: list[HeldOut], reason: str, error: str, choice: Choice | None) -> Evidence:
        cautions = (
            [] if tests else ["There are too few times and sensors to hold any out, so the skill is unknown."]
        )
        if choice and choice.weights.kept < 1:
            cautions.append(
                f"The correction made the last part of the record worse, so only {choice.weights.kept:.0%} of it is "
                "applied. The simulation's error has changed: fit on the recent part alone."
            )
        for test in (test for test in tests if test.test == LATER and test.scores["coverage"] < 0.75):
            cautions.append(
                f"Intervals covered only {test.scores['coverage']:.0%} of the held-out later times."
            )
        for caution in cautions:
            log.warning("%s: %s", self.name, caution)
        faults = self.matches.take(~self.sound)
        candidates = choice.candidates if choice else []
        return Evidence(
            self.matched,
            self.matches.dropped,
            faults.points,
            faults.observed,
            False,
            candidates,
            tests,
            reason,
            cautions,
            error,
        )

    def _unsuited(self) -> InputError:
        return InputError(
            f"{self.name}: --method {self.options.method} does not suit these data: modal and quantile need fixed "
            "stations with a record in time, dynamics a record that is a sum of decays and oscillations, and network "
            "a simulation that varies. Use --method auto."
        )


def _reason(candidates: list[Candidate]) -> str:
    def blend(weights: list[float]) -> str:
        parts = [f"{w:.0%} {c.method}" for c, w in zip(candidates[1:], weights[1:], strict=True) if w > 0]
        return " + ".join(parts) or "no correction, since none clearly beat the raw simulation"

    at = blend([c.weight_at_stations for c in candidates])
    between = blend([c.weight_between for c in candidates])
    chosen = f"{at}." if at == between else f"at the stations, {at}; between them, {between}."
    return f"Chosen on held-out times and sensors: {chosen}"
