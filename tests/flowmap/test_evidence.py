"""What a vector field needs evidence for: being tried at all, forces, and bends that multiply a state."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flowmap.flow_cases import noisy, spirals
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import dynamend as dm
from dynamend.flowmap.models.ode.closure import is_closed
from dynamend.flowmap.models.ode.equation_search import EquationSearch
from dynamend.flowmap.models.ode.field_fitting import FieldData
from dynamend.flowmap.models.ode.forces import evident_forces
from dynamend.flowmap.models.ode.stiff_search import StiffSearch
from dynamend.flowmap.pairs import with_likeliest_process_noise
from dynamend.flowmap.task import Settings, Task
from dynamend.io.read.trajectories import Columns, read_trajectories
from dynamend.systems.odes import LORENZ, integrate

TIMES = 0.1 * np.arange(1000)
WHITE = np.random.default_rng(0).normal(size=len(TIMES))


def record(values, dt=0.1, inputs=()):
    return read_trajectories(values, Columns(inputs=inputs, dt=dt))


def search(data, kind=EquationSearch):
    return kind(data, Task(data, Settings(effort="quick"), lambda stepper: 1.0))


def frequencies(missed, given):
    data, mean = record(np.c_[missed, given], inputs=[1]), np.full((len(TIMES), 1), len(TIMES) ** -0.5)
    return [force.frequency for force in evident_forces(TIMES[:, None], missed[:, None], mean, data)]


def test_hidden_states_are_told_from_noise_and_from_a_force():
    lorenz = LORENZ.trajectories(4, 400, dt=0.03)
    assert is_closed(FieldData(record(noisy(lorenz, 1.6), 0.03)))
    assert not is_closed(FieldData(record(lorenz[..., :1], 0.03)))
    forced = integrate(lambda t, x: np.cos(t) - 0.1 * x, [3.0], TIMES, 0.1)
    assert is_closed(FieldData(record(noisy(forced, 0.01))))


def test_a_line_is_a_force_but_not_a_resonance():
    assert frequencies(0.5 * np.cos(2 * TIMES) + WHITE, WHITE[::-1]) == pytest.approx([2], rel=0.01)
    assert not frequencies(lfilter([1], [1, -1.88, 0.92], WHITE), WHITE[::-1])


def test_a_repeated_reference_path_is_not_a_force():
    assert not frequencies(0.5 * np.cos(2 * TIMES) + WHITE, np.sign(np.sin(2 * TIMES + 1)))


def test_quadratic_drag_is_found_as_a_corner_times_the_speed():
    def rate(time, state):
        x, v = state.T
        return np.stack([v, -x - 0.5 * v * np.abs(v)], axis=1)

    runs = integrate(rate, np.random.default_rng(0).uniform(-3, 3, (8, 2)), TIMES[:60], 0.1)
    law = next(search(record(noisy(runs, 0.003))).candidates()).stepper.law
    assert [(term.kind, term.column, term.factor) for term in law.terms] == [("corner", 1, 1)]
    np.testing.assert_allclose(law(np.array([[1.0, -5, 0]])), [[-5, 11.5]], rtol=0.03)


def test_a_mild_system_is_not_taken_for_stiff():
    assert not search(record(LORENZ.trajectories(2, 200, dt=0.05), 0.05), StiffSearch).needed


def test_the_filters_process_noise_falls_for_a_right_model_and_rises_for_a_wrong_one():
    exact = next(search(record(spirals())).candidates()).stepper
    stepper = replace(exact, noise=np.full(2, 0.01), process_noise=np.full(2, 0.003))
    right, wrong = (record(noisy(spirals(8, dt=dt), 0.01)) for dt in (0.1, 0.13))
    assert with_likeliest_process_noise(stepper, right).process_noise.max() < 0.001
    assert with_likeliest_process_noise(stepper, wrong).process_noise.min() > 0.003


def test_a_self_sustained_cycle_with_a_hidden_state_is_forecast_on_any_clock():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.uniform(0.1, 0.3, 750))
    x = solve_ivp(
        lambda t, s: [s[1], 1.5 * (1 - s[0] ** 2) * s[1] - s[0]], (0, 200), [2, 0], t_eval=times, rtol=1e-8
    ).y[0]
    log = pd.DataFrame({"t": times, "x": x + 0.015 * rng.normal(size=750)})
    start = log[550:].assign(t=times[550:] + 2)
    start.loc[620:, "x"] = np.nan
    forecast = dm.fit_flow_map(log[:550], effort="quick").forecast(start, members=0)
    assert np.std(forecast.x.to_numpy()[70:] - x[620:]) < 0.1
