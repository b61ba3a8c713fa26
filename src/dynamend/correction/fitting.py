"""Fitting a corrector: read and match the data, check them, and fit each variable."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dynamend.core.matching import match
from dynamend.core.problem import Problem
from dynamend.correction import screening
from dynamend.correction.compatibility import Expected, lasting_options
from dynamend.correction.corrector import Corrector
from dynamend.correction.daily.by_lead import fit_by_lead
from dynamend.correction.daily.ledger import Ledger
from dynamend.correction.daily.state import last_frames
from dynamend.correction.ensembles import fit_dressings
from dynamend.correction.limits import Asked, Bounds
from dynamend.correction.methods import METHODS
from dynamend.correction.model import Correction
from dynamend.correction.paper import PaperSettings
from dynamend.correction.paper_correction import PaperCorrection, fit_paper_corrections
from dynamend.correction.size import require_within_limits
from dynamend.correction.skill import Evidence
from dynamend.correction.variable_fit import fit_variable, prepare
from dynamend.effort import check_effort
from dynamend.errors import InputError
from dynamend.io.archives import archive_of
from dynamend.io.files import open_data
from dynamend.io.members import members_of
from dynamend.io.pairing import Variables
from dynamend.io.problem import Sources, gather
from dynamend.io.reading import DEFAULT, Reading, Source
from dynamend.numerics.threads import one_blas_thread


def fit_corrector(
    simulation: Source,
    observations: Source | None = None,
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
    reading: Reading = DEFAULT,
) -> Corrector:
    """Learn a simulation's error from observations. Each side is a path, or an xarray or pandas object.

    Without `observations` the simulation holds them, and `variables` pairs the names as "SIM=OBS".
    `effort` is "quick", "normal" or "thorough".
    `periods` are known periods of the error, in seconds if times are dates. `paper` holds settings of
    that method, such as "k=5". `bounds` maps a variable to (low, high), with None for an open end. `conserve`
    lists variables whose integral is kept, and velocities such as "u,v" that gain no divergence.
    """
    check_options(method, effort, periods, seed, paper)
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
        fit = partial(fit_corrector, method=method, effort=effort, seed=seed, paper=paper, **options)
        return fit_by_lead(archive, observations, reading, periods, fit)
    problem = gather(simulation, observations, **options)
    asked = Asked.of(problem, bounds, conserve)
    corrector = fit_problem(problem, method, effort, periods, seed, paper)
    return replace(
        corrector,
        options=lasting_options(reading),
        limits=asked.settled(problem, corrector.corrections),
        dressings=fit_dressings(corrector, members, reading),
    )


def check_options(
    method: str, effort: str, periods: Sequence[float], seed: int, paper: Sequence[str] = ()
) -> None:
    check_effort(effort)
    if method == "paper" and effort != "normal":
        raise InputError("--method paper runs as published, and takes no --effort. Use --paper epochs=N.")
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
    effort: str = "normal",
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
        with one_blas_thread:
            found = {
                name: fit_variable(
                    prepare(problem.fields, name, matched.pop(name), periods, seed, effort), method
                )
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
