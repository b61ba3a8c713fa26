"""The Adam loop, compiled once for a loss and the shapes it is given."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
import optax

from dynamend.arrays import Floats, Ints
from dynamend.numerics.compiling import compiled_products


def shuffled_batches(rows: Ints, size: int, steps: int, rng: np.random.Generator) -> Ints:
    """(step, size) row numbers that run through `rows` in a new order each epoch."""
    epochs = -(-steps * size // len(rows))
    order = np.concatenate([rng.permutation(rows) for _ in range(epochs)])
    return order[: steps * size].reshape(steps, size).astype(np.int32)


def cosine_rates(peak: float, steps: int) -> Floats:
    """A short warm-up, then a cosine decay to nothing."""
    done = (np.arange(steps) + 0.5) / steps
    return peak * np.minimum(done / 0.05, 1) * (1 + np.cos(np.pi * done)) / 2


def adam(
    loss: Callable[[Any, Any, Any], Any],
    parameters: Any,
    data: Any,
    batches: Any,
    rates: Floats | float = 1e-3,
    decay: float = 0.0,
    clip: float | None = None,
    state: Any = None,
) -> tuple[Any, Any, Floats]:
    """Take one step on `loss(parameters, data, batch)` for each batch along the first axis of `batches`.

    `decay` is decoupled weight decay and `clip` bounds the gradient's norm. Returns NumPy parameters, the
    state to go on from, and each step's loss. Pass the same `loss` object again to avoid recompiling.
    """
    steps = len(jax.tree.leaves(batches)[0])
    rates = np.broadcast_to(rates, steps).astype(jax.tree.leaves(parameters)[0].dtype)
    double = rates.dtype == np.float64
    if state is None:
        with jax.enable_x64(double):
            blank = jax.eval_shape(_optimiser(clip).init, parameters)
        state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), blank)
    return _program(loss, clip, double)(parameters, state, data, batches, rates, rates.dtype.type(decay))


@lru_cache(maxsize=4)
def _program(loss: Any, clip: float | None, double: bool) -> Callable[..., Any]:
    return compiled_products(partial(_steps, loss, clip), double)


def _steps(
    loss: Any,
    clip: float | None,
    parameters: Any,
    state: Any,
    data: Any,
    batches: Any,
    rates: Any,
    decay: Any,
) -> tuple[Any, Any, Any]:
    optimiser = _optimiser(clip)

    def step(carry: Any, batch_and_rate: Any) -> tuple[Any, Any]:
        (parameters, state), (batch, rate) = carry, batch_and_rate
        value, gradient = jax.value_and_grad(loss)(parameters, data, batch)
        direction, state = optimiser.update(gradient, state)
        return (jax.tree.map(lambda p, d: p - rate * (d + decay * p), parameters, direction), state), value

    (parameters, state), losses = jax.lax.scan(step, (parameters, state), (batches, rates))
    return parameters, state, losses


def _optimiser(clip: float | None) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip) if clip else optax.identity(), optax.scale_by_adam())
