"""Fitting a corrector: match, screen, rehearse on part of the record, then fit on all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dynamend.core.field import Field
from dynamend.core.interpolation import located
from dynamend.core.matching import Matches, match
from dynamend.core.problem import Problem
from dynamend.correction import rehearsal, screening
from dynamend.correction.amounts import is_amount
from dynamend.correction.compatibility import Expected
from dynamend.correction.corrector import Corrector
from dynamend.correction.inputs import aligned, find_echo, fit_inputs
from dynamend.correction.methods import BLENDED, METHODS
from dynamend.correction.model import Correction, wrapped
from dynamend.correction.paper import PaperSettings
from dynamend.correction.paper_correction import PaperCorrection, fit_paper_corrections
from dynamend.correction.selection import is_free_running, select
from dynamend.correction.skill import Candidate, Evidence
from dynamend.correction.training import Errors, gather_training
from dynamend.errors import InputError
from dynamend.evaluation.splits import Sensors, final_test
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
    reading: Reading = DEFAULT,
) -> Corrector:
    """Learn a simulation's error from observations. Each side is a path, or an xarray or pandas object.

    Without `observations` the simulation holds them, and `variables` pairs the names as "SIM=OBS".
    `periods` are known periods of the error, in seconds if times are dates. `paper` holds settings of
    that method, such as "k=5".
    """
    if method not in ("auto", *METHODS, "paper"):
        raise InputError(f"There is no method {method!r}. Choose from: auto, {', '.join(METHODS)}, paper.")
    if paper and method != "paper":
        raise InputError("--paper holds settings of the paper's network. Add --method paper.")
    if not all(0 < period < np.inf for period in periods):
        raise InputError("A period must be a positive length of time.")
    problem = gather(
        simulation, observations, forcing=forcing, variables=variables, predictors=predictors, reading=reading
    )
    return fit_problem(problem, method, periods, seed, paper)


def fit_problem(
    problem: Problem,
    method: str = "auto",
    periods: Sequence[float] = (),
    seed: int = 0,
    paper: Sequence[str] = (),
) -> Corrector:
    matched = {}
    for name, observations in problem.observations.items():  # every check comes before any long work
        matched[name] = match(problem.fields[name], observations)
        screening.require_enough(problem.fields[name], observations, matched[name])
        if name in problem.units_unconfirmed and not problem.fields[name].circular:
            screening.require_same_units(name, matched[name])
    fits: Mapping[str, tuple[Correction | PaperCorrection, Evidence]]
    if method == "paper":
        fits = fit_paper_corrections(problem.fields, matched, PaperSettings.parse(paper), seed)
    else:
        fits = {
            name: _fit_variable(problem.fields, name, matched.pop(name), method, periods, seed)
            for name in [*matched]
        }
    return Corrector(
        corrections={name: model for name, (model, _) in fits.items()},
        evidence={name: evidence for name, (_, evidence) in fits.items()},
        expected={name: Expected.of(field) for name, field in problem.fields.items()},
        pairs=problem.pairs,
        method=method,
        seed=seed,
    )


def _fit_variable(
    fields: Mapping[str, Field], name: str, matches: Matches, method: str, periods: Sequence[float], seed: int
) -> tuple[Correction, Evidence]:
    reasons = "".join(f"; {count} {reason}" for reason, count in matches.dropped.items())
    log.info("%s: matched %d observations%s", name, len(matches.observed), reasons)
    field, points = (
        fields[name],
        replace(matches.points, places=located(matches.points.places, fields[name].sites)),
    )
    error = (
        wrapped(matches.observed - matches.simulated)
        if field.circular
        else matches.observed - matches.simulated
    )
    errors = Errors(points.times, points.place, matches.simulated, error, Sensors.of(points))
    amount, wild = not field.circular and is_amount(matches.observed), np.zeros(len(errors), bool)
    if not (amount or field.circular):  # showers and wind shifts are real spikes
        wild = screening.gross_outliers(
            errors.times, errors.sensors.sensor, matches.observed, matches.simulated
        )
        errors = errors.take(~wild) if wild.any() else errors
    later, withheld = final_test(errors.sensors, np.random.default_rng(seed))
    early = points.times <= errors.times[~later].max()
    echo = find_echo(fields, name, points, matches.observed, matches.simulated, early)
    inputs = fit_inputs(fields, name, (errors.times.min(), errors.times.max()), np.array(periods), echo)
    points = replace(points, places=replace(points.places, periods=inputs.target.sites.periods))
    training = gather_training(inputs, aligned(fields, name), points, errors, seed)

    partial = training.only(~later & ~withheld)
    free = method == "quantile" or (method == "auto" and is_free_running(partial))
    methods, tests = ["quantile"] if free else BLENDED if method == "auto" else [method], []
    if later.any() or withheld.any():
        log.info("%s: fitting without the data that will score it", name)
        model, candidates = select(partial, methods, amount)
        tests = rehearsal.held_out_tests(training, model, later, withheld)
        methods = [
            c.method
            for c in candidates[1:]
            if c.weight_at_stations or c.weight_between or c.method != "network"
        ] or methods
    log.info("%s: fitting on all data", name)
    model, candidates = select(training, methods, amount)
    if len(candidates) == 1 and method != "auto":
        raise InputError(
            f"{name}: --method {method} does not suit these data; modal and quantile need fixed stations with a "
            "record in time, and network a simulation that varies. Use --method auto."
        )
    model, cautions = rehearsal.heed(model, tests)
    if not tests:
        cautions.append("There are too few times and sensors to hold any out, so the skill is unknown.")
    for caution in cautions:
        log.warning("%s: %s", name, caution)
    evidence = Evidence(
        observations=len(matches.observed),
        dropped=matches.dropped,
        outliers=points.take(wild),
        outlier_values=matches.observed[wild],
        free_running=free,
        candidates=candidates,
        tests=tests,
        reason=_reason(candidates, free and method == "auto"),
        cautions=cautions,
    )
    return model, evidence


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
