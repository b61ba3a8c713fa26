"""Every way of running a stepper gives the forecast that NumPy gives."""

import pickle
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from flowmap.flow_cases import emptied, noisy, spirals, table
from scipy.signal import lfilter

import dynamend as dm
from dynamend.flowmap import compiled, rollout
from dynamend.numerics import compiling


@cache
def case(method):
    """A model and a start."""
    if method == "stencil":
        time, x = 0.2 * np.arange(60), np.linspace(0, 6, 20)
        record = xr.Dataset({"h": (("time", "x"), np.sin(x - time[:, None]))}, {"time": time, "x": x})
        return dm.fit_flow_map(record, method=method), record.where(record.time < 6)
    if method in ("delay", "state-space"):
        force = np.random.default_rng(0).normal(size=(300, 1))
        position = noisy(lfilter([0, 0.1], [1, -1.7, 0.85], force, axis=0), 0.01)
        log = table([np.hstack([position, force])], names="xu")
        return dm.fit_flow_map(log, inputs=["u"], method=method, effort="quick"), emptied(log[:80], "x", 40)
    flow = dm.fit_flow_map(table(noisy(spirals(8), 0.01)), method=method, effort="quick")
    return flow, emptied(table(spirals(3, rows=30)), "xy", history=3)


def values(forecast):
    return forecast.to_numpy() if isinstance(forecast, pd.DataFrame) else forecast.to_dataarray().to_numpy()


@pytest.mark.parametrize("as_on_a_cpu", [True, False], ids=["run by run", "all at once"])
@pytest.mark.parametrize("method", ["basis", "field", "neural-field", "delay", "state-space", "stencil"])
def test_a_compiled_forecast_is_the_same(method, as_on_a_cpu, monkeypatch):
    flow, start = case(method)
    plain = values(flow.forecast(start))
    monkeypatch.setattr(rollout, "_worth_compiling", lambda *_: True)
    monkeypatch.setattr(rollout, "_loop", lambda *_: pytest.fail("it ran in NumPy"))
    monkeypatch.setattr(compiled, "_ROWS", 256)
    monkeypatch.setattr(compiled, "on_cpu", lambda: as_on_a_cpu)
    np.testing.assert_allclose(values(flow.forecast(start)), plain, rtol=1e-6, atol=1e-8)


def test_a_compiler_that_refuses_the_options_still_compiles(monkeypatch):
    monkeypatch.setattr(compiling, "_OLDER_EMITTERS", {"xla_no_such_option": True})
    doubled = compiling.compiled_loop(lambda x: jax.lax.fori_loop(0, 10, lambda _, x: 2 * x, x))
    assert doubled(np.array([1 + 1e-12])) == 1024 * (1 + 1e-12)


def test_a_forecast_without_intervals_is_the_centre_of_one_with_them():
    flow, start = case("field")
    plain = flow.forecast(start, members=0)
    assert list(plain) == list(start)
    pd.testing.assert_frame_equal(plain, flow.forecast(start)[list(start)], rtol=1e-12)


def test_jaxs_default_device_may_be_a_name():
    with jax.default_device("cpu"):
        assert compiling.compiled_loop(lambda x: x + 1)(np.array(1.0)) == 2


@pytest.mark.parametrize("method", ["basis", "field", "delay"])
def test_a_model_that_has_run_can_go_to_another_process(method):
    flow, start = case(method)
    forecast = flow.forecast(start)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(flow)).forecast(start), forecast)
