"""What stretch of time a value stands for."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import red_noise, rmse

import dynamend as dm
from dynamend.io.read.problem import gather, gather_fields

HOURS = pd.date_range("2021-01-01", periods=24 * 20, freq="h")
DAYS = HOURS[::24]
RAIN = (red_noise(len(HOURS), 0.7, 0) - 0.6).clip(0)  # mm in the hour that begins at each time
DAILY = RAIN.reshape(-1, 24).sum(axis=1)
HOUR = pd.Timedelta("1h")


def series(times, values, name="rain", starts=None, ends=None, **attrs):
    data = xr.Dataset({name: ("time", np.array(values, float), attrs)}, {"time": times})
    if starts is not None:
        data["edges"] = ("time", "two"), np.c_[starts, ends]
        data.time.attrs["bounds"] = "edges"
    return data


def table(times, **columns):
    return pd.DataFrame({"time": times, **columns})


def agreement(simulation, observations, **options):
    """The RMSE, and how many values it is of."""
    found = dm.score(simulation, observations, reading=dm.Reading(**options)).summary()["estimate"]
    (scores,) = found.values()
    return pytest.approx(scores["rmse"], abs=1e-9), scores["count"]


HOURLY = {
    "amounts by their units": series(HOURS + HOUR, RAIN, units="mm"),
    "amounts as ERA5 has them": series(HOURS + HOUR, RAIN / 1000, units="m", GRIB_stepType="accum"),
    "sums with bounds": series(
        HOURS, RAIN, starts=HOURS, ends=HOURS + HOUR, units="mm", cell_methods="time: sum"
    ),
    "centred mean fluxes": series(
        HOURS + HOUR / 2, RAIN / 3600, units="kg m-2 s-1", cell_methods="time: mean"
    ),
    "a running total": series(HOURS.append(HOURS[-1:] + HOUR), np.r_[0, RAIN.cumsum()], units="mm"),
    "totals since each midnight": series(
        HOURS.append(HOURS[-1:] + HOUR), np.r_[0, RAIN.reshape(-1, 24).cumsum(axis=1).ravel()], units="mm"
    ),
}


@pytest.mark.parametrize("form", HOURLY)
@pytest.mark.parametrize("heading", ["rain [mm]", "rain (mm/day)"])
def test_hourly_rain_meets_daily_gauges(form, heading):
    assert agreement(HOURLY[form], table(DAYS.strftime("%Y-%m-%d"), **{heading: DAILY})) == (0, 20)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 24), st.integers(0, 24))
def test_a_mean_belongs_to_its_bounds_wherever_it_is_stamped(own, other):
    sides = (
        series(DAYS + hours * HOUR, DAILY, "t", DAYS, DAYS + 24 * HOUR, cell_methods="time: mean")
        for hours in (own, other)
    )
    assert agreement(*sides) == (0, 20)


def test_finer_readings_are_gathered_into_the_simulations_days():
    gauge = table(HOURS + HOUR, **{"rain [mm]": RAIN}).drop(range(30, 45))
    assert agreement(table(DAYS, **{"rain [mm]": DAILY}), gauge) == (0, 19)
    highest = series(DAYS + 12 * HOUR, RAIN.reshape(-1, 24).max(axis=1), "t", cell_methods="time: maximum")
    assert agreement(highest, table(HOURS, t=RAIN)) == (0, 20)


def test_a_daily_maximum_meets_the_highest_hour():
    scores = dm.score(
        table(HOURS, t=RAIN), table(DAYS, tmax=RAIN.reshape(-1, 24).max(axis=1)), variables="t=tmax"
    )
    assert scores.summary()["estimate"]["t"]["rmse"] == 0


def test_missing_rows_do_not_lengthen_an_hours_total():
    gauge = table(HOURS + HOUR, **{"rain [mm]": RAIN}).sample(frac=0.6, random_state=0)
    assert agreement(HOURLY["centred mean fluxes"], gauge) == (0, 288)


@pytest.mark.parametrize("stamp", ["MS", "ME"])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_month_has_its_own_length(stamp, calendar):
    days = xr.date_range("2021", "2022-12-30", calendar=calendar, use_cftime=calendar != "standard")
    run = series(days, np.array(days.month), units="mm/day")
    months = pd.date_range("2021", periods=23, freq=stamp)
    assert agreement(run, table(months, **{"rain [mm]": months.month * months.days_in_month})) == (0, 23)


def test_dates_are_days_unless_the_readings_follow_midnight():
    level = red_noise(len(HOURS), 0.8, 1)
    assert agreement(table(HOURS, h=level), table(DAYS, h=level.reshape(-1, 24).mean(axis=1))) == (0, 20)
    assert agreement(table(HOURS, h=level), table(DAYS, h=level[::24])) == (0, 20)


def test_a_date_is_the_day_of_its_zone():
    level = red_noise(len(HOURS), 0.8, 1)
    means = table(DAYS[:-1].strftime("%Y-%m-%d"), h=level[5:-19].reshape(-1, 24).mean(axis=1))
    assert agreement(table(HOURS, h=level), means, time_zone="obs:America/New_York") == (0, 19)


def test_an_option_gives_the_statistic_and_the_span():
    mornings = table(DAYS[1:] + 9 * HOUR, q=RAIN[9:-15].reshape(-1, 24).sum(axis=1))
    statistics = {"sim:q": "sum,1h", "obs:q": "sum,-1D"}
    assert agreement(table(HOURS, q=RAIN), mornings, statistics=statistics) == (0, 19)


def test_unlabelled_rain_at_two_steps_is_refused():
    with pytest.raises(dm.InputError, match=r"totals or rates.*--units"):
        gather(table(HOURS, rain=RAIN), table(DAYS, rain=DAILY))


@pytest.mark.parametrize("form", ["amounts as ERA5 has them", "a running total"])
def test_daily_gauges_scale_hourly_rain_and_keep_its_dry_hours(form):
    run, gauge = HOURLY[form], table(DAYS, **{"rain [mm]": 1.5 * DAILY})
    out = dm.fit_corrector(run, gauge, effort="quick").apply(run).rain.to_numpy()
    hourly = np.diff(out) if form == "a running total" else 1000 * out
    assert hourly.sum() == pytest.approx(1.5 * RAIN.sum(), rel=0.03)
    assert rmse(hourly, 1.5 * RAIN) < 0.1 * RAIN.std()


def test_a_running_total_adds_up_alike_in_files_and_on_dask(tmp_path):
    run = HOURLY["a running total"].isel(time=slice(100, None)).expand_dims(x=[0.0, 1, 2], axis=1)
    gauge = table(HOURS + HOUR, x=1.0, **{"rain [mm]": 2 * RAIN})
    corrector = dm.fit_corrector(run, gauge, effort="quick")
    corrector.write(tmp_path / "out.nc", run)
    eager = corrector.apply(run)
    assert eager.rain[0, 1] == run.rain[0, 1]
    for other in (xr.load_dataset(tmp_path / "out.nc"), corrector.apply(run.chunk(time=50))):
        xr.testing.assert_allclose(other.rain_upper, eager.rain_upper)


@pytest.mark.parametrize("as_table", [False, True])
def test_an_archive_of_totals_since_each_issue_is_corrected_step_by_step(as_table):
    amounts = (red_noise(4 * 130, 0.5, 2) - 0.2).clip(0)
    totals = np.array([np.r_[0, amounts[4 * day : 4 * day + 8].cumsum()] for day in range(120)])
    axes = {"issue_time": pd.date_range("2021", periods=120), "lead": pd.to_timedelta(6 * np.arange(9), "h")}
    run = xr.Dataset({"rain": (tuple(axes), totals, {"units": "mm"})}, axes)
    run = run.to_dataframe().reset_index().rename(columns={"rain": "rain [mm]"}) if as_table else run
    gauge = table(
        pd.date_range("2021-01-01 06:00", periods=len(amounts), freq="6h"), **{"rain [mm]": 2 * amounts}
    )
    out = dm.fit_corrector(run, gauge, effort="quick").apply(run)["rain [mm]" if as_table else "rain"]
    assert rmse(np.ravel(out), 2 * totals.ravel()) < 0.05 * totals.std()


def test_a_free_run_of_hours_gets_the_distribution_of_the_observed_days():
    times = pd.date_range("2000", "2011-12-31 18:00", freq="6h")
    run = table(times, t=10 + red_noise(len(times), 0.9, 0))
    days = table(times[::4], t=12 + 2 * red_noise(len(times) // 4, 0.6, 1))
    corrector = dm.fit_corrector(run, days, effort="quick")
    means = corrector.apply(run).t.to_numpy().reshape(-1, 4).mean(axis=1)
    assert corrector.evidence["t"].free_running
    assert means.mean() == pytest.approx(days.t.mean(), abs=0.05)
    # The course within a day is stretched too, and takes an eighth of the variance.
    assert means.std() == pytest.approx(days.t.std() * np.sqrt(7 / 8 * 1.03), rel=0.02)


def test_a_daily_mean_counts_only_once_its_day_is_over():
    level, offset = red_noise(len(HOURS), 0.9, 1), red_noise(20, 0.8, 2)
    run, days = table(HOURS, h=level), table(DAYS, h=level.reshape(-1, 24).mean(axis=1) + offset)
    corrector = dm.fit_corrector(run, days, effort="quick")
    with_it, without = (corrector.apply(run, observations=days[:count]).h for count in (11, 10))
    assert rmse(with_it[: 11 * 24], without[: 11 * 24]) == 0
    assert rmse(with_it, without) > 0


AUTUMN = pd.date_range("2021-10-30 22:00", periods=16, freq="30min", tz="UTC")
OSLO = AUTUMN.tz_convert("Europe/Oslo")
CLOCK = OSLO.tz_localize(None)


@pytest.mark.parametrize(
    "columns",
    [
        {"time (Europe/Oslo)": CLOCK},
        {"Zeit [MEZ/MESZ]": CLOCK.strftime("%d.%m.%Y %H:%M")},
        {"datetime": CLOCK, "timezone": OSLO.strftime("%Z")},
        {"time": OSLO.strftime("%Y-%m-%d %H:%M %Z")},
        {"fecha": AUTUMN.strftime("%Y/%m/%d"), "hora": AUTUMN.strftime("%H:%M")},
        {"YYYYMMDD": AUTUMN.strftime("%Y%m%d").astype(int), "HHMM": AUTUMN.strftime("%H%M").astype(int)},
    ],
    ids=str,
)
@pytest.mark.parametrize("order", [1, -1])
def test_zones_and_hours_give_the_same_times(columns, order):
    one = pd.DataFrame({**columns, "h": np.arange(16.0)})
    field = gather_fields(pd.concat([one.assign(station=name)[::order] for name in "ab"]))["h"]
    assert field.times.tolist() == [time.timestamp() for time in AUTUMN]
    assert field.read(0, 16)[:, 1].tolist() == list(range(16))


def test_an_abbreviation_of_several_zones_is_refused():
    with pytest.raises(dm.InputError, match=r"IST names no one.*--time-zone"):
        gather_fields(pd.DataFrame({"time (IST)": HOURS, "h": RAIN}))


def test_stations_with_their_own_clocks_share_frames_and_still_pair_exactly():
    rows = pd.concat(
        table(HOURS[:50] + pd.Timedelta(minutes=3 * k), station=f"s{k}", h=red_noise(50, 0, k))
        for k in range(15)
    )
    assert len(gather_fields(rows)["h"].times) <= 51
    assert agreement(rows, rows[1:]) == (0, 749)


TENS = pd.date_range("2021-03-01", periods=200, freq="10min")
YMD = {"Year": TENS.year, "Month": TENS.month, "Day": TENS.day}


@pytest.mark.parametrize(
    "columns",
    [
        {"date": TENS.strftime("%Y-%m-%d"), "hour": TENS.hour, "minute": TENS.minute},
        {"date": TENS.strftime("%Y%m%d"), "time": TENS.strftime("%H%M%S")},
        {"date": TENS.strftime("%Y-%m-%d"), "time": TENS.strftime("%H.%M")},
        {**YMD, "Hour": TENS.hour, "Min": TENS.minute},
        {**YMD, "Time": TENS.strftime("%H:%M")},
        {"time (utc − 5)": TENS - 5 * HOUR},
        {"time": TENS + HOUR, "zone": "CET"},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_a_time_of_day_in_parts(columns):
    times = gather_fields(pd.DataFrame({**columns, "h": np.arange(200.0)}))["h"].times
    assert times.tolist() == [time.timestamp() for time in TENS]


def test_a_column_that_tells_the_rows_of_a_day_apart_is_not_passed_over():
    seen = pd.DataFrame({"date": HOURS.strftime("%Y-%m-%d"), "slot": HOURS.hour, "h": RAIN})
    with pytest.raises(dm.InputError, match="slot tells apart"):
        gather(table(HOURS, h=RAIN), seen)


def test_only_dates_mean_months():
    days = pd.date_range("2021-01-01 10:00", periods=365)
    run = table(days, h=red_noise(365, 0.5, 0))
    assert agreement(run, run[days.day == 1]) == (0, 12)
    assert agreement(run, table(["2021-02"], h=run.h[days.month == 2].mean())) == (0, 1)


def test_a_total_of_either_sign_that_starts_afresh_each_day():
    steps = -(0.8 + np.sin(np.arange(480.0)))
    totals = np.r_[0, steps.reshape(-1, 24).cumsum(axis=1).ravel()]
    run = series(HOURS.append(HOURS[-1:] + HOUR), totals, "evaporation", units="mm", GRIB_stepType="accum")
    assert agreement(run, table(HOURS + HOUR, **{"evaporation [mm]": steps})) == (0, 480)


def test_a_maximum_is_not_paired_with_a_mean_of_the_same_day():
    mean, highest = (series(DAYS, DAILY, "t", cell_methods=f"time: {kind}") for kind in ("mean", "maximum"))
    with pytest.raises(dm.InputError, match="another statistic"):
        gather(mean, highest)
