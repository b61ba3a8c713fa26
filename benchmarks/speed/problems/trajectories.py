"""Runs to learn from, and others to forecast from their first rows. Arrays are (run, time, column)."""

from functools import cache

import numpy as np
import pandas as pd
import scipy.io

from benchmarks.flow_tools import lecture_data, noisy

_lecture_data = cache(lecture_data)


def lorenz(every, noise, folder):
    train, test = (runs[:, ::every] for runs in _lecture_data())
    return _write(folder, noisy(train, noise), [test], ["x", "y", "z"], [], 0.01 * every, history=1)


def silverbox(data, folder):
    volts = pd.read_csv(data / "silverbox/SNLS80mV.csv")[["V2", "V1"]].to_numpy()[None]
    train, multisine, arrow = volts[:, 40_650:105_712], volts[:, 105_712:127_400], volts[:, 100:40_575]
    return _write(folder, train, [multisine, arrow], ["y"], ["u"], 1 / 610.35, history=50)


def tanks(data, folder):
    table = pd.read_csv(data / "cascaded_tanks/dataBenchmark.csv")
    train, test = (table[[f"y{part}", f"u{part}"]].to_numpy()[None] for part in ("Est", "Val"))
    return _write(folder, train, [test], ["y"], ["u"], 4, history=50)


def pendulum(data, folder):
    """Thinned to 200 Hz. Every fourth piece is hidden, and gives two forecasts of one second."""
    cells = scipy.io.loadmat(data / "pendulum/DoublePendulumDataForParameterEstimation.mat")["Y_id"]
    pieces = np.stack(cells.ravel()).swapaxes(1, 2)[:, ::5]
    hidden = np.arange(len(pieces)) % 4 == 3
    test = np.concatenate([pieces[hidden, :205], pieces[hidden, 250:455]])
    return _write(
        folder, pieces[~hidden], [test], ["angle1", "angle2", "rate1", "rate2"], [], 0.005, history=5
    )


def _write(folder, train, tests, states, inputs, step, history):
    def save(runs, name):
        run, row = np.indices(runs.shape[:2]).reshape(2, -1)
        columns = dict(zip(states + inputs, runs.reshape(len(run), -1).T, strict=True))
        pd.DataFrame({"run": run, "time": step * row, **columns}).to_csv(folder / name, index=False)

    save(train, "train.csv")
    starts = [f"start-{number}.csv" for number in range(len(tests))]
    for name, test in zip(starts, tests, strict=True):
        start = test.copy()
        start[:, history:, : len(states)] = np.nan
        save(start, name)
    task = {"train": "train.csv", "starts": starts, "states": states, "inputs": inputs, "history": history}
    return task, [test[:, history:, : len(states)] for test in tests]
