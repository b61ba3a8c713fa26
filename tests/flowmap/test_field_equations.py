import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import dynamend as dm
from dynamend.flowmap.export import export_onnx
from dynamend.flowmap.models.grid.rings import rings_of
from dynamend.io.read.gridded_runs import read_gridded
from dynamend.io.read.trajectories import Columns
from dynamend.io.reading import DEFAULT
from dynamend.systems import kuramoto

CELLS, STEP = 20, 0.05


def lorenz_step(x, extra=lambda x: 0):
    def rate(x):
        return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + 8 + extra(x)

    a = rate(x)
    b = rate(x + STEP / 2 * a)
    c = rate(x + STEP / 2 * b)
    return x + STEP / 6 * (a + 2 * b + 2 * c + rate(x + STEP * c))


def run_of(step, first, frames, spin_up=100):
    path = [first]
    for _ in range(spin_up + frames - 1):
        path.append(step(path[-1]))
    return np.array(path[spin_up:])


def ring(frames, seed, extra=lambda x: 0):
    return field(
        run_of(lambda x: lorenz_step(x, extra), 8 + np.random.default_rng(seed).normal(size=CELLS), frames)
    )


def field(values, step=STEP):
    dims = ("time", "y", "x") if values.ndim == 3 else ("time", "x")
    coords = {dim: np.arange(float(size)) for dim, size in zip(dims, values.shape, strict=True)}
    return xr.Dataset({"u": (dims, values)}, coords | {"time": step * coords["time"]})


def measured(truth, noise, kept=1.0):
    rng, shape = np.random.default_rng(0), truth.u.shape
    return (truth + noise * float(truth.u.std()) * rng.normal(size=shape)).where(
        xr.DataArray(rng.random(shape) < kept, truth.u.coords)
    )


def error(flow, start, truth, history, **options):
    """Of the forecast from the first frames of `start`, in standard deviations."""
    found = flow.forecast(
        start.isel(time=slice(history)), steps=len(truth.time) - history, members=0, **options
    )
    return float(np.sqrt(np.mean((found.u.values - truth.u.values)[history:] ** 2)) / truth.u.std())


@pytest.fixture(scope="module")
def clean():
    return dm.fit_flow_map(ring(500, 0), method="pde", effort="quick")


@pytest.fixture(scope="module")
def mended():
    """The solver lacks a drag that no polynomial gives, and a third of the readings are missing."""
    return dm.fit_flow_map(measured(ring(900, 0, drag), 0.02, 0.67), solver=lorenz_step, effort="quick")


def drag(x):
    return -0.5 * np.abs(x)


def test_a_clean_lattice_is_learned_with_its_wrap(clean):
    truth = ring(21, 1)
    assert "periodic in x" in str(clean)
    assert error(clean, truth, truth, 1) < 0.01


def test_a_noisy_history_is_filtered_although_the_record_was_clean(clean):
    truths = [ring(40, seed) for seed in range(1, 5)]
    starts = [measured(truth, 0.05) for truth in truths]
    filtered = [error(clean, start, truth, 30) for start, truth in zip(starts, truths, strict=True)]
    last = {"time": slice(29, None)}
    trusted = [
        error(clean, start.isel(last), truth.isel(last), 1)
        for start, truth in zip(starts, truths, strict=True)
    ]
    assert np.mean(filtered) < 0.5 * np.mean(trusted)


def test_samples_keep_the_climate_over_a_thousand_steps(clean):
    truth = ring(1001, 1)
    found = clean.forecast(truth.isel(time=[0]), steps=1000, samples=4).u.isel(time=slice(500, None))
    assert float(found.std()) == pytest.approx(float(truth.u.std()), rel=0.1)
    assert float(found.std("sample", ddof=1).mean()) == pytest.approx(float(truth.u.std()), rel=0.2)
    assert float(abs(found).max()) < 1.5 * float(abs(truth.u).max())


def test_a_stiff_equation_is_learned_through_noise():
    seen, unseen = kuramoto.trajectories(2, 500, dt=0.5, points=32)
    flow = dm.fit_flow_map(measured(field(seen, 0.5), 0.03), method="pde", effort="quick")
    truth = field(unseen[:60], 0.5)
    assert float(flow.stepper.noise[0]) == pytest.approx(0.03 * seen.std(), rel=0.1)
    assert error(flow, measured(truth, 0.03), truth, 30) < 0.05


def test_a_solver_is_mended_from_a_sparse_and_noisy_record(mended):
    truths = [ring(45, seed, drag) for seed in range(1, 5)]
    alone = [run_of(lorenz_step, truth.u.values[29], 16, 0)[1:] - truth.u.values[30:] for truth in truths]
    found = [error(mended, measured(truth, 0.02, 0.67), truth, 30) for truth in truths]
    assert np.mean(found) < 0.35 * np.sqrt(np.mean(np.square(alone))) / float(truths[0].u.std())


def test_a_mended_field_is_saved_and_exported(mended, tmp_path):
    mended.save(tmp_path / "m.dyn")
    start = measured(ring(12, 1, drag), 0.02, 0.67)
    loaded = dm.load(tmp_path / "m.dyn", solver=lorenz_step)
    xr.testing.assert_allclose(loaded.forecast(start, steps=3), mended.forecast(start, steps=3))
    assert export_onnx(loaded, tmp_path / "m.onnx") < 1e-7


def test_a_vortex_flow_is_learned_with_its_steady_forcing(tmp_path):
    waves = np.fft.fftfreq(16, 1 / 16)
    kx, ky = waves[None], waves[:, None]
    force = np.cos(2 * np.pi * np.arange(16) / 8)[:, None] * np.ones(16)

    def rate(w):
        modes = np.fft.fft2(w)
        stream = modes / np.maximum(kx**2 + ky**2, 1)
        u, v, wx, wy, bend = np.fft.ifft2(
            [1j * ky * stream, -1j * kx * stream, 1j * kx * modes, 1j * ky * modes, (kx**2 + ky**2) * modes]
        ).real
        return force - u * wx - v * wy - 0.1 * bend

    def step(w):
        for _ in range(2):
            w = w + 0.05 * rate(w + 0.025 * rate(w))
        return w

    rng = np.random.default_rng(0)
    firsts = rng.normal(0, 3, (9, 16, 16))
    *runs, truth = (field(run_of(step, first - first.mean(), 25, 5), 0.1) for first in firsts)
    flow = dm.fit_flow_map(runs, method="pde", effort="quick")
    assert error(flow, truth, truth, 1) < 0.01
    assert export_onnx(flow, tmp_path / "m.onnx") < 1e-7


def test_a_network_learns_a_map_that_is_no_equation(tmp_path):
    def step(x):
        return 0.6 * np.roll(x, 1) + 0.7 * np.sin(3 * x)

    rng = np.random.default_rng(0)
    *runs, truth = (field(run_of(step, rng.normal(size=16), 12, 2)) for _ in range(61))
    flow = dm.fit_flow_map(runs, method="convolution", effort="quick")
    assert error(flow, truth, truth.isel(time=slice(3)), 1) < 0.15
    assert export_onnx(flow, tmp_path / "m.onnx") < 1e-7


@pytest.mark.parametrize("seed", range(6))
def test_the_wrap_of_a_short_rough_record_is_found_and_a_wall_is_none(seed):
    record = ring(60, seed)
    for part, rings in ((record, (CELLS,)), (record.isel(x=slice(14)), (0,))):
        assert rings_of(read_gridded(part, Columns((), (), None, None, (), {}), DEFAULT)) == rings


def test_a_spike_before_a_clean_last_frame_is_not_taken_for_noise(clean):
    truth = ring(17, 1)
    start = truth.copy(deep=True)
    start.u[10, 3] = 100
    assert error(clean, start, truth, 12) < 0.01


def test_a_gap_in_a_lone_frame_widens_the_interval(clean):
    inside = []
    for truth in (ring(6, seed) for seed in range(1, 7)):
        found = clean.forecast(truth.isel(time=[0]).where(truth.x != 5), steps=5).isel(
            time=slice(1, None), x=5
        )
        true = truth.u.values[1:, 5]
        inside.append((found.u_lower.values < true) & (true < found.u_upper.values))
    assert np.mean(inside) > 0.6


def test_a_solver_is_mended_with_a_wind_that_also_blows_over_land():
    land = np.arange(12) < 2

    def solver(x):
        return 0.8 * x

    def record(seed):
        rng = np.random.default_rng(seed)
        wind, path = rng.normal(size=(80, 12)), [rng.normal(size=12)]
        for gust in wind[:-1]:
            path.append(0.7 * path[-1] + gust)
        return field(np.where(land, np.nan, path)).assign(wind=field(wind).u)

    flow, truth = dm.fit_flow_map(record(0), inputs=["wind"], solver=solver, effort="quick"), record(1)
    found = flow.forecast(truth.assign(u=truth.u.where(truth.time == 0)))
    np.testing.assert_allclose(found.u, truth.u, atol=1e-5)


def test_a_network_is_trained_through_a_solver_that_jax_can_trace():
    def solver(x):
        return 0.6 * jnp.roll(x, 1)

    def run(seed):
        first = np.random.default_rng(seed).normal(size=8)
        return field(
            run_of(lambda x: 0.6 * np.roll(x, 1) + 0.6 * np.sign(x) * np.abs(np.sin(2 * x)), first, 8, 0)
        )

    flow = dm.fit_flow_map([run(seed) for seed in range(30)], solver=solver)
    errors = flow.candidates
    assert (
        min(error for name, error in errors.items() if "network" in name) < 0.4 * errors["the solver alone"]
    )
