"""Replaying a record as a forecasting service would have met it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.frames import usual_step
from dynamend.core.matching import Matches, match, sample
from dynamend.core.observations import Observations
from dynamend.core.problem import Problem
from dynamend.correction.corrector import Corrector
from dynamend.correction.daily.by_lead import fit_by_lead
from dynamend.correction.daily.state import require_blends
from dynamend.correction.estimation import Run
from dynamend.correction.fitting import check_options, fit_problem
from dynamend.correction.model import wrapped
from dynamend.errors import InputError
from dynamend.evaluation.leads import LeadScores, beside, misses
from dynamend.io.archives import archive_of
from dynamend.io.calendars import DAY, time_text
from dynamend.io.dates import moment_of, span_of
from dynamend.io.files import open_data
from dynamend.io.pairing import Variables
from dynamend.io.problem import Sources, gather
from dynamend.io.reading import DEFAULT, Reading, Source
from dynamend.progress import log

_FITTED_SHARE = 2 / 3
_MOST_OVERLAPS = 240


def backtest(
    simulation: Source,
    observations: Source | None = None,
    *,
    start: Any = None,
    every: str | float | None = None,
    lead: str | float | None = None,
    forcing: Sources = (),
    variables: Variables = None,
    predictors: Sequence[str] | None = None,
    method: str = "auto",
    effort: str = "normal",
    periods: Sequence[float] = (),
    seed: int = 0,
    reading: Reading = DEFAULT,
) -> LeadScores:
    """Fit on what was observed up to `start`, then forecast `every` so often, as far as `lead` ahead.

    Each forecast uses only the observations up to its issue time. A forecast archive has its own issue
    times and leads. The other options are those of `fit_corrector`.
    """
    check_options(method, effort, periods, seed)
    if method == "paper":
        require_blends({"": None})
    data = open_data(simulation, reading)
    read = partial(gather, forcing=forcing, variables=variables, predictors=predictors, reading=reading)
    if archive := archive_of(data, reading):
        if every or lead:
            raise InputError(f"{archive.label}: has its own issue times and leads. Drop --every and --lead.")
        bands = archive.bands(*archive.banding)
        problems = [
            read(b.data, seen)
            for b, seen in zip(bands, beside(archive.banding, bands, observations, reading), strict=True)
        ]
        first, calendar = _start(start, problems[0], archive.banding[1], reading), archive.calendar

        def fit(part: Any, seen: Any, periods: Sequence[float]) -> Corrector:
            return fit_problem(_up_to(read(part, seen), first), method, effort, periods, seed)

        fitted = fit_by_lead(archive, observations, reading, periods, fit)
        rows = [
            found
            for band, problem in zip(bands, problems, strict=True)
            for run, matches in _runs(fitted.bands[fitted.nearest(band)], problem)
            for found in _replayed(run, matches, first, band.issued, band.leads(matches.points.times))
        ]
    else:
        problem = read(data, observations)
        interval, longest = _cycle(problem, every, lead)
        first, calendar = _start(start, problem, interval, reading), _main(problem).calendar
        corrector = fit_problem(_up_to(problem, first), method, effort, periods, seed)
        rows = [
            found for pair in _runs(corrector, problem) for found in _cycled(*pair, first, interval, longest)
        ]
    when = time_text(first, calendar)
    if not rows:
        raise InputError(f"No observation follows {when}, so nothing can be scored. Give an earlier --start.")
    return LeadScores.of(rows, calendar is not None, f"Fitted up to {when}, and replayed from there.")


def _main(problem: Problem) -> Any:
    return next(iter(problem.fields.values()))


def _cycle(problem: Problem, every: str | float | None, lead: str | float | None) -> tuple[float, float]:
    """By default a forecast a day, or one a step where that does not fit, reaching two cycles ahead."""
    field = _main(problem)
    step = usual_step(field.times)
    usual = DAY if field.calendar and step < DAY and np.ptp(field.times) > 12 * DAY else step
    interval = usual if every is None else abs(span_of(str(every), "--every"))
    longest = 2 * interval if lead is None else abs(span_of(str(lead), "--lead"))
    if min(interval, longest) < 0.999 * step:
        raise InputError("--every and --lead must be a time step or more. With dates, give units, as in 6h.")
    if longest > _MOST_OVERLAPS * interval:
        raise InputError(f"--lead may be at most {_MOST_OVERLAPS} times --every. Forecast less often.")
    return interval, longest


def _start(start: Any, problem: Problem, interval: float, reading: Reading) -> float:
    field, given = _main(problem), next(iter(problem.observations.values()))
    if start is None:
        times = match(field, given).points.times
        return float(np.quantile(times if len(times) else field.times, _FITTED_SHARE) // interval * interval)
    return moment_of(start, "--start", field.calendar, reading)


def _up_to(problem: Problem, time: float) -> Problem:
    def known(given: Observations) -> Observations:
        rows = given.points.times + (given.window[1] if given.window else 0) <= time
        if not rows.any():
            raise InputError(
                "No observation comes before --start, so nothing can be fitted. Give a later one."
            )
        return replace(given, points=given.points.take(rows), values=given.values[rows])

    return replace(problem, observations={name: known(given) for name, given in problem.observations.items()})


def _runs(corrector: Corrector, problem: Problem) -> Iterator[tuple[Run, Matches]]:
    for name, model in corrector.corrections.items():
        given = problem.observations[name]
        run: Any = model.run(problem.fields, None, given, False)
        run.earlier = run.residuals(given)  # once, for all leads
        yield run, match(run.field, given)


def _cycled(
    run: Run, matches: Matches, start: float, interval: float, longest: float
) -> Iterator[pd.DataFrame]:
    """Once for each forecast that covers a time: the latest, the one before, and so on."""
    inputs, times = run.model.inputs, matches.points.times
    if inputs.echo and longest > 1.001 * inputs.step:
        log.warning("%s repeats the last observation, so only one step ahead can be replayed.", inputs.echo)
        longest = inputs.step
    for back in range(1, int(np.ceil(longest / interval - 1e-6)) + 1):

        def issued(times: Floats, back: int = back) -> Floats:
            return start + interval * (np.ceil((times - start) / interval - 1e-6) - back)

        leads = inputs.step * np.ceil((times - issued(times)) / inputs.step - 1e-3)
        yield from _replayed(run, matches, start, issued, np.where(leads <= 1.0001 * longest, leads, np.nan))


def _replayed(
    run: Run, matches: Matches, start: float, issued: Callable[[Floats], Floats], leads: Floats
) -> Iterator[pd.DataFrame]:
    issues, run.issued = issued(matches.points.times), issued
    rows = np.flatnonzero((issues >= start) & np.isfinite(leads))
    if not len(rows):
        return
    name, points, truth = run.field.name, matches.points.take(rows), matches.observed[rows]
    found, raw = run.at(points), matches.simulated[rows]
    to_mean = raw - sample(run.field, points)  # for observations that are means over a window
    value = found[name] + to_mean
    columns = {
        "raw": raw,
        "persistence": raw + _last_errors(run, matches, rows, issues[rows]),
        "corrected": value,
    }
    if run.field.circular:
        columns = {side: truth + wrapped(values - truth) for side, values in columns.items()}
    columns |= {
        end: columns["corrected"] + found[f"{name}_{end}"] - found[name] for end in ("lower", "upper")
    }
    yield misses(name, leads[rows], truth, columns)


def _last_errors(run: Run, matches: Matches, rows: Any, issues: Floats) -> Floats:
    """The simulation's last error known at each row's own place, or none."""
    place, slack = matches.points.place, 1e-4 * run.model.inputs.step
    window = run.observations and run.observations.window
    times = matches.points.times + ((window[1] - window[0]) / 2 if window else 0)
    known = pd.DataFrame({"time": times, "place": place, "error": matches.observed - matches.simulated})
    asked = pd.DataFrame({"time": issues + slack, "place": place[rows]}).sort_values("time")
    found = pd.merge_asof(asked, known.sort_values("time"), on="time", by="place").set_index(asked.index)
    return found["error"].sort_index().fillna(0).to_numpy()
