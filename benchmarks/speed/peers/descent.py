"""Adam for the peers that are written in JAX."""

import jax
import optax

from benchmarks.speed.peers.clock import decayed


def train(loss, weights, data, draw, clock, rate, rounds=None):
    """Yields the weights at each checkpoint. `draw()` gives a round's batches, stacked, for `loss`."""
    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))

    @jax.jit
    def run(weights, state, data, batches, rate):
        def step(carry, batch):
            weights, state = carry
            direction, state = adam.update(jax.grad(loss)(weights, data, batch), state)
            return (jax.tree.map(lambda weight, move: weight - rate * move, weights, direction), state), None

        return jax.lax.scan(step, (weights, state), batches)[0]

    state, data = jax.jit(adam.init)(weights), jax.device_put(data)
    for stretch in clock.stretches(rounds):
        for share in stretch:
            weights, state = jax.block_until_ready(run(weights, state, data, draw(), decayed(rate, share)))
        yield weights


def layer(rng, inputs, outputs, gain=1.0):
    return (gain * rng.normal(size=(inputs, outputs)) / inputs**0.5).astype("f4"), 0 * rng.random(
        outputs, "f4"
    )


def affine(layer, values):
    return values @ layer[0] + layer[1]
