"""Forecasts far from the training data: they give way to a safer model, and their intervals open."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import Z90
from dynamend.core.trajectories import Forecast
from dynamend.flowmap.extent import Extent

_FROM, _TO = 1.0, 3.0  # half-ranges further out than the safe forecast
_POWER = 3  # the first term that a fit of small swings misses in a symmetric system


def share_of_safe(states: Floats, safe: Floats, extent: Extent) -> Floats:
    """(row, 1): 0 unless a state goes much further from the data than the `safe` one, rising smoothly to 1."""
    beyond = np.nan_to_num(extent.amplitude(states), nan=np.inf) - np.fmin(extent.amplitude(safe), 1e300)
    way = np.clip((beyond - _FROM) / (_TO - _FROM), 0, 1)
    return (way**2 * (3 - 2 * way))[:, None]


def opened(forecast: Forecast, inputs: Floats, extent: Extent) -> Forecast:
    """The interval times a³, where a ≥ 1 is the largest amplitude so far, up to the size of the swing itself."""
    if forecast.std is None or forecast.lower is None or forecast.upper is None:
        return forecast
    amplitude = np.maximum.accumulate(extent.amplitude(np.hstack([forecast.states, inputs])))[:, None]
    factor = np.clip(amplitude * extent.spread / (forecast.std + 1e-300), 1, amplitude**_POWER)
    added = Z90 * (factor - 1) * forecast.std
    lower, upper = extent.bounded(forecast.lower - added), extent.bounded(forecast.upper + added)
    return replace(forecast, std=factor * forecast.std, lower=lower, upper=upper)
