"""Learning from the independent columns alone, with the redundant states restored as affine functions of them."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.trajectories import Run, Trajectories
from dynamend.flowmap.redundancy import redundant_inputs, redundant_states
from dynamend.flowmap.stepper import History, Reduced, Stepper
from dynamend.store.schema import storable


@storable("projection")
class Projection:
    """The `states` and `inputs` that are kept. All states are `kept @ weights + offset`."""

    states: Bools
    inputs: Bools
    weights: Floats
    offset: Floats

    @classmethod
    def of(cls, data: Trajectories) -> Projection:
        kept = ~redundant_states(data)
        kept[0] |= not kept.any()
        weights, offset = np.eye(len(kept))[kept], np.zeros(len(kept))
        if not kept.all():
            rows = data.states[data.complete]
            mean = rows.mean(axis=0)
            weights[:, ~kept] = np.linalg.lstsq((rows - mean)[:, kept], (rows - mean)[:, ~kept])[0]
            offset = mean - mean[kept] @ weights
        return cls(kept, ~redundant_inputs(data), weights, offset)

    def narrowed(self, data: Trajectories) -> Trajectories:
        old, inputs = data.schema, tuple(compress(data.schema.inputs, self.inputs))
        schema = replace(
            old,
            states=tuple(compress(old.states, self.states)),
            inputs=inputs,
            constants=tuple(name for name in old.constants if name in inputs),
            periods=old.periods[self.states],
            wraps_from=old.wraps_from[self.states],
            bounds=old.bounds[:, self.states],
        )
        runs = (Run(run.times, run.states[:, self.states], run.inputs[:, self.inputs]) for run in data.runs)
        return Trajectories(tuple(runs), schema)

    def widened(self, stepper: Stepper) -> Stepper:
        """From a stepper of the `narrowed` data to one of all columns."""
        return stepper if self.states.all() and self.inputs.all() else Projected(stepper, self)


@storable("projected stepper")
class Projected(Reduced):
    inner: Stepper
    projection: Projection

    @property
    def noise(self) -> Floats:
        return np.sqrt(self.inner.noise**2 @ self.projection.weights**2)

    @property
    def process_noise(self) -> Floats:
        return self.inner.process_noise

    @property
    def history_rows(self) -> int:
        return self.inner.history_rows

    @property
    def arithmetic(self) -> tuple[float, float]:
        return self.inner.arithmetic

    def init(self, history: History) -> Floats:
        times, states, inputs = history
        return self.inner.init(History(times, states[..., self.projection.states], self.reduced(inputs)))

    def reduced(self, inputs: Any) -> Any:
        return inputs[..., np.flatnonzero(self.projection.inputs)]

    def expanded(self, states: Any) -> Any:
        return states @ self.projection.weights + self.projection.offset
