"""A map of the last few states and inputs (NARX), whose lags stand in for what is not measured."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.delay.kernel_regression import KernelRegression, WeightedMean
from dynamend.flowmap.models.polynomial.regression import Regression
from dynamend.flowmap.stepper import HISTORY_ROWS, Drive, History, Stepper
from dynamend.store.schema import storable

type Law = Regression | KernelRegression | WeightedMean


def lagged(data: Trajectories, latest: Ints, lags: int) -> Floats:
    """A law's variables for the steps from the rows `latest`: the hidden state, then the next inputs."""
    rows = latest[:, None] - np.arange(lags)
    window = np.concatenate([data.states[rows], data.inputs[rows]], axis=2)
    return np.hstack([window.reshape(len(latest), lags * window.shape[2]), data.inputs[latest + 1]])


@storable("delay map")
class DelayMap(Stepper):
    """The hidden state is the last `lags` rows of states and inputs, newest first.

    `mean` stands in for a state that a history never shows.
    """

    law: Law
    lags: int
    mean: Floats
    bounds: Floats
    noise: Floats
    process_noise: Floats

    @classmethod
    def of(cls, law: Law, lags: int, data: Trajectories, misfit: Floats) -> DelayMap:
        """`misfit` (state,) is the standard deviation of one step's error."""
        process_noise = np.pad(misfit, (0, lags * (len(misfit) + data.inputs.shape[1]) - len(misfit)))
        return cls(law, lags, np.nanmean(data.states, axis=0), data.schema.bounds, 0 * misfit, process_noise)

    def init(self, history: History) -> Floats:
        return self.init_otherwise(history, np.zeros_like(self.mean))

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        """A gap takes the model's own forecast, and the system rests before the history begins."""
        rows = history.states.swapaxes(0, 1)
        first = np.broadcast_to(self.mean, rows[0].shape)
        for row in rows[::-1]:
            first = np.where(np.isnan(row), first, row)
        hidden = np.tile(np.hstack([first + offset, history.inputs[:, 0]]), self.lags)
        np.copyto(hidden[:, : len(self.mean)], rows[0], where=np.isfinite(rows[0]))
        for number, row in enumerate(rows[1:]):
            drive = history.drive(number)
            hidden = self.step(hidden, drive) if np.isnan(row).any() else self._shifted(hidden, row, drive)
            np.copyto(hidden[:, : len(self.mean)], row, where=np.isfinite(row))
        return hidden

    def step(self, hidden: Any, drive: Drive) -> Any:
        xp, count = hidden.__array_namespace__(), len(self.mean)
        states = hidden[:, :count] + self.law(xp.concatenate([hidden, drive.after], axis=1))
        return self._shifted(hidden, xp.clip(states, *self.bounds), drive)

    def _shifted(self, hidden: Any, states: Any, drive: Drive) -> Any:
        older = hidden[:, : -(states.shape[1] + drive.after.shape[1])]
        return hidden.__array_namespace__().concatenate([states, drive.after, older], axis=1)

    def observe(self, hidden: Any, inputs: Any) -> Any:
        return hidden[:, : len(self.mean)]

    @property
    def history_rows(self) -> int:
        return max(self.lags, HISTORY_ROWS)

    @property
    def history_needed(self) -> int:
        return self.lags

    @property
    def arithmetic(self) -> tuple[float, float]:
        return self.law.arithmetic
