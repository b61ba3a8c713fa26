import numpy as np
import pytest

from dynamend.evaluation import metrics, patterns

ESTIMATE, TRUTH = np.array([2.0, 0, 7, np.nan, 1]), np.array([1.0, 2, 3, 4, np.nan])
X, T = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.arange(400.0)[:, None]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (metrics.mse, 7),
        (metrics.rmse, 7**0.5),
        (metrics.bias, 1),
        (metrics.mae, 7 / 3),
        (metrics.correlation, 5 / 52**0.5),
        (metrics.spread_ratio, 13**0.5),
        (metrics.wasserstein, 5 / 3),
        (metrics.p99_error, 6.9 - 2.98),
    ],
)
def test_worked_example(metric, expected):
    assert metric(ESTIMATE, TRUTH) == pytest.approx(expected)
    assert np.isnan(metric(ESTIMATE[3:], TRUTH[3:]))


def test_coverage_includes_the_ends():
    assert metrics.coverage((ESTIMATE - 1, ESTIMATE + 2), TRUTH) == pytest.approx(2 / 3)


def test_vector_scores_tell_turning_from_stretching():
    truth = np.array([[3.0, 4], [0, 5], [0, 0]])
    turned = truth @ np.array([[0.5, 0.75**0.5], [-(0.75**0.5), 0.5]])
    assert (metrics.mmsd(turned, truth), metrics.mean_cosine(turned, truth)) == pytest.approx((0, 0.5))
    assert (metrics.mmsd(2 * truth, truth), metrics.mean_cosine(2 * truth, truth)) == pytest.approx(
        (50 / 3, 1)
    )
    assert metrics.mean_cosine(0 * truth, truth) == 0


def test_cs_pod_ignores_sign_and_the_turn_of_a_wave_pair():
    def wave(shift):
        return (
            1 + np.cos(X + shift) * np.cos(np.pi * T / 8) + 0.97 * np.sin(X + shift) * np.sin(np.pi * T / 8)
        )

    np.testing.assert_allclose(patterns.cs_pod(-wave(1.0), wave(0)), [1, 1, 1])


def test_cs_pod_sees_a_wrong_shape():
    def standing(shape):
        return 2 + shape * np.cos(np.pi * T / 8)

    wrong = standing(0.6 * np.cos(X) + 0.8 * np.cos(2 * X))
    np.testing.assert_allclose(patterns.cs_pod(wrong, standing(np.cos(X))), [1, 0.6])


def test_peak_frequency_resolves_less_than_a_bin():
    truth = np.c_[5 + np.sin(0.3927 * T + X), 0 * T]
    faster = np.c_[np.sin(1.01 * 0.3927 * T - X), np.sin(T)]
    assert patterns.peak_frequency_difference(faster, truth) == pytest.approx(0.01, abs=0.001)
