"""The predictive distribution, its shape and its copula, against closed forms and planted values."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from dynamend.core.transforms import Transform
from dynamend.correction.drift import fit_drift
from dynamend.predictive.copula import Copula, Correlation, Scores
from dynamend.predictive.fit_copula import Scored, fit_copulas, fit_correlation
from dynamend.predictive.quantiles import Predictive
from dynamend.predictive.shape import Residuals, bend_of, fit_shape

ONE = np.ones(1)
Z = stats.norm.ppf(0.95)


def test_a_factor_is_lognormal():
    law, exact = (
        Predictive(ONE, Z * ONE / 2, Z * ONE / 2, 1.0, Transform("factor", 0)),
        stats.lognorm(0.5, scale=np.e),
    )
    assert law.quantile(0.8) == pytest.approx(exact.ppf(0.8), rel=1e-4)
    assert law.exceedance(np.array(4.0)) == pytest.approx(exact.sf(4), rel=1e-3)


@pytest.mark.parametrize("tails", [0.7, 1, 2.2])
def test_exceedance_inverts_the_quantiles(tails):
    law = Predictive(ONE, 0.4 * ONE, 2 * ONE, tails, Transform("root", 0), ONE)
    for level in (0.2, 0.5, 0.99):
        assert law.exceedance(law.quantile(level)) == pytest.approx(1 - level)


def test_rain_is_dry_below_zero_and_below_the_trace():
    law = Predictive(0.3 * ONE, Z * ONE, Z * ONE, 1.0, Transform("root", 0), ONE)
    assert law.exceedance(np.array(0.0)) == pytest.approx(stats.norm.cdf(0.3), rel=1e-4)
    assert law.quantile(0.3) == 0
    assert law.exceedance(np.array(-1.0)) == 1
    assert law.trace_for(0.6) == pytest.approx(0.3 + stats.norm.ppf(0.6), rel=1e-2)
    assert law.trace_for(0.2) == -np.inf


def test_the_shape_finds_a_planted_width_and_ignores_idle_features():
    rng = np.random.default_rng(0)
    features, zeros = rng.uniform(-1, 1, (4000, 3)), np.zeros(4000)

    def fitted(errors):
        rows = Residuals(
            errors, zeros, zeros + 1, zeros + 1, np.arange(4000) // 200, (-np.inf, np.inf), (-Z, Z), 4000
        )
        return fit_shape(rows, features, [3])

    weights, tails = fitted(rng.normal(size=4000) * np.exp(0.6 * features[:, 1]))
    assert weights[1] == pytest.approx([0, 0, 0.6, 0], abs=0.07)
    assert tails == pytest.approx(1, abs=0.12)
    weights, tails = fitted(rng.standard_t(3, size=4000))
    assert weights.shape == (3, 1)
    assert tails > 1.3
    assert Z * bend_of(weights[:, 0]).above == pytest.approx(stats.t.ppf(0.95, 3), rel=0.1)


def test_draws_have_the_stated_correlation_whether_asked_as_rows_or_as_a_tile():
    correlation = Correlation(np.array([4.0, np.inf]), np.array([2.0, np.inf]), np.array([[0.7, 0.3]]))
    scores = Scores(Copula(["h"], ONE, [correlation]), np.array([[0.3], [2.3], [50.0]]), 0, 4000)
    times = np.array([1.0, 5.0, 90.0])
    tile = scores(times, None, [1.0])
    assert tile.std(axis=0) == pytest.approx(np.ones((3, 3)), abs=0.05)
    with_first = (tile * tile[:, :1, :1]).mean(axis=0)
    assert with_first[[0, 1, 0, 2], [1, 0, 2, 0]] == pytest.approx(
        [0.3 + 0.7 / np.e] * 2 + [0.3] * 2, abs=0.07
    )
    assert scores(times, np.array([2, 0, 1]), [1.0]) == pytest.approx(tile[:, [0, 1, 2], [2, 0, 1]])


@pytest.mark.parametrize("dry", [-np.inf, 0.5])
def test_the_persistence_of_errors_is_recovered_also_through_dry_values(dry):
    series = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=20_000))
    law = Predictive(0 * series, Z + 0 * series, Z + 0 * series, 1.0, Transform(low=dry))
    scored = Scored.of(np.arange(20_000.0), np.zeros(20_000, int), np.zeros((1, 1)), law, series.clip(dry))
    found, lags = fit_correlation([scored]), np.array([1, 3, 10])
    assert np.exp(-((lags[:, None] / found.spans) ** 2)) @ found.weights[0] == pytest.approx(
        0.8**lags, abs=0.08
    )


def test_two_variables_keep_their_correlation():
    errors = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.7], [-0.7, 1]], 3000).T
    rows = np.arange(3000.0), np.zeros(3000, int), np.zeros((1, 1))
    copulas = fit_copulas(
        {name: [Scored(*rows, own, np.ones(3000))] for name, own in zip("uv", errors, strict=True)}
    )
    u, v = (Scores(copulas[name], rows[2], 0, 20)(rows[0][:200], None, [1.0]).ravel() for name in "uv")
    assert np.corrcoef(u, v)[0, 1] == pytest.approx(-0.7, abs=0.05)


def test_a_trend_is_a_drift_and_weather_is_not():
    rng, times = np.random.default_rng(0), np.arange(1500.0)
    weather = lfilter([0.6], [1, -0.8], rng.normal(size=(20, 1500)))
    assert sum(fit_drift(times, each) is not None for each in weather) <= 1
    drift = fit_drift(times, weather[0] + times / 500 - 1.5)
    assert drift(np.array([1500.0, 1e5])) == pytest.approx([1.5, 0], abs=0.35)
