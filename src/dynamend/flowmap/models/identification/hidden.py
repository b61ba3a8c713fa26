"""The user's equation, of which only some states are measured."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.identification.chain import Chain
from dynamend.flowmap.models.identification.path import Point, Readings
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.parameters import Parameters
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.numerics.gaps import bridged
from dynamend.store.schema import storable

_LOOSEST, _FACTOR = 0.1, 8  # the first process noise, of the spread, and the ratio of one to the next
_LEAST_NOISE = 1e-7  # of the spread


def parameters_of(stepper: Stepper) -> Parameters:
    """Those of its prior, if it has one."""
    law = getattr(stepper.field if isinstance(stepper, PartlyMeasured) else stepper, "law", None)
    prior = getattr(law, "prior", None)
    return prior.parameters if prior else Parameters()


@storable("partly measured field")
class PartlyMeasured(Stepper):
    field: VectorField
    any_step = True

    @property
    def noise(self) -> Floats:
        return self.observe(self.field.noise[None], None)[0]

    @property
    def process_noise(self) -> Floats:
        return self.field.process_noise

    def step(self, hidden: Any, drive: Drive) -> Any:
        return self.field.step(hidden, drive)

    def observe(self, hidden: Any, inputs: Any) -> Any:
        return hidden[:, self.field.law.prior.measured]

    def step_limit(self, dt: float) -> float:
        return self.field.step_limit(dt)

    def with_prior(self, prior: Callable[..., Any] | None) -> Stepper:
        return replace(self, field=self.field.with_prior(prior))  # type: ignore[arg-type]

    @property
    def history_needed(self) -> int:
        return -(-len(self.field.spread) // len(self.noise))

    @property
    def arithmetic(self) -> tuple[float, float]:
        """Finding a start costs far more than a step, and the flops set how many starts are tested."""
        return 0, self.field.arithmetic[1] * (10 if self.field.law.prior.takes_batches else 100)

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        mean = self.field.mean.copy()
        mean[self.field.law.prior.measured] += offset
        return replace(self, field=replace(self.field, mean=mean)).init(history)

    @np.errstate(all="ignore")
    def init(self, history: History) -> Floats:
        """An iterated Kalman smoother whose process noise shrinks to the model's. A filter may never find the track."""
        field, readings = self.field, self._readings(history)
        shape, spread = (*history.times.shape, len(field.spread)), field.spread
        values = readings.values.reshape(shape).swapaxes(0, 1).reshape(shape[1], -1)
        states = bridged(values, empty=np.tile(field.mean, shape[0])).reshape(shape[1], shape[0], -1)
        states = states.swapaxes(0, 1).reshape(readings.values.shape)
        # The training data's mean and spread stand in for what a first row does not show.
        guessed = np.isnan(readings.values) & (np.arange(len(states)) % shape[1] == 0)[:, None]
        readings = readings._replace(values=np.where(guessed, field.mean, readings.values))
        noise = np.where(guessed, spread, np.maximum(field.noise, _LEAST_NOISE * spread))
        tightest = np.maximum(field.process_noise, 1e-3 * _LEAST_NOISE * spread)
        count = int(np.ceil(np.log(max(_LOOSEST * (spread / tightest).min(), 1)) / np.log(_FACTOR)))
        for loose in _LOOSEST / _FACTOR ** np.r_[0.0, 0 : count + 1, count]:
            point, level = Point(readings, field, states), np.maximum(loose * spread, tightest)
            weights = readings.present / np.stack([np.maximum(noise, 1e-3 * level), level + 0 * noise])
            misses = np.nan_to_num(point.misses, posinf=0, neginf=0)
            change = Chain(weights, point.slopes).fitted((weights * misses)[..., None])[0][..., 0]
            states = states + np.clip(change, -3 * spread, 3 * spread)
        return np.clip(states.reshape(shape)[:, -1], *field.bounds)

    def _readings(self, history: History) -> Readings:
        (batch, rows), count = history.times.shape, len(self.field.spread)
        values = np.full((batch * rows, count), np.nan)
        values[:, self.field.law.prior.measured] = history.states.reshape(batch * rows, -1)
        links = np.flatnonzero(np.arange(batch * rows) % rows < rows - 1)
        times = history.times.reshape(-1, 1)
        inputs = history.inputs.reshape(batch * rows, history.inputs.shape[2])
        return Readings(
            values,
            links,
            Drive(inputs[links], inputs[links + 1], times[links], times[links + 1] - times[links]),
        )
