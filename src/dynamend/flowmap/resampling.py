"""Uneven records on even steps, for the models whose memory counts rows."""

from dataclasses import replace

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.core.trajectories import Run, Trajectories

_MOST_ROWS_PER_ROW = 30
_FURTHEST = 8  # usual steps between two readings, beyond which a curve through them is no estimate


def can_resample(data: Trajectories) -> bool:
    """Not if the steps span so many sizes that the rows would multiply."""
    return sum(np.ptp(run.times) for run in data.runs) <= _MOST_ROWS_PER_ROW * len(data) * data.schema.dt


def resampled(data: Trajectories) -> Trajectories:
    """The same record with a row every `dt`."""
    even = replace(data, schema=replace(data.schema, regular=True))
    return even.with_runs(on_steps(run, data.schema.dt) for run in data.runs)


def on_steps(run: Run, dt: float, most: float = np.inf) -> Run:
    """At `most` so many rows, `dt` apart, that end at the run's last."""
    times = run.times[-1] - dt * np.arange(int(min(np.ptp(run.times) / dt + 1 + 1e-9, most)))[::-1]
    usual = max(dt, np.diff(run.times).max(initial=0), np.ptp(run.times) / max(run.measured_rows, 1))
    states = at_times(run.times, run.states, times, dt, _FURTHEST * usual)
    return Run(times, states, at_times(run.times, run.inputs, times, dt))


def at_times(
    times: Floats, columns: Floats, wanted: Floats, span: float = 0, furthest: float = np.inf
) -> Floats:
    """(wanted, column), by modified Akima splines, which do not ring at a jump; NaN in gaps over `furthest`.

    Where readings are closer than `span` the spline is averaged over the difference, so that all of them count.
    """
    found = np.full((len(wanted), columns.shape[1]), np.nan)
    for target, column in zip(found.T, columns.T, strict=True):
        known, values = times[np.isfinite(column)], column[np.isfinite(column)]
        if len(known) < 2:
            target[np.isin(wanted, known)] = values
            continue
        curve = scipy.interpolate.Akima1DInterpolator(known, values - values[0], method="makima")
        inside = np.clip(wanted, known[0], known[-1])
        after = np.clip(np.searchsorted(known, inside), 1, len(known) - 1)
        gap, nearest = (
            known[after] - known[after - 1],
            np.minimum(known[after] - wanted, wanted - known[after - 1]),
        )
        reach = np.minimum((span - gap) / 2, np.minimum(inside - known[0], known[-1] - inside))
        samples = inside[:, None] + np.maximum(reach, 0)[:, None] * np.linspace(-1, 1, 1 + 8 * (span > 0))
        target[:] = values[0] + curve(np.clip(samples, known[0], known[-1])).mean(axis=1)
        if np.isfinite(furthest):
            target[(np.abs(nearest) > 1e-6 * span) & ((gap > furthest) | (nearest < 0))] = np.nan
    return found
