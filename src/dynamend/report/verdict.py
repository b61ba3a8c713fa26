"""The top of a correction's page: whether it helps, and where it is weakest."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dynamend.arrays import Ints
from dynamend.correction.evidence import BOTH, Evidence, HeldOut, TestRows
from dynamend.evaluation import metrics
from dynamend.evaluation.groups import rows_by_number, share_below
from dynamend.report.page import Card, Page, Tone, shown
from dynamend.report.subject import FEWEST_AT_A_STATION, place_name

POOR_COVERAGE = 0.8  # twice the misses that were promised
_UNCHANGED = 0.005  # which rounds to 0%
_BLOCKS, _RESAMPLES, _CHANCE = 10, 1000, 0.05


class Station(NamedTuple):
    """One station's held-out `rows`, and its error before and after the correction."""

    name: str
    rows: Ints
    before: float
    after: float
    coverage: float

    @property
    def ratio(self) -> float:
        return self.after / self.before if self.before else np.inf if self.after else 1.0


def forecasts(evidence: Evidence) -> list[HeldOut]:
    """The tests without readings of the same time."""
    return [test for test in evidence.tests if not test.analysis]


def measure_of(evidence: Evidence) -> tuple[str, str]:
    """The key of the score that judges a correction, and its name on the page."""
    return ("wasserstein", "quantile error") if evidence.free_running else ("rmse", "RMSE")


def stations_of(test: TestRows, evidence: Evidence) -> list[Station]:
    """Those with enough values, from the least gain to the greatest."""
    measure, found = getattr(metrics, measure_of(evidence)[0]), []
    for place, rows in rows_by_number(test.points.place).items():
        if len(rows) >= FEWEST_AT_A_STATION:
            before, after = (measure(side[rows], test.observed[rows]) for side in (test.raw, test.estimate))
            name = place_name(test.points.places, place)
            found.append(Station(name, rows, before, after, coverage_of(test, rows)))
    return sorted(found, key=lambda station: -station.ratio)


def coverage_of(test: TestRows, rows: Ints) -> float:
    return metrics.coverage((test.lower[rows], test.upper[rows]), test.observed[rows])


def sentence(name: str, evidence: Evidence) -> tuple[str, Tone]:
    if not (tests := forecasts(evidence)):
        return (
            f"Whether the correction improves {name} is unknown: too few observations to hold any out.",
            "doubt",
        )
    tones = [_tone(test, evidence) for test in tests]
    doubts = any(tone == "doubt" and test.test != BOTH for test, tone in zip(tests, tones, strict=True))
    *first, last = (_clause(test, evidence, tone) for test, tone in zip(tests, tones, strict=True))
    clauses = f"{', '.join(first)} and {last}" if first else last
    opening, tone = _opening(name, "gain" in tones, "loss" in tones, doubts)
    return f"{opening}: its {measure_of(evidence)[1]} is {clauses}.", tone


def sentence_by_lead(name: str, table: pd.DataFrame) -> tuple[str, Tone]:
    """Of an archive, from one variable's rows of `LeadScores.table`, with a "lead" that is already text."""
    before, after = (
        np.sqrt(np.average(table[side] ** 2, weights=table["count"])) for side in ("raw", "corrected")
    )
    worst, tone = table.loc[(table["corrected"] / table["raw"]).fillna(1).idxmax()], tone_of(before, after)
    opening, tone = _opening(name, tone == "gain", tone == "loss", worst["corrected"] > worst["raw"])
    at_worst = f", and {change(worst['raw'], worst['corrected'])} at the worst, {worst['lead']}"
    return (
        f"{opening}: its RMSE is {change(before, after)} over all leads{at_worst * (len(table) > 1)}.",
        tone,
    )


def _opening(name: str, helps: bool, harms: bool, in_part: bool) -> tuple[str, Tone]:
    if harms:
        return f"The correction makes {name} worse" + " in part" * helps, "loss"
    if helps:
        return f"The correction improves {name}" + " in part" * bool(in_part), "gain"
    return f"The correction makes no clear difference to {name}", "doubt"


def _clause(test: HeldOut, evidence: Evidence, tone: Tone) -> str:
    before, after = _errors(test, evidence)
    where = "at both together" if test.test == BOTH and len(forecasts(evidence)) > 2 else f"at {test.test}"
    unsure = tone == "doubt" and after < (1 - _UNCHANGED) * before
    return f"{change(before, after)} {where}" + (" (which may be chance)" if unsure else "")


def _errors(test: HeldOut, evidence: Evidence) -> tuple[float, float]:
    measure = measure_of(evidence)[0]
    return test.scores[f"raw_{measure}"], test.scores[measure]


def _tone(test: HeldOut, evidence: Evidence) -> Tone:
    """Any loss counts. A gain must also be beyond chance."""
    tone = tone_of(*_errors(test, evidence))
    lucky = tone == "gain" and test.rows and not evidence.free_running and may_be_chance(test.rows)
    return "doubt" if lucky else tone


def tone_of(before: float, after: float) -> Tone:
    return (
        "loss"
        if after > (1 + _UNCHANGED) * before
        else "gain"
        if after < (1 - _UNCHANGED) * before
        else "doubt"
    )


def may_be_chance(test: TestRows) -> bool:
    """Whether the gain in squared error vanishes in over 5% of bootstrap resamples of stretches of time."""
    gains = (test.raw - test.observed) ** 2 - (test.estimate - test.observed) ** 2
    in_order = gains[np.argsort(test.points.times, kind="stable")]
    blocks = np.array([np.nansum(part) for part in np.array_split(in_order, min(_BLOCKS, len(gains)))])
    totals = np.random.default_rng(0).choice(blocks, (_RESAMPLES, len(blocks))).sum(axis=1)
    # A stretch where both were right, as in dry weather, is no evidence against the gain.
    return len(blocks) < 2 or bool(np.mean(totals < 0) > _CHANCE)


def change(before: float, after: float) -> str:
    if tone_of(before, after) == "doubt":
        return "unchanged"
    if before > 1000 * after:
        return "over 1,000× lower"
    if before > 5 * after:
        return f"{before / after:,.0f}× lower"
    return f"{abs(after / before - 1):.0%} {'lower' if after < before else 'higher'}" if before else "higher"


def add_cards(page: Page, evidence: Evidence, units: str | None) -> None:
    def card(before: float, after: float, what: str, tone: Tone) -> Card:
        return Card(change(before, after), f"{what}\n{shown(before)} → {shown(after)} {units or ''}", tone)

    if not (tests := forecasts(evidence)):
        return
    label = measure_of(evidence)[1]
    cards = [card(*_errors(t, evidence), f"{label} at {t.test}", _tone(t, evidence)) for t in tests]
    stations = [(own, test.test) for test in tests if test.rows for own in stations_of(test.rows, evidence)]
    stations = stations if len({own.name for own, _ in stations}) > 1 else []
    if stations:
        page.cards(cards)
        worst, where = max(stations, key=lambda pair: pair[0].ratio)
        what = f"{label} at the worst station: {worst.name.removeprefix('station ')}, at {where}"
        cards = [card(worst.before, worst.after, what, tone_of(worst.before, worst.after))]
    page.cards([*cards, _worst_coverage(tests, stations)])


def _worst_coverage(tests: list[HeldOut], stations: list[tuple[Station, str]]) -> Card:
    """Among the tests, their stations and the top tenths of their estimates."""
    found = [(test.scores["coverage"], int(test.scores["count"]), f"at {test.test}") for test in tests]
    found += [(own.coverage, len(own.rows), f"{own.name}, at {where}") for own, where in stations]
    for where, rows in ((test.test, test.rows) for test in tests if test.rows):
        top = np.flatnonzero(share_below(rows.estimate, rows.points.place) >= 0.9)
        if len(top) >= FEWEST_AT_A_STATION:
            found.append((coverage_of(rows, top), len(top), f"the top tenth of the estimates, at {where}"))
    return coverage_card(*min(found, key=lambda each: each[0]))


def coverage_card(share: float, count: int, where: str) -> Card:
    what = f"The worst coverage of the 90% interval: {where}\n{count:,} values"
    return Card(f"{share:.0%}", what, "loss" if share < POOR_COVERAGE else "")
