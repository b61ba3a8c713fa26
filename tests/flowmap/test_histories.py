"""Starts that are unlike the training data: spikes, noise, gaps and no clock."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from flowmap.flow_cases import noisy, spiral, spirals, table

import dynamend as dm

TRUTH = table(spirals(1, rows=60, seed=3))


@pytest.fixture(scope="module")
def exact():
    return dm.fit_flow_map(table(spirals()), method="basis")


def misses(flow, start):
    out = flow.forecast(start, steps=len(TRUTH) - len(start))[len(start) :]
    return np.abs(out.x - TRUTH.x[len(start) :]), out


def with_noise(size):
    return table(noisy(spirals(1, rows=40, seed=3), size))


@pytest.mark.parametrize("row", [38, 39])
def test_a_lone_spike_counts_as_missing(row, caplog):
    flow, start = dm.fit_flow_map(table(noisy(spirals(8), 0.01))), with_noise(0.01)
    usual = misses(flow, start)[0].max()
    assert "spike" not in caplog.text
    start.loc[row, "x"] += 0.15
    assert misses(flow, start)[0].max() < usual + 0.003
    assert "lone spike" in caplog.text


def test_a_spike_in_clean_data_too_but_not_a_jump_that_lasts(exact):
    spiked = TRUTH[:40].assign(x=TRUTH.x + 0.2 * (TRUTH.index == 39))
    assert misses(exact, spiked)[0].max() < 1e-6
    kicked = np.vstack([spirals(1, rows=20)[0], spiral([0, 0.1])])
    np.testing.assert_allclose(exact.forecast(kicked, steps=1)[-1:], spiral([0.2]), atol=1e-10)


def test_clean_values_are_no_spikes_where_the_model_errs_most(caplog):
    """A polynomial follows this map well except at its rare kink."""
    path = [0.3]
    for _ in range(900):
        path.append(3.9 * path[-1] * (1 - path[-1]) + 2 * max(0.01 - abs(path[-1] - 0.3), 0))
    flow = dm.fit_flow_map(np.array(path[:600]), dt=1, method="basis")
    histories = np.lib.stride_tricks.sliding_window_view(path[600:], 12)[..., None].copy()
    assert (np.abs(histories[:, -2] - 0.3) < 0.006).any()
    flow.forecast(histories, steps=1)
    assert "spike" not in caplog.text
    histories[0, -1] += 0.1
    flow.forecast(histories, steps=1)
    assert "lone spike" in caplog.text


def test_a_model_of_clean_data_filters_a_noisy_history(exact):
    error, out = misses(exact, with_noise(0.05))
    assert error.max() < 0.02
    assert 0.002 < out.x_std.mean() < 0.03


def test_a_history_of_another_system_gets_a_caution(exact, caplog):
    exact.forecast(spirals(1, dt=0.2)[0], steps=1)
    assert "far worse in this history" in caplog.text


def test_a_missing_state_is_refused_unless_the_others_fix_it(exact):
    with pytest.raises(dm.InputError, match="gaps in y that"):
        exact.forecast(TRUTH[:1].assign(y=np.nan), steps=5)
    assert misses(exact, TRUTH[:10].assign(y=np.nan))[0].max() < 1e-5


def test_lags_that_were_never_measured_together_are_refused():
    flow = dm.fit_flow_map(spirals()[..., :1], dt=0.1, method="delay")
    start = spirals(1, rows=32, seed=3)[0, :, :1]
    gappy = np.where(np.arange(31)[:, None] == 29, np.nan, start[:31])
    assert flow.forecast(gappy, steps=1)[-1] == pytest.approx(start[-1], abs=1e-8)
    gappy[1::2] = np.nan
    with pytest.raises(dm.InputError, match="gaps in x0"):
        flow.forecast(gappy, steps=1)


def test_a_hole_in_a_field_needs_a_frame_before_it():
    times, x = 0.2 * np.arange(60), np.linspace(0, 6, 24)
    wave = xr.Dataset({"h": (("time", "x"), np.sin(x - times[:, None]))}, {"time": times, "x": x})
    flow, start = dm.fit_flow_map(wave, method="stencil"), wave.isel(time=[30, 31]).copy(deep=True)
    start.h[1, 8:16] = np.nan
    np.testing.assert_allclose(flow.forecast(start, steps=1).h[-1], wave.h[32], atol=1e-6)
    with pytest.raises(dm.InputError, match="gaps in h that"):
        flow.forecast(start.isel(time=[1]), steps=1)


def test_a_model_that_reads_the_time_needs_a_start_with_times():
    flow = dm.fit_flow_map(np.sin(0.1 * np.arange(80)), dt=0.1, prior=lambda t, x: [np.cos(t)])
    with pytest.raises(dm.InputError, match="time column"):
        flow.forecast([np.sin(2)], steps=10)
    out = flow.forecast(pd.DataFrame({"time": [2.0], "x0": [np.sin(2)]}), steps=10)
    assert out.x0.iloc[-1] == pytest.approx(np.sin(3), abs=1e-4)
