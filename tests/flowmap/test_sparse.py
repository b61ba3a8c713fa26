"""Sparse vector fields for many states."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import dynamend as dm
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.models.ode import sparse
from dynamend.flowmap.stepper import History
from dynamend.flowmap.task import Settings, Task


def lorenz96(x):
    return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + 8


def duffing_ring(state):
    """Positions, then velocities. The springs between neighbours are cubic."""
    x, v = np.split(state, 2, -1)
    return np.concatenate([v, x - x**3 + 0.3 * sum((np.roll(x, k, -1) - x) ** 3 for k in (1, -1))], -1)


def kuramoto(phase):
    pulls = sum(np.sin(np.roll(phase, k, -1) - phase) for k in (1, 3))
    return np.random.default_rng(0).uniform(-3, 3, phase.shape[-1]) + 0.2 * pulls


def triads(x):
    """Each rate is a product of two other states, and correlates with no state alone."""
    a, b, c = np.split(x, 3, -1)
    return np.concatenate([b * c, a * c, -2 * a * b], -1)


def solved(rates, start, dt, rows):
    times = dt * np.arange(rows)
    return solve_ivp(
        lambda _, x: rates(x), times[[0, -1]], start, "DOP853", times, rtol=1e-10, atol=1e-10
    ).y.T


def proposed(runs, dt):
    schema = Schema.plain(map(str, range(runs[0].shape[1])), [], dt)
    data = Trajectories(tuple(Run(dt * np.arange(len(run)), run, run[:, :0]) for run in runs), schema)
    return next(sparse.propose(Task(data, Settings(), lambda _: 0.0))).stepper


@pytest.mark.parametrize(
    ("rates", "states", "runs", "dt"),
    [(lorenz96, 48, 1, 0.04), (duffing_ring, 12, 3, 0.08), (kuramoto, 9, 2, 0.1), (triads, 30, 6, 0.05)],
)
def test_each_state_finds_its_partners_in_any_order(rates, states, runs, dt):
    rng = np.random.default_rng(0)
    order, starts = rng.permutation(states), rng.normal(size=(runs, states))
    law = proposed([solved(rates, start, dt, 900 // runs)[:, order] for start in starts], dt).law
    points = rng.normal(size=(20, states))
    np.testing.assert_allclose(law(points[:, order]), rates(points)[:, order], atol=1e-4)

    at, nudges = points[:2, order], 1e-5 * np.eye(states)
    differences = [(law(at + nudge) - law(at - nudge)) / 2e-5 for nudge in nudges]
    np.testing.assert_allclose(law.slopes(at), np.stack(differences, axis=2), atol=1e-6)


@pytest.fixture(scope="module")
def ring():
    """Shuffled, with enough states for the filter to split them into groups."""
    rng = np.random.default_rng(1)
    order = rng.permutation(24)
    truth = solved(lorenz96, rng.normal(3, 3, 24), 0.04, 1300)[:, order]
    measured = truth + 0.1 * rng.normal(size=truth.shape)
    return order, truth, measured, proposed([measured[:1000]], 0.04)


def test_noise_adds_no_partners(ring):
    order, *_, stepper = ring
    reader, partner = stepper.law.links
    assert len(reader) == 4 * 24
    assert set((order[partner] - order[reader]) % 24) == {0, 1, 22, 23}


def test_a_noisy_history_with_gaps_is_filtered(ring):
    _, truth, measured, stepper = ring
    rows = np.arange(1000, 1250, 25)[:, None] + np.arange(50)
    states = measured[rows]
    states[:, 20:23], states[:, -3:, 5] = np.nan, np.nan
    history = History(0.04 * rows, states, states[..., :0])
    assert np.std(stepper.init(history) - truth[rows[:, -1]]) < 0.04

    exact = history._replace(states=np.where(np.isnan(states), np.nan, truth[rows]))
    assert np.std(replace(stepper, noise=0 * stepper.noise).init(exact) - truth[rows[:, -1]]) < 0.01


def test_a_field_with_sines_survives_saving_and_exporting(tmp_path):
    phases = solved(kuramoto, np.arange(8.0), 0.1, 700)
    table = np.column_stack([phases, np.full(700, 7.0)])
    dm.fit_flow_map(table[:600], dt=0.1, method="sparse", effort="quick").save(tmp_path / "model.dyn")
    flow = dm.load(tmp_path / "model.dyn")
    np.testing.assert_allclose(flow.forecast(table[600:601], steps=99), table[600:], atol=1e-5)
    pytest.importorskip("onnxruntime")
    assert dm.export_onnx(flow, tmp_path / "step.onnx", batch=2) < 1e-10


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-4), (0.05, 0.02)])
def test_rates_hold_under_noise_and_a_constant_column_has_none(noise, tolerance):
    rng = np.random.default_rng(0)
    order, path = rng.permutation(24), solved(lorenz96, rng.normal(3, 3, 24), 0.04, 1300)
    measured = np.column_stack([(path + noise * rng.normal(size=path.shape))[:, order], np.full(1300, 7.0)])
    law, points = proposed([measured], 0.04).law, rng.normal(2, 4, (50, 24))
    found, truth = law(np.column_stack([points[:, order], np.full(50, 7.0)])), lorenz96(points)[:, order]
    assert np.std(found[:, :24] - truth) < tolerance * truth.std()
    assert not found[:, 24].any()
