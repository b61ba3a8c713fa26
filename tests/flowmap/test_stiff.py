"""Stiff systems, and records whose steps differ by orders of magnitude."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from flowmap.flow_cases import noisy, spiral
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import dynamend as dm
from dynamend.flowmap.compiled import compiled
from dynamend.flowmap.models.ode import field
from dynamend.flowmap.pairs import Pairs
from dynamend.flowmap.stepper import Drive
from dynamend.flowmap.task import Settings, Task
from dynamend.io.read.trajectories import Columns, read_trajectories
from dynamend.numerics.rosenbrock import Rosenbrock

CHAIN = np.array([[-300.0, 0], [300, -0.5]])
TIMES = np.r_[0, np.logspace(-4, 1, 29)]


def decay(start, times=TIMES):
    return np.array([expm(CHAIN * time) @ start for time in times])


def decays(noise=0.0):
    starts = np.random.default_rng(0).uniform([0.5, 0], [1.5, 0.5], (7, 2))
    runs = noisy(np.array([decay(start) for start in starts]), noise)
    return [pd.DataFrame(run, columns=["a", "b"]).assign(time=TIMES) for run in runs]


def fields_of(record):
    data = read_trajectories(record, Columns()).evened()
    return data, field.equations(Task(data, Settings(), lambda stepper: 1.0))


def steps_of(*lengths):
    none = np.empty((len(lengths), 0))
    return Drive(none, none, np.zeros((len(lengths), 1)), np.array(lengths)[:, None])


@pytest.fixture(scope="module")
def chain():
    return dm.fit_flow_map(decays(), method="field", effort="quick")


def test_rosenbrock_follows_a_forced_solution_at_any_stiffness():
    """Prothero and Robinson's problem, whose solution is sin(3t) + exp(-λt)."""

    def rate(time, state, decay):
        return 3 * np.cos(3 * time) - decay * (state - np.sin(3 * time))

    decays = np.array([[0.5, 50, 1e8]])
    solver = Rosenbrock(rate, np.ones(1), np.array([[-9.0], [9]]), 1e-7, 300)
    np.testing.assert_allclose(solver.solve(np.ones((1, 3)), decays), np.sin(3) + np.exp(-decays), atol=1e-6)
    assert np.isnan(solver.solve(np.ones((1, 1)), np.array([[-50.0]]))).all()


def test_log_spaced_rows_are_all_kept_and_any_time_is_forecast(chain):
    assert read_trajectories(decays(), Columns()).evened().measured_rows == 7 * len(TIMES)
    asked = np.array([0, 0.002, 7.0])
    out = chain.forecast(pd.DataFrame({"time": asked, "a": [1, None, None], "b": [0.2, None, None]}))
    np.testing.assert_allclose(out[["a", "b"]], decay([1, 0.2], asked), atol=1e-4)
    assert out.b_std.max() < 1e-2


def test_noisy_kinetics_give_both_rates():
    _, (best, *_) = fields_of(decays(noise=0.005))
    slopes = best.stepper.law.slopes(np.array([[0.5, 0.5, 0]]))[0, :, :2]
    np.testing.assert_allclose(np.sort(np.linalg.eigvals(slopes)), np.diag(CHAIN), rtol=0.03)


def test_the_derivatives_of_a_stiff_step_match_differences(chain):
    stepper, states, drive = chain.stepper, np.array([[1.0, 0.2]] * 2), steps_of(0.004, 1.0)
    after = stepper.step(states, drive)
    jacobian, sensitivity = stepper.derivatives(states, after, drive, parameters=True)
    np.testing.assert_allclose(jacobian, [expm(CHAIN * dt) for dt in (0.004, 1)], atol=0.01)
    change = 1e-7 * np.random.default_rng(0).normal(size=sensitivity.shape[2])
    moved = stepper.with_parameters(stepper.law.parameters + change).step(states, drive) - after
    np.testing.assert_allclose(sensitivity @ change, moved, atol=0.03 * np.abs(moved).max())


def test_a_stiff_field_saves_compiles_and_exports(chain, tmp_path):
    chain.save(tmp_path / "model.dyn")
    dm.export_onnx(dm.load(tmp_path / "model.dyn"), tmp_path / "step.onnx", batch=2)
    states, drive = np.array([[1.0, 0.2]] * 2), steps_of(0.001, 3.0)
    truth = decay(states[0], drive.dt[:, 0])
    session = onnxruntime.InferenceSession(tmp_path / "step.onnx")
    given = {"hidden": states, "time": drive.time, "dt": drive.dt}
    exported = session.run(["states"], {each.name: given[each.name] for each in session.get_inputs()})[0]
    np.testing.assert_allclose(exported, truth, atol=1e-4)
    stepped = compiled(chain.stepper)(states, 0 * states, Drive(*(part[None] for part in drive)))[0]
    np.testing.assert_allclose(stepped, exported, atol=1e-9)


def test_jumps_within_one_row_are_fitted():
    def rate(_, x):
        return [200 * (x[0] - x[0] ** 3 / 3 - x[1]), x[0]]

    times = 0.04 * np.arange(150)
    path = solve_ivp(rate, (0, 6), [2, 0], "LSODA", times, rtol=1e-10, atol=1e-12).y
    data, (best,) = fields_of(pd.DataFrame({"time": times, "x": path[0], "y": path[1]}))
    assert np.abs(np.diff(path[0])).max() > 2
    assert np.abs(Pairs.of(data, 150).misses(best.stepper)).max() < 1e-2


def test_a_logger_that_slows_down_keeps_its_rows_and_is_cut_only_at_an_outage():
    times = np.r_[0.01 * np.arange(60), 0.6 + 0.5 * np.arange(20), 30 + 0.5 * np.arange(20)]
    data, (best,) = fields_of(pd.DataFrame(spiral(times), columns=["x", "y"]).assign(time=times))
    assert [len(run) for run in data.runs] == [80, 20]
    np.testing.assert_allclose(best.stepper.step(np.array([[1.0, 0]]), steps_of(2.0)), spiral([2]), atol=1e-4)
