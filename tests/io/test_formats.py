import json
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr

from dynamend import InputError, Reading, open_data, score
from dynamend.io.read.description import as_text, describe
from dynamend.io.read.problem import gather, gather_fields


@pytest.fixture
def assert_same(values):
    def check(field, data, tolerance=0.0):
        expected = gather_fields(data)["level"]
        assert (field.sites.axes, field.sites.shape) == (expected.sites.axes, expected.sites.shape)
        np.testing.assert_allclose(field.sites.positions, expected.sites.positions, atol=1e-6)
        np.testing.assert_array_equal(field.times, expected.times)
        np.testing.assert_allclose(values(field), values(expected), rtol=0, atol=tolerance)
        np.testing.assert_array_equal(field.read(1, 4), values(field)[1:4])

    return check


@pytest.fixture
def plane(grid):
    return grid.rename(lon="x", lat="y").assign_coords(time=np.arange(5) / 4)


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA", "NETCDF4"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_netcdf_is_read_whole_or_refused(kind, unlimited, grid, tmp_path, written, assert_same):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "run.nc", "w", format=kind) as file:
        grid.dump_to_store(xr.backends.NetCDF4DataStore(file), unlimited_dims=unlimited)
    assert_same(gather_fields(tmp_path / "run.nc")["level"], grid)
    with pytest.raises(InputError, match=r"cut\.nc.*cut short"):
        open_data(written((tmp_path / "run.nc").read_bytes()[:-16], "cut.nc"))


@pytest.mark.parametrize(
    "frames",
    [[[3, 4], [0, 1, 2]], [[0, 1, 2, 3], [2, 3, 4]], range(5)],
    ids=["unordered", "restart", "snapshots"],
)
def test_a_split_run_is_one_run(frames, grid, tmp_path, assert_same):
    for number, part in enumerate(frames):
        grid.isel(time=part).transpose("lon", ...).to_netcdf(tmp_path / f"run_{number}.nc")
    assert_same(gather_fields(tmp_path / "run_*.nc")["level"], grid)


def test_each_variable_may_have_its_own_files(grid, tmp_path, assert_same):
    for name in ("level", "wind"):
        for number, part in enumerate(([0, 1], [2, 3, 4])):
            grid.isel(time=part).rename(level=name).to_netcdf(tmp_path / f"{name}{number}.nc")
    assert_same(gather_fields(tmp_path / "*.nc")["wind"], grid)


@pytest.mark.parametrize(
    ("other", "message"),
    [(lambda g: g, "same time"), (lambda g: g.isel(time=[4]).assign_coords(lon=g.lon + 1), "differ in lon")],
)
def test_files_of_different_runs_are_refused(other, message, grid, tmp_path):
    grid.to_netcdf(tmp_path / "a.nc")
    other(grid).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match=message):
        open_data(tmp_path / "*.nc")


def test_station_files_keep_their_names_positions_and_units(grid, tmp_path):
    for name, lon, units in (("A", 10, "m"), ("B", 11, "cm")):
        series = grid.sel(lon=lon, lat=50).assign_attrs(name=name)
        series.level.attrs["units"] = units
        series.to_netcdf(tmp_path / f"{lon}.nc")
    field = gather_fields(tmp_path / "*.nc")["level"]
    assert (field.sites.names, field.sites.positions.tolist()) == (("A", "B"), [[10, 50], [11, 50]])
    assert (field.units, field.read(1, 2).tolist()) == ("m", [[1000, pytest.approx(10.1)]])


def test_zarr_3(grid, tmp_path, assert_same):
    grid.to_zarr(tmp_path / "run.zarr", consolidated=False)
    assert_same(gather_fields(tmp_path / "run.zarr")["level"], grid)


def test_grib_forecast_steps_are_at_their_valid_times(grid, tmp_path, written, assert_same):
    import eccodes

    keys = {"Ni": 4, "Nj": 3, "iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1}
    for axis, first, last in (("longitude", 10, 13), ("latitude", 52, 50)):
        keys |= {f"{axis}OfFirstGridPointInDegrees": first, f"{axis}OfLastGridPointInDegrees": last}
    with (tmp_path / "run.grib2").open("wb") as file:
        for frame, level in enumerate(grid.level.values):
            for name in ("2t", "10u"):
                message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
                when = {"dataDate": 20200101, "dataTime": 0, "step": 6 * frame, "shortName": name}
                eccodes.codes_set_key_vals(message, keys | when)
                eccodes.codes_set_values(message, level[::-1].ravel())
                eccodes.codes_write(message, file)
    fields = gather_fields(tmp_path / "run.grib2")
    assert {name: field.units for name, field in fields.items()} == {"t2m": "K", "u10": "m s**-1"}
    assert_same(fields["t2m"], grid, 1e-3)
    assert [path.name for path in tmp_path.iterdir()] == ["run.grib2"]
    with pytest.raises(InputError, match="cut short"):
        open_data(written((tmp_path / "run.grib2").read_bytes()[:-20], "cut.grib2"))


def test_ugrid_faces_lie_at_their_centres():
    topology = {
        "cf_role": "mesh_topology",
        "node_coordinates": "east north",
        "face_node_connectivity": "corners",
    }
    mesh = xr.Dataset(
        {
            "mesh": ((), 0, topology),
            "east": ("n", [0.0, 2, 2, 0, 5]),
            "north": ("n", [0.0, 0, 2, 2, 4]),
            "corners": (("f", "four"), [[1, 2, 3, 4], [2, 5, 3, np.nan]], {"start_index": 1}),
            "level": (("time", "f"), [[1.0, 2], [3, 4]], {"mesh": "mesh", "location": "face"}),
            "speed": (("time", "n"), np.ones((2, 5)), {"mesh": "mesh", "location": "node"}),
        },
        {"time": [0, 1]},
    )
    fields = gather_fields(mesh)
    assert list(fields) == ["level", "speed"]
    assert fields["level"].sites.positions.tolist() == [[1, 1], [3, 2]]
    assert fields["speed"].sites.positions[4].tolist() == [5, 4]


def test_mike_meshes_and_grids(grid, tmp_path, written, values, assert_same):
    import mikeio

    def write(name, data, geometry):
        item = mikeio.ItemInfo("level", mikeio.EUMType.Water_Level)
        mikeio.DataArray(data, time=grid.time.to_index(), geometry=geometry, item=item).to_dfs(
            tmp_path / name
        )
        return gather_fields(tmp_path / name)

    nodes = np.array([[0, 50, -3], [3, 50, -3], [3, 53, -6], [0, 53, -9]], float)
    mesh = mikeio.spatial.GeometryFM2D(nodes, [[0, 1, 2], [0, 2, 3]], projection="LONG/LAT")
    fields = write("run.dfsu", np.arange(10.0).reshape(5, 2), mesh)
    assert (fields["level"].sites.positions.tolist(), fields["level"].units) == ([[2, 51], [1, 52]], "m")
    assert (fields["level"].read(1, 2).tolist(), values(fields["bed_level"]).tolist()) == (
        [[2, 3]],
        [[-4, -6]],
    )
    lattice = mikeio.Grid2D(x=grid.lon.values, y=grid.lat.values, projection="LONG/LAT")
    assert_same(write("run.dfs2", grid.level.values, lattice)["level"], grid)
    with pytest.raises(InputError, match="cut short"):
        open_data(written((tmp_path / "run.dfsu").read_bytes()[:-6], "cut.dfsu"))


def test_vtk_series(plane, tmp_path, written, assert_same):
    import pyvista

    files = [{"name": f"step_{k}.vtu", "time": time} for k, time in enumerate(plane.time.values.tolist())]
    for file, level in zip(files, plane.level.values, strict=True):
        mesh = pyvista.ImageData(dimensions=(5, 4, 2), origin=(9.5, 49.5, 0)).cast_to_unstructured_grid()
        mesh.cell_data["U"] = level.reshape(-1, 1) * [0, 1, 0]
        mesh.field_data["TimeValue"] = [file["time"]]
        mesh.save(tmp_path / file["name"])
    entries = "".join('<DataSet timestep="{time}" file="{name}"/>'.format(**file) for file in files)
    pvd = written(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>', "run.pvd")
    for source in (pvd, written(json.dumps({"files": files}), "run.vtu.series"), tmp_path / "step_*.vtu"):
        assert_same(gather_fields(source)["U_y"], plane)


def test_an_openfoam_case(tmp_path, values):
    def write(name, kind, body):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            f"FoamFile {{ version 2.0; format ascii; class {kind}; object {path.name}; }}\n{body}\n"
        )

    # Two unit cubes in a row. Points 4k to 4k + 3 lie at x = k, and the first face is the shared one.
    points = " ".join(f"({x} {y} {z})" for x in range(3) for y, z in ((0, 0), (1, 0), (1, 1), (0, 1)))
    sides = [(c + k, c + (k + 1) % 4, c + 4 + (k + 1) % 4, c + 4 + k) for c in (0, 4) for k in range(4)]
    faces = " ".join(
        "4({} {} {} {})".format(*face) for face in [(4, 5, 6, 7), (3, 2, 1, 0), (8, 9, 10, 11), *sides]
    )
    write("system/controlDict", "dictionary", "startTime 0; endTime 1; deltaT 0.5; writeInterval 1;")
    write("constant/polyMesh/points", "vectorField", f"12({points})")
    write("constant/polyMesh/faces", "faceList", f"11({faces})")
    write("constant/polyMesh/owner", "labelList", "11(0 0 1 0 0 0 0 1 1 1 1)")
    write("constant/polyMesh/neighbour", "labelList", "1(1)")
    write("constant/polyMesh/boundary", "polyBoundaryMesh", "1(walls { type wall; nFaces 10; startFace 1; })")
    for time, cells in (("0", "uniform 7"), ("0.5", "nonuniform List<scalar> 2(1 2)")):
        walls = "boundaryField { walls { type zeroGradient; } }"
        write(f"{time}/p", "volScalarField", f"dimensions [0 2 -2 0 0 0 0]; internalField {cells}; {walls}")
    field = gather_fields(tmp_path)["p"]
    assert (field.times.tolist(), field.sites.positions.tolist()) == ([0, 0.5], [[0.5], [1.5]])
    assert values(field).tolist() == [[7, 7], [1, 2]]
    write("system/fvSchemes", "dictionary", "ddtSchemes { default steadyState; }")
    probes = pd.DataFrame({"x": [0.5, 1.0], "y": 0.5, "z": 0.5, "p": [1, 1.5]})
    assert score(tmp_path, probes).summary()["estimate"]["p"]["rmse"] == 0


def test_named_arrays_make_a_grid_or_a_table(plane, tmp_path, assert_same):
    arrays = {"t": plane.time.values, "x": plane.x.values, "y": plane.y.values, "level": plane.level.values.T}
    columns = {name: column.to_numpy() for name, column in plane.to_dataframe().reset_index().items()}
    for content in (arrays, columns):
        np.savez(tmp_path / "run.npz", **content)
        scipy.io.savemat(tmp_path / "run.mat", content)
        for name in ("run.npz", "run.mat"):
            assert_same(gather_fields(tmp_path / name)["level"], plane)
    np.savez(tmp_path / "run.npz", **arrays | {"x": arrays["y"], "level": arrays["level"][:3]})
    with pytest.raises(InputError, match="x, y have the same length"):
        open_data(tmp_path / "run.npz")


def test_bare_arrays_get_column_names_and_pickles_are_refused(tmp_path):
    np.save(tmp_path / "runs.npy", np.arange(8).reshape(2, 2, 2))
    assert open_data(tmp_path / "runs.npy").to_dict("list") == {
        "c1": [0, 2, 4, 6],
        "c2": [1, 3, 5, 7],
        "run": [0, 0, 1, 1],
    }
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="pickle"):
        open_data(tmp_path / "objects.npy")


def test_a_workbook_with_a_title_and_several_sheets(grid, gauges, tmp_path):
    with pd.ExcelWriter(tmp_path / "gauges.xlsx") as workbook:
        for name, factor in (("raw", 1), ("checked", 2)):
            table = gauges.assign(time=pd.to_datetime(gauges.time), level=factor * gauges.level)
            table.to_excel(workbook, sheet_name=name, index=False, startrow=2, startcol=1)
            workbook.sheets[name]["A1"] = "Water levels"
    with pytest.raises(InputError, match="--sheet one of: raw, checked"):
        open_data(tmp_path / "gauges.xlsx")
    seen = gather(grid, tmp_path / "gauges.xlsx", reading=Reading(sheet="checked")).observations["level"]
    assert (seen.values.tolist(), seen.points.places.names) == ([2, 4, 6], ("007", "B"))
    assert seen.points.times[0] == 1577858400


@pytest.mark.parametrize("suffix", ["nc", "parquet", "xlsx", "mat", "npz", "pvd"])
def test_a_file_that_is_not_what_it_says_is_explained(suffix, written):
    with pytest.raises(InputError, match=f"run.{suffix}: reading it as"):
        open_data(written("time,u\n0,1\n" * 20, f"run.{suffix}"))


def test_a_missing_extra_is_named(written, monkeypatch):
    monkeypatch.setitem(sys.modules, "mikeio", None)
    with pytest.raises(InputError, match=r"pip install 'dynamend\[mike\]'"):
        open_data(written("data", "run.dfsu"))


def test_a_description_shows_how_a_file_was_understood(grid, gauges):
    assert as_text(describe(grid)).splitlines()[2:] == [
        "times: 5 from 2020-01-01T00:00:00 to 2020-01-02T00:00:00, usually 6 h apart, standard calendar",
        "on 4 × 3 grid, lon 10 to 13, lat 50 to 52:",
        "  level [m]: 0 to 4032, mean 2016",
    ]
    found = describe(gauges.assign(remark="fine"))
    assert (found["roles"]["station"], found["unused"], found["variables"]["level"]["mean"]) == (
        "station",
        ["remark"],
        2,
    )
