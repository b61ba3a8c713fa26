import numpy as np
import pytest
import xarray as xr

import dynamend as dm
from dynamend.io.read.functions import read_function
from dynamend.workflows import solver_demo
from dynamend.workflows.demo import demo


def test_the_plankton_demo_mends_its_solver_and_prints_the_true_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(solver_demo, "write_report", lambda flow, path: None)  # slow, and tested on its own
    printed = "\n".join(solver_demo.plankton(tmp_path, cells=16, seen=40, ahead=8))
    step = read_function(f"{tmp_path / 'solver.py'}:step")
    record, truth, mended = (
        xr.load_dataset(tmp_path / f"{name}.nc").to_dataarray().transpose("time", ...).to_numpy()
        for name in ("trajectories", "truth", "forecast")
    )
    alone = [truth[0]]
    for _ in range(8):
        alone.append(step(alone[-1]))
    before, after = (
        np.sqrt(np.mean(((frames - truth)[1:] / record.std(axis=(0, 2, 3))[:, None, None]) ** 2))
        for frames in (alone, mended)
    )
    assert after < 0.7 * before
    assert "Model: the solver + " in printed
    assert f"16² solver: RMSE {before:.2g} " in printed
    assert f"16² solver + term: RMSE {after:.2g} " in printed
    again = dm.load(tmp_path / "model.dyn", solver=step).forecast(tmp_path / "start.nc", members=0)
    assert again["prey"].to_numpy() == pytest.approx(mended[:, 0])
    assert (tmp_path / "solvers.png").read_bytes().startswith(b"\x89PNG")


def test_the_plankton_demo_leaves_a_users_own_solver_alone(tmp_path):
    (tmp_path / "solver.py").write_text("mine")
    with pytest.raises(dm.InputError, match=r"solver\.py exists"):
        demo("plankton", tmp_path)
    assert (tmp_path / "solver.py").read_text() == "mine"
