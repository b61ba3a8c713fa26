"""A learning task's files as standardised arrays on (run, time, column), and maps on delayed states."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd


class Runs(NamedTuple):
    """In a start, `states` holds the history only, and `inputs` goes on to the end of the forecast."""

    states: np.ndarray
    inputs: np.ndarray


@dataclass
class Data:
    train: Runs
    task: dict
    centre: np.ndarray
    scale: np.ndarray

    def start(self, test):
        states, inputs = _split(
            (_array(self.task, self.task["starts"][test]) - self.centre) / self.scale, self.task
        )
        return Runs(states[:, : self.task["history"]], inputs)

    def in_units(self, states):
        count = states.shape[-1]
        return np.asarray(states) * self.scale[:count] + self.centre[:count]

    def bounds(self, margin):
        """Forecasts are held within `margin` standard deviations of the training range."""
        return self.train.states.min(axis=(0, 1)) - margin, self.train.states.max(axis=(0, 1)) + margin


def read(task, centred=True):
    values = _array(task, task["train"])
    centre, scale = values.mean(axis=(0, 1)) * centred, values.std(axis=(0, 1))
    return Data(_split((values - centre) / scale, task), task, centre, scale)


def _array(task, path):
    table = pd.read_csv(path, float_precision="round_trip")
    columns = task["states"] + task["inputs"]
    return table[columns].to_numpy().reshape(table.run.nunique(), -1, len(columns))


def _split(values, task):
    return Runs(*np.split(values, [len(task["states"])], axis=2))


def delayed(values, count):
    """Each row beside the `count` - 1 before it, the newest first."""
    rows = values.shape[1]
    return np.concatenate([values[:, count - 1 - lag : rows - lag] for lag in range(count)], axis=2)


def pairs(runs, lags):
    """The last `lags` states with the inputs up to the step's end, and the step's increment."""
    features = np.concatenate([delayed(runs.states[:, :-1], lags), delayed(runs.inputs, lags + 1)], axis=2)
    return features, np.diff(runs.states[:, lags - 1 :], axis=1)


def setting_out(start, lags):
    """A forecast's first delayed states, and its delayed inputs as (step, run, feature)."""
    history = start.states.shape[1]
    return delayed(start.states, lags)[:, -1], delayed(start.inputs[:, history - lags :], lags + 1).swapaxes(
        0, 1
    )


def advanced(recent, increment, bounds, xp=np):
    """The delayed states after a step, and the newest of them."""
    count = increment.shape[1]
    state = xp.minimum(xp.maximum(recent[:, :count] + increment, bounds[0]), bounds[1])
    return xp.concatenate([state, recent[:, :-count]], axis=1), state


def free_run(increment, start, lags, bounds):
    (recent, drives), path = setting_out(start, lags), []
    for drive in drives:
        recent, state = advanced(recent, increment(np.concatenate([recent, drive], axis=1)), bounds)
        path.append(state)
    return np.stack(path, axis=1)


def flat(values):
    return values.reshape(-1, values.shape[-1])
