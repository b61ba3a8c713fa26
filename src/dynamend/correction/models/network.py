"""The local network: one small perceptron for all sites, on a wide stencil and its memory.

It knows neither position nor time, so what it learns at the sensors holds wherever the flow looks alike.
"""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.correction.features.local import Rows
from dynamend.correction.models.pooling import PooledModel, own_bias, positions_of, with_stations
from dynamend.correction.training import PILOT_FOLD, Fitted, Training
from dynamend.effort import by_effort
from dynamend.numerics.network import Layers, forward, initial_layers
from dynamend.numerics.threads import in_threads
from dynamend.store.schema import storable
from dynamend.validation.splits import FOLDS

_INPUTS = 48
_HIDDEN = (48, 48, 48)
_BATCH = 128
_EPOCHS = (15, 60, 180)  # by effort
_CACHED_ROWS = 1000
_STRIDE = 250  # steps in one compiled call
_MOST_STEPS = (1000, 4000, 12_000)  # by effort
_DECAYS = (0.2, 2.0)


@storable("network function")
class NetworkError:
    layers: Layers

    def __call__(self, rows: Rows, positions: Floats) -> Floats:
        flat = rows.wide.reshape(-1, rows.wide.shape[-1])
        parts = np.array_split(flat, 1 + len(flat) // _CACHED_ROWS)
        return np.concatenate([forward(self.layers, part, "silu") for part in parts]).reshape(
            rows.wide.shape[:-1]
        )


@storable("network model")
class NetworkModel(PooledModel):
    reads: ClassVar[tuple[str, ...]] = ("near", "wide")


def fit_network(training: Training) -> Fitted | None:
    wide, error, folds = training.rows.wide, training.sample.error, training.folds
    positions = positions_of(training)
    epochs, most = (by_effort(training.effort, *choices) for choices in (_EPOCHS, _MOST_STEPS))
    steps = _STRIDE * int(np.clip(epochs * len(error) // (_BATCH * _STRIDE), 4, most // _STRIDE))
    trainer = _Trainer(wide, training.weights, steps, training.seed)

    def train(fold: int, decay: float) -> NetworkError:
        trains = folds.trains(fold)
        return NetworkError(
            trainer.train(error - own_bias(training, trains), np.flatnonzero(trains), decay, fold)
        )

    # The products are too small for the compiler to share out, so the fits run side by side.
    pilots = in_threads(partial(train, PILOT_FOLD), _DECAYS)
    held_out = folds.tuning == PILOT_FOLD
    left, rows = error - own_bias(training, folds.trains(PILOT_FOLD)), training.rows.take(held_out)
    weights = training.weights[held_out]
    misses = [np.mean(weights * (model(rows, positions[held_out]) - left[held_out]) ** 2) for model in pilots]
    if min(misses) > training.rival:
        return None
    best = int(np.argmin(misses))
    models = in_threads(
        lambda k: pilots[best] if k == PILOT_FOLD else train(k, _DECAYS[best]), range(FOLDS + 1)
    )
    shared = np.array(in_threads(lambda model: model(training.rows, positions), models))
    return with_stations(training, models, shared, f"{steps} steps of {_BATCH} rows", NetworkModel)


class _Trainer:
    def __init__(self, wide: Floats, weights: Floats, steps: int, seed: int) -> None:
        """Inputs are nearly whitened: neighbours are so alike that only their small differences tell."""
        self.steps, self.seed = steps, seed
        self.centre = wide.mean(axis=0)
        centred = wide - self.centre
        values, vectors = np.linalg.eigh((centred.T @ centred).astype(float) / len(wide))
        values, vectors = values[::-1][:_INPUTS].clip(0), vectors[:, ::-1][:, :_INPUTS]
        self.whitener = np.zeros((wide.shape[1], _INPUTS), np.float32)
        self.whitener[:, : len(values)] = vectors / np.sqrt(values + 3e-4 * values[0] + 1e-30)
        # Padded to few shapes, so that one compilation serves every fit.
        self.table = np.zeros((max(2**16, 2 ** int(np.ceil(np.log2(len(wide))))), _INPUTS), np.float32)
        self.table[: len(wide)] = centred @ self.whitener
        self.weights = np.zeros(len(self.table), np.float32)
        self.weights[: len(wide)] = weights

    def train(self, error: Floats, rows: Ints, decay: float, stream: int) -> Layers:
        import jax

        from dynamend.numerics.adam import adam, cosine_rates, shuffled_batches

        rng = np.random.default_rng([self.seed, stream])
        layers = jax.tree.map(np.float32, initial_layers([_INPUTS, *_HIDDEN, 1], rng, last_scale=0.1))
        batches, rates = shuffled_batches(rows, _BATCH, self.steps, rng), cosine_rates(8e-3, self.steps)
        scale = np.float32(np.std(error[rows] * np.sqrt(self.weights[rows])) or 1)
        targets = np.zeros(len(self.table), np.float32)
        mean = error[rows].mean()
        targets[: len(error)] = (error - mean) / scale
        table, state = (self.table, targets, self.weights), None
        for start in range(0, self.steps, _STRIDE):
            some = slice(start, start + _STRIDE)
            layers, state, _ = adam(_loss, layers, table, batches[some], rates[some], decay, state=state)
        (first, first_bias), *middle, (last, last_bias) = layers
        first = self.whitener @ first
        return [
            (first, first_bias - self.centre @ first),
            *middle,
            (scale * last, scale * last_bias.astype(float) + mean),
        ]


def _loss(layers: Layers, table: Any, rows: Any) -> Any:
    inputs, targets, weights = table
    return (weights[rows] * (forward(layers, inputs[rows], "silu")[:, 0] - targets[rows]) ** 2).mean()
