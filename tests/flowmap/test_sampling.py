"""Records whose rows are spaced, stacked or dated in awkward ways."""

import numpy as np
import pandas as pd
import pytest
from flowmap.flow_cases import spirals, table

import dynamend as dm
from dynamend.io.read.starts import read_start
from dynamend.io.read.trajectories import Columns, read_trajectories


def log(rows, dt):
    return table(spirals(1, rows, dt), dt).drop(columns="run")


def test_slower_logs_are_kept_and_a_stray_row_is_counted(caplog):
    for step, regular in ((0.2, True), (5, False)):
        data = read_trajectories([log(90, 0.01), log(30, step)], Columns()).evened()
        assert (data.measured_rows, data.schema.regular) == (120, regular)
    dm.fit_flow_map(log(300, 0.1).iloc[np.r_[:120, 150, 180:300]], method="basis")
    assert "Left out 1 of 241 rows" in caplog.text


def test_an_input_that_is_logged_less_often_is_interpolated(caplog):
    record = log(105, 0.01)
    data = read_trajectories(record.assign(u=record.time[::20]), Columns(inputs=["u"]))
    np.testing.assert_allclose(data.inputs[:, 0], record.time[:101])
    assert "Left out 4 of 105 rows, in which u is missing" in caplog.text


def test_stacked_experiments_need_a_run_column_but_stacked_pieces_of_one_do_not():
    record = log(60, 0.1)
    with pytest.raises(dm.InputError, match=r"data row 61.*--run"):
        read_trajectories(pd.concat([record, record.assign(time=record.time + 0.013)]), Columns())
    sensors = record[::2].assign(x=np.nan), record[1::2].assign(y=np.nan)
    for parts in (
        [record[20:], record[:40]],
        [record.sample(frac=1, random_state=0)],
        [record[::-1]],
        sensors,
    ):
        assert len(read_trajectories(pd.concat(parts), Columns())) == 60


def test_a_state_that_is_seen_only_in_held_out_rows_is_named():
    record = log(100, 0.1)
    with pytest.raises(dm.InputError, match="'y' has values only"):
        dm.fit_flow_map(record.assign(y=record.y[80:]))


@pytest.mark.parametrize(
    ("first", "step", "zone"),
    [
        ("2020-01-01", "MS", None),
        ("2020-01-31", "ME", None),
        ("2020-01-01", "QS", "Europe/Paris"),
        ("2020-03-01", "D", "Europe/Paris"),
    ],
)
def test_steps_follow_the_calendar(first, step, zone):
    dates = pd.date_range(first, periods=260, freq=step, tz=zone, name="time")
    record = pd.DataFrame(spirals(1, rows=260)[0], dates, ["x", "y"])
    flow = dm.fit_flow_map(record[:61], method="basis")
    out = flow.forecast(record[61:62], steps=198)
    assert (out.index == dates[61:]).all()
    np.testing.assert_allclose(out[["x", "y"]], record[61:], atol=1e-8)
    assert f"{flow.horizon / 86400:.5g} days" in str(flow)


def test_a_sawtooth_can_be_declared_no_angle():
    saw = np.arange(100) % 37 / 6
    assert read_trajectories(saw, Columns(dt=1)).schema.periods.all()
    data = read_trajectories(saw, Columns(dt=1, angles={0: 0}))
    np.testing.assert_array_equal(data.states[:, 0], saw)


def test_a_parameter_that_changes_in_a_start_is_not_ramped_across_a_long_gap():
    schema = read_trajectories(log(30, 0.1).assign(u=3.0), Columns(inputs=["u"])).schema
    start = log(21, 0.1).assign(u=np.nan)
    start.loc[1:, ["x", "y"]], start.loc[0, "u"] = np.nan, 3
    assert (read_start(start, schema, None).runs[0].inputs == 3).all()
    start.loc[20, "u"] = 1
    with pytest.raises(dm.InputError, match="'u' is missing in data row 2"):
        read_start(start, schema, None)
