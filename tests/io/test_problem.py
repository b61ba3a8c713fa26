import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dynamend import InputError, Reading
from dynamend.io.interpret.units import relation
from dynamend.io.read.problem import gather, gather_fields, to_observations, to_points


def rows_of(observations):
    points = observations.points
    table = np.column_stack([points.times, points.places.positions[points.place], observations.values])
    return sorted(table[np.isfinite(observations.values)].tolist())


def station_array(table):
    places = table.groupby("station")[["lon", "lat"]].first().to_xarray()
    dated = table.assign(time=pd.to_datetime(table.time))
    return dated.set_index(["station", "time"])[["level"]].to_xarray().merge(places)


def ragged(table, indexed):
    table = table.sort_values("station")
    codes = pd.factorize(table.station)[0]
    link = ("obs", codes, {"instance_dimension": "station"})
    count = ("station", np.bincount(codes), {"sample_dimension": "obs"})
    samples = {"time": ("obs", pd.to_datetime(table.time)), "level": ("obs", table.level)}
    return station_array(table).drop_dims("time").assign(samples | {"link": link if indexed else count})


OBSERVED_AS = {
    "station array": station_array,
    "contiguous ragged": lambda table: ragged(table, False),
    "indexed ragged": lambda table: ragged(table, True),
    "points": lambda table: table.assign(time=pd.to_datetime(table.time)).to_xarray(),
    "x and y": lambda table: table.rename(columns={"lon": "x", "lat": "y"}),
    "no names": lambda table: table.drop(columns="station"),
    "position given once": lambda table: table.assign(lon=[10.5, 12, None]),
    "zoned": lambda table: table.assign(
        time=pd.to_datetime(table.time, utc=True).dt.tz_convert("Asia/Seoul")
    ),
}


@pytest.mark.parametrize("form", OBSERVED_AS)
def test_every_form_of_observations_gives_the_same_rows(form, grid, gauges):
    expected = [[1577858400, 10.5, 50.5, 1], [1577858400, 12, 51, 2], [1577880000, 10.5, 50.5, 3]]
    assert rows_of(gather(grid, OBSERVED_AS[form](gauges)).observations["level"]) == expected


def test_wide_tables_and_station_files_are_placed_by_a_list_of_stations(grid, gauges, written, tmp_path):
    reading = Reading(stations=written("id,longitude,latitude\n007,10.5,50.5\nB,12,51\n", "stations.txt"))
    wide = written("time,007,B\n2020-01-01 06:00,1,2\n2020-01-01 12:00,3,\n")
    for name, part in gauges.groupby("station"):
        part[["time", "level"]].to_csv(tmp_path / f"gauge_{name}_2020.csv", index=False)
    expected = rows_of(gather(grid, gauges).observations["level"])
    for source in (wide, tmp_path / "gauge_*.csv", gauges.drop(columns=["lon", "lat"])):
        assert rows_of(gather(grid, source, reading=reading).observations["level"]) == expected


def test_a_grid_of_observations_gives_only_the_cells_seen(grid):
    found = gather(grid, grid.where(grid.level == 2011)).observations["level"]
    assert (rows_of(found), len(found.points.places)) == ([[1577880000, 11, 51, 2011]], 1)


def test_names_alone_place_observations_at_the_simulations_stations(gauges):
    places = (
        gather(gauges, gauges[["time", "station", "level"]].replace("B", "C"))
        .observations["level"]
        .points.places
    )
    assert places.names == ("007", "C")
    np.testing.assert_equal(places.positions, [[10.5, 50.5], [np.nan, np.nan]])


def test_other_variables_and_forcing_are_predictors_unless_some_are_named(grid, gauges):
    simulation = grid.assign(wind=grid.level, bed=grid.level[0].drop_vars("time"))
    river = pd.Series(np.arange(5.0), grid.time.to_index(), name="river")
    fields = gather(simulation, gauges.assign(bed=1), forcing=river).fields
    assert list(fields) == ["level", "wind", "bed", "river"]
    assert fields["wind"].sites is fields["level"].sites
    assert (fields["bed"].times, fields["river"].sites.axes) == (None, ())
    assert list(gather(simulation, gauges, forcing=river, predictors=["river"]).fields) == ["level", "river"]


def test_one_file_uses_only_named_predictors_and_never_the_observations(gauges):
    table = gauges.assign(seen=[4.0, 5, 6], tomorrow=[7.0, 8, 9])
    problem = gather(table, variables=["level=seen"])
    assert (list(problem.fields), problem.observations["level"].values.tolist()) == (["level"], [4, 5, 6])
    with pytest.raises(InputError, match="holds the observations"):
        gather(table, variables=["level=seen"], predictors=["seen"])
    with pytest.raises(InputError, match="--var SIM=OBS"):
        gather(table, variables=["level"])


def test_a_missing_forcing_variable_is_not_replaced_by_its_namesake_in_another_case(grid):
    assert list(gather_fields(grid, names=["level", "LEVEL"])) == ["level"]


@pytest.mark.parametrize(
    ("units", "target", "value"),
    [
        ("°C", "K", 275.15),
        ("deg F", "Celsius", -50 / 3),
        ("cm", "meter", 0.02),
        ("kg m-2 s-1", "mm/day", 172800),
        ("mm d-1", "kg m**-2 s**-1", 2 / 86400),
        ("knots", "m s-1", 2 * 1852 / 3600),
        ("meter_per_sec", "km/h", 7.2),
        ("mb", "Pa", 200),
        ("m3/s", "l s-1", 2000),
        ("%", "1", 0.02),
        ("mm", "kg m-2 s-1", 2 / 86400),  # an amount in a day
        ("mm/day", "m", 0.002 / 24),  # the simulation's amount in an hour
    ],
)
def test_units_convert(units, target, value):
    scale, power = relation(units, target, "", "", timed=True)
    assert scale(2.0) * {-1: 1 / 86400, 0: 1, 1: 3600}[power] == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("own", "units", "first", "unconfirmed"),
    [
        ({"units": "m"}, {}, 1, {"level"}),
        ({"units": "m"}, {"seen": "cm"}, 0.01, set()),
        ({"units": "m"}, {"level": "cm"}, 0.01, set()),
        ({}, {"level": "m"}, 1, {"level"}),
        ({}, {"sim:level": "K", "obs:level": "degC"}, 274.15, set()),
    ],
)
def test_an_option_declares_units_where_a_side_has_none(own, units, first, unconfirmed, grid, gauges):
    grid.level.attrs = own
    seen = gauges.rename(columns={"level": "seen"})
    problem = gather(grid, seen, variables={"level": "seen"}, reading=Reading(units=units))
    assert problem.observations["level"].values[0] == pytest.approx(first)
    assert problem.units_unconfirmed == unconfirmed


def test_plain_times_in_other_units_are_converted():
    simulation = pd.DataFrame({"time [s]": [0, 60, 120], "u": [1.0, 2, 3]})
    assert gather(simulation, simulation.rename(columns={"time [s]": "t (seconds)"})).pairs == {"u": "u"}
    seen = pd.DataFrame({"t (min)": [0.5, 2], "u": [1.0, 2]})
    assert gather(simulation, seen).observations["u"].points.times.tolist() == [30, 120]


def test_directions_are_circular(grid):
    degrees = grid.level.assign_attrs(units="degree")
    simulation = grid.assign(
        wind_direction=degrees, directional_spread=degrees, slope=degrees, course=degrees
    )
    fields = gather_fields(simulation, reading=Reading(directions=["course"]))
    assert [name for name, field in fields.items() if field.circular] == ["wind_direction", "course"]


def test_points_keep_their_rows_and_later_observations_their_pairs(grid, gauges):
    fields = gather_fields(grid)
    points = to_points(gauges[::-1].assign(time=[None, *gauges.time[:2]]), fields["level"])
    np.testing.assert_equal(points.times, [np.nan, 1577858400, 1577858400])
    assert points.places.positions[points.place, 0].tolist() == [10.5, 12, 10.5]
    later = to_observations(gauges.rename(columns={"level": "Seen [cm]"}), {"level": "seen"}, fields)
    assert later["level"].values == pytest.approx([0.01, 0.02, 0.03])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g, t: {"variables": ["levl"]}, "no variable 'levl'.*one of: level"),
        (lambda g, t: {"variables": ["level=h"]}, "no variable 'h'.*one of: level"),
        (lambda g, t: {"predictors": ["wind"]}, "no variable 'wind'"),
        (lambda g, t: {"observations": t.rename(columns={"level": "h"})}, "no variable in common"),
        (lambda g, t: {"simulation": g * np.nan}, "simulation: level has no values"),
        (lambda g, t: {"observations": t.assign(level=np.nan)}, "observations: level has no values"),
        (lambda g, t: {"observations": t.assign(time=[0, 1, 2])}, "plain numbers.*dates"),
        (lambda g, t: {"observations": t.drop(columns="time")}, "no times"),
        (lambda g, t: {"observations": t.drop(columns=["lon", "lat"])}, "no lon or lat.*--stations"),
        (lambda g, t: {"observations": t.assign(lat=6e6)}, "not degrees"),
        (lambda g, t: {"observations": "absent.csv"}, "no such file"),
        (lambda g, t: {"reading": Reading(units={"level": "kg"})}, "measure different things"),
        (lambda g, t: {"reading": Reading(units={"level": "cubits?"})}, "not a unit"),
        (lambda g, t: {"reading": Reading(units={"levl": "m"})}, "no file has that variable"),
        (lambda g, t: {"reading": Reading(station="nmae")}, "--station nmae: no file has that"),
    ],
)
def test_bad_input_is_explained(change, message, grid, gauges):
    with pytest.raises(InputError, match=message):
        gather(**{"simulation": grid, "observations": gauges} | change(grid, gauges))


@pytest.mark.parametrize(("zone", "shift"), [("+01:00", 0), ("obs:+01:00", -3600)])
def test_a_time_zone_may_hold_for_the_observations_alone(zone, shift, gauges):
    problem = gather(gauges, gauges, reading=Reading(time_zone=zone))
    assert problem.observations["level"].points.times[0] - problem.fields["level"].times[0] == shift


def test_spans_are_known_from_an_option_an_attribute_or_bounds(grid, gauges):
    def window(seen, **options):
        found = gather(grid, seen, reading=Reading(**options)).observations["level"]
        stamp = pd.Timestamp(seen["time"].values[0]).timestamp()
        return found.spans and (found.opening[0] - stamp, found.closing[0] - stamp)

    days = grid.isel(time=[0, 4])
    means = days.assign(level=days.level.assign_attrs(cell_methods="time: mean"))
    bounded = means.assign(ends=means.time + xr.DataArray(pd.to_timedelta([-1, 0], "D").values, dims="two"))
    bounded.time.attrs["bounds"] = "ends"
    instants = days.assign(level=days.level.assign_attrs(cell_methods="time: point"))
    assert (window(instants), window(means), window(bounded)) == (None, (0, 86400), (-86400, 0))
    assert window(days) == (0, 86400)  # a bare date means its day
    assert (window(gauges, mean_over="1D"), window(gauges, mean_over="1h")) == ((0, 86400), None)
