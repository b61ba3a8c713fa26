"""Telling the run that was observed from any other, for corrections that hold for that run alone."""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.frames import between, bracket
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.store.schema import storable

_LAGS = 8
_SAME = 3e-3  # in drivers, whose leading ones are of size 1
_EVENT = 5.0  # times the largest in the observed period


@storable("run signature")
class RunSignature:
    """Knows the fitted run by its `drivers` at its `times`, to within `same`.

    After those times a run must carry on as it did. Each driver is foretold from its values some `lags` before,
    with its source's `weights` (lag, driver), and a miss beyond its `tolerance` is an event that the fit never saw.
    """

    times: Floats
    drivers: Floats
    lags: Floats
    weights: Floats
    tolerance: Floats
    same: float

    @classmethod
    def of(cls, inputs: Inputs, frames: Frames) -> RunSignature:
        times, drivers = frames.times, frames.drivers
        observed = times[times >= inputs.start]
        longest = min(inputs.target.persistence / 2, float(np.ptp(observed)) / (4 * _LAGS))
        lags = max(longest // inputs.step, 1) * inputs.step * np.arange(1, _LAGS + 1)
        late = np.flatnonzero(times >= np.median(observed))
        past, now = _lagged(times, drivers, times[late], lags), drivers[late]
        weights, tolerance = np.zeros(past.shape[1:]), np.zeros(drivers.shape[1])
        for own in np.split(np.arange(drivers.shape[1]), np.cumsum(inputs.ranks)):
            if len(own):
                x, y = past[:, :, own].transpose(0, 2, 1).reshape(-1, _LAGS), now[:, own].ravel()
                found = np.linalg.solve(x.T @ x + len(x) * (_SAME / 30) ** 2 * np.eye(_LAGS), x.T @ y)
                weights[:, own] = found[:, None]
                tolerance[own] = _SAME + _EVENT * np.abs(x @ found - y).max()
        return cls(times, drivers, lags, weights, tolerance, _SAME)

    def departed(self, inputs: Inputs, frames: Frames) -> Bools:
        """For each frame of a pass: whether the run has by then shown that it is not the fitted one."""
        times, drivers = frames.times, _unheld_drivers(inputs, frames)
        unknown = np.array(times[0] > self.times[-1] + 1.5 * inputs.step)
        earlier, past, before = frames.memory.held.get("elsewhere", (self.times, self.drivers, unknown))
        kept = (earlier < times[0]) & (earlier > times[0] - self.lags[-1] - 3 * inputs.step)
        earlier, past = np.r_[earlier[kept], times], np.vstack([past[kept], drivers])
        then, share, fitted = bracket(self.times, times, inputs.step)
        differs = np.abs(between(self.drivers, then, share) - frames.drivers) > self.same
        foretold = (_lagged(earlier, past, times, self.lags) * self.weights).sum(axis=1)
        events = (np.abs(foretold - drivers) > self.tolerance).any(axis=1) & (times > self.times[-1])
        departed = np.logical_or.accumulate(np.where(fitted, differs.any(axis=1), events)) | before.astype(
            bool
        )
        frames.memory.held["elsewhere"] = (earlier, past, np.array(departed[-1]))
        return departed


def _lagged(times: Floats, values: Floats, at: Floats, lags: Floats) -> Floats:
    """(at, lag, series)."""
    return between(values, *bracket(times, (at[:, None] - lags).ravel())[:2]).reshape(
        len(at), len(lags), values.shape[1]
    )


def _unheld_drivers(inputs: Inputs, frames: Frames) -> Floats:
    """Holding the simulation inside its training range puts kinks in its drivers, which are no events."""
    target, rank = inputs.target, inputs.ranks[0]
    if frames.unheld is None:
        return frames.drivers
    own = frames.unheld @ target.modes[:, :rank] / np.sqrt(target.strengths[:rank] * target.strengths[0])
    return np.c_[own, frames.drivers[:, rank:]]
