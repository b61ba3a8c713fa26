"""Files as well-known models and archives write them."""

import zipfile

import eccodes
import h5py
import mikeio
import numpy as np
import pandas as pd
import pytest
import pyvista
import xarray as xr

import dynamend as dm
from dynamend.io.read.problem import gather_fields

HOURS = pd.date_range("2021", periods=6, freq="h")
RAMP = np.arange(6.0)
COLUMN, ROW = np.meshgrid(np.arange(5.0), np.arange(4.0))
TURN = np.radians(30)
PLANE = (COLUMN + 1j * ROW) * np.exp(1j * TURN) / 100
LON, LAT = PLANE.real + 5, PLANE.imag  # on the equator, where degrees are square


def error(run, name, values, times=HOURS, **place):
    """The RMSE against a sensor, all of whose readings must count."""
    seen = pd.DataFrame({**({} if times is None else {"time": times}), **place, name: values})
    (scores,) = dm.score(run, seen).summary()["estimate"].values()
    assert scores["count"] == len(seen)
    return scores["rmse"]


@pytest.fixture
def wrf(tmp_path):
    surface, shape = ("Time", "south_north", "west_east"), (6, 4, 5)

    def field(values, dims=surface, shape=shape, **attrs):
        return dims, np.broadcast_to(values, shape), attrs

    levels = ("Time", "bottom_top", *surface[1:])
    data = xr.Dataset(
        {
            "Times": ("Time", HOURS.strftime("%Y-%m-%d_%H:%M:%S").to_numpy("S19")),
            "XLONG": field(LON),
            "XLAT": field(LAT),
            "RAINNC": field(
                3 * RAMP[:, None, None] % 10, units="mm", description="ACCUMULATED TOTAL PRECIPITATION"
            ),
            "I_RAINNC": field(3 * RAMP[:, None, None] // 10),
            "PH": field(0.0, ("Time", "bottom_top_stag", *surface[1:]), (6, 3, 4, 5)),
            "PHB": field(
                981 * np.arange(3.0)[:, None, None], ("Time", "bottom_top_stag", *surface[1:]), (6, 3, 4, 5)
            ),
            "U": field(np.array([4.0, 8])[:, None, None], (*levels[:3], "west_east_stag"), (6, 2, 4, 6)),
            "V": field(0.0, (*levels[:2], "south_north_stag", "west_east"), (6, 2, 5, 5)),
        },
        attrs={"BUCKET_MM": 10.0},
    )
    data.to_netcdf(tmp_path / "wrfout_d01")
    return tmp_path / "wrfout_d01"


def test_wrf_rain_in_buckets_and_staggered_wind_aloft(wrf):
    mast = {"lon": LON[1, 2], "lat": LAT[1, 2]}
    assert error(wrf, "RAINNC [mm/h]", 3.0, HOURS[1:], **mast) < 1e-9
    assert error(wrf, "V", 5 * np.sin(TURN), z=75.0, **mast) < 1e-4


def test_nemo_currents_in_files_of_their_own_are_centred_and_turned(tmp_path):
    for name, axis, speed, shift in (("uo", "x", 1.0, 0.5), ("vo", "y", 0.0, 0.5j)):
        where = 5 + (COLUMN + 1j * ROW + shift) * np.exp(1j * TURN) / 100
        values = (
            ("time_counter", "y", "x"),
            np.full((6, 4, 5), speed),
            {"standard_name": f"sea_water_{axis}_velocity"},
        )
        axes = {
            "time_counter": HOURS,
            "nav_lon": (("y", "x"), where.real),
            "nav_lat": (("y", "x"), where.imag),
        }
        xr.Dataset({name: values}, axes).to_netcdf(tmp_path / f"run_grid_{name[0].upper()}.nc")
    assert error(tmp_path / "run_*.nc", "vo", np.sin(TURN), lon=LON[1, 2], lat=LAT[1, 2]) < 1e-4


def test_fvcom_has_exact_times_and_depths_on_elements(tmp_path):
    corners = np.array([[k, k + 1, k + 5] for k in range(14) if k % 5 < 4]).T
    days, sigma = 59215 + RAMP / 24, np.array([[-0.25], [-0.75]]) + np.zeros(20)
    since = {"units": "days since 1858-11-17 00:00:00"}
    terms = {
        "standard_name": "ocean_sigma/general_coordinate",
        "formula_terms": "sigma: siglay eta: zeta depth: h",
    }
    data = xr.Dataset(
        {
            "Itime": ("time", days.astype("i4"), since),
            "Itime2": ("time", (3_600_000 * RAMP).astype("i4"), {"units": "msec since 00:00:00"}),
            "nv": (("three", "nele"), corners + 1),
            "h": ("node", np.full(20, 8.0)),
            "lon": ("node", LON.ravel()),
            "lat": ("node", LAT.ravel()),
            "lonc": ("nele", LON.ravel()[corners].mean(axis=0), {"standard_name": "longitude"}),
            "latc": ("nele", LAT.ravel()[corners].mean(axis=0), {"standard_name": "latitude"}),
            "u": (("time", "siglay", "nele"), RAMP[:, None, None] + np.array([[2.0], [6]]) + 0 * corners[0]),
        },
        {"time": ("time", days.astype("f4"), since), "siglay": (("siglay", "node"), sigma, terms)},
    )
    data.to_netcdf(tmp_path / "fvcom.nc")
    assert error(tmp_path / "fvcom.nc", "u", RAMP + 3, lon=LON[1, 2], lat=LAT[1, 2], depth=3.0) < 1e-9


def test_delft3d_layers_on_a_mesh_with_an_epsg_code():
    x, y = 155_000 + 100 * (COLUMN.ravel() - 2), 463_000 + 100 * (ROW.ravel() - 1.5)  # round Amersfoort
    heights = np.array([-5.0, -3, -1])
    data = xr.Dataset(
        {
            "projected_coordinate_system": ((), 0, {"grid_mapping_name": "Unknown projected", "epsg": 28992}),
            "mesh2d_layer_z": ("mesh2d_nLayers", heights, {"standard_name": "altitude", "units": "m"}),
            "sa1": (
                ("time", "mesh2d_nFaces", "mesh2d_nLayers"),
                np.zeros((6, 1, 1)) + x[:, None] / 1000 + heights,
            ),
        },
        {"time": HOURS}
        | {
            f"mesh2d_face_{axis}": (
                "mesh2d_nFaces",
                values,
                {"standard_name": f"projection_{axis}_coordinate"},
            )
            for axis, values in (("x", x), ("y", y))
        },
    )
    assert error(data, "sa1", 155 - 2, lon=5.387206, lat=52.155174, depth=2.0) < 0.002


def test_icon_takes_its_positions_from_the_grids_file(tmp_path):
    def axis(name, degrees):
        return "cell", np.radians(degrees.ravel()), {"standard_name": name, "units": "radian"}

    mesh = {
        "clon": axis("longitude", LON),
        "clat": axis("latitude", LAT),
        "vertex_of_cell": ("cell", np.zeros(20)),
    }
    xr.Dataset(mesh).to_netcdf(tmp_path / "icon_grid.nc")
    time = "time", 20210101 + RAMP / 24, {"units": "day as %Y%m%d.%f"}
    xr.Dataset({"tas": (("time", "ncells"), RAMP[:, None] + LON.ravel())}, {"time": time}).to_netcdf(
        tmp_path / "icon_out.nc"
    )
    assert error(tmp_path / "icon_*.nc", "tas", RAMP + LON[1, 2], lon=LON[1, 2], lat=LAT[1, 2]) < 1e-6


def test_an_era5_zip_with_two_grids_and_two_versions(tmp_path):
    with zipfile.ZipFile(tmp_path / "download.nc", "w") as archive:
        for name, points in (("t2m", 5), ("swh", 3)):
            line = np.linspace(0, 1, points)
            axes = {"valid_time": HOURS, "expver": [1, 5], "latitude": line, "longitude": line}
            own = (RAMP[:, None] < 4) == [True, False]
            values = np.where(
                own[..., None, None], RAMP[:, None, None, None] + line + 0 * line[:, None], np.nan
            )
            xr.Dataset({name: (tuple(axes), values)}, axes).to_netcdf(tmp_path / "part.nc")
            archive.write(tmp_path / "part.nc", f"{name}.nc")
    for name in ("t2m", "swh"):
        assert error(tmp_path / "download.nc", name, RAMP + 0.3, lon=0.3, lat=0.6) < 1e-9


def test_snapshots_are_at_their_valid_times_not_their_issue_times(tmp_path):
    for k, time in enumerate(HOURS):
        issued = (), HOURS[0] - pd.Timedelta(days=1), {"standard_name": "forecast_reference_time"}
        xr.Dataset({"h": ("x", [k, k])}, {"issue": issued, "time": time, "x": [0.0, 1]}).to_netcdf(
            tmp_path / f"{k}.nc"
        )
    assert error(tmp_path / "*.nc", "h", RAMP, x=0.5) == 0


def write_grib(path, messages):
    """Each message is (value, points along a side, keys), over 0 to 2 E and 2 to 0 N."""
    with path.open("wb") as file:
        for value, points, keys in messages:
            handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            grid = {"Ni": points, "Nj": points, "dataDate": 20210101, "dataTime": 0, "bitsPerValue": 24}
            for axis, first, last in (("latitude", 2.0, 0.0), ("longitude", 0.0, 2.0)):
                grid |= {f"{axis}OfFirstGridPointInDegrees": first, f"{axis}OfLastGridPointInDegrees": last}
            grid |= {f"{axis}DirectionIncrementInDegrees": 2 / (points - 1) for axis in "ij"}
            for key, setting in (grid | keys).items():
                eccodes.codes_set(handle, key, setting)
            eccodes.codes_set_values(handle, np.ravel(value + np.zeros((points, points))))
            eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)
    return path


def rain(first, last, date=20210101):
    keys = {
        "dataDate": date,
        "paramId": 228228,
        "productDefinitionTemplateNumber": 8,
        "typeOfStatisticalProcessing": 1,
    }
    return 2.0 * (last - first), 3, keys | {"stepRange": f"{first}-{last}"}


def test_grib_totals_that_start_afresh_every_six_hours(tmp_path):
    wind = [(np.linspace(0, 2, 5), 5, {"paramId": 165, "step": step}) for step in range(0, 13, 3)]
    path = write_grib(tmp_path / "gfs.grib2", [*wind, rain(0, 3), rain(0, 6), rain(6, 9), rain(6, 12)])
    times = pd.date_range("2021-01-01 03:00", periods=4, freq="3h")
    assert error(path, "tp [mm]", 6.0, times, lon=1.0, lat=1.0) < 1e-6
    assert error(path, "u10", 0.7, times, lon=0.7, lat=1.2) < 1e-6


def test_grib_runs_that_overlap_are_an_archive_of_steps(tmp_path):
    runs = [rain(0, lead, 20210101 + day) for day in range(4) for lead in (12, 24, 36, 48)]
    gauge = pd.DataFrame(
        {"time": pd.date_range("2021", periods=12, freq="12h"), "lon": 1.0, "lat": 1.0, "tp [mm]": 25.0}
    )
    table = dm.score_by_lead(write_grib(tmp_path / "runs.grib", runs), gauge).table
    assert (table.lead.tolist(), table.corrected.tolist()) == ([12, 24, 36, 48], pytest.approx([1] * 4))


def test_a_turned_mike_grid_with_uneven_fractional_steps(tmp_path):
    plane = mikeio.Grid2D(nx=5, ny=4, dx=10, dy=10, origin=(5e5, 6e6), orientation=-30, projection="UTM-32")
    times = HOURS[0] + pd.to_timedelta([0, 0.5, 2, 2.5, 4, 7], "s")
    values = RAMP[:, None, None] + COLUMN + 10 * ROW
    mikeio.DataArray(values, time=times, geometry=plane, item=mikeio.ItemInfo("h")).to_dfs(
        tmp_path / "run.dfs2"
    )
    where = 5e5 + 6e6j + (20 + 10j) * np.exp(1j * TURN)
    assert error(tmp_path / "run.dfs2", "h", RAMP + 12, times, x=where.real, y=where.imag) < 0.01


@pytest.mark.parametrize("form", ["{}: h", "{}"])
def test_a_dfs0_has_an_item_for_each_station(form, tmp_path):
    items = [
        mikeio.DataArray(RAMP + k, time=HOURS, item=mikeio.ItemInfo(form.format(name)))
        for k, name in enumerate("ab")
    ]
    mikeio.Dataset(items).to_dfs(tmp_path / "gauges.dfs0")
    run = xr.Dataset(
        {"h": (("time", "station"), np.c_[RAMP + 1, RAMP])}, {"time": HOURS, "station": ["b", "a"]}
    )
    scores = dm.score(run, tmp_path / "gauges.dfs0").summary()["estimate"]["h"]
    assert (scores["rmse"], scores["count"]) == (0, 12)


def test_a_fine_vtk_mesh_far_from_the_origin_with_invalid_points(tmp_path):
    mesh = pyvista.ImageData(dimensions=(3, 3, 1), origin=(5e5, 6e6, 0))
    mesh.point_data["h"], mesh.point_data["vtkValidPointMask"] = np.arange(9.0), np.arange(9) < 8
    mesh.save(tmp_path / "run.vti")
    assert error(tmp_path / "run.vti", "h", [2.0, 3], None, x=[5e5 + 0.5, 5e5], y=[6e6 + 0.5, 6e6 + 1]) < 1e-9
    assert np.isnan(gather_fields(tmp_path / "run.vti")["h"].read(0, 1)).sum() == 1


def test_matlab_7_3_with_datenums_and_one_position(tmp_path):
    with h5py.File(tmp_path / "gauge.mat", "w", userblock_size=512) as file:
        for name, values in {"time": 738157 + RAMP / 24, "h": RAMP, "lon": [5.0], "lat": [7.0]}.items():
            file.create_dataset(name, data=np.array([values])).attrs["MATLAB_class"] = np.bytes_("double")
    with (tmp_path / "gauge.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    field = gather_fields(
        tmp_path / "gauge.mat", reading=dm.Reading(units={"time": "days since 0000-01-00"})
    )["h"]
    assert (field.times.tolist(), field.sites.positions.tolist()) == (
        [t.timestamp() for t in HOURS],
        [[5, 7]],
    )


def test_ragged_profiles_with_room_to_spare():
    data = xr.Dataset(
        {
            "name": ("station", ["a", "b"], {"cf_role": "timeseries_id"}),
            "row_size": ("profile", [2, 1], {"sample_dimension": "obs"}),
            "index": ("profile", [1, 0], {"instance_dimension": "station"}),
            "time": ("profile", HOURS[:2]),
            "h": ("obs", [1.0, 2, 3, 9]),
        }
    ).assign(depth=("obs", [0.0, 5, 0, 0]))
    field = gather_fields(data, static=())["h"]
    assert (field.sites.names, np.nansum(field.read(0, 2), axis=1).tolist()) == (("a", "b", "b"), [3, 3])


def test_grib_runs_in_files_of_their_own_are_an_archive_too(tmp_path):
    for day in range(3):
        write_grib(tmp_path / f"{day}.grib", [rain(0, lead, 20210101 + day) for lead in (12, 24, 36, 48)])
    assert dm.open_data(tmp_path / "*.grib").tp.shape == (3, 4, 3, 3)
