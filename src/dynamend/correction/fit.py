"""Fitting a corrector: read and match the data, check them, and fit each variable."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dynamend.baselines.paper import PaperSettings
from dynamend.core.case import Case
from dynamend.core.disaggregation import disaggregated
from dynamend.core.matching import match, sample
from dynamend.core.odds import NO_ODDS
from dynamend.core.periods import DAY
from dynamend.core.transforms import KINDS
from dynamend.correction import checks
from dynamend.correction.band import BandModel
from dynamend.correction.compatibility import Expected, lasting_options, require_uncorrected
from dynamend.correction.corrector import Corrector
from dynamend.correction.daily.checkpoint import last_frames
from dynamend.correction.delivery import Delivery, target_predictors
from dynamend.correction.ensembles import fit_dressings
from dynamend.correction.evidence import LATER, scored_errors
from dynamend.correction.fit_limits import AskedLimits, Bounds
from dynamend.correction.fit_quantities import Quantities
from dynamend.correction.fit_runs import fit_runs
from dynamend.correction.models import LEARNERS
from dynamend.correction.paper import fit_paper_corrections
from dynamend.correction.parts import (
    Part,
    banding_of,
    no_point_inside,
    parts_of,
    points_by_part,
    require_no_smoothing,
)
from dynamend.correction.runs import Run, Runs
from dynamend.correction.size import MOST_OBSERVATIONS, require_within_limits
from dynamend.correction.variable_fit import Options, VariableFit, VariableFitter
from dynamend.effort import check_effort
from dynamend.errors import InputError
from dynamend.evaluation.leads import LeadScores, misses
from dynamend.io.names import find, require
from dynamend.io.read import problem
from dynamend.io.read.layouts import Input, opened
from dynamend.io.read.pairing import Variables, asked_pairs, pair_up
from dynamend.io.read.problem import Sources
from dynamend.io.reading import DEFAULT, Reading
from dynamend.io.write.saving import sources_of
from dynamend.numerics.threads import one_blas_thread
from dynamend.predictive.conservation import require_cells
from dynamend.predictive.fit_copula import fit_copulas
from dynamend.progress import log

_MOST_BANDS = 8


def fit_corrector(
    simulation: Input,
    observations: Input | None = None,
    *,
    forcing: Sources = (),
    variables: Variables = None,
    predictors: Sequence[str] | None = None,
    method: str = "auto",
    effort: str = "normal",
    periods: Sequence[float] = (),
    seed: int = 0,
    paper: Sequence[str] = (),
    bounds: Bounds | None = None,
    conserve: str | Sequence[str] = (),
    errors: Mapping[str, str] | None = None,
    screening: bool = True,
    to: Input | None = None,
    reading: Reading = DEFAULT,
) -> Corrector:
    """Learn a simulation's error from observations. Each side is a path, or an xarray or pandas object.

    Without `observations` the simulation holds them, and `variables` pairs the names as "SIM=OBS".
    "SIM~OBS" says that OBS is another quantity, as do units that cannot be converted.
    `effort` is "quick", "normal" or "thorough".
    `periods` are known periods of the error, in seconds if times are dates. `paper` holds settings of
    that method, such as "k=5". `bounds` maps a variable to (low, high), with None for an open end. `conserve`
    lists variables whose integral is kept, and velocities such as "u,v" that gain no divergence. `errors` maps a
    variable to its kind of error: "additive", "factor", "root", "bounded" or "circular". Without `screening`,
    every reading is believed. The static fields of `to`, the sites that will be written on, are predictors.
    """
    options = Options(method, effort, periods, seed, paper, errors or {}, screening)
    return Fit(simulation, observations, forcing, variables, predictors, options, reading, to).run(
        bounds, conserve
    )


class Fit:
    """Reads the files, once. All that can be refused is refused before `run` does any long work."""

    def __init__(
        self,
        simulation: Input,
        observations: Input | None,
        forcing: Sources,
        variables: Variables,
        predictors: Sequence[str] | None,
        options: Options,
        reading: Reading,
        to: Input | None = None,
        until: float = np.inf,
    ) -> None:
        """Curves for other quantities know the observations `until` that time."""
        _check(options)
        circular = [name for name, kind in options.errors.items() if kind == "circular"]
        reading = replace(reading, directions=[*reading.directions, *circular])
        self.reading = reading = reading if to is None else replace(reading, pixels=True)
        self.simulation, self.forcing = opened(simulation, reading), problem.all_opened(forcing, reading)
        self.observations = None if observations is None else opened(observations, reading)
        whole = Run("", self.simulation, self.observations, self.forcing)
        self.runs = Runs.to_fit(whole, regridded=to is not None)
        main = self.runs.reference if self.runs else whole
        self.quantities = Quantities.of(main.simulation, main.observations, variables, options, until)
        self.main = main = replace(main, simulation=self.quantities.simulation)
        self.simulation, variables = (
            self.simulation if self.runs else main.simulation,
            self.quantities.variables,
        )
        self.banding = banding_of(main.simulation)
        self.parts = parts_of(main.simulation, main.observations, self.banding)
        self.to = None if to is None else opened(to, reading)
        destination = Delivery.of(None, self.to, NO_ODDS, reading).to
        self.of_target: dict[str, str] = {}
        statics: list[Any] = []
        if destination:
            asked, first = asked_pairs(variables), self.parts[0]
            pairs = pair_up(*problem.sides(first.simulation, first.observations, asked, reading), asked)
            self.of_target, statics = target_predictors(destination, main, pairs, reading)
            if predictors is not None:
                named = [predictors] if isinstance(predictors, str) else list(predictors)
                predictors = [
                    *dict.fromkeys(named + [n for n, own in self.of_target.items() if find(own, named)])
                ]
        self._given: dict[str, Any] = {
            "forcing": [*main.forcing, *statics],
            "variables": variables,
            "predictors": predictors,
        }
        self._cases: dict[int, Case] = {}
        self.options = replace(options, errors={})
        names = self.case(self.parts[0]).observations
        require_uncorrected(self.simulation.data, names)
        kinds = {
            require(word, names, "The correction", "--error"): kind for word, kind in options.errors.items()
        }
        self.options = replace(options, errors=kinds, sites=destination.size if destination else 0)

    def case(self, part: Part) -> Case:
        if part.number not in self._cases:
            found = problem.gather(
                part.simulation,
                part.observations,
                reading=self.reading,
                most=MOST_OBSERVATIONS,
                **self._given,
            )
            self._cases[part.number] = replace(
                found, observations=part.within(found.observations, found.fields), issued=part.issued
            )
        case = self._cases[part.number]
        asked = {
            name: replace(case.fields[name], circular=kind == "circular")
            for name, kind in self.options.errors.items()
        }
        return replace(case, fields=case.fields | asked)

    def check_output(self, delivery: Delivery, smooth: bool, conserve: Sequence[str] = ()) -> None:
        """For a command that will apply the corrector to the same files."""
        require_no_smoothing(smooth, bool(self.banding))
        case, points = self.case(self.parts[0]), delivery.points
        fields = {name: case.fields[name] for name in case.observations}
        delivery.require(
            self.main.simulation, fields, bool(self.banding), any("," in each for each in conserve)
        )
        if delivery.to:
            delivery.to.require_overlap(next(iter(fields.values())))
        if delivery.to and conserve:
            require_cells(delivery.to.places(next(iter(fields.values()))), conserve)
        if points is None:
            return
        if self.runs:
            self.runs.points(points)
            return
        for number, _, own in points_by_part(points, self.banding, self.parts):
            case = self.case(self.parts[number])
            for field in (case.fields[name] for name in case.observations):
                asked = problem.to_points(own, field, self.reading)
                for some in (asked.take(slice(100)), asked):
                    if np.isfinite(sample(field, some)).any():
                        return
        raise no_point_inside(points)

    def run(
        self, bounds: Bounds | None = None, conserve: str | Sequence[str] = (), until: float = np.inf
    ) -> Corrector:
        """On the observations that are known by the time `until`."""
        numbers = np.unique(np.linspace(0, len(self.parts) - 1, _MOST_BANDS).round().astype(int))
        chosen = [self.parts[number] for number in numbers]
        bands: list[BandModel] = []
        if self.runs and len(self.runs.observed) > 1:
            if until < np.inf or self.quantities.derived:
                raise InputError("A backtest, or a curve to another quantity, takes a single run. Give one.")
            bands.append(fit_runs(self.runs, self.case(chosen[0]), self.options, bounds, conserve))
        fitters = [
            _BandFitter(_up_to(self.case(p), until), p.number, self._options(p), bounds, conserve)
            for p in chosen[len(bands) :]
        ]
        statistics = self.case(chosen[0]).statistics
        self._cases.clear()  # millions of readings must not outlive the fit
        while fitters:
            if self.banding:
                log.info("Band of leads %d of %d", len(bands) + 1, len(chosen))
            bands.append(fitters.pop(0).fit())
        free = any(evidence.free_running for evidence in bands[0].evidence.values())
        if free and (members := self.main.simulation.members) and not self.banding:
            log.info("The members run free, so each will be corrected by itself. Fitting on the first")
            first = Fit(
                members.member(0),
                self.main.observations,
                options=self.options,
                reading=self.reading,
                **self._given,
            )
            first.quantities = self.quantities
            return replace(first.run(bounds, conserve, until), by_member=True, of_target=self.of_target)
        directions = [name for name, then in bands[0].expected.items() if then.circular]
        return Corrector(
            self.quantities.noted(bands),
            self.options.method,
            self.options.seed,
            _fingerprint(bands[0], self.options),
            lasting_options(self.reading, directions, statistics)
            | ({"pixels": True} if self.reading.pixels else {}),
            fit_dressings(self.main.simulation, self.banding, bands)
            if self.main.simulation.members and not bands[0].transfers
            else {},
            self.banding,
            _lead_scores(chosen, bands),
            copulas=fit_copulas({n: scored_errors(e) for n, e in bands[len(bands) // 2].evidence.items()}),
            of_target={name: own for name, own in self.of_target.items() if name in bands[0].expected},
            derived=self.quantities.derived,
            inputs=sources_of([self.simulation, self.observations, self.to, *self.forcing]),
        )

    def _options(self, part: Part) -> Options:
        """Inside a band the lead is the phase of the cycle of issues. That of the day is a predictor anyway."""
        if not (part.band and self.banding) or len(np.unique(part.band.issues)) == len(part.band.times):
            return self.options
        daily = self.banding[1] == DAY and next(iter(self.case(part).fields.values())).calendar
        return (
            self.options if daily else replace(self.options, periods=[*self.options.periods, self.banding[1]])
        )


class _BandFitter:
    def __init__(
        self, case: Case, number: int, options: Options, bounds: Bounds | None, conserve: str | Sequence[str]
    ) -> None:
        require_within_limits(case)
        self.case, self.number, self.options = case, number, options
        self.asked, self.matches, self.fitters = AskedLimits.of(case, bounds, conserve), {}, {}
        for name, observations in case.observations.items():
            matches = match(case.fields[name], observations)
            checks.require_enough(case.fields[name], observations, matches)
            if name not in case.units_declared and not case.fields[name].circular:
                checks.require_same_units(
                    name, matches, name not in case.units_unconfirmed, f"sim:{name}" in case.statistics
                )
            if options.method == "paper":
                self.matches[name] = disaggregated(case.fields[name], matches).frames
            else:
                self.fitters[name] = VariableFitter(case.fields, name, matches, options, self.asked.limits)

    def fit(self) -> BandModel:
        case, options = self.case, self.options
        if options.method == "paper":
            papers = fit_paper_corrections(
                case.fields, self.matches, PaperSettings.parse(options.paper), options.seed
            )
            fits = {name: VariableFit(*fit) for name, fit in papers.items()}
        else:
            with one_blas_thread:
                fits = {name: self.fitters.pop(name).fit() for name in case.observations}
        corrections = {name: fit.correction for name, fit in fits.items()}
        last = max(
            np.nanmax(given.points.times[np.isfinite(given.values)]) for given in case.observations.values()
        )
        return BandModel(
            self.number,
            corrections,
            {name: fit.evidence for name, fit in fits.items()},
            {name: Expected.of(field, corrected=name in fits) for name, field in case.fields.items()},
            case.pairs,
            self.asked.settled(case, corrections),
            {name: fit.statistics for name, fit in fits.items() if fit.statistics},
            last_frames(case.fields, last) if any(fit.statistics for fit in fits.values()) else None,
        ).with_digests(case, options.seed)


def _check(options: Options) -> None:
    check_effort(options.effort)
    methods = ("auto", *LEARNERS, "quantile", "paper")
    if options.method not in methods:
        raise InputError(f"There is no method {options.method!r}. Choose from: {', '.join(methods)}.")
    if options.method == "paper" and (options.effort != "normal" or options.errors):
        raise InputError(
            "--method paper runs as published, and takes no --effort or --error. Use --paper epochs=N."
        )
    if options.paper and options.method != "paper":
        raise InputError("--paper holds settings of the paper's network. Add --method paper.")
    if options.seed < 0:
        raise InputError(f"--seed {options.seed}: give a whole number from 0 up.")
    if not all(0 < period < np.inf for period in options.periods):
        raise InputError("A period must be a positive length of time.")
    for name, kind in options.errors.items():
        if kind not in KINDS:
            raise InputError(f"--error {name}={kind}: write it as NAME=KIND, with one of {', '.join(KINDS)}.")


def _up_to(case: Case, time: float) -> Case:
    known = dict(case.observations)
    for name, given in known.items() if time < np.inf else ():
        rows = given.closing <= time
        if not rows.any():
            raise InputError(
                "No observation comes before --start, so nothing can be fitted. Give a later one."
            )
        known[name] = given.take(rows)
    return replace(case, observations=known)


def _fingerprint(model: BandModel, options: Options) -> str:
    usual = {name: then.usual for name, then in model.expected.items()}
    found = [
        (
            each.observations,
            each.candidates and vars(each.candidates[0]),
            each.reason,
            [t.scores for t in each.tests],
        )
        for each in model.evidence.values()
    ]
    return hashlib.sha256(repr((options, usual, found)).encode()).hexdigest()


def _lead_scores(parts: Sequence[Part], bands: Sequence[BandModel]) -> dict[str, list[Any]]:
    found = [
        misses(
            name, part.band.leads(rows.points.times), rows.observed, vars(rows) | {"corrected": rows.estimate}
        )
        for part, model in zip(parts, bands, strict=True)
        for name, evidence in model.evidence.items()
        for test in evidence.tests
        if part.band and test.test == LATER and (rows := test.rows)
    ]
    dated = next(iter(bands[0].expected.values())).calendar is not None
    return LeadScores.of(found, dated).table.to_dict("list") if found else {}
