"""Constant, conserved and collinear columns."""

import re

import numpy as np
import pytest
from scipy import signal
from scipy.integrate import solve_ivp

import dynamend as dm
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.models.state_space import method as state_space
from dynamend.flowmap.redundancy import without_redundant


def epidemic(start):
    """S, I, then R = N - S - I, N, and I in other units."""

    def rates(_, x):
        return [0.02 * (1000 - x.sum()) - 5e-4 * x.prod(), 5e-4 * x.prod() - 0.15 * x[1]]

    s, i = solve_ivp(rates, (0, 79), start, "DOP853", np.arange(80), rtol=1e-11).y
    return np.column_stack([s, i, 1000 - s - i, np.full(80, 1000), 1.8 * i + 32])


@pytest.fixture(scope="module")
def runs():
    return np.array(
        [epidemic(start) for start in np.random.default_rng(0).uniform([500, 5], [900, 90], (9, 2))]
    )


def kept(states, inputs):
    names = [list(map(str, range(part.shape[-1]))) for part in (states, inputs)]
    runs = tuple(Run(np.arange(len(x), dtype=float), x, u) for x, u in zip(states, inputs, strict=True))
    data = Trajectories(runs, Schema.plain(*names, 1.0))
    return np.flatnonzero(without_redundant(data, np.c_[data.states, data.inputs]).any(axis=0)).tolist()


@pytest.mark.parametrize("noise", [0, 1e-5, 0.02])
def test_only_independent_columns_are_kept(runs, noise):
    rng = np.random.default_rng(1)
    states = runs + noise * runs.std(axis=(0, 1)) * rng.normal(size=runs.shape)
    push, other = rng.normal(size=(2, *runs.shape[:2]))
    inputs = np.stack([push, np.round(push / 2.54, 4), push + 0.05 * other], axis=2)
    assert kept(states, inputs) == [0, 1, 5, 7]


def test_a_small_but_smooth_difference_is_motion(runs):
    states = np.stack([runs[..., 0], runs[..., 0] + 1e-4 * runs[..., 1]], axis=2)
    assert kept(states, states[..., :0]) == [0, 1]


@pytest.mark.parametrize("method", ["basis", "field", "sparse"])
def test_rounded_redundant_columns_do_no_harm(runs, method):
    flow = dm.fit_flow_map(runs[:8].round(3), dt=1, method=method, effort="quick")
    np.testing.assert_allclose(flow.forecast(runs[8, :1].round(3), steps=79), runs[8], atol=0.05)


def test_equations_name_no_redundant_column(runs):
    pytest.importorskip("pysindy")
    found = dm.explain(dm.fit_flow_map(runs.round(3), dt=1, method="field", effort="quick"))
    assert not [
        term for law in found.laws for term in law.terms if {"2", "3", "4"} & set(re.findall(r"x(\d)", term))
    ]
    assert found["x1"].terms["x0 x1"] == pytest.approx(5e-4, rel=1e-3)
    assert not found["x3"].terms


def test_a_state_space_model_restores_redundant_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(state_space, "_SHORT_SEARCH", 0.0)
    push = np.random.default_rng(0).normal(size=360)
    level = signal.lfilter([0, 1], [1, -1.5, 0.7], push)
    table = np.column_stack([level, 1.8 * level + 32, np.full(360, 7), push, push / 2.54])
    flow = dm.fit_flow_map(table[:300], inputs=[3, 4], dt=1, method="state-space", effort="quick")
    flow.save(tmp_path / "model.dyn")
    loaded, start = dm.load(tmp_path / "model.dyn"), table[300:].copy()
    start[30:, :3] = np.nan
    np.testing.assert_allclose(loaded.forecast(start), table[300:], atol=1e-3)
    pytest.importorskip("onnxruntime")
    assert dm.export_onnx(loaded, tmp_path / "step.onnx", batch=2) < 1e-10
