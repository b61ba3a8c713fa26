import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.systems.odes import integrate

runtime = pytest.importorskip("onnxruntime")


def stepped(path, hidden, inputs, dt):
    """The states after each step of the exported model, through the (row, input) inputs."""
    session, states = runtime.InferenceSession(path), []
    for row in range(len(inputs) - 1):
        given = {"hidden": hidden, "inputs": inputs[row : row + 1], "next_inputs": inputs[row + 1 : row + 2]}
        given |= {"time": np.full((1, 1), row * dt), "dt": np.full((1, 1), dt)}
        hidden, now = session.run(None, {each.name: given[each.name] for each in session.get_inputs()})
        states.append(now[0])
    return np.array(states)


@pytest.fixture(scope="module")
def swing():
    """A driven pendulum whose rate is in large units, so that a missing scale would show."""
    times = 0.1 * np.arange(200)

    def rate(time, state):
        return np.array([state[1], np.cos(1.7 * time) - 0.3 * state[1] - np.sin(state[0])])

    path = integrate(rate, np.array([2.5, 0.0]), times, 0.1)
    return np.column_stack([path * [1, 500] + [0, 40], np.cos(1.7 * times)])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "basis", "angles": [0]},
        {"method": "delay"},
        {"method": "linear"},
        {"method": "kernel"},
        {"method": "analogues"},
        {"method": "sparse"},
        {"method": "lecture", "epochs": 2},
    ],
    ids=lambda options: options["method"],
)
def test_exported_steps_repeat_the_forecast(swing, options, tmp_path):
    flow = dm.fit_flow_map(swing, inputs=[2], dt=0.1, **options)
    dm.export_onnx(flow, tmp_path / "step.onnx")
    start = swing[:40].copy()
    start[30:, :2] = np.nan
    hidden = dm.hidden_state(flow, swing[:30, :2], swing[:30, 2:])
    states = stepped(tmp_path / "step.onnx", hidden, swing[29:40, 2:], 0.1)
    np.testing.assert_allclose(states, flow.forecast(start)[30:, :2], rtol=1e-6, atol=1e-6)


def test_a_vector_field_exports_with_its_step_free(tmp_path):
    flow = dm.fit_flow_map(np.exp(-0.05 * np.arange(60)), dt=1, method="field")
    dm.export_onnx(flow, tmp_path / "step.onnx")
    states = stepped(tmp_path / "step.onnx", np.array([[0.8]]), np.empty((3, 0)), dt=0.5)
    np.testing.assert_allclose(states[:, 0], 0.8 * np.exp([-0.025, -0.05]), rtol=1e-6)


@pytest.mark.parametrize("method", ["stencil", "pod"])
def test_a_field_with_walls_exports(method, tmp_path):
    frames = [np.random.default_rng(0).normal(size=12)]
    for _ in range(79):
        frames.append(np.convolve(frames[-1], [0.3, 0.5, 0.2], "same") - 0.02 * frames[-1] ** 3)
    record = xr.Dataset({"u": (("time", "x"), np.array(frames))}, {"time": np.arange(80), "x": np.arange(12)})
    flow = dm.fit_flow_map(record, method=method)
    dm.export_onnx(flow, tmp_path / "step.onnx")
    states = stepped(tmp_path / "step.onnx", dm.hidden_state(flow, frames[:30]), np.empty((4, 0)), 1)
    np.testing.assert_allclose(states, flow.forecast(record.isel(time=slice(30)), steps=3).u[30:], atol=1e-7)


def test_the_command_writes_a_batch_with_its_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"time": np.arange(60), "level": 3 + 0.95 ** np.arange(60)})
    dm.fit_flow_map(table, method="basis").save("model.dyn")
    CliRunner().invoke(
        app, ["export", "model.dyn", "-o", "step.onnx", "--batch", "2"], catch_exceptions=False
    )
    session = runtime.InferenceSession("step.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["states"]) == ["level"]
    states = session.run(["states"], {"hidden": np.array([[4.0], [3.5]])})[0]
    np.testing.assert_allclose(states, [[3.95], [3.475]])
    with pytest.raises(dm.InputError, match="never overwritten"):
        CliRunner().invoke(app, ["export", "model.dyn", "-o", "model.dyn"], catch_exceptions=False)


def test_a_prior_is_refused(tmp_path):
    flow = dm.fit_flow_map(np.exp(-0.05 * np.arange(60)), dt=1, prior=lambda x: -0.04 * x)
    with pytest.raises(dm.InputError, match="prior"):
        dm.export_onnx(flow, tmp_path / "step.onnx")
    assert not list(tmp_path.iterdir())
