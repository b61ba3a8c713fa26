import numpy as np
import pytest

from dynamend.core.gridded import Layer
from dynamend.core.sites import Sites
from dynamend.flowmap.models.grid.lattice import Difference, Lattice
from dynamend.numerics.exponential_rk import ExponentialRK4


def lattice(lines, rings, wet=None):
    positions = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))
    sites = Sites(("x", "y", "z")[: len(lines)], positions, tuple(map(len, lines)))
    return Lattice(Layer("u", sites, np.arange(len(sites)) if wet is None else np.flatnonzero(wet)), rings)


def assert_proportional(found, wanted, atol):
    np.testing.assert_allclose(found * (wanted @ wanted) / (found @ wanted), wanted, rtol=0, atol=atol)


@pytest.mark.parametrize(("ring", "size"), [(16, 16), (16, 17), (15, 15), (400, 400)])
def test_accurate_differences_are_derivatives_round_a_ring(ring, size):
    x = 2 * np.pi * np.arange(size) / ring
    grid, values = lattice([x], (ring,)), np.sin(x) + np.cos(7 * x)
    assert_proportional(grid.differenced(values, Difference(1, 0), 0), np.cos(x) - 7 * np.sin(7 * x), 1e-9)
    assert_proportional(grid.differenced(values, Difference(2, 0), 0), np.sin(x) + 49 * np.cos(7 * x), 1e-8)


def test_the_potential_solves_poisson_on_cells_that_are_not_square():
    x, y = 2 * np.pi * np.arange(12) / 12, np.pi * np.arange(1, 20) / 20
    first, second = np.outer(np.cos(2 * x), np.sin(y)).ravel(), np.outer(np.sin(x), np.sin(3 * y)).ravel()
    assert_proportional(lattice([x, y], (12, 0)).potential(first + second), first / 5 + second / 10, 1e-12)


@pytest.mark.parametrize("rings", [(0, 0), (8, 0), (8, 6)])
def test_an_even_difference_is_diagonal_in_the_modes(rings):
    grid, values = lattice([np.arange(8.0), np.arange(6.0)], rings), np.random.default_rng(0).normal(size=48)
    for axis in (0, 1):
        amplitudes = grid.response(grid.analysed(values), Difference(4, 2), axis)
        wanted = grid.differenced(values, Difference(4, 2), axis)
        np.testing.assert_allclose(grid.synthesised(amplitudes), wanted, atol=1e-12)


def test_land_copies_the_nearest_water_and_the_shore_follows_the_ring():
    wet = np.array([0, 0, 1, 1, 1, 1, 1, 1], bool)
    grid = lattice([np.arange(8.0)], (8,), wet)
    assert grid.on_sites(np.arange(6.0)).tolist() == [0, 0, 0, 1, 2, 3, 4, 5]
    assert grid.shore_distance(3).tolist() == [0, 0, 1, 2, 3, 3, 2, 1]


def test_the_exponential_method_has_order_four_and_keeps_a_stiff_balance():
    def logistic(steps):
        method, state = ExponentialRK4.of(np.array([-2.0]), 1 / steps), np.array([0.5])
        for _ in range(steps):
            state = method.step(lambda _, x: x**2, state)
        return abs(state[0] - 2 / (1 + 3 * np.exp(2)))

    assert logistic(16) / logistic(32) == pytest.approx(16, rel=0.1)
    balance = ExponentialRK4.of(np.array([-1e4, 0.0]), 1).step(lambda *_: np.ones(2), np.ones(2))
    np.testing.assert_allclose(balance, [1e-4, 2])
