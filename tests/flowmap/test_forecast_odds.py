"""Quantiles, probabilities and draws of a forecast, for a linear system with known noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter

import dynamend as dm

NOISE = 0.1


@pytest.fixture(scope="module")
def driven():
    """Two states answer to an input. Their sensors' noises have the correlation 0.8."""
    rng = np.random.default_rng(0)
    u = rng.normal(size=600).repeat(4)
    true = np.c_[lfilter([0, 0.5], [1, -0.7], u), lfilter([0, 0.8], [1, -0.3], u)]
    seen = true + NOISE * rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], len(u))
    log = pd.DataFrame({"t": np.arange(len(u)), "u": u, "a": seen[:, 0], "b": seen[:, 1]})
    start = log[1800:].copy()
    start.loc[1900:, ["a", "b"]] = np.nan
    return dm.fit_flow_map(log[:1800], inputs=["u"], method="linear", effort="quick"), start, true[1900:]


def test_quantiles_and_probabilities_are_those_of_the_noise(driven):
    flow, start, true = driven
    out = flow.forecast(start, quantiles=[5, 80], above={"a": 0.5})
    assert "b_above_0.5" not in out
    assert out["a_above_0.5"][:100].tolist() == (start.a[:100] > 0.5).tolist()
    out = out[100:]
    assert np.abs(out.b_q80 - stats.norm.ppf(0.8, true[:, 1], NOISE)).mean() < NOISE / 3
    assert np.abs(out["a_above_0.5"] - stats.norm.sf(0.5, true[:, 0], NOISE)).mean() < 0.02
    assert out.a_q05.to_numpy() == pytest.approx(out.a_lower.to_numpy(), abs=1e-4)


def test_draws_have_the_interval_s_width_and_the_noise_s_correlation(driven):
    flow, start, true = driven
    out = flow.forecast(start, samples=40)
    a, b = (out[name].to_numpy().reshape(40, -1)[:, 100:] - true[:, k] for k, name in enumerate("ab"))
    assert a.std() == pytest.approx(out.a_std[100:600].mean(), rel=0.1)
    assert b.std() == pytest.approx(NOISE, rel=0.3)
    assert np.corrcoef(a[:, 0], b[:, 0])[0, 1] == pytest.approx(0.8, abs=0.2)
    assert np.corrcoef(a.ravel(), b.ravel())[0, 1] > 0.4  # the members' own drifts are independent


def test_odds_need_members(driven):
    with pytest.raises(dm.InputError, match="need intervals"):
        driven[0].forecast(driven[1], members=0, quantiles=[50])


@pytest.mark.parametrize("name", ["out.csv", "out.nc"])
def test_a_heading_with_units_is_forecast_and_scored_by_its_name(driven, tmp_path, name):
    flow, start, true = driven
    truth = pd.DataFrame({"t": start.t[100:], "a": true[:, 0], "b": true[:, 1]})
    odds = {"above": {"a": 0.5}, "samples": 3}
    out = flow.forecast(start.rename(columns={"a": "a (m)"}), **odds)
    assert {"a (m)_std", "a (m)_above_0.5"} <= set(out)
    dm.save_data(out, tmp_path / name)
    expected = dm.score(flow.forecast(start, **odds), truth).estimate["a"]
    assert {"crps", "coverage", "brier_above_0.5"} <= expected.keys()
    assert dm.score(tmp_path / name, truth).estimate["a"] == pytest.approx(expected, nan_ok=True)
