import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app


@pytest.fixture
def field():
    coordinates = {"time": np.arange(20.0), "x": np.arange(5.0), "y": np.arange(4.0)}
    t, x, y = xr.broadcast(*(xr.DataArray(line, {name: line}) for name, line in coordinates.items()))
    return xr.Dataset({"u": x + 2 * y + t, "v": np.sin(t) + 0 * x})


def test_a_grid_is_scored_between_its_points_beside_a_baseline(field):
    truth = pd.DataFrame({"time": [0.5, 3, 99], "x": [1.5, 2.25, 1], "y": [0.5, 3, 1], "u": [3.0, 12.25, 0]})
    estimate = field.assign(u_lower=field.u - 0.5, u_upper=field.u + 0.5)
    scores = dm.score(estimate, truth, baseline=field + 3)
    assert scores.estimate["u"]["bias"] == pytest.approx(-0.5)
    assert scores.estimate["u"]["coverage"] == 0.5
    assert scores.baseline["u"]["bias"] == pytest.approx(2.5)
    assert "1 values have no estimate" in repr(scores)


def test_velocity_gets_vector_and_pattern_scores(field):
    found = dm.score(2 * field, field).estimate["u,v"]
    assert found["mmsd"] == pytest.approx(float((field.u**2 + field.v**2).mean()))
    assert (found["mean_cosine"], found["cs_pod"]) == pytest.approx((1, 1))
    assert found["peak_frequency_difference"] == pytest.approx(0, abs=1e-9)


def test_units_of_truth_and_baseline_are_converted(field):
    def in_units(factor, units):
        return (field.u * factor).assign_attrs(units=units).to_dataset(name="u")

    scores = dm.score(in_units(1, "m"), in_units(100, "cm"), in_units(1000, "mm"))
    assert scores.estimate["u"]["rmse"] + scores.baseline["u"]["rmse"] < 1e-12


def test_forecasts_are_compared_by_run_and_time():
    truth = dm.generate("hopf", runs=1, frames=20).truth
    scores = dm.score(truth.assign(x=truth.x + 0.25).iloc[::-1], truth)
    biases = {name: found["bias"] for name, found in scores.estimate.items()}
    assert biases == pytest.approx({"mu": 0, "x": 0.25, "y": 0})


def test_a_track_is_compared_row_by_row_and_directions_wrap():
    track = pd.DataFrame({"time": np.arange(3.0), "station": "ship", "lon": [1, 2, 3], "lat": [50, 51, 52]})
    reading = dm.Reading(directions=["heading"])
    scores = dm.score(track.assign(heading=[359, 2, 10]), track.assign(heading=[1, 0, 8]), reading=reading)
    assert scores.estimate["heading"]["rmse"] == pytest.approx(2)


def test_no_overlap_is_an_error(field):
    with pytest.raises(dm.InputError, match="no value of u can be scored"):
        dm.score(field, field.assign_coords(time=field.time + 100))


def test_command_prints_json_and_writes_a_page(field, tmp_path):
    paths = [str(tmp_path / name) for name in ("estimate.nc", "truth.nc", "page.html")]
    (field[["u"]] + 2).to_netcdf(paths[0])
    field.to_netcdf(paths[1])
    done = CliRunner().invoke(
        app, ["score", *paths[:2], "--json", "--report", paths[2]], catch_exceptions=False
    )
    assert json.loads(done.stdout)["estimate"]["u"]["rmse"] == pytest.approx(2)
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<img") == 2
