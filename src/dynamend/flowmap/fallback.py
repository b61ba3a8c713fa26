"""Forecasts far from the training data: they give way to a safer model, and their intervals open."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import Z90
from dynamend.core.trajectories import Forecast, Run
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.held_out import stacked
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.skill import FlowSkill
from dynamend.flowmap.stepper import History, Stepper
from dynamend.store.schema import storable

_FROM, _TO = 1.0, 3.0  # half-ranges further out than the safe forecast
_LEAST_RADIUS = 1.1
_POWER = 3  # the first term that a fit of small swings misses in a symmetric system


@storable("fallback")
class Fallback:
    """A forecast that strays much further than the `linear` model's gives way to it.

    Beyond the training range it then levels off, at `radius` half-ranges from the middle.
    """

    linear: Stepper | None
    radius: float

    @classmethod
    def of(cls, linear: Stepper | None, skill: FlowSkill, driven: bool) -> Fallback:
        """The radius is the mean's squared error over the model's: little skill inside earns no trust outside."""
        widths = np.diff(skill.leads, prepend=0)
        radius = widths @ np.maximum(skill.mean, 1) ** 2 / (widths @ skill.error**2 + 1e-100)
        return cls(linear, float(np.clip(radius, _LEAST_RADIUS, 1e12)) if driven else np.inf)

    def applied(
        self, history: Run, ahead: Run, parts: list[Floats], extent: Extent
    ) -> tuple[list[Floats], int | None]:
        """An ensemble's leading parts after both, and the first row at which they give way."""
        parts, first = self._given_way(history, ahead, parts, extent)
        if np.isfinite(self.radius):
            parts[:2] = [self._levelled(part, extent) for part in parts[:2]]
        return parts, first

    def _given_way(
        self, history: Run, ahead: Run, parts: list[Floats], extent: Extent
    ) -> tuple[list[Floats], int | None]:
        if self.linear is None or not np.allclose(np.diff(ahead.times), extent.schema.dt, rtol=0.2):
            return list(parts), None
        past, (times, _, inputs) = History(*stacked([history], 0)), stacked([ahead], 0)
        with np.errstate(all="ignore"):
            hidden = self.linear.init(past.last(self.linear.history_rows))
            safe = np.concatenate(list(rollout(self.linear, hidden, Course(times, inputs))))[:, 0]
            own, reach = (extent.amplitude(states)[:, None] for states in (parts[0], safe))
            way = np.clip(
                (np.nan_to_num(own, nan=1e300) - np.fmin(reach, 1e300) - _FROM) / (_TO - _FROM), 0, 1
            )
            share = way**2 * (3 - 2 * way)
            moved = [
                np.where(share > 0, np.where(share < 1, (1 - share) * part, 0) + share * other, part)
                for part, other in zip(parts, (safe, safe, reach * extent.spread), strict=False)
            ]
        return moved, int((share > 0).argmax()) if share.any() else None

    def _levelled(self, states: Floats, extent: Extent) -> Floats:
        low, high = extent.low[: states.shape[1]], extent.high[: states.shape[1]]
        inside, room = np.clip(states, low, high), (self.radius - 1) * (high - low) / 2 + 1e-300
        kept = extent.diverged(states)[:, None] | (extent.schema.periods > 0)
        with np.errstate(all="ignore"):
            return np.where(kept, states, inside + room * np.tanh((states - inside) / room))


def opened(forecast: Forecast, inputs: Floats, extent: Extent) -> Forecast:
    """The interval times a³, where a ≥ 1 is the largest amplitude so far, up to the size of the swing itself."""
    if forecast.std is None or forecast.lower is None or forecast.upper is None:
        return forecast
    amplitude = np.maximum.accumulate(extent.amplitude(np.hstack([forecast.states, inputs])))[:, None]
    factor = np.clip(amplitude * extent.spread / (forecast.std + 1e-300), 1, amplitude**_POWER)
    added = Z90 * (factor - 1) * forecast.std
    lower, upper = extent.bounded(forecast.lower - added), extent.bounded(forecast.upper + added)
    return replace(forecast, std=factor * forecast.std, lower=lower, upper=upper)
