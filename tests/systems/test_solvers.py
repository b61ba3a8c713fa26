import numpy as np
import pytest

from dynamend.systems import cavity, cylinder, heat


def test_heat_converges_to_the_fourier_series_at_second_order():
    def error(cells):
        end = heat.solve(15, cells, frames=100)[-1]
        return np.abs(end - heat.fourier_series(15, heat.centres(cells), 100 * 1.2e-5)).max()

    assert error(50) < 1e-3
    assert np.log2(error(50) / error(100)) == pytest.approx(2, abs=0.1)


def test_cavity_matches_ghia():
    assert cavity.ghia_gap() < cavity.GHIA_TOLERANCE


def test_cavity_converges_to_the_stokes_vortex_at_second_order():
    def error(points):
        slow = 1e-6
        steady = cavity.solve(1, lambda _: (0, 0), lambda _: (slow, slow), points, frames=1, dt=0.25)[0]
        return np.abs(steady / slow - cavity.stokes_vortex(points)[0]).max()

    assert np.log2(error(11) / error(21)) == pytest.approx(2, abs=0.2)


def test_cavity_force_is_the_papers_polynomial():
    x, y = cavity.nodes()[7], cavity.nodes()[19]
    fx = np.polyval(
        [12 - 24 * y, -24 + 48 * y, 12 - 48 * y + 72 * y**2 - 48 * y**3,
         -2 + 24 * y - 72 * y**2 + 48 * y**3, 1 - 4 * y + 12 * y**2 - 8 * y**3],
        x,
    )  # fmt: skip
    fy = np.polyval(
        [8 - 48 * y + 48 * y**2, -12 + 72 * y - 72 * y**2, 4 - 24 * y + 48 * y**2 - 48 * y**3 + 24 * y**4,
         -12 * y**2 + 24 * y**3 - 12 * y**4],
        x,
    )  # fmt: skip
    np.testing.assert_allclose(cavity.stokes_vortex()[1][:, 7, 19], [fx, fy])


def test_fixed_cylinder_sheds_at_the_known_rate_with_the_known_drag():
    strouhal, drag = cylinder.strouhal_and_drag(cylinder.solve(frames=200, cells=16).coefficients[100:])
    assert 0.19 < strouhal < 0.20
    assert 1.29 < drag < 1.41


def test_moving_cylinder_carries_its_fluid_and_locks_the_wake():
    wake = cylinder.solve(amplitude=1, frames=200, cells=16)
    inside = np.abs(cylinder.OUTPUT_X - 20).argmin(), np.abs(cylinder.OUTPUT_Y - 20).argmin()
    np.testing.assert_allclose(wake.velocity[15][:, *inside], [0, cylinder.FREQUENCY], atol=0.01)
    assert np.sqrt(np.mean((wake.velocity[-1] - wake.velocity[-17]) ** 2)) < 0.01
    np.testing.assert_allclose(wake.velocity[:, 0].mean(axis=-1)[:, -1], cylinder.INFLOW, rtol=0.01)
