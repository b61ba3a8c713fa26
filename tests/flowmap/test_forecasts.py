from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flowmap.flow_cases import emptied, noisy, spiral, spirals, table

import dynamend as dm
from dynamend.flowmap import rollout
from dynamend.flowmap.held_out import Windows, split
from dynamend.io.read.trajectories import Columns, read_trajectories
from dynamend.systems.odes import LORENZ


@pytest.fixture(scope="module")
def exact():
    return dm.fit_flow_map(table(spirals()))


@pytest.fixture(scope="module")
def rough():
    return dm.fit_flow_map(table(noisy(spirals(20), 0.03)))


def test_intervals_hold_nine_in_ten_new_measurements(rough):
    truth = table(noisy(spirals(60, seed=5), 0.03, seed=6))
    out = rough.forecast(emptied(truth, "xy", history=6))
    inside = ((out.x_lower <= truth.x) & (truth.x <= out.x_upper))[truth.time > 0.55]
    assert 0.84 < inside.mean() < 0.96
    assert 0.8 < rough.skill.coverage < 0.97


def test_a_noisy_history_is_filtered(rough):
    clean = spirals(30, seed=5)
    out = rough.forecast(noisy(clean[:, :40], 0.03), steps=1)
    assert np.std(out[:, -1] - clean[:, 40]) < 0.01


def test_a_runs_forecast_does_not_depend_on_the_others(rough):
    start = emptied(table(spirals(4, rows=12)), "xy", history=3)
    alone = start[start.run == 2]
    pd.testing.assert_frame_equal(rough.forecast(start).loc[alone.index], rough.forecast(alone), rtol=1e-9)


def test_a_forecast_compiled_in_blocks_is_the_same(rough, monkeypatch):
    start = table(spirals(2, rows=3))
    plain = rough.forecast(start, steps=30)
    monkeypatch.setattr(rollout, "_SECONDS_TO_COMPILE", 0)
    monkeypatch.setattr(rollout, "_BLOCK_VALUES", 500)
    pd.testing.assert_frame_equal(rough.forecast(start, steps=30), plain, rtol=1e-9)


def test_white_noise_has_no_horizon_and_says_so(caplog):
    flow = dm.fit_flow_map(noisy(np.zeros((1, 400, 2)), 1), dt=1, method="basis")
    assert flow.horizon <= 2
    assert flow.horizon or "Do not trust" in caplog.text


def test_a_chaotic_horizon_ends_and_an_exact_one_does_not(exact):
    flow = dm.fit_flow_map(noisy(LORENZ.trajectories(10, 300, 0.05), 0.5), dt=0.05, method="basis")
    assert 0.3 < flow.horizon < 5
    assert not flow.skill.unbeaten
    assert exact.skill.unbeaten


def test_held_out_rows_are_later_and_never_trained_on():
    data = read_trajectories(spirals(1, rows=200), Columns(dt=1))
    train, validation, test = split(data, seed=0)
    assert train.runs[0].times[-1] + 1 == validation.runs[0].times[validation.history] == 140
    assert validation.runs[0].times[-1] + 1 == test.runs[0].times[test.history] == 170


def test_an_unstable_candidate_loses_to_a_useless_one(exact):
    train, validation, _ = split(read_trajectories(spirals(10), Columns(dt=0.1)), seed=0)
    judge, law = Windows.over(validation, train, 8, 50).typical_error, exact.stepper.law
    still, exploding = (replace(exact.stepper, law=replace(law, size=law.size * k)) for k in (0, 12))
    assert judge(exact.stepper) < 1e-10 < judge(still) < 3 < judge(exploding)


def test_leaving_the_range_and_diverging_are_reported_by_step(caplog):
    flow = dm.fit_flow_map(record := 1.1 ** np.arange(30), dt=1)
    out = flow.forecast(pd.DataFrame({"time": [0], "x0": [1.1**20]}), steps=9000)
    assert "leaves the training range at step 10: x0" in caplog.text
    assert (
        f"diverges at step {np.ceil(np.emath.logn(1.1, 1000 * record.std() + record.mean())) - 20:.0f}"
        in caplog.text
    )
    assert np.isfinite(out.to_numpy()).all()


def test_a_bound_holds_for_the_forecast_and_its_interval():
    flow = dm.fit_flow_map(noisy(0.1 * np.arange(60.0), 0.001), dt=1, bounds={0: (None, 7)}, method="basis")
    out = flow.forecast(pd.DataFrame({"time": [0], "x0": [5.0]}), steps=60)
    assert out.x0.iloc[-1] == out.x0_upper.max() == 7


@pytest.mark.parametrize(("turn", "low"), [(2 * np.pi, -np.pi), (360, 0)])
def test_an_angle_that_wraps_is_recognised_and_wrapped_again(turn, low):
    angle = (0.0371 * turn * np.arange(150) - low) % turn + low
    flow = dm.fit_flow_map(angle[:100], dt=1)
    np.testing.assert_allclose(flow.forecast(angle[99:100], steps=50)[:, 0], angle[99:], atol=1e-7)


def test_skipped_steps_are_fine_but_a_map_refuses_times_between_them(exact):
    def start(time):
        return pd.DataFrame({"time": [0, time], "x": [0.5, None], "y": [0, None]})

    assert exact.forecast(start(1.7)).x[1] == pytest.approx(spiral([1.7], (0.5, 0))[0, 0], abs=1e-12)
    with pytest.raises(dm.InputError, match="--method field"):
        exact.forecast(start(1.75))
    with pytest.raises(dm.InputError, match="the limit is"):
        exact.forecast(start(1e9))
