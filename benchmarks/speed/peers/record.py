"""A correction task's files as arrays on (frame, site), and the features that peers draw from them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd


@dataclass
class Record:
    """`values` is the simulation and its predictors, standardised, as (frame, node, channel).

    Nodes are a grid's cells or a table's stations. Sites are where estimates may be asked for: the nodes, unless
    stations lie between them and `interpolation` is given. `simulated` and `errors` are (frame, site, variable).
    """

    times: pd.Index
    values: np.ndarray
    grid: tuple[int, ...]
    places: np.ndarray
    simulated: np.ndarray
    errors: np.ndarray
    wanted: list[tuple[np.ndarray, np.ndarray]]
    interpolation: np.ndarray | None = None
    periodic: bool = False

    def __post_init__(self):
        sample = self.values[:: 1 + len(self.values) // 300]
        self.values = ((self.values - sample.mean((0, 1))) / (sample.std((0, 1)) + 1e-12)).astype("f4")
        self.places = (self.places - self.places.mean(axis=0)) / np.ptp(self.places, axis=0).max()

    @cached_property
    def observed(self):
        return np.nonzero(np.isfinite(self.errors[..., 0]))

    @cached_property
    def stations(self):
        return np.unique(self.observed[1])

    def calendar(self, periods):
        """(frame, phase): a sine and a cosine for each period, in days."""
        if not periods:
            return np.zeros((len(self.times), 0), "f4")
        days = ((self.times - self.times[0]) / pd.Timedelta(days=1)).to_numpy()
        angles = 2 * np.pi * days[:, None] / np.array(periods)
        return np.hstack([np.sin(angles), np.cos(angles)]).astype("f4")

    def neighbours(self, offsets):
        """(site, neighbour). On a grid, `offsets` count cells along every axis; in a table, "all" is all stations."""
        own = np.arange(len(self.places))
        if not self.grid:
            return np.column_stack([own, np.tile(own, (len(own), 1))]) if offsets == "all" else own[:, None]
        nearest = own if self.interpolation is None else self.interpolation.argmax(axis=1)
        shifts = np.array(list(product(offsets, repeat=len(self.grid))))
        cells = np.array(np.unravel_index(nearest, self.grid))[:, :, None] + shifts.T[:, None]
        return np.ravel_multi_index(tuple(cells), self.grid, mode="wrap" if self.periodic else "clip")

    def cubes(self, frame, nodes, lags):
        """(sample, lag, feature), from the `nodes` of each sample."""
        frames = (frame[:, None] - np.array(lags)).clip(0)
        rows = frames[:, :, None] * self.values.shape[1] + nodes[..., None, :]
        return self.values.reshape(-1, self.values.shape[2]).take(rows, axis=0).reshape(*frames.shape, -1)

    def corrected(self, test, errors):
        return self.simulated[self.wanted[test]] + errors


def read(task):
    if task["at"] is None:
        return _field(task)
    observed, points = (pd.read_csv(task[side], parse_dates=["time"]) for side in ("observations", "at"))
    places = pd.concat([observed, points]).groupby("station")[["lon", "lat"]].first()
    layout = _grid_with_stations if task["simulation"].endswith(".nc") else _table
    times, values, grid, interpolation = layout(task, places)
    simulated = values[..., :1] if interpolation is None else (values[..., 0] @ interpolation.T)[..., None]

    def cells(table):
        return times.get_indexer(table.time), places.index.get_indexer(table.station)

    errors = np.full(simulated.shape, np.nan)
    errors[cells(observed)] = observed[task["variables"]].to_numpy() - simulated[cells(observed)]
    flat = places.to_numpy() * [np.cos(np.radians(places.lat.mean())), 1]
    return Record(times, values, grid, flat, simulated, errors, [cells(points)], interpolation)


def _table(task, places):
    table = pd.read_csv(task["simulation"], parse_dates=["time"]).drop(columns=["lon", "lat"])
    wide = table.pivot(index="time", columns="station").interpolate("time", limit_direction="both")
    names = dict.fromkeys([*task["variables"], *wide.columns.unique(0)])
    return wide.index, np.stack([wide[name][places.index] for name in names], axis=-1), (), None


def _grid_with_stations(task, places):
    import xarray as xr

    files = [xr.load_dataset(path).squeeze() for path in (task["simulation"], *task["forcing"])]
    fields = [field for file in files for field in file.values() if field.ndim == 3]
    values = np.stack([field.fillna(field.mean()) for field in fields], axis=-1)
    along_lon, along_lat = (
        np.array([np.interp(places[axis], files[0][axis], hat) for hat in np.eye(files[0][axis].size)])
        for axis in ("lon", "lat")
    )
    bilinear = np.einsum("is,js->sij", along_lon, along_lat).reshape(len(places), -1)
    return files[0].indexes["time"], values.reshape(len(values), -1, len(fields)), values.shape[1:3], bilinear


def _field(task):
    import xarray as xr

    simulation, observed = (xr.load_dataset(task[side]) for side in ("simulation", "observations"))
    first = simulation[task["variables"][0]]

    def flat(data, names):
        return np.stack([data[name].to_numpy().reshape(len(first), -1) for name in names], axis=-1)

    values = flat(simulation, dict.fromkeys([*task["variables"], *simulation]))
    simulated = values[..., : len(task["variables"])]
    places = np.array(list(product(*(first[axis].to_numpy() for axis in first.dims[1:]))))
    wanted = [np.nonzero(mask.reshape(len(first), -1)) for mask in np.load("wanted.npy")]
    errors = flat(observed, task["variables"]) - simulated
    times, periodic = first.indexes["time"], task.get("periodic", False)
    return Record(times, values, first.shape[1:], places, simulated, errors, wanted, periodic=periodic)
