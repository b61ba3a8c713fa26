"""The user's step as a black box: what it is given, what is refused, and how it is known again."""

import threading

import numpy as np
import pytest
import xarray as xr

import dynamend as dm
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Drive
from dynamend.io.read.frame_layouts import frame_layouts
from dynamend.io.read.gridded_runs import read_gridded
from dynamend.io.read.trajectories import Columns
from dynamend.io.reading import DEFAULT
from dynamend.numerics.device import on_device

STATES = np.random.default_rng(0).normal(size=(60, 3))
INPUTS = np.random.default_rng(1).normal(size=(60, 1))
TIMES = 0.5 * np.arange(60)
DRIVE = Drive(INPUTS, 0 * INPUTS, TIMES[:, None], np.full((60, 1), 0.5))
RECORD = Trajectories((Run(TIMES, STATES, INPUTS),), Schema.plain("abc", "u", 0.5))


def unpacked(state):
    x, y, z = state
    return np.array([y, z * x, x])


@pytest.mark.parametrize(
    ("function", "batched"),
    [
        (lambda x: np.roll(x, 1, -1), True),
        (unpacked, True),
        (lambda x: np.roll(x, 1), False),
        (lambda x: x - x.mean(), False),
        (lambda x: x if x[0] > 0 else -x, False),
        (lambda x: x / (2 if np.abs(x).max() > 1.2 * np.abs(STATES).max() else 1), False),
    ],
)
def test_batches_are_used_only_where_they_give_the_same_values(function, batched):
    solver = Solver.of(function, RECORD)
    np.testing.assert_allclose(solver(STATES, DRIVE), [function(row) for row in STATES], atol=1e-14)
    assert (solver.usage.calls < 30) == batched


def test_it_gets_the_inputs_at_the_start_the_time_and_the_step():
    solver = Solver.of(lambda t, x, u, dt, gain=2: x + gain * dt * u[0] + t, RECORD)
    np.testing.assert_allclose(solver(STATES, DRIVE), STATES + INPUTS + TIMES[:, None])


def doubles_in_place(x):
    x *= 2
    return x


def raises(x):
    raise OSError("no licence")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (raises, r"solver raises failed .*OSError: no licence"),
        (doubles_in_place, "solver doubles_in_place changes its argument"),
        (np.log, "solver log returns NaN"),
        (lambda x: x[:2], r"shape \(2,\) for a state of \(3,\)"),
        (lambda x: None, "returns nothing"),
        (np.fft.fft, "complex"),
        (lambda x: x + np.random.default_rng().normal(), "different values for the same state"),
        (lambda x, u, more: x, r"takes \(x, u, more\)"),
    ],
)
def test_a_faulty_solver_is_refused_by_name(function, message):
    before = STATES.copy()
    with pytest.raises(dm.InputError, match=message):
        Solver.of(function, RECORD)
    np.testing.assert_array_equal(STATES, before)


def test_nan_at_one_recorded_row_is_found_before_learning():
    def holed(x):
        return x * (np.nan if x[0] == STATES[7, 0] else 0.5)

    with pytest.raises(dm.InputError, match=r"holed returns NaN .* time 3\.5"):
        dm.fit_flow_map(STATES, dt=0.5, solver=holed)


def test_rows_that_went_astray_give_nan_and_diverged_ones_are_never_passed():
    seen = []

    def fussy(x):
        seen.append(np.abs(x).max())
        if np.abs(x).max() > 10:
            raise RuntimeError("did not converge")
        return x / 2

    rows = np.array([[1.0, 1, 1], [np.nan, 0, 0], [1e9, 0, 0], [20, 0, 0]])
    solved = Solver.of(fussy, RECORD)(rows, Drive(*(part[:4] for part in DRIVE)))
    assert np.isnan(solved).all(axis=1).tolist() == [False, True, True, True]
    assert np.max(seen) == 20


def test_it_is_known_again_in_any_spelling_and_no_other_is_taken():
    solver = Solver.of(lambda x: x @ np.diag([0.9, 0.8, 0.7]), RECORD)
    np.testing.assert_allclose(
        solver.restored(lambda x: x * [0.9, 0.8, 0.7])(STATES, DRIVE), solver(STATES, DRIVE)
    )
    with pytest.raises(dm.InputError, match="other values"):
        solver.restored(lambda x: x * [0.9, 0.8, 0.70001])
    with pytest.raises(dm.InputError, match=r"--solver FILE\.py"):
        solver.restored(None)(STATES, DRIVE)


def test_a_solver_that_wraps_its_angles_steps_unwrapped_ones():
    schema = Schema.plain("a", "u", 0.5)
    schema.periods[:] = 2 * np.pi
    angles = 2 * TIMES[:, None]
    solver = Solver.of(lambda x: (x + 1) % (2 * np.pi), Trajectories((Run(TIMES, angles, INPUTS),), schema))
    np.testing.assert_allclose(solver(angles, DRIVE), angles + 1)


def test_jax_traces_a_step_that_is_written_for_it_in_double_precision():
    import jax.numpy as jnp

    solver = Solver.of(lambda x: jnp.sin(jnp.roll(x, 1)), RECORD)
    with on_device(double=True):
        for solved in (solver(STATES, DRIVE), solver.traced(STATES, DRIVE)):
            np.testing.assert_allclose(solved, np.sin(np.roll(STATES, 1, 1)), atol=1e-14)
    assert Solver.of(lambda x: np.sin(x), RECORD).traced is None


def test_it_is_called_on_the_callers_thread_alone():
    threads = set()

    def step(x):
        threads.add(threading.get_ident())
        return 0.9 * x

    dm.fit_flow_map(np.outer(0.95 ** np.arange(60), [1.0]), dt=1, solver=step, effort="quick")
    assert threads == {threading.get_ident()}


def on_grid(function, **variables):
    """The solver for a file whose y descends and whose time is not the first dimension, and the record."""
    coords = {"time": TIMES[:30], "x": np.arange(4.0), "y": [2.0, 1, 0]}
    source = xr.Dataset({name: (("x", "time", "y"), values) for name, values in variables.items()}, coords)
    data = read_gridded(source, Columns((), (), None, None, (), {}), DEFAULT)
    drive = Drive(data.inputs, data.inputs, data.times[:, None], None)
    return Solver.of(function, data, frame_layouts(source, data, DEFAULT)), data, drive


def test_fields_come_stacked_in_the_files_own_order_with_nan_on_land():
    h, q = np.random.default_rng(0).normal(size=(2, 4, 30, 3))
    h[1, :, 0], frames = np.nan, []
    solver, data, drive = on_grid(lambda x: frames.append(x) or 2 * x, h=h, q=q)
    np.testing.assert_array_equal(frames[0], [h[:, 0], q[:, 0]])
    np.testing.assert_array_equal(solver(data.states, drive), 2 * data.states)


def test_land_is_zero_for_a_solver_that_nan_would_spoil_and_gaps_are_bridged():
    h = np.broadcast_to(TIMES[:30, None], (4, 30, 3)).copy()
    h[np.random.default_rng(0).random(h.shape) < 0.5] = h[1, :, 0] = np.nan
    solver, _, _ = on_grid(lambda x: x + x.sum(), h=h)
    states, _, times = solver.probes
    np.testing.assert_allclose(solver.answers, states + states.sum(axis=1, keepdims=True))
    assert np.median(np.abs(states - times[:, None])) < 1e-12
