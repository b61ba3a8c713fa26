"""State between calls, and updates."""

import logging

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import measured, red_noise, rmse, weather

import dynamend as dm
from dynamend.correction.daily import checkpoint as states

FITTED = 240


@pytest.fixture(scope="module")
def case():
    """The error has a part that the simulation's past explains, and a part that only readings show."""
    simulation = weather(frames=400, size=(6, 5))
    drift = xr.DataArray(0.15 * red_noise(400, 0.9, seed=5), {"time": simulation.time})
    truth = simulation + 0.3 + 0.5 * simulation.rolling(time=6, min_periods=1).mean() + drift
    readings = measured(truth, noise=0.03)
    early = readings[readings.time < simulation.time.values[FITTED]]
    return simulation, readings, dm.fit_corrector(simulation, early, method="regression")


def day(simulation, number, frames=4):
    return simulation.isel(time=slice(FITTED + 4 * number, FITTED + 4 * number + frames))


def during(readings, frames):
    return readings[readings.time.isin(frames.time.values)]


def applied(corrector, path, frames, readings=None):
    with corrector.resumed(path) as daily:
        return daily.apply(frames, observations=readings)


@pytest.mark.parametrize("skipped", [None, 7])
def test_day_by_day_equals_one_long_run(case, tmp_path, monkeypatch, caplog, skipped):
    monkeypatch.setattr(states, "_CHEAP_VALUES", 1)  # so that most of the past is memory, not frames
    simulation, readings, corrector = case
    days = [day(simulation, number) for number in range(10 if skipped else 30) if number != skipped]
    whole = xr.concat(days, "time")
    with caplog.at_level(logging.WARNING):
        parts = [applied(corrector, tmp_path / "state", each, during(readings, each)) for each in days]
    long = corrector.apply(whole, observations=during(readings, whole))
    xr.testing.assert_allclose(xr.concat(parts, "time"), long, atol=1e-6)
    assert rmse(corrector.apply(days[-1], observations=readings).h, parts[-1].h) > 1e-3
    assert ("Skipped 4 time steps" in caplog.text) == bool(skipped)


@pytest.mark.parametrize("frames", [4, 40])
def test_repeating_changes_nothing(case, tmp_path, monkeypatch, frames):
    monkeypatch.setattr(states, "_MOST_FRAMES", 8)
    (simulation, readings, corrector), path = case, tmp_path / "state"
    for number in range(3):
        applied(corrector, path, day(simulation, number), readings)
    first, saved = applied(corrector, path, day(simulation, 3, frames), readings), path.read_bytes()
    again = applied(corrector, path, day(simulation, 3, frames), readings)
    xr.testing.assert_identical(again.assign_attrs(history=first.history), first)  # that holds the clock
    assert path.read_bytes() == saved
    with pytest.raises(dm.InputError, match="reaches back only"):
        applied(corrector, path, day(simulation, 0))
    assert path.read_bytes() == saved


def test_overlapping_runs_meet_readings_that_come_a_day_late(case, tmp_path):
    simulation, readings, corrector = case
    for number in range(4):
        late = during(readings, day(simulation, number - 1)) if number else None
        found = applied(corrector, tmp_path / "state", day(simulation, number, 8), late)
    long = corrector.apply(day(simulation, 0, 20), observations=during(readings, day(simulation, 0, 12)))
    xr.testing.assert_allclose(found, long.sel(time=found.time), atol=1e-6)


def test_a_state_belongs_to_one_model_and_its_updates(case, tmp_path):
    (simulation, readings, corrector), path = case, tmp_path / "state"
    applied(corrector, path, day(simulation, 0))
    applied(corrector.update(day(simulation, 0), readings).corrector, path, day(simulation, 1))
    other = dm.fit_corrector(simulation[:60], during(readings, simulation[:60]), method="bias")
    with pytest.raises(dm.InputError, match="another model"):
        applied(other, path, day(simulation, 2))
    corrector.save(tmp_path / "model")
    with pytest.raises(dm.InputError, match="not a state"):
        applied(corrector, tmp_path / "model", day(simulation, 2))


def test_an_update_learns_a_changed_error_as_a_refit_does(case):
    simulation, readings, corrector = case
    change = measured(0.3 * simulation).h * (readings.time >= simulation.time.values[FITTED])
    readings = readings.assign(h=readings.h + change)
    given, test = during(readings, simulation[:360]), during(readings, simulation[360:])
    result = corrector.update(simulation[FITTED:360], given)
    assert not result.variables["h"].shifted
    updated = result.corrector
    refitted = dm.fit_corrector(simulation, given, method="regression")
    old, new, full = (rmse(m.apply(simulation, at=test).h, test.h) for m in (corrector, updated, refitted))
    assert new < 0.9 * old
    assert new < 1.03 * full


def test_updates_in_parts_or_repeated_equal_one(case, tmp_path):
    simulation, readings, corrector = case
    once = corrector.update(day(simulation, 0, 12), readings)
    for number in (0, 1, 1, 2):
        corrector.update(day(simulation, number), readings).corrector.save(tmp_path / "model")
        corrector = dm.load(tmp_path / "model")
    assert once.variables["h"].taken == 12 * 12
    xr.testing.assert_allclose(corrector.apply(simulation), once.corrector.apply(simulation), atol=1e-5)


def test_a_new_datum_is_reported_once_and_followed(case):
    simulation, readings, corrector = case
    moved = (readings.station == "s3") & (readings.time >= "2020-03-06")
    readings, shifts = readings.assign(h=readings.h + 0.5 * moved), []
    for number in range(0, 24, 2):
        result = corrector.update(day(simulation, number, 8), readings)
        corrector, shifts = result.corrector, shifts + result.variables["h"].shifted
    assert [(shift.station, shift.since) for shift in shifts] == [("s3", "2020-03-06")]
    assert shifts[0].size == pytest.approx(0.5, abs=0.08)
    misses = (corrector.apply(simulation, at=readings).h - readings.h)[readings.time > "2020-03-26"]
    means = pd.Series(misses).groupby(readings.station).mean()
    assert np.abs(means - means.median()).max() < 0.1


@pytest.mark.parametrize("gauges", [2, 12])
def test_a_new_datum_at_all_gauges_is_followed(case, gauges):
    simulation, readings, _ = case
    readings = readings[readings.station.isin([f"s{k}" for k in range(gauges)])]
    corrector = dm.fit_corrector(simulation, during(readings, simulation[:FITTED]), method="regression")
    readings, shifts = readings.assign(h=readings.h + 2), []
    for number in range(0, 24, 2):
        result = corrector.update(day(simulation, number, 8), readings)
        corrector, shifts = result.corrector, shifts + result.variables["h"].shifted
    assert [shift.station for shift in shifts] == ["every station"]
    assert abs((corrector.apply(simulation, at=readings).h - readings.h).mean()) < 0.15


def test_a_state_is_locked_and_tied_to_its_run(case, tmp_path):
    (simulation, _, corrector), path = case, tmp_path / "state"
    named = simulation.to_dataset().assign_attrs(experiment_id="ssp245")
    applied(corrector, path, day(named, 0))
    with corrector.resumed(path), pytest.raises(dm.InputError, match="another job"):
        applied(corrector, path, day(named, 1))
    with pytest.raises(dm.InputError, match="has other values"):
        applied(corrector, path, day(simulation + 1, 0))
    mended = day(named, 0).copy(deep=True)
    mended[simulation.name][0] += 0.01
    applied(corrector, path, mended)
    with pytest.raises(dm.InputError, match="the state follows ssp245"):
        applied(corrector, path, day(named.assign_attrs(experiment_id="ssp585"), 1))


def test_output_is_not_corrected_again(case):
    simulation, readings, corrector = case
    with pytest.raises(dm.InputError, match="already corrected"):
        corrector.apply(corrector.apply(simulation))
    with pytest.raises(dm.InputError, match="already corrected"):
        dm.fit_corrector(corrector.apply(simulation), readings)


def test_a_start_without_memory_has_a_wider_interval():
    wind = red_noise(3000, 0.9, 0)
    run = pd.DataFrame({"time": np.arange(3000.0), "h": np.sin(np.arange(3000) / 2), "wind": wind})
    true = run.h + run.wind.ewm(alpha=0.05).mean() + 0.01 * red_noise(3000, 0, 1)
    corrector = dm.fit_corrector(run, run[["time"]].assign(h=true)[:2000], effort="quick")
    cold = pd.concat([corrector.apply(run[start : start + 20]) for start in range(2000, 3000, 20)])
    assert 0.8 < true[2000:].between(cold.h_lower, cold.h_upper).mean() < 0.99
    assert corrector.apply(run[2000:]).h_std[-100:].mean() < 0.02
