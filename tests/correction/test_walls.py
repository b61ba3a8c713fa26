import meshes
import numpy as np
import pandas as pd
import planted
import pytest
import xarray as xr

import dynamend as dm
from dynamend.core.budgets import cell_sizes, divergence
from dynamend.core.walls import FIXED, LID, NO_SLIP, UNIFORM, find_walls
from dynamend.errors import InputError
from dynamend.io.read.problem import gather_fields

QUICK = {"method": "bias", "effort": "quick"}


def plane(nx=21, ny=17):
    return xr.Dataset(coords={"x": np.linspace(0, 2, nx), "y": np.linspace(0, 1, ny)})


def channel(data):
    """A wall at y = 0 and a lid at y = 1."""
    bump = (1 + 0.3 * np.sin(2 * data.x)) * data.y * (1 - data.y)
    return data.assign(u=0.3 * bump + data.y, v=0.1 * np.cos(data.x) * bump)


def readings(truth, count=40):
    table = truth.isel(y=slice(1, -1)).to_dataframe().reset_index()
    return table.sample(count, random_state=0)


def kinds(data, name):
    return [wall.kind for wall in find_walls(gather_fields(data), name)]


def test_walls_are_found_on_grids_meshes_and_bare_points():
    points, corners = meshes.triangles(14)
    table = pd.DataFrame(points, columns=["x", "y"])
    flow = {name: channel(table)[name].to_numpy() for name in "uv"}
    mesh = meshes.ugrid(points, corners).assign({name: ("nNodes", values) for name, values in flow.items()})
    for data in (channel(plane()), mesh, table.assign(**flow)):
        assert kinds(data, "v") == [NO_SLIP, LID]
    (wall, _) = find_walls(fields := gather_fields(table.assign(**flow)), "u")
    assert np.array_equal(wall.distance == 0, fields["u"].sites.positions[:, 1] == 0)


def test_a_wall_temperature_is_found_but_no_pressure_or_inlet():
    flow = channel(plane())
    flow = flow.assign(T=300 + 50 * flow.u, p=np.cos(flow.x + flow.y))
    assert (kinds(flow, "T"), kinds(flow[["T"]], "T"), kinds(flow, "p")) == ([FIXED] * 2, [UNIFORM] * 2, [])
    inflow = flow.assign(u=flow.u * (1 - flow.y) + 0 * flow.x).where(flow.x > 0, 1).assign(v=flow.v * flow.x)
    assert LID not in kinds(inflow, "u")


def test_a_body_and_a_wall_distance_are_evidence():
    data = plane(41, 21)
    gap = np.hypot(data.x - 1, data.y - 0.5) - 0.2
    speed = np.tanh(gap.clip(0) / 0.3)
    flow = data.assign(u=speed, v=0.1 * speed * data.x)
    assert kinds(flow, "u") == [NO_SLIP]
    outside = (
        flow.assign(wall=gap, p=1 + flow.x + flow.y**2).to_dataframe().reset_index().query("wall > 0.01")
    )
    assert (kinds(outside, "u"), kinds(outside, "p")) == ([NO_SLIP], [])
    assert kinds(outside.assign(wall=(outside.wall < 0.05) * 1.0), "u") == []


@pytest.mark.parametrize("seed", range(5))
def test_dry_cells_calm_stations_ramps_and_fronts_are_no_walls(seed):
    rng, data = np.random.default_rng(seed), plane().assign_coords(time=np.arange(8.0))
    noise = xr.DataArray(rng.normal(size=(8, 21, 17)), dims=("time", "x", "y"))
    rain = data.assign(pr=(noise + data.x - 1).clip(0) * (data.x > 0))
    assert kinds(rain, "pr") == kinds(rain.isel(time=0), "pr") == kinds(rain.isel(y=3), "pr") == []
    windy = rng.random(150) > 0.3
    stations = pd.DataFrame(
        rng.random((150, 4)) * np.c_[np.ones((150, 2)), windy, windy], columns=list("xyuv")
    )
    assert kinds(stations, "u") == []
    wind = noise * (noise[0].copy(data=rng.random((21, 17))) > 0.2)
    assert kinds(data.assign(u=wind, v=2 * wind), "u") == []
    assert kinds(plane().assign(h=data.x + 0 * data.y), "h") == []
    wave = (0.2 + data.time / 6 - data.x).clip(0) * (1 + data.y)
    assert kinds(data.assign(u=wave, v=wave / 2), "u") == []


def test_the_correction_and_its_odds_vanish_smoothly_on_walls(tmp_path):
    flow = channel(plane(21, 33))
    flow = flow.assign(u=np.tanh(flow.y / 0.1) * (1 + flow.x / 4) * np.tanh((1 - flow.y) / 0.1))
    truth = flow[["u"]] + 0.2 * np.tanh(flow.y / 0.1) * np.tanh((1 - flow.y) / 0.1)
    dm.fit_corrector(flow, readings(truth.sel(y=slice(0.2, 0.8))), **QUICK).save(tmp_path / "u.dyn")
    corrector = dm.load(tmp_path / "u.dyn")
    result = corrector.apply(flow, quantiles=95, above=[-0.01, 0], samples=3)
    wall = result.isel(y=[0, -1])
    for name in ("u", "u_mean", "u_std", "u_lower", "u_upper", "u_q95", "u_above_0"):
        assert not wall[name].any()
    assert wall["u_above_-0.01"].all()
    change = (result.u_mean - flow.u).isel(x=10).values
    assert (np.diff(change[:4]) > 0.01).all()
    assert planted.rmse(result.u_mean, truth.u) < 0.15 * planted.rmse(flow.u, truth.u)
    at = corrector.apply(flow, at=pd.DataFrame({"x": [0.33, 1.0], "y": [0, 1 / 32]}))
    assert at.u.tolist() == pytest.approx([0, float(result.u_mean.sel(x=1, y=1 / 32))])


def test_a_wall_value_that_readings_contradict_is_corrected():
    heat = (300 + 50 * channel(plane()).u).to_dataset(name="T")
    result = dm.fit_corrector(heat, readings(heat + 5 * heat.y), **QUICK).apply(heat)
    assert (result["T"].isel(y=0) == 300).all()
    assert result["T"].isel(y=-1).values == pytest.approx(355, abs=1)


def test_conserving_on_a_mesh_leaves_the_walls_alone(tmp_path):
    points, corners = meshes.triangles(14)
    x, y = points.T
    flow = {"u": y * (1 - y) * (1 + 0 * x), "v": 0 * y, "h": 2 + x * y}
    mesh = meshes.ugrid(points, corners).assign({name: ("nNodes", values) for name, values in flow.items()})
    seen = pd.DataFrame(
        {"x": x, "y": y, "u": flow["u"] * (1 + x / 2), "v": x * flow["u"] / 9, "h": flow["h"] + x}
    )
    dm.fit_corrector(mesh, seen[1::5], conserve=["u,v", "h"], **QUICK).save(tmp_path / "m.dyn")
    result, sites = dm.load(tmp_path / "m.dyn").apply(mesh), gather_fields(mesh)["u"].sites
    change = {name: result[name].values - values for name, values in flow.items()}
    assert min(np.abs(change[name]).max() for name in "uh") > 0.03
    assert not change["u"][(y == 0) | (y == 1)].any()
    assert cell_sizes(sites) @ change["h"] == pytest.approx(0, abs=1e-12)
    assert (
        min(divergence(sites, [change[c][None] for c in "uv"], s)[0] for s in ("Gauss", "least squares"))
        < 1e-8
    )
    with pytest.raises(InputError, match="bare points have no cell sizes"):
        dm.fit_corrector(seen, seen[1::5], conserve="h")
