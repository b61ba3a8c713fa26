"""Each variable's kind of error, and the bounds that hold without options."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from planted import red_noise, rmse
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.core.transforms import Transform


def series(freq="D", **columns):
    return pd.DataFrame(
        {"time": pd.date_range("2000", periods=len(next(iter(columns.values()))), freq=freq), **columns}
    )


def gauges(values):
    rows, count = values.shape
    coords = {"time": pd.date_range("2000", periods=rows), "station": [f"s{k}" for k in range(count)]}
    places = {"x": ("station", np.arange(count)), "y": ("station", np.arange(count) * 3 % 5)}
    return xr.Dataset({"h": (("time", "station"), values)}, coords | places)


def quickly(simulation, observed, **options):
    return dm.fit_corrector(simulation, observed, effort="quick", **options)


@given(st.sampled_from(["additive", "factor", "root", "bounded"]), st.floats(0, 5))
def test_a_transform_is_undone_by_its_inverse(kind, value):
    transform = Transform(kind, 0, 5, offset=0.3)
    assert transform.inverse(transform(np.array([value]))) == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize("kind", ["additive", "factor"])
def test_the_planted_kind_is_chosen_and_printed(kind):
    flow, noise = np.exp(red_noise(1500, 0.8, 0)) + 1, red_noise(1500, 0, 1)
    true = flow + 0.5 + 0.2 * noise if kind == "additive" else 1.3 * flow * np.exp(0.3 * noise)
    corrector = quickly(series(h=flow), series(h=true))
    assert corrector.summary()["variables"]["h"]["error"] == kind
    assert {"additive": "The error is additive,", "factor": "The error is a factor"}[kind] in str(corrector)


def test_the_estimate_of_a_factor_is_the_mean_and_not_the_median():
    flow = np.exp(red_noise(4000, 0.8, 0)) + 1
    corrector = quickly(series(h=flow), series(h=2 * flow * np.exp(0.7 * red_noise(4000, 0, 1))))
    assert np.mean(corrector.apply(series(h=flow)).h / flow) == pytest.approx(
        2 * np.exp(0.7**2 / 2), rel=0.05
    )


def test_a_kind_can_be_asked_for(tmp_path):
    flow = np.exp(red_noise(200, 0.8, 0))
    series(h=flow, seen=flow + 1).to_csv(path := tmp_path / "both.csv", index=False)
    words = ["correct", str(path), "--var", "h=seen", "-o", str(tmp_path / "out.csv"), "--effort", "quick"]
    assert "square root" in CliRunner().invoke(app, [*words, "--error", "h=root"]).stdout


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ({"h": "factor"}, "negative values"),
        ({"h": "bounded"}, "both bounds"),
        ({"h": "log"}, "one of additive"),
        ({"g": "root"}, "one of: h"),
    ],
)
def test_a_kind_that_cannot_be_is_refused(errors, message):
    with pytest.raises(dm.InputError, match=message):
        quickly(series(h=red_noise(50, 0.5, 0)), series(h=red_noise(50, 0.5, 0)), errors=errors)


def test_rain_keeps_its_dry_days_and_its_total():
    weather = red_noise((3000, 3), 0.4, 0)
    raw = 3 * (weather + 0.2).clip(0) ** 1.5
    true = 9 * (0.85 * weather + 0.53 * red_noise((3000, 3), 0.4, 1) - 0.5).clip(0) ** 1.5
    found = quickly(gauges(raw), gauges(true[:2000])).apply(gauges(raw)).h.values[2000:]
    assert np.mean(found == 0) == pytest.approx(np.mean(true == 0), abs=0.03)
    assert found.mean() == pytest.approx(true[2000:].mean(), rel=0.08)
    assert rmse(found, true[2000:]) < rmse(raw[2000:], true[2000:])  # the best mean gains 5%


def test_a_small_river_is_not_harmed_beside_a_large_one():
    sizes = np.array([1, 3, 10, 30, 100, 1000])
    raw = sizes * np.exp(0.5 * red_noise((1200, 6), 0.9, 0))
    true = raw * np.array([1, 1.3, 0.8, 1, 1.2, 0.6]) * np.exp(0.15 * red_noise((1200, 6), 0.5, 1))
    for errors in ({}, {"h": "additive"}):
        corrector = quickly(gauges(raw), gauges(true[:900]), errors=errors)
        after, before = (
            np.std(side[900:] - true[900:], axis=0) + abs(np.mean(side[900:] - true[900:], axis=0))
            for side in (corrector.apply(gauges(raw)).h.values, raw)
        )
        assert (after / before).max() < 1.15
        assert (after / before)[-1] < 0.3
        assert corrector.skill.worst_station_ratio[0] < 1.15


def test_humidity_stays_below_saturation():
    raw = 100 / (1 + np.exp(-1.2 - red_noise(800, 0.8, 0)))
    true = np.minimum(raw + 8 + 3 * red_noise(800, 0, 1), 99.9)
    found = quickly(series(hurs=raw), series(hurs=true)).apply(series(hurs=raw))
    assert found.hurs_upper.max() <= 100
    assert rmse(found.hurs, true) < 3.3


def test_an_inferred_bound_gives_way_where_the_simulation_crosses_it():
    mild = np.exp(0.6 * red_noise(500, 0.8, 0)) * 6
    corrector = quickly(series(h=mild), series(h=mild + 0.5 + 0.1 * red_noise(500, 0, 1)))
    assert corrector.corrections["h"].bounds[0] == 0
    assert corrector.apply(series(h=mild - 30)).h.median() == pytest.approx(np.median(mild) - 29.5, abs=0.5)


def test_night_stays_dark():
    sun = 800 * np.sin(np.arange(1200) * np.pi / 12).clip(0).round(6)
    cloud = red_noise(1200, 0.9, 0)
    raw, true = (sun / (1 + np.exp(-each)) for each in (cloud, 1 + cloud + 0.5 * red_noise(1200, 0.9, 1)))
    found = quickly(series("h", h=raw), series("h", h=true)).apply(series("h", h=raw))
    assert not found.h_upper[sun == 0].any()
    assert rmse(found.h, true) < 0.6 * rmse(raw, true)


def test_a_minimum_stays_below_its_maximum():
    middle, width = 5 * red_noise(600, 0.7, 0), np.exp(red_noise(600, 0.3, 1))
    raw = series(tmin=middle - 3 - width, tmax=middle + 3 + width)
    true = series(tmin=middle - np.maximum(width - 1, 0.01), tmax=middle + np.maximum(width - 1, 0.01))
    corrector = quickly(raw, true)
    points = raw[["time"]][::3]
    for found in (corrector.apply(raw), corrector.apply(raw, at=points)):
        assert (found.tmax - found.tmin).min() >= 0
    assert corrector.bands[0].limits.ordered == [("tmin", "tmax")]


@pytest.mark.parametrize(("top", "circular"), [(360, True), (900, False), (3, False)])
def test_a_name_makes_a_direction_only_if_the_values_fill_a_turn(top, circular):
    values = top * (0.5 * red_noise(400, 0.9, 0) % 1)
    assert quickly(series(wd=values), series(wd=values)).expected["wd"].circular == circular


def test_totals_hold_at_wet_and_dry_stations_alike():
    weather, own = (np.stack([red_noise(1200, 0.4, seed + k) for k in range(4)], axis=1) for seed in (0, 10))
    run = 2 * (weather + 0.6).clip(0) ** 2
    true = 9 * (0.75 * weather + 0.66 * own - [0.2, 0.5, 0.8, 1.2]).clip(0) ** 1.5
    found = quickly(gauges(run), gauges(true)).apply(gauges(run)).h
    assert found.sum("time").values == pytest.approx(true.sum(axis=0), rel=0.2)


@pytest.mark.parametrize("name", ["ice_thickness", "tracer_concentration"])
def test_a_name_sets_no_cap(name):
    run = 0.45 + 0.1 * red_noise(500, 0.9, 0).clip(-2.3, 2.3)
    corrector = quickly(series(**{name: run}), series(**{name: 1.4 * run}))
    assert corrector.apply(series(**{name: run + 0.4}))[name].max() > 1.2


def test_snow_that_the_run_lacks_is_taken_from_readings():
    snow = (30 * np.cos(2 * np.pi * np.arange(1100) / 365.25) + 8 * red_noise(1100, 0.95, 0) - 10).clip(0)
    corrector = quickly(
        series(h=snow), series(h=1.1 * snow + 0.3 * (snow > 0) * red_noise(1100, 0.9, 1) ** 2)
    )
    late = snow + (8 - np.abs(np.arange(1100) - 900)).clip(0)
    assert snow[900] == 0
    assert corrector.apply(series(h=snow), observations=series(h=late)).h[900] == pytest.approx(8, rel=0.2)


def test_a_direction_in_radians_is_corrected_and_stays_in_radians():
    angles = 3 * red_noise(200, 0.5, 0)
    run, seen = (
        series(**{"w [rad]": angles % (2 * np.pi)}),
        series(**{"w [deg]": (np.degrees(angles) + 30) % 360}),
    )
    out = quickly(run, seen, errors={"w": "circular"}).apply(run)["w [rad]"]
    np.testing.assert_allclose((out - angles) % (2 * np.pi), np.pi / 6, atol=0.01)


def test_a_constant_simulation_gets_the_observed_mean():
    true = 3 + 0.1 * red_noise(200, 0, 0)
    assert quickly(series(h=0 * true + 2), series(h=true)).apply(
        series(h=0 * true + 2)
    ).h.mean() == pytest.approx(3, abs=0.05)


def test_each_members_minimum_stays_below_its_maximum():
    mean, gap = red_noise(400, 0.7, 0), 0.1 * np.abs(red_noise(400, 0, 1))
    runs = [mean + 0.5 * red_noise(400, 0.5, 2 + k) for k in range(4)]
    run = pd.concat(series(tmin=each - gap, tmax=each + gap).assign(member=k) for k, each in enumerate(runs))
    found = quickly(run, series(tmin=mean - np.abs(red_noise(400, 0, 8)), tmax=mean + gap)).apply(run)
    assert (found.tmin <= found.tmax).all()
