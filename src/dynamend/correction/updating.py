"""Taking new observations into a fitted band."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.case import Case
from dynamend.core.disaggregation import disaggregated
from dynamend.core.interpolation import located, same_place
from dynamend.core.matching import Matches, match
from dynamend.core.sites import Sites
from dynamend.correction.application import Application
from dynamend.correction.band import BandModel
from dynamend.correction.blend import Blend
from dynamend.correction.checks import require_usual_errors
from dynamend.correction.daily.changes import ALL_STATIONS
from dynamend.correction.daily.checkpoint import Seen, TooOldError, advance
from dynamend.correction.daily.statistics import SufficientStatistics
from dynamend.correction.estimates import Estimates
from dynamend.correction.fit_quantiles import with_readings
from dynamend.correction.quantile_mapping import QuantileMapping
from dynamend.errors import InputError
from dynamend.io.calendars import time_text
from dynamend.progress import log

_WILD = 10  # times a station's standard deviation of the error, or its largest amount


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

    def __str__(self) -> str:
        wild = f", and left out {self.wild} gross outliers" * bool(self.wild)
        return f"took in {self.taken} new observations{wild}." + "".join(
            f"\n  {shift.station} has shifted by {shift.size:+.3g} since {shift.since}, and the correction there "
            "follows it. Check whether it was moved or has a new datum."
            for shift in self.shifted
        )


def updated(model: BandModel, case: Case, seen: Seen) -> tuple[BandModel, dict[str, Intake]]:
    for name, correction in model.corrections.items():
        if name not in model.statistics and not isinstance(correction, QuantileMapping):
            raise InputError(
                f"{name}: this model holds nothing that could be updated. Fit it again on all the data."
            )
    applications = model.without_updates().applications(case)
    try:
        track, carrying = advance(model.track, applications, seen)
    except TooOldError:  # such a file brings its own past
        track, carrying = advance(None, applications, seen)
    corrections, statistics, intakes = dict(model.corrections), dict(model.statistics), {}
    for name, application in carrying.items():
        if not application.observations:
            continue
        spread = disaggregated(
            application.field, readings := match(application.field, application.observations)
        )
        matches, correction = spread.frames, corrections[name]
        if isinstance(correction, Blend):
            statistics[name], intakes[name] = _into_statistics(
                statistics[name], correction, application, matches
            )
            corrections[name] = statistics[name].applied(correction)
        elif isinstance(correction, QuantileMapping):
            corrections[name], intakes[name] = _into_mapping(correction, application, matches)
        if readings.spans and len(readings.points):
            taken, wild = (
                round(n * len(readings.points) / len(matches.points)) for n in astuple(intakes[name])[:2]
            )
            intakes[name] = replace(intakes[name], taken=taken, wild=wild)
    return replace(model, corrections=corrections, statistics=statistics, track=track), intakes


def _new_rows(
    application: Application, matches: Matches, stations: Sites, taken: Floats
) -> tuple[Matches, Ints]:
    """Those later than their station's last one, and that station, or -1. `taken` ends with the other places'."""
    points, station = matches.points, np.full(len(matches.points), -1)
    if len(points) and len(stations):
        station = same_place(stations, located(points.places, application.field.sites))[points.place]
    if not (new := points.times > taken[station]).any():
        log.warning(
            "%s: no observation is both inside the simulation and later than those taken in.",
            application.name,
        )
    return matches.take(new), station[new]


def _into_mapping(
    model: QuantileMapping, application: Application, matches: Matches
) -> tuple[QuantileMapping, Intake]:
    name = application.name
    matches, station = _new_rows(application, matches, model.stations, np.append(model.taken, np.inf))
    if len(station):
        require_usual_errors(
            name, matches, matches.observed - matches.simulated, float(np.mean(model.std**2))
        )
        corrected = Estimates({name: application}).at({name: matches.points}, {name: matches.simulated})[name]
        reach = _WILD * (model.observed.max(axis=(1, 2)) if model.scaled else model.std)
        sound = np.abs(matches.observed - corrected) <= reach[station]
        observed = np.where(sound, matches.observed, corrected)
        return with_readings(model, station, matches.points.times, observed, corrected), Intake(
            int(sound.sum()), int((~sound).sum()), []
        )
    return model, Intake(0, 0, [])


def _into_statistics(
    statistics: SufficientStatistics, blend: Blend, application: Application, matches: Matches
) -> tuple[SufficientStatistics, Intake]:
    assert blend.analysis
    stations, transform = blend.stations.sites, blend.inputs.transform
    matches, station = _new_rows(application, matches, stations, statistics.taken)
    if not len(station):
        return statistics, Intake(0, 0, [])
    times, errors = matches.points.times, transform.difference(matches.observed, matches.simulated)
    require_usual_errors(application.name, matches, errors, blend.variance.raw)
    found = application.compared(matches.points, errors, local=True)
    left, near = found[:, 0], np.c_[found[:, 1:], errors - found[:, 0]]
    remembers = bool(application.memory and application.memory.held)
    warm = remembers | (np.searchsorted(application.times, times) >= blend.inputs.memory_steps[-1])
    statistics, shifts, wild = statistics.told(times, station, near, left, blend.analysis.gate, warm)
    shifted = []
    for shift in shifts:
        usual = np.median(
            matches.observed[(station == shift.station) | (shift.station == ALL_STATIONS)], keepdims=True
        )
        size = (
            shift.size
            if transform.linear
            else (usual - transform.inverse(transform(usual) - shift.size)).item()
        )
        shifted.append(
            Shifted(_name(stations, shift.station), time_text(shift.time, application.field.calendar), size)
        )
    return statistics, Intake(int((~wild).sum()), int(wild.sum()), shifted)


def _name(stations: Sites, number: int) -> str:
    if number == ALL_STATIONS:
        return "every station"
    if stations.names and stations.names[number]:
        return stations.names[number]
    pairs = zip(stations.axes, stations.positions[number], strict=True)
    return ", ".join(f"{axis} {value:.6g}" for axis, value in pairs) or "the series"
