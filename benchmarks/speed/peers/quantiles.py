"""xsdba's quantile mapping at each station. Kriging takes its adjustments to other sites."""

import numpy as np
import pandas as pd
import xarray as xr
import xsdba

from benchmarks.speed.peers.kriging import spread
from benchmarks.speed.peers.record import read


def fit(task, clock, kernel, method="EmpiricalQuantileMapping", quantiles=20, group="time"):
    record = read(task)
    dated = isinstance(record.times, pd.DatetimeIndex)
    dates = record.times if dated else pd.date_range("2000", periods=len(record.times))
    simulated, errors = record.simulated[:, record.stations], record.errors[:, record.stations]

    def series(values, frames):
        columns = values[frames].reshape(len(frames), -1)
        return xr.DataArray(
            columns, {"time": dates[frames].to_numpy()}, ("time", "series"), attrs={"units": "1"}
        )

    seen = np.unique(record.observed[0])
    reference, history = series(simulated + errors, seen), series(simulated + 0 * errors, seen)
    mapping = getattr(xsdba, method).train(reference, history, nquantiles=quantiles, group=group, kind="+")

    def errors_at(frames):
        adjusted = mapping.adjust(series(simulated, frames), interp="linear").transpose("time", "series")
        return np.nan_to_num(adjusted.to_numpy().reshape(simulated[frames].shape) - simulated[frames])

    yield lambda test: spread(record, test, errors_at, kernel)
