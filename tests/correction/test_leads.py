"""Forecast archives and backtests."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import measured, red_noise, rmse, stations, weather

import dynamend as dm

ISSUES, LEADS = 60, 8


@pytest.fixture(scope="module")
def case():
    """Daily forecasts of two days, whose bias grows by 0.1 an hour, and a drift that only readings show."""
    field = weather(frames=4 * ISSUES + LEADS, size=(5, 4))
    drift = xr.DataArray(0.1 * red_noise(len(field), 0.9, seed=5), {"time": field.time})
    leads = pd.to_timedelta(6 * np.arange(1, LEADS + 1), "h")
    frames = xr.DataArray(
        4 * np.arange(ISSUES)[:, None] + np.arange(1, LEADS + 1),
        {"forecast_reference_time": field.time.values[: 4 * ISSUES : 4], "forecast_period": leads},
    )
    archive = field.isel(time=frames).drop_vars("time")
    archive = (archive + archive.forecast_period / pd.Timedelta("10h")).to_dataset(name="h")
    readings = measured(field + drift, stations(7), noise=0.02)
    truth = (field + drift).isel(time=frames).drop_vars("time")
    return archive, readings, truth, dm.fit_corrector(archive, readings, method="regression")


def test_each_lead_loses_its_own_bias(case, tmp_path):
    archive, readings, _, corrector = case
    corrector.save(tmp_path / "model")
    dm.load(tmp_path / "model").write(tmp_path / "out.nc", archive)
    assert xr.load_dataset(tmp_path / "out.nc", decode_timedelta=True).h.dims == archive.h.dims
    table = dm.score_by_lead(tmp_path / "out.nc", readings, archive).table
    assert table.lead.tolist() == [6, 12, 18, 24, 30, 36, 42, 48]
    assert table.raw.tolist() == pytest.approx(0.1 * table.lead, abs=0.05)
    assert table.corrected.max() < 0.13
    assert corrector.skill_by_lead.table.corrected.max() < 0.2


def test_a_forecast_knows_only_what_was_observed_at_its_issue(case):
    archive, readings, _, corrector = case
    issue = archive.forecast_reference_time.values[40]
    spoilt = readings.assign(h=readings.h + 0.2 * (readings.time > issue))
    true, other = (corrector.apply(archive, observations=given).h for given in (readings, spoilt))
    assert rmse(true[:41], other[:41]) < 1e-12
    assert rmse(true[41], other[41]) > 0.02


def test_forecasts_one_at_a_time_equal_the_archive(case, tmp_path):
    archive, readings, _, corrector = case
    some = archive.isel(forecast_reference_time=slice(30, 35))
    for number in range(5):
        with corrector.resumed(tmp_path / "state") as daily:
            found = daily.apply(some.isel(forecast_reference_time=number), observations=readings)
    xr.testing.assert_allclose(found.h, corrector.apply(some, observations=readings).h[-1], atol=1e-6)


@pytest.mark.parametrize(
    "columns", [["issue_time", "lead [h]"], ["issue_time", "time"], ["valid_time", "lead_hours"]]
)
def test_any_two_of_issue_lead_and_valid_time_make_a_table_an_archive(case, columns):
    archive, readings, *_ = case
    table = archive.interp(stations(7)).to_dataframe().reset_index().sample(frac=1, random_state=0)
    issue, lead = table.pop("forecast_reference_time"), table.pop("forecast_period")
    for name in columns:
        table[name] = {"i": issue, "l": lead / pd.Timedelta("1h")}.get(name[0], issue + lead)
    scores = dm.score_by_lead(table, readings).table
    assert scores.corrected.tolist() == pytest.approx(0.6 * np.arange(1, 9), abs=0.05)


def test_a_table_keeps_its_rows_and_can_be_replayed_and_updated(case):
    archive, readings, truth, _ = case
    table = archive.assign(true=truth).interp(stations(7)).to_dataframe().reset_index()
    table = table[table.forecast_period.isin(pd.to_timedelta(["24h", "48h"]))].sample(frac=1, random_state=0)
    true = table.pop("true")
    corrector = dm.fit_corrector(
        table, readings[readings.time.dt.hour == 0].query("time < '2020-02-15'"), method="bias"
    )
    result = corrector.update(table, readings[readings.time.dt.hour == 0])
    assert [intake.taken for intake in result.variables.values()] == [7 * 16, 7 * 17]
    assert rmse(result.corrector.apply(table).h.values, true.values) < 0.13
    scores = dm.backtest(table, readings[readings.time.dt.hour == 0], method="bias").table
    assert scores.lead.tolist() == [24, 48]
    assert (scores.corrected < 0.1 * scores.raw).all()


def test_a_backtest_meets_the_theory_of_a_red_error():
    """An error of unit variance that keeps k a step: persistence leaves 2(1 - k^n), the best forecast 1 - k^2n."""
    times, kept = pd.date_range("2020-01-01", periods=6000, freq="h"), 0.8
    simulation = pd.DataFrame({"time": times, "h": 3 * red_noise(6000, 0.95, seed=1)})
    readings = simulation.assign(h=simulation.h + red_noise(6000, kept, seed=2))
    table = dm.backtest(simulation, readings, start="2020-04-01", every="3h", lead="6h", method="bias").table
    assert table.lead.tolist() == [1, 2, 3, 4, 5, 6]
    assert table.raw.tolist() == pytest.approx([1] * 6, rel=0.07)
    assert table.persistence.tolist() == pytest.approx(np.sqrt(2 * (1 - kept**table.lead)), rel=0.07)
    assert table.corrected.tolist() == pytest.approx(np.sqrt(1 - kept ** (2 * table.lead)), rel=0.07)
