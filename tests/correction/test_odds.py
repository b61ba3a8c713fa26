"""Quantiles, probabilities and draws of a correction, against planted distributions."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import red_noise, rmse
from scipy import stats

import dynamend as dm
from dynamend.core import frames

TIMES = pd.date_range("2000", periods=2400)
FITTED = 1200


def on_stations(**variables):
    coords = {"time": TIMES, "station": list("abcdef"), "x": ("station", np.arange(6.0))}
    return xr.Dataset({name: (("time", "station"), values) for name, values in variables.items()}, coords)


def unit(shape, kept, seed):
    noise = red_noise(shape, kept, seed)
    return noise / noise.std()


@pytest.fixture(scope="module")
def levels():
    """The error is normal with a standard deviation of 0.5, persists, and is half shared by the stations."""
    raw, error = 2 * unit((2400, 6), 0.7, 0), (unit((2400, 6), 0.8, 1) + unit((2400, 1), 0.8, 2)) / 8**0.5
    simulation, truth = on_stations(h=raw), on_stations(h=raw + 1 + error)
    return simulation, truth, dm.fit_corrector(simulation, truth.isel(time=slice(FITTED)), effort="quick")


def inside(draws, truth):
    """The share of true values inside the central 90% of 59 draws."""
    ordered = np.sort(draws, axis=0)
    return np.mean((truth >= ordered[2]) & (truth <= ordered[-3]))


def test_quantiles_and_probabilities_are_those_of_the_planted_error(levels):
    simulation, _, corrector = levels
    out = corrector.apply(simulation, quantiles=[5, 30, 97.5], above={"h": [-1.5, 2]})
    assert np.abs(out.h - simulation.h - 1).mean() < 0.12
    true = stats.norm(out.h.values, 0.5)
    assert np.abs(out.h_q30 - true.ppf(0.3)).mean() < 0.04
    assert np.abs(out["h_q97.5"] - true.ppf(0.975)).mean() < 0.08
    assert np.abs(out.h_above_2 - true.sf(2)).mean() < 0.015
    assert np.abs(out["h_above_-1.5"] - true.sf(-1.5)).mean() < 0.015
    assert out.h_q05.values == pytest.approx(out.h_lower.values, abs=1e-3)
    assert out.h_above_2.attrs["units"] == "1"


def test_draws_give_honest_intervals_for_monthly_and_area_means(levels):
    simulation, truth, corrector = levels
    out = corrector.apply(simulation, samples=59)
    xr.testing.assert_equal(out.h_mean, corrector.apply(simulation).h)
    draws, true = out.h.values[:, FITTED:], truth.h.values[FITTED:]
    assert (
        0.85 < inside(draws.reshape(59, -1, 30, 6).mean(axis=2), true.reshape(-1, 30, 6).mean(axis=1)) < 0.95
    )
    assert 0.85 < inside(draws.mean(axis=2), true.mean(axis=1)) < 0.95


def test_draws_are_the_same_however_they_are_delivered(levels, tmp_path, monkeypatch):
    simulation, _, corrector = levels
    simulation, asked = simulation.isel(time=slice(60)), {"samples": 3, "quantiles": [50], "above": 1}
    whole = corrector.apply(simulation, **asked)
    corrector.save(tmp_path / "model.dyn")
    monkeypatch.setattr(frames, "BLOCK_VALUES", 4000)
    for name in ("out.nc", "out.zarr"):
        dm.load(tmp_path / "model.dyn").write(tmp_path / name, simulation, **asked)
        xr.testing.assert_allclose(dm.open_data(tmp_path / name)[list(whole)], whole)
    xr.testing.assert_allclose(corrector.apply(simulation.chunk(time=25), **asked).compute(), whole)
    rows = corrector.apply(
        simulation, at=pd.DataFrame({"time": TIMES[[7, 40]], "station": ["e", "b"]}), **asked
    )
    assert rows["sample"].tolist() == [0, 0, 1, 1, 2, 2]
    assert rows.h.to_numpy() == pytest.approx(whole.h.values[:, [7, 40], [4, 1]].ravel())


def test_thresholds_are_in_the_units_of_the_file(levels):
    simulation, truth, _ = levels
    metres = [
        side.isel(time=slice(200)).assign(h=lambda d: d.h.assign_attrs(units="m"))
        for side in (simulation, truth)
    ]
    corrector = dm.fit_corrector(*metres, method="bias")
    in_cm = corrector.apply(
        metres[0].assign(h=(100 * metres[0].h).assign_attrs(units="cm")), above=150, quantiles=20
    )
    in_m = corrector.apply(metres[0], above=1.5, quantiles=20)
    assert in_cm.h_above_150.values == pytest.approx(in_m["h_above_1.5"].values, abs=1e-6)
    assert in_cm.h_q20.values == pytest.approx(100 * in_m.h_q20.values, abs=1e-4)


def test_draws_of_rain_keep_the_dry_days_and_the_variance_and_intervals_hold_in_storms():
    weather = unit((2400, 6), 0.4, 3)
    true = 5 * (0.8 * weather + 0.6 * unit((2400, 6), 0.4, 4) - 0.4).clip(0) ** 1.6
    simulation = on_stations(pr=3 * weather.clip(0) ** 1.6)
    corrector = dm.fit_corrector(simulation, on_stations(pr=true).isel(time=slice(FITTED)), effort="quick")
    out, true = corrector.apply(simulation, samples=8).isel(time=slice(FITTED, None)), true[FITTED:]
    assert (out.pr == 0).mean() == pytest.approx((true == 0).mean(), abs=0.04)
    assert out.pr.std() == pytest.approx(true.std(), rel=0.15)
    storms = out.pr_mean.values > np.quantile(out.pr_mean, 0.9)
    assert 0.83 < ((true >= out.pr_lower) & (true <= out.pr_upper)).values[storms].mean() < 0.97


def test_a_second_model_that_dissents_widens_the_interval():
    true, doubt = 3 * unit((2400, 6), 0.5, 5), np.exp(0.8 * unit((2400, 6), 0.5, 6))
    first, second = (true + 0.4 * doubt * unit((2400, 6), 0, seed) for seed in (7, 8))
    simulation = on_stations(h=first, other=second)
    out = dm.fit_corrector(simulation, on_stations(h=true), effort="quick").apply(simulation)
    apart, width = np.abs(first - second), (out.h_upper - out.h_lower).values
    assert width[apart > np.quantile(apart, 0.9)].mean() > 1.5 * width[apart < np.median(apart)].mean()


def test_an_ensemble_s_spread_sets_the_width_in_any_units():
    centre, doubt = 3 * unit((2400, 6), 0.5, 5) + 280, np.exp(0.6 * unit((2400, 6), 0, 6))
    true, *members = (on_stations(t=centre + doubt * unit((2400, 6), 0, seed)).t for seed in range(7, 20))
    ensemble = xr.concat(members, "member").assign_attrs(units="K")
    corrector = dm.fit_corrector(ensemble, true.assign_attrs(units="K"), effort="quick")
    out = corrector.apply(ensemble)
    assert np.corrcoef(np.log(out.t_std).values.ravel(), np.log(doubt).ravel())[0, 1] > 0.85
    assert out.t_std.values[doubt > 2].mean() > 3 * out.t_std.values[doubt < 0.5].mean()
    in_celsius = corrector.apply((ensemble - 273.15).assign_attrs(units="degC"))
    assert in_celsius.t_std.values == pytest.approx(out.t_std.values, rel=1e-4)
    alone = corrector.apply(members[0])
    assert rmse(alone.t, true) < 1.1 * rmse(members[0], true)
    assert alone.t_std.mean() < 1.5 * out.t_std.mean()


def test_quantile_mapping_gives_no_odds_of_a_day(levels):
    corrector = dm.fit_corrector(*levels[:2], method="quantile")
    with pytest.raises(dm.InputError, match="single day"):
        corrector.apply(levels[0], above=0)


def test_stated_bounds_hold_for_every_column(levels):
    simulation, truth = (side.isel(time=slice(200)) for side in levels[:2])
    corrector = dm.fit_corrector(simulation, truth, method="bias", bounds={"h": (-1, 2)})
    out = corrector.apply(simulation, quantiles=[1, 99], above=[-3, 2], samples=4)
    assert (out.h_q01.min(), out.h.min(), out.h.max(), out.h_q99.max()) == (-1, -1, 2, 2)
    assert (out["h_above_-3"].min(), out.h_above_2.max()) == (1, 0)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"quantiles": [5, 101]}, "between 0 and 100"),
        ({"quantiles": [0.05, 0.95]}, "write 95 for 0.95"),
        ({"above": {"flow": 1}}, "there is no flow"),
        ({"above": float("nan")}, "not a finite number"),
        ({"samples": -1}, "whole number"),
    ],
)
def test_bad_requests_are_refused(levels, asked, said):
    with pytest.raises(dm.InputError, match=said):
        levels[2].apply(levels[0], **asked)
