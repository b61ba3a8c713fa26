import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynamend.core import frames, matching
from dynamend.core.field import Field
from dynamend.core.interpolation import interpolation
from dynamend.core.observations import Observations, Points
from dynamend.core.sites import Sites
from dynamend.core.spans import Spans
from dynamend.core.wrapping import with_detected_periods


def grid(axes, *lines):
    positions = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))
    return Sites(axes, positions.astype(float), tuple(map(len, lines)))


def field(sites, times, values, **more):
    return Field("h", sites, np.asarray(times, float), lambda start, stop: values[start:stop], **more)


def points(sites, times, positions):
    return Points(np.array(times, float), np.arange(len(times)), sites.at(np.array(positions, float)))


@given(st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_a_linear_field_is_interpolated_exactly(dimensions, scattered, seed):
    rng = np.random.default_rng(seed)
    sites = grid(tuple("xyz"[:dimensions]), *[np.linspace(0, 1, 7)] * dimensions)
    if scattered:
        sites = sites.at(sites.positions + rng.uniform(-0.02, 0.02, sites.positions.shape))
    slope, places = rng.normal(size=dimensions), rng.uniform(0.2, 0.8, (20, dimensions))
    found = interpolation(sites, sites.at(places))((sites.positions @ slope)[None])[0]
    assert found == pytest.approx(places @ slope, abs=2e-3 if dimensions < 3 or not scattered else 0.05)


def test_interpolation_on_a_curvilinear_grid_is_second_order():
    places = np.random.default_rng(0).uniform(0.3, 0.7, (200, 2))

    def error(count):
        straight = grid(("x", "y"), *[np.linspace(0, 1, count)] * 2)
        x, y = straight.positions.T
        bent = Sites(("x", "y"), np.c_[x + 0.1 * np.sin(3 * y), y + 0.1 * x], straight.shape)
        found = interpolation(bent, bent.at(places))(np.sin(3 * bent.positions).prod(axis=1)[None])[0]
        return np.abs(found - np.sin(3 * places).prod(axis=1)).mean()

    assert np.log2(error(20) / error(40)) == pytest.approx(2, abs=0.25)


def test_land_never_leaks_into_a_value():
    sites = grid(("x", "y"), [0, 1, 2], [0, 1])
    values = np.array([[5.0, 5, np.nan, np.nan, np.nan, np.nan]])
    found = interpolation(sites, sites.at(np.array([[0.9, 0.5], [1.5, 0.5]])))(values)[0]
    assert found[0] == 5
    assert np.isnan(found[1])


def test_a_global_grid_closes_across_the_date_line():
    sites = grid(("lon", "lat"), np.arange(0, 360, 90), [-10, 10])
    values = np.repeat([0.0, 1, 2, 4], 2)[None]
    assert interpolation(sites, sites.at(np.array([[-45.0, 0], [315, 0]])))(values)[0] == pytest.approx(
        [2, 2]
    )


def test_distances_are_on_the_sphere():
    sites = Sites(("lon", "lat"), np.array([[179.5, 60], [-179.5, 60], [179.5, 61]]))
    distances = np.linalg.norm(sites.embedded[1:] - sites.embedded[0], axis=1)
    assert distances == pytest.approx([55.6, 111.2], abs=0.1)


def test_matching_counts_what_it_drops_and_why():
    sites, times = grid(("x",), [0, 1, 2, 3]), [0, 1, 2, 3, 50, 51, 52]
    values = np.add.outer(times, [0, 10, np.nan, np.nan])
    asked = points(sites, [0.5, 1, np.nan, 1, 60, 20, 1], [[0.5], [0], [0], [9], [0], [0], [2.5]])
    found = matching.match(
        field(sites, times, values), Observations(asked, np.array([7, np.nan, 1, 1, 1, 1, 1]))
    )
    assert (found.simulated.tolist(), found.observed.tolist()) == ([5.5], [7])
    assert found.dropped == {
        matching.NO_VALUE: 1,
        matching.NO_TIME: 1,
        matching.OUTSIDE_SPACE: 1,
        matching.OUTSIDE_TIME: 2,
        matching.ON_LAND: 1,
    }


def test_a_mean_meets_the_mean_of_its_span():
    sites, hours = grid(("x",), [0, 1]), np.arange(72.0)
    simulation = field(sites, hours, np.c_[hours, hours] ** 2)
    day = Spans("mean", np.zeros(1), np.full(1, 24.0))
    found = matching.match(simulation, Observations(points(sites, [24], [[0]]), np.ones(1), day))
    assert found.simulated == pytest.approx([np.mean(hours[24:48] ** 2)])


def test_directions_are_interpolated_round_the_circle():
    sites = grid(("x",), [0, 1])
    directions = field(sites, [0], np.array([[350.0, 30]]), circular=True)
    assert matching.sample(directions, points(sites, [0], [[0.5]])) == pytest.approx([10])


def test_forcing_is_put_on_other_times_whatever_the_block_size(monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_VALUES", 4)
    times = np.arange(10.0)
    moved = frames.on_times(
        field(grid(("x",), [0, 1]), times, np.c_[times, 2 * times]), np.arange(-1, 11, 0.75)
    )
    expected = np.where((moved.times >= 0) & (moved.times <= 9), 2 * moved.times, np.nan)
    np.testing.assert_allclose(moved.read(0, 16)[:, 1], expected)


@pytest.mark.parametrize(("waves", "period"), [(1.0, 1.0), (0.7, 0.0)])
def test_an_axis_wraps_only_if_the_field_does(waves, period):
    x = np.arange(32) / 32
    values = np.sin(2 * np.pi * (waves * x - np.linspace(0, 3, 50)[:, None]))
    assert sum(with_detected_periods(grid(("x",), x), values).periods) == pytest.approx(period)
