import logging
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

import dynamend as dm
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.models.state_space import guesses, shooting
from dynamend.flowmap.models.state_space import method as state_space
from dynamend.flowmap.models.state_space.assembly import stepper_of
from dynamend.flowmap.models.state_space.folds import folds
from dynamend.flowmap.models.state_space.guesses import Shape
from dynamend.flowmap.models.state_space.record import Record, Scaling
from dynamend.flowmap.stepper import History

NOISE = 0.02


def spring(rows, seed):
    """Columns force and position, of a hardening spring whose velocity is not recorded."""
    force = signal.lfilter([0.6], [1, -0.5], np.random.default_rng(seed).normal(size=rows))
    position, velocity, path = 0.5, -0.5, []
    for push in force:
        path.append(position)
        velocity += 0.4 * (push - 0.4 * velocity - position - 0.5 * position**3)
        position += 0.4 * velocity
    return np.column_stack([force, path])


def measured(truth, seed):
    return truth + [0, NOISE] * np.random.default_rng(seed).normal(size=truth.shape)


def trajectories(*arrays):
    runs = tuple(Run(np.arange(len(array), dtype=float), array[:, 1:], array[:, :1]) for array in arrays)
    return Trajectories(runs, Schema.plain(["y"], ["u"], 1.0))


def record_of(*arrays):
    data = trajectories(*arrays)
    return Record.of(data, Scaling.of(data))


def forecast(flow, rows, history):
    start = rows.copy()
    start[history:, 1] = np.nan
    return flow.forecast(start)[history:, 1]


@pytest.fixture(scope="module")
def flow():
    """From three runs with a tenth of the readings missing. The budget allows only the first shape."""
    runs = [measured(spring(rows, seed), seed) for seed, rows in enumerate((250, 150, 200))]
    for run in runs:
        run[np.random.default_rng(0).random(len(run)) < 0.1, 1] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state_space, "_SHORT_SEARCH", 0.0)
        return dm.fit_flow_map(runs, inputs=[0], dt=1, method="state-space")


def test_a_hidden_velocity_is_learned_to_below_the_noise(flow):
    truth = spring(300, seed=9)
    assert np.std(forecast(flow, measured(truth, 9), 40) - truth[40:, 1]) < NOISE / 2


def test_a_noisy_history_is_filtered_not_trusted(flow):
    truths = np.array([spring(32, seed) for seed in range(20, 60)])
    start = measured(truths, 1)
    start[:, 30:, 1], start[:, 10:14, 1] = np.nan, np.nan
    first = flow.forecast(start)[:, 30, 1] - truths[:, 30, 1]
    assert np.sqrt(np.mean(first**2)) < NOISE / 2


def test_too_short_a_history_is_said_to_be(flow, caplog):
    with caplog.at_level(logging.WARNING):
        assert np.isfinite(forecast(flow, spring(10, seed=9), 1)).all()
    assert "needs 2 rows of history" in caplog.text


def test_the_model_survives_saving_and_exporting(flow, tmp_path):
    flow.save(tmp_path / "model.dyn")
    loaded, rows = dm.load(tmp_path / "model.dyn"), spring(50, seed=9)
    np.testing.assert_array_equal(forecast(loaded, rows, 20), forecast(flow, rows, 20))
    pytest.importorskip("onnxruntime")
    assert dm.export_onnx(loaded, tmp_path / "step.onnx", batch=3) < 1e-10


def test_shooting_products_hold_the_gradient_of_the_cost():
    record, rng = record_of(measured(spring(90, 0), 0), measured(spring(70, 1), 1)), np.random.default_rng(0)
    fit = guesses.from_windows(record, Shape("tanh", 2, 4), rng)
    fit = replace(fit, dynamics=fit.dynamics.with_weights(fit.dynamics.weights * 0.9))
    shot = shooting._Shot.of(fit, shooting.every(record, 16))
    (shared, own), size = shot.linearised.products, len(shot.weights)
    gradient = np.r_[shared[1:, 0] + shot.decay * shot.weights, own[..., 2].ravel()]

    def cost(nudge):
        return shot.moved(nudge[:size], nudge[size:].reshape(-1, 2)).cost

    slopes = [(cost(nudge) - cost(-nudge)) / 4e-6 for nudge in 1e-6 * np.eye(len(gradient))]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-5)


def test_a_saturating_sensor_is_recognised_and_seen_through():
    truth = spring(600, seed=3)
    clipped = np.minimum(measured(truth, 3), [np.inf, 0.6])
    assert np.isinf(record_of(measured(truth, 3)).scaling.rails).all()
    record, shape = record_of(clipped), Shape("polynomial", 2, 4)
    fit = guesses.from_linear(guesses.linear_fit(record, shape), shape, np.random.default_rng(0), staged=True)
    stepper, rows = stepper_of([guesses.polished(fit, 2)]), slice(300, 340)
    history = History(np.zeros((1, 40)), clipped[None, rows, 1:], clipped[None, rows, :1])
    hidden = stepper.init(history)
    assert stepper.observe(hidden, clipped[339:340, :1]) == pytest.approx(min(truth[339, 1], 0.6), abs=NOISE)
    assert stepper.noise == pytest.approx(NOISE, rel=0.3)


@pytest.mark.parametrize("lengths", [(400,), (6000,), (30,) * 40, (500, 20, 90)])
def test_no_fold_is_judged_on_rows_that_it_was_fitted_to(lengths):
    data = trajectories(*(np.random.default_rng(rows).normal(size=(rows, 2)) for rows in lengths))
    for fold in folds(data, Record.of(data, Scaling.of(data)), 2048):
        assert len(fold.held) > len(data) / 10
        assert len(fold.fitted) <= 2048
        assert not np.intersect1d(fold.held, fold.fitted).size
        assert (fold.record.age == 0).sum() >= (np.diff(fold.fitted) > 1).sum() + 1


def henon(rows, start):
    x, y, path = start, 0.0, []
    for _ in range(rows + 20):
        x, y = 1 - 1.4 * x * x + y, 0.3 * x
        path.append(x)
    return np.array(path[20:])


def test_a_delay_map_finds_the_henon_map_from_one_coordinate(caplog):
    flow, truth = dm.fit_flow_map(henon(400, 0.1), dt=1, method="delay"), henon(40, 0.2)
    assert flow.description == "delay map of degree 2 with 2 lags"
    history = truth[:10, None].copy()
    history[-2] = np.nan
    np.testing.assert_allclose(flow.forecast(history, steps=30)[10:, 0], truth[10:], atol=1e-6)
    assert flow.lyapunov_exponent(500) == pytest.approx(0.419, abs=0.02)


def test_a_delay_map_takes_several_inputs_with_dead_time():
    def plant(rows, seed):
        inputs = np.random.default_rng(seed).normal(size=(rows, 2))
        drive = signal.lfilter([0, 0, 0, 1], [1], inputs[:, 0]) + 0.5 * inputs[:, 1]
        return np.column_stack([inputs, signal.lfilter([1], [1, -1.5, 0.7], drive)])

    flow, truth = dm.fit_flow_map(plant(300, 0), inputs=[0, 1], dt=1, method="delay"), plant(80, 1)
    start = truth.copy()
    start[10:, 2] = np.nan
    np.testing.assert_allclose(flow.forecast(start), truth, atol=1e-9)
