"""Tables of totals, members and runs, scored against known errors."""

import numpy as np
import pandas as pd
import pytest

import dynamend as dm

VALUES = np.random.default_rng(0).normal(size=(96, 3))


def stations(values, heading="level"):
    times = pd.date_range("2024-01-01", periods=len(values), freq="h").repeat(3)
    return pd.DataFrame(
        {"time": times, "station": np.tile(list("ABC"), len(values)), heading: values.ravel()}
    )


def test_a_running_total_meets_step_amounts_on_the_same_rows():
    rain = VALUES.clip(0)
    steps, total = stations(rain, "rain (mm)"), stations(rain.cumsum(0), "rain (mm)")
    daily = stations(rain.reshape(4, 24, 3).cumsum(1).reshape(96, 3), "rain (mm)")
    runs = [pd.concat([table.assign(run=k) for k in "ab"]) for table in (total, steps)]
    for pair in ((total, steps), (steps, total), (daily, steps), (daily, daily), runs):
        assert dm.score(*pair).estimate["rain"]["rmse"] == pytest.approx(0, abs=1e-9)


def test_the_points_own_column_is_not_taken_for_the_estimate():
    truth, level = stations(100 * VALUES, "level (cm)"), VALUES.ravel() + 0.1
    out = truth.assign(level=level, level_lower=level - 0.2, level_upper=level + 0.2, level_units="m")
    for rows in (truth, truth[::2]):
        scores = dm.score(out, rows).estimate
        assert list(scores) == ["level"]
        assert (scores["level"]["rmse"], scores["level"]["coverage"]) == pytest.approx((0.1, 1))


@pytest.mark.parametrize("axis", ["member", "sample"])
def test_a_table_of_members_or_samples_is_scored_from_netcdf(tmp_path, axis):
    table = pd.concat([stations(VALUES + k).assign(**{axis: k}) for k in (0, 1, 2)], ignore_index=True)
    if axis == "sample":
        table["level_mean"] = np.tile(VALUES.ravel() + 1, 3)
    dm.save_data(table, tmp_path / "out.nc")
    scores = dm.score(tmp_path / "out.nc", stations(VALUES)).estimate["level"]
    assert scores["rmse"] == pytest.approx(1)
    assert scores["crps"] == pytest.approx(dm.score(table, stations(VALUES)).estimate["level"]["crps"])


@pytest.mark.parametrize("form", ["same rows", "other rows", "dataset"])
def test_each_run_meets_its_own_truth(form):
    truth = pd.concat([stations(k * VALUES).assign(run=f"r{k}") for k in (1, 2)], ignore_index=True)
    estimate = truth.assign(level=truth.level + (truth.run == "r1"))
    if form == "dataset":
        estimate = estimate.set_index(["run", "time", "station"]).to_xarray()
    scores = dm.score(estimate, truth if form == "same rows" else truth[::-2]).estimate["level"]
    assert (scores["bias"], scores["mse"], scores["wasserstein"]) == pytest.approx((0.5, 0.5, 0.5))


def test_a_run_that_the_estimate_lacks_is_named():
    runs = pd.concat([stations(VALUES).assign(run=label) for label in ("calm", "storm")])
    with pytest.raises(dm.InputError, match="has the run storm"):
        dm.score(runs[runs.run == "calm"], runs)


def test_output_at_points_in_other_units_is_scored_in_its_own(tmp_path):
    simulation, truth = stations(VALUES, "level (m)"), stations(100 * VALUES + 50, "level (cm)")
    corrector = dm.fit_corrector(simulation, truth, method="bias", effort="quick")
    corrector.write(tmp_path / "out.csv", simulation, at=truth)
    assert dm.score(tmp_path / "out.csv", truth).estimate["level"]["rmse"] < 0.01
