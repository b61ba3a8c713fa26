"""Fitting a corrector: match, screen, rehearse on part of the record, then fit on all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dynamend.arrays import Bools
from dynamend.core.field import Field
from dynamend.core.interpolation import located
from dynamend.core.matching import Matches, match
from dynamend.core.passes import in_one_go
from dynamend.core.problem import Problem
from dynamend.correction import rehearsal, screening
from dynamend.correction.amounts import is_amount
from dynamend.correction.compatibility import Expected, lasting_options
from dynamend.correction.corrector import Corrector
from dynamend.correction.daily.by_lead import fit_by_lead
from dynamend.correction.daily.ledger import Ledger, open_ledger
from dynamend.correction.daily.state import last_frames
from dynamend.correction.elsewhere import Elsewhere
from dynamend.correction.ensembles import fit_dressings
from dynamend.correction.inputs import aligned, find_echo, fit_inputs
from dynamend.correction.limits import Asked, Bounds
from dynamend.correction.methods import BLENDED, FOR_ONE_RUN, METHODS
from dynamend.correction.model import Correction, wrapped
from dynamend.correction.outliers import gross_outliers
from dynamend.correction.outlook import fit_outlook
from dynamend.correction.paper import PaperSettings
from dynamend.correction.paper_correction import PaperCorrection, fit_paper_corrections
from dynamend.correction.selection import Contest, contenders
from dynamend.correction.size import require_within_limits, thinned
from dynamend.correction.skill import Candidate, Evidence
from dynamend.correction.training import Errors, gather_training
from dynamend.errors import InputError
from dynamend.evaluation.splits import Sensors, final_test
from dynamend.io.archives import archive_of
from dynamend.io.files import open_data
from dynamend.io.members import members_of
from dynamend.io.pairing import Variables
from dynamend.io.problem import Sources, gather
from dynamend.io.reading import DEFAULT, Reading, Source
from dynamend.progress import log


def fit_corrector(
    simulation: Source,
    observations: "Source | None" = None,
    *,
    forcing: Sources = (),
    variables: Variables = None,
    predictors: Sequence[str] | None = None,
    method: str = "auto",
    periods: Sequence[float] = (),
    seed: int = 0,
    paper: Sequence[str] = (),
    bounds: Bounds | None = None,
    conserve: str | Sequence[str] = (),
    reading: Reading = DEFAULT,
) -> Corrector:
    """Learn a simulation's error from observations. Each side is a path, or an xarray or pandas object.

    Without `observations` the simulation holds them, and `variables` pairs the names as "SIM=OBS".
    `periods` are known periods of the error, in seconds if times are dates. `paper` holds settings of
    that method, such as "k=5". `bounds` maps a variable to (low, high), with None for an open end. `conserve`
    lists variables whose integral is kept, and velocities such as "u,v" that gain no divergence.
    """
    check_options(method, periods, seed, paper)
    simulation = open_data(simulation, reading)
    options: dict[str, Any] = {
        "forcing": forcing,
        "variables": variables,
        "predictors": predictors,
        "reading": reading,
    }
    members = members_of(simulation, reading)
    if archive := archive_of(members.mean if members else simulation, reading):
        if members:
            raise InputError(
                f"The simulation has both issue times and members ({members.axis}), which cannot be fitted "
                "together. Give one lead's forecasts, or one member's."
            )
        options |= {"bounds": bounds, "conserve": conserve}
        fit = partial(fit_corrector, method=method, seed=seed, paper=paper, **options)
        return fit_by_lead(archive, observations, reading, periods, fit)
    problem = gather(simulation, observations, **options)
    asked = Asked.of(problem, bounds, conserve)
    corrector = fit_problem(problem, method, periods, seed, paper)
    return replace(
        corrector,
        options=lasting_options(reading),
        limits=asked.settled(problem, corrector.corrections),
        dressings=fit_dressings(corrector, members, reading),
    )


def check_options(method: str, periods: Sequence[float], seed: int, paper: Sequence[str] = ()) -> None:
    if method not in ("auto", *METHODS, "paper"):
        raise InputError(f"There is no method {method!r}. Choose from: auto, {', '.join(METHODS)}, paper.")
    if paper and method != "paper":
        raise InputError("--paper holds settings of the paper's network. Add --method paper.")
    if seed < 0:
        raise InputError(f"--seed {seed}: give a whole number from 0 up.")
    if not all(0 < period < np.inf for period in periods):
        raise InputError("A period must be a positive length of time.")


def fit_problem(
    problem: Problem,
    method: str = "auto",
    periods: Sequence[float] = (),
    seed: int = 0,
    paper: Sequence[str] = (),
) -> Corrector:
    require_within_limits(problem)
    matched = {}
    for name, observations in problem.observations.items():  # every check comes before any long work
        matched[name] = match(problem.fields[name], observations)
        screening.require_enough(problem.fields[name], observations, matched[name])
        if name in problem.units_unconfirmed and not problem.fields[name].circular:
            screening.require_same_units(name, matched[name])
    fits: Mapping[str, tuple[Correction | PaperCorrection, Evidence]]
    ledgers: dict[str, Ledger] = {}
    if method == "paper":
        fits = fit_paper_corrections(problem.fields, matched, PaperSettings.parse(paper), seed)
    else:
        # The matrices are small, and with one thread sums come out the same on any number of cores.
        with threadpool_limits(1):
            found = {
                name: _fit_variable(problem.fields, name, matched.pop(name), method, periods, seed)
                for name in [*matched]
            }
        fits = {name: (model, evidence) for name, (model, evidence, _) in found.items()}
        ledgers = {name: ledger for name, (_, _, ledger) in found.items() if ledger}
    return Corrector(
        corrections={name: model for name, (model, _) in fits.items()},
        evidence={name: evidence for name, (_, evidence) in fits.items()},
        expected={name: Expected.of(field) for name, field in problem.fields.items()},
        pairs=problem.pairs,
        method=method,
        seed=seed,
        ledgers=ledgers,
        tracks=last_frames(problem.fields, max(each.taken[-1] for each in ledgers.values()))
        if ledgers
        else {},
    )


def _fit_variable(
    fields: Mapping[str, Field], name: str, matches: Matches, method: str, periods: Sequence[float], seed: int
) -> tuple[Correction, Evidence, Ledger | None]:
    reasons = "".join(f"; {count} {reason}" for reason, count in matches.dropped.items())
    log.info("%s: matched %d observations%s", name, len(matches.observed), reasons)
    matched, matches = len(matches.observed), thinned(matches)
    amount = not fields[name].circular and is_amount(matches.observed)
    matches = replace(
        matches, points=replace(matches.points, places=located(matches.points.places, fields[name].sites))
    )
    errors, wild = _screened(matches, fields[name].circular, amount)
    later, withheld = final_test(errors.sensors, np.random.default_rng(seed))
    echo = find_echo(fields, name, matches, until=errors.times[~later].max())
    inputs = fit_inputs(fields, name, (errors.times.min(), errors.times.max()), np.array(periods), echo)
    places = located(matches.points.places, inputs.target.sites)
    training = in_one_go(partial(gather_training, inputs, aligned(fields, name), places, errors, seed))

    log.info("%s: fitting without the data that will score it", name)
    contest = Contest(training.only(~later & ~withheld))
    free = method == "quantile" or (method == "auto" and contest.is_free_running())
    methods = ["quantile"] if free else BLENDED if method == "auto" else list(dict.fromkeys(["bias", method]))
    model, candidates = contest.select(methods, amount)
    if method != "auto" and not contest.tried[method]:
        raise InputError(
            f"{name}: --method {method} does not suit these data: modal and quantile need fixed stations with a "
            "record in time, dynamics a record that is a sum of decays and oscillations, and network a "
            "simulation that varies. Use --method auto."
        )
    spare = contenders([c for c in candidates if c.method not in FOR_ONE_RUN])
    tests = rehearsal.held_out_tests(training, model, later, withheld)
    if tests:
        log.info("%s: fitting on all data", name)
        contest = Contest(training)
        model, candidates = contest.select(contenders(candidates) if method == "auto" else methods, amount)
    if any(c.method in FOR_ONE_RUN and c.weight_at_stations + c.weight_between for c in candidates):
        log.info("%s: fitting for other runs", name)
        elsewhere = Elsewhere.of(contest.select(spare, amount)[0], inputs, training.frames)
        model = replace(model, elsewhere=elsewhere)
    model, share, cautions = rehearsal.heed(model, tests)
    model = replace(model, ignored=matches.points.times[wild] + 1j * matches.observed[wild])
    candidates = [candidate.scaled(share) for candidate in candidates]
    for caution in cautions:
        log.warning("%s: %s", name, caution)
    evidence = Evidence(
        observations=matched,
        dropped=matches.dropped,
        outliers=replace(matches.points, places=places).take(wild),
        outlier_values=matches.observed[wild],
        free_running=free,
        candidates=candidates,
        tests=tests,
        reason=_reason(candidates, free and method == "auto"),
        cautions=cautions,
    )
    model, ledger = _for_cycles(contest, model, candidates)
    return model, evidence, ledger


def _for_cycles(
    contest: Contest, model: Correction, candidates: list[Candidate]
) -> tuple[Correction, Ledger | None]:
    """What forecasts and updates need to know of the held-out residuals."""
    if model.analysis is None or model.elsewhere:
        return model, None
    training, sample = contest.training, contest.training.sample
    left, rows = sample.error.copy(), contest.seen & training.whole
    for candidate in candidates[1:]:
        if tried := contest.tried[candidate.method]:
            left -= candidate.weight_at_stations * tried.held_out(training)
    station = np.searchsorted(training.stations, sample.place[rows])
    outlook = fit_outlook(model.analysis, sample.times[rows], station, left[rows])
    return replace(model, outlook=outlook), open_ledger(training, model, left, contest.seen)


def _screened(matches: Matches, circular: bool, amount: bool) -> tuple[Errors, Bools]:
    """The errors without gross outliers, and which rows those were."""
    points, error = matches.points, matches.observed - matches.simulated
    errors = Errors(
        points.times,
        points.place,
        matches.simulated,
        wrapped(error) if circular else error,
        Sensors.of(points),
    )
    if amount or circular:  # showers and wind shifts are real spikes
        return errors, np.zeros(len(errors), bool)
    wild = gross_outliers(points.times, errors.sensors.sensor, matches.observed, matches.simulated)
    wild &= ~screening.seen_by_many(points.times, error, matches.observed, wild)
    return errors.take(~wild) if wild.any() else errors, wild


def _reason(candidates: list[Candidate], free_running: bool) -> str:
    def blend(weights: list[float]) -> str:
        parts = [f"{w:.0%} {c.method}" for c, w in zip(candidates[1:], weights[1:], strict=True) if w > 0]
        return " + ".join(parts) or "no correction, since none clearly beat the raw simulation"

    at, between = (
        blend([c.weight_at_stations for c in candidates]),
        blend([c.weight_between for c in candidates]),
    )
    start = "The simulation does not follow the observed weather, so only its distribution can be put right. "
    chosen = f"{at}." if at == between else f"at the stations, {at}; between them, {between}."
    return start * free_running + f"Chosen on held-out times and sensors: {chosen}"
