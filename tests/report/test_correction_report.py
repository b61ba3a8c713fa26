import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dynamend as dm
from dynamend.core.matching import match
from dynamend.report import maps, totals
from dynamend.report.correction import write_report
from dynamend.report.page import shown
from dynamend.report.subject import Subject

AWKWARD = r"<b>$\x$"


def page_of(tmp_path, simulation, observations, **options):
    corrector = dm.fit_corrector(simulation, observations, **options)
    write_report(corrector, simulation, observations, tmp_path / "report.html")
    return corrector, (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def sea():
    """A grid across the date line, with land in one corner."""
    time = pd.date_range("2020-01-01", periods=240, freq="h")
    hours, lon, lat = np.meshgrid(np.arange(240), np.arange(176.0, 184), np.arange(6.0), indexing="ij")
    level = np.where((lon < 177) & (lat < 2), np.nan, np.sin(hours / 5 + lon / 3) + lat / 9)
    return xr.Dataset(
        {"level": (("time", "lon", "lat"), level)}, {"time": time, "lon": lon[0, :, 0], "lat": lat[0, 0]}
    )


def test_stations_on_a_grid(sea, tmp_path):
    names = [AWKWARD, "b", "c", "d", "e"]
    at = {"lon": ("station", [178.0, 179, 181, 182, 183]), "lat": ("station", [1.0, 4, 2, 5, 0])}
    seen = sea.sel(xr.Dataset(at, {"station": names}).data_vars).to_dataframe().reset_index()
    seen["level"] += 0.5 + np.random.default_rng(0).normal(0, 0.05, len(seen))
    seen.loc[:6, "time"] -= pd.Timedelta(days=30)
    seen.loc[100, "level"] = 98.7
    corrector, html = page_of(tmp_path, sea, seen, method="regression")
    later = corrector.skill.iloc[0]
    assert f"{shown(later['raw_rmse'])} → {shown(later['rmse'])}" in html
    assert "4 of 4 stations gain" in html
    assert "7 fall outside the simulated period" in html
    assert ">98.7<" in html
    assert "&lt;b&gt;$" in html
    assert AWKWARD not in html
    assert "The correction improves level" in html
    assert html.count("<img") == 9


def test_a_moving_sensor_in_three_dimensions(sea, tmp_path):
    deep = (sea + xr.DataArray([0.0, 1, 2], {"depth": [0.0, 10, 20]})).fillna(0)
    rng = np.random.default_rng(0)
    track = {
        "time": sea.time.values,
        **{axis: rng.choice(deep[axis], 240) for axis in ("lon", "lat", "depth")},
    }
    seen = deep.sel({axis: xr.DataArray(values) for axis, values in track.items()}).to_dataframe()
    seen = seen.reset_index(drop=True).assign(
        level=lambda t: t.level + 0.3, lat=lambda t: t.lat + rng.random(240) / 9
    )
    _, html = page_of(tmp_path, deep, seen, method="regression")
    assert "near z = 10" in html
    assert "stations gain" not in html


def test_a_climate_series_is_judged_by_its_distribution(tmp_path):
    rng, time = np.random.default_rng(0), pd.date_range("2000-01-01", periods=3000)
    run, seen = (pd.DataFrame({"time": time, "heat": rng.normal(mean, 2, 3000)}) for mean in (11, 10))
    _, html = page_of(tmp_path, run, seen, method="quantile")
    assert "quantile error at later times" in html
    assert "means of each year" in html


def test_rain_shows_its_storm_and_its_totals(tmp_path):
    rng, time = np.random.default_rng(0), pd.date_range("2020-01-01", periods=200, freq="h")
    showers = rng.gamma(2, 1, 200) * (rng.random(200) < 0.3)
    showers[[121, 122, 123]] = 12, 20, 12
    rain = xr.DataArray(
        showers[:, None, None] * np.ones((3, 3)), {"time": time, "x": range(3), "y": range(3)}
    )
    run = rain.assign_attrs(units="mm/h").to_dataset(name="rain")
    seen = (2 * run.isel(x=[0, 2], y=[1])).to_dataframe().reset_index()
    corrector = dm.fit_corrector(run, seen, method="regression")
    estimates = corrector.estimates(run, observations=seen)[0][1]
    own = estimates.applications["rain"]
    subject = Subject(estimates, "rain", match(own.field, own.observations), corrector.evidence["rain"])
    assert subject.event.frame == 122
    factor, label = totals.to_total(subject, 200)
    raw, corrected = factor * totals.means(subject, 0, 200)
    assert label == "total rain (mm)"
    assert raw == pytest.approx(showers.sum())
    assert corrected[1] == pytest.approx(2 * showers.sum(), rel=0.05)


def test_a_steady_mesh_gets_profiles(tmp_path):
    x, y = np.random.default_rng(0).uniform(0, [8, 2], (600, 2)).T
    rakes = pd.DataFrame({"x": np.repeat([1.0, 3, 5, 7], 8), "y": np.tile(np.linspace(0.3, 1.7, 8), 4)})
    mesh = pd.DataFrame({"x": x, "y": y, "u": y})
    _, html = page_of(tmp_path, mesh, rakes.assign(u=1.5 * rakes.y), method="regression")
    assert ">Profiles<" in html
    assert "largest event" not in html


def test_a_large_grid_is_thinned_for_drawing():
    from dynamend.core.sites import Sites

    positions = np.indices((1000, 500)).reshape(2, -1).T.astype(float)
    index, thinned = maps.plan(Sites(("x", "y"), positions, (1000, 500)))
    assert thinned.shape == (334, 250)
    np.testing.assert_array_equal(thinned.positions, positions[index])
