"""Units in every verb, and values that are no readings."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import red_noise, rmse

import dynamend as dm
from dynamend.io.interpret.missing import refuse_codes
from dynamend.io.interpret.units import bracketed_units, scale_between
from dynamend.io.read.problem import gather, gather_fields
from dynamend.io.reading import DEFAULT

HOURS = pd.date_range("2021", periods=200, freq="h")
LEVEL = red_noise(200, 0.9, 0)


def table(**columns):
    return pd.DataFrame({"time": HOURS[: max(map(np.size, columns.values()))], **columns})


def read(source, name="h", **options):
    field = gather_fields(source, static=(), reading=dm.Reading(**options))[name]
    return field.read(0, len(field.times))[:, 0].tolist()


@pytest.mark.parametrize(
    ("units", "target", "description", "one"),
    [
        ("ft NAVD88", "m", "", 0.3048),
        ("FT, MLLW", "m a.s.l.", "", 0.3048),
        ("mph", "m s-1", "", 0.44704),
        ("mb", "Pascals", "", 100),
        ("deg/s", "rad/s", "", np.pi / 180),
        ("kWh", "J", "", 3.6e6),
        ("cfs", "m3 s-1", "", 0.3048**3),
        ("0.1 mm", "m", "", 1e-4),
        ("ppmv", "1e-9", "", 1000),
        ("psu", "1", "", 1),
        ("1", "1e-3", "sea_water_practical_salinity", 1),
        ("kg/kg", "psu", "", 1000),
        ("degF", "K", "temperature anomaly", 5 / 9),
        ("mg/L", "ppm", "nitrate", 1),
    ],
)
def test_spellings(units, target, description, one):
    assert scale_between(units, target, "", description)(1.0) == pytest.approx(one)


@pytest.mark.parametrize(
    ("units", "target", "description"),
    [
        ("ug m-3", "kg kg-1", "NO2"),
        ("kg kg-1", "ppb", "ozone"),
        ("kg m-2", "m", "snow depth"),
        ("s", "Hz", ""),
    ],
)
def test_no_density_or_molar_mass_is_made_up(units, target, description):
    with pytest.raises(dm.InputError, match="units"):
        scale_between(units, target, "", description)


@pytest.mark.parametrize(
    "heading", ["wind (10 m)", "T (2m)", "level (observed)", "flow (min)", "soil (0.1 m)"]
)
def test_a_remark_is_no_unit(heading):
    assert bracketed_units(heading) is None


@pytest.mark.parametrize(
    ("own", "other", "values"),
    [("K", "degC", LEVEL), ("km", "km", 1000 * (5 + LEVEL))],
    ids=["anomalies", "metres"],
)
def test_stated_units_that_the_values_belie_are_refused(own, other, values):
    run, seen = table(**{f"h [{own}]": LEVEL + 5 * (own == "km")}), table(**{f"h [{other}]": values})
    with pytest.raises(dm.InputError, match=r"different units, even after.*--units"):
        dm.fit_corrector(run, seen)


def test_showers_in_other_units_are_refused():
    run, seen = ((red_noise(200, 0.3, seed) - 0.3).clip(0) for seed in (0, 1))
    with pytest.raises(dm.InputError, match="different units"):
        dm.fit_corrector(table(**{"rain [mm/h]": run}), table(rain=seen / 24))


def test_a_model_serves_a_run_in_other_units():
    corrector = dm.fit_corrector(
        table(**{"t [K]": 280 + LEVEL}), table(**{"t [K]": 281 + 1.2 * LEVEL + 0.05 * LEVEL[::-1]})
    )
    kelvin = corrector.apply(table(**{"t [K]": 280 + LEVEL}))
    fahrenheit = corrector.apply(table(**{"t [°F]": 1.8 * (280 + LEVEL) - 459.67}))
    assert rmse(fahrenheit["t [°F]"], 1.8 * kelvin["t [K]"] - 459.67) < 1e-4
    assert rmse(fahrenheit.t_std, 1.8 * kelvin.t_std) < 1e-4


def test_an_update_keeps_the_units_of_the_first_observations():
    run, seen = table(h=LEVEL), table(**{"h [m]": LEVEL + 0.5})
    corrector = dm.fit_corrector(run[:150], seen[:150], effort="quick")
    updated = corrector.update(run, table(**{"h [cm]": 100 * LEVEL + 50})).corrector
    assert rmse(updated.apply(run).h, LEVEL + 0.5) < 0.01


def test_learning_and_forecasts_convert_states_and_times():
    t = np.arange(80) / 10
    metres = pd.DataFrame({"t [s]": t, "a [m]": np.cos(t), "b [m]": np.sin(t)})
    others = pd.DataFrame({"t [ms]": 1000 * t, "a [cm]": 200 * np.cos(t), "b [m]": 2 * np.sin(t)})
    flow = dm.fit_flow_map([metres, others], effort="quick")
    last = flow.forecast(others[:20], steps=10).iloc[-1]
    assert last[["t [ms]", "a [cm]", "b [m]"]].tolist() == pytest.approx(others.iloc[29].tolist(), rel=1e-3)


def test_a_gridded_forecast_comes_in_the_units_of_its_start():
    x, t = np.arange(16) * np.pi / 8, np.arange(60) / 10
    waves = xr.Dataset(
        {"u": (("time", "x"), 280 + np.sin(x - t[:, None]), {"units": "K"})}, {"time": t, "x": x}
    )
    start = (waves.isel(time=slice(10)) - 273.15).assign(u=lambda data: data.u.assign_attrs(units="degC"))
    found = dm.fit_flow_map(waves, effort="quick").forecast(start, steps=5, members=0)
    assert rmse(found.u.values, waves.u.values[:15] - 273.15) < 0.01


@pytest.mark.parametrize(
    ("flags", "attrs"),
    [
        ([1, 4, 2], {"flag_values": [1, 2, 4], "flag_meanings": "good_data probably_good_data bad_data"}),
        ([0, 6, 4], {"flag_masks": [1, 2, 4], "flag_meanings": "no_data sensor_failure day_time"}),
    ],
)
@pytest.mark.parametrize("track", [False, True])
def test_cf_flags_reject_readings(flags, attrs, track):
    data = xr.Dataset(
        {"h": ("time", [1.0, 2, 3], {"ancillary_variables": "status"}), "status": ("time", flags, attrs)},
        {"time": HOURS[:3]},
    )
    data = data.assign_coords(station=("time", ["a"] * 3)) if track else data
    assert read(data) == pytest.approx([1, np.nan, 3], nan_ok=True)


@pytest.mark.parametrize(
    ("column", "flags", "keep"),
    [
        ("h_qc", ["Good", "Suspect", ""], {}),
        ("quality", ["ok", "bad", "ok"], {}),
        ("h flag", [1, 4, 2], {}),
        ("Q_h", [0, 1, 0], {"Q_h": [0]}),
        ("grade", ["A", "C", "B"], {"grade": ["a", "b"]}),
    ],
)
def test_a_column_of_flags_rejects_readings(column, flags, keep):
    assert read(table(h=[1.0, 2, 3], **{column: flags}), keep=keep) == pytest.approx(
        [1, np.nan, 3], nan_ok=True
    )


def test_flags_that_could_count_either_way_are_refused():
    with pytest.raises(dm.InputError, match="--keep h_qc=0"):
        read(table(h=[1.0, 2, 3], h_qc=[0, 1, 0]))


def test_packed_values_outside_their_range_or_unwritten_are_missing(tmp_path):
    xr.Dataset(coords={"time": HOURS[:4]}).to_netcdf(tmp_path / "packed.nc")
    with netCDF4.Dataset(tmp_path / "packed.nc", "a") as file:
        packed = file.createVariable("h", "i2", ("time",))
        packed[:3] = [100, 501, 500]
        packed.setncatts({"scale_factor": 0.01, "add_offset": 10.0, "valid_max": np.int16(500)})
    assert read(tmp_path / "packed.nc") == pytest.approx([11, np.nan, 15, np.nan], nan_ok=True)


def test_a_code_in_a_late_frame_is_refused(grid):
    grid.level[3] = -99999.0
    with pytest.raises(dm.InputError, match="--missing=-99999"):
        dm.score(grid, grid.isel(lon=[1], lat=[1]).fillna(0).clip(0))


def test_traces_and_limits_are_small_values(written):
    text = "time;h\n1;0\n2;T\n3;<0,2\n4;0,4\n5;>50\n6;3,5\n"
    assert read(written(text)) == [0, 0.1, 0.1, 0.4, 50, 3.5]


def test_a_parameter_column_gives_a_variable_for_each_word():
    rows = pd.concat(
        [
            table(parameter="h", value=[100.0, 200], unit="cm"),
            table(parameter="temp", value=[7.0, 8], unit="degC"),
            table(parameter="h", value=[0.0, 0, 3], unit="m")[2:],
        ]
    )
    run = table(**{"h [m]": [0.0, 1, 0]})
    assert gather(run, rows).observations["h"].values.tolist() == [1, 2, 3]
    with pytest.raises(dm.InputError, match=r"several quantities.*h, temp"):
        gather(run, rows, variables="h=value")


@pytest.mark.parametrize(("own", "other"), [("007", "7"), ("Oslo Fjord", " OSLO  FJORD "), ("#12", "#12")])
def test_ids_meet_whatever_their_case_padding_or_zeros(own, other, written):
    run = pd.concat([table(station=own, h=[1.0, 1]), table(station="x", h=[5.0, 6])])
    seen = written(
        f"station,time,h\n# a note, in passing\n{other},2021-01-01 00:00,1\n{other},2021-01-01 01:00,1\n"
    )
    assert dm.score(run, seen).summary()["estimate"]["h"]["rmse"] == 0


def test_ids_that_differ_only_in_case_stay_apart():
    run = pd.concat([table(station="a", h=[1.0, 2]), table(station="A", h=[5.0, 6])])
    assert dm.score(run, run[1:]).summary()["estimate"]["h"]["rmse"] == 0


@pytest.mark.parametrize(
    ("separator", "group", "decimal"), [("\t", ",", "."), (";", ".", ","), (";", ",", ".")]
)
def test_thousands_marks_are_refused_until_the_decimal_mark_is_given(separator, group, decimal, written):
    path = written(f"time{separator}h\n1{separator}987\n2{separator}1{group}234\n3{separator}1{group}200\n")
    with pytest.raises(dm.InputError, match="--decimal"):
        read(path)
    assert read(path, decimal=decimal) == [987, 1234, 1200]


def test_options_give_the_separator_and_the_header(written):
    path = written("time:h\nsecond:cm\n1:2.5\n2:3.5\n")
    assert read(path, "cm", separator=":", header_row=2, time="second") == [2.5, 3.5]


@pytest.mark.parametrize("heading", ["h (ft-NAVD88)", "h (US survey ft)", "h (ft) NAVD88", "h_ft"])
def test_feet_anywhere_in_a_heading(heading):
    case = gather(table(**{"h [m]": [0.0, 1]}), table(**{heading: [10.0, 20]}), variables=f"h={heading}")
    assert case.observations["h"].values == pytest.approx([3.048, 6.096])


@pytest.mark.parametrize(
    "others",
    [{"quarter": [1, 3, 4]}, {"Q2": [0.1, 0.2, 0.3]}, {"qc": [0, 0.5, 0]}, {"t": 0, "t_qc": [1, 4, 4]}],
)
def test_what_is_no_flag_of_a_variable_rejects_none_of_it(others):
    run = table(h=[1.0, 2, 3])
    assert gather(run, run.assign(**others)).observations["h"].values.tolist() == [1, 2, 3]


def test_a_constant_million_is_no_code():
    refuse_codes(np.full(5, 1e6), DEFAULT, "N")
    with pytest.raises(dm.InputError, match="missing"):
        refuse_codes(np.full(5, 999999.0), DEFAULT, "N")
