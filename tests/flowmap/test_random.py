"""Random processes whose laws are known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

import dynamend as dm
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.ensemble import member_starts
from dynamend.flowmap.export import export_onnx
from dynamend.flowmap.models.stochastic import measurement
from dynamend.flowmap.models.stochastic.method import propose
from dynamend.flowmap.paths import statistics, summarised
from dynamend.flowmap.rollout import Course
from dynamend.flowmap.stepper import History, Stepper
from dynamend.flowmap.task import Settings, Task


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def iterated(step, start, noise):
    return np.array([start := step(start, each) for each in noise])


def double_well(steps, runs, seed=0):
    """(step, run) of dx = (x - x³) dt + 0.6 dW, logged every 0.1."""
    noise = 0.6 * 0.025**0.5 * normal(4 * steps, runs, seed=seed)
    return iterated(lambda x, kick: x + 0.025 * (x - x**3) + kick, np.ones(runs), noise)[3::4]


def hops(paths):
    """The share of steps at which a (step, path) goes from the bottom of one well to that of the other."""
    side = pd.DataFrame(np.where(np.abs(paths) > 0.8, np.sign(paths), np.nan)).ffill()
    return (side.diff().abs() == 2).to_numpy().mean()


@cache
def learned_well():
    record = pd.DataFrame({"time": 0.1 * np.arange(8000), "x": double_well(8000, 1)[:, 0]})
    return dm.fit_flow_map(record, effort="quick")


def candidate(states, inputs=None):
    states = np.reshape(states, (len(states), -1))
    inputs = np.empty((len(states), 0)) if inputs is None else inputs[:, None]
    schema = Schema.plain("xyz"[: states.shape[1]], "u"[: inputs.shape[1]], 1)
    data = Trajectories((Run(np.arange(1.0 * len(states)), states, inputs),), schema)
    (found,) = propose(Task(data, Settings(), lambda _: 0.0))
    return found


def paths_from(model, start, steps, count=4096, inputs=()):
    """(step, state, path)."""
    course = Course(np.arange(steps + 1.0)[None], np.tile(inputs, (1, steps + 1, 1)))
    found = summarised(model, np.array([start], float), course, count, lambda x: np.moveaxis(x, -1, 0))
    return np.moveaxis(found[:, :, 0], 0, -1)


def test_draws_of_a_double_well_hop_at_the_right_rate_and_stay_bounded():
    flow = learned_well()
    assert flow.method == "stochastic"
    out = flow.forecast(pd.DataFrame({"time": [0.0], "x": [1.0]}), steps=1000, samples=100)
    draws = out.pivot(index="time", columns="sample", values="x").to_numpy()
    assert hops(draws) == pytest.approx(hops(double_well(1000, 100, seed=1)), rel=0.25)
    assert np.abs(draws).max() < 2.5


def test_the_odds_of_a_double_well_have_two_humps():
    start, truth = pd.DataFrame({"time": [0.0], "x": [1.0]}), double_well(60, 4000, seed=1)[-1]
    end = learned_well().forecast(start, steps=60, quantiles=[5, 50, 95], above=[-0.3, 0.3]).iloc[-1]
    assert end.x == pytest.approx(truth.mean(), abs=0.12)
    assert [end.x_q05, end.x_q50, end.x_q95] == pytest.approx(np.quantile(truth, [0.05, 0.5, 0.95]), abs=0.12)
    assert (end.x_lower, end.x_upper) == pytest.approx((end.x_q05, end.x_q95))
    between = end["x_above_-0.3"] - end["x_above_0.3"]
    assert between == pytest.approx((np.abs(truth) < 0.3).mean(), abs=0.04)


def test_a_forecast_depends_neither_on_the_runs_beside_it_nor_on_saving(tmp_path):
    flow, starts = learned_well(), pd.DataFrame({"run": range(20), "time": 0.0, "x": np.linspace(-1, 1, 20)})
    flow.save(tmp_path / "well.dyn")
    alone = dm.load(tmp_path / "well.dyn").forecast(starts[-1:], steps=5)
    columns = ["x", "x_std", "x_lower"]
    assert flow.forecast(starts, steps=5)[columns][-6:].to_numpy() == pytest.approx(alone[columns].to_numpy())
    assert flow.forecast(np.ones((1, 1)), steps=5)[:, 0] == pytest.approx(alone.x)


def test_explain_gives_the_drift_and_the_diffusion():
    found = dm.explain(learned_well())
    assert found["x"].terms == pytest.approx({"x": 1, "x^3": -1}, abs=0.15)
    assert found["diffusion(x)"].terms == pytest.approx({"1": 0.36}, rel=0.07)


def test_the_drift_exports(tmp_path):
    assert export_onnx(learned_well(), tmp_path / "well.onnx") < 1e-9


def test_correlated_noise_and_an_input_are_recovered():
    mixing, drive = np.array([[0.5, 0.4], [0, 0.2]]), normal(3000, seed=1)
    model = candidate(
        lfilter([1], [1, -0.8], normal(3000, 2) @ mixing + drive[:, None] * [1, 0], axis=0), drive
    )
    (first,) = paths_from(model.stepper, [1, -1], 1, inputs=[2.0])
    assert first.mean(axis=1) == pytest.approx([2.8, -0.8], abs=0.05)
    assert np.cov(first) == pytest.approx(mixing.T @ mixing, abs=0.02)


def test_measurement_noise_is_told_from_process_noise():
    model = candidate(lfilter([0.3], [1, -0.95], normal(5000)) + 0.4 * normal(5000, seed=1)).stepper
    assert model.noise == pytest.approx([0.4], rel=0.08)
    assert paths_from(model, [2], 10)[-1].mean() == pytest.approx(2 * 0.95**10, abs=0.12)


def test_skewed_innovations_keep_their_shape():
    kicks = np.random.default_rng(0).exponential(size=4000)
    (first,) = paths_from(candidate(lfilter([1], [1, -0.7], kicks)).stepper, [3], 1)
    levels = np.array([0.1, 0.5, 0.95])
    assert np.quantile(first, levels) == pytest.approx(2.1 - np.log1p(-levels), abs=0.12)


def test_square_root_noise_grows_with_the_state_and_keeps_it_positive():
    record = iterated(lambda x, z: abs(x + 0.08 * (1 - x) + 0.25 * x**0.5 * z), 1.0, normal(5000))
    model = candidate(record).stepper
    widths = [paths_from(model, [start], 1).std() for start in (0.25, 2.25)]
    assert widths == pytest.approx([0.125, 0.375], rel=0.12)
    assert paths_from(model, [0.1], 100, 256).min() >= 0


def test_a_geometric_walk_holds_far_outside_its_record():
    model = candidate(np.exp(0.03 * normal(2000).cumsum())).stepper
    end = paths_from(model, model.variables.working(np.array([1e4])), 9)[-1]
    assert np.log(statistics(end)[2:, 0] / 1e4) == pytest.approx(0.09 * norm.ppf([0.05, 0.95]), abs=0.02)


def test_a_hidden_velocity_gets_a_memory():
    found = candidate(lfilter([1], [1, -1.7, 0.8], normal(3000)))
    assert (found.stepper.lags, found.evidence) == (2, 1)


def test_a_lone_spike_is_no_part_of_the_noise():
    record = lfilter([1], [1, -0.9], normal(2000))
    record[1000] = 100
    assert np.abs(paths_from(candidate(record).stepper, [0], 20)).max() < 15


@pytest.mark.parametrize(
    "record",
    [
        iterated(lambda x, _: (3.7 * x + 0.2 * np.sin(40 * x)) % 1, 0.3, range(1500)),
        np.sin(0.1 * np.arange(500)) + np.sin(0.27 * np.arange(500)) + 0.1 * normal(500),
    ],
    ids=["jagged map", "noisy waves"],
)
def test_a_deterministic_record_is_not_taken_for_random(record):
    assert candidate(record).evidence < 1


def test_too_few_rows_are_refused():
    with pytest.raises(dm.InputError, match="stochastic needs 50"):
        candidate(normal(30))


def test_a_filter_gives_its_own_members_even_without_noise():
    class Filtered(Stepper):
        noise = process_noise = np.zeros(1)

        def init_members(self, history, members):
            return history.states[:, -1] + np.arange(1 + members)[:, None, None]

    history = History(np.zeros((1, 1)), np.full((1, 1, 1), 5.0), np.empty((1, 1, 0)))
    assert member_starts(Filtered(), history, 2).ravel().tolist() == [5, 6, 7]


def test_a_process_of_factors_refuses_to_start_at_zero():
    table = pd.DataFrame({"time": np.arange(600.0), "x": np.exp(0.1 * normal(600).cumsum())})
    flow = dm.fit_flow_map(table, method="stochastic", effort="quick")
    with pytest.raises(dm.InputError, match="always positive"):
        flow.forecast(table[:1].assign(x=0.0), steps=2)


def test_a_filter_whose_sensitivities_overflow_finds_no_measurement_noise(monkeypatch):
    exact = measurement._sensitivities
    monkeypatch.setattr(measurement, "_sensitivities", lambda *given: 1e200 * exact(*given))
    assert not candidate(0.1 * normal(500).cumsum() + normal(500)[::-1]).stepper.noise.any()
