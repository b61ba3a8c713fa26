"""Figures of the values that a trial fit was scored on."""

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.correction.evidence import TestRows
from dynamend.correction.holdout import KEPT_ROWS
from dynamend.evaluation import metrics
from dynamend.report import maps, plots
from dynamend.report.page import Page
from dynamend.report.subject import FEWEST_AT_A_STATION, Subject, place_name

_SERIES_VALUES, _FEWEST_IN_SERIES, _MOST_DOTS = 250, 40, 5000
_LEAST_SHARE = 0.06  # of the observations: fewer are a sample, too thin for a line


def add(page: Page, subject: Subject) -> None:
    tests = [(test.test, test.rows) for test in subject.evidence.tests if test.rows and not test.analysis][:2]
    for title, test in tests:
        page.heading(f"Held out: {title}", 3)
        counts = np.bincount(test.points.place)
        stations = np.flatnonzero(counts >= FEWEST_AT_A_STATION)
        fixed = bool(counts[stations].sum() > len(test.observed) / 2)
        if subject.evidence.free_running:
            _by_station(page, subject, test, stations)
            continue
        _overview(page, subject, test, fixed)
        if fixed:
            if len(test.observed) > _LEAST_SHARE * subject.evidence.observations:
                _series(page, subject, test, np.flatnonzero(counts >= _FEWEST_IN_SERIES))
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
            plots.draw_agreement(axes[0, 0], test.observed, sides).set(
                xlabel="observed", ylabel=subject.label
            )
            plots.draw_error_in_time(axes[0, 1], test.points.times, errors, subject.calendar).set_ylabel(rmse)
        return
    if fixed:
        rows = plots.some_rows(len(places), _MOST_DOTS)
        sizes = {
            key: plots.rms_by(test.points.place, error, len(places))[rows] for key, error in errors.items()
        }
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
        plots.draw_agreement(axes[0, 0], test.observed, sides).set(xlabel="observed", ylabel=subject.label)
        for panel, (key, size) in zip(axes[0, 1:], sizes.items(), strict=True):
            if area[1].shape:
                maps.draw_outline(panel, area[1], wet)
            maps.draw_map(panel, places, size, colours, within=area[1] if area[1].shape else None)
            panel.set_title(f"{key} error")
        maps.colour_bar(axes[0, 1:], colours, label)


def _series(page: Page, subject: Subject, test: TestRows, stations: Ints) -> None:
    if not len(stations):
        return
    count = len(test.points.places)
    raw, corrected = (plots.rms_by(test.points.place, e, count)[stations] for e in _errors(test).values())
    order = stations[np.argsort(corrected / np.maximum(raw, 1e-300), kind="stable")]
    chosen = {order[len(order) // 2]: "a typical gain", order[-1]: "the least gain"}
    caption = f"The last held-out values, up to {_SERIES_VALUES}, with the trial fit's 90% interval."
    with page.figure(caption, len(chosen), 1, 2.0) as axes:
        for panel, (station, why) in zip(axes[:, 0], chosen.items(), strict=True):
            rows = np.flatnonzero(test.points.place == station)
            rows = rows[np.argsort(test.points.times[rows], kind="stable")][-_SERIES_VALUES:]
            rows = rows[plots.unbroken(test.points.times[rows], np.inf)]
            columns = {"raw": test.raw, "value": test.estimate, "lower": test.lower, "upper": test.upper}
            times, own = test.points.times[rows], {key: values[rows] for key, values in columns.items()}
            plots.draw_series(panel, times, own, (times, test.observed[rows]), subject.calendar)
            panel.set_title(
                place_name(test.points.places, station) + f" ({why})" * (len(order) > 1), loc="left"
            )
        plots.finish_series(axes[:, 0], subject.label, subject.calendar)


def _by_station(page: Page, subject: Subject, test: TestRows, stations: Ints) -> None:
    if not len(stations) or len(subject.places) < 2:
        return
    free = subject.evidence.free_running
    measure, label = (metrics.wasserstein, "quantile error") if free else (metrics.rmse, "RMSE")
    table = []
    for station in stations:
        rows = test.points.place == station
        observed, raw, estimate = test.observed[rows], test.raw[rows], test.estimate[rows]
        table.append(
            {
                "station": place_name(test.points.places, station),
                "values": len(observed),
                f"raw {label}": measure(raw, observed),
                f"corrected {label}": measure(estimate, observed),
                "raw bias": metrics.bias(raw, observed),
                "corrected bias": metrics.bias(estimate, observed),
                "inside interval (%)": round(
                    100 * metrics.coverage((test.lower[rows], test.upper[rows]), observed)
                ),
            }
        )
    before, after = (np.array([row[f"{side} {label}"] for row in table]) for side in ("raw", "corrected"))
    thinned = ", in a sample" * (len(test.observed) == KEPT_ROWS)
    page.text(f"{(after < before).sum():,} of {len(table):,} stations gain{thinned}. The worst come first.")
    page.table([table[row] for row in np.argsort(-after, kind="stable")])
