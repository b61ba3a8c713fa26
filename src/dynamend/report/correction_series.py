"""The corrected run in time, at a few stations."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dynamend.arrays import Floats, Ints
from dynamend.core.matching import sample
from dynamend.core.observations import Points
from dynamend.io.calendars import to_dates
from dynamend.report import plots
from dynamend.report.page import Page
from dynamend.report.subject import Subject, place_name

_EVENT_FRAMES = 25
_STATIONS, _FRAMES, _MOST_CLIMATE_FRAMES = 3, 400, 100_000
_UNAIDED = (
    "The correction, with its 90% interval, was fitted on these readings, but is drawn without the pull of each "
    "one, as it would run in a forecast."
)


def add(page: Page, subject: Subject) -> None:
    if not len(subject.stations) or len(subject.run.times) < 3:
        return
    page.heading("In time", 3)
    if not subject.evidence.free_running:
        _event(page, subject)
    (_climate if subject.evidence.free_running else _weather)(page, subject, _varied_stations(subject))


def _varied_stations(subject: Subject) -> Ints:
    """From the better half of the records, those with a large, a middling and a small raw error."""
    stations = subject.stations[: max(_STATIONS, len(subject.stations) // 2)]
    sizes = plots.rms_by(subject.matches.points.place, subject.errors, len(subject.places))
    ranks = np.unique(
        np.round(np.linspace(0.05, 0.8, _STATIONS) * (len(stations) - 1) + [0, 0, 0.2]).astype(int)
    )
    return stations[np.argsort(-sizes[stations], kind="stable")[ranks]]


def _at_stations(subject: Subject, stations: Ints, times: Floats) -> dict[str, Floats]:
    """Columns as (station, time)."""
    place = np.repeat(np.arange(len(stations)), len(times))
    points = Points(np.tile(times, len(stations)), place, subject.matches.points.places.take(stations))
    columns = subject.unaided(points) | {"raw": sample(subject.run.field, points)}
    return {key: values.reshape(len(stations), -1) for key, values in columns.items()}


def _record(subject: Subject, station: int) -> tuple[Floats, Floats]:
    points = subject.matches.points
    rows = np.flatnonzero(points.place == station)
    rows = rows[np.argsort(points.times[rows], kind="stable")]
    return points.times[rows], subject.matches.observed[rows]


def _event(page: Page, subject: Subject) -> None:
    frame, frames = subject.event.frame, subject.run.times
    places = pd.unique(subject.matches.points.place[subject.event.rows])
    if not len(stations := places[np.isin(places, subject.stations)][:_STATIONS]):
        return
    times = frames[max(frame - _EVENT_FRAMES, 0) : frame + _EVENT_FRAMES + 1]
    caption = f"The largest event, at the stations that felt it most. {_UNAIDED}"
    with page.figure(caption, 1, len(stations), 2.8) as axes:
        _draw_stations(axes[0], subject, stations, times[plots.unbroken(times, frames[frame])])
        for panel in axes[0]:
            plots.time_axis(panel, subject.calendar, narrow=True)
        axes[0, 0].set_ylabel(subject.label)
        axes[0, 0].legend()


def _weather(page: Page, subject: Subject, stations: Ints) -> None:
    frames = subject.run.times
    end = int(np.searchsorted(frames, min(_record(subject, station)[0][-1] for station in stations)))
    stop = min(max(end + _FRAMES // 3, _FRAMES), len(frames))
    times = frames[max(stop - _FRAMES, 0) : stop]
    times = times[plots.unbroken(times, frames[min(end, len(frames) - 1)])]
    caption = f"The end of the observations, at stations with large and small raw errors. {_UNAIDED}"
    with page.figure(caption, len(stations), 1, 1.8, sharex=True) as axes:
        _draw_stations(axes[:, 0], subject, stations, times)
        plots.finish_series(axes[:, 0], subject.label, subject.calendar)


def _draw_stations(panels: Iterable[Axes], subject: Subject, stations: Ints, times: Floats) -> None:
    columns = _at_stations(subject, stations, times)
    for row, (panel, station) in enumerate(zip(panels, stations, strict=True)):
        when, observed = _record(subject, station)
        inside = np.flatnonzero((when >= times[0]) & (when <= times[-1]))
        inside = inside[plots.some_rows(len(inside), 3 * _FRAMES)]
        own = {key: values[row] for key, values in columns.items()}
        plots.draw_series(panel, times, own, (when[inside], observed[inside]), subject.calendar)
        panel.set_title(place_name(subject.places, station), loc="left")


def _climate(page: Page, subject: Subject, stations: Ints) -> None:
    times = subject.run.times[:: 1 + len(subject.run.times) // _MOST_CLIMATE_FRAMES]
    columns = _at_stations(subject, stations, times)
    years = np.ptp(times) / (365 * 86400) if subject.calendar else 0
    caption = (
        f"Left: quantiles while observed. Right: means of each {'year' if years >= 5 else 'stretch'} "
        "of the whole run."
    )
    with page.figure(caption, len(stations), 2, 2.4, width_ratios=[1, 2.4]) as axes:
        for row, station in enumerate(stations):
            when, observed = _record(subject, station)
            series = {"raw": columns["raw"][row], "corrected": columns["value"][row]}
            during = (times >= when[0]) & (times <= when[-1])
            plots.draw_quantiles(
                axes[row, 0], observed, {key: values[during] for key, values in series.items()}
            )
            axes[row, 0].set(xlabel="observed", ylabel=subject.label)
            lines = {key: (times, values) for key, values in series.items()} | {"observed": (when, observed)}
            for key, (own_times, values) in lines.items():
                middles, means = _means(own_times, values, times, subject.calendar if years >= 5 else None)
                axes[row, 1].plot(
                    *plots.broken(middles, means, subject.calendar),
                    color=plots.colour_of(key),
                    label=key,
                    lw=1,
                )
            axes[row, 1].set_title(place_name(subject.places, station), loc="left")
        axes[0, 1].legend(ncols=3)


def _means(times: Floats, values: Floats, run_times: Floats, calendar: str | None) -> tuple[Floats, Floats]:
    """By year with a calendar, else in 40 stretches. One that is far from complete is left out."""
    if calendar:
        group = to_dates(times, calendar).astype("datetime64[Y]").astype(int)
    else:
        group = (39.999 * (times - run_times[0]) / np.ptp(run_times)).astype(int)
    known = np.isfinite(values)
    _, group, counts = np.unique(group[known], return_inverse=True, return_counts=True)
    whole = counts >= 0.85 * counts.max(initial=0)
    middles, means = (np.bincount(group, column[known])[whole] / counts[whole] for column in (times, values))
    return middles, means
