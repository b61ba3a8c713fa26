import numpy as np
import pytest
import xarray as xr

import dynamend as dm
from dynamend.flowmap.models.identification.fields import identified_field
from dynamend.flowmap.parameters import Unknowns
from dynamend.flowmap.stepper import repeat
from dynamend.io.read.frame_layouts import frame_layouts
from dynamend.io.read.gridded_runs import opened, read_gridded
from dynamend.io.read.trajectories import Columns
from dynamend.io.reading import DEFAULT
from dynamend.numerics.legendre import legendre_step, stages_for

CELLS, FRAMES = 32, 12


def drift(u, diffusion=0.3, speed=0.6):
    left, right = np.roll(u, 1, -1), np.roll(u, -1, -1)
    return diffusion * (left - 2 * u + right) - speed * (right - left) / 2


def waves(noise=0.0, gaps=0.0, seed=0, runs=8, diffusion=0.5, growth=0.0):
    """The exact solution of `drift` with a speed of 1, from three random waves."""
    rng, k = np.random.default_rng(seed), 2 * np.pi * np.fft.rfftfreq(CELLS)
    starts = np.zeros((runs, 1, len(k)), complex)
    starts[..., 1:4] = 8 * rng.normal(size=(runs, 1, 3, 2)) @ [1, 1j]
    rates = growth + diffusion * (2 * np.cos(k) - 2) - 1j * np.sin(k)
    frames = np.fft.irfft(starts * np.exp(np.outer(np.arange(FRAMES), rates)))
    frames += noise * rng.normal(size=frames.shape)
    frames[rng.random(frames.shape) < gaps] = np.nan
    return xr.Dataset(
        {"u": (("run", "time", "x"), frames)}, {"time": np.arange(FRAMES), "x": np.arange(CELLS)}
    )


def identified(function, field, **options):
    sources = opened(field, DEFAULT)
    data = read_gridded(sources, Columns(), DEFAULT)
    return identified_field(function, data, frame_layouts(sources, data, DEFAULT), Unknowns(**options))


def test_the_stabilised_step_is_of_order_two_and_stable_where_it_says():
    def error(length):
        return legendre_step(lambda share, x: share * length - x, np.ones(1), length, 7, repeat)[0] - (
            length - 1 + 2 * np.exp(-length)
        )

    assert error(0.02) / error(0.01) == pytest.approx(8, rel=0.05)
    rates = np.linspace(0, 500, 999)
    assert (
        np.abs(legendre_step(lambda _, x: -rates * x, rates * 0 + 1, 1, stages_for(500), repeat)).max() <= 1
    )


@pytest.mark.parametrize(("gaps", "draws"), [(0, 5), (0.1, 2)])
def test_noise_does_not_pass_for_diffusion(gaps, draws):
    found = [identified(drift, waves(0.15, gaps, seed)).parameters for seed in range(draws)]
    scores = [(each.vector() - [0.5, 1]) / each.vector("error") for each in found]
    assert np.abs(np.mean(scores, axis=0)).max() < 2.5 / draws**0.5
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.6
    assert max(each["diffusion"].error for each in found) < 0.05
    assert not any("white noise" in note for each in found for note in each.notes)


def test_stiff_diffusion_takes_few_calls():
    prior = identified(drift, waves(0.002, runs=1, diffusion=25), starts={"diffusion": 30})
    assert prior.stages
    found = prior.parameters["diffusion"]
    assert abs(found.value - 25) < 3 * found.error < 3


def test_a_missing_term_and_a_product_of_parameters_are_said():
    def scaled(u, diffusion=0.3, dx=1.0):
        return drift(u, diffusion / dx**2, 1)

    notes = " ".join(identified(scaled, waves(0.02, growth=0.1)).parameters.notes)
    assert "cannot tell diffusion and dx apart" in notes
    assert "does not explain the record" in notes


def test_a_field_model_takes_its_prior_back(tmp_path):
    dm.fit_flow_map(waves(runs=2), prior=drift, effort="quick").save(path := tmp_path / "m.dyn")
    truth = waves(seed=1).isel(run=0)
    flow, start = dm.load(path, prior=drift), truth.isel(time=[0])
    assert flow.parameters.keywords == pytest.approx({"diffusion": 0.5, "speed": 1}, rel=1e-4)
    np.testing.assert_allclose(flow.forecast(start, steps=FRAMES - 1, members=0).u, truth.u, atol=1e-3)
    with pytest.raises(dm.InputError, match="other values than drift"):
        dm.load(path, prior=lambda u, diffusion, speed: 1.01 * drift(u, diffusion, speed))
    with pytest.raises(dm.InputError, match="Pass it again: --prior"):
        dm.load(path).forecast(start, steps=1)


def test_a_record_that_is_too_sparse_is_refused():
    with pytest.raises(dm.InputError, match="--fix for each of diffusion, speed"):
        identified(drift, waves(gaps=0.8))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda u: u[1:], r"shape \(31,\) for a frame of \(32,\)"),
        (lambda u: u.nothing, "AttributeError"),
        (lambda u: u * np.nan, "not finite"),
    ],
)
def test_a_broken_prior_is_named(function, message):
    with pytest.raises(dm.InputError, match=message):
        identified(function, waves())
