import math
import threading

import numpy as np
import pytest
from flowmap.flow_cases import error, noisy, spirals, table
from scipy.integrate import solve_ivp

import dynamend as dm
from dynamend.systems.odes import LORENZ, TRUE_OSCILLATOR, WRONG_OSCILLATOR, integrate, lorenz


def stiff(t, state):
    x, y = state
    return [y, -1.5 * x]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("prior") / "model.dyn"
    dm.fit_flow_map(spirals(), dt=0.1, prior=stiff).save(path)
    return path


def test_wrong_coefficients_are_mended_and_a_missing_force_is_found():
    times = 0.1 * np.arange(400)
    runs = integrate(TRUE_OSCILLATOR, [[1, 0], [-0.5, 1]], times, 0.1)
    flow = dm.fit_flow_map(noisy(runs[0, :300], 0.01), dt=0.1, prior=WRONG_OSCILLATOR)
    assert [term.frequency for term in flow.stepper.law.terms] == pytest.approx([2.9], rel=1e-3)
    out = flow.forecast(table(runs[1:, :1], names=["x0", "x1"]), steps=399, members=0)
    assert (
        np.abs(out[["x0", "x1"]].to_numpy() - runs[1]).max()
        < 0.05 * np.abs(integrate(WRONG_OSCILLATOR, runs[1, 0], times, 0.1) - runs[1]).max()
    )


def test_a_wrong_rho_is_mended_by_one_term_from_little_data():
    flow = dm.fit_flow_map(
        noisy(LORENZ.trajectories(1, 99, 0.02), 0.4), dt=0.02, prior=lambda t, x: lorenz(t, x, rho=24)
    )
    assert "(1 term)" in flow.description
    np.testing.assert_allclose(flow.stepper.law(np.array([[1.0, 0, 0, 0]])), [[-10, 28, 0]], atol=0.3)


def test_the_same_equation_in_any_spelling_is_taken_back(saved):
    def one_row_only(state):
        return state[1], -1.5 * math.copysign(abs(state[0]), state[0])

    for prior in (stiff, one_row_only, lambda t, x: x @ np.array([[0, -1.5], [1, 0]])):
        assert error(dm.load(saved, prior=prior), spirals(2, 10, seed=1)) < 1e-9


def test_another_function_is_refused(saved):
    with pytest.raises(dm.InputError, match="other values than stiff"):
        dm.load(saved, prior=lambda t, state: [state[1], -1.5001 * state[0]])


def test_the_file_holds_no_code_so_a_forecast_asks_for_it(saved):
    with pytest.raises(dm.InputError, match="Pass it again"):
        dm.load(saved).forecast(np.ones(2), steps=2)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda t, x: x[0], "1 values for 2 states"),
        (lambda t, x: x.nothing, "AttributeError"),
        (lambda t, x: x * np.nan, "not finite"),
    ],
)
def test_a_broken_prior_is_named(prior, message):
    with pytest.raises(dm.InputError, match=message):
        dm.fit_flow_map(spirals(), dt=0.1, prior=prior)


def test_a_prior_is_called_on_the_callers_thread_only():
    callers = set()

    def watched(t, state):
        callers.add(threading.get_ident())
        return stiff(t, state)

    dm.fit_flow_map(spirals(), dt=0.1, prior=watched)
    assert callers == {threading.get_ident()}


def test_a_run_too_short_for_longer_segments_ends_the_search():
    def duffing(t, state):
        x, y = state
        return [y, -x - 0.1 * y - 0.3 * x**3]

    start = np.random.default_rng(0).normal(size=2)
    run = solve_ivp(duffing, (0, 5.9), start, t_eval=0.1 * np.arange(22), rtol=1e-9, atol=1e-9).y.T[None]
    assert error(dm.fit_flow_map(run, dt=0.1, prior=lambda t, x: [x[1], -x[0]]), run) < 1e-3
