import numpy as np
import pytest
import xarray as xr
from scipy.special import expit

import dynamend as dm
from dynamend.baselines import paper, paper_network
from dynamend.baselines.cubes import cube_sites
from dynamend.core.matching import match
from dynamend.core.sites import Sites
from dynamend.io.read.problem import gather

SMALL = ["dense=16", "lstm=16", "epochs=60"]


def textbook_network(weights, cubes):
    """Equation 5 of the paper, with no short cuts."""
    sequence = cubes
    for kernel, bias in weights["dense"]:
        sequence = np.maximum(sequence @ kernel + bias, 0)
    for kernel, recurrent, bias in weights["lstm"]:
        hidden = cell = np.zeros((cubes.shape[1], len(recurrent)))
        outputs = []
        for values in sequence:
            enter, keep, new, show = np.split(
                np.c_[hidden, values] @ np.r_[recurrent, kernel] + bias, 4, axis=1
            )
            cell = expit(keep) * cell + expit(enter) * np.tanh(new)
            hidden = expit(show) * np.tanh(cell)
            outputs.append(hidden)
        sequence = outputs
    (first, first_bias), (last, last_bias) = weights["head"]
    return np.maximum(hidden @ first + first_bias, 0) @ last + last_bias


@pytest.fixture(scope="module")
def waves():
    t, x, y = np.meshgrid(np.arange(70.0), np.arange(6.0), np.arange(5.0), indexing="ij")
    dims = ("time", "x", "y")
    simulation = xr.Dataset(
        {"u": (dims, np.sin(t + x)), "v": (dims, np.cos(0.7 * t + y)), "depth": (dims[1:], x[0] * y[0])},
        {"time": t[:, 0, 0], "x": x[0, :, 0], "y": y[0, 0]},
    )
    return simulation, xr.Dataset({"u": 2 * simulation.v + 1, "v": simulation.u.shift(time=2)})


def test_cubes_are_centred_and_hold_their_edge():
    sites = Sites(("x", "y"), np.indices((4, 5)).reshape(2, -1).T.astype(float), (4, 5))
    around = cube_sites(sites, np.ones(20, bool), 3)
    assert around[7].tolist() == [1, 2, 3, 6, 7, 8, 11, 12, 13]
    assert around[0].tolist() == [0, 0, 1, 0, 0, 1, 5, 5, 6]


def test_shared_prediction_equals_the_textbook_network_on_the_training_cubes(waves):
    problem = gather(waves[0], waves[1].fillna(0))
    matches = {name: match(problem.fields[name], found) for name, found in problem.observations.items()}
    model, data = paper.prepare(problem.fields, matches, paper.PaperSettings(), seed=0)
    cubes = data.gather(np.arange(len(data.targets)))
    expected = textbook_network(model.weights, cubes)
    assert cubes.shape == (3, 70 * 30, 9 * 6)
    np.testing.assert_allclose(paper_network.on_cubes(model.weights, cubes), expected, atol=1e-6)
    predicted = model.reader(problem.fields)(1, 70).reshape(-1, 2)
    np.testing.assert_allclose(predicted, expected[30:] * model.spread + model.level, atol=1e-5)


def test_it_learns_a_planted_lag_and_survives_saving(waves, tmp_path):
    simulation, truth = waves
    seen = truth.isel(time=slice(55)).where((truth.x + truth.y) % 3 > 0)
    corrector = dm.fit_corrector(simulation, seen, method="paper", paper=SMALL)
    corrected = corrector.apply(simulation)
    misses = (corrected[["u", "v"]] - truth).isel(time=slice(55, None))
    assert float(misses.to_dataarray().std()) < 0.2 * float(truth.to_dataarray().std())
    assert (corrector.skill["rmse"] < 0.3 * corrector.skill["raw_rmse"]).all()
    corrector.save(tmp_path / "paper.dyn")
    xr.testing.assert_equal(dm.load(tmp_path / "paper.dyn").apply(simulation), corrected)


@pytest.mark.parametrize(
    ("method", "word", "message"),
    [
        ("paper", "k=4", "centred"),
        ("paper", "depth=3", "expected k=3"),
        ("auto", "k=3", "Add --method paper"),
    ],
)
def test_bad_settings_are_named(waves, method, word, message):
    with pytest.raises(dm.InputError, match=message):
        dm.fit_corrector(*waves, method=method, paper=[word])
