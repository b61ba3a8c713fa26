"""Archives as weather centres lay them out: members, running totals, forcing by lead and neighbouring leads."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import red_noise, rmse

import dynamend as dm
from dynamend.core import frames
from dynamend.correction.fit import Fit
from dynamend.correction.variable_fit import Options
from dynamend.io import boxes
from dynamend.io.interpret import gridded_archives
from dynamend.io.read.layouts import opened
from dynamend.io.read.problem import gather_fields

ISSUES, LEADS = 50, 9
TIMES = pd.date_range("2021", periods=4 * ISSUES + 3 * LEADS, freq="6h")


def forecasts(series, leads=LEADS, issues=ISSUES):
    """Daily issues of a six-hourly series."""
    axes = {"issue_time": TIMES[: 4 * issues : 4], "lead": pd.to_timedelta(6 * np.arange(leads), "h")}
    return xr.DataArray(series[4 * np.arange(issues)[:, None] + np.arange(leads)], axes)


def labelled(leads=LEADS, issues=3):
    """100 times the issue's number, plus the lead's."""
    return forecasts(0 * np.arange(len(TIMES)), leads, issues) + 100.0 * np.c_[:issues] + np.arange(leads)


def band_values(simulation, number, name, **options):
    source = opened(simulation, dm.Reading())
    part = source.bands(source.archive.banding)[number][1]
    field = gather_fields(part, names=["h", name], static=(), **options)[name]
    return field.read(0, len(field.times))[:, 0]


@pytest.fixture(scope="module")
def rain():
    """ECMWF's layout, with totals since the issue. The gauge catches twice as much."""
    amounts = (red_noise(len(TIMES), 0.6, 2) + 0.3).clip(0)
    factors = np.exp(0.3 * np.random.default_rng(0).normal(size=(4, ISSUES, LEADS)))
    steps = (
        forecasts(amounts)
        * (np.arange(LEADS) > 0)
        * xr.DataArray(factors, dims=("number", "issue_time", "lead"))
    )
    totals = (
        steps.cumsum("lead").expand_dims(latitude=[51.0, 50], longitude=[0.0, 1]).assign_attrs(units="mm")
    )
    data = totals.to_dataset(name="tp").rename(issue_time="time", lead="step")
    data = data.transpose("number", "time", "step", ...).assign_coords(valid_time=data.time + data.step)
    gauge = pd.DataFrame({"time": TIMES, "lon": 0.0, "lat": 50.0, "tp [mm]": 2 * amounts})
    corrector = dm.fit_corrector(data, gauge, method="regression", errors={"tp": "additive"})
    return data, gauge, corrector, corrector.apply(data, observations=gauge, quantiles=90, above=1)


def test_no_members_running_total_falls(rain):
    data, _, _, whole = rain
    assert whole.tp.dims == data.tp.dims
    assert whole.tp.diff("step").min() >= 0
    corrected, raw = (each.tp.sel(longitude=0, latitude=50).isel(step=-1).mean() for each in (whole, data))
    assert float(corrected / raw) == pytest.approx(2, rel=0.1)


def test_quantiles_add_up_and_probabilities_do_not(rain):
    whole = rain[-1]
    assert whole.tp_q90.diff("step").min() >= 0
    assert whole.tp_above_1.max() <= 1
    assert not whole.tp_above_1.isel(step=0).any()


def test_a_table_of_members_gives_the_same(rain):
    data, gauge, corrector, whole = rain
    table = data.to_dataframe().reset_index()
    found = corrector.apply(table, observations=gauge, quantiles=90, above=1)
    for name in ("tp", "tp_q90", "tp_above_1"):
        expected = whole[name].broadcast_like(data.tp).transpose(*data.sizes).values.ravel()
        assert found[name].values == pytest.approx(expected, abs=1e-4)


def test_totals_one_forecast_at_a_time_equal_the_archive(rain, tmp_path):
    data, gauge, corrector, whole = rain
    with corrector.resumed(tmp_path / "state") as daily:
        for issues in (slice(48), 48, 49):
            last = daily.apply(data.isel(time=issues), observations=gauge)
    xr.testing.assert_allclose(last.tp, whole.tp.isel(time=49), atol=1e-4)


def test_a_dry_forecast_is_still_a_running_total(rain):
    data, _, corrector, _ = rain
    shower = xr.ones_like(data.isel(time=3)).where(data.step > data.step[0], 0)
    assert corrector.apply(shower).tp.isel(step=-1).mean() < 5  # eight showers would make 16


def test_an_archive_is_written_in_boxes(rain, tmp_path, monkeypatch):
    data, gauge, corrector, whole = rain
    data, whole = (each.isel(time=slice(8)) for each in (data, whole))
    data.to_netcdf(tmp_path / "in.nc")
    sizes, read = [], gridded_archives.GriddedArchive.read
    monkeypatch.setattr(gridded_archives, "BLOCK_VALUES", 600)
    monkeypatch.setattr(
        boxes, "spans", lambda count, width: frames.spans(count, width * frames.BLOCK_VALUES // 600)
    )
    monkeypatch.setattr(
        gridded_archives.GriddedArchive,
        "read",
        lambda *given: (found := read(*given), sizes.append(found.size))[0],
    )
    corrector.write(tmp_path / "out.nc", tmp_path / "in.nc", observations=gauge)
    assert max(sizes) <= 600 < data.tp.size
    assert xr.load_dataset(tmp_path / "out.nc").tp.values == pytest.approx(whole.tp.values, abs=1e-4)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.nc", "out.nc"]


@pytest.mark.parametrize("as_table", [False, True])
def test_neighbouring_leads_cross_bands_but_not_issues(as_table):
    data = labelled().to_dataset(name="h")
    data = data.to_dataframe().reset_index().sample(frac=1, random_state=0) if as_table else data
    issue = 100 * np.arange(3).repeat(4)
    assert band_values(data, 0, "h over the next 2 leads") - issue == pytest.approx([1.5, 2.5, 3.5, 4.5] * 3)
    assert band_values(data, 0, "h over the last 2 leads") - issue == pytest.approx([0, 0, 0.5, 1.5] * 3)
    assert band_values(data, 1, "h over the next 2 leads") - issue == pytest.approx([5.5, 6.5, 7.5, 8] * 3)


def test_a_forecast_that_runs_late_is_mended_from_its_later_leads(tmp_path):
    truth = red_noise(len(TIMES), 0.5, 1)
    late = forecasts(np.roll(truth, 1), leads=8).to_dataset(name="h")
    readings = pd.DataFrame({"time": TIMES, "h": truth})
    dm.fit_corrector(late, readings[:160], method="regression").save(tmp_path / "model")
    found = dm.load(tmp_path / "model").apply(late).h
    assert rmse(found[40:, :4], forecasts(truth, leads=4)[40:]) < 0.35 * rmse(
        late.h, forecasts(truth, leads=8)
    )


def test_forcing_comes_from_the_same_issue_and_lead():
    simulation, wind = (labelled().to_dataset(name=name) for name in ("h", "wind"))
    own = (100 * np.c_[:3] + np.arange(4)).ravel()
    assert band_values(simulation, 0, "wind", forcing=wind) == pytest.approx(own)
    coarse = wind.isel(lead=slice(None, None, 2))
    assert band_values(simulation, 0, "wind", forcing=coarse) == pytest.approx(own)
    # Where an issue is missing, the one before serves, at a lead that is a day longer.
    gappy = band_values(simulation, 0, "wind", forcing=wind.isel(issue_time=[0, 2]))
    assert gappy[4:8] == pytest.approx([4, 5, 6, 7])


def test_forcing_that_was_issued_later_is_refused():
    simulation, wind = (labelled().to_dataset(name=name) for name in ("h", "wind"))
    with pytest.raises(dm.InputError, match="no forecast of wind that was out in time"):
        band_values(
            simulation, 1, "wind", forcing=wind.assign(issue_time=wind.issue_time + pd.Timedelta("5D"))
        )


def test_a_lone_last_lead_meets_only_the_readings_of_its_own_time():
    series = red_noise(len(TIMES), 0.5, 1)
    readings = pd.DataFrame({"time": TIMES, "h": series})
    fit = Fit(forecasts(series).to_dataset(name="h"), readings, (), None, None, Options(), dm.Reading())
    first, _, last = (fit.case(part).observations["h"].points.times for part in fit.parts)
    assert len(first) == len(TIMES)
    assert set(last % 86400) == {0}
