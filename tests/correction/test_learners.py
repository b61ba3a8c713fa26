"""Trees, the Gaussian process, trends in covariates, and kriging from the sensors alone."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import measured, red_noise, rmse, stations, weather

import dynamend as dm
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.correction.models.trees import BoostedTrees
from dynamend.validation.splits import Sensors
from dynamend.validation.stacking import harmless_shares

SIMULATION = weather(150)


def test_trees_as_arrays_give_what_lightgbm_gives():
    table = np.random.default_rng(0).normal(size=(2000, 5)).astype(np.float32)
    data = lightgbm.Dataset(table, np.sin(3 * table[:, 0]) * (table[:, 1] > 0.5))
    booster = lightgbm.train({"max_depth": 5, "num_leaves": 12, "verbosity": -1}, data, 20)
    trees = BoostedTrees.of(booster.dump_model()["tree_info"])
    np.testing.assert_allclose(trees.summed(table), booster.predict(table), atol=1e-12)


def test_trees_learn_a_threshold_and_survive_saving(tmp_path):
    table = measured(SIMULATION).assign(cloud=lambda t: np.random.default_rng(0).uniform(-1, 1, len(t)))
    seen = table.drop(columns="cloud").assign(h=table.h + (table.cloud > 0.3) * (table.h > 0))
    dm.fit_corrector(table, seen, method="trees", screening=False).save(tmp_path / "trees.dyn")
    assert rmse(dm.load(tmp_path / "trees.dyn").apply(table).h, seen.h) < 0.35 * rmse(table.h, seen.h)


def test_few_observations_find_the_one_predictor_among_many_and_ignore_round_off():
    rng = np.random.default_rng(0)
    mesh = pd.DataFrame(rng.uniform(-1, 1, (600, 13)), columns=["x", "y", "u", *"abcdefghij"])
    mesh["w"], true = 1e-17 * mesh.j, mesh.u + np.tanh(3 * mesh.h)
    corrector = dm.fit_corrector(mesh, mesh[["x", "y"]].assign(u=true)[:50])
    assert rmse(corrector.apply(mesh).u, true) < 0.2 * rmse(mesh.u, true)
    assert "w" not in [source.name for source in corrector.corrections["u"].inputs.sources]


@pytest.mark.parametrize("heading", ["altitude", "elevation (ft)"])
def test_a_stated_altitude_counts_beside_a_grid(heading):
    table = measured(SIMULATION + 10, stations(14), noise=0.05)
    metres = np.tile(np.random.default_rng(1).uniform(0, 1500, 14), 150)
    table = table.assign(h=table.h - 0.0065 * metres, altitude=metres)
    known = table.station.isin([f"s{k}" for k in range(9)])
    seen = (
        table[known]
        .drop(columns="altitude")
        .assign(**{heading: metres[known] / (0.3048 if "ft" in heading else 1)})
    )
    found = dm.fit_corrector(SIMULATION + 10, seen, effort="quick").apply(
        SIMULATION + 10, at=table[~known].drop(columns="h")
    )
    assert rmse(found.h, table.h[~known]) < 0.4


def test_a_static_predictor_is_read_from_the_file_that_is_corrected():
    rough = SIMULATION[0].drop_vars("time").copy(data=np.random.default_rng(0).random((12, 10)))
    places = stations(25)
    corrector = dm.fit_corrector(
        SIMULATION.to_dataset().assign(rough=rough),
        measured(SIMULATION + rough, places, 0.02),
        effort="quick",
    )
    for given, used in (({"rough": 1 - rough}, 1 - rough), ({}, rough)):
        points = measured(SIMULATION + used, places)
        found = corrector.apply(SIMULATION.to_dataset().assign(given), at=points.drop(columns="h"))
        assert rmse(found.h, points.h) < 0.03


def test_sensors_overrule_a_simulation_whose_small_scales_are_wrong():
    truth = weather(150, seed=4)
    simulation = truth + 0.5 * truth.copy(data=red_noise(truth.shape, 0, 1))
    seen = measured(truth, stations(25), noise=0.02)
    corrector = dm.fit_corrector(simulation, seen, method="bias")
    assert corrector.corrections["h"].analysis.contrasts[0] > 0.8
    hidden = measured(truth, stations(10, seed=3, lon=(0.5, 2.5)))
    raw, found = (
        measured(simulation, stations(10, seed=3, lon=(0.5, 2.5))),
        corrector.apply(simulation, observations=seen, at=hidden.drop(columns="h")),
    )
    assert rmse(found.h, hidden.h) < 0.5 * rmse(raw.h, hidden.h)


def test_a_station_that_the_estimate_harms_keeps_only_what_helps():
    estimate, place, cluster = red_noise(3000, 0, 0), np.arange(3000) % 3, np.arange(3000) // 150
    truth = estimate * np.array([1.0, 0.4, -1.0])[place] + 0.3 * red_noise(3000, 0, 1)
    assert harmless_shares(truth, estimate, place, cluster, 4) == pytest.approx([1, 0.4, 0, 1], abs=0.03)


@pytest.mark.parametrize(
    ("axes", "shape", "clusters"),
    [(("x", "y"), (8, 40), 8), (("x", "y"), (8, 8), 64), (("lon", "lat", "z"), (8, 5), 8)],
    ids=["rakes", "an even grid", "profiles"],
)
def test_sensors_that_stand_together_are_held_out_together(axes, shape, clusters):
    first, second = (
        each.ravel() for each in np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij")
    )
    positions = np.c_[first, second] if len(axes) == 2 else np.c_[first, first**2, 500 * second]
    points = Points(np.zeros(len(first)), np.arange(len(first)), Sites(axes, positions))
    assert len(np.unique(Sensors.of(points).cluster)) == clusters


def test_a_saved_model_holds_no_readings(tmp_path):
    seen = measured(1.3 * SIMULATION, noise=0.1)
    dm.fit_corrector(SIMULATION, seen, effort="quick").save(tmp_path / "model.dyn")
    with np.load(tmp_path / "model.dyn") as members:
        arrays = [members[name] for name in members if name != "model.json"]
    assert not any(np.isin(array, seen.h).any() for array in arrays)
    assert isinstance(dm.load(tmp_path / "model.dyn").apply(SIMULATION), xr.Dataset)
