"""Choosing on forward folds, combining, and what happens far from the data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flowmap.flow_cases import first_order, lag, record, spirals
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import dynamend as dm
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.combination import Combination, interquartile_mean
from dynamend.flowmap.fallback import Fallback
from dynamend.flowmap.held_out import Windows, forward_folds, split
from dynamend.flowmap.selection import Entry, chosen
from dynamend.flowmap.stepper import Drive, History
from dynamend.flowmap.task import Candidate, Settings, Task

DATA = first_order()


@pytest.mark.parametrize("runs", [1, 3, 20])
def test_each_fold_trains_on_rows_that_it_and_the_test_never_forecast(runs):
    values = np.arange(1000.0 * runs).reshape(runs, -1, 1)
    data = Trajectories(
        tuple(Run(np.arange(1000.0), run, np.empty((1000, 0))) for run in values), Schema.plain("y", "", 1)
    )
    train, _, test = split(data, 0)
    folds, tested = (
        forward_folds(data, train, 0),
        np.concatenate([run.states[test.history :] for run in test.runs]),
    )
    assert len(folds) == 3
    assert len(folds[0].train) > len(folds[1].train) > len(folds[2].train)
    for fold in folds:
        assert not np.isin(fold.truth, fold.train.states).any()
        assert not np.isin(tested, np.r_[fold.truth.ravel(), fold.train.states.ravel()]).any()
        assert runs > 3 or np.nanmin(fold.truth % 1000) > (fold.train.states % 1000).max()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=7))
def test_the_combination_is_the_mean_of_the_middle_half(values):
    cut = {2: 0, 7: 2}.get(len(values), 1)
    expected = np.mean(sorted(values)[cut : len(values) - cut])
    assert interquartile_mean([np.array([value]) for value in values])[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("astray", [np.nan, np.inf, -1e200])
def test_a_member_that_diverges_does_not_spoil_the_combination(astray):
    assert interquartile_mean([np.array([astray]), np.array([1.0]), np.array([2.0])])[0] == 2


def test_a_chaotic_combination_passes_over_to_its_first_member():
    stepper = Combination.of([lag(pole, DATA) for pole in (1.0, 0.5, 0.0)], patience=2)
    hidden, path = stepper.init(History(np.zeros((1, 1)), np.ones((1, 1, 1)), np.zeros((1, 1, 1)))), []
    for _ in range(5):
        hidden, states = stepper.advance(None, hidden, Drive(*np.zeros((4, 1, 1))))
        path.append(states.item())
    assert path == pytest.approx([0.5, 0.25, (0.125 + 1) / 2, 1, 1])


def choice(poles, errors, final=False):
    train, validation, _ = split(DATA, 0)
    steppers = [lag(pole, DATA) for pole in poles]
    known = dict(zip(steppers, errors, strict=True))
    task = Task(train, Settings(), lambda stepper: known.get(stepper, 0.0))
    entries = [
        Entry("linear", Candidate(str(p), s, final=final)) for p, s in zip(poles, steppers, strict=True)
    ]
    winner = chosen(entries, task, Windows.over(validation, train, 8, 100)).candidate
    return [float(member.name) for member in winner.members or [winner]]


def test_close_models_are_combined_and_poor_ones_are_not():
    assert choice([0.88, 0.9, 0.5, 0.91], [0.12, 0.1, 0.5, 0.11]) == [0.9, 0.91, 0.88]


def test_a_fit_that_leaves_only_noise_stands_alone():
    assert choice([0.9, 0.88], [0.1, 0.11], final=True) == [0.9]


def test_a_model_that_cannot_replay_its_record_never_wins():
    assert choice([1.005, 0.88], [0.01, 0.5]) == [0.88]


def test_the_linear_baseline_is_shown_beside_an_exact_fit():
    flow = dm.fit_flow_map(spirals(), dt=0.1)
    assert flow.method == "basis"
    assert "linear model with 1 lag" in flow.candidates


@pytest.mark.parametrize(("periodic", "repeats"), [(True, True), (False, False)])
def test_a_path_that_the_record_repeats_is_noticed(periodic, repeats):
    drive = np.random.default_rng(0).normal(size=2000)
    drive = np.tile(drive[:400], 5) if periodic else drive
    data = record(drive, lfilter([0.1], [1, -0.9], drive))
    train, validation, _ = split(data, 0)
    assert Windows.over(validation, train, 10, 200).repeats_training == repeats


@pytest.fixture(scope="module")
def saturating():
    """A model of y' = 0.8 y - 0.02 y³ + u, and a maker of new records."""

    def made(size, seed):
        rng = np.random.default_rng(seed)
        drive, path = size * rng.uniform(-0.5, 0.5, 800), [0.0]
        for push in drive[1:]:
            path.append(0.8 * path[-1] - 0.02 * path[-1] ** 3 + push)
        return pd.DataFrame({"time": range(800), "u": drive, "y": path + 0.01 * rng.normal(size=800)})

    return dm.fit_flow_map(made(1, 0), inputs=["u"], method="linear", effort="quick"), made


@pytest.mark.parametrize("size", [1, 1.5, 2.5])
def test_intervals_hold_at_a_higher_amplitude(saturating, size):
    flow, made = saturating
    truth = made(size, 1)
    out = flow.forecast(truth.assign(y=truth.y[:50]))[50:]
    assert truth.y[50:].between(out.y_lower, out.y_upper).mean() > 0.85
    assert (out.y_upper - out.y_lower).mean() < truth.y.std()


def test_a_forecast_that_strays_gives_way_to_the_linear_model_without_a_jump(saturating, caplog):
    flow = replace(saturating[0], stepper=lag(1.05, DATA), fallback=Fallback(lag(0.9, DATA), 1, False))
    start = pd.DataFrame({"time": range(400), "u": 0.1, "y": [0.1] + [np.nan] * 399})
    out = flow.forecast(start)
    reach = flow.extent.high[0]
    assert out.y[5] == pytest.approx(0.3 * 1.05**5 - 0.2)
    assert out.y.iloc[-1] == pytest.approx(0.1)
    assert out.y.max() < 4 * reach
    assert out.y.diff().abs().max() < reach / 2
    assert out.y_std.iloc[-1] > 0.5 * flow.extent.spread[0]
    assert "gives way to the linear model" in caplog.text


def test_a_poor_linear_model_does_not_overrule_a_right_forecast():
    rng = np.random.default_rng(0)
    current = np.repeat(rng.uniform(-1, 1, 60), 10)
    heat = lfilter([0, 0.2], [1, -0.8], current**2) + 0.01 * rng.normal(size=600)
    flow = dm.fit_flow_map(np.c_[current, heat], inputs=[0], dt=1, effort="quick")
    start = np.c_[np.full(80, 1.5), np.r_[np.zeros(1), np.full(79, np.nan)]]
    assert flow.forecast(start)[-1, 1] == pytest.approx(2.25, rel=0.1)


def test_only_a_model_without_skill_returns_to_its_last_reading(saturating, caplog):
    flow, start = saturating[0], pd.DataFrame({"time": range(99), "u": 9.0, "y": [0.2] + [np.nan] * 98})
    free, held = (
        replace(flow, stepper=lag(0.9, DATA), fallback=Fallback(None, 1, unskilled))
        .forecast(start)
        .y.iloc[-1]
        for unskilled in (False, True)
    )
    assert (free, held) == pytest.approx((9, 0.2), rel=1e-3)
    assert "showed no skill" in caplog.text


def test_a_combination_has_the_exponent_of_its_leader(saturating):
    flow = replace(saturating[0], stepper=Combination.of([lag(0.9, DATA), lag(0.5, DATA)], np.inf))
    assert flow.lyapunov_exponent(steps=50) == pytest.approx(np.log(0.9), rel=0.01)


@pytest.mark.parametrize("outage", [slice(45, 200), slice(45, 260), slice(170, 270)])
def test_an_outage_that_empties_a_fold_is_no_obstacle(outage):
    table = np.c_[DATA.inputs, DATA.states][:400]
    gappy = table.copy()
    gappy[outage, 1] = np.nan
    flow = dm.fit_flow_map(gappy, inputs=[0], dt=1, method="linear", effort="quick")
    np.testing.assert_allclose(flow.forecast(gappy[: outage.stop]), table[: outage.stop], atol=1e-3)


def test_a_swing_about_pi_is_forecast_from_either_side():
    time = np.arange(400)
    angle = np.angle(np.exp(1j * (np.pi + 0.5 * np.sin(0.3 * time + 0.1))))[:, None]
    flow = dm.fit_flow_map(angle, dt=1, angles=[0], method="linear", effort="quick")
    for first in (2, 13):
        miss = flow.forecast(angle[first : first + 30], steps=30) - angle[first : first + 60]
        assert np.abs(np.sin(miss / 2)).max() < 0.01


def test_a_combination_survives_saving_and_exporting(saturating, tmp_path):
    stepper = Combination.of([lag(pole, DATA) for pole in (0.5, 0.9, 0.7)], patience=50)
    replace(saturating[0], stepper=stepper).save(tmp_path / "model.dyn")
    flow = dm.load(tmp_path / "model.dyn")
    start = pd.DataFrame({"time": range(3), "u": 0.0, "y": [0.4, np.nan, np.nan]})
    assert flow.forecast(start).y.tolist() == pytest.approx([0.4, 0.28, 0.196])
    pytest.importorskip("onnxruntime")
    assert dm.export_onnx(flow, tmp_path / "step.onnx", batch=2) < 1e-10
