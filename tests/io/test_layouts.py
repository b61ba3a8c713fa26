from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dynamend import InputError, Reading
from dynamend.io.read.problem import gather, gather_fields, to_dates


def assert_is_the_grid(field, values):
    lon, lat = field.sites.positions.T
    assert (field.sites.axes, field.sites.shape) == (("lon", "lat"), (4, 3))
    assert [line.tolist() for line in field.sites.lines] == [[10, 11, 12, 13], [50, 51, 52]]
    assert field.times.tolist() == [1577836800 + 21600 * k for k in range(5)]
    np.testing.assert_array_equal(values(field), 1000 * np.arange(5)[:, None] + 10 * (lon - 10) + lat - 50)


FORMS = {
    **{
        " ".join(order): lambda g, order=order: g.transpose(*order)
        for order in permutations(("time", "lat", "lon"))
    },
    "falling latitude and time": lambda g: g.isel(lat=[2, 1, 0], time=[4, 3, 2, 1, 0]),
    "a repeated frame": lambda g: g.isel(time=[0, 1, 1, 2, 3, 4]),
    "a single level": lambda g: g.expand_dims(height=[2.0], axis=1),
    "a label on each frame": lambda g: g.assign_coords(expver=("time", ["0001"] * 5), number=0),
    "plain variables": lambda g: g.rename_dims(lon="i", lat="j").drop_indexes(["lon", "lat"]).reset_coords(),
    "a mesh grid": lambda g: xr.Dataset(
        {"level": (("time", "j", "i"), g.level.values)},
        {
            "time": g.time,
            **{
                n: (("j", "i"), a)
                for n, a in zip(("nav_lon", "nav_lat"), np.meshgrid(g.lon, g.lat), strict=True)
            },
        },
    ),
    "a list of cells": lambda g: g.stack(cell=("lat", "lon")).reset_index("cell"),
    "an array": lambda g: g.level,
    "an indexed table": lambda g: g.to_dataframe(),
    "a shuffled table": lambda g: g.to_dataframe().reset_index().sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_grid_is_the_same_field(form, grid, values):
    assert_is_the_grid(gather_fields(FORMS[form](grid))["level"], values)


def test_options_name_unusual_axes(grid, values):
    odd, reading = grid.rename(lon="a", lat="b"), Reading(lon="a", lat="b")
    assert_is_the_grid(gather_fields(odd, reading=reading)["level"], values)
    assert_is_the_grid(gather_fields(odd.to_dataframe(), reading=reading)["level"], values)


@pytest.mark.parametrize(
    ("lon", "line", "first"),
    [([178, 179, -180, -179], [178, 179, 180, 181], 0), ([0, 1, 358, 359], [-2, -1, 0, 1], 20)],
)
def test_a_grid_ascends_across_the_end_of_its_range(lon, line, first, grid, gauges, values):
    problem = gather(grid.assign_coords(lon=lon), gauges.assign(lon=line[2] + 0.5 - 360))
    assert problem.fields["level"].sites.lines[0].tolist() == line
    assert values(problem.fields["level"])[0, 0] == first
    assert set(problem.observations["level"].points.places.positions[:, 0]) == {line[2] + 0.5}


def test_global_forcing_is_cut_away_from_the_simulation(grid, values):
    lon = np.arange(0, 360.0, 10)
    wind = xr.DataArray(lon, {"lon": lon}, name="wind").expand_dims(time=grid.time, lat=[40.0, 60])
    field = gather_fields(grid.assign_coords(lon=[-2, -1, 0, 1]), forcing=wind)["wind"]
    assert field.sites.lines[0].tolist() == list(range(-180, 180, 10))
    np.testing.assert_array_equal(values(field)[0], field.sites.positions[:, 0] % 360)


@pytest.mark.parametrize(("calendar", "lacking"), [("noleap", "2020-02-29"), ("360_day", "2020-01-31")])
def test_observations_and_forcing_meet_a_model_calendar_by_date(calendar, lacking, values):
    times = xr.date_range("2020-01-01", periods=90, calendar=calendar, use_cftime=True)
    seen = pd.DataFrame({"time": [lacking, "2020-03-02"], "u": [1.0, 2.0]})
    problem = gather(xr.Dataset({"u": ("time", np.arange(90.0))}, {"time": times}), seen, forcing=seen)
    frame = [time.strftime("%m-%d") for time in times].index("03-02")
    expected = problem.fields["u"].times[frame]
    np.testing.assert_equal(problem.observations["u"].points.times, [np.nan, expected])
    assert problem.fields["u_forcing"].times.tolist() == [expected]
    assert values(problem.fields["u_forcing"]).tolist() == [[2]]
    assert to_dates(expected, calendar) == np.datetime64("2020-03-02")


def test_a_table_may_have_a_model_calendar():
    table = pd.DataFrame({"time": ["2001-02-29", "2001-02-30", "2001-03-01"], "u": [1.0, 2, 3]})
    field = gather_fields(table, reading=Reading(calendar="360_day"))["u"]
    assert (field.calendar, np.diff(field.times).tolist()) == ("360_day", [86400, 86400])


def test_depths_meet_heights(grid, gauges):
    levels = grid.expand_dims(z=[-20.0, -10, 0])
    assert gather(levels, gauges.assign(depth=5)).observations["level"].points.places.positions[0, 2] == -5
    with pytest.raises(InputError, match="--level"):
        gather(levels, gauges)
    assert (
        gather(levels, gauges, reading=Reading(level=0)).observations["level"].points.places.positions[0, 2]
        == 0
    )


def test_a_spectrum_is_not_taken_for_a_third_axis(grid, gauges):
    with pytest.raises(InputError, match=r"freq.*neither time nor space"):
        gather(grid.expand_dims(freq=[1, 2]), gauges, variables=["level"])


def test_a_station_table_has_gaps_and_static_columns(gauges, values):
    fields = gather_fields(gauges.assign(depth=[4, 9, 4], note="fine", year=2020))
    assert list(fields) == ["level", "depth"]
    np.testing.assert_equal(values(fields["level"]), [[1, 2], [3, np.nan]])
    assert (fields["depth"].times, values(fields["depth"]).tolist()) == (None, [[4, 9]])
    assert gather_fields(gauges.assign(rain=0), static=())["rain"].times is not None


def test_a_row_number_is_no_station_and_a_gauge_may_be_a_measurement():
    table = pd.DataFrame(
        {"id": range(8), "time": range(8), "T": np.arange(8) + 0.5, "gauge": np.arange(8) + 0.25}
    )
    for each in (table, table.drop(columns="gauge")):
        fields = gather_fields(each)
        assert list(fields) == list(each.columns[2:])
        assert len(fields["T"].sites) == 1


def test_a_steady_simulation_has_one_frame():
    table = pd.DataFrame({"x": [0.0, 1, 2], "T": [5.0, 6, 7]})
    problem = gather(table, table[:2])
    assert (problem.fields["T"].times.tolist(), problem.observations["T"].points.times.tolist()) == (
        [0],
        [0, 0],
    )


@pytest.mark.parametrize(
    ("name", "on_land", "attrs", "option"),
    [
        ("mask", 0, {}, None),
        ("land_mask", 1, {}, None),
        ("mask", 1, {"flag_values": [0, 1], "flag_meanings": "sea land"}, None),
        ("mask", 1, {"long_name": "mask (1 = land, 0 = sea)"}, None),
        ("kind", 0, {}, "kind"),
        ("kind", 1, {}, "kind=1"),
    ],
)
def test_a_mask_blanks_land_and_is_no_predictor(name, on_land, attrs, option, grid, values):
    mask = xr.where(grid.lon + 0 * grid.lat == 13, on_land, 1 - on_land).assign_attrs(attrs)
    fields = gather_fields(grid.assign({name: mask}), reading=Reading(mask=option))
    assert list(fields) == ["level"]
    assert (np.isnan(values(fields["level"])) == (fields["level"].sites.positions[:, 0] == 13)).all()


def test_the_side_of_a_mask_that_holds_one_value_is_land(grid, values):
    land = grid.lon + 0 * grid.lat == 13
    field = gather_fields(grid.where(~land, 0).assign(mask=land))["level"]
    assert (np.isnan(values(field)) == (field.sites.positions[:, 0] == 13)).all()


@pytest.mark.parametrize("bare", [False, True])
def test_a_mask_may_have_its_own_file(bare, grid, values, tmp_path):
    grid = grid.isel(lat=[2, 1, 0])
    mask = (grid.lat + 0 * grid.lon < 52).astype(int).to_dataset(name="sea")
    (mask.drop_vars(["lon", "lat"]) if bare else mask).to_netcdf(tmp_path / "mask.nc")
    field = gather_fields(grid, reading=Reading(mask=tmp_path / "mask.nc"))["level"]
    assert (np.isnan(values(field)) == (field.sites.positions[:, 1] == 52)).all()


def test_a_weather_model_keeps_its_land(grid, values):
    weather = grid.rename(level="t2m").assign(land_mask=grid.lon + 0 * grid.lat > 11)
    assert np.isfinite(values(gather_fields(weather)["t2m"])).all()


def test_roms_currents_are_centred_rotated_and_masked(values):
    eta, xi = np.mgrid[:4, :5]
    rho, sea = ("eta_rho", "xi_rho"), xi < 4
    s_attrs = {
        "standard_name": "ocean_s_coordinate_g2",
        "formula_terms": "s: s_rho C: Cs_r depth: h depth_c: hc",
    }
    roms = xr.Dataset(
        {
            "u": (("ocean_time", "s_rho", "eta_u", "xi_u"), np.ones((2, 2, 4, 1)) * [0.5, 1.5, 2.5, 77]),
            "v": (("ocean_time", "s_rho", "eta_v", "xi_v"), np.full((2, 2, 3, 5), 10.0)),
            "mask_u": (("eta_u", "xi_u"), 1.0 * sea[:, 1:]),
            "mask_rho": (rho, 1.0 * sea),
            "angle": (rho, np.full((4, 5), np.pi / 2)),
            "h": (rho, np.full((4, 5), 100.0)),
            "Cs_r": ("s_rho", [-0.5, -0.1]),
            "hc": 100.0,
            "lon_u": (("eta_u", "xi_u"), np.zeros((4, 4))),
            "lat_u": (("eta_u", "xi_u"), np.zeros((4, 4))),
            "lon_rho": (rho, 10 - eta + 0.01 * xi),
            "lat_rho": (rho, 60 + xi + 0.01 * eta),
        },
        {
            "ocean_time": pd.date_range("2020", periods=2),
            "s_rho": ("s_rho", [-0.75, -0.25], s_attrs | {"positive": "up"}),
        },
    )
    seen = pd.DataFrame({"time": ["2020-01-01"], "lon": 9.0, "lat": 61.0, "depth": 30, "u": 0.0})
    problem = gather(roms, seen, variables=["u"])
    assert problem.pairs == {"u_eastward": "u"}
    east, north = (values(problem.fields[name])[0].reshape(4, 5, 2) for name in ("u_eastward", "v_northward"))
    np.testing.assert_allclose(east[:, :4], -10)  # the grid's second axis points west
    np.testing.assert_allclose(north[1, :, 0], [0.5, 1, 2, 1.25, np.nan])
    np.testing.assert_allclose(problem.fields["u_eastward"].sites.positions[:2, 2], [-62.5, -17.5])


def test_dimensions_without_coordinates_count_from_zero_and_ids_are_names():
    field = gather_fields(xr.Dataset({"u": (("time", "y", "x"), np.ones((2, 3, 4)))}))["u"]
    assert (field.times.tolist(), field.sites.axes, field.sites.shape) == ([0, 1], ("x", "y"), (4, 3))
    rivers = xr.Dataset({"q": (("time", "feature_id"), np.ones((2, 2)))}, {"feature_id": [5003, 77]})
    assert gather_fields(rivers)["q"].sites.names == ("5003", "77")
