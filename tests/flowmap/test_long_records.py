import logging
from itertools import pairwise

import numpy as np
import pytest
import xarray as xr

import dynamend as dm
from dynamend.core import windows as budget
from dynamend.flowmap.held_out import split
from dynamend.io.lazy import lazy_variable
from dynamend.io.read import start_frames
from dynamend.io.read.gridded_runs import read_gridded
from dynamend.io.read.trajectories import Columns
from dynamend.io.reading import DEFAULT
from dynamend.io.write.gridded_starts import read_gridded_start

X = np.linspace(0, 5, 16)


def wave(frames):
    return np.sin(X - 0.3 * np.asarray(frames)[:, None])


def lazy_wave(frames, asked=None):
    """It notes the frames that are `asked` for."""

    def read(start, stop):
        (asked if asked is not None else set()).update(range(start, stop))
        return wave(np.arange(start, stop))

    height = lazy_variable({"time": frames, "x": len(X)}, float, read, {})
    return xr.Dataset({"h": height}, {"time": np.arange(float(frames)), "x": X})


def read(sources, inputs=()):
    return read_gridded(sources, Columns((), inputs, None, None, (), {}), DEFAULT)


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "_USUAL_VALUES", 400 * len(X))


@pytest.mark.parametrize("lengths", [[401], [10**6], [3000] * 3, [5] * 4000, [9000, *[3] * 500]])
def test_windows_fill_the_budget_and_reach_both_ends(lengths):
    found = budget.windows(lengths, 400)
    assert 340 < sum(stop - start for _, start, stop in found) <= 400
    assert len(found) >= budget.RUNS_TO_HOLD_WHOLE
    assert (found[0].run, found[0].start) == (0, 0)
    assert (found[-1].run, found[-1].stop) == (len(lengths) - 1, lengths[-1])
    assert all((one.run, one.stop) <= (other.run, other.start) for one, other in pairwise(found))


@pytest.mark.parametrize("years", [15, 16, 30, 32, 45])
def test_windows_are_evenly_spread_and_fall_in_every_season(years):
    starts = np.array([window.start for window in budget.windows([8760 * years], 4096)])
    assert np.diff(starts).max() < 2 * np.diff(starts).mean()
    assert len(set(starts % 8760 // 2190)) == 4


def test_only_the_windows_are_read_and_the_latest_are_held_out(small_budget, caplog):
    asked = set()
    with caplog.at_level(logging.INFO, "dynamend"):
        data = read(lazy_wave(100_000, asked))
    assert asked == set(data.times)
    assert f"Reading {len(data)} of 100,000 frames" in caplog.text
    np.testing.assert_array_equal(data.states, wave(data.times))
    train, validation, test = split(data.evened(), seed=0)
    assert (
        train.times.max()
        < validation.runs[0].times[0]
        < validation.runs[-1].times[-1]
        < test.runs[0].times[0]
    )


def test_many_runs_are_held_out_whole(small_budget):
    record = xr.concat([lazy_wave(20).compute() + 10 * number for number in range(100)], "run")
    train, validation, test = split(read(record), seed=0)
    numbers = [{round(run.states.mean() / 10) for run in part.runs} for part in (train, validation, test)]
    assert sum(map(len, numbers)) == len(set.union(*numbers)) == 20


def test_an_input_that_changes_only_between_windows_is_no_constant(small_budget):
    record = lazy_wave(57 * 100).assign(gate=("time", np.arange(57.0 * 100) >= 57 * 50), depth=("x", X))
    assert read(record, ["gate", "depth"]).schema.constants == ("depth",)


def test_frames_too_large_to_learn_from_are_refused(monkeypatch):
    monkeypatch.setattr(budget, "MOST_VALUES", 20 * len(X))
    with pytest.raises(dm.InputError, match="a frame holds 16 values"):
        read(lazy_wave(40))


@pytest.fixture(scope="module")
def flow():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "_USUAL_VALUES", 400 * len(X))
        return dm.fit_flow_map(lazy_wave(100_000), method="pod", effort="quick")


def test_a_forecast_keeps_the_start_unless_that_is_too_long(flow, monkeypatch):
    np.testing.assert_allclose(flow.forecast(lazy_wave(200), steps=20).h, wave(range(220)), atol=1e-6)
    monkeypatch.setattr(start_frames, "MOST_VALUES", 100 * len(X))
    monkeypatch.setattr("dynamend.core.frames.BLOCK_VALUES", 40 * len(X))
    asked = set()
    request = read_gridded_start(lazy_wave(10_000, asked), flow.schema, flow.layers, (), 20, DEFAULT, 50)
    result = request.answer(flow.predict(request.runs))
    assert asked == {0, *range(9950, 10_000)}
    np.testing.assert_array_equal(result.time, range(9950, 10_020))
    np.testing.assert_allclose(result.h, wave(result.time), atol=1e-6)
    with pytest.raises(dm.InputError, match="in stages"):
        flow.forecast(lazy_wave(10), steps=91)
