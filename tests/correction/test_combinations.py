"""Members, issue times, limits, state, updates and Dask, together and with each kind of correction."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import measured, red_noise, rmse, stations, weather

import dynamend as dm
from dynamend.io.read import layouts

FIELD = weather(168, size=(5, 4))
SEEN = measured(1.2 * FIELD + 0.3 + 0.2 * weather(168, 3, (5, 4)), stations(7), noise=0.02)
EARLY = SEEN[SEEN.time < FIELD.time.values[120]]
SPREAD = xr.DataArray(0.1 * red_noise((168, 3), 0, 5), {"time": FIELD.time, "member": range(3)})
LIMITS = {"bounds": {"h": (-1.5, 2)}, "conserve": "h"}


def forecasts(field):
    leads = pd.to_timedelta(6 * np.arange(1, 9), "h")
    coords = {"forecast_reference_time": FIELD.time.values[:160:4], "forecast_period": leads}
    return field.isel(time=xr.DataArray(4 * np.arange(40)[:, None] + np.arange(1, 9), coords)).drop_vars(
        "time"
    )


@pytest.mark.parametrize("method", ["regression", "quantile"])
def test_members_with_limits_are_the_same_on_dask_and_can_be_updated(method):
    ensemble = (FIELD + SPREAD).clip(-1.5, 2).to_dataset(name="h")
    corrector = dm.fit_corrector(ensemble, EARLY, method=method, **LIMITS).update(ensemble, SEEN).corrector
    eager, lazy = (corrector.apply(each, observations=SEEN) for each in (ensemble, ensemble.chunk(time=50)))
    assert lazy.h.chunks
    xr.testing.assert_allclose(lazy.compute(), eager, atol=1e-5)
    assert -1.5 <= eager.h.min() < eager.h.max() <= 2


def test_limits_and_dask_carry_on_from_a_state(tmp_path):
    corrector = dm.fit_corrector(FIELD, EARLY, method="regression", **LIMITS)
    with corrector.resumed(tmp_path / "state") as daily:
        daily.apply(FIELD[:150], observations=SEEN)
        found = daily.apply(FIELD[150:].chunk(time=5), observations=SEEN)
    xr.testing.assert_allclose(
        found.compute(), corrector.apply(FIELD, observations=SEEN).isel(time=slice(150, None)), atol=1e-5
    )


def test_an_archive_with_members_gives_the_same_as_a_table_at_points_and_one_at_a_time(tmp_path):
    archive = forecasts(FIELD + SPREAD).to_dataset(name="h")
    corrector = dm.fit_corrector(archive, EARLY, method="regression", bounds={"h": (-9, 9)})
    whole = corrector.apply(archive, observations=SEEN)
    assert rmse(whole.h.mean("member"), forecasts(1.2 * FIELD + 0.3)) < 0.2
    table = archive.to_dataframe().reset_index()
    expected = whole.to_dataframe(list(archive.dims)).h.to_numpy()
    assert corrector.apply(table, observations=SEEN).h.values == pytest.approx(expected, abs=1e-5)
    found = corrector.apply(archive, observations=SEEN, at=table.drop(columns="h")[::41])
    assert found.h.values == pytest.approx(expected[::41], abs=1e-5)
    with corrector.resumed(tmp_path / "state") as daily:
        daily.apply(archive.isel(forecast_reference_time=slice(39)), observations=SEEN)
        last = daily.apply(archive.isel(forecast_reference_time=39), observations=SEEN)
    xr.testing.assert_allclose(last.h, whole.h.isel(forecast_reference_time=39), atol=1e-5)


def test_a_model_of_one_runs_dynamics_can_be_updated():
    time = np.arange(300.0)
    run = pd.DataFrame({"time": time, "h": np.sin(0.31 * time)})
    seen = run.assign(h=3 + np.cos(0.2 * time) + 0.5 * (time >= 200))
    corrector = dm.fit_corrector(run, seen[:200])
    assert "dynamics" in corrector.evidence["h"].reason
    assert rmse(corrector.update(run, seen[:260]).corrector.apply(run).h[260:], seen.h[260:]) < 0.01


def test_the_command_interprets_each_file_once(tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from dynamend.cli.main import app

    monkeypatch.chdir(tmp_path)
    FIELD.to_netcdf("run.nc")
    SEEN.to_csv("seen.csv", index=False)
    labels, interpreted = [], layouts._interpreted
    monkeypatch.setattr(
        layouts, "_interpreted", lambda *given: labels.append(given[2]) or interpreted(*given)
    )
    CliRunner().invoke(app, "correct run.nc seen.csv -o out.nc --effort quick", catch_exceptions=False)
    assert labels == ["run.nc", "seen.csv"]


@pytest.mark.parametrize(
    ("run", "words", "message"),
    [
        (FIELD, "--at points.csv", "no point lies inside"),
        (forecasts(FIELD), "--smooth", "--smooth needs later"),
        (forecasts(FIELD), "--at points.csv", "which forecast"),
    ],
    ids=["points outside", "smoothing forecasts", "points without a lead"],
)
def test_the_command_refuses_before_it_fits(run, words, message, tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from dynamend.cli.main import app

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "dynamend.correction.variable_fit.VariableFitter.fit", lambda self: pytest.fail("it fitted")
    )
    run.to_netcdf("run.nc")
    SEEN.to_csv("seen.csv", index=False)
    SEEN.assign(lat=10).drop(columns=["h", "station"]).to_csv("points.csv", index=False)
    with pytest.raises(dm.InputError, match=message):
        CliRunner().invoke(app, f"correct run.nc seen.csv -o out.csv {words}", catch_exceptions=False)
