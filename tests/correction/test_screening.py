"""Faults are left out of the fit, and extremes are not."""

import numpy as np
import pandas as pd
import pytest
from planted import red_noise, rmse
from scipy.signal import lfilter

import dynamend as dm
from dynamend.correction.screening import unsupported

HOURS = np.arange(600)
TIDE = np.sin(HOURS / 2)


def flagged(observed, simulated):
    """(sensor, reading)."""
    observed, simulated = np.atleast_2d(observed), np.atleast_2d(simulated)
    sensor, times = np.indices(observed.shape).reshape(2, -1)
    return unsupported(
        times.astype(float), sensor, observed.ravel(), np.broadcast_to(simulated, observed.shape).ravel()
    ).reshape(observed.shape)


def noisy(sensors):
    return TIDE + 0.02 * red_noise((600, sensors), 0, 0).T


def table(values):
    return pd.DataFrame({"time": pd.date_range("2020", periods=len(values), freq="h"), "h": values})


@pytest.mark.parametrize(("struck", "faults"), [([0], 1), ([0, 1], 0)], ids=["one gauge", "both"])
def test_a_jump_is_a_fault_unless_another_gauge_sees_it(struck, faults):
    observed = noisy(2)
    observed[struck, 300] += 1
    assert flagged(observed, TIDE).sum() == faults


def test_a_code_that_all_gauges_give_is_a_fault():
    observed = noisy(3)
    observed[:, 300] = 9
    assert np.argwhere(flagged(observed, TIDE)).tolist() == [[0, 300], [1, 300], [2, 300]]


@pytest.mark.parametrize(
    ("simulated_share", "kept"), [(0.3, 0.0), (0.0, 0.3)], ids=["simulated too", "recedes"]
)
def test_a_flood_is_supported_by_the_simulation_or_by_its_recession(simulated_share, kept):
    rain, base = 50.0 * (HOURS % 97 == 50), 20 + np.sin(HOURS / 50)
    observed = base + lfilter([1], [1, -kept], rain) + 0.2 * red_noise(600, 0, 0)
    assert not flagged(observed, base + simulated_share * rain).any()


def test_a_lake_at_freezing_point_is_not_a_stuck_sensor():
    air = 9 + 10 * np.cos(HOURS / 95.5)
    lake = (air + 0.02 * red_noise(600, 0, 0)).clip(0)
    assert (lake == 0).sum() > 50
    assert not flagged(lake, air).any()
    lake[100:130] = lake[100] - 3
    assert np.flatnonzero(flagged(lake, air)).tolist() == list(range(100, 130))


@pytest.mark.parametrize("screening", [True, False])
def test_a_fault_counts_in_the_score_and_screening_can_be_turned_off(screening):
    observed = noisy(1)[0] + 0.3 + 5 * (HOURS == 550)
    corrector = dm.fit_corrector(table(TIDE), table(observed), effort="quick", screening=screening)
    assert len(corrector.evidence["h"].outliers) == screening
    assert corrector.skill.rmse[0] == pytest.approx(5 / np.sqrt(120), rel=0.02)
    change = corrector.apply(table(TIDE), observations=table(observed)).h[550] - TIDE[550] - 0.3
    assert (abs(change) < 0.1) if screening else (change > 2)


def test_observed_floods_come_out_at_their_size():
    rng = np.random.default_rng(3)
    rain = rng.exponential(1, 1500) ** 2 * (rng.random(1500) < 0.1)
    observed = 30 + lfilter([10], [1, -0.2], rain) + rng.normal(0, 0.3, 1500)
    simulated = 30 + lfilter([3], [1, -0.7], rain * rng.lognormal(0, 0.4, 1500))
    found = dm.fit_corrector(table(simulated), table(observed), effort="quick").apply(
        table(simulated), observations=table(observed)
    )
    top = np.argsort(observed)[-10:]
    assert rmse(found.h[top] / observed[top], 1) < 0.15


def test_a_spike_in_the_last_reading_is_found():
    run = np.sin(np.arange(300) / 9)
    seen = run + 0.02 * red_noise(300, 0.5, 0) + 9 * (np.arange(300) == 299)
    assert np.flatnonzero(unsupported(np.arange(300.0), np.zeros(300, int), seen, run)).tolist() == [299]
