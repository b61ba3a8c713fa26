import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from dynamend.numerics import kriging
from dynamend.numerics.memory import Memory
from dynamend.numerics.periods import find_periods
from dynamend.numerics.pod import pod
from dynamend.numerics.ridge import Sums, Whitening, tune
from dynamend.validation.stacking import blend


@given(st.integers(0, 99), st.integers(1, 28))
def test_memory_of_a_ramp_is_exact_on_uneven_times_and_in_any_blocks(seed, cut):
    times = np.r_[0, np.random.default_rng(seed).uniform(0.1, 2, 29).cumsum()]
    memory, spans = Memory(), np.array([0.5, 7.0])
    first = memory.smooth("ramp", times[: cut + 1], times[: cut + 1, None], spans, 1.0)
    rest = memory.smooth("ramp", times[cut:], times[cut:, None], spans, 1.0)
    exact = times[:, None] + spans * np.expm1(-times[:, None] / spans)
    np.testing.assert_allclose(np.vstack([first, rest[1:]])[..., 0], exact, atol=1e-12)


def test_pod_matches_the_svd_whatever_the_blocks():
    rng = np.random.default_rng(0)
    snapshots = (rng.normal(size=(90, 30)) * 0.5 ** np.arange(30)) @ np.linalg.qr(rng.normal(size=(200, 30)))[
        0
    ].T
    modes, singular = pod(lambda: np.array_split(snapshots, 7), 200, 5)
    assert singular == pytest.approx(np.linalg.svd(snapshots)[1][:5])
    np.testing.assert_allclose(modes, pod(lambda: [snapshots], 200, 5)[0], atol=1e-9)


def test_tuning_silences_the_columns_that_are_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 42))
    y = x[:, :2] @ [[2.0], [-1.0]] + rng.normal(size=(200, 1))
    sums = Sums.of(x, y, np.arange(200) % 5, 5)
    weights = sums.solve(tune([sums], [["signal"]] * 2 + [["noise"]] * 40, 200).halves)[:, 0]
    assert weights[:2] == pytest.approx([2, -1], abs=0.2)
    assert np.abs(weights[2:]).mean() < 0.4 * np.abs(np.linalg.lstsq(x, y)[0][2:]).mean()


def test_whitening_removes_the_correlation_within_groups():
    rng, group = np.random.default_rng(0), np.arange(8000) // 10
    noise = (2 * rng.normal(size=800)[group] + rng.normal(size=8000))[:, None]
    pairs = Whitening.of(noise, group)(noise).reshape(-1, 2)
    assert abs(np.corrcoef(pairs.T)[0, 1]) < 0.05


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5, np.inf])
def test_the_likelihoods_gradient_is_right(smoothness):
    rng = np.random.default_rng(0)
    samples = [(rng.normal(size=(12, 3)), rng.normal(size=(12, 4)))]
    likelihood = kriging._Likelihood(samples, np.array([0, 1, 1]), np.zeros(2), np.ones(2), [0, 2])
    logs = rng.normal(size=7) / 2
    numeric = approx_fprime(logs, lambda at: likelihood(at, smoothness)[0], 1e-7)
    assert likelihood(logs, smoothness)[1] == pytest.approx(numeric, abs=1e-4)


def test_a_planted_range_and_noise_are_recovered():
    rng = np.random.default_rng(0)
    places, planted = rng.uniform(-1, 1, (60, 2)), kriging.Kernel(1.5, np.full(2, 2.0), 0.0, 0.8, 0.2)
    covariance = planted.between(2 * places, 2 * places) + 0.2 * np.eye(60)
    values = np.linalg.cholesky(covariance) @ rng.normal(size=(60, 300))
    found = kriging.fit_kernels([(places, values)], np.zeros(2, int), np.zeros(1), np.ones(1))[0]
    assert (found.smoothness, found.scales[0], found.nugget) == pytest.approx((1.5, 2, 0.2), rel=0.15)


def test_kriging_from_neighbours_agrees_with_kriging_from_all():
    rng, kernel = np.random.default_rng(0), kriging.Kernel(2.5, np.full(2, 3.0), 0.0, 1.0, 1e-6)
    known, wanted = rng.uniform(-1, 1, (400, 2)), rng.uniform(-0.8, 0.8, (50, 2))
    values, exact = (np.sin(2 * at).prod(axis=1, keepdims=True) for at in (known, wanted))
    np.testing.assert_allclose(kernel.weights(known, wanted)[0] @ values, exact, atol=5e-3)
    np.testing.assert_allclose(kernel.interpolate(known, wanted, values), exact, atol=5e-3)


def test_a_planted_period_is_found_through_gaps_and_none_in_noise():
    rng = np.random.default_rng(0)
    times = np.flatnonzero(rng.random(3000) < 0.7).astype(float)
    noise = rng.normal(size=(len(times), 1))
    tide = 0.6 * np.sin(2 * np.pi * times[:, None] / 17.3)
    assert find_periods([(times, noise + tide)], 1.0, np.empty(0)) == pytest.approx([17.3], rel=1e-3)
    assert not len(find_periods([(times, noise)], 1.0, np.empty(0)))


def test_a_blend_averages_good_members_and_gives_nothing_to_noise():
    rng, cluster = np.random.default_rng(0), np.arange(4000) // 200
    truth, *noise = rng.normal(size=(4, 4000))
    good = np.c_[truth + 0.2 * noise[0], truth + 0.2 * noise[1], noise[2]]
    assert blend(good, truth, cluster, np.asarray, rng) == pytest.approx([0.5, 0.5, 0], abs=0.04)
    assert not blend(np.c_[noise[0], noise[1]], truth, cluster, np.asarray, rng).any()
