"""A state-space model's free run along a stretch of rows, and its derivatives, compiled by JAX.

`arrays` are those of a `Dynamics`. The state begins anew at each row that is one of the `starts`. Only the
first `rows` are worked out; the rest is padding, so that every length shares one compilation.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dynamend.flowmap.models.state_space.dynamics import Dynamics, Response
from dynamend.numerics.compiling import compiled_loop


@compiled_loop
def run(arrays: Any, weights: Any, resets: Any, starts: Any, inputs: Any, rows: Any) -> Any:
    """Each row's state and outputs, side by side."""
    model = Dynamics(*arrays).with_weights(weights)

    def advance(state: Any, row: Any) -> tuple[Any, Any]:
        reset, start, drive = row
        state = jnp.where(start, reset, state)
        here = Response(model, state[None], drive[None])
        return here.after[0], jnp.concatenate([state, here.outputs[0]])

    return _scan(advance, resets[0], (resets, starts, inputs), rows, (model.outer.shape[1],))


@compiled_loop
def slopes(arrays: Any, weights: Any, states: Any, starts: Any, inputs: Any, counted: Any, rows: Any) -> Any:
    """(row × output, weight + order): each output's slope to the weights and to its own segment's start.

    The slope of a response to a weight is a constant (`reach`) times a number of the row (`push`). Using that
    is 9 to 17 times as fast as `jax.jacfwd` of the run.
    """
    model, order, size = Dynamics(*arrays).with_weights(weights), states.shape[1], len(weights)
    width, (count, responses) = len(model.inner), model.outer.shape
    here = Response(model, states, inputs)
    _, step_slopes, passed = here.step_slopes()
    to_states = jnp.concatenate([step_slopes, here.output_slopes()], axis=1)
    gains = jnp.concatenate([passed * model.rate, jnp.ones(counted.shape)], axis=1)
    from_units, fresh = model.outer[width:].T, np.eye(order, size + order, size)
    reach = jnp.hstack(
        [jnp.tile(from_units, width), np.tile(np.eye(responses), count), np.zeros((responses, order))]
    )

    def advance(carried: Any, row: Any) -> tuple[Any, Any]:
        start, features, unit_slopes, to_state, gain, counts = row
        push = [
            (features[:width, None] * unit_slopes).ravel(),
            jnp.repeat(features, responses),
            np.zeros(order),
        ]
        # Else these are fused into the sum below, and worked out again for each of its elements.
        pushes = jax.lax.optimization_barrier(jnp.concatenate(push))
        carried = jnp.where(start, fresh, carried)
        total = reach * pushes * gain[:, None] + sum(
            to_state[:, k : k + 1] * carried[k] for k in range(order)
        )
        return total[:order], jnp.where(counts[:, None], total[order:], 0)

    along = starts, here.features, here.unit_slopes(), to_states, gains, counted
    return _scan(advance, fresh, along, rows, (responses - order, size + order)).reshape(counted.size, -1)


def _scan(advance: Any, carried: Any, along: tuple[Any, ...], rows: Any, shape: tuple[int, ...]) -> Any:
    """What `jax.lax.scan` stacks, for the first `rows` only."""

    def body(index: Any, state: Any) -> Any:
        row = (jax.lax.dynamic_index_in_dim(a, index, 0, False, allow_negative_indices=False) for a in along)
        carried, value = advance(state[0], tuple(row))
        return carried, jax.lax.dynamic_update_index_in_dim(
            state[1], value, index, 0, allow_negative_indices=False
        )

    return jax.lax.fori_loop(0, rows, body, (carried, jnp.zeros((len(along[0]), *shape))))[1]
