"""Forecasts far from the training data: they give way to a safer model, and their intervals open."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import Z90
from dynamend.core.trajectories import Forecast, Run
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.held_out import stacked
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.skill import last_known
from dynamend.flowmap.stepper import History, Stepper
from dynamend.store.schema import storable

_POWER = 3  # the first term that a fit of small swings misses in a symmetric system


@storable("fallback")
class Fallback:
    """A forecast that goes `lead` half-ranges further out than the `linear` model's starts to give way to it.

    `lead` is the ratio of their errors, so a poor linear model overrules only an absurd forecast. If the model is
    `unskilled`, the states return to their last reading as any, or an input, goes from 1 to 2 half-ranges out.
    """

    linear: Stepper | None
    lead: float
    unskilled: bool

    def applied(
        self, history: Run, ahead: Run, parts: list[Floats], extent: Extent
    ) -> tuple[list[Floats], dict[str, int]]:
        """An ensemble's leading parts after both, and the first row at which each acts."""
        parts, acts = list(parts), {}
        if self.linear is not None and np.allclose(np.diff(ahead.times), extent.schema.dt, rtol=0.2):
            safe = _forecast(self.linear, history, ahead)
            if (share := self._share(parts[0], safe, extent)).any():
                width = (extent.amplitude(safe)[:, None] + self.lead) * extent.spread
                parts = [
                    _blended(own, other, share)
                    for own, other in zip(parts, (safe, safe, width), strict=False)
                ]
                acts["gives way to the linear model"] = int((share > 0).argmax())
        amplitude = np.maximum.accumulate(
            np.nan_to_num(extent.amplitude(np.hstack([parts[0], ahead.inputs[1:]])), nan=1e300)
        )
        if (share := _smooth_step(amplitude - 1)[:, None] * self.unskilled).any():
            last = last_known(history.states[None], extent.mean)
            others = last, last, 2 * extent.spread
            parts = [_blended(own, other, share) for own, other in zip(parts, others, strict=False)]
            acts["returns to the last reading, as the model showed no skill"] = int((share > 0).argmax())
        return parts, acts

    def _share(self, states: Floats, safe: Floats, extent: Extent) -> Floats:
        """(row, 1): a smooth step from 0, at `lead` half-ranges further out, to 1 at three times as many."""
        beyond = np.nan_to_num(extent.amplitude(states), nan=1e300) - np.fmin(extent.amplitude(safe), 1e300)
        return _smooth_step((beyond / self.lead - 1) / 2)[:, None]


def _smooth_step(way: Floats) -> Floats:
    way = np.clip(way, 0, 1)
    return way**2 * (3 - 2 * way)


@np.errstate(all="ignore")
def _forecast(stepper: Stepper, history: Run, ahead: Run) -> Floats:
    past, (times, _, inputs) = History(*stacked([history], 0)), stacked([ahead], 0)
    hidden = stepper.init(past.last(stepper.history_rows))
    return np.concatenate(list(rollout(stepper, hidden, Course(times, inputs))))[:, 0]


@np.errstate(all="ignore")
def _blended(own: Floats, other: Floats, share: Floats) -> Floats:
    """Either may be NaN where it has no share."""
    return np.where(share < 1, (1 - share) * own, 0) + np.where(share > 0, share * other, 0)


def opened(forecast: Forecast, inputs: Floats, extent: Extent) -> Forecast:
    """The interval times a³, where a ≥ 1 is the largest amplitude so far, up to the size of the swing itself."""
    if forecast.std is None or forecast.lower is None or forecast.upper is None:
        return forecast
    amplitude = np.maximum.accumulate(extent.amplitude(np.hstack([forecast.states, inputs])))[:, None]
    factor = np.clip(amplitude * extent.spread / (forecast.std + 1e-300), 1, amplitude**_POWER)
    added = Z90 * (factor - 1) * forecast.std
    lower, upper = extent.bounded(forecast.lower - added), extent.bounded(forecast.upper + added)
    return replace(forecast, std=factor * forecast.std, lower=lower, upper=upper)
