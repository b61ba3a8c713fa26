import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import covered, measured, red_noise, rmse, stations, weather

import dynamend as dm
from dynamend.core import frames

SIMULATION = weather().to_dataset()
TRUTH = 1.3 * SIMULATION.h + 0.2 * SIMULATION.lon
EARLY, LATE = {"time": slice(300)}, {"time": slice(300, None)}


@pytest.fixture(scope="module")
def corrector():
    return dm.fit_corrector(SIMULATION, measured(TRUTH.isel(EARLY), noise=0.05))


def test_a_planted_error_is_removed_everywhere_and_later(corrector):
    assert rmse(corrector.apply(SIMULATION).h.isel(LATE), TRUTH.isel(LATE)) < 0.06 * rmse(SIMULATION.h, TRUTH)


@pytest.mark.parametrize("seed", [0, 5], ids=["same stations", "other places"])
def test_intervals_cover_hidden_values(corrector, seed):
    hidden = measured(TRUTH.isel(LATE), stations(seed=seed), noise=0.05, seed=2)
    assert 0.85 <= covered(corrector.apply(SIMULATION, at=hidden.drop(columns="h")), hidden.h) <= 0.95


def test_skill_is_reported_for_later_times_and_unseen_places(corrector):
    skill = corrector.skill
    assert {"later times", "unseen places"} <= set(skill.test)
    assert skill.rmse.between(0.04, 0.08).all()
    assert (skill.raw_rmse > 0.2).all()


def test_the_reported_skill_comes_from_data_that_chose_nothing():
    observed = measured(TRUTH, noise=0.05)
    last = observed.time >= observed.time.unique()[320]
    spoiled = observed.assign(h=observed.h + last * np.sin(np.arange(len(observed))) / 4)
    first, second = (
        dm.fit_corrector(SIMULATION, table).evidence["h"].tests[0] for table in (observed, spoiled)
    )
    np.testing.assert_allclose(first.rows.estimate, second.rows.estimate, atol=1e-9)
    assert second.scores["rmse"] > 2 * first.scores["rmse"]


@pytest.mark.parametrize("method", ["modal", "regression", "kernel", "network"])
def test_each_method_learns_a_linear_error(method):
    fitted, later = (
        dm.fit_corrector(SIMULATION, measured(TRUTH.isel(EARLY)), method=method),
        measured(TRUTH.isel(LATE)),
    )
    assert rmse(fitted.apply(SIMULATION, at=later.drop(columns="h")).h, later.h) < 0.2 * rmse(
        SIMULATION.h, TRUTH
    )


def test_a_delayed_response_to_a_forcing_series_is_learned():
    wind = red_noise(400, 0.5, 3)
    forcing = pd.DataFrame({"time": SIMULATION.time, "wind": wind})
    truth = (
        SIMULATION.h
        + SIMULATION.time.copy(data=forcing.wind.ewm(alpha=0.15, adjust=False).mean()) * SIMULATION.lon
    )
    corrected = dm.fit_corrector(SIMULATION, measured(truth.isel(EARLY)), forcing=forcing).apply(
        SIMULATION, forcing=forcing
    )
    assert rmse(corrected.h.isel(LATE), truth.isel(LATE)) < 0.1 * rmse(SIMULATION.h, truth)


def test_a_bent_error_in_a_table_needs_the_non_linear_method():
    table = measured(SIMULATION.h).assign(cloud=lambda t: np.random.default_rng(0).uniform(-1, 1, len(t)))
    table["seen"] = table.h + np.abs(table.cloud) * np.sign(table.h)
    options = {"variables": ["h=seen"], "predictors": ["cloud"]}
    straight, bent = (
        dm.fit_corrector(table, method=m, **options).skill.rmse[0] for m in ("regression", "kernel")
    )
    assert bent < 0.6 * straight


def test_height_carries_the_correction_to_unseen_places():
    height = SIMULATION.h.isel(time=0, drop=True).copy(
        data=np.random.default_rng(0).uniform(0, 900, (12, 10))
    )
    simulation, truth = SIMULATION.assign(height=height), SIMULATION.h - 0.0065 * height
    corrected = dm.fit_corrector(simulation, measured(truth, noise=0.05)).apply(simulation)
    assert rmse(corrected.h, truth) < 0.05 * rmse(SIMULATION.h, truth)


def test_a_given_period_is_carried_into_the_future():
    seconds = (SIMULATION.time - SIMULATION.time[0]) / np.timedelta64(1, "s")
    truth = SIMULATION.h + np.sin(2 * np.pi * seconds / 3e6)
    fitted = dm.fit_corrector(SIMULATION, measured(truth.isel(EARLY), noise=0.05), periods=[3e6])
    assert rmse(fitted.apply(SIMULATION).h.isel(LATE), truth.isel(LATE)) < 0.05


def test_the_network_follows_an_error_that_travels():
    x, shift = np.arange(48) / 48, np.cumsum(0.02 + 0.01 * red_noise(500, 0.9, 0))[:, None]
    wave = np.sin(2 * np.pi * (x - shift)) * (1 + 0.3 * red_noise((500, 1), 0.9, 1))
    simulation = xr.DataArray(wave, {"time": np.arange(500.0), "x": x}, name="h")
    truth = simulation.copy(data=np.tanh(4 * np.roll(wave, 2, axis=1)))
    fitted = dm.fit_corrector(
        simulation.to_dataset(), truth.isel(time=slice(400), x=slice(1, None, 6)).to_dataset()
    )
    assert rmse(fitted.apply(simulation.to_dataset()).h[400:], truth[400:]) < 0.15 * rmse(simulation, truth)
    assert "network" in fitted.evidence["h"].reason


def test_the_result_ignores_units_dimension_order_and_block_size(corrector, monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_VALUES", 40_000)
    turned = (100 * SIMULATION + 273).transpose("lat", "time", "lon").isel(lat=slice(None, None, -1))
    observed = measured(TRUTH.isel(EARLY), noise=0.05).assign(h=lambda table: 100 * table.h + 273)
    other = dm.fit_corrector(turned, observed).apply(turned)
    assert rmse((other.h - 273) / 100, corrector.apply(SIMULATION).h) < 1e-3


def test_a_seed_repeats_exactly(corrector):
    again = dm.fit_corrector(SIMULATION, measured(TRUTH.isel(EARLY), noise=0.05))
    xr.testing.assert_equal(again.apply(SIMULATION), corrector.apply(SIMULATION))


def test_an_estimate_never_reads_later_frames(corrector):
    so_far = corrector.apply(SIMULATION.isel(time=slice(330)))
    xr.testing.assert_allclose(so_far, corrector.apply(SIMULATION).isel(time=slice(330)), atol=1e-5)


def test_yesterdays_observation_in_a_forecast_table_tells_the_last_error():
    table = measured(SIMULATION.h)
    table["seen"] = table.h + 0.5 * red_noise((400, 12), 0.95, 4).ravel()
    table["latest"] = table.groupby("station").seen.shift()
    skill = dm.fit_corrector(table, variables=["h=seen"], predictors=["latest"]).skill
    assert skill.rmse[0] < 0.4 * skill.raw_rmse[0]


def test_intervals_from_one_day_of_readings_hold_in_the_week_after():
    held = []
    for seed in range(12):
        run = pd.DataFrame({"time": np.arange(192.0), "h": red_noise(192, 0.9, seed)})
        true = 1.2 * run.h + 0.2 * red_noise(1192, 0.95, 50 + seed)[1000:]
        found = dm.fit_corrector(run, run.assign(h=true)[:24], effort="quick").apply(run)
        held.append(covered(found[24:], true[24:]))
    assert 0.8 < np.mean(held) < 0.98
