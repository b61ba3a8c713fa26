"""Uneven records on even steps, for the models whose memory counts rows."""

from dataclasses import replace

import numpy as np
import scipy

from dynamend.arrays import Bools, Floats
from dynamend.core.trajectories import Run, Trajectories

_MOST_ROWS_PER_ROW = 30
_GAP = 4  # times the steps beside it; a curve across more is no estimate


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
    states = at_times(run.times, run.states, times, dt)
    states[_in_gaps(run, times, dt)] = np.nan
    return Run(times, states, at_times(run.times, run.inputs, times, dt))


def _in_gaps(run: Run, wanted: Floats, dt: float) -> Bools:
    """(wanted, state): before the first reading, after the last, or in an interval far longer than its neighbours."""
    found = np.ones((len(wanted), run.states.shape[1]), bool)
    for target, column in zip(found.T, run.states.T, strict=True):
        if len(known := run.times[np.isfinite(column)]):
            steps = np.pad(np.diff(known), 1)
            long = np.r_[True, steps[1:-1] > _GAP * np.maximum(np.maximum(steps[:-2], steps[2:]), dt), True]
            before, after = (np.searchsorted(known, wanted + shift * dt) for shift in (-1e-6, 1e-6))
            target[:] = long[after] & (before == after)
    return found


def at_times(times: Floats, columns: Floats, wanted: Floats, span: float = 0) -> Floats:
    """(wanted, column), by modified Akima splines, which do not ring at a jump.

    Where readings are closer than `span` the spline is averaged over the difference, so that all of them count.
    """
    found = np.full((len(wanted), columns.shape[1]), np.nan)
    for target, column in zip(found.T, columns.T, strict=True):
        known, values = times[np.isfinite(column)], column[np.isfinite(column)]
        if len(known) < 2:
            target[:] = values[0] if len(values) else np.nan
            continue
        curve = scipy.interpolate.Akima1DInterpolator(known, values - values[0], method="makima")
        inside = np.clip(wanted, known[0], known[-1])
        after = np.clip(np.searchsorted(known, inside), 1, len(known) - 1)
        gap = known[after] - known[after - 1]
        reach = np.minimum((span - gap) / 2, np.minimum(inside - known[0], known[-1] - inside))
        samples = inside[:, None] + np.maximum(reach, 0)[:, None] * np.linspace(-1, 1, 1 + 8 * (span > 0))
        target[:] = values[0] + curve(np.clip(samples, known[0], known[-1])).mean(axis=1)
    return found
