import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.core.gridded import Layer
from dynamend.core.sites import Sites
from dynamend.flowmap.models.grid.patches import Patches
from dynamend.flowmap.models.grid.rings import detected_rings
from dynamend.systems import kuramoto

LAND = np.zeros((6, 8), bool)
LAND[2:4, 3:5] = LAND[0, :2] = True


def basin(frames, seed=0):
    """Heat that drifts round an island, from a source whose strength is an input. Latitude falls."""
    rng = np.random.default_rng(seed)
    source, heat, record = rng.normal(size=frames), rng.normal(size=LAND.shape), []
    for strength in source:
        heat[LAND] = 0
        record.append(np.where(LAND, np.nan, 280 + heat))
        around = np.pad(heat, 1)
        heat = 0.4 * heat + 0.3 * around[1:-1, :-2] + 0.15 * around[2:, 1:-1] + 0.1 * around[:-2, 1:-1]
        heat[:, 0] += strength
    return xr.Dataset(
        {"sst": (("time", "lat", "lon"), np.array(record), {"units": "K"}), "source": ("time", source)},
        {
            "time": pd.date_range("2020", periods=frames, freq="6h"),
            "lat": 55.0 - np.arange(6),
            "lon": np.arange(8.0),
        },
    )


def emptied(truth, history):
    return truth.assign(sst=truth.sst.where(truth.time < truth.time[history]))


@pytest.fixture(scope="module")
def sea():
    return dm.fit_flow_map([basin(20, seed) for seed in range(20)], inputs=["source"], method="stencil")


def waves(frames, start=0.0):
    x, time = np.linspace(0, 5, 30) ** 1.2, start + 0.3 * np.arange(frames)[:, None]
    values = 4 + np.sin(x - time) + 0.3 * np.sin(2.3 * x) * np.cos(1.7 * time)
    return xr.Dataset({"h": (("time", "x"), values)}, {"time": time[:, 0], "x": x})


@pytest.fixture(scope="module")
def modal():
    return dm.fit_flow_map(waves(120), method="pod")


def test_a_stencil_recovers_a_linear_law_with_land_and_an_input(sea):
    truth = basin(30, seed=99)
    result = sea.forecast(emptied(truth, 1))
    np.testing.assert_allclose(result.sst, truth.sst, rtol=0, atol=1e-4)
    xr.testing.assert_identical(result.coords.to_dataset(), truth.coords.to_dataset())
    assert result.sst.attrs["units"] == result.sst_std.attrs["units"] == "K"
    assert np.isnan(result.sst_upper.values[:, LAND]).all()
    assert (result.sst_lower <= result.sst).sum() == result.sst.count()


def test_the_start_may_be_laid_out_otherwise(sea):
    start = emptied(basin(6, seed=99), 2)
    turned = start.sortby("lat").transpose("lon", "time", "lat")
    result = sea.forecast(turned)
    assert result.sst.dims == ("lon", "time", "lat")
    xr.testing.assert_allclose(
        result.sst.sortby("lat", ascending=False).transpose("time", "lat", "lon"), sea.forecast(start).sst
    )


def test_a_cloud_in_the_last_frame_is_filled_from_those_before(sea):
    truth = basin(10, seed=99)
    start = emptied(truth, 4)
    start.sst[3, :, 5:] = np.nan
    np.testing.assert_allclose(sea.forecast(start).sst[4:], truth.sst[4:], rtol=0, atol=1e-4)


def test_runs_are_forecast_each_by_itself(sea):
    starts = [emptied(basin(6, seed), history) for seed, history in ((50, 1), (51, 3))]
    result = sea.forecast(xr.concat(starts, "run").transpose("time", ...), members=0)
    assert "sst_std" not in result
    for number, start in enumerate(starts):
        np.testing.assert_allclose(result.sst.isel(run=number), sea.forecast(start).sst)


@pytest.mark.parametrize(
    ("spoil", "steps", "message"),
    [
        (lambda start: start.assign_coords(lon=start.lon + 0.5), None, "not on the grid"),
        (lambda start: start.drop_vars("source"), None, "lacks 'source'"),
        (lambda start: start.assign(source=start.source.shift(time=-1)), None, "has a gap"),
        (lambda start: start.assign(sst=start.sst.assign_attrs(units="m/s")), None, "different things"),
        (lambda start: start.assign_coords(time=np.arange(6)), None, "plain numbers"),
        (lambda start: start.isel(time=[0, 1]), None, "nothing to forecast"),
        (lambda start: start, 3, "future of source"),
        (lambda start: start.to_dataframe().reset_index(), None, "not gridded"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(sea, spoil, steps, message):
    with pytest.raises(dm.InputError, match=message):
        sea.forecast(spoil(emptied(basin(6), 2)), steps)


def test_pod_with_lags_forecasts_a_standing_wave(modal):
    truth = waves(90, start=100)
    result = modal.forecast(truth.isel(time=slice(30)), steps=60)
    np.testing.assert_allclose(result.time, truth.time)
    np.testing.assert_allclose(result.h, truth.h, atol=1e-6)


def test_pod_fills_gaps_from_its_modes(modal):
    truth = waves(40, start=100)
    start = truth.isel(time=slice(30)).copy(deep=True)
    start.h.values[np.random.default_rng(0).random(start.h.shape) < 0.3] = np.nan
    np.testing.assert_allclose(modal.forecast(start, steps=10).h[30:], truth.h[30:], atol=0.05)


def test_kuramoto_sivashinsky_is_learned_from_a_short_record():
    seen, unseen = kuramoto.trajectories(2, 200, dt=0.25, points=32)
    coordinates = {"time": 0.25 * np.arange(201), "x": kuramoto.grid(32)}
    flow = dm.fit_flow_map(xr.DataArray(seen, coordinates, name="u"), method="stencil")
    assert "periodic in x" in str(flow)
    start = xr.DataArray(unseen, coordinates, name="u").isel(time=0)
    assert np.abs(flow.forecast(start, steps=80).u - unseen[:81]).max() < 0.05 * unseen.std()


@pytest.mark.parametrize(
    ("axes", "line", "periods", "neighbours"),
    [
        (("x",), np.arange(6.0), (), 4),
        (("x",), np.arange(6.0), (6.0,), 6),
        (("x",), np.arange(6.0), (5.0,), 6),  # the last point repeats the first
    ],
)
def test_only_a_periodic_axis_has_no_edge_cells(axes, line, periods, neighbours):
    layer = Layer("u", Sites(axes, line[:, None], (6,), periods=periods), np.arange(6))
    patches = Patches((layer,), (), detected_rings(layer.sites), 1, uniform=True)
    assert patches.ordinary == neighbours
    if periods:
        assert sorted(patches.first[0][:, 0]) == [0, 1, periods[0] - 1]


def test_longitude_wraps_round_the_globe():
    positions = np.stack(np.meshgrid(np.arange(0.0, 360, 45), [0.0, 10, 20], indexing="ij"), axis=-1)
    layer = Layer("u", Sites(("lon", "lat"), positions.reshape(-1, 2), (8, 3)), np.arange(24))
    assert Patches((layer,), (), detected_rings(layer.sites), 1, uniform=True).ordinary == 8


def test_the_commands_learn_and_forecast_a_file_with_a_model_calendar(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dates = xr.date_range("2004-01-01", periods=130, calendar="noleap", use_cftime=True)
    truth = waves(130).assign_coords(time=dates)
    truth.isel(time=slice(120)).to_netcdf("record.nc")
    for line in (
        "learn record.nc -o m.dyn --method pod --report r.html",
        "forecast m.dyn record.nc --steps 10 -o o.nc",
    ):
        assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
    with xr.open_dataset("o.nc") as result:
        xr.testing.assert_allclose(result.h, truth.h, atol=1e-6)
    assert (tmp_path / "r.html").read_text().count("<img") == 5


def test_frames_without_times_take_the_given_step():
    flow = dm.fit_flow_map(waves(60).drop_vars("time"), dt=0.5, method="pod")
    assert list(flow.forecast(waves(10).drop_vars("time"), steps=2).time[-2:]) == [5.0, 5.5]


def test_months_go_on_as_months():
    months = pd.date_range("2001", periods=75, freq="MS")
    record = waves(72).assign_coords(time=months[:72])
    result = dm.fit_flow_map(record, method="pod").forecast(record, steps=3)
    assert result.indexes["time"].equals(months)


def test_directions_are_not_learned_as_plain_numbers():
    record = waves(40)
    record["wind_direction"] = (100 * record.h % 360).assign_attrs(units="degrees")
    assert dm.fit_flow_map(record, method="pod").summary()["states"] == ["h"]
    with pytest.raises(dm.InputError, match="sine and cosine"):
        dm.fit_flow_map(record, states=["wind_direction"])


def test_what_cannot_be_learned_is_refused():
    with pytest.raises(dm.InputError, match="auto, pde, stencil, convolution, pod"):
        dm.fit_flow_map(waves(40), method="basis")
