"""Sparse vector fields for many states."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import dynamend as dm


def rates(x):
    """Lorenz-96."""
    return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + 8


@pytest.fixture(scope="module")
def ring():
    times, start = 0.04 * np.arange(1300), np.random.default_rng(0).normal(3, 3, 24)
    return solve_ivp(lambda _, x: rates(x), times[[0, -1]], start, "DOP853", times, rtol=1e-9, atol=1e-9).y.T


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-4), (0.05, 0.02)])
def test_each_state_finds_its_partners_in_any_order(ring, noise, tolerance, tmp_path):
    rng = np.random.default_rng(1)
    order = rng.permutation(24)
    measured = np.column_stack(
        [(ring + noise * rng.normal(size=ring.shape))[:, order], np.full(len(ring), 7.0)]
    )
    dm.fit_flow_map(measured, dt=0.04, method="sparse", effort="quick").save(tmp_path / "model.dyn")
    law, points = dm.load(tmp_path / "model.dyn").stepper.law, rng.normal(2, 4, (50, 24))
    at = np.column_stack([points[:, order], np.full(50, 7.0)])
    found, truth = law(at), rates(points)[:, order]
    assert np.std(found[:, :24] - truth) < tolerance * truth.std()
    assert not found[:, 24].any()
    differences = [(law(at + nudge) - law(at - nudge)) / 2 for nudge in np.eye(25)]
    np.testing.assert_allclose(law.slopes(at), np.stack(differences, axis=2), atol=1e-9)
