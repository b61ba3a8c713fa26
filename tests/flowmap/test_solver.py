"""Learning a planted error of a solver, and what is then shown and exported."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.core.gridded import Layer
from dynamend.core.sites import Sites
from dynamend.flowmap import mending
from dynamend.flowmap.field_spectra import spectrum
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Drive
from dynamend.report.flow_map import write_report

SOURCE = """
import numpy as np

def step(x, u):
    v = 0.96 * x[1] + 0.3 * (u[0] - np.tanh(2 * x[0]))
    return np.array([x[0] + 0.3 * v, v])
"""
exec(SOURCE, names := {})
step = names["step"]


def lacking(x):
    return np.array([0 * x[0], -0.05 * x[1] + 0.02 * x[0] ** 2])


def record(rows, seed=0, term=lacking, noise=0.0, gaps=0.0):
    rng, states = np.random.default_rng(seed), np.zeros((rows, 2))
    inputs = 0.4 * rng.normal(size=(rows, 1))
    for row in range(rows - 1):
        states[row + 1] = step(states[row], inputs[row]) + term(states[row])
    states = np.where(rng.random(states.shape) < gaps, np.nan, states + noise * rng.normal(size=states.shape))
    return pd.DataFrame(np.c_[np.arange(rows), states, inputs], columns=["time", "x", "v", "u"])


def forecast_error(flow, term=lacking):
    truth = record(70, seed=1, term=term)
    start = truth.copy()
    start.loc[40:, ["x", "v"]] = np.nan
    return (flow.forecast(start, members=0) - truth)[["x", "v"]].abs().to_numpy().max()


def learned(table, solver=step):
    return dm.fit_flow_map(table, inputs=["u"], solver=solver, effort="quick")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solver")
    (folder / "solver.py").write_text(SOURCE.replace("    v =", "    print('stepping')\n    v ="))
    record(100).to_csv(folder / "record.csv", index=False)
    options = (
        f"--input u --solver {folder}/solver.py:step --effort quick --json --report {folder}/report.html"
    )
    done = CliRunner().invoke(app, f"learn {folder}/record.csv -o {folder}/model.dyn {options}")
    assert done.exit_code == 0, done.output
    (folder / "summary.json").write_text(done.stdout)
    return folder


def test_a_missing_force_is_found_to_round_off(folder):
    assert forecast_error(dm.load(folder / "model.dyn", solver=step)) < 1e-10


def test_the_solver_alone_is_shown_beside_the_result(folder):
    skill = json.loads((folder / "summary.json").read_text())["skill"]
    assert skill["rmse"]["v"] < 1e-10 < 0.01 < skill["solver_alone"]["rmse"]["v"]
    assert len(skill["solver_alone"]["error"]) == len(skill["leads"])
    assert f"v {skill['solver_alone']['rmse']['v']:.3g}." in str(dm.load(folder / "model.dyn"))
    assert "RMSE of the solver alone" in (folder / "report.html").read_text()


def test_a_forecast_needs_the_solver_again(folder):
    start = record(30)
    start.loc[20:, ["x", "v"]] = np.nan
    start.to_csv(folder / "start.csv", index=False)
    command = f"forecast {folder}/model.dyn {folder}/start.csv -o {folder}/out.csv"
    with pytest.raises(dm.InputError, match=r"--solver FILE\.py:step"):
        dm.load(folder / "model.dyn").forecast(start)
    assert CliRunner().invoke(app, f"{command} --solver {folder}/solver.py:step").exit_code == 0
    np.testing.assert_allclose(pd.read_csv(folder / "out.csv").v, record(30).v, atol=1e-9)


def test_the_exported_term_is_the_planted_one(folder):
    runtime = pytest.importorskip("onnxruntime")
    dm.export_onnx(dm.load(folder / "model.dyn"), folder / "term.onnx")
    session, x, u = runtime.InferenceSession(folder / "term.onnx"), np.array([0.3, -0.2]), np.array([0.1])
    given = {"state": x, "solved": step(x, u), "inputs": u, "next_inputs": u}
    (term,) = session.run(None, {each.name: given[each.name][None] for each in session.get_inputs()})
    np.testing.assert_allclose(term[0], lacking(x), atol=1e-11)


def test_a_solver_that_is_right_is_left_alone():
    assert learned(record(100, term=np.zeros_like)).description == "the solver alone"
    assert learned(record(120, term=np.zeros_like, noise=0.02)).description == "the solver alone"


@pytest.fixture
def no_rivals(monkeypatch):
    monkeypatch.setattr(mending, "entered", lambda *_: [])


@pytest.mark.usefixtures("no_rivals")
def test_the_error_is_learned_through_noise_and_gaps():
    flow = learned(record(800, noise=0.02, gaps=0.4))
    assert forecast_error(flow) < 0.03
    assert flow.skill.solver_rmse["v"] > 3 * flow.skill.rmse["v"]


@pytest.mark.usefixtures("no_rivals")
def test_a_costly_solver_is_called_sparingly(monkeypatch):
    def smooth(x, u):
        return np.array([x[0] + 0.3 * x[1], 0.8 * x[1] + 0.3 * (u[0] - x[0])])

    monkeypatch.setattr(Solver, "seconds", 1.0)
    table = record(300, term=lambda x: 0 * x)
    for row, u in enumerate(table.u[:-1]):
        state = table.loc[row, ["x", "v"]].to_numpy()
        table.loc[row + 1, ["x", "v"]] = smooth(state, [u]) + lacking(state)
    table[["x", "v"]] += 0.01 * np.random.default_rng(0).normal(size=(300, 2))
    flow = learned(table, smooth)
    assert flow.solver.usage.states < 10_000
    assert flow.skill.solver_rmse["v"] > 2 * flow.skill.rmse["v"]


def test_a_model_of_the_record_alone_wins_over_a_solver_that_only_harms():
    states = np.exp((0.3j - 0.01) * np.arange(100)).view(float).reshape(-1, 2)
    flow = dm.fit_flow_map(states, dt=1, solver=lambda x: np.sin(1e4 * x), effort="quick")
    assert max(flow.skill.rmse.values()) < 1e-9


@pytest.mark.usefixtures("no_rivals")
def test_far_from_the_record_the_term_gives_way_to_the_solver():
    stepper = learned(record(200, term=lambda x: -0.03 * np.tanh(3 * x))).stepper
    states = np.array([[0.2, 0.2], [15, -15]])
    drive = Drive(*np.zeros((3, 2, 1)), np.ones((2, 1)))
    terms = stepper.step(states, drive) - stepper.solver(states, drive)
    np.testing.assert_allclose(terms[0], -0.03 * np.tanh(0.6), atol=1e-3)
    assert np.abs(terms[1]).max() < 0.1


def test_a_solver_goes_with_no_method_and_no_prior():
    for options, message in (({"method": "basis"}, "cannot use a solver"), ({"prior": step}, "not both")):
        with pytest.raises(dm.InputError, match=message):
            dm.fit_flow_map(record(30), solver=step, **options)


def test_a_spectrum_finds_a_waves_variance_through_gaps():
    rng, x = np.random.default_rng(0), np.arange(32.0)
    waves = 2 * np.sin(2 * np.pi * (3 * x / 32 + rng.random((4000, 1))))
    layer = Layer("u", Sites(("x",), x[:, None], (32,), periods=(32.0,)), np.arange(32))
    planted = 2.0 * (np.arange(17) == 3)
    np.testing.assert_allclose(spectrum(layer, waves), planted, atol=1e-12)
    waves[rng.random(waves.shape) < 0.5] = np.nan
    np.testing.assert_allclose(spectrum(layer, waves), planted, atol=0.05)


def test_a_fields_report_and_export_hold_the_solver(tmp_path):
    def shift(u):
        return np.roll(u, 1, -1)

    first = np.random.default_rng(0).normal(size=(2, 12))
    frames = [np.roll(first, k, -1) for k in range(30)]
    coords = {"time": np.arange(30), "y": [1.0, 0], "x": np.arange(12.0)}
    flow = dm.fit_flow_map(xr.Dataset({"u": (tuple(coords), frames)}, coords), solver=shift, effort="quick")
    assert flow.description == "the solver alone"
    assert flow.skill.solver_rmse == {"u": 0}
    write_report(flow, tmp_path / "report.html")
    assert "Long run" in (tmp_path / "report.html").read_text()
    runtime = pytest.importorskip("onnxruntime")
    dm.export_onnx(flow, tmp_path / "term.onnx")
    assert runtime.InferenceSession(tmp_path / "term.onnx").get_outputs()[0].shape == [1, 2, 12]
