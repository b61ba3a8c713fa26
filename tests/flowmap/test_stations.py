import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dynamend as dm
from dynamend.flowmap.held_out import check_shown, split
from dynamend.io.read.gridded_runs import is_gridded, read_gridded
from dynamend.io.read.trajectories import Columns
from dynamend.io.reading import Reading

X, Y = np.arange(8.0), np.arange(6.0)
LAND = (X < 2) & (Y[:, None] < 2)
STATIONS = {"a": (3, 1), "b": (6, 4), "c": (0, 5)}
DATES = pd.date_range("2020", periods=120, freq="h")


def truth(hour, x, y):
    return 280 + np.sin(0.5 * x - 0.2 * hour) + 0.5 * np.cos(0.6 * y + 0.13 * hour)


def record(hours):
    values = np.where(LAND, np.nan, truth(np.array(hours)[:, None, None], X, Y[:, None]))
    return xr.Dataset(
        {"sst": (("time", "y", "x"), values, {"units": "K"})}, {"time": DATES[hours], "y": Y, "x": X}
    )


def table(hours, stations=STATIONS):
    rows = [
        (DATES[0] + pd.Timedelta(hours=hour), name, x, y, truth(hour, x, y) - 273.15)
        for hour in hours
        for name, (x, y) in stations.items()
    ]
    return pd.DataFrame(rows, columns=["time", "station", "x", "y", "sst [degC]"])


def read(sources, dt=None, inputs=(), solver=True, **options):
    given, reading = Columns((), inputs, None, dt, (), {}), Reading(**options)
    assert is_gridded(sources, given, reading)
    return read_gridded(sources, given, reading, solver)


def errors(data):
    """(frame, site), against the truth at the cells' centres."""
    layer, hours = data.layers[0], (data.times + data.schema.epoch - DATES[0].timestamp()) / 3600
    return layer.on_sites(data.states) - truth(hours[:, None], *layer.sites.positions.T)


def test_readings_land_in_their_cells_in_the_grids_units():
    data = read([table(range(1, 100)).sample(frac=1, random_state=0), record([0])])
    assert (len(data.layers[0].cells), data.schema.dt) == ((~LAND).sum(), 3600)
    assert np.isfinite(data.states).sum(axis=1).tolist() == [44, *[3] * 99]
    assert np.nanmax(np.abs(errors(data))) < 1e-9
    assert data.spread[0] == pytest.approx(np.sqrt(0.5 + 0.125), rel=0.1)
    check_shown(split(data, 0)[0])


@pytest.mark.parametrize("frames", ["empty", "none", "no time", "no field"])
def test_a_grid_without_values_gives_the_land_by_its_mask(frames):
    grid = (record([0]) * np.nan).assign(land=(("y", "x"), 1 * LAND))
    grid.sst.attrs["units"] = "K"
    grid = {
        "empty": grid.assign_coords(time=pd.to_datetime(["1970-01-01 00:17"])),
        "none": grid.isel(time=[]),
        "no time": grid.isel(time=0, drop=True),
        "no field": grid.drop_dims("time"),
    }[frames]
    data = read([grid, table(range(5, 40))])
    assert (len(data), len(data.layers[0].cells)) == (35, 44)
    np.testing.assert_allclose(errors(data)[:, 3 * 6 + 1], -273.15 * (frames == "no field"), atol=1e-9)


def test_frames_between_readings_are_kept_with_their_own_inputs():
    wind = np.random.default_rng(0).normal(size=120)
    grid = record([0]).reindex(time=DATES).assign(wind=("time", wind))
    data = read([grid, table([0, 13, 20, 44, 50, 80, 91])], dt=3600, inputs=["wind"]).evened()
    assert (len(data.runs), data.schema.dt, data.schema.regular, data.measured_rows) == (1, 3600, True, 7)
    np.testing.assert_array_equal(data.inputs[:, 0], wind[:92])


def test_a_solvers_step_may_be_shorter_than_a_grids():
    data = read(record(list(range(0, 120, 12))), dt=3600).evened()
    assert (len(data), data.measured_rows, data.schema.dt) == (109, 10, 3600)
    assert np.nanmax(np.abs(errors(data))) == 0
    assert read(record(list(range(0, 120, 12))).reindex(time=DATES)).schema.dt == 3600


def test_a_reading_between_steps_is_interpolated_and_an_outage_cuts_the_run():
    hours = [*np.arange(0.3, 30), 60.3, *np.arange(90.3, 110)]
    data = read([record([0]), table(hours)]).evened()
    assert [len(run) for run in data.runs] == [30, 20]
    assert np.nanmax(np.abs(np.delete(errors(data), 30, axis=0))) < 0.01  # the nearest reading errs by 0.07


def test_clocks_that_are_a_little_off_give_the_round_step():
    late = np.arange(1, 40) + np.random.default_rng(0).uniform(-0.03, 0.03, 39)
    assert read([record([0]), table(late)]).schema.dt == 3600


def test_stations_may_lie_beside_a_mesh():
    data = read([table(range(1, 30)), record([0]).stack(node=("y", "x")).reset_index("node")])
    assert np.isfinite(data.states).sum() == 44 + 3 * 29
    assert np.nanmax(np.abs(errors(data))) < 1e-9


def test_close_stations_between_cells_are_moved_along_their_slope():
    positions = np.random.default_rng(0).uniform([2, 0], [7, 5], (25, 2))
    data = read([record([0]), table(range(1, 30), dict(enumerate(positions)))])
    hours = np.arange(1, 30)[:, None]
    plain = truth(hours, *positions.T) - truth(hours, *positions.round().T)
    assert np.isfinite(data.states[1]).sum() == len(np.unique(positions.round(), axis=0)) < 25
    assert np.nanstd(errors(data)[1:]) < 0.1 * plain.std()


def test_stations_off_the_grid_or_on_land_are_named(caplog):
    strays = {"far": (30, 1), "dry": (0.5, 0.5)}
    data = read([record([0]), table(range(30), STATIONS | strays | {"shore": (1.4, 0)})])
    assert np.isfinite(data.states[1]).sum() == 4
    assert "off the grid: far." in caplog.text
    assert "on land: dry." in caplog.text
    with pytest.raises(dm.InputError, match="no station in the water"):
        read([record([0]), table(range(30), strays)])


def test_a_wide_table_takes_its_positions_from_a_list():
    long = table(range(1, 30))
    wide = long.pivot(index="time", columns="station", values="sst [degC]").reset_index()
    data = read([record([0]), wide], stations=long[["station", "x", "y"]][:3], units={"obs:sst": "degC"})
    np.testing.assert_array_equal(data.states, read([record([0]), long]).states)


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([record([0]), table(range(30))], {"solver": False}, "Pass --solver"),
        ([record([0]), record([1]), table(range(30))], {}, "one gridded file"),
        ([record([0]), table(range(30)).rename(columns={"sst [degC]": "t2"})], {}, "no readings of sst"),
        ([record([0]), table(np.sqrt(np.arange(40)))], {}, "not evenly spaced"),
        ([record([0]), table(range(30))], {"dt": 1}, "3,600 steps of 1 s"),
        ([record([0]), table(range(30))], {"dt": 600, "mean_over": "1h"}, "spans of several steps"),
        ([record([0]).isel(time=0, drop=True), table(range(30))], {}, "has values, but no time"),
        ([record([0]), table(range(30)).assign(run=np.arange(90) // 45)], {}, "several values of run"),
        (record([0, 3, 6]), {"dt": 7200}, "not whole steps"),
    ],
)
def test_what_does_not_fit_is_refused(sources, options, message):
    with pytest.raises(dm.InputError, match=message):
        read(sources, **options)


def test_empty_cells_are_land_unless_scattered_or_a_mask_says_otherwise(caplog):
    def cells(data, **options):
        return len(read(data, **options).layers[0].cells)

    full = record(list(range(30)))
    sparse = full.where(full.x % 2 == 0)
    assert (cells(full), cells(full, mask="none"), cells(sparse)) == (44, 48, 48)
    assert cells(sparse.assign(land=(("y", "x"), 1 * LAND))) == 44
    assert "cannot be learned" not in caplog.text
    assert cells(sparse, solver=False) == 22
    assert "cannot be learned without --solver" in caplog.text


def test_a_forecast_starts_from_a_grid_and_recent_readings():
    flow = dm.fit_flow_map(record(list(range(80))), method="pod", effort="quick")
    stations = {f"s{k}": (2 + k % 6, k % 5) for k in range(15)}
    result = flow.forecast([record([0]), table(range(100, 110), stations)], steps=10)
    assert result.indexes["time"].equals(DATES[[0, *range(100, 120)]])
    assert result.sst[1].count() == 15
    np.testing.assert_allclose(result.sst[-10:], record(list(range(110, 120))).sst, atol=0.05)
