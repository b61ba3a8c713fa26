"""reservoirpy's echo state network, fed back on itself. Its read-out also sees the delayed states and inputs."""

import numpy as np
from reservoirpy.mat_gen import uniform
from reservoirpy.nodes import Reservoir, Ridge

from benchmarks.speed.peers.runs import Runs, free_run, pairs, read


def fit(task, clock, units, radius, scaling, ridge, leak=1.0, lags=1, runs=None, solver="normal", margin=3.0):
    """A `radius` of 0 leaves random features without memory, which suits forecasts from a single row."""
    data = read(task)
    features, increments = (side[:runs] for side in pairs(data.train, lags))
    links = {"sr": radius, "rc_connectivity": 5 / units} if radius else {"W": _unlinked(units)}
    reservoir = Reservoir(
        units, leak, input_scaling=scaling, input_connectivity=1.0, Win=uniform, bias=uniform, seed=0, **links
    )
    seen = np.concatenate([reservoir.run(features), features], axis=2)
    washout = task["history"] - lags if radius else 0
    readout = Ridge(ridge, solver=solver).fit(seen, increments, warmup=washout)

    def predict(test):
        """reservoirpy steps one run at a time; with its weights, all go at once."""
        start = data.start(test)
        echoes = np.zeros((units, len(start.states)))

        def increment(features):
            pushed = reservoir.W @ echoes + reservoir.Win @ features.T + reservoir.bias[:, None]
            echoes[:] += leak * (np.tanh(pushed) - echoes)
            return echoes.T @ readout.Wout[:units] + features @ readout.Wout[units:] + readout.bias

        history = Runs(start.states, start.inputs[:, : start.states.shape[1]])
        for row in pairs(history, lags)[0].swapaxes(0, 1):
            increment(row)
        return data.in_units(free_run(increment, start, lags, data.bounds(margin)))

    yield predict


def _unlinked(units):
    from scipy.sparse import csr_array

    return csr_array((units, units))
