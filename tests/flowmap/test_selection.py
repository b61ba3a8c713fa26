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
    flow = replace(saturating[0], stepper=lag(1.05, DATA), fallback=lag(0.9, DATA))
    start = pd.DataFrame({"time": range(400), "u": 0.1, "y": [0.1] + [np.nan] * 399})
    out = flow.forecast(start)
    reach = flow.extent.high[0]
    assert out.y[5] == pytest.approx(0.3 * 1.05**5 - 0.2)
    assert out.y.iloc[-1] == pytest.approx(0.1)
    assert out.y.max() < 4 * reach
    assert out.y.diff().abs().max() < reach / 2
    assert out.y_std.iloc[-1] > 0.5 * flow.extent.spread[0]
    assert "gives way to the linear model" in caplog.text
