import json
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import measured, red_noise, rmse, stations, weather

import dynamend as dm
from dynamend.cli.main import main

SIMULATION = weather(120).to_dataset()
TRUTH = 1.3 * SIMULATION.h + 0.5
OBSERVED = measured(TRUTH, noise=0.02)


def gain(simulation, observations, truth, **options):
    corrected = dm.fit_corrector(simulation, observations, **options).apply(simulation)
    return rmse(corrected.h, truth) / rmse(simulation.h, truth)


def test_three_dimensions():
    simulation = SIMULATION * xr.DataArray([1.0, 0.8, 0.5, 0.2], {"depth": [0.0, 10, 20, 30]})
    truth = 1.3 * simulation.h + 0.5
    places = stations(16) | {"depth": stations(16, seed=2)["lon"] * 10}
    assert gain(simulation, measured(truth, places), truth) < 0.1


def test_a_curvilinear_grid():
    simulation = SIMULATION.rename(lon="i", lat="j")
    lon, lat = (
        part.variable for part in xr.broadcast(simulation.i + 0.2 * (simulation.j - 50), simulation.j)
    )
    simulation = simulation.drop_vars(["i", "j"]).assign_coords(lon=lon, lat=lat.transpose(*lon.dims))
    observed = OBSERVED.assign(lon=OBSERVED.lon + 0.2 * (OBSERVED.lat - 50))
    assert gain(simulation, observed, 1.3 * simulation.h + 0.5) < 0.1


def test_mesh_nodes_in_a_long_table():
    nodes = measured(SIMULATION.h, stations(250, seed=9, lon=(0, 3))).drop(columns="station")
    assert gain(nodes, OBSERVED, 1.3 * nodes.h + 0.5) < 0.1


def test_stations_known_only_by_name():
    table = measured(SIMULATION.h).drop(columns=["lon", "lat"])
    assert gain(table, OBSERVED.drop(columns=["lon", "lat"]), OBSERVED.h) < 0.1


def test_one_series_with_no_position():
    series = pd.DataFrame({"time": np.arange(200.0), "h": red_noise(200, 0.8, 0)})
    assert gain(series, series.assign(h=2 * series.h + 1)[:150], 2 * series.h + 1) < 0.1


def test_a_steady_simulation():
    steady = SIMULATION.isel(time=0, drop=True)
    truth = steady.h + np.sin(steady.lon)
    assert gain(steady, measured(truth, stations(30)), truth) < 0.1


def test_moving_sensors_are_held_out_by_whole_passes():
    rng, along, passes = np.random.default_rng(0), np.linspace(0, 1, 40), []
    for start in SIMULATION.time.to_numpy()[:-1:3]:
        first, last = rng.uniform(0.1, 2.9, 2)
        track = {
            "time": start + (along * 60).astype("timedelta64[s]"),
            "lon": first + (last - first) * along,
            "lat": 50 + 2 * along,
        }
        passes.append(
            TRUTH.interp({axis: xr.DataArray(values) for axis, values in track.items()}).to_dataframe()
        )
    fitted = dm.fit_corrector(SIMULATION, pd.concat(passes, ignore_index=True))
    assert rmse(fitted.apply(SIMULATION).h, TRUTH) < 0.03
    assert (fitted.skill["count"] % 40 == 0).all()


def test_land_stays_empty_and_its_numbers_change_nothing():
    sea = SIMULATION.lon + SIMULATION.lat > 51
    masked = SIMULATION.where(sea, 999).assign(sea=sea.astype(int))
    first = dm.fit_corrector(SIMULATION.where(sea), OBSERVED).apply(SIMULATION.where(sea))
    reading = dm.Reading(mask="sea=0")
    second = dm.fit_corrector(masked, OBSERVED, reading=reading).apply(masked)
    assert (first.h_std.notnull() == sea).all()
    xr.testing.assert_allclose(first[["h", "h_std"]], second[["h", "h_std"]])


@settings(max_examples=10)
@given(st.integers(1, 30), st.integers(1, 12), st.sampled_from([0.0, 0.5]), st.sampled_from([0.0, 0.3]))
def test_any_small_record_gives_finite_estimates_or_a_clear_error(frames, count, offset, gaps):
    simulation = SIMULATION.isel(time=slice(max(frames, 2)))
    observed = measured(simulation.h[:frames] + offset, stations(count)).sample(frac=1 - gaps, random_state=0)
    if len(observed) < 10:
        with pytest.raises(dm.InputError):
            dm.fit_corrector(simulation, observed)
    else:
        corrected = dm.fit_corrector(simulation, observed).apply(simulation, observations=observed)
        assert np.isfinite(corrected.to_dataarray()).all()
        assert rmse(corrected.h, simulation.h + offset) <= offset + 1e-6


@pytest.mark.parametrize(
    ("factor", "offset", "hint"), [(1, -273.15, "degC against K"), (100, 0, "100 times")]
)
def test_it_asks_when_the_units_look_different(factor, offset, hint):
    simulation = 5 * SIMULATION + 285
    with pytest.raises(dm.InputError, match=f"{hint}.*--units"):
        dm.fit_corrector(simulation, measured(factor * simulation.h + offset))


def test_declared_units_are_converted():
    simulation = SIMULATION.assign(h=SIMULATION.h.assign_attrs(units="m"))
    assert gain(simulation, measured(100 * TRUTH), TRUTH, reading=dm.Reading(units={"h": "cm"})) < 0.1


class TestSavedModel:
    TABLE = measured(SIMULATION.h).assign(wind=red_noise(120 * 12, 0.5, 0))

    @pytest.fixture(scope="class")
    @classmethod
    def fitted(cls):
        return dm.fit_corrector(cls.TABLE, OBSERVED, reading=dm.Reading(units={"h": "m"}))

    def test_it_loads_to_identical_output_and_holds_no_pickle(self, fitted, tmp_path):
        fitted.save(tmp_path / "model.dyn")
        loaded = dm.load(tmp_path / "model.dyn")
        both = (model.apply(self.TABLE, observations=OBSERVED) for model in (fitted, loaded))
        pd.testing.assert_frame_equal(*both, check_exact=True)
        with zipfile.ZipFile(tmp_path / "model.dyn") as archive:
            assert json.loads(archive.read("model.json"))["version"] == 2
            assert all(np.load(archive.open(name)).dtype != object for name in archive.namelist()[1:])

    def test_a_damaged_or_newer_file_is_refused(self, fitted, tmp_path):
        path = tmp_path / "model.dyn"
        fitted.save(path)
        whole = bytearray(path.read_bytes())
        flipped = whole[:-9000] + bytes(40) + whole[-8960:]
        for damaged in (whole[: len(whole) // 2], flipped):
            path.write_bytes(damaged)
            with pytest.raises(dm.InputError, match="damaged"):
                dm.load(path)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model.json", '{"version": 99}')
        with pytest.raises(dm.InputError, match="newer dynamend"):
            dm.load(path)

    def test_it_says_what_differs(self, fitted):
        with pytest.raises(dm.InputError, match="lacks wind"):
            fitted.apply(self.TABLE.drop(columns="wind"))
        with pytest.raises(dm.InputError, match="'kg' and 'm' measure different things"):
            fitted.apply(self.TABLE, reading=dm.Reading(units={"h": "kg"}))
        with pytest.raises(dm.InputError, match=r"1 of its 12 sites.*elsewhere"):
            fitted.update(self.TABLE.replace({"station": {"s3": "elsewhere"}}), self.TABLE)

    def test_stations_may_come_in_another_order_or_be_absent(self, fitted):
        whole = fitted.apply(self.TABLE)
        assert rmse(fitted.apply(self.TABLE[::-1]).h.to_numpy()[::-1], whole.h) < 1e-9
        kept = self.TABLE.station != "s3"
        assert rmse(fitted.apply(self.TABLE[kept]).h.to_numpy(), whole.h[kept]) < 0.01


@pytest.mark.parametrize(
    ("observed", "cause"),
    [
        (OBSERVED.assign(time=OBSERVED.time + pd.Timedelta(days=900)), "overlap in time"),
        (OBSERVED.assign(lat=OBSERVED.lat - 40), "outside the simulated area"),
        (OBSERVED.assign(h=np.nan), "no values"),
        (OBSERVED.rename(columns={"h": "level"}), "level"),
        (OBSERVED[:1], "at least 10"),
        (None, "simulation.nc"),
    ],
    ids=["other times", "other places", "all NaN", "missing variable", "one observation", "truncated"],
)
def test_bad_input_gets_one_message_and_leaves_no_output(observed, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SIMULATION.to_netcdf("simulation.nc")
    (OBSERVED if observed is None else observed).to_csv("seen.csv", index=False)
    if observed is None:
        (tmp_path / "simulation.nc").write_bytes((tmp_path / "simulation.nc").read_bytes()[:50_000])
    words = "dynamend correct simulation.nc seen.csv -o out.nc --save model.dyn --report report.html"
    monkeypatch.setattr(sys, "argv", words.split())
    with pytest.raises(SystemExit, match="2"):
        main()
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert {path.name for path in tmp_path.iterdir()} == {"simulation.nc", "seen.csv"}


def test_stations_of_a_simulated_table_may_have_their_own_times():
    table = measured(SIMULATION.h)
    extra = table[table.station == "s0"].assign(time=lambda rows: rows.time + pd.Timedelta("1h"))
    observed = measured(TRUTH.interp(time=TRUTH.time[:-1] + np.timedelta64(3, "h")))
    assert dm.fit_corrector(pd.concat([table, extra]), observed, method="bias").evidence["h"].dropped == {}


def test_apply_keeps_the_units_of_the_fit_and_stops_at_others():
    simulation, feet = 285 + SIMULATION, measured((285 + TRUTH) / 0.3048)
    reading = dm.Reading(units={"sim:h": "m", "obs:h": "ft"})
    fitted = dm.fit_corrector(simulation, feet, method="regression", reading=reading)
    corrected = fitted.apply(simulation, observations=feet, reading=dm.Reading(units={"sim:h": "m"}))
    assert rmse(corrected.h, 285 + TRUTH) < 0.02
    with pytest.raises(dm.InputError, match="other units"):
        fitted.apply(simulation - 273.15)
