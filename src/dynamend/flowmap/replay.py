"""Free runs of a record from end to end, which show drifts that short forecasts hide."""

from dataclasses import dataclass

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.held_out import Windows, whole
from dynamend.flowmap.stepper import Stepper

_RUNS, _MOST_STEPS = 4, 10_000


@dataclass(frozen=True)
class Replay:
    windows: Windows

    @classmethod
    def of(cls, data: Trajectories) -> Replay:
        part = whole(data)
        return cls(
            Windows.over(part if part.starts(1) else part._replace(history=1), data, _RUNS, _MOST_STEPS)
        )

    def error(self, stepper: Stepper) -> float:
        """The RMS error in standard deviations; infinite if a state leaves its range by that range's width."""
        windows, extent = self.windows, self.windows.extent
        states, count = windows.forecast(stepper), len(extent.spread)
        low, high = extent.low[:count], extent.high[:count]
        with np.errstate(all="ignore"):
            near = np.abs(extent.schema.wrapped(states) - (low + high) / 2) <= 1.5 * np.maximum(
                high - low, extent.spread
            )
        if not (near | np.isnan(windows.truth)).all():
            return np.inf
        return float(np.sqrt(np.nanmean(windows.squared_errors(states))))
