"""The lecture's network in Keras: ten sigmoid units, ten ReLU units and a linear output.

It is helped by whitened inputs, delays where states are hidden, increments as targets, and a compiled rollout.
"""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.peers.keras_on_jax import keras, outputs, train, weights_of
from benchmarks.speed.peers.runs import advanced, flat, pairs, read, setting_out


def fit(task, clock, lags=1, margin=3.0, **training):
    data = read(task)
    features, increments = map(flat, pairs(data.train, lags))
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(features.T)))
    whitening, scale, bounds = (
        directions / np.sqrt(variances + 1e-4),
        increments.std(axis=0),
        data.bounds(margin),
    )
    dense = keras.layers.Dense
    model = keras.Sequential(
        [keras.Input(features.shape[1:]), dense(10, "sigmoid"), dense(10, "relu"), dense(len(scale))]
    )

    @jax.jit
    def rollout(weights, recent, drives):
        def step(recent, drive):
            increment = scale * outputs(model, weights, jnp.hstack([recent, drive]) @ whitening)
            return advanced(recent, increment, bounds, jnp)

        return jax.lax.scan(step, recent, drives)[1].swapaxes(0, 1)

    inputs, targets = (features @ whitening).astype("f4"), (increments / scale).astype("f4")
    for _ in train(model, inputs, targets, clock, **training):
        yield lambda test: data.in_units(rollout(weights_of(model), *setting_out(data.start(test), lags)))
