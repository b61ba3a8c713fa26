import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dynamend as dm
from dynamend.systems import cache, heat, odes


@pytest.mark.parametrize(
    ("system", "counts"),
    [("heat", [4144, 740, 2220, 16800]), ("cavity", [469060, 77844, 235528, 784000])],
)
def test_sets_have_the_papers_sample_counts(system, counts):
    case = dm.generate(system)
    name = next(iter(case.truth))
    held = [int(part[name].count()) for part in (case.validation, case.local, case.future)]
    assert [len(case.observations), *held] == counts


def test_files_hold_the_case_and_can_be_written_again(tmp_path):
    dm.generate("heat", tmp_path, frames=40)
    case = dm.generate("heat", tmp_path, frames=40, diffusivity=15)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "simulation.nc"), case.truth)
    written = pd.read_csv(tmp_path / "observations.csv")
    pd.testing.assert_frame_equal(written, case.observations, check_exact=True)


def test_a_users_file_is_not_replaced(tmp_path):
    (tmp_path / "truth.nc").write_text("mine")
    with pytest.raises(dm.InputError, match="not example data"):
        dm.generate("heat", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_start_leads_to_the_truth():
    case = dm.generate("van-der-pol", runs=2, frames=30)
    firsts = case.start.dropna()[["x", "y"]]
    ends = odes.integrate(odes.van_der_pol, firsts, [0, 0.29])[:, -1]
    np.testing.assert_allclose(ends, case.truth.groupby("run").last()[["x", "y"]], atol=1e-12)


@pytest.mark.parametrize(
    ("system", "parameters", "message"),
    [
        ("pipe", {}, "Choose from: heat"),
        ("heat", {"reynolds": 3}, "It has: diffusivity=1"),
        ("heat", {"diffusivity": -1}, "above 0"),
        ("lorenz", {"runs": 1.5}, "whole number"),
    ],
)
def test_mistakes_are_named(system, parameters, message):
    with pytest.raises(dm.InputError, match=message):
        dm.generate(system, **parameters)


def test_cache_is_reused_and_a_damaged_one_is_rebuilt():
    first = cache.cached(heat.solve, 2)
    (path,) = cache.folder().glob("heat-*")
    np.savez(path, values=first + 1)
    np.testing.assert_array_equal(cache.cached(heat.solve, 2), first + 1)
    path.write_bytes(path.read_bytes()[:100])
    np.testing.assert_array_equal(cache.cached(heat.solve, 2), first)
