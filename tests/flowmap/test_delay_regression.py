"""Linear and kernel models of a delay window, and the replay that guards their choice."""

import numpy as np
import pytest
from flowmap.flow_cases import first_order, lag, record
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import dynamend as dm
from dynamend.core.trajectories import Schema, Trajectories
from dynamend.flowmap.models.delay.kernel_regression import KernelRegression
from dynamend.flowmap.models.delay.multistep import refined
from dynamend.flowmap.models.delay.ridge import DelayRidge, window_ends
from dynamend.flowmap.replay import Replay


@pytest.fixture(scope="module")
def lorenz_x():
    def rates(_, x):
        return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]

    times = 0.02 * np.arange(5000)
    return solve_ivp(rates, times[[0, -1]], [2, 1, 9], "DOP853", times, rtol=1e-10, atol=1e-12).y[
        0, 400:, None
    ]


def test_a_dead_time_of_a_hundred_rows_is_found_and_saved(tmp_path):
    rng = np.random.default_rng(1)
    drive = np.repeat(rng.normal(size=300), 12)
    truth = np.column_stack([drive, lfilter([0] * 100 + [0.2], [1, -0.8], drive)])
    measured = truth + [0, 0.02] * rng.normal(size=truth.shape)
    dm.fit_flow_map(measured[:3000], inputs=[0], dt=1, method="linear", effort="quick").save(
        tmp_path / "model.dyn"
    )
    measured[3200:, 1] = np.nan
    forecast = dm.load(tmp_path / "model.dyn").forecast(measured[3000:])
    assert np.std(forecast[200:, 1] - truth[3200:, 1]) < 0.03


def test_free_runs_undo_the_bias_that_noisy_lags_cause():
    data = first_order()
    noise = 0.1 * np.random.default_rng(1).normal(size=len(data))
    fits = DelayRidge.linear(record(data.inputs[:, 0], data.states[:, 0] + noise), 1, 3000)
    single = fits.coefficients(1e-9)
    poles = [1 + fits.law(each).linear[0, 0] for each in (single, refined(fits, single, 1e-9, 60))]
    assert poles[0] < 0.8
    assert poles[1] == pytest.approx(0.9, abs=0.015)


def test_windows_span_neither_a_gap_nor_two_runs():
    run = record(np.zeros(7), np.array([1, 2, 3, np.nan, 5, 6, 7])).runs[0]
    data = Trajectories((run, run[:3]), Schema.plain("y", "u", 1))
    assert window_ends(data, 2, 99).tolist() == [1, 5, 8]


def test_the_kernel_slopes_are_its_derivatives():
    rng = np.random.default_rng(0)
    law = KernelRegression(*(rng.normal(size=shape) for shape in (3, 2, (3, 2), 3, (5, 3), (5, 2))))
    at, along = rng.normal(size=(4, 3)), np.array([2, 0])
    differences = [(law(at + nudge) - law(at - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(3)[along]]
    np.testing.assert_allclose(law.slopes(at, along), np.stack(differences, axis=2), atol=1e-8)


def test_a_kernel_forecasts_a_chaotic_map_from_one_coordinate():
    values = [0.1, 0.1]
    for _ in range(420):
        values.append(1 - 1.4 * values[-1] ** 2 + 0.3 * values[-2])
    series = np.array(values)[:, None]
    flow = dm.fit_flow_map(series[20:400], dt=1, method="kernel")
    np.testing.assert_allclose(flow.forecast(series[360:405], steps=8)[-8:], series[405:413], atol=0.02)
    # Far from the data only the mean is left.
    assert flow.forecast(series[:50] + 1e3, steps=1)[-1, 0] == pytest.approx(series.mean(), abs=2)


def test_the_lyapunov_exponent_of_a_delay_map_is_lorenzs(lorenz_x):
    flow = dm.fit_flow_map(lorenz_x, dt=0.02, method="delay", effort="quick")
    assert flow.lyapunov_exponent(steps=1500) == pytest.approx(0.906, rel=0.2)


def test_a_replay_shows_a_slow_divergence():
    replay = Replay.of(data := first_order())
    assert replay.error(lag(0.9, data)) < 1e-12
    assert replay.error(lag(1.003, data)) == np.inf


def test_analogues_follow_a_cycle_with_jumps():
    cycle = np.tile(np.r_[np.linspace(0, 1, 23), np.linspace(-2, -1, 14)], 14)[:, None]
    flow = dm.fit_flow_map(
        cycle + 0.01 * np.random.default_rng(0).normal(size=cycle.shape), dt=1, method="analogues"
    )
    np.testing.assert_allclose(flow.forecast(cycle[:60], steps=200), cycle[:260], atol=0.03)
