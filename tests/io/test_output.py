import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dynamend import InputError, Reading, open_data, save_data
from dynamend.io.read.problem import gather_fields
from dynamend.io.write import gridded_output
from dynamend.io.write.output import corrected_like, with_columns, write_corrected
from dynamend.io.write.saving import check_outputs


@pytest.fixture
def awkward(grid):
    data = grid.assign(wind=-grid.level).expand_dims(height=[2.0]).isel(lat=[2, 1, 0], time=[3, 0, 1, 4, 2])
    return data.transpose("lon", "time", "height", "lat").assign_attrs(title="A run", history="made")


def test_a_dataset_keeps_its_layout_and_attributes(awkward, plus_one):
    result = corrected_like(awkward, plus_one(gather_fields(awkward)["level"]))
    xr.testing.assert_equal(result.level, awkward.level + 1)
    xr.testing.assert_equal(result.wind, awkward.wind)
    assert result.level_std.attrs["units"] == "m"
    assert result.level.attrs["ancillary_variables"] == "level_std level_lower level_upper"
    assert (result.lat.units, result.time.standard_name, awkward.lat.attrs) == ("degrees_north", "time", {})
    assert result.title == "A run"
    assert result.history.endswith("corrected level\nmade")
    assert "level_std" not in awkward


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_streaming_writes_what_is_returned(name, awkward, plus_one, tmp_path, monkeypatch):
    monkeypatch.setattr(gridded_output, "_LARGE", 10)
    field = gather_fields(awkward)["level"]
    save_data(awkward, tmp_path / name)  # an earlier output is replaced
    write_corrected(awkward, plus_one(field), tmp_path / name)
    result = open_data(tmp_path / name)
    xr.testing.assert_equal(result, corrected_like(awkward, plus_one(field)))
    assert result.level_upper.attrs["units"] == "m"
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_corrected_values_are_not_squeezed_into_the_inputs_packing(grid, plus_one, tmp_path):
    grid.level.attrs["valid_max"] = np.int16(32767)
    packing = {"dtype": "int16", "scale_factor": 4032 / 32767, "_FillValue": -32768}
    grid.to_netcdf(tmp_path / "packed.nc", encoding={"level": packing})
    field = gather_fields(tmp_path / "packed.nc")["level"]
    write_corrected(tmp_path / "packed.nc", plus_one(field), tmp_path / "out.nc")
    level = xr.load_dataset(tmp_path / "out.nc", decode_cf=False).level
    assert float(level.max()) == pytest.approx(4033)
    assert not {"scale_factor", "valid_max"} & set(level.attrs)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.xlsx", "out.nc"])
def test_a_table_keeps_its_rows_in_any_format(name, gauges, plus_one, tmp_path, values):
    table = gauges[::-1].replace("B", "=B1+1")
    field = gather_fields(table)["level"]
    write_corrected(table, plus_one(field), tmp_path / name)
    result = open_data(tmp_path / name)
    assert np.asarray(result["level"]).tolist() == [4, 3, 2]
    assert np.asarray(result["station"]).tolist() == ["007", "=B1+1", "007"]
    np.testing.assert_equal(values(gather_fields(result)["level_upper"]), values(field) + 2)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    import openpyxl

    table = pd.DataFrame({"station": ["=1+1", "-12", "@A"], "u": -1.5})
    save_data(table, tmp_path / "out.csv")
    save_data(table, tmp_path / "out.xlsx")
    assert (tmp_path / "out.csv").read_text().split() == ["station,u", "'=1+1,-1.5", "-12,-1.5", "'@A,-1.5"]
    assert {cell.data_type for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]} == {"s"}


def test_a_grid_can_be_written_as_a_table(grid, plus_one, tmp_path):
    write_corrected(grid, plus_one(gather_fields(grid)["level"]), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").level.tolist() == (grid.level.values.ravel() + 1).tolist()


def test_wide_tables_and_headings_with_units_keep_their_form(gauges, plus_one):
    wide, reading = (
        pd.DataFrame({"time": [0, 1], "B [m]": [1.0, 2], "007 [m]": [3.0, 4]}),
        Reading(stations=gauges),
    )
    field = gather_fields(wide, names=["level"], reading=reading)["level"]
    result = corrected_like(wide, plus_one(field), reading)
    assert field.units == "m"
    assert result[["B [m]", "007 [m]", "007_upper"]].to_numpy().tolist() == [[2, 4, 5], [3, 5, 6]]


def test_added_columns_leave_the_others_alone(gauges):
    table = gauges.set_index(pd.Index([5, 5, 1]))
    result = with_columns(table, {"u": np.arange(3.0)})
    pd.testing.assert_frame_equal(result.drop(columns="u"), table)
    assert result.u.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_a_failure_midway_keeps_the_earlier_output(name, grid, plus_one, tmp_path):
    def failing():
        yield next(plus_one(gather_fields(grid)["level"])["level"])
        raise KeyboardInterrupt

    save_data(grid, tmp_path / name)
    with pytest.raises(KeyboardInterrupt):
        write_corrected(grid, {"level": failing()}, tmp_path / name)
    xr.testing.assert_equal(open_data(tmp_path / name), grid)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("output", "other", "message"),
    [
        ("run_1.nc", "model.dyn", "also an input"),
        ("link.nc", "model.dyn", "also an input"),
        ("out.nc", "run_1.nc", "also an input"),
        ("out.nc", "out.nc", "two outputs"),
        ("out.docx", "model.dyn", "no format"),
        ("absent/out.nc", "model.dyn", "does not exist"),
        ("notes.zarr", "model.dyn", "is a folder"),
    ],
)
def test_outputs_are_checked_before_any_work(output, other, message, written, tmp_path):
    (tmp_path / "link.nc").symlink_to(written("data", "run_1.nc"))
    (tmp_path / "notes.zarr").mkdir()
    with pytest.raises(InputError, match=message):
        check_outputs(tmp_path / output, [tmp_path / other], [tmp_path / "run_*.nc", None])


def test_a_planar_table_comes_back_from_netcdf(grid, tmp_path, values):
    table = grid.rename(lon="x", lat="y").to_dataframe().rename(columns={"level": "sea level [m]"})
    save_data(table, tmp_path / "out.nc")
    field = gather_fields(tmp_path / "out.nc")["sea_level"]
    assert (field.units, field.sites.shape) == ("m", (4, 3))
    np.testing.assert_equal(values(field), values(gather_fields(grid)["level"]))


def test_an_index_of_dates_is_saved_as_the_time(tmp_path):
    save_data(pd.DataFrame({"u": [1.5]}, pd.to_datetime(["2020-01-02"])), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["time,u", "2020-01-02,1.5"]
