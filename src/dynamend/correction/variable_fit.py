"""Fitting one variable: screen, rehearse on part of the record, then fit on all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.field import Field
from dynamend.core.interpolation import located
from dynamend.core.matching import Matches
from dynamend.core.observations import Points
from dynamend.core.passes import in_one_go
from dynamend.correction import rehearsal, screening
from dynamend.correction.amounts import is_amount
from dynamend.correction.daily.ledger import Ledger, open_ledger
from dynamend.correction.elsewhere import Elsewhere
from dynamend.correction.inputs import aligned, find_echo, fit_inputs
from dynamend.correction.methods import BLENDED, FOR_ONE_RUN, QUICK
from dynamend.correction.model import Correction, wrapped
from dynamend.correction.outliers import gross_outliers
from dynamend.correction.outlook import fit_outlook
from dynamend.correction.selection import Contest, contenders
from dynamend.correction.size import thinned
from dynamend.correction.skill import Candidate, Evidence, HeldOut
from dynamend.correction.training import Errors, Training, gather_training
from dynamend.errors import InputError
from dynamend.evaluation.splits import Sensors, final_test
from dynamend.numerics.threads import meanwhile
from dynamend.progress import log


@dataclass(frozen=True)
class Prepared:
    """One variable after the passes over the files. Its `later` and `withheld` rows will give the skill."""

    training: Training
    later: Bools
    withheld: Bools
    amount: bool
    observations: int
    dropped: dict[str, int]
    outliers: Points
    outlier_values: Floats


def prepare(
    fields: Mapping[str, Field], name: str, matches: Matches, periods: Sequence[float], seed: int, effort: str
) -> Prepared:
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
    training = in_one_go(
        partial(gather_training, inputs, aligned(fields, name), places, errors, seed, effort)
    )
    outliers = replace(matches.points, places=places).take(wild)
    return Prepared(
        training,
        later,
        withheld,
        amount,
        matched,
        matches.dropped,
        outliers,
        matches.observed[wild],
    )


def fit_variable(prepared: Prepared, method: str) -> tuple[Correction, Evidence, Ledger | None]:
    training, amount, scoring = prepared.training, prepared.amount, prepared.later | prepared.withheld
    name, thorough = training.inputs.variable, training.effort == "thorough"
    log.info("%s: fitting without the data that will score it", name)
    contest = Contest(training.only(~scoring), skip_hopeless=not thorough)
    free = method == "quantile" or (method == "auto" and contest.is_free_running())
    methods = _methods(method, free, training.effort)
    rehearsed = choice = contest.select(methods)
    if method != "auto" and not contest.tried[method]:
        raise InputError(
            f"{name}: --method {method} does not suit these data: modal and quantile need fixed stations with a "
            "record in time, dynamics a record that is a sum of decays and oscillations, and network a "
            "simulation that varies. Use --method auto."
        )

    def test() -> list[HeldOut]:
        return rehearsal.held_out_tests(
            training, rehearsed.calibrated(amount), prepared.later, prepared.withheld
        )

    with meanwhile(call, [test] if scoring.any() else []) as tested:
        if scoring.any():
            log.info("%s: fitting on all data", name)
            contest = Contest(training, skip_hopeless=False)
            choice = contest.select(contenders(choice.candidates) if method == "auto" else methods)
        model = choice.calibrated(amount)
    if any(c.method in FOR_ONE_RUN and c.weight_at_stations + c.weight_between for c in choice.candidates):
        log.info("%s: fitting for other runs", name)
        spare = contest.select(contenders([c for c in rehearsed.candidates if c.method not in FOR_ONE_RUN]))
        model = replace(
            model, elsewhere=Elsewhere.of(spare.calibrated(amount), training.inputs, training.frames)
        )
    tests = tested[0] if tested else []
    model, share, cautions = rehearsal.heed(model, tests)
    model = replace(model, ignored=prepared.outliers.times + 1j * prepared.outlier_values)
    candidates = [candidate.scaled(share) for candidate in choice.candidates]
    for caution in cautions:
        log.warning("%s: %s", name, caution)
    evidence = Evidence(
        observations=prepared.observations,
        dropped=prepared.dropped,
        outliers=prepared.outliers,
        outlier_values=prepared.outlier_values,
        free_running=free,
        candidates=candidates,
        tests=tests,
        reason=_reason(candidates, free and method == "auto"),
        cautions=cautions,
    )
    model, ledger = _for_cycles(contest, model, candidates)
    return model, evidence, ledger


def _methods(method: str, free_running: bool, effort: str) -> Sequence[str]:
    if free_running:
        return ["quantile"]
    if method == "auto":
        return QUICK if effort == "quick" else BLENDED
    return list(dict.fromkeys(["bias", method]))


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
