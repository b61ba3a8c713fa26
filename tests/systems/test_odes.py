import numpy as np
import pytest
from scipy.integrate import solve_ivp

from dynamend.systems import kuramoto, odes


def test_hyperbolic_system_follows_its_closed_form():
    times = np.linspace(0, 3, 7)
    path = odes.integrate(odes.hyperbolic, [0.8, -0.5], times)
    x = 0.8 * np.exp(-0.05 * times)
    y = x**2 / 0.9 + (-0.5 - 0.64 / 0.9) * np.exp(-times)
    np.testing.assert_allclose(path, np.column_stack([x, y]), atol=1e-14)


def test_integrator_has_order_eight():
    def end(step):
        return odes.integrate(odes.van_der_pol, [1.0, 0.5], [0, 2], max_step=step)[-1]

    coarse, fine = (np.linalg.norm(end(step) - end(0.01)) for step in (0.2, 0.1))
    assert np.log2(coarse / fine) > 7.3


@pytest.mark.parametrize("name", odes.HIERARCHICAL)
def test_a_batch_agrees_with_an_adaptive_solver(name):
    ode = odes.HIERARCHICAL[name]
    path = ode.trajectories(runs=3, steps=2, dt=0.25)[1]
    other = solve_ivp(ode.rate, (0, 0.5), path[0], rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(path[-1], other.y[:, -1], atol=1e-8)


def test_oscillator_stays_on_its_steady_response():
    spring, times = odes.TRUE_OSCILLATOR, np.linspace(0, 4, 9)
    amplitude, omega = np.transpose(spring.forces)
    gain = amplitude / (spring.stiffness - spring.mass * omega**2 + 1j * spring.damping * omega)
    waves = gain * np.exp(1j * np.outer(times, omega))
    exact = np.column_stack([waves.sum(axis=1).real, (1j * omega * waves).sum(axis=1).real])
    np.testing.assert_allclose(odes.integrate(spring, exact[0], times), exact, atol=1e-13)


def test_small_kuramoto_wave_grows_at_the_linear_rate():
    k = 4 * np.pi / kuramoto.LENGTH
    wave = 1e-9 * np.cos(k * kuramoto.grid())
    np.testing.assert_allclose(kuramoto.stepper(2.0)(wave), wave * np.exp(2 * (k**2 - k**4)), atol=1e-16)


def test_kuramoto_converges_at_fourth_order():
    start = kuramoto.starts(1)
    coarse, fine, exact = (kuramoto.stepper(1.0, max_step=h)(start) for h in (1 / 64, 1 / 128, 1 / 1024))
    assert np.log2(np.linalg.norm(coarse - exact) / np.linalg.norm(fine - exact)) > 3.5


def test_kuramoto_has_its_stated_exponent():
    assert kuramoto.lyapunov_exponent(duration=400, runs=8) == pytest.approx(kuramoto.LYAPUNOV, abs=0.012)
