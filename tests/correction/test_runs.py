"""One correction from several runs, on planted errors."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.correction.transfer.fitting import _independent
from dynamend.errors import InputError
from dynamend.validation.runs import RunSplits

NOISE = 0.01


def steady(slopes, seed=0, sites=150):
    """Each run has a mesh of its own. The error depends on the local value and on the run's slope."""
    rng, parts = np.random.default_rng(seed), []
    for slope in slopes:
        x, y = rng.uniform(0, 1 + slope, sites), rng.uniform(0, 1, sites)
        u = 2 * y + np.sin(3 * x)
        true = u + 0.3 * np.sin(u) + 0.2 * slope + NOISE * rng.normal(size=sites)
        parts.append(pd.DataFrame({"run": f"s{slope}", "x": x, "y": y, "slope": slope, "u": u, "true": true}))
    return pd.concat(parts, ignore_index=True)


def simulated(table):
    return table.drop(columns="true")


def observed(table, every=5):
    return table.drop(columns="u").rename(columns={"true": "u"})[::every]


def rmse(first, second):
    return float(np.sqrt(np.nanmean((np.asarray(first) - np.asarray(second)) ** 2)))


@pytest.fixture(scope="module")
def known():
    return steady([0.0, 0.4, 0.8, 1.2])


@pytest.fixture(scope="module")
def fitted(known):
    return dm.fit_corrector(simulated(known), observed(known))


def test_a_new_case_on_a_new_mesh_is_corrected_and_its_intervals_hold(fitted):
    new = steady([0.2, 1.0], seed=1).sample(frac=1, random_state=0)
    result = fitted.apply(simulated(new))
    assert list(fitted.corrections) == ["u"]  # the observations' slope is a parameter
    assert result[["run", "x", "slope"]].equals(new[["run", "x", "slope"]])
    assert rmse(result.u, new.true) < 3 * NOISE < 0.1 * rmse(new.u, new.true)
    assert new.true.between(result.u_lower, result.u_upper).mean() > 0.82
    assert (result.u_upper - result.u_lower).median() < 15 * NOISE


def test_the_skill_is_that_of_a_run_that_chose_nothing(known, fitted):
    (test,) = fitted.evidence["u"].tests
    label = fitted.evidence["u"].reason.rpartition(" ")[2].removesuffix(".")
    spoilt = known.assign(true=known.true + 5 * (known.run == label))
    (again,) = dm.fit_corrector(simulated(spoilt), observed(spoilt)).evidence["u"].tests
    assert (test.test, test.scores["count"]) == ("unseen runs", 30)
    assert again.rows.observed == pytest.approx(test.rows.observed + 5)
    assert again.rows.estimate == pytest.approx(test.rows.estimate)


def test_a_runs_own_observations_improve_it_alone(fitted):
    new = steady([0.2, 0.6], seed=2)
    new["true"] += 0.05 * (first := new.run == "s0.2")
    alone, aided = (
        fitted.apply(simulated(new), observations=seen) for seen in (None, observed(new[first], 2))
    )
    unseen = first & (new.index % 2 == 1)
    assert rmse(aided.u[unseen], new.true[unseen]) < 0.6 * rmse(alone.u[unseen], new.true[unseen])
    assert aided.u[~first].equals(alone.u[~first])


def test_far_outside_its_experience_it_fades_and_says_so(fitted, caplog):
    near = simulated(steady([0.2], seed=3))
    result = fitted.apply(far := near.assign(x=near.x + 500))
    assert result.u.to_numpy() == pytest.approx(far.u, abs=1e-3)
    assert result.u_std.min() > 0.3 > 5 * fitted.apply(near).u_std.median()
    assert "novelty" in caplog.text
    assert "At 100% of its values the correction fades" in caplog.text


def test_points_and_a_saved_model_give_the_same(fitted, tmp_path):
    new = simulated(steady([0.2, 1.0], seed=1))
    fitted.save(tmp_path / "model.dyn")
    points = new[["run", "x", "y"]].iloc[[200, 3, 170]]
    found = dm.load(tmp_path / "model.dyn").apply(new, at=points)
    assert found[["u", "u_std"]].to_numpy() == pytest.approx(
        fitted.apply(new).loc[points.index, ["u", "u_std"]]
    )


def test_quantiles_and_draws_follow_the_interval(fitted):
    new = simulated(steady([0.2, 1.0], seed=1, sites=20))
    found = fitted.apply(new, quantiles=[5, 95], samples=40)
    assert found.u_q95.to_numpy() == pytest.approx(found.u_upper, abs=1e-5)
    assert found.u.between(found.u_q05, found.u_q95).mean() == pytest.approx(0.9, abs=0.06)


def test_a_dataset_may_pad_its_meshes_or_label_its_nodes(fitted):
    new = simulated(steady([0.2, 1.0], seed=1, sites=20))[:35]
    expected = fitted.apply(new).u.to_numpy()
    listed = new.to_xarray().drop_vars("index").rename(index="node").set_coords(["x", "y"])
    padded = new.assign(node=new.index % 20).set_index(["run", "node"]).to_xarray().set_coords(["x", "y"])
    padded["slope"] = padded.slope.max("node")
    assert fitted.apply(listed).u.to_numpy() == pytest.approx(expected)
    assert fitted.apply(padded).u.to_numpy().ravel() == pytest.approx(
        np.r_[expected, [np.nan] * 5], nan_ok=True
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda seen: seen.replace({"run": {"s0.4": "s9"}}),
            {},
            "has the run s9, which .* lacks. That has s0.0",
        ),
        (lambda seen: seen.drop(columns="run"), {}, "does not say which run"),
        (lambda seen: seen.assign(run=seen.run.where(seen.x < 1)), {}, "run is empty in some rows"),
        (lambda seen: seen, {"reading": dm.Reading(run="case")}, "--run case: .* no such column"),
        (lambda seen: seen, {"method": "modal"}, "--method is for a single run"),
    ],
)
def test_mistakes_are_refused(known, change, options, message):
    with pytest.raises(InputError, match=message):
        dm.fit_corrector(simulated(known), change(observed(known)), **options)


def test_a_model_refuses_what_it_cannot_serve(known, fitted, tmp_path):
    one = simulated(known[known.run == "s0.0"])
    with pytest.raises(InputError, match="lacks slope"):
        fitted.apply(one.drop(columns="slope"))
    with pytest.raises(InputError, match="in x, but the model was fitted on 150 sites in x, y"):
        fitted.apply(one.drop(columns="y"))
    with pytest.raises(InputError, match=r"has the run s0\.4"):
        fitted.apply(one, observations=observed(known))
    with pytest.raises(InputError, match="--state"), fitted.resumed(tmp_path / "state") as daily:
        daily.apply(one)


def test_a_wall_keeps_its_value_on_a_new_grid():
    def channel(run, count):
        x, y = (each.ravel() for each in np.meshgrid(np.linspace(0, 1, count), np.linspace(0, 1, count)))
        u, v = (1 + x) * np.sin(2 * y), 0.1 * x * y
        return pd.DataFrame({"run": run, "x": x, "y": y, "u": u, "v": v, "true": u + 0.3 * np.tanh(9 * y)})

    known, new = pd.concat([channel("a", 12), channel("b", 13)]), channel("c", 15)
    seen = observed(known[known.y > 0.2].drop(columns="v"))
    result = dm.fit_corrector(simulated(known), seen, effort="quick").apply(simulated(new))
    assert (result.u[new.y == 0] == 0).all()
    assert rmse(result.u[new.y > 0.5], new.true[new.y > 0.5]) < 0.03


def scenarios(gains, seed=0, frames=60):
    """The error follows the forcing's change, in proportion to the scenario's gain."""
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 8)
    wind = rng.normal(size=(len(gains), frames)).cumsum(axis=1) / 3
    coordinates = {"case": [f"g{gain}" for gain in gains], "time": np.arange(float(frames)), "x": x}
    forcing = xr.Dataset({"wind": (("case", "time"), wind)}, coordinates).drop_vars("x")
    run = xr.Dataset({"h": (("time", "case", "x"), rng.normal(size=(frames, len(gains), 8)))}, coordinates)
    run["gain"] = ("case", np.array(gains))
    error = forcing.wind - forcing.wind.shift(time=1).fillna(forcing.wind) + run.gain + 0 * run.x
    return run, forcing, (run.h + error).transpose(*run.h.dims).rename("h")


def test_scenarios_in_netcdf_with_forcing_and_bounds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, forcing, true = scenarios([0.0, 1.0, 2.0, 3.0])
    new, new_forcing, new_true = scenarios([0.5, 2.5], seed=1)
    for name, data in {"run": run, "wind": forcing, "new": new, "new_wind": new_forcing}.items():
        data.to_netcdf(f"{name}.nc")
    true.isel(x=[0, 2, 5, 7]).to_dataframe().to_csv("seen.csv")
    fit = "correct run.nc seen.csv --run case --forcing wind.nc --bounds h=,4 --effort quick --save m.dyn"
    printed = CliRunner().invoke(app, f"{fit} -o fit.nc --json", catch_exceptions=False).stdout
    assert json.loads(printed)["predictors"] == ["gain", "wind"]
    CliRunner().invoke(app, "apply m.dyn new.nc --forcing new_wind.nc -o out.nc", catch_exceptions=False)
    result = xr.load_dataset("out.nc")
    assert result.h.dims == result.h_std.dims == new.h.dims
    assert result.gain.equals(new.gain)
    assert result.h.max() == 4
    assert rmse(result.h, new_true.clip(max=4)) < 0.15 * rmse(new.h, new_true)
    one = dm.load("m.dyn").apply(new.isel(case=1, drop=True), forcing=new_forcing.isel(case=1, drop=True))
    assert one.h.to_numpy() == pytest.approx(result.h.isel(case=1).to_numpy())
    assert one.gain.ndim == 0
    with pytest.raises(InputError, match=r"lacks the run g0\.5"):
        dm.load("m.dyn").apply(new, forcing=forcing)


def test_stations_that_runs_share_are_left_out_with_a_run():
    places = Sites(("x",), np.arange(10.0)[:, None])
    run, place = np.repeat(np.arange(3), 10), np.tile(np.arange(10), 3)
    splits = RunSplits.of(Points(np.zeros(30), place, places), run, np.random.default_rng(0))
    for by_run, by_place in zip(splits.by_run, splits.by_place, strict=True):
        trains = ~(by_run | by_place)
        assert not set(run[by_run]) & set(run[trains])
        assert not set(place[by_place]) & set(place[trains])
    assert (splits.by_run.sum(axis=0) == 1).all()
    assert (splits.by_place.sum(axis=0) == 1).all()


def test_errors_that_a_run_shares_count_once():
    group, noise = np.repeat(np.arange(4), 500), np.random.default_rng(0).normal(size=2000)
    assert _independent(np.array([1.0, -1, 1, -1])[group], group) == pytest.approx(4)
    assert _independent(noise, group) > 300


def test_a_target_states_its_own_parameters(fitted):
    new = simulated(steady([0.2], seed=1))
    sites = new[["x", "y"]][:20]
    same, steeper = (fitted.apply(new, to=sites.assign(slope=slope)) for slope in (0.2, 1.0))
    assert np.sort(same.u) == pytest.approx(np.sort(fitted.apply(new).u[:20]))
    assert (steeper.u - same.u).mean() == pytest.approx(0.2 * 0.8, abs=0.05)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_draws_take_the_place_of_each_runs_members(fitted, as_dataset):
    new = simulated(steady([0.2, 1.0], seed=1, sites=20))
    if as_dataset:
        nodes = new.to_xarray().drop_vars("index").rename(index="node").set_coords(["x", "y"])
        members = nodes.assign(u=nodes.u + xr.DataArray([-0.1, 0.1], dims="member"))
    else:
        members = pd.concat([new.assign(member=k, u=new.u + k / 10) for k in (-1, 1)], ignore_index=True)
    result = fitted.apply(members, samples=3)
    assert result.u.size == 3 * len(new)
    assert "member" not in (result.dims if as_dataset else result.columns)
    assert result.u_mean.to_numpy()[:40] == pytest.approx(fitted.apply(new).u.to_numpy())
