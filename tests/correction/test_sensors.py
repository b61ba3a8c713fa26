"""Proposed sensors: the variance arithmetic against a direct solution, and plain gaps against known answers."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.correction import sensors
from dynamend.numerics.kriging import Kernel
from dynamend.numerics.placement import Doubt, best_points

X = np.linspace(0, 1, 41)
WATCHED = [0, 2, 4, 6, 8, 10, 12, 28, 30, 32, 34]  # a gap around 0.5, and land from 0.9


def test_each_choice_is_the_best_by_direct_solution():
    points = np.random.default_rng(0).uniform(size=(33, 2))
    kernel = Kernel(1.5, np.array([3.0, 1.0]), 0.1, 0.85, 0.05)
    covariance = kernel.between(*[points * kernel.scales] * 2) + 0.05 * np.eye(33)

    def left(known):
        reach = covariance[known]
        return np.trace(covariance - reach.T @ np.linalg.solve(reach[:, known], reach))

    chosen, shares = best_points([Doubt(kernel, 2.0, points[30:], points[:30], np.ones(30))], 4)
    known = [30, 31, 32]
    for point, share in zip(chosen, shares, strict=True):
        assert point == min(set(range(30)) - set(known), key=lambda each: left([*known, each]))
        known.append(point)
        assert share == pytest.approx(left(known) / left([30, 31, 32]))


@pytest.fixture(scope="module")
def corrector():
    time = np.arange(60.0)
    values = np.where(X < 0.89, np.sin(time[:, None] / 5 + X), np.nan)
    simulation = xr.Dataset({"h": (("time", "x"), values)}, {"time": time, "x": X})
    truth = simulation * (1 + 0.5 * np.sin(9 * simulation["x"])) + 0.3 * np.cos(7 * simulation["x"])
    return dm.fit_corrector(simulation, truth.isel(x=WATCHED).to_dataframe().reset_index(), method="modal")


@pytest.mark.parametrize("candidates", [1500, 8])
def test_the_first_sensor_fills_the_gap(corrector, candidates, monkeypatch):
    monkeypatch.setattr(sensors, "_CANDIDATES", candidates)
    assert dm.propose_sensors(corrector, 1)["x"].item() == pytest.approx(0.5, abs=0.08)


def test_every_free_wet_site_comes_once(corrector):
    table = dm.propose_sensors(corrector, 25)
    assert sorted(table["x"]) == list(np.delete(X[:36], WATCHED))
    assert table["variance_left"].is_monotonic_decreasing
    assert table["variance_left"].iloc[-1] == pytest.approx(0, abs=1e-9)


def test_the_command_prints_and_writes_the_same_table(corrector, tmp_path):
    corrector.save(model := tmp_path / "m.dyn")
    done = CliRunner().invoke(
        app, ["sensors", str(model), "-n", "3", "-o", str(tmp_path / "new.csv"), "--json"]
    )
    expected = dm.propose_sensors(corrector, 3)
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(done.stdout)["sensors"]), expected)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "new.csv"), expected)


@pytest.mark.parametrize(
    ("count", "variables", "message"),
    [(0, (), "from 1 to 500"), (26, (), "only 25 sites"), (1, ["u"], "--var one of: h")],
)
def test_impossible_requests_are_refused(corrector, count, variables, message):
    with pytest.raises(dm.InputError, match=message):
        dm.propose_sensors(corrector, count, variables=variables)


def test_each_verb_names_the_model_that_it_needs(corrector):
    with pytest.raises(dm.InputError, match="correct --save"):
        dm.propose_sensors("m.dyn", 1)
    with pytest.raises(dm.InputError, match="file that `correct` or `apply` wrote"):
        dm.explain(corrector)
