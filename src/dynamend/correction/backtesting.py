"""Replaying a record as a forecasting service would have met it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.case import Case
from dynamend.core.frames import usual_step
from dynamend.core.matching import Matches, match, sample
from dynamend.core.periods import DAY
from dynamend.core.transforms import wrapped
from dynamend.correction.application import Application
from dynamend.correction.band import BandModel
from dynamend.correction.blend import Blend
from dynamend.correction.estimates import Estimates
from dynamend.correction.fit import Fit
from dynamend.correction.variable_fit import Options
from dynamend.errors import InputError
from dynamend.evaluation.leads import LeadScores, misses
from dynamend.io.calendars import time_text
from dynamend.io.interpret.dates import moment_of
from dynamend.io.interpret.timing import span_of
from dynamend.io.names import label_of
from dynamend.io.read.pairing import Variables
from dynamend.io.read.problem import Sources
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
    errors: Mapping[str, str] | None = None,
    screening: bool = True,
    reading: Reading = DEFAULT,
) -> LeadScores:
    """Fit on what was observed up to `start`, then forecast `every` so often, as far as `lead` ahead.

    Each forecast uses only the observations up to its issue time. A forecast archive has its own issue
    times and leads. The other options are those of `fit_corrector`.
    """
    options = Options(method, effort, periods, seed, errors=errors or {}, screening=screening)
    fit = Fit(simulation, observations, forcing, variables, predictors, options, reading)
    case = fit.case(fit.parts[0])
    if fit.banding and (every or lead):
        raise InputError(
            f"{label_of(fit.simulation.data)}: has its own issue times and leads. Drop --every and --lead."
        )
    interval, longest = (fit.banding[1], np.inf) if fit.banding else _cycle(case, every, lead)
    first, calendar = _start(start, case, interval, reading), _main(case).calendar
    if fit.quantities.derived:  # their curves have seen what is to be replayed
        fit = Fit(simulation, observations, forcing, variables, predictors, options, reading, until=first)
    corrector, rows = fit.run(until=first), list[pd.DataFrame]()
    for part in fit.parts:
        for replay in _replays(corrector.bands[corrector.nearest(part.number)], fit.case(part), first):
            if part.band:
                rows += replay.scored(part.band.issued, part.band.leads(replay.matches.points.times))
            else:
                rows += replay.cycled(interval, longest)
    when = time_text(first, calendar)
    if not rows:
        raise InputError(f"No observation follows {when}, so nothing can be scored. Give an earlier --start.")
    return LeadScores.of(rows, calendar is not None, f"Fitted up to {when}, and replayed from there.")


def _main(case: Case) -> Any:
    return next(iter(case.fields.values()))


def _cycle(case: Case, every: str | float | None, lead: str | float | None) -> tuple[float, float]:
    """By default a forecast a day, or one a step where that does not fit, reaching two cycles ahead."""
    field = _main(case)
    step = usual_step(field.times)
    usual = DAY if field.calendar and step < DAY and np.ptp(field.times) > 12 * DAY else step
    interval = usual if every is None else abs(span_of(str(every), "--every"))
    longest = 2 * interval if lead is None else abs(span_of(str(lead), "--lead"))
    if min(interval, longest) < 0.999 * step:
        raise InputError("--every and --lead must be a time step or more. With dates, give units, as in 6h.")
    if longest > _MOST_OVERLAPS * interval:
        raise InputError(f"--lead may be at most {_MOST_OVERLAPS} times --every. Forecast less often.")
    return interval, longest


def _start(start: Any, case: Case, interval: float, reading: Reading) -> float:
    field, given = _main(case), next(iter(case.observations.values()))
    if start is None:
        times = match(field, given).points.times
        return float(np.quantile(times if len(times) else field.times, _FITTED_SHARE) // interval * interval)
    return moment_of(start, "--start", field.calendar, reading)


def _replays(model: BandModel, case: Case, start: float) -> Iterator[_Replay]:
    for name, application in model.applications(case).items():
        given = case.observations[name]
        application = replace(
            application, observations=None, earlier=application.residuals(given)
        )  # once for all leads
        yield _Replay(application, match(application.field, given), start)


@dataclass(frozen=True)
class _Replay:
    """One variable from the time `start` on."""

    application: Application
    matches: Matches
    start: float

    @property
    def step(self) -> float:
        return usual_step(self.application.times)

    def cycled(self, interval: float, longest: float) -> Iterator[pd.DataFrame]:
        """Once for each forecast that covers a time: the latest, the one before, and so on."""
        correction, times = self.application.correction, self.matches.points.times
        if isinstance(correction, Blend) and (echo := correction.inputs.echo) and longest > 1.001 * self.step:
            log.warning("%s repeats the last observation, so only one step ahead can be replayed.", echo)
            longest = self.step
        for back in range(1, int(np.ceil(longest / interval - 1e-6)) + 1):

            def issued(times: Floats, back: int = back) -> Floats:
                return self.start + interval * (np.ceil((times - self.start) / interval - 1e-6) - back)

            leads = self.step * np.ceil((times - issued(times)) / self.step - 1e-3)
            yield from self.scored(issued, np.where(leads <= 1.0001 * longest, leads, np.nan))

    def scored(self, issued: Callable[[Floats], Floats], leads: Floats) -> Iterator[pd.DataFrame]:
        issues, name, field = issued(self.matches.points.times), self.application.name, self.application.field
        if not len(rows := np.flatnonzero((issues >= self.start) & np.isfinite(leads))):
            return
        asked = self.matches.take(rows)
        raw, truth, instant = asked.simulated, asked.observed, sample(field, asked.points)
        found = Estimates({name: replace(self.application, issued=issued)}).at(
            {name: asked.points}, {name: instant}
        )
        corrected = found[name] + raw - instant  # for observations with a span
        columns = {
            "raw": raw,
            "persistence": raw + self._last_errors(rows, issues[rows]),
            "corrected": corrected,
        }
        if field.circular:
            columns = {side: truth + wrapped(values - truth) for side, values in columns.items()}
        columns |= {
            end: columns["corrected"] + found[f"{name}_{end}"] - found[name] for end in ("lower", "upper")
        }
        yield misses(name, leads[rows], truth, columns)

    def _last_errors(self, rows: Ints, issues: Floats) -> Floats:
        """The simulation's last error known at each row's own place, or none."""
        points, errors = self.matches.points, self.matches.observed - self.matches.simulated
        known = pd.DataFrame(
            {"time": self.matches.observations.closing, "place": points.place, "error": errors}
        )
        asked = pd.DataFrame({"time": issues + 1e-4 * self.step, "place": points.place[rows]}).sort_values(
            "time"
        )
        found = pd.merge_asof(asked, known.sort_values("time"), on="time", by="place").set_index(asked.index)
        return found["error"].sort_index().fillna(0).to_numpy()
