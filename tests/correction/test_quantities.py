"""Observations of another quantity: planted power curves and rating curves."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import red_noise, rmse, stations, weather

import dynamend as dm
from dynamend.correction.fit import Fit
from dynamend.correction.variable_fit import Options
from dynamend.numerics.curves import fit_curve

TIMES = pd.date_range("2021", periods=400, freq="h")
WIND = np.exp(1.9 + 0.4 * red_noise(400, 0.7, 0))
RUN = pd.DataFrame({"time": TIMES, "wind [m/s]": WIND})


def power(wind):
    return 2000 * ((wind**3 - 27) / 1700).clip(0, 1)


METER = pd.DataFrame({"time": TIMES, "power [kW]": power(WIND)})


def fitted_curves(simulation, observations, variables, **options):
    fit = Fit(simulation, observations, (), variables, None, Options(), dm.Reading(**options))
    return fit.quantities.derived


def rivers():
    """Five gauges, each with its own datum and power law."""
    depth = np.exp(0.4 * red_noise((400, 5), 0.7, 1))
    stage, flow = 20 * np.arange(5) + depth, [3, 900, 40, 10, 200] * depth ** np.linspace(1.5, 2.5, 5)
    rows = {"time": TIMES.repeat(5), "station": np.tile([*"abcde"], 400)}
    return pd.DataFrame(rows | {"stage": stage.ravel()}), pd.DataFrame(rows | {"flow": flow.ravel()})


@pytest.fixture(scope="module")
def farm():
    return dm.fit_corrector(
        RUN, METER[:300], variables="wind=power", method="bias", bounds={"power": (0, 2000)}
    )


@pytest.fixture(scope="module")
def rated():
    stage, flow = rivers()
    return stage, flow, dm.fit_corrector(stage, flow[:1500], variables="stage~flow", method="bias")


def test_a_curve_finds_a_bend_despite_a_spike_and_goes_on_straight():
    x = np.random.default_rng(0).uniform(0, 10, 500)
    y = np.abs(x - 4) + 0.1 * np.random.default_rng(1).normal(size=500)
    y[7] = 1e4
    curve, error, outliers = fit_curve(x, y)
    assert np.flatnonzero(outliers).tolist() == [7]
    assert error == pytest.approx(0.01, rel=0.3)
    assert curve(np.array([1.0, 6, 11])) == pytest.approx([3, 2, 7], abs=0.25)


def test_power_stands_beside_the_untouched_wind(farm, tmp_path):
    farm.save(tmp_path / "model")
    result = dm.load(tmp_path / "model").apply(RUN)
    assert list(result) == [*RUN, "power [kW]", "power_std", "power_lower", "power_upper"]
    assert result["wind [m/s]"].equals(RUN["wind [m/s]"])
    assert rmse(result["power [kW]"][300:], power(WIND)[300:]) < 30
    assert 0 <= result.power_lower.min() <= result.power_upper.max() <= 2000
    assert "wind" in farm.summary()["predictors"]


def test_the_source_may_come_in_other_units(farm):
    other = pd.DataFrame({"time": TIMES, "wind [km/h]": 3.6 * WIND})
    assert farm.apply(other)["power [kW]"].values == pytest.approx(
        farm.apply(RUN)["power [kW]"].values, abs=1e-3
    )


def test_a_file_without_the_source_or_with_the_result_is_refused(farm):
    with pytest.raises(dm.InputError, match="lacks wind, from which the model estimates power"):
        farm.apply(RUN.rename(columns={"wind [m/s]": "speed"}))
    with pytest.raises(dm.InputError, match="has power already"):
        farm.apply(RUN.assign(power=1.0))


def test_the_curve_never_sees_the_rows_that_score_it():
    spoilt = METER.assign(**{"power [kW]": np.where(np.arange(400) < 320, power(WIND), 0)})
    (true,), (other,) = (fitted_curves(RUN, each, "wind=power") for each in (METER, spoilt))
    assert np.array_equal(true.curves[0].values, other.curves[0].values)


def test_a_mistake_in_units_is_no_other_quantity():
    run = pd.DataFrame({"time": TIMES, "t": 280 + WIND})
    seen = pd.DataFrame({"time": TIMES, "temp": WIND + 6.85})
    with pytest.raises(dm.InputError, match="look like different units"):
        dm.fit_corrector(run, seen, variables="t=temp")
    assert not fitted_curves(run, seen, "t=temp", units={"t": "K", "temp": "degC"})
    assert fitted_curves(run, seen, "t=temp", units={"t": "K", "temp": "kW"})


def test_one_file_keeps_its_observations():
    both = RUN.assign(power=power(WIND))
    result = dm.fit_corrector(both, variables="wind~power", method="bias").apply(both)
    assert result.power.equals(both.power)
    assert rmse(result.power_estimated, both.power) < 30


def test_each_gauge_gets_its_own_rating_curve(rated):
    stage, flow, corrector = rated
    misses = (corrector.apply(stage).flow / flow.flow - 1)[1500:].abs()
    assert misses.groupby(flow.station).median().max() < 0.02
    assert [test.test for test in corrector.evidence["flow"].tests] == ["later times"]


def test_a_wide_table_of_stages_gives_a_long_one(rated):
    stage, _, corrector = rated
    wide = stage.pivot(index="time", columns="station", values="stage").reset_index()
    found = corrector.apply(wide, reading=dm.Reading(stations=pd.DataFrame({"station": [*"abcde"]})))
    assert found.sort_values(["time", "station"]).flow.values == pytest.approx(
        corrector.apply(stage).flow.values
    )


def test_a_site_without_a_gauge_has_no_rating_curve(caplog):
    stage, flow = rivers()
    result = dm.fit_corrector(stage, flow[flow.station != "c"], variables="stage~flow", method="bias").apply(
        stage
    )
    assert result.flow.isna().equals(stage.station == "c")
    assert "1 sites without a gauge are left empty" in caplog.text


def test_a_grid_shares_one_curve_in_files_and_at_points(tmp_path):
    wind = np.exp(1.9 + 0.4 * weather(150, size=(6, 5))).rename("wind").assign_attrs(units="m s-1")
    seen = power(wind.interp(stations(5))).rename("power [kW]").to_dataframe().reset_index()
    corrector = dm.fit_corrector(wind, seen, variables={"wind": "power"}, method="bias")
    corrector.write(tmp_path / "out.nc", wind)
    result = xr.load_dataset(tmp_path / "out.nc")
    assert (result.power.units, result.power_std.units, result.wind.units) == ("kW", "kW", "m s-1")
    assert rmse(result.power, power(wind)) < 0.05 * power(wind).std()
    at = corrector.apply(wind, at=seen.drop(columns="power [kW]"), observations=seen)
    assert rmse(at.power, seen["power [kW]"]) < 0.05 * power(wind).std()


def test_a_running_total_is_no_source():
    totals = pd.DataFrame({"time": TIMES, "rain [mm]": WIND.cumsum()})
    with pytest.raises(dm.InputError, match="rain is a running total"):
        dm.fit_corrector(totals, METER, variables="rain=power")
