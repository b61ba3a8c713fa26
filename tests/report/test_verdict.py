import numpy as np
import pandas as pd
import pytest

from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.correction import evidence
from dynamend.report import verdict
from dynamend.report.page import Page
from dynamend.report.profiles import Line, along_line, measured_lines

PLACE = np.arange(400) % 2
POINTS = Points(np.arange(400.0), PLACE, Sites((), np.empty((2, 0)), names=("north", "south")))
SIGNAL, NOISE, OTHER_NOISE = np.random.default_rng(0).normal(size=(3, 400))


def evidence_of(raw_error, error, half_width=9.0):
    observed = SIGNAL - error
    rows = evidence.TestRows(
        POINTS,
        observed,
        observed + raw_error,
        SIGNAL,
        SIGNAL - half_width,
        SIGNAL + half_width,
        pit=0 * SIGNAL,
    )
    scores = {"raw_rmse": np.mean(raw_error**2) ** 0.5, "rmse": np.mean(error**2) ** 0.5, "count": 400}
    test = evidence.HeldOut(
        "later times", False, scores | {"coverage": np.mean(abs(error) <= half_width)}, rows
    )
    return evidence.Evidence(400, {}, POINTS, np.zeros(0), False, [], [test], "", [])


def cards_of(found):
    verdict.add_cards(page := Page(), found, None)
    return [card for block in page.blocks for card in block["cards"]]


@pytest.mark.parametrize(
    ("factor", "words", "tone"),
    [
        (0.5, "improves h: its RMSE is 50% lower at later times.", "gain"),
        (1.2, "makes h worse: its RMSE is 20% higher at later times.", "loss"),
        (1.0, "makes no clear difference to h: its RMSE is unchanged at later times.", "doubt"),
    ],
)
def test_the_sentence_says_which_way_it_went(factor, words, tone):
    assert verdict.sentence("h", evidence_of(NOISE, factor * NOISE)) == (f"The correction {words}", tone)


def test_a_small_gain_of_unrelated_errors_may_be_chance():
    text, tone = verdict.sentence(
        "h", evidence_of(NOISE / NOISE.std(), 0.97 * OTHER_NOISE / OTHER_NOISE.std())
    )
    assert (tone, "lower at later times (which may be chance)" in text) == ("doubt", True)


def test_the_worst_station_is_named_though_the_whole_gains():
    raw = np.where(PLACE, 0.1, 5) * NOISE
    whole, station, _ = cards_of(evidence_of(raw, np.where(PLACE, 1.5, 0.5) * raw))
    assert (whole.tone, station.tone, station.value) == ("gain", "loss", "50% higher")
    assert "worst station: south" in station.label


def test_the_worst_coverage_may_be_in_the_largest_estimates():
    coverage = cards_of(evidence_of(NOISE, np.where(SIGNAL > 0.8, 2.0, 0), half_width=1))[-1]
    assert (coverage.value, coverage.tone) == ("0%", "loss")
    assert "top tenth" in coverage.label


def test_an_archive_names_its_worst_lead():
    table = pd.DataFrame({"lead": ["1 h", "2 h"], "count": 5, "raw": [7.0, 1], "corrected": [1.5, 2]})
    assert verdict.sentence_by_lead("h", table)[0].endswith(
        "improves h in part: its RMSE is 65% lower over all leads, and 100% higher at the worst, 2 h."
    )


def test_lines_are_found_among_measured_places_but_not_in_a_scatter():
    rng = np.random.default_rng(0)
    rakes = np.c_[np.repeat([1.0, 4, 8], 10) + rng.normal(0, 0.02, 30), rng.uniform(0, 3, 30)]
    lines = measured_lines(rakes, np.array([9.0, 3]))
    assert [(line.axis, round(line.through[0])) for line in lines] == [(1, 1), (1, 4), (1, 8)]
    assert not measured_lines(rng.uniform(0, 3, (60, 2)), np.array([3.0, 3]))


def test_a_profile_reaches_the_wall_through_flat_cells_and_skips_a_solid():
    x, y = (each.ravel() for each in np.meshgrid(np.linspace(0, 4, 41), np.linspace(0, 1, 80) ** 3))
    fluid = (x < 2) | (y > 0.5)
    mesh = Sites(("x", "y"), np.c_[x, y][fluid])
    for across, wall in ((1.05, 0), (3.05, 0.5)):
        along, (values,) = along_line(mesh, Line(1, np.array([across, 0])), y[None, fluid])
        drawn = np.isfinite(values)
        assert values[drawn] == pytest.approx(along[drawn], abs=0.02)
        assert along[drawn].min() == pytest.approx(wall, abs=0.02)
