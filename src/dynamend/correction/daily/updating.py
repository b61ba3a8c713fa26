"""Taking new observations into a fitted corrector."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.interpolation import located
from dynamend.core.matching import match
from dynamend.core.observations import Observations
from dynamend.correction.daily.ledger import Ledger
from dynamend.correction.daily.state import Cycle, TooOldError
from dynamend.correction.estimation import Run
from dynamend.correction.landscape import same_place
from dynamend.correction.model import wrapped
from dynamend.correction.probe import MEMORY_STEPS
from dynamend.correction.screening import require_usual_errors
from dynamend.errors import InputError
from dynamend.io import problem
from dynamend.io.calendars import time_text
from dynamend.io.problem import Sources
from dynamend.io.reading import Reading, Source
from dynamend.progress import log

if TYPE_CHECKING:
    from dynamend.correction.corrector import Corrector


@dataclass(frozen=True)
class Shifted:
    """From about `since`, the station reads `size` more than it used to, beside the simulation and the others."""

    station: str
    since: str
    size: float


@dataclass(frozen=True)
class Intake:
    """The numbers of new observations that were `taken` in, and left out as `wild`."""

    taken: int
    wild: int
    shifted: list[Shifted]


@dataclass(frozen=True)
class Update:
    """The new `corrector`, and what came of each variable's observations."""

    corrector: Any
    variables: dict[str, Intake]

    def summary(self) -> dict[str, Any]:
        return {"variables": {name: asdict(intake) for name, intake in self.variables.items()}}

    def __str__(self) -> str:
        lines = []
        for name, intake in self.variables.items():
            wild = f", and left out {intake.wild} gross outliers" * bool(intake.wild)
            lines.append(f"{name}: took in {intake.taken} new observations{wild}.")
            lines += [
                f"  {shift.station} has shifted by {shift.size:+.3g} since {shift.since}, and the correction there "
                "follows it. Check whether it was moved or has a new datum."
                for shift in intake.shifted
            ]
        return "\n".join(lines)


def update(
    corrector: Corrector, simulation: Source, observations: Source, forcing: Sources, reading: Reading
) -> Update:
    if any(getattr(model, "elsewhere", None) for model in corrector.corrections.values()):
        raise InputError(
            "This model carries one run's own decays and oscillations forward, and those cannot be updated. Fit it "
            "again on all the data, or with --method modal."
        )
    if lacking := [name for name in corrector.corrections if name not in corrector.ledgers]:
        raise InputError(
            f"{lacking[0]}: a correction by quantiles or by the paper's network cannot be updated. Fit it again."
        )
    ledgers, models = dict(corrector.ledgers), dict[str, Any](corrector.corrections)
    fitted = {name: ledgers[name].applied(model, share=0) for name, model in models.items()}
    fields, _ = corrector.conformed(simulation, forcing, reading)
    seen: dict[str, Observations] = {}

    def read(whole: Any) -> dict[str, Observations]:
        seen.update(problem.to_observations(observations, corrector.pairs, whole, reading))
        return seen

    cycle = Cycle(dict(corrector.tracks))
    try:
        stage, whole = cycle.advance(fitted, fields, read)
    except TooOldError:  # such a file brings its own past
        stage, whole = (cycle := Cycle({})).advance(fitted, fields, read)
    intakes = {}
    for name in seen:
        ledgers[name], intakes[name] = _take_in(
            ledgers[name], stage.run(fitted[name], whole), stage.observations[name]
        )
        models[name] = ledgers[name].applied(models[name])
    return Update(replace(corrector, corrections=models, ledgers=ledgers, tracks=cycle.tracks or {}), intakes)


def _take_in(ledger: Ledger, run: Run, given: Observations) -> tuple[Ledger, Intake]:
    model, matches = run.model, match(run.field, given)
    assert model.analysis
    points, stations = matches.points, model.observed.sites.take(np.arange(model.stations))
    station = np.full(len(points), -1)
    if len(points) and len(stations):
        station = same_place(stations, located(points.places, run.field.sites))[points.place]
    new = np.flatnonzero(points.times > ledger.taken[station])
    if not len(new):
        log.warning(
            "%s: no observation is both inside the simulation and later than those taken in.", run.field.name
        )
        return ledger, Intake(0, 0, [])
    require_usual_errors(run.field.name, matches, model.uncertainty.raw)
    near, left = np.empty((len(new), len(ledger.centre)), np.float32), np.empty(len(new))
    error: Floats = (matches.observed - matches.simulated)[new]
    error = wrapped(error) if model.circular else error
    for some, rows, found in run.compared(points.take(new), error):
        near[some], left[some] = np.c_[rows.near, error[some] - found[:, 0]], found[:, 0]
    times, remembers = points.times[new], bool(run.start and run.start.held)
    warm = remembers | (np.searchsorted(run.times, times) >= MEMORY_STEPS[-1])
    ledger, shifts, wild = ledger.told(times, station[new], near, left, model.analysis.gate, warm)
    shifted = [
        Shifted(_name(stations, shift.station), time_text(shift.time, run.field.calendar), shift.size)
        for shift in shifts
    ]
    return ledger, Intake(int((~wild).sum()), int(wild.sum()), shifted)


def _name(stations: Any, number: int) -> str:
    if stations.names and stations.names[number]:
        return stations.names[number]
    pairs = zip(stations.axes, stations.positions[number], strict=True)
    return ", ".join(f"{axis} {value:.6g}" for axis, value in pairs) or "the series"
