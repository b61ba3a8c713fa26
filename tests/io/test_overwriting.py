"""What writing leaves as it was."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import red_noise

import dynamend as dm


@pytest.fixture
def corrector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = pd.DataFrame(
        {"time": np.arange(60), "h": red_noise(60, 0.8, 0), "count": pd.array([7] * 59 + [None])}
    )
    run.assign(note="a\x0bb").to_csv("run.csv", index=False)
    run.assign(h=run.h + 1).drop(columns="count").to_csv("seen.csv", index=False)
    return dm.fit_corrector("run.csv", "seen.csv", method="bias", predictors=[])


@pytest.mark.parametrize(
    "write",
    [
        lambda corrector: corrector.write("run.csv", "run.csv"),
        lambda corrector: corrector.write("seen.csv", "run.csv"),
        lambda corrector: corrector.write("run.csv", dm.open_data("r*.csv")),
        lambda corrector: dm.save_data(corrector.apply("run.csv"), "run.csv"),
        lambda corrector: corrector.save("seen.csv"),
    ],
)
def test_no_input_is_replaced(corrector, write, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(dm.InputError, match="another name"):
        write(corrector)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("suffix", [".csv", ".zarr"])
def test_links_and_permissions_survive(corrector, suffix, tmp_path):
    target, link = tmp_path / f"first{suffix}", tmp_path / f"latest{suffix}"
    corrector.write(target, pd.read_csv("run.csv")[:5])
    target.chmod(0o700)
    link.symlink_to(target)
    corrector.write(link, "run.csv")
    assert (link.is_symlink(), target.stat().st_mode & 0o777, dm.open_data(target).h.size) == (
        True,
        0o700,
        60,
    )


def test_whole_numbers_and_odd_characters_of_a_table_are_kept(corrector, tmp_path):
    corrector.write("out.csv", "run.csv")
    corrector.write("out.xlsx", "run.csv")
    assert (tmp_path / "out.csv").read_text().split("\n")[1].split(",")[2] == "7"
    assert len(dm.open_data("out.xlsx")) == 60


@pytest.mark.parametrize("size", [10, 200_000])
def test_integers_with_a_fill_value_stay_integers(size, tmp_path):
    codes = np.arange(size, dtype="i4") - 1
    xr.Dataset({"code": ("cell", codes, {"_FillValue": np.int32(-1)})}).to_netcdf(tmp_path / "in.nc")
    dm.save_data(dm.open_data(tmp_path / "in.nc"), tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert (file["code"].dtype, file["code"][:3].tolist()) == (np.int32, [None, 0, 1])


def test_a_file_that_was_replaced_is_read_anew(tmp_path):
    path, other = tmp_path / "h.nc", tmp_path / "other.nc"
    dm.save_data(xr.Dataset({"h": ("time", [1.0])}), path)
    held = [dm.open_data(path)]
    xr.Dataset({"h": ("time", [2.0])}).to_netcdf(other)
    other.replace(path)
    held.append(dm.open_data(path))
    assert held[1].h.item() == 2
    dm.save_data(xr.Dataset({"h": ("time", [3.0])}), path)
    assert xr.load_dataset(path).h.item() == 3
