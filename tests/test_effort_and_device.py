"""The options that both jobs share."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from flowmap.flow_cases import error, noisy, spirals
from planted import measured, rmse, weather

import dynamend as dm
from dynamend.cli.options import bounds_of
from dynamend.numerics import threads

HAS_GPU = jax.default_backend() == "gpu"


def corrected(**options):
    simulation = weather(120)
    truth = 1.3 * simulation + 0.5
    corrector = dm.fit_corrector(simulation, measured(truth, noise=0.02), **options)
    return corrector.apply(simulation.to_dataset()).h, truth, simulation


def learned(**options):
    return dm.fit_flow_map(noisy(spirals(8), 0.01), dt=0.1, **options)


@pytest.mark.parametrize("effort", ["quick", "thorough"])
def test_each_effort_finds_a_planted_answer(effort):
    estimate, truth, simulation = corrected(effort=effort)
    assert rmse(estimate, truth) < 0.15 * rmse(simulation, truth)
    assert error(learned(effort=effort), spirals(3, seed=4)) < 0.01


def test_quick_leaves_out_the_costly_corrections():
    simulation = weather(120)
    seen = measured(simulation + np.abs(simulation), noise=0.02)
    tried = {
        effort: {
            each.method for each in dm.fit_corrector(simulation, seen, effort=effort).evidence["h"].candidates
        }
        for effort in ("quick", "normal")
    }
    assert "kernel" in tried["normal"] - tried["quick"]


@pytest.mark.parametrize("job", [corrected, learned])
def test_an_unknown_effort_is_refused(job):
    with pytest.raises(dm.InputError, match="quick, normal, thorough"):
        job(effort="fast")


def test_the_number_of_cores_changes_nothing(monkeypatch):
    results = []
    for cores in (1, 4):
        monkeypatch.setattr(threads, "cores", lambda cores=cores: cores)
        results.append((corrected()[0].to_numpy(), learned().forecast([1, 0], steps=20)))
    for one, four in zip(*results, strict=True):
        np.testing.assert_array_equal(one, four)


@pytest.mark.parametrize(("name", "message"), [("cuda", "Choose from"), ("gpu:99", "JAX sees only")])
def test_a_device_that_is_not_there_is_refused(name, message):
    with pytest.raises(dm.InputError, match=message), dm.device(name):
        pass


def test_threads_compile_for_the_chosen_device():
    script = """
import jax, numpy as np, dynamend as dm
from dynamend.numerics.compiling import compiled_products
from dynamend.numerics.threads import in_threads
jax.device_get = lambda array: array.device.id
with dm.device("cpu:1"):
    print(in_threads(compiled_products(lambda x: x @ x), [np.eye(2, dtype="f4")] * 2))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[1, 1]\n"


@pytest.mark.skipif(not HAS_GPU, reason="JAX sees no GPU")
def test_a_gpu_trains_and_rolls_out_as_the_cpu_does():
    results = []
    for name in ("cpu", "gpu"):
        with dm.device(name):
            flow = learned(method="network", widths=[64, 64], effort="quick")
            results.append((corrected(method="network")[0], flow.forecast([1, 0], steps=100_000)))
    for on_cpu, on_gpu in zip(*results, strict=True):
        np.testing.assert_allclose(on_gpu, on_cpu, atol=0.01)


@pytest.mark.parametrize(
    ("word", "ends"), [("h=0,1", (0, 1)), ("h=-1:2.5", (-1, 2.5)), ("h=0:", (0, None)), ("h=,3", (None, 3))]
)
def test_bounds_take_a_comma_or_a_colon(word, ends):
    assert bounds_of(word) == ("h", ends)


@pytest.mark.parametrize("word", ["h", "h=1", "=0,1", "h=0,5:1,5", "h=a:b"])
def test_other_bounds_are_refused(word):
    with pytest.raises(dm.InputError, match="NAME=LOW,HIGH"):
        bounds_of(word)
