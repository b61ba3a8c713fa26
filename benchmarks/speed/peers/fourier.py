"""A Fourier neural operator from recent frames to the error, with a loss on the observed sites only."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.peers.descent import affine, layer, train
from benchmarks.speed.peers.record import read

_STEPS_A_ROUND, _PREDICTION_BATCH = 20, 32


def transform(record, modes):
    """(2 × mode, node). For so few modes a matrix beats an FFT. Grids that are not periodic are padded."""
    ranges = [range(1 - modes, modes)] * (len(record.grid) - 1) + [range(modes)]
    periods = np.array(record.grid) * (1 if record.periodic else 1.25)
    cells = np.indices(record.grid).reshape(len(periods), -1)
    angles = 2 * np.pi * (np.array(list(product(*ranges))) / periods) @ cells
    return (np.vstack([np.cos(angles), np.sin(angles)]) / periods.prod() ** 0.5).astype("f4")


def operator(weights, waves, inputs):
    """(node, frame, channel) to (node, frame, variable)."""
    hidden = affine(weights["lift"], inputs)
    for (real, imaginary), local in weights["blocks"]:
        cosine, sine = jnp.split(jnp.tensordot(waves, hidden, 1), 2)
        mixed = jnp.concatenate([cosine @ real - sine @ imaginary, cosine @ imaginary + sine @ real])
        hidden = jax.nn.gelu(jnp.tensordot(waves.T, mixed, 1) + affine(local, hidden))
    return affine(weights["out"], jax.nn.gelu(affine(weights["head"], hidden)))


def initial_weights(rng, channels, width, depth, modes, variables):
    def spectral():
        return tuple((rng.normal(size=(2, modes, width, width)) * 0.3 / width**0.5).astype("f4"))

    return {
        "lift": layer(rng, channels, width),
        "blocks": [(spectral(), layer(rng, width, width)) for _ in range(depth)],
        "head": layer(rng, width, 2 * width),
        "out": layer(rng, 2 * width, variables, 0.1),
    }


def fit(task, clock, lags, modes, width, batch, rate, depth=3, periods=(), rounds=None):
    record, rng = read(task), np.random.default_rng(0)
    waves, calendar = transform(record, modes), record.calendar(periods)
    positions = np.indices(record.grid).reshape(len(record.grid), -1).T / record.grid * 2 - 1
    positions = positions[:, : 0 if record.periodic else None].astype("f4")
    level = np.zeros(record.errors.shape[1:])
    if record.interpolation is not None:  # stations at different heights may share a cell
        level = np.nanmean(record.errors, axis=0)
    scale = np.nanstd(record.errors - level)

    def at_sites(weights, data, frames):
        recent = data["values"][jnp.maximum(frames[:, None] - np.array(lags), 0)].transpose(2, 0, 1, 3)
        parts = recent.reshape(*recent.shape[:2], -1), positions[:, None], data["calendar"][frames]
        inputs = jnp.concatenate(
            [jnp.broadcast_to(p, (*recent.shape[:2], p.shape[-1])) for p in parts], axis=2
        )
        found = operator(weights, waves, inputs)
        if record.interpolation is not None:
            found = jnp.tensordot(record.interpolation.astype("f4"), found, 1)
        return found.swapaxes(0, 1)

    def loss(weights, data, frames):
        targets = data["targets"][frames]
        misses = jnp.where(jnp.isnan(targets), 0, at_sites(weights, data, frames) - jnp.nan_to_num(targets))
        return (misses**2).sum() / (~jnp.isnan(targets)).sum()

    def predict(weights, test):
        frame, site = record.wanted[test]
        frames, row = np.unique(frame, return_inverse=True)
        batches = np.resize(frames, (-(-len(frames) // _PREDICTION_BATCH), _PREDICTION_BATCH))
        found = np.concatenate([forward(weights, data, batch) for batch in batches])
        return record.corrected(test, level[site] + scale * found[row, site])

    targets = ((record.errors - level) / scale).astype("f4")
    data = jax.device_put({"values": record.values, "calendar": calendar, "targets": targets})
    channels = len(lags) * record.values.shape[2] + positions.shape[1] + calendar.shape[1]
    start = initial_weights(rng, channels, width, depth, len(waves) // 2, targets.shape[2])
    draw, forward = (
        partial(rng.choice, np.unique(record.observed[0]), (_STEPS_A_ROUND, batch)),
        jax.jit(at_sites),
    )
    for weights in train(loss, start, data, draw, clock, rate, rounds):
        yield partial(predict, weights)
