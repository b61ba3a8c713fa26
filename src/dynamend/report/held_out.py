"""Figures of the values that a trial fit was scored on."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.correction.evidence import TestRows
from dynamend.correction.holdout import KEPT_ROWS
from dynamend.evaluation import metrics
from dynamend.report import maps, plots, reliability, verdict
from dynamend.report.page import Page
from dynamend.report.subject import Subject
from dynamend.report.verdict import Station

_SERIES_VALUES, _FEWEST_IN_SERIES, _MOST_DOTS = 250, 40, 5000
_LEAST_SHARE = 0.06  # of the observations: fewer are a sample, too thin for a line


def add(page: Page, subject: Subject) -> None:
    tests = [(test.test, test.rows) for test in verdict.forecasts(subject.evidence) if test.rows][:2]
    for title, test in tests:
        page.heading(f"Held out: {title}", 3)
        stations = verdict.stations_of(test, subject.evidence)
        fixed = sum(len(station.rows) for station in stations) > len(test.observed) / 2
        if not subject.evidence.free_running:
            _overview(page, subject, test, fixed)
            reliability.add(page, subject, test)
            if fixed and len(test.observed) > _LEAST_SHARE * subject.evidence.observations:
                _series(page, subject, test, [own for own in stations if len(own.rows) >= _FEWEST_IN_SERIES])
        if fixed or subject.evidence.free_running:
            _by_station(page, subject, test, stations)


def _errors(test: TestRows) -> dict[str, Floats]:
    return {"raw": test.raw - test.observed, "corrected": test.estimate - test.observed}


def _overview(page: Page, subject: Subject, test: TestRows, fixed: bool) -> None:
    places, errors, units = test.points.places, _errors(test), subject.run.field.units
    sides, rmse = {"raw": test.raw, "corrected": test.estimate}, plots.with_units("RMSE", units)
    if len(places.axes) < 2 or len(places) < 3 or np.isnan(places.positions).all():
        with page.figure(
            "Estimates against observations, and the error in time.", 1, 2, width_ratios=[1, 2]
        ) as axes:
            plots.draw_agreement(axes[0, 0], test.observed, sides, subject.logarithmic).set(
                xlabel="observed", ylabel=subject.label
            )
            plots.draw_error_in_time(axes[0, 1], test.points.times, errors, subject.calendar).set_ylabel(rmse)
        return
    if fixed:
        rows = plots.some_rows(len(places), _MOST_DOTS)
        sizes = {
            key: plots.rms_by(test.points.place, error, len(places))[rows] for key, error in errors.items()
        }
        if subject.logarithmic:
            means = (np.bincount(test.points.place, test.observed) / np.bincount(test.points.place))[rows]
            sizes = {key: maps.percent(size, means) for key, size in sizes.items()}
            rmse = "RMSE (% of the station's mean)"
        places, colours, label = places.take(rows), maps.scale(*sizes.values(), kind="sizes"), rmse
    else:
        rows = plots.some_rows(len(test.observed), _MOST_DOTS)
        sizes = {key: error[rows] for key, error in errors.items()}
        places = places.take(test.points.place[rows])
        colours = maps.scale(*sizes.values(), kind="differences")
        label = plots.with_units("estimate − observed", units)
    area = maps.plan(subject.run.field.sites, subject.places)
    wet = np.isfinite(subject.run.field.read(0, 1)[0])[area[0]]
    height = max(maps.row_height(area[1], 3), 2.8)
    with page.figure("Estimates against observations, and the error at each place.", 1, 3, height) as axes:
        plots.draw_agreement(axes[0, 0], test.observed, sides, subject.logarithmic).set(
            xlabel="observed", ylabel=subject.label
        )
        for panel, (key, size) in zip(axes[0, 1:], sizes.items(), strict=True):
            mapped = len(area[1].axes) > 1
            if mapped:
                maps.draw_outline(panel, area[1], wet)
            maps.draw_map(panel, places, size, colours, within=area[1] if mapped else None)
            panel.set_title(f"{key} error")
        maps.colour_bar(axes[0, 1:], colours, label)


def _series(page: Page, subject: Subject, test: TestRows, stations: list[Station]) -> None:
    if not stations:
        return
    chosen = {"the worst": stations[0]} | ({"typical": stations[len(stations) // 2]} if stations[1:] else {})
    caption = f"Up to {_SERIES_VALUES} held-out values around the largest, with the trial fit's 90% interval."
    with page.figure(caption, len(chosen), 1, 2.0) as axes:
        for panel, (why, station) in zip(axes[:, 0], chosen.items(), strict=True):
            rows = station.rows[np.argsort(test.points.times[station.rows], kind="stable")]
            largest = int(test.observed[rows].argmax())
            peak, stop = test.points.times[rows[largest]], max(largest + _SERIES_VALUES // 2, _SERIES_VALUES)
            rows = rows[:stop][-_SERIES_VALUES:]
            rows = rows[plots.unbroken(test.points.times[rows], peak)]
            columns = {"raw": test.raw, "value": test.estimate, "lower": test.lower, "upper": test.upper}
            times, own = test.points.times[rows], {key: values[rows] for key, values in columns.items()}
            plots.draw_series(panel, times, own, (times, test.observed[rows]), subject.calendar)
            panel.set_title(station.name + f" ({why})" * (len(stations) > 1), loc="left")
        plots.finish_series(axes[:, 0], subject.label, subject.calendar)


def _by_station(page: Page, subject: Subject, test: TestRows, stations: list[Station]) -> None:
    if not stations or len(subject.places) < 2:
        return
    tones = [verdict.tone_of(station.before, station.after) for station in stations]
    thinned = ", in a sample" * (len(test.observed) == KEPT_ROWS)
    losing = f", and {tones.count('loss'):,} would be better uncorrected" * ("loss" in tones)
    page.text(
        f"{tones.count('gain'):,} of {len(tones):,} stations gain{losing}{thinned}. The worst come first."
    )
    page.table([_station_row(subject, test, station) for station in stations], [t == "loss" for t in tones])


def _station_row(subject: Subject, test: TestRows, station: Station) -> dict[str, object]:
    label, observed = verdict.measure_of(subject.evidence)[1], test.observed[station.rows]
    row: dict[str, object] = {
        "station": station.name,
        "values": len(observed),
        f"raw {label}": station.before,
        f"corrected {label}": station.after,
        "change (%)": round(100 * (station.ratio - 1)) if station.before else None,
    }
    for side, values in (("raw", test.raw[station.rows]), ("corrected", test.estimate[station.rows])):
        if not subject.adds_up:
            row[f"{side} bias"] = metrics.bias(values, observed)
        else:
            total = observed.sum()
            row[f"{side} total (% of observed)"] = (
                round(100 * np.nansum(values) / total) if total > 0 else None
            )
    return row | {"inside interval (%)": round(100 * station.coverage)}
