import numpy as np
import planted
import pytest
import xarray as xr

import dynamend as dm
from dynamend.core.budgets import best_stencil, cell_sizes
from dynamend.core.sites import Sites
from dynamend.core.waterways import detours
from dynamend.errors import InputError
from dynamend.report.correction import write_report


def grid(axes, *lines):
    positions = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    return Sites(axes, positions.reshape(-1, len(lines)), positions.shape[:-1])


def test_cells_add_up_to_the_earth():
    sites = grid(("lon", "lat"), np.arange(0.0, 360, 2), np.arange(-89.0, 90, 2))
    assert cell_sizes(sites).sum() == pytest.approx(4 * np.pi * 6371**2, rel=1e-3)


def test_each_kind_of_grid_gets_its_own_stencil():
    stream, sites = np.random.default_rng(0).normal(size=(10, 10)), grid(("x", "y"), *[np.arange(8.0)] * 2)
    u, v = np.diff(stream[1:, 1:], axis=1), -np.diff(stream[1:, 1:], axis=0)
    flows = {
        "central": (stream[1:-1, 2:] - stream[1:-1, :-2], stream[:-2, 1:-1] - stream[2:, 1:-1]),
        "box": (u[1:] + u[:-1], v[:, 1:] + v[:, :-1]),
        "forward": (u[:-1], v[:, :-1]),
        "backward": (u[1:], v[:, 1:]),
    }
    for stencil, flow in flows.items():
        assert best_stencil(sites, [c.reshape(1, -1) for c in flow]) == (stencil, pytest.approx(0, abs=1e-12))


def test_a_saved_model_keeps_bounds_and_integral_together(tmp_path):
    simulation = planted.weather(60).clip(-1, 1)
    observations = planted.measured(simulation + (simulation.lon - 1) / 2, noise=0.02)
    fitted = dm.fit_corrector(simulation, observations, method="bias", bounds={"h": (-1, 1)}, conserve="h")
    fitted.save(tmp_path / "h.dyn")
    corrected = dm.load(tmp_path / "h.dyn").apply(simulation)
    assert corrected.h_lower.min() == -1
    assert corrected.h.max() == corrected.h_upper.max() == 1
    change = corrected.h - simulation
    assert abs(change).max() > 0.3
    assert abs((change * np.cos(np.radians(change.lat))).sum(["lon", "lat"])).max() < 1e-9
    points = corrected.h[::7, ::3, ::3].to_dataframe().reset_index()
    assert fitted.apply(simulation, at=points.drop(columns="h")).h.values == pytest.approx(points.h, abs=1e-6)


def test_a_conserved_velocity_gains_no_divergence(tmp_path):
    x = np.linspace(0, 1, 10)
    strength = xr.DataArray(planted.red_noise(40, 0.8, 0), {"time": np.arange(40.0)})
    flow = xr.Dataset(coords={"x": x, "y": x})
    flow = flow.assign(u=strength * flow.x + 0 * flow.y, v=0 * flow.x - strength * flow.y)
    truth = flow.assign(u=flow.u + flow.x * flow.y, v=flow.v - flow.y**2 / 2)
    observations = truth.isel(x=[1, 4, 8], y=[1, 5, 8]).to_dataframe().reset_index()
    fitted = dm.fit_corrector(flow, observations, method="bias", conserve="u,v")
    corrected = fitted.apply(flow)
    u, v = (corrected[name].transpose("time", "x", "y") for name in "uv")
    sites = grid(("x", "y"), x, x)
    assert best_stencil(sites, [c.values.reshape(40, -1) for c in (u, v)])[1] < 1e-8
    assert planted.rmse(u, truth.u) < 0.5 * planted.rmse(flow.u, truth.u)
    write_report(fitted, flow, observations, tmp_path / "page.html")
    assert "corrected RMS divergence" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"bounds": {"h": (1, 0)}}, "below the upper"), ({"conserve": "salt"}, "one of: h")],
)
def test_impossible_limits_are_refused(asked, message):
    simulation = planted.weather(20)
    with pytest.raises(InputError, match=message):
        dm.fit_corrector(simulation, planted.measured(simulation), **asked)


def test_a_small_island_changes_no_distance():
    sites = grid(("x", "y"), *[np.arange(30.0)] * 2)
    assert detours(sites, np.abs(sites.positions - 15).max(axis=1) > 1) is None


def test_a_correction_goes_round_a_peninsula(monkeypatch):
    simulation, truth, observations = planted.peninsula()
    shores = (abs(simulation.lon - 1.5) < 0.45) & (simulation.lat < 51.2)

    def miss():
        corrector = dm.fit_corrector(simulation, observations, method="bias")
        error = corrector.apply(simulation, observations=observations).h - truth
        return float((error.where(shores) ** 2).mean()) ** 0.5

    around = miss()
    monkeypatch.setattr("dynamend.correction.spatial.kernel_space.detours", lambda sites, wet: None)
    assert around < 0.6 * miss()
