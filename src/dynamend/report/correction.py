"""The page of `dynamend correct`: how much better the corrected run is, where, and why."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import PurePath

import numpy as np

from dynamend.core.matching import match
from dynamend.core.transforms import KINDS
from dynamend.correction.compatibility import with_options
from dynamend.correction.corrector import Corrector
from dynamend.correction.evidence import Evidence, HeldOut
from dynamend.correction.importance import importance
from dynamend.io.calendars import time_text
from dynamend.io.names import label_of, listed
from dynamend.io.read.layouts import Input, opened
from dynamend.io.read.problem import Sources
from dynamend.io.reading import DEFAULT, Reading
from dynamend.progress import log
from dynamend.report import budgets, correction_fields, correction_series, held_out, leads, totals, verdict
from dynamend.report.page import ESTIMATE, MAX_TABLE_ROWS, Page, writing
from dynamend.report.subject import Subject, place_name

MOST_PLOTTED = 6
_MOST_BARS = 12


def write_report(
    corrector: Corrector,
    simulation: Input,
    observations: Input | None,
    path: str | PathLike[str],
    forcing: Sources = (),
    reading: Reading = DEFAULT,
) -> None:
    """Give it what the corrector was fitted on. Without `observations`, the simulation holds them."""
    if corrector.banding:
        return leads.write_report(corrector.skill_by_lead, path, corrector.reasons)
    with _without_repeats():
        reading = with_options(reading, corrector.options)
        simulated = opened(simulation, reading)
        observed = simulated if observations is None else opened(observations, reading)
        estimates = corrector.estimates(simulated, forcing=forcing, observations=observed, reading=reading)[
            0
        ][1]
        runs = estimates.applications
        files = {"Simulation": label_of(simulated.data, ""), "Observations": label_of(observed.data, "")}
        subtitle = "".join(f"{role}: {PurePath(file).name}. " for role, file in files.items() if file)
        subtitle += f"Method: {corrector.method}, seed {corrector.seed}."
        with writing(path, f"Correction of {', '.join(runs)}", subtitle) as page:
            for name in runs:
                page.verdict(*verdict.sentence(name, corrector.evidence[name]))
            for number, (name, run) in enumerate(runs.items()):
                evidence = corrector.evidence[name]
                if len(runs) > 1:
                    page.heading(name)
                _skill(page, evidence, run.field.units)
                if number < MOST_PLOTTED and run.observations is not None:
                    _figures(page, Subject(estimates, name, match(run.field, run.observations), evidence))
                _method(page, evidence, corrector.summary()["predictors"])
                _left_out(page, evidence, run.field.calendar)
            budgets.add(page, estimates)


@contextmanager
def _without_repeats() -> Iterator[None]:
    """Fitting and applying have already said all there is to say about these files."""

    def mute(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(mute)
    try:
        yield
    finally:
        log.removeFilter(mute)


def _figures(page: Page, subject: Subject) -> None:
    correction_fields.add(page, subject)
    correction_series.add(page, subject)
    totals.add(page, subject)
    held_out.add(page, subject)
    _predictors(page, subject)


def _predictors(page: Page, subject: Subject) -> None:
    if not (found := importance(subject.run, subject.matches)):
        return
    page.heading("Which predictors mattered", 3)
    names = {key: f"{key} itself" if key == subject.name else key for key in found.shares}
    used = {names[key]: 100 * share for key, share in found.shares.items() if share >= 0.005}
    if bars := dict(list(used.items())[:_MOST_BARS]):
        ends = (
            time_text(end, subject.calendar) for end in (found.points.times.min(), found.points.times.max())
        )
        caption = (
            "How far the correction moves when one predictor is held at its usual value, at observed places"
            + f" from {' to '.join(ends)}" * (not subject.steady)
            + ". This is what the model uses, not what causes the error. Predictors that resemble each other "
            "share their effect or offset each other, and position and the calendar are not counted."
        )
        with page.figure(caption, height=0.8 + 0.25 * len(bars)) as axes:
            axes[0, 0].bar_label(
                axes[0, 0].barh(list(bars), list(bars.values()), color=ESTIMATE), fmt=" %.0f%%"
            )
            axes[0, 0].set(xlabel="% of the RMS correction", ylim=(len(bars) - 0.5, -0.5))
    if idle := [name for name in names.values() if name not in used]:
        page.text(f"Next to no effect: {listed(idle)}.")


def _skill(page: Page, evidence: Evidence, units: str | None) -> None:
    verdict.add_cards(page, evidence, units)
    for caution in evidence.cautions:
        page.caution(caution)
    if evidence.tests:
        page.text("These scores are a trial fit's, on values that chose neither its method nor its settings.")
        key = verdict.measure_of(evidence)[0]
        losses = [verdict.tone_of(t.scores[f"raw_{key}"], t.scores[key]) == "loss" for t in evidence.tests]
        page.table([_skill_row(test, evidence.free_running) for test in evidence.tests], losses)


def _skill_row(test: HeldOut, free_running: bool) -> dict[str, object]:
    measures = {"rmse": "RMSE", "bias": "bias"}
    if free_running and "wasserstein" in test.scores:
        measures = {"wasserstein": "quantile error", "p99_error": "99th percentile error"}
        measures |= (
            {"zero_share_error": "error in share of zeros"} if test.scores["raw_zero_share_error"] else {}
        )
    row: dict[str, object] = {
        "held out": test.test + ", with other sensors' readings" * test.analysis,
        "values": int(test.scores["count"]),
    }
    for key, label in measures.items():
        row |= {f"raw {label}": test.scores[f"raw_{key}"], f"corrected {label}": test.scores[key]}
    if "station_ratio" in test.scores:
        row["mean change at a station (%)"] = round(100 * (test.scores["station_ratio"] - 1))
    return row | {"inside interval (%)": round(100 * test.scores["coverage"])}


def _method(page: Page, evidence: Evidence, predictors: list[str]) -> None:
    page.heading("The method, and why", 3)
    page.text(
        f"The error is {KINDS[evidence.error]}. {evidence.reason}"
        + (f" Other inputs: {', '.join(predictors)}." if predictors else "")
    )
    rows: list[dict[str, object]] = []
    between = any(np.isfinite(candidate.rmse_between) for candidate in evidence.candidates)
    at_stations = any(np.isfinite(candidate.rmse_at_stations) for candidate in evidence.candidates)
    for candidate in evidence.candidates:
        row: dict[str, object] = {"method": candidate.method}
        if at_stations:
            row |= {
                "RMSE at stations": candidate.rmse_at_stations,
                "weight there (%)": round(100 * candidate.weight_at_stations),
            }
        if between:
            row |= {
                "RMSE between": candidate.rmse_between,
                "weight between (%)": round(100 * candidate.weight_between),
            }
        rows.append(row | {"what it is": candidate.note})
    page.table(rows)
    if evidence.free_running:
        page.text("RMSE compares single days, so it is no measure of a simulation that has its own weather.")


def _left_out(page: Page, evidence: Evidence, calendar: str | None) -> None:
    page.heading("Observations left out", 3)
    dropped = [f"{count:,} {reason}" for reason, count in evidence.dropped.items()]
    page.text(
        f"{evidence.observations:,} observations were matched to the simulation. "
        + (f"Dropped: {'; '.join(dropped)}." if dropped else "None was dropped.")
    )
    if outliers := len(points := evidence.outliers):
        cut = f" The first {MAX_TABLE_ROWS} follow." if outliers > MAX_TABLE_ROWS else ""
        page.text(
            f"{outliers:,} of the matched ones are supported by nothing else. "
            f"They are left out of the fit, but not of the scores.{cut}"
        )
        rows = np.argsort(points.times, kind="stable")[:MAX_TABLE_ROWS]
        page.table(
            [
                {
                    "time": time_text(points.times[row], calendar),
                    "place": place_name(points.places, points.place[row]),
                    "value": evidence.outlier_values[row],
                }
                for row in rows
            ]
        )
