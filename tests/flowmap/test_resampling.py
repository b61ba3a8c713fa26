"""Uneven records with a hidden state."""

import numpy as np
import pandas as pd
import pytest

import dynamend as dm
from dynamend.core.trajectories import Run
from dynamend.flowmap.resampling import on_steps


def run_at(times, values):
    return Run(times, values[:, None], np.empty((len(times), 0)))


def test_rows_closer_than_a_step_all_count():
    times = 0.1 * np.arange(4000)
    noise = np.random.default_rng(0).normal(size=len(times))
    even = on_steps(run_at(times, times + noise), 1.0)
    assert np.diff(even.times) == pytest.approx(1)
    assert np.std(even.states[:, 0] - even.times) < 0.45


def test_a_long_gap_stays_empty():
    times = np.arange(100.0) + 0.2 * np.sin(np.arange(100))
    even = on_steps(run_at(times, np.where(np.abs(times - 50) < 10, np.nan, 2 * times)), 1.0)
    outside = np.abs(even.times - 50) > 12
    assert np.isnan(even.states[np.abs(even.times - 50) < 9]).all()
    assert even.states[outside, 0] == pytest.approx(2 * even.times[outside])


def test_a_spring_logged_at_random_times_is_forecast_at_others(tmp_path):
    rng = np.random.default_rng(0)
    pace = np.linspace(0.3, 2.2, 9)

    def logged(rows, step):
        """x'' + 0.5 x' + x = u, in its steady response."""
        time = np.cumsum(step * rng.uniform(0.5, 1.5, rows))
        waves = np.exp(1j * (np.outer(time, pace) + rng.uniform(0, 7, len(pace))))
        x = (waves / (1 - pace**2 + 0.5j * pace)).real.sum(axis=1)
        return pd.DataFrame({"time": time, "u": waves.real.sum(axis=1), "x": x})

    runs = pd.concat(logged(500, step).assign(run=step) for step in (0.1, 0.15, 0.23))
    dm.fit_flow_map(runs, inputs=["u"], method="linear", effort="quick").save(tmp_path / "model.dyn")
    truth = logged(300, 0.12)
    out = dm.load(tmp_path / "model.dyn").forecast(truth.assign(x=truth.x[:80]))
    assert np.std(out.x - truth.x) < 0.03 * truth.x.std()
    # A gap just before the start is filled by the model, not by a curve.
    gappy = truth.assign(x=truth.x[:80].where(~truth.index[:80].isin(range(67, 79))))
    assert np.std((dm.load(tmp_path / "model.dyn").forecast(gappy).x - truth.x)[80:]) < 0.05 * truth.x.std()
    assert (out.x_lower <= out.x).all()
    assert (out.x <= out.x_upper).all()
