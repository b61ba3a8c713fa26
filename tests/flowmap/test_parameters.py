import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from flowmap.flow_cases import noisy
from scipy.linalg import expm
from scipy.optimize import least_squares
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.core.trajectories import Run, Schema, Trajectories
from dynamend.flowmap.models.identification import series
from dynamend.flowmap.models.identification.likelihood import with_standard_errors
from dynamend.flowmap.parameters import Unknowns
from dynamend.flowmap.prior import Prior
from dynamend.systems.odes import LORENZ, lorenz

TIMES = 0.1 * np.arange(120)
fit = partial(dm.fit_flow_map, dt=0.1, effort="quick")


def spring(t, x, k=3.0, c=0.3):
    return [x[1], -k * x[0] - c * x[1]]


def swing(k=4.0, c=0.2, start=(1, 0)):
    return expm(np.multiply.outer(TIMES, [[0, 1], [-k, -c]])) @ start


def record(states):
    run = Run(0.1 * np.arange(len(states)), states, states[:, :0])
    return Trajectories((run,), Schema.plain("xyz"[: states.shape[1]], (), 0.1))


def estimated(function, states, **options):
    data = record(states)
    prior = Prior.of(function, data, Unknowns(**options))
    found = series.identified(prior, data, series.sample(data, prior, 1))
    return with_standard_errors(found.path).law.prior.parameters


def scores(parameters, **truth):
    return np.array(
        [(parameters[name].value - value) / parameters[name].error for name, value in truth.items()]
    )


def test_values_and_errors_are_those_of_least_squares_on_the_exact_solution():
    readings = noisy(swing(), 0.02)
    best = least_squares(lambda v: (swing(v[0], v[1], v[2:]) - readings).ravel() / 0.02, [4, 0.2, 1, 0])
    errors = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))[:2]
    found = estimated(spring, readings)
    assert np.abs(scores(found, k=best.x[0], c=best.x[1])).max() < 0.2
    np.testing.assert_allclose(found.vector("error"), errors, rtol=0.3)
    assert not found.notes


def test_errors_cover_a_noisy_process_that_is_read_with_noise():
    def decay(x, rate=1.0):
        return -rate * x

    found = []
    for seed in range(8):
        shocks, noise = np.random.default_rng(seed).normal(size=(2, 400))
        states = np.convolve(shocks, np.exp(-0.2 * np.arange(400)))[:400]
        found.append(scores(estimated(decay, (states + noise)[:, None]), rate=2))
    assert abs(np.mean(found)) < 0.8
    assert 0.5 < np.std(found) < 1.5


def test_gaps_and_a_spike_do_not_spoil_a_chaotic_fit():
    readings = noisy(LORENZ.trajectories(1, 150, 0.1)[0], 0.3)
    readings[1:][np.random.default_rng(0).random((150, 3)) < 0.2] = np.nan
    readings[70, 0] = 60
    found = estimated(partial(lorenz, rho=24), readings)
    assert np.abs(scores(found, sigma=10, rho=28, beta=8 / 3)).max() < 3
    assert found["rho"].error < 0.1


def test_parameters_that_cannot_be_told_apart_get_no_error():
    def massive(t, x, m=1.2, k=3.0, c=0.3, unused=2.0):
        return [x[1], -k / m * x[0] - c * x[1]]

    found = estimated(massive, noisy(swing(), 0.02))
    assert [each.status for each in found.values()] == ["not determined"] * 2 + ["fitted", "not determined"]
    assert "cannot tell m and k apart" in found.notes[0]
    assert "do not determine unused" in found.notes[1]
    assert found["k"].value / found["m"].value == pytest.approx(4, rel=0.01)


def test_the_unit_of_a_hidden_state_is_not_determined():
    def geared(t, x, a=1.2, b=3.0, c=0.3):
        return [a * x[1], -b * x[0] - c * x[1]]

    found = estimated(geared, noisy(swing(), 0.02)[:, :1], hidden={"v": 0})
    assert "cannot tell a and b apart" in found.notes[0]
    assert abs(scores(found, c=0.2)) < 3


def test_a_bound_holds_and_is_named():
    found = estimated(spring, noisy(swing(), 0.02), starts={"c": (None, 0.21, None)})
    assert (found["c"].value, found["c"].status) == (0.21, "at a bound")


def test_counts_switches_and_clocks_are_no_parameters():
    def rate(x, k, t=0.0, terms=2, mode=1, flag=True, mass=2, name="a"):
        return [x[1], -sum(k * x[0] for _ in range(terms)) / mass * (1 if mode == 1 else 5)]

    assert list(Prior.of(rate, record(swing()), Unknowns({"k": 1})).parameters) == ["k", "mass"]


def test_a_missing_term_is_fitted_with_the_parameters_and_said():
    flow = fit(noisy(swing(c=0.5), 0.005), prior=lambda t, x, k=3.0: [x[1], -k * x[0]])
    assert "remainder of degree 1 (1 term)" in flow.description
    assert abs(scores(flow.parameters, k=4)) < 3
    assert flow.parameters["k"].alone != flow.parameters["k"].value
    assert "together with a remainder" in str(flow)


def test_a_hidden_state_is_found_from_a_history_after_loading(tmp_path):
    def backwards(t, x, k=3.0, c=0.3):
        return spring(t, x[::-1], k, c)[::-1]

    fit(swing()[:, :1], prior=backwards, states=["v", 0], hidden="v").save(tmp_path / "m.dyn")
    flow, other = dm.load(tmp_path / "m.dyn", prior=backwards), swing(start=(-0.3, 1))[:, :1]
    assert flow.parameters.keywords == pytest.approx({"k": 4, "c": 0.2}, rel=1e-6)
    np.testing.assert_allclose(flow.forecast(other[:5], steps=115), other, atol=1e-5)


def test_the_commands_report_the_parameters(tmp_path, monkeypatch):
    def run(words):
        done = CliRunner().invoke(app, [*words.split(), "--prior", "p.py:rate"])
        assert done.exit_code == 0, done.output
        return done.stdout

    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.py").write_text(
        "def rate(t, x, k, m=5.0, c=0.3):\n    return x[1], -k / m * x[0] - c * x[1]"
    )
    pd.DataFrame(noisy(swing(), 0.02), columns=["x", "v"]).assign(time=TIMES).to_csv("log.csv", index=False)
    options = "--parameter k=7,0, --fix m=2 --json --report page.html --effort quick"
    found = json.loads(run(f"learn log.csv -o m.dyn {options}"))["parameters"]
    assert found["k"]["value"] == pytest.approx(8, abs=3 * found["k"]["error"])
    assert (found["k"]["low"], found["k"]["high"], found["m"]["status"]) == (0, None, "fixed")
    line = str(dm.load("m.dyn").parameters["k"])
    assert line.removeprefix("k = ") in (tmp_path / "page.html").read_text()
    assert line in run("explain m.dyn")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"q": 1}}, "no parameter 'q'"),
        ({"parameters": {"k": (5, 0, 4)}}, "start between"),
        ({"parameters": {"k": (0, 4)}}, "a start and two bounds"),
        ({"parameters": {"k": np.nan}}, "finite number"),
        ({"parameters": {"k": 1}, "fixed": "k"}, "both fitted and fixed"),
        ({"hidden": "x1"}, "is a column"),
        ({"hidden": "z"}, "2 values for 3 states"),
        ({"fixed": "k", "prior": None}, "belong to --prior"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(dm.InputError, match=message):
        fit(swing(), **{"prior": spring} | options)
