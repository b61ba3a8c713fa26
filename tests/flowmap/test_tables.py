import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from flowmap.flow_cases import emptied, spirals, table
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.io.read.trajectories import Columns, read_trajectories

TRUTH = table(spirals(2, rows=8, seed=1))


@pytest.fixture(scope="module")
def flow():
    return dm.fit_flow_map(table(spirals()))


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_shuffled_rows_come_back_in_their_order_with_their_index(flow):
    start = emptied(TRUTH, "xy").assign(note="kept").sample(frac=1, random_state=0)
    out = flow.forecast(start)
    pd.testing.assert_frame_equal(out[list(start)], TRUTH.assign(note="kept").loc[start.index], atol=1e-12)
    assert ((out.x_lower <= out.x) & (out.x <= out.x_upper)).all()


def test_steps_are_appended_to_each_run(flow):
    out = flow.forecast(TRUTH[TRUTH.time < 0.15], steps=6, members=0)
    pd.testing.assert_frame_equal(out, TRUTH, atol=1e-12)


def test_dates_in_the_index_stay_dates():
    dates = pd.date_range("2024-03-30", periods=60, freq="90min", tz="Europe/Oslo", name="when")
    record = pd.DataFrame(spirals(1)[0], dates, ["x", "y"])
    out = dm.fit_flow_map(record[:50]).forecast(record[49:50], steps=10)
    np.testing.assert_allclose(out[["x", "y"]], record[49:], atol=1e-10)
    assert (out.index == dates[49:]).all()


def test_a_dataset_comes_back_as_one(flow):
    truth = TRUTH.set_index(["run", "time"]).to_xarray()
    truth.x.attrs["units"] = "m"
    for out in (flow.forecast(truth.where(truth.time == 0)), flow.forecast(truth.isel(time=[0]), steps=7)):
        xr.testing.assert_allclose(out[["x", "y"]], truth)
        assert out.x_std.attrs == {"units": "m"}


def test_every_container_gives_the_same_runs():
    runs = spirals()
    data = table(runs).set_index(["run", "time"]).to_xarray()
    for source in (list(runs), table(runs), data, data.transpose(), data.to_dataarray("state")):
        np.testing.assert_array_equal(read_trajectories(source, Columns(dt=0.1)).states, np.vstack(runs))


def test_times_written_with_few_decimals_are_put_back_on_their_lattice():
    times = np.arange(500) / 610.35
    data = read_trajectories(pd.DataFrame({"t": times.round(4), "x": np.sin(times)}), Columns())
    assert data.schema.regular
    assert np.ptp(np.diff(data.times)) < 1e-12


def test_short_gaps_are_bridged_and_long_ones_cut_the_run():
    record = table(spirals(1, rows=100)).drop([5, 6, *range(40, 70)])
    data = read_trajectories(record, Columns()).evened()
    assert [len(run) for run in data.runs] == [40, 30]
    assert np.isnan(data.states).any(axis=1).sum() == 2


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop(columns="time"), {}, "--dt"),
        (lambda t: t.drop(columns="run"), {}, "--run"),
        (lambda t: t.assign(x=1.0, y=2.0), {}, "never changes"),
        (lambda t: t[:10], {}, "only 10 rows"),
        (lambda t: t.assign(x=t.x.astype(object).mask(t.index == 3, "oops")), {}, "'oops'"),
        (lambda t: t.assign(x=t.x.mask(t.index == 3, -9999)), {}, "--missing"),
        (lambda t: t, {"inputs": ["u"]}, "no variable 'u'"),
        (lambda t: t, {"inputs": ["x"], "states": ["x"]}, "both"),
        (lambda t: t, {"method": "magic"}, "Choose from"),
        (lambda t: t, {"dt": 5}, "step by 0.1"),
        (lambda t: t, {"bounds": {"x": (5, 6)}}, "outside"),
        (lambda t: t, {"epochs": 5}, "lecture"),
    ],
)
def test_bad_training_data_names_the_cause(change, options, message):
    with pytest.raises(dm.InputError, match=message):
        dm.fit_flow_map(change(table(spirals())), **options)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (TRUTH, "nothing to forecast"),
        (TRUTH.drop(columns="y"), "lacks y"),
        (emptied(TRUTH, "xy", 0), "no row has a state"),
    ],
)
def test_a_bad_start_names_the_cause(flow, start, message):
    with pytest.raises(dm.InputError, match=message):
        flow.forecast(start)


def test_the_commands_match_the_api_to_the_last_bit(flow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(spirals()).to_csv("train.csv")  # with pandas's row numbers
    emptied(TRUTH, "xy").to_csv("start.csv", index=False)
    assert json.loads(run("learn", "train.csv", "-o", "model.dyn", "--json"))["states"] == ["x", "y"]
    run("forecast", "model.dyn", "start.csv", "-o", "out.csv")
    out = dm.open_data("out.csv")
    pd.testing.assert_frame_equal(out, flow.forecast(emptied(TRUTH, "xy")), check_exact=True)
    with pytest.raises(dm.InputError, match="never overwritten"):
        run("forecast", "model.dyn", "start.csv", "-o", "start.csv")


def test_the_commands_take_a_prior_and_files_without_times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spring.py").write_text("def rate(t, s):\n    return s[1], -s[0]\n")
    for number, states in enumerate(spirals()):
        pd.DataFrame(states, columns=["x", "y"]).to_csv(f"run{number}.csv", index=False)
    prior = "--prior", "spring.py:rate"
    assert "prior plus" in run(
        "learn", "run*.csv", "--dt", 0.1, "--bounds", "x=-9:", "-o", "model.dyn", *prior
    )
    TRUTH[["x", "y"]][:1].to_csv("start.csv", index=False)
    run("forecast", "model.dyn", "start.csv", "--steps", 7, "-o", "out.csv", *prior)
    np.testing.assert_allclose(pd.read_csv("out.csv")[["x", "y"]], TRUTH[["x", "y"]][:8], atol=1e-9)
