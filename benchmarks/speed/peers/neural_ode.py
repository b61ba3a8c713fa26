"""A neural ODE in diffrax, trained on short windows. An encoder of the history starts any hidden states."""

from functools import partial
from itertools import pairwise

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.peers.descent import affine, layer, train
from benchmarks.speed.peers.runs import read

_STEPS_A_ROUND = 25


def network(weights, values):
    """Tanh layers beside a linear term."""
    linear, *layers, last = weights
    hidden = values
    for each in layers:
        hidden = jnp.tanh(affine(each, hidden))
    return affine(last, hidden) + affine(linear, values)


def initial_network(rng, sizes):
    inner = [layer(rng, *pair) for pair in pairwise(sizes[:-1])]
    return [layer(rng, sizes[0], sizes[-1], 0.1), *inner, layer(rng, *sizes[-2:], 0.1)]


def solve(weights, states, inputs, speed, solver, substeps):
    """From (run, history, state) and (run, history + step, input) to (run, step, state). Time counts steps."""
    runs, history, count = states.shape
    steps, drives = inputs.shape[1] - history, inputs[:, history - 1 :].swapaxes(0, 1)
    first = states[:, -1]
    if "encoder" in weights:
        past = jnp.concatenate([states, inputs[:, :history]], axis=2).reshape(runs, -1)
        first = jnp.hstack([first, network(weights["encoder"], past)])

    def rate(time, state, field):
        if drives.size:
            row = jnp.minimum(time.astype(int), steps - 1)
            state = jnp.hstack([state, drives[row] + (time - row) * (drives[row + 1] - drives[row])])
        return speed * network(field, state)

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rate),
        getattr(diffrax, solver)(),
        0.0,
        float(steps),
        1 / substeps,
        first,
        weights["field"],
        saveat=diffrax.SaveAt(steps=substeps),
        max_steps=steps * substeps,
        adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=steps * substeps),
        throw=False,
    )
    return solution.ys[..., :count].swapaxes(0, 1)


def fit(
    task, clock, window, batch, rate, width=48, hidden=0, history=1, speed=None, solver="Bosh3", substeps=1
):
    data, rng = read(task), np.random.default_rng(0)
    states, inputs = (side.astype("f4") for side in data.train)
    (runs, rows, count), drives = states.shape, inputs.shape[2]
    speed = speed or np.diff(states, axis=1).std(axis=(0, 1))
    forecast = partial(solve, speed=speed, solver=solver, substeps=substeps)
    start = {"field": initial_network(rng, [count + hidden + drives, width, width, count + hidden])}
    if hidden:
        start["encoder"] = initial_network(rng, [history * (count + drives), width, hidden])

    def loss(weights, data, corners):
        states, inputs = (side[corners[:, :1], corners[:, 1:] + np.arange(history + window)] for side in data)
        return jnp.log(jnp.mean((forecast(weights, states[:, :history], inputs) - states[:, history:]) ** 2))

    def predict(weights, test):
        states, inputs = data.start(test)
        return data.in_units(compiled(weights, states[:, -history:], inputs[:, task["history"] - history :]))

    draw = partial(rng.integers, [runs, rows - history - window + 1], size=(_STEPS_A_ROUND, batch, 2))
    compiled = jax.jit(forecast)
    for weights in train(loss, start, (states, inputs), draw, clock, rate):
        yield partial(predict, weights)
