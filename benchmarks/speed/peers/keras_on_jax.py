"""Keras at its fastest: on JAX, with many steps a call, and without TensorFlow's import."""

import os
import sys

os.environ["KERAS_BACKEND"] = "jax"
sys.modules["tensorflow"] = None
import keras  # noqa: E402
import numpy as np  # noqa: E402

from benchmarks.speed.peers.clock import decayed  # noqa: E402

_STEPS_A_ROUND = 300
keras.utils.set_random_seed(0)


def train(model, inputs, targets, clock, batch, rate, epochs=None, decay=True):
    """Yields at each checkpoint. A round is an epoch, or with no `epochs` some batches drawn at random."""
    rng = np.random.default_rng(0)
    model.compile(keras.optimizers.Adam(rate), "mse", steps_per_execution=100)
    # Whole batches only: a short one would be compiled apart.
    count = len(inputs) // batch * batch if epochs else _STEPS_A_ROUND * batch
    for stretch in clock.stretches(epochs):
        for share in stretch:
            if decay:
                model.optimizer.learning_rate.assign(decayed(rate, share))
            rows = rng.choice(len(inputs), count, replace=not epochs)
            model.fit(inputs[rows], targets[rows], batch, shuffle=False, verbose=0)
        yield


def weights_of(model):
    return [
        [each.value for each in kind] for kind in (model.trainable_variables, model.non_trainable_variables)
    ]


def outputs(model, weights, inputs):
    """For `jax.jit`, which is quicker than `model.predict`."""
    return model.stateless_call(*weights, inputs)[0]
