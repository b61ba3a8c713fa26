"""Planted equations come back, with no other terms."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.explanation.differences import difference_weights
from dynamend.explanation.result import Law
from dynamend.explanation.sparse import Library, folds_of, sparse_law
from dynamend.systems import odes

TIME, X = np.linspace(0, 2, 80), np.linspace(0, 2 * np.pi, 48)


def drifting(time=TIME, x=X, speed=1.5, diffusivity=0.2):
    """u_t = -speed u_x + diffusivity u_xx."""
    t = time[:, None]
    values = sum(np.exp(-diffusivity * k**2 * t) * np.cos(k * (x - speed * t) + k) for k in (0.5, 1, 2, 3))
    return xr.Dataset({"u": (("time", "x"), values)}, {"time": time, "x": x})


DRIFT = pytest.approx({"u_x": -1.5, "u_xx": 0.2}, rel=2e-3)


def test_differences_are_exact_for_polynomials_on_uneven_points():
    x = np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, 12))
    assert difference_weights(x, 2, 3) @ x**5 == pytest.approx(20 * x[3:-3] ** 3)


def test_an_equation_reads_as_written():
    assert str(Law("x", "dx/dt", {"x": -1.0, "1": 1.0, "x y": -2.5}, 1)) == "dx/dt = -x + 1 - 2.5 x y"
    assert str(Law("x", "dx/dt", {}, 1)) == "dx/dt = 0"


def regression(target, **columns):
    return sparse_law(
        "y", "y", target, Library(columns, [list(columns)]), folds_of(np.arange(len(target))), 1e-6
    )


def test_noise_earns_no_terms_and_a_weak_true_term_does():
    *columns, noise = np.random.default_rng(0).normal(size=(21, 2000))
    named = {f"c{k}": column for k, column in enumerate(columns)}
    assert regression(noise, **named).terms == {}
    law = regression(5 * columns[3] + 0.02 * columns[7] + 0.01 * noise, **named)
    assert law.terms == pytest.approx({"c3": 5, "c7": 0.02}, abs=1e-3)
    assert law.misfit == pytest.approx(0.002, rel=0.15)
    assert not law.replaceable


def test_a_term_with_a_twin_is_called_replaceable():
    a, b, twist, noise = np.random.default_rng(0).normal(size=(4, 500))
    law = regression(a + b + 0.01 * noise, a=a, b=b, twin=b + 1e-4 * twist)
    assert law.replaceable in (("b",), ("twin",))


def test_lorenz_from_a_dense_map():
    flow = dm.fit_flow_map(dm.generate("lorenz", runs=7, frames=150).trajectories, method="basis")
    found = dm.explain(flow)
    assert found["x"].terms == pytest.approx({"x": -10, "y": 10}, rel=1e-4)
    assert found["y"].terms == pytest.approx({"x": 28, "y": -1, "x z": -1}, rel=1e-4)
    assert found["z"].terms == pytest.approx({"z": -8 / 3, "x y": 1}, rel=1e-4)
    assert not found.cautions


def test_a_map_with_no_rate_is_given_as_a_map():
    x = [0.3]
    for _ in range(300):
        x.append(3.9 * x[-1] * (1 - x[-1]))
    law = dm.explain(dm.fit_flow_map(pd.DataFrame({"time": range(301), "x": x}), method="basis"))["x"]
    assert (law.left, law.terms) == ("next x", pytest.approx({"x": 3.9, "x^2": -3.9}))


def test_a_hidden_velocity_gives_a_second_order_law():
    starts = np.random.default_rng(0).uniform(-1, 1, (8, 2))
    swings = odes.integrate(odes.Oscillator(1, 0.3, 4, ()), starts, 0.1 * np.arange(120))
    law = dm.explain(dm.fit_flow_map(swings[..., :1], dt=0.1, method="delay"))["x0"]
    assert (law.left, law.terms) == ("dx0'/dt", pytest.approx({"x0": -4, "x0'": -0.3}, rel=0.01))


def test_the_command_shows_what_a_prior_lacks(tmp_path):
    swings = odes.integrate(odes.TRUE_OSCILLATOR, [1, 0], 0.2 * np.arange(80))
    dm.fit_flow_map(swings, dt=0.2, prior=odes.WRONG_OSCILLATOR, method="prior").save(tmp_path / "m.dyn")
    (tmp_path / "p.py").write_text("from dynamend.systems.odes import WRONG_OSCILLATOR as rate")
    done = CliRunner().invoke(
        app, ["explain", str(tmp_path / "m.dyn"), "--prior", f"{tmp_path}/p.py:rate", "--json"]
    )
    position, velocity = (law["terms"] for law in json.loads(done.stdout)["equations"])
    assert position == {"prior": 1}
    assert velocity == pytest.approx({"prior": 1.2, "x0": -0.6, "x1": 0.2, "cos(2.9 t)": 0.6}, rel=1e-3)
    with pytest.raises(dm.InputError, match="--prior"):
        dm.explain(tmp_path / "m.dyn")


def test_a_field_on_an_uneven_grid_with_land():
    field = drifting(x=X + 0.4 * np.sin(X))
    field["u"][:, 20:23] = np.nan
    assert dm.explain(field)["u"].terms == DRIFT


def test_places_and_times_in_doubt_are_not_trusted():
    field = drifting()
    wrong = (field["time"] > 1.2) | (field["x"] > 4.5)
    field["u"] = field["u"].where(~wrong, drifting(speed=-1, diffusivity=0.02)["u"])
    assert dm.explain(field).cautions
    field["u_std"] = xr.where(wrong, 0.5, 1e-3)
    assert dm.explain(field)["u"].terms == DRIFT


def test_a_drift_that_the_standard_deviation_understates_is_left_out():
    field = drifting()
    late = (field["time"] - 1).clip(0)
    field["u"] += late**2 * np.sin(2 * field["x"])
    field["u_std"] = 1e-3 * xr.where(late > 0, 2, 1) * xr.ones_like(field["u"])
    assert dm.explain(field)["u"].terms == DRIFT


def test_a_forced_field_on_the_sphere_is_in_metres_and_seconds():
    seconds, lon, lat = 600.0 * np.arange(40), np.linspace(0, 3, 24), np.linspace(59, 61, 12)
    east = 6371e3 * np.radians(lon)[:, None] * np.cos(np.radians(60)) + 0 * lat
    waves = sum(np.cos((east - 2 * seconds[:, None, None]) / length) for length in (2e4, 3.1e4, 7e4))
    dates = np.datetime64("2020-01-01") + seconds.astype("timedelta64[s]")
    values = waves + np.sin(seconds / 3000)[:, None, None]
    field = xr.Dataset({"c": (("time", "lon", "lat"), values)}, {"time": dates, "lon": lon, "lat": lat})
    source = xr.Dataset({"source": ("time", np.cos(seconds / 3000))}, {"time": dates})
    assert dm.explain(field, forcing=source)["c"].terms == pytest.approx(
        {"c_x": -2, "source": 1 / 3000}, rel=0.01
    )


def test_a_wave_is_second_order():
    standing = sum(np.cos(2 * k * TIME[:, None] + k) * np.sin(k * X) for k in (1, 2, 3))
    law = dm.explain(drifting().copy(data={"u": standing}))["u"]
    assert (law.left, law.terms) == ("u_tt", pytest.approx({"u_xx": 4}, rel=0.01))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (drifting().isel(time=slice(10)), {}, "14 or more times"),
        (drifting(), {"variables": ["w"]}, "--var one of: u"),
        (drifting(), {"prior": odes.lorenz}, "--prior belongs to a flow map"),
        (drifting().where(np.arange(48) % 5 * xr.ones_like(drifting()["x"])), {}, "too few well-known boxes"),
        (
            drifting().rename(x="station").assign_coords(station=[f"s{k}" for k in range(48)]),
            {},
            "on stations",
        ),
    ],
)
def test_unsuitable_fields_are_refused(data, options, message):
    with pytest.raises(dm.InputError, match=message):
        dm.explain(data, **options)
