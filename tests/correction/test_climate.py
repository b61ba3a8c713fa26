"""Runs that have their own weather."""

import numpy as np
import pandas as pd
import pytest
from planted import red_noise

import dynamend as dm

TIME = pd.date_range("1981", "2000-12-31")
SEASON = -8 * np.cos(2 * np.pi * TIME.day_of_year / 365.25)


def table(values):
    return pd.DataFrame({"time": TIME, "h": values})


def rain(size, dry, seed):
    return size * (red_noise(len(TIME), 0.3, seed) - dry).clip(0) ** 1.6


WARMTH = (
    table(10 + SEASON + 3 * red_noise(len(TIME), 0.7, 0)),
    table(12 + 1.2 * SEASON + 5 * red_noise(len(TIME), 0.7, 1)),
)
RAIN = table(rain(2, -0.8, 0)), table(rain(9, 0.4, 1))


@pytest.fixture(scope="module", params=[WARMTH, RAIN], ids=["warmth", "rain"])
def case(request):
    return *request.param, dm.fit_corrector(*request.param, effort="quick")


def test_the_distribution_becomes_the_observed_one(case):
    run, seen, corrector = case
    assert corrector.evidence["h"].free_running
    levels = [0.01, 0.25, 0.5, 0.75, 0.9, 0.99]
    assert np.quantile(corrector.apply(run).h, levels) == pytest.approx(
        np.quantile(seen.h, levels), rel=0.05, abs=0.3
    )


def test_years_corrected_apart_equal_the_whole(case):
    run, _, corrector = case
    run = run.assign(h=run.h * np.linspace(1, 1.5, len(run)))
    pieces = [corrector.apply(run[TIME.year == year]).h for year in (1981, 1990, 2000)]
    np.testing.assert_allclose(
        pd.concat(pieces), corrector.apply(run).h[TIME.year.isin([1981, 1990, 2000])], atol=1e-9
    )


@pytest.mark.parametrize("months", [range(1, 13), [12, 1, 2], [7]], ids=["year", "winter", "july"])
def test_an_extract_keeps_its_warming(months):
    run, seen = (side[TIME.month.isin(months)] for side in WARMTH)
    corrector = dm.fit_corrector(run, seen, effort="quick")
    assert (corrector.apply(run.assign(h=run.h + 3)).h - corrector.apply(run).h).mean() == pytest.approx(3)


@pytest.mark.parametrize("future", [1.2 * RAIN[0].h, rain(2, -1.0, 0)], ids=["heavier", "more often"])
def test_rain_keeps_its_relative_change(future):
    corrector = dm.fit_corrector(*RAIN, method="quantile")
    after, before = (corrector.apply(table(values)).h.mean() for values in (future, RAIN[0].h))
    assert after / before - 1 == pytest.approx(future.mean() / RAIN[0].h.mean() - 1, rel=0.05)


def test_a_shower_in_a_season_that_was_dry_stays_plausible():
    summer = TIME.month.isin([6, 7, 8])
    run, seen = RAIN[0].h.where(~summer, 1e-3), RAIN[1].h.where(~summer | (TIME.day == 1), 0)
    found = dm.fit_corrector(table(run), table(seen), method="quantile").apply(
        table(run + 15 * (TIME.day_of_year == 200))
    )
    assert 10 < found.h[summer].max() < 1.5 * seen.max()


def test_an_update_moves_the_mean_as_a_refit_would():
    run, seen = WARMTH
    seen, early = seen.assign(h=seen.h + 2 * (TIME.year > 1990)), TIME.year <= 1990
    updated = dm.fit_corrector(run[early], seen[early], method="quantile").update(run[~early], seen[~early])
    assert updated.variables["h"].taken == (~early).sum()
    assert updated.corrector.apply(run).h.mean() == pytest.approx(seen.h.mean(), abs=0.01)
    assert not updated.corrector.update(run[~early], seen[~early]).variables["h"].taken


@pytest.mark.parametrize("gridded", [False, True])
def test_each_member_keeps_its_own_signal_and_gets_the_observed_spread(gridded, tmp_path):
    def ensemble(warming):
        runs = [table(10 + 5 * red_noise(len(TIME), 0.5, k) + more) for k, more in enumerate(warming)]
        rows = pd.concat([run.assign(member=k) for k, run in enumerate(runs)])
        return rows.set_index(["member", "time"]).to_xarray() if gridded else rows

    def members(result):
        return np.asarray(result.h).reshape(3, -1)

    corrector = dm.fit_corrector(ensemble([0, 0, 0]), table(2 * red_noise(len(TIME), 0.5, 9)), effort="quick")
    before = members(corrector.apply(ensemble([0, 0, 0])))
    with corrector.resumed(tmp_path / "state") as daily:
        after = members(daily.apply(ensemble([2, 3, 5])))
    assert (after - before).mean(axis=1) == pytest.approx([2, 3, 5], rel=0.01)
    assert before.std(axis=1) == pytest.approx(2, rel=0.07)
    at = corrector.apply(ensemble([0, 0, 0]), at=pd.DataFrame({"time": TIME[[5, 9]], "member": [2, 0]}))
    assert at.h.to_numpy() == pytest.approx(before[[2, 0], [5, 9]])


def test_a_wild_reading_does_not_move_an_updated_mapping():
    run, seen = WARMTH
    corrector = dm.fit_corrector(run[:3000], seen[:3000], method="quantile")
    new = seen[3000:3060].copy()
    clean = corrector.update(run, new)
    new.loc[3010, "h"] = 850
    spoilt = corrector.update(run, new)
    assert spoilt.variables["h"].wild == 1
    np.testing.assert_allclose(spoilt.corrector.apply(run).h, clean.corrector.apply(run).h, atol=0.01)
