"""The network of "Bridging the Gap" in Keras: dense layers on each slice of a cube, three LSTMs and a head."""

from functools import partial

import jax
import numpy as np

from benchmarks.speed.peers.keras_on_jax import keras, outputs, train, weights_of
from benchmarks.speed.peers.record import read

_PREDICTION_BATCH = 2048


def network(shape, dense, variables):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(shape),
            *(layers.Dense(width, "relu") for width in dense),
            layers.LSTM(64, return_sequences=True, unroll=True),
            layers.LSTM(32, return_sequences=True, unroll=True),
            layers.LSTM(32, unroll=True),
            layers.Dense(10, "relu"),
            layers.Dense(variables),
        ]
    )


def fit(
    task, clock, published=False, lags=(2, 1, 0), offsets=(-1, 0, 1), periods=(), placed=True, **training
):
    """As `published`, it reads the time and gives the true value. Otherwise it gives the error."""
    record = read(task)
    nodes, calendar = record.neighbours(offsets), record.calendar(periods)
    places = (record.places / record.places.std(axis=0))[:, : None if placed else 0].astype("f4")
    if published:
        calendar = np.linspace(-0.5, 0.5, len(calendar), dtype="f4")[:, None]
    base = record.simulated * (not published)

    def cubes(frame, site):
        context = np.hstack([places[site], calendar[frame]])[:, None].repeat(len(lags), axis=1)
        return np.concatenate([record.cubes(frame, nodes[site], lags), context], axis=2)

    inputs = cubes(*record.observed)
    targets = record.errors[record.observed] + record.simulated[record.observed] - base[record.observed]
    level, scale = targets.mean(axis=0), targets.std(axis=0)
    model = network(inputs.shape[1:], (32, 64) if len(record.grid) == 2 else (32,), len(level))
    forward = jax.jit(partial(outputs, model))

    def predict(test):
        (frame, site), weights = record.wanted[test], weights_of(model)
        batches = np.resize(np.arange(len(frame)), (-(-len(frame) // _PREDICTION_BATCH), _PREDICTION_BATCH))
        found = np.concatenate([forward(weights, cubes(frame[rows], site[rows])) for rows in batches])
        return base[frame, site] + level + scale * found[: len(frame)]

    for _ in train(model, inputs, ((targets - level) / scale).astype("f4"), clock, **training):
        yield predict
