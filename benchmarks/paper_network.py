"""Check the paper's cavity network against Keras with the same weights, then time both.

Needs the `peers` extra. Keras picks its backend at import, so run it once for each:

    KERAS_BACKEND=tensorflow python benchmarks/paper_network.py
    KERAS_BACKEND=jax python benchmarks/paper_network.py
"""

import json
import timeit
from functools import partial

import jax
import keras
import numpy as np

import dynamend as dm
from dynamend.baselines import paper, paper_network
from dynamend.baselines.cubes import cube_sites
from dynamend.core.matching import match
from dynamend.io.read.problem import gather
from dynamend.numerics.adam import adam
from dynamend.numerics.threads import in_threads

BATCH, STEPS, REPEATS = 64, 1000, 3


def in_keras_order(weights):
    return [array for stage in ("dense", "lstm", "head") for layer in weights[stage] for array in layer]


def keras_twin(weights, unroll):
    layers = [keras.Input((3, len(weights["dense"][0][0])))]
    layers += [keras.layers.Dense(len(bias), "relu") for _, bias in weights["dense"]]
    for depth, (_, recurrent, _) in enumerate(weights["lstm"], start=1):
        layers.append(keras.layers.LSTM(len(recurrent), return_sequences=depth < 3, unroll=unroll))
    layers += [keras.layers.Dense(10, "relu"), keras.layers.Dense(2)]
    model = keras.Sequential(layers)
    model.set_weights(in_keras_order(weights))
    return model


def check(weights, data):
    """Gradients are read off one step of plain descent, which works on every backend."""
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda array: array + rng.normal(0, 0.05, array.shape).astype("f4"), weights)
    samples = rng.choice(len(data.targets), BATCH)
    cubes, twin = data.gather(samples), keras_twin(weights, unroll=False)
    outputs = twin.predict(cubes.swapaxes(0, 1), verbose=0)
    output_gap = np.abs(outputs - paper_network.on_cubes(weights, cubes)).max() / np.abs(outputs).max()
    twin.compile(keras.optimizers.SGD(1000.0), "mse")
    twin.train_on_batch(cubes.swapaxes(0, 1), data.targets[samples])
    ours = in_keras_order(jax.grad(paper_network.batch_error)(weights, data, samples))
    gradient_gap = max(
        np.abs((before - after) / 1000 - gradient).max() / np.abs(gradient).max()
        for before, after, gradient in zip(in_keras_order(weights), twin.get_weights(), ours, strict=True)
    )
    print(f"largest relative gap to Keras: outputs {output_gap:.1e}, gradients {gradient_gap:.1e}")
    assert max(output_gap, gradient_gap) < 1e-4


def rate(samples, work):
    """Samples a second, in the quickest of a few calls after the one that compiles."""
    work()
    return samples / min(timeit.repeat(work, number=1, repeat=REPEATS))


def time_ours(model, data, sites):
    batches = np.random.default_rng(0).choice(len(data.targets), (STEPS, BATCH)).astype(np.int32)
    inputs = np.random.default_rng(0).normal(size=(258, len(sites), data.inputs.shape[-1])).astype(np.float32)
    around = cube_sites(sites, model.wet, 3)
    train = partial(adam, paper_network.batch_error, model.weights, data)
    return {
        "dynamend training": rate(batches.size, lambda: train(batches)),
        "dynamend training two at once": rate(2 * batches.size, lambda: in_threads(train, [batches] * 2)),
        "dynamend prediction": rate(
            256 * len(sites), lambda: paper.predict(model.weights, inputs, around, 3)
        ),
    }


def time_keras(weights, data):
    """Keras gets its cubes ready-made. TensorFlow runs as in the paper, and JAX at its fastest."""
    on_jax = keras.backend.backend() == "jax"
    samples = np.random.default_rng(0).choice(len(data.targets), STEPS * BATCH)
    cubes, targets = np.ascontiguousarray(data.gather(samples).swapaxes(0, 1)), data.targets[samples]
    twin = keras_twin(weights, unroll=on_jax)
    twin.compile("adam", "mse", steps_per_execution=100 if on_jax else 1)
    training = rate(len(cubes), lambda: twin.fit(cubes, targets, BATCH, verbose=0))
    twin.compile("adam", "mse")
    rates = [
        rate(len(cubes), partial(twin.predict, cubes, size, verbose=0)) for size in (1000, 2000, 4000, 16000)
    ]
    return {"keras training": training, "keras prediction": max(rates)}


if __name__ == "__main__":
    case = dm.generate("cavity")
    problem = gather(case.simulation, case.observations, forcing=case.forcing)
    matches = {name: match(problem.fields[name], found) for name, found in problem.observations.items()}
    model, data = paper.prepare(problem.fields, matches, paper.PaperSettings(), seed=0)
    check(model.weights, data)
    print(json.dumps(time_ours(model, data, problem.fields["u"].sites) | time_keras(model.weights, data)))
