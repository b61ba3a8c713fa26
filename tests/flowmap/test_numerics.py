import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.terms import Bend, Force
from dynamend.flowmap.models.polynomial.least_squares import Polynomials, coordinate_choices
from dynamend.flowmap.models.polynomial.networks import untrained_network
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.prior import Prior
from dynamend.numerics.basis import exponents, monomials, term_count
from dynamend.numerics.gauss_newton import damped_steps, levenberg_marquardt
from dynamend.numerics.pruning import worth_keeping
from dynamend.numerics.runge_kutta import runge_kutta_step


@given(st.integers(1, 4), st.integers(0, 5))
def test_monomials_are_the_listed_powers(variables, degree):
    points = np.random.default_rng(0).normal(size=(5, variables))
    expected = (points[:, None] ** exponents(variables, degree)).prod(axis=2)
    assert expected.shape[1] == term_count(variables, degree)
    np.testing.assert_allclose(monomials(points, degree), expected)


@pytest.mark.parametrize("order", [4, 8])
def test_runge_kutta_converges_at_its_order(order):
    def error(steps):
        state = np.ones(1)
        for k in range(steps):
            state = runge_kutta_step(
                lambda s, x, k=k: x * np.cos(4 * (k + s) / steps), state, 4 / steps, order
            )
        return abs(state[0] - np.exp(np.sin(4)))

    assert np.log2(error(12) / error(24)) == pytest.approx(order, abs=0.7)


def test_levenberg_marquardt_finds_the_end_of_rosenbrocks_valley():
    def residual(p):
        return np.array([10 * (p[1] - p[0] ** 2), 1 - p[0]])

    def linearise(p):
        jacobian = np.array([[-20 * p[0], 10], [-1, 0]])
        return damped_steps(jacobian.T @ jacobian, jacobian.T @ residual(p))

    best, _ = levenberg_marquardt(lambda p: residual(p) @ residual(p), linearise, np.array([-1.2, 1]), 100)
    np.testing.assert_allclose(best, 1, atol=1e-8)


def test_pruning_keeps_the_planted_terms():
    rng = np.random.default_rng(0)
    columns, planted = rng.normal(size=(300, 12)) + rng.normal(size=(300, 1)), np.zeros(12)
    planted[[2, 7]] = 1, -0.5
    best = np.linalg.lstsq(columns, columns @ planted + rng.normal(size=300))[0]
    kept, values, _ = worth_keeping(columns.T @ columns, best, np.full(12, 12.0))
    assert np.flatnonzero(kept).tolist() == [2, 7]
    np.testing.assert_allclose(values, planted, atol=0.15)


def test_a_polynomial_of_high_degree_far_from_zero_is_fitted_to_round_off():
    variables = np.random.default_rng(0).uniform(299, 301, (2000, 2))
    targets = np.exp(0.3 * (variables - 300).sum(axis=1, keepdims=True))
    law = Polynomials(Coordinates.spanning(variables, np.zeros(2)), variables, targets, 14).fit(14)
    assert np.abs(law(variables) - targets).max() < 1e-14


def test_an_equations_derivatives_match_differences():
    rng = np.random.default_rng(0)
    variables = rng.uniform(-2, 2, (20, 3))
    coordinates = Coordinates.spanning(variables[:, :2], np.array([0, 5.0]), guessed=[0])
    network = untrained_network(coordinates, variables, np.sin(variables[:, :2]), (4, 3), seed=0)
    answers = variables[:, :2] ** 2 * variables[:, 2:]
    law = Equation.of(network, Prior("f", variables, answers, lambda t, x: x**2 * t))
    for term in (
        Force(5, 0, 4, np.zeros(1)),
        Bend("step", 0, 0, 2, np.zeros(2)),
        Bend("corner", 1, 0, 2, np.zeros(2)),
        Bend("step", 1, 0, 2, np.zeros(2), factor=0, factor_scale=3),
    ):
        law = law.with_term(term)
    law = law.with_parameters(rng.normal(size=len(law.parameters)))

    def differences(function, point):
        return (
            np.stack([function(point + h) - function(point - h) for h in 1e-6 * np.eye(point.shape[-1])], -1)
            / 2e-6
        )

    along_parameters = differences(lambda p: law.with_parameters(p)(variables), law.parameters)
    seed = rng.normal(size=(20, 2, 2))
    np.testing.assert_allclose(law.sensitivity(variables, seed), seed @ along_parameters, atol=1e-4)
    np.testing.assert_allclose(
        law.slopes(variables)[..., :2], differences(law, variables)[..., :2], atol=1e-4
    )


def test_only_a_state_that_rows_resolve_may_be_an_angle():
    times = np.arange(50.0)
    states = np.column_stack([3 * np.sin(times / 5), 1e5 * np.sin(times / 5)])
    data = Trajectories((Run(times, states, np.empty((50, 0))),), Schema.plain(["angle", "count"], [], 1))
    assert coordinate_choices(data, states)[-1].waves.tolist() == [0]
