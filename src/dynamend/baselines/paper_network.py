"""The network of "Bridging the Gap": dense layers on each time slice, an LSTM stack, and a dense head.

Weights have Keras's layout and starting values. The network is cut in two, because `encode` depends on one
slice only, and so serves every cube that holds the slice.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dynamend.numerics.compiling import compiled_products
from dynamend.numerics.network import ACTIVATIONS, forward, initial_layers, orthonormal

Weights = dict[str, list[tuple[Any, ...]]]


def initial_weights(
    inputs: int, dense: Sequence[int], lstm: Sequence[int], head: Sequence[int], rng: np.random.Generator
) -> Weights:
    """`head` ends with the number of outputs. An LSTM layer's gates are input, forget, cell and output."""
    cells = []
    for fan_in, width in pairwise([dense[-1], *lstm]):
        ((kernel, bias),) = initial_layers([fan_in, 4 * width], rng)
        bias[width : 2 * width] = 1
        cells.append((kernel, orthonormal(4 * width, width, rng).T, bias))
    layers = {
        "dense": initial_layers([inputs, *dense], rng),
        "lstm": cells,
        "head": initial_layers([lstm[-1], *head], rng),
    }
    return jax.tree.map(lambda array: np.ascontiguousarray(array, np.float32), layers)


def encode(weights: Weights, slices: Any) -> Any:
    """What each slice adds to the gates of the first LSTM layer."""
    kernel, _, bias = weights["lstm"][0]
    return forward([*weights["dense"], (kernel, bias)], slices, "relu")


def decode(weights: Weights, steps: Sequence[Any]) -> Any:
    """The output for encoded slices, the oldest first."""
    hidden = _lstm(weights["lstm"][0][1], steps)
    for kernel, recurrent, bias in weights["lstm"][1:]:
        hidden = _lstm(recurrent, jnp.split(jnp.concatenate(hidden) @ kernel + bias, len(steps)))
    return forward(weights["head"], hidden[-1], "relu")


def _lstm(recurrent: Any, steps: Sequence[Any]) -> list[Any]:
    """The state starts at zero, so the first step has neither a recurrent term nor anything to forget."""
    sigmoid, hidden, cell = ACTIVATIONS["sigmoid"], list[Any](), None
    for gates in steps:
        enter, keep, new, show = jnp.split(gates + hidden[-1] @ recurrent if hidden else gates, 4, axis=-1)
        added = sigmoid(jnp, enter) * jnp.tanh(new)
        cell = added if cell is None else added + sigmoid(jnp, keep) * cell
        hidden.append(sigmoid(jnp, show) * jnp.tanh(cell))
    return hidden


def on_cubes(weights: Weights, cubes: Any) -> Any:
    """(slice, cube, feature) to (cube, output)."""
    return decode(weights, jnp.split(encode(weights, cubes.reshape(-1, cubes.shape[-1])), len(cubes)))


@cache
def on_series(k: int) -> Callable[[Weights, Any], Any]:
    """(k - 1 + time, site, feature) to (time, site, output). Each slice is encoded once, for k cubes."""
    return compiled_products(partial(_on_series, k))


def _on_series(k: int, weights: Weights, slices: Any) -> Any:
    frames, sites = len(slices) - k + 1, slices.shape[1]
    encoded = encode(weights, slices.reshape(-1, slices.shape[-1]))
    steps = [encoded[lag * sites : (lag + frames) * sites] for lag in range(k)]
    return decode(weights, steps).reshape(frames, sites, -1)


class TrainingCubes(NamedTuple):
    """`inputs` is (frame, site, channel). Sample n has the frames `history[n]` and sites `cubes[cube[n]]`."""

    inputs: Any
    history: Any
    cube: Any
    cubes: Any
    targets: Any

    def gather(self, samples: Any) -> Any:
        frames, sites = self.history[samples].T, self.cubes[self.cube[samples]]
        return self.inputs[frames[:, :, None], sites].reshape(*frames.shape, -1)


def batch_error(weights: Weights, data: TrainingCubes, samples: Any) -> Any:
    """The mean squared error, over the targets that are not NaN."""
    targets = data.targets[samples]
    known = ~jnp.isnan(targets)
    misses = jnp.where(known, on_cubes(weights, data.gather(samples)) - jnp.nan_to_num(targets), 0)
    return (misses**2).sum() / jnp.maximum(known.sum(), 1)
