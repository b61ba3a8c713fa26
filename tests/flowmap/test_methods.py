import numpy as np
import pandas as pd
import pytest
from flowmap.flow_cases import emptied, error, noisy, spiral, spirals, table

import dynamend as dm
from dynamend.flowmap.models.network import hierarchical
from dynamend.flowmap.models.network import residual as network
from dynamend.flowmap.models.ode import neural_field
from dynamend.flowmap.models.polynomial import networks
from dynamend.flowmap.models.polynomial.increment_map import IncrementMap
from dynamend.systems.odes import HIERARCHICAL, LORENZ, LORENZ_LYAPUNOV, integrate


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    monkeypatch.setattr(networks, "_MOST_ITERATIONS", 36)
    monkeypatch.setattr(hierarchical, "_NETWORKS", 0)
    monkeypatch.setattr(network, "_ADAM", 0.5)
    monkeypatch.setattr(network, "_REFIT", 0.01)
    monkeypatch.setattr(neural_field, "_RUNGS", 2)


def test_clean_lorenz_is_learned_to_round_off_with_its_exponent():
    flow = dm.fit_flow_map(LORENZ.trajectories(10, 300), dt=0.01)
    assert flow.method == "basis"
    assert error(flow, LORENZ.trajectories(5, 20, seed=1)) < 1e-9
    assert flow.lyapunov_exponent(3000) == pytest.approx(LORENZ_LYAPUNOV, rel=0.05)


def test_a_chaotic_map_has_its_known_exponent():
    path = [0.3]
    for _ in range(300):
        path.append(3.9 * path[-1] * (1 - path[-1]))
    flow = dm.fit_flow_map(np.array(path), dt=1)
    assert flow.lyapunov_exponent(500) == pytest.approx(0.496, abs=0.02)


def test_the_vector_field_is_found_from_steps_too_long_to_difference():
    flow = dm.fit_flow_map(LORENZ.trajectories(8, 20, dt=0.25), dt=0.25, method="field")
    assert error(flow, LORENZ.trajectories(5, 4, dt=0.25, seed=1)) < 1e-7


def test_noisy_lorenz_with_holes_gives_the_seven_true_terms():
    runs = noisy(LORENZ.trajectories(8, 200, dt=0.02), 0.3)
    runs[np.random.default_rng(0).uniform(size=runs.shape) < 0.2] = np.nan
    flow = dm.fit_flow_map(runs, dt=0.02)
    assert flow.description == "vector field of degree 2 (7 terms)"
    np.testing.assert_allclose(
        flow.stepper.law(np.array([[1.0, 2, 20, 0]])), [[10, 6, 2 - 160 / 3]], rtol=0.03
    )
    np.testing.assert_allclose(flow.stepper.noise, 0.3, rtol=0.1)


def test_irregular_times_are_learned_and_any_time_is_forecast():
    times = np.sort(np.random.default_rng(0).uniform(0, 20, 150))
    flow = dm.fit_flow_map(pd.DataFrame(spiral(times), columns=["x", "y"]).assign(time=times))
    asked = np.array([0, 0.013, 1.7, np.pi * 2])
    out = flow.forecast(pd.DataFrame({"time": asked, "x": [0.5, *[None] * 3], "y": [0.2, *[None] * 3]}))
    np.testing.assert_allclose(out[["x", "y"]], spiral(asked, (0.5, 0.2)), atol=1e-9)


def test_sines_are_found_without_being_named():
    def swing(time, state):
        return np.stack([state[:, 1], -np.sin(state[:, 0]) - 0.1 * state[:, 1]], axis=1)

    runs = integrate(swing, np.random.default_rng(0).uniform(-3, 3, (10, 2)), 0.2 * np.arange(60), 0.2)
    flow = dm.fit_flow_map(runs[:8], dt=0.2, method="field")
    assert "with sines" in flow.description
    assert error(flow, runs[8:]) < 1e-8


def test_friction_and_a_saturating_input_are_found_where_they_were_planted():
    times = 0.1 * np.arange(700)
    force = np.sin(0.9 * times) + np.sin(2.3 * times + np.sin(0.31 * times))

    def rate(time, state):
        pushed = 3 * np.clip(np.interp(time, times, force), -0.8, 1.1)
        return np.array([state[1], pushed - 4 * state[0] - 0.6 * np.tanh(state[1] / 0.1)])

    record = np.column_stack([noisy(integrate(rate, [0, 0], times, 0.1), 0.01), force])
    limit, step = sorted(
        dm.fit_flow_map(record, dt=0.1, inputs=[2]).stepper.law.terms, key=lambda term: term.kind
    )
    assert (limit.kind, limit.column, step.kind, step.column) == ("limit", 2, "step", 1)
    np.testing.assert_allclose(limit.middle + limit.scale * limit.shape[1:], [-0.8, 1.1], atol=0.03)


def saturating(runs, seed):
    def rate(time, state):
        return np.stack([state[:, 1], -np.tanh(3 * state[:, 0]) - 0.2 * state[:, 1]], axis=1)

    return integrate(rate, np.random.default_rng(seed).uniform(-1, 1, (runs, 2)), 0.1 * np.arange(40), 0.1)


@pytest.mark.parametrize(
    ("method", "widths", "noise", "limit"),
    [
        ("neural-field", (6,), 0, 2e-3),
        ("neural-field", (4,), 0.01, 0.1),
        ("network", (8,), 0, 0.02),
        ("network", (40, 40), 0, 0.1),
    ],
)
def test_networks_learn_a_spring_that_saturates(method, widths, noise, limit):
    flow = dm.fit_flow_map(noisy(saturating(20, 0), noise), dt=0.1, method=method, widths=widths)
    assert error(flow, saturating(3, 1)) < limit


def test_the_lectures_network_has_the_shape_asked_for_and_learns():
    flow = dm.fit_flow_map(
        spirals(10), dt=0.1, method="lecture", widths=[8], activations=["tanh"], epochs=1000
    )
    assert [weights.shape for weights, _ in flow.stepper.layers] == [(2, 8), (8, 2)]
    assert error(flow, spirals(3, rows=3, seed=1)) < 0.05


@pytest.fixture(scope="module")
def hierarchy():
    return dm.fit_flow_map(
        HIERARCHICAL["hyperbolic"].trajectories(10, 140, 0.05), dt=0.05, method="hierarchical"
    )


def test_a_hierarchy_gives_every_step(hierarchy):
    assert error(hierarchy, HIERARCHICAL["hyperbolic"].trajectories(3, 300, 0.05, seed=1)) < 1e-10


def test_a_hierarchy_reaches_a_far_time_in_few_evaluations(hierarchy, monkeypatch):
    calls, step = [], IncrementMap.step
    monkeypatch.setattr(IncrementMap, "step", lambda *arguments: calls.append(1) or step(*arguments))
    out = hierarchy.forecast(pd.DataFrame({"time": [0, 13.35], "x0": [0.5, None], "x1": [0.1, None]}))
    assert len(calls) <= 5
    assert out.x0[1] == pytest.approx(0.5 * np.exp(-0.05 * 13.35), abs=1e-11)


def test_a_constant_parameter_is_an_input_and_interpolates():
    def decays(rates):
        runs = [np.column_stack([np.exp(-k * 0.1 * np.arange(30)), np.full(30, k)]) for k in rates]
        return table(runs, names=["x", "k"])

    flow, truth = dm.fit_flow_map(decays(np.linspace(0.5, 1.5, 12)), inputs=["k"]), decays([0.77])
    np.testing.assert_allclose(flow.forecast(truth[:1], steps=29).x, truth.x, atol=1e-9)


@pytest.mark.parametrize("method", ["basis", "field"])
def test_two_held_inputs_drive_runs_of_unequal_length(method):
    def driven(rows, seed):
        inputs, level = np.random.default_rng(seed).normal(size=(rows, 2)), [0.0]
        for a, b in inputs[:-1]:
            level.append(np.exp(-0.1) * level[-1] + (1 - np.exp(-0.1)) * (a - 2 * b))
        return np.column_stack([level, inputs])

    flow = dm.fit_flow_map(
        table([driven(n, n) for n in (90, 5, 40)], names="xab"), inputs=["a", "b"], method=method
    )
    truth = table([driven(30, 1), driven(7, 2)], names="xab")
    np.testing.assert_allclose(flow.forecast(emptied(truth, "x")).x, truth.x, atol=1e-9)


def test_units_do_not_change_the_forecast():
    runs, truth = noisy(spirals(), 0.01), spirals(2, seed=1)
    plain = dm.fit_flow_map(runs, dt=0.1, method="field").forecast(truth[:, :1], steps=20)
    scale = np.array([1e6, 1e-4])
    scaled = dm.fit_flow_map(runs * scale, dt=360, method="field").forecast(truth[:, :1] * scale, steps=20)
    np.testing.assert_allclose(scaled / scale, plain, atol=2e-3)


def test_a_seed_gives_the_same_file(tmp_path):
    for name in "ab":
        dm.fit_flow_map(noisy(spirals(), 0.01), dt=0.1, seed=3).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
