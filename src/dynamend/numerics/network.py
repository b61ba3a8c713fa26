"""A multilayer perceptron as a list of (weights, bias), for NumPy and JAX arrays alike."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dynamend.arrays import Floats

type Layers = list[tuple[Any, Any]]

# Each takes the array namespace, so that applying a saved model need not import JAX.
ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda xp, x: x,
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.maximum(x, 0),
    "sigmoid": lambda xp, x: 0.5 + 0.5 * xp.tanh(0.5 * x),
    "silu": lambda xp, x: 0.5 * x * (1 + xp.tanh(0.5 * x)),
}


def initial_layers(widths: Sequence[int], rng: np.random.Generator, last_scale: float = 1.0) -> Layers:
    """Glorot-uniform weights and zero biases. A small `last_scale` starts the output near zero."""
    layers = [
        (rng.uniform(-1, 1, (fan_in, fan_out)) * np.sqrt(6 / (fan_in + fan_out)), np.zeros(fan_out))
        for fan_in, fan_out in pairwise(widths)
    ]
    return [*layers[:-1], (layers[-1][0] * last_scale, layers[-1][1])]


def orthonormal(rows: int, columns: int, rng: np.random.Generator) -> Floats:
    """Orthonormal columns, with every direction equally likely."""
    basis, upper = np.linalg.qr(rng.normal(size=(rows, columns)))
    return np.asarray(basis * np.sign(np.diag(upper)))


def forward(layers: Layers, x: Any, activations: str | Sequence[str] = "tanh") -> Any:
    """One activation for all hidden layers, or one for each. The last layer is linear."""
    names = [activations] * (len(layers) - 1) if isinstance(activations, str) else activations
    for (weights, bias), name in zip(layers[:-1], names, strict=True):
        x = x @ weights + bias
        x = ACTIVATIONS[name](x.__array_namespace__(), x)
    weights, bias = layers[-1]
    return x @ weights + bias
