from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import dynamend as dm
from dynamend.core import frames
from dynamend.correction.screening import unsupported
from dynamend.correction.spatial.waves import fit_waves
from dynamend.numerics.exponentials import Pencil, exponentials, least_squares
from dynamend.numerics.gaps import completed

TIME = xr.DataArray(np.arange(400.0), {"time": np.arange(400.0)})
SEEN = slice(20, 159)


def run(phase=0.0, turn=np.inf):
    """The simulation swings at the wrong pace, and twice as far from the time `turn`."""
    return (np.sin(0.31 * TIME + phase) * xr.where(turn > TIME, 1, 2)).to_dataset(name="h")


TRUTH = (3 + np.cos(0.2 * TIME) + 2 * np.exp(-TIME / 150)).to_dataset(name="h")


@pytest.fixture(scope="module")
def fitted():
    return dm.fit_corrector(run(), TRUTH.sel(time=SEEN))


@pytest.fixture(scope="module")
def spare(fitted):
    band = replace(fitted.bands[0], corrections={"h": fitted.corrections["h"].fallback})
    return replace(fitted, bands=[band])


def test_the_pencil_finds_planted_rates_across_a_gap():
    age, rates = np.arange(200.0), np.array([[0, 0.3], [0.02, 0.0], [0.05, 1.1]])
    values = exponentials(rates, age) @ np.random.default_rng(0).normal(size=(6, 2))
    values[60:90] = 1e3
    found = Pencil(values, (age < 60) | (age >= 90)).rates(5, lasting=True)
    np.testing.assert_allclose(found[np.argsort(found[:, 0])], rates, atol=1e-8)


def test_growth_is_never_carried_on():
    age = np.arange(100.0)
    values = (np.exp(age / 30) * np.cos(age / 3))[:, None]
    rates = Pencil(values, age >= 0).rates(2, lasting=False)
    later = exponentials(rates, np.arange(1e4)) @ least_squares(exponentials(rates, age), values)
    assert np.abs(later).max() < np.abs(values).max()


def test_a_record_of_decays_and_oscillations_is_carried_on_exactly(fitted, tmp_path, caplog):
    fitted.save(tmp_path / "model.dyn")
    corrected = dm.load(tmp_path / "model.dyn").apply(run())
    np.testing.assert_allclose(corrected.h[20:], TRUTH.h[20:], atol=1e-6)
    assert "does not carry on" not in caplog.text


def test_the_next_file_of_the_same_run_is_carried_on(fitted):
    np.testing.assert_allclose(fitted.apply(run().sel(time=slice(160, None))).h, TRUTH.h[160:], atol=1e-6)


@pytest.mark.parametrize("other", [run(phase=1), run().sel(time=slice(300, None))])
def test_another_run_gets_the_other_correction_and_a_warning(fitted, spare, other, caplog):
    xr.testing.assert_allclose(fitted.apply(other), spare.apply(other))
    assert "does not carry on" in caplog.text


@pytest.mark.parametrize("block_values", [2**22, 2**13])
def test_a_new_turn_ends_the_carrying_on_from_that_frame(fitted, spare, block_values, monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_VALUES", block_values)
    corrected = fitted.apply(run(turn=250)).h
    np.testing.assert_allclose(corrected[20:250], TRUTH.h[20:250], atol=1e-6)
    np.testing.assert_allclose(corrected[250:], spare.apply(run(turn=250)).h[250:])


def test_a_record_that_cannot_be_foretold_is_left_to_the_other_methods():
    wandering = run() + np.random.default_rng(0).normal(size=400).cumsum()
    with pytest.raises(dm.InputError, match="does not suit"):
        dm.fit_corrector(run(), wandering, method="dynamics")


def fast_readings():
    """(time, sensor) of rank 3, changing so fast that the readings on either side say little."""
    return np.sin(np.outer(np.arange(150), [0.5, 0.7, 0.9])) @ np.random.default_rng(0).normal(size=(3, 30))


def test_gaps_are_filled_from_the_other_sensors():
    values = fast_readings()
    gaps = np.random.default_rng(1).random(values.shape) < 0.03
    np.testing.assert_allclose(completed(np.where(gaps, np.nan, values)), values, atol=1e-3)


def test_other_sensors_show_up_spikes_that_a_fast_record_hides():
    values, rng = fast_readings(), np.random.default_rng(1)
    wild = rng.random(values.shape) < 0.02
    values = values + wild * values.std() * rng.uniform(5, 20, wild.shape) * rng.choice([-1, 1], wild.shape)
    times, sensor = np.indices(values.shape).reshape(2, -1)
    found = unsupported(times, sensor, values.ravel(), np.zeros(values.size))
    np.testing.assert_array_equal(found, wild.ravel())


def test_a_short_mirrored_wave_is_spread_between_stations():
    points = np.mgrid[:30, :16].reshape(2, -1).T + 0.5
    across = points[:, 1] - 8
    wave = np.exp(2.2j * points[:, 0]) * np.sin(1.3 * across) * np.exp(-(across**2) / 30)
    values = np.c_[np.ones(len(wave)), wave.real, wave.imag]
    rng = np.random.default_rng(0)
    known = rng.random(len(points)) < 0.6
    walls, left_out = [(0, 0, 30), (1, 0, 16)], rng.random(known.sum()) < 0.2
    waves = fit_waves(points[known], values[known], np.array([[0, 0.5]]), 0.01, walls, left_out)
    assert [(axis, signs[1]) for axis, _, signs in waves.mirrors] == [(1, -1)]
    assert np.std(waves.at(points[~known]) - values[~known]) < 0.1 * wave.real.std()
