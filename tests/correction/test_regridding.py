"""Writing on other sites, where a planted lapse rate needs their terrain."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import measured, rmse, weather

import dynamend as dm
from dynamend.io.read import destination


def terrain(lon, lat):
    return 800 + 500 * np.sin(9 * lon) * np.cos(7 * lat)


def grid(simulation, count):
    lon, lat = (np.linspace(*simulation[axis].values[[0, -1]], count) for axis in ("lon", "lat"))
    return xr.Dataset(
        {"relief": (("lat", "lon"), terrain(lon, lat[:, None]), {"units": "m"})}, {"lon": lon, "lat": lat}
    )


def truth_on(simulation, sites):
    return simulation.h.interp(lon=sites.lon, lat=sites.lat) - 0.006 * terrain(sites.lon, sites.lat)


@pytest.fixture(scope="module")
def case():
    simulation, rng = weather(120).to_dataset(), np.random.default_rng(0)
    fine = grid(simulation, 45)
    gauges = fine.isel(lon=xr.DataArray(rng.integers(45, size=30), dims="station"))
    gauges = gauges.isel(lat=xr.DataArray(rng.integers(45, size=30), dims="station"))
    seen = truth_on(simulation, gauges)
    seen = (seen + rng.normal(0, 0.05, seen.shape)).rename("h").to_dataframe().reset_index()
    return simulation, seen, fine, dm.fit_corrector(simulation, seen, to=fine, effort="quick")


def test_the_target_s_terrain_gives_detail_that_the_simulation_lacks(case):
    simulation, seen, fine, corrector = case
    out, true = corrector.apply(simulation, to=fine), truth_on(simulation, fine)
    assert out.h.dims == ("time", "lat", "lon")
    assert rmse(out.h, true) < 0.1
    without = dm.fit_corrector(simulation, seen, effort="quick").apply(simulation, to=fine)
    assert rmse(without.h, true) > 0.5


def test_a_saved_model_writes_on_another_grid_in_other_units(case, tmp_path):
    simulation, _, _, corrector = case
    other = grid(simulation, 31).isel(lat=slice(None, None, -1))
    corrector.save(tmp_path / "model.dyn")
    in_km = other.assign(relief=(other.relief / 1000).assign_attrs(units="km"))
    dm.load(tmp_path / "model.dyn").write(tmp_path / "out.nc", simulation, to=in_km, quantiles=[50])
    out = xr.load_dataset(tmp_path / "out.nc")
    assert rmse(out.h, truth_on(simulation, other)) < 0.1
    lazy = corrector.apply(simulation.chunk(time=50), to=other, quantiles=[50])
    assert lazy.h.chunks
    xr.testing.assert_allclose(lazy.h_q50, out.h_q50)


def test_tiles_change_nothing_and_a_site_without_terrain_is_empty(case, tmp_path, monkeypatch):
    simulation, seen, fine, corrector = case
    fine = fine.where(fine.lat > fine.lat[15])
    asked = {"simulation": simulation.isel(time=slice(9)), "to": fine, "observations": seen, "samples": 2}
    whole = corrector.apply(**asked)
    assert (whole.h_mean.isnull() == fine.relief.isnull()).all()
    monkeypatch.setattr(destination, "_TILE_SITES", 700)
    xr.testing.assert_allclose(corrector.apply(**asked), whole, atol=1e-5)
    corrector.write(tmp_path / "out.nc", **asked)
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc"), whole, atol=1e-5)


def test_a_list_of_stations_gets_a_table(case):
    simulation, _, fine, corrector = case
    lon, lat = fine.lon.values[[3, 20]], fine.lat.values[[30, 8]]
    listed = pd.DataFrame({"station": ["q", "p"], "lon": lon, "lat": lat, "relief": terrain(lon, lat)})
    out = corrector.apply(simulation, to=listed)
    assert len(out) == 240
    true = truth_on(simulation, fine).isel(lon=20, lat=8)
    assert rmse(out[out.station == "p"].h.to_numpy(), true.values) < 0.1


@pytest.mark.parametrize(
    "changed",
    [
        lambda fine: fine.expand_dims(time=pd.date_range("1990", periods=1)),
        lambda fine: xr.Dataset({"weight": np.cos(fine.lat / 57)}).merge(fine),
        lambda fine: xr.Dataset({"leaves": fine.relief.expand_dims(month=[1, 2, 3])}).merge(fine),
    ],
)
def test_terrain_is_found_among_other_axes(case, changed):
    simulation, seen, fine, _ = case
    corrector = dm.fit_corrector(simulation, seen, to=changed(fine), method="bias")
    assert rmse(corrector.apply(simulation, to=changed(fine)).h, truth_on(simulation, fine)) < 0.1


def test_one_station_takes_its_terrain_and_the_sensors_state_theirs(case):
    simulation, seen, fine, _ = case
    sites = fine.isel(lon=[3, 20, 40], lat=[30]).to_dataframe().reset_index()
    corrector = dm.fit_corrector(
        simulation, seen.assign(relief=terrain(seen.lon, seen.lat)), to=sites, method="bias"
    )
    true = truth_on(simulation, fine).isel(lon=3, lat=30).values
    assert rmse(corrector.apply(simulation, to=sites[:1]).h.to_numpy(), true) < 0.1


def test_a_steady_case_takes_no_predictor_from_its_own_observations():
    x, y, noise = np.random.default_rng(0).uniform(size=(3, 200))
    mesh = pd.DataFrame({"x": x, "y": y, "u": np.sin(3 * x) + y})
    seen = mesh.assign(piv=mesh.u + 1 + noise).drop(columns="u")[::4]
    corrector = dm.fit_corrector(mesh, seen, variables=["u=piv"], to=seen, effort="quick")
    assert corrector.skill.rmse.min() > 0.15
    line = corrector.apply(mesh, to=pd.DataFrame({"x": [0.3, 0.6], "y": 0.5}))
    assert line.u.to_numpy() == pytest.approx(np.sin([0.9, 1.8]) + 2, abs=0.2)


def test_directions_are_interpolated_round_the_circle(case):
    simulation, _, fine, _ = case
    wind = (20 * simulation % 360).assign(h=lambda d: d.h.assign_attrs(units="degree"))
    vanes = measured(20 * simulation.h + 10, noise=1).assign(h=lambda d: d.h % 360)
    corrector = dm.fit_corrector(wind, vanes, method="bias", errors={"h": "circular"})
    miss = corrector.apply(wind, to=fine).h - 20 * simulation.h.interp(lon=fine.lon, lat=fine.lat) - 10
    assert np.abs((miss + 180) % 360 - 180).max() < 3


def test_a_wrong_target_is_refused(case):
    simulation, _, fine, corrector = case
    with pytest.raises(dm.InputError, match="lacks relief"):
        corrector.apply(simulation, to=fine.drop_vars("relief"))
    with pytest.raises(dm.InputError, match="none of its sites"):
        corrector.apply(simulation, to=fine.assign_coords(lon=fine.lon + 40))
    with pytest.raises(dm.InputError, match="--at and --to"):
        corrector.apply(simulation, to=fine, at=pd.DataFrame())
