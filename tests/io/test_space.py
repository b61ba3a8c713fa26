"""Where a value lies: projections, cells, levels and the axes of vectors."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

import dynamend as dm
from dynamend.core.matching import match
from dynamend.io.read.problem import gather, gather_fields

DAYS = pd.date_range("2021", periods=3)
LAMBERT = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": [33.0, 45.0],
    "longitude_of_central_meridian": -97.0,
    "latitude_of_projection_origin": 40.0,
    "earth_radius": 6370000.0,
}
CONE = pyproj.Proj("+proj=lcc +lat_1=33 +lat_2=45 +lon_0=-97 +lat_0=40 +R=6370000")


def steady(values, dims, coords, **attrs):
    return xr.Dataset({"h": (("time", *dims), np.stack([values] * 3), attrs)}, {"time": DAYS, **coords})


def simulated_at(run, variables=None, **place):
    """What a sensor there meets."""
    name = variables or "h"
    case = gather(run, pd.DataFrame({"time": DAYS, **place, name: 0.0}), variables=variables)
    (key,) = case.observations
    return match(case.fields[key], case.observations[key]).simulated[0]


def on_lambert():
    km = 1000 + 50 * np.arange(8.0)
    axes = {
        axis: (axis, km, {"units": "km", "standard_name": f"projection_{axis}_coordinate"}) for axis in "yx"
    }
    return steady(km[:, None] + 10 * km, "yx", axes, grid_mapping="cone").assign(cone=((), 0, LAMBERT))


def test_degrees_and_metres_are_placed_on_a_projected_grid_in_km():
    lon, lat = CONE(1_120_000, 1_230_000, inverse=True)
    assert simulated_at(on_lambert(), lon=lon, lat=lat) == pytest.approx(1230 + 11200)
    assert simulated_at(on_lambert(), **{"x [m]": 1_120_000, "y [m]": 1_230_000}) == pytest.approx(
        1230 + 11200
    )


def test_projected_observations_are_placed_on_a_grid_in_degrees():
    lon, lat = np.arange(-90.0, -70), np.arange(40.0, 60)
    case = gather(
        steady(lat[:, None] + 0 * lon, ("lat", "lon"), {"lon": lon, "lat": lat}),
        on_lambert().isel(x=[0, 7], y=[0, 7]),
    )
    found = match(case.fields["h"], case.observations["h"]).simulated[:2]
    assert found == pytest.approx(CONE([1e6, 1e6], [1e6, 1.35e6], inverse=True)[1])


def test_a_rotated_pole_is_used():
    line = np.arange(-4.0, 5)
    pole = {"grid_north_pole_longitude": -162.0, "grid_north_pole_latitude": 39.25}
    axes = {
        "rlon": ("rlon", line, {"standard_name": "grid_longitude"}),
        "rlat": ("rlat", line, {"standard_name": "grid_latitude"}),
    }
    run = steady(line[:, None] + 10 * line, ("rlat", "rlon"), axes)
    run["pole"] = (), 0, {"grid_mapping_name": "rotated_latitude_longitude", **pole}
    assert simulated_at(run, lon=18.0, lat=52.75) == pytest.approx(2)  # the origin is at 18 E, 50.75 N


def test_kilometres_without_units_are_not_taken_for_metres():
    metres = {axis: (axis, 1e3 * np.arange(9), {"units": "m"}) for axis in "yx"}
    gauges = pd.DataFrame({"time": DAYS, "x": [2.0, 5, 7], "y": [1.0, 6, 3], "h": 0.0})
    with pytest.raises(dm.InputError, match="look like km"):
        gather(steady(np.zeros((9, 9)), "yx", metres), gauges)


@pytest.mark.parametrize("void", [np.nan, 0.0, -1.0])
def test_cells_without_a_position_are_land(void):
    i, j = np.meshgrid(np.arange(8.0), np.arange(8.0))
    lon, lat = (np.where((i < 3) & (j < 3), void, each) for each in (370 + i + j / 9, 50 + j - i / 9))
    run = steady(i, "yx", {"nav_lon": (("y", "x"), lon), "nav_lat": (("y", "x"), lat)})
    assert simulated_at(run, lon=lon[5, 6] - 360, lat=lat[5, 6]) == pytest.approx(6)
    assert np.isnan(gather_fields(run)["h"].read(0, 1)).sum() == 9


def test_a_mesh_in_radians_whose_numbers_are_no_names():
    lon, lat = np.random.default_rng(0).uniform(0, 10, (2, 200))
    axes = {
        "clon": ("node", np.radians(lon), {"standard_name": "longitude", "units": "radian"}),
        "clat": ("node", np.radians(lat), {"standard_name": "latitude", "units": "radian"}),
        "node": np.arange(200),
    }
    run = steady(lon + 2 * lat, ["node"], axes)
    assert simulated_at(run, station=3, lon=5.0, lat=4.0) == pytest.approx(13, abs=0.01)
    assert simulated_at(run, station=3) == pytest.approx(lon[3] + 2 * lat[3])


def test_a_node_without_a_position_keeps_the_output_in_shape():
    lon = np.r_[np.nan, np.arange(1.0, 6)]
    times = pd.date_range("2021", periods=30)
    run = xr.Dataset(
        {"h": (("time", "point"), np.ones((30, 6)))},
        {"time": times, "lon": ("point", lon), "lat": ("point", lon % 2)},
    )
    out = dm.fit_corrector(
        run, pd.DataFrame({"time": times, "lon": 2.0, "lat": 0.0, "h": 2.0}), method="bias"
    ).apply(run)
    assert np.isnan(out.h[0, 0])
    assert out.h[0, 2] == pytest.approx(2, abs=0.01)


def test_a_coarse_cell_meets_the_mean_of_the_pixels_in_it():
    fine, coarse = ((np.arange(count) + 0.5) * 4 / count for count in (12, 4))
    pixels = steady(
        np.random.default_rng(0).normal(size=(12, 12)), ("lat", "lon"), {"lat": fine, "lon": fine}
    )
    run = pixels.coarsen(lat=3, lon=3).mean().assign_coords(lat=coarse, lon=coarse)
    scores = dm.score(run, pixels, baseline=pixels).summary()
    assert (scores["estimate"]["h"]["rmse"], scores["estimate"]["h"]["count"]) == pytest.approx(
        (0, 48), abs=1e-12
    )


def test_a_finer_grid_of_nodes_is_sampled_not_averaged():
    coarse, fine = (
        steady(np.add.outer(x, x), "yx", {"x": x, "y": x})
        for x in (np.linspace(0, 1, 3), np.linspace(0, 1, 9))
    )
    assert dm.score(coarse, fine).summary()["estimate"]["h"]["count"] == 3 * 81


def sigma_mesh(**attrs):
    x, y = np.random.default_rng(0).uniform(0, 5000, (2, 150))
    sigma, bed = -np.linspace(0.05, 0.95, 10), 20 + x / 500
    level = {
        "standard_name": "ocean_sigma_coordinate",
        "formula_terms": "sigma: layer eta: s1 depth: bed",
        **attrs,
    }
    values = 15 + np.outer(bed, sigma) / 2 + y[:, None] / 1000
    axes = {"x": ("face", x), "y": ("face", y), "layer": ("layer", sigma, level)}
    return steady(values, ("face", "layer"), axes).assign(
        bed=("face", bed), s1=(("time", "face"), np.zeros((3, 150)))
    )


def test_a_layered_mesh_is_interpolated_across_columns_and_then_within_them():
    assert simulated_at(sigma_mesh(), "h", x=2500.0, y=2000.0, depth=8.0) == pytest.approx(15 - 4 + 2)


def test_layers_that_cannot_be_put_in_metres_are_refused():
    with pytest.raises(dm.InputError, match="only the numbers of its layers"):
        simulated_at(sigma_mesh().drop_vars("bed"), "h", x=2500.0, y=2000.0, depth=0.5)


def test_hybrid_levels_meet_pressures_in_other_units():
    terms = {
        "standard_name": "atmosphere_hybrid_sigma_pressure_coordinate",
        "formula_terms": "ap: ap b: b ps: ps",
    }
    ap, b, surface = (
        np.array([0.0, 5e3, 1e4]),
        np.array([1.0, 0.7, 0.3]),
        np.array([[1e5, 9.8e4], [9.9e4, 9.6e4]]),
    )
    axes = {"lev": ("lev", b, terms), "lat": [0.0, 1], "lon": [0.0, 1]}
    run = steady(ap[:, None, None] + b[:, None, None] * surface, tuple(axes), axes)
    run = run.assign(
        ap=("lev", ap), b=("lev", b), ps=(("time", "lat", "lon"), [surface] * 3, {"units": "Pa"})
    )
    assert simulated_at(run, "h", lon=0.3, lat=0.6, **{"z [hPa]": 850.0}) == pytest.approx(85000)


@pytest.mark.parametrize(("positive", "levels"), [("down", [-2.0, 0, 10]), ("up", [2.0, 0, -10])])
def test_positive_says_which_way_levels_count(positive, levels):
    axes = {"z": ("z", levels, {"positive": positive}), "x": [0.0, 1]}
    run = steady(np.array([[-2.0] * 2, [0] * 2, [10] * 2]), tuple(axes), axes)
    assert simulated_at(run, x=0.5, depth=1.0) == pytest.approx(1)


def test_wind_along_a_projected_grid_is_turned_to_east_and_north():
    run = on_lambert()
    run = run.assign(
        u=(0 * run.h + 10).assign_attrs(standard_name="x_wind", grid_mapping="cone"),
        v=(0 * run.h).assign_attrs(standard_name="y_wind", grid_mapping="cone"),
    )
    lon, lat = CONE(1.15e6, 1.15e6, inverse=True)
    turn = np.radians(CONE.get_factors(lon, lat).meridian_convergence)
    found = [simulated_at(run, name, lon=lon, lat=lat) for name in "uv"]
    assert found == pytest.approx([10 * np.cos(turn), -10 * np.sin(turn)], abs=0.01)
    mast = xr.Dataset(
        {"u": ("time", np.ones(3), {"standard_name": "eastward_wind"})},
        {"time": DAYS, "lon": lon, "lat": lat},
    )
    with pytest.raises(dm.InputError, match="both of the simulation's components"):
        gather(run.drop_vars("v"), mast)


@pytest.mark.parametrize("placed", [True, False])
def test_a_named_sensor_meets_its_own_depth_at_its_station(placed):
    depth = np.array([1.0, 3, 7])
    axes = {"station": list("ABC"), "depth": depth}
    axes |= {"lon": ("station", [1.0, 2, 3]), "lat": ("station", [50.0, 52, 51])} if placed else {}
    run = steady(np.add.outer([0, 10, 20], depth), ("station", "depth"), axes)
    assert simulated_at(run, station="B", depth=4.0) == pytest.approx(14)
