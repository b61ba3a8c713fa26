import numpy as np
import pytest

from dynamend.flowmap.assimilation.ensemble_filter import EnsembleFilter
from dynamend.flowmap.assimilation.localisation import Localisation
from dynamend.flowmap.assimilation.noise import noise_in
from dynamend.flowmap.assimilation.smoother import smoothed
from dynamend.flowmap.stepper import History

CELLS, KEPT, KICK, NOISE = 30, 0.95, 0.1, 0.3
GROUPS = np.zeros(CELLS, int)


def drift(states, _):
    return KEPT * states


def record(noise, rows=120):
    rng = np.random.default_rng(0)
    truth = [rng.normal(0, KICK / (1 - KEPT**2) ** 0.5, (12, CELLS))]
    for _ in range(rows - 1):
        truth.append(drift(truth[-1], None) + KICK * rng.normal(size=truth[0].shape))
    truth = np.stack(truth, axis=1)
    times = np.tile(np.arange(float(rows)), (12, 1))
    return truth, History(times, truth + noise * rng.normal(size=truth.shape), np.empty((12, rows, 0)))


def kalman(noise, error):
    ones, climate = np.ones(CELLS), np.random.default_rng(1).normal(0, 0.3, (CELLS, 24))
    return EnsembleFilter(
        noise * ones, error * ones, climate, 0.3 * ones, np.arange(CELLS)[:, None] * 1.0, 4, GROUPS, 0.0
    )


def rms(values):
    return np.sqrt(np.mean(values**2))


def optimal_error():
    variance = 1.0
    for _ in range(100):
        variance = 1 / (1 / (KEPT**2 * variance + KICK**2) + 1 / NOISE**2)
    return variance**0.5


def test_the_filter_is_close_to_kalmans_on_a_linear_system():
    truth, history = record(NOISE, 30)
    members = kalman(NOISE, KICK).ensemble(drift, history)
    assert rms(members.mean(axis=2) - truth[:, -1]) == pytest.approx(optimal_error(), rel=0.12)
    assert rms(members.std(axis=2)) == pytest.approx(optimal_error(), rel=0.15)


@pytest.mark.parametrize("guess", [(0.05, 0.4), (1.0, 0.02)])
def test_the_smoother_finds_both_noises_and_beats_the_best_filter(guess):
    truth, history = record(NOISE)
    tuned, estimates = smoothed(kalman(*guess), drift, history)
    assert tuned.noise[0] == pytest.approx(NOISE, rel=0.1)
    assert tuned.model_error[0] == pytest.approx(KICK, rel=0.3)
    assert rms((estimates - truth)[:, 60:]) < 0.92 * optimal_error()


def test_a_run_does_not_depend_on_those_beside_it():
    _, history = record(NOISE, 6)
    history.states[:, :, ::3] = np.nan
    alone = kalman(NOISE, KICK).ensemble(drift, History(*(part[3:4] for part in history)))
    np.testing.assert_allclose(kalman(NOISE, KICK).ensemble(drift, history)[3:4], alone)


def test_noise_is_told_from_a_models_error():
    assert not noise_in(drift, record(0, 3)[1], GROUPS).any()
    assert noise_in(drift, record(NOISE, 3)[1], GROUPS)[0] == pytest.approx(NOISE, rel=0.15)


def test_every_state_is_updated_once_from_its_own_neighbours():
    positions = np.random.default_rng(0).uniform(0, 30, (101, 1))
    local = Localisation.of(positions, 24)
    assert local.states.ravel()[local.order].tolist() == list(range(101))
    assert all(set(block) <= set(near) for block, near in zip(local.states, local.near, strict=True))
