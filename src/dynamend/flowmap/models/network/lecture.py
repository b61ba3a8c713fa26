"""The network of Kutz's lecture "Learning flow maps with neural networks", as a baseline.

It maps the raw state straight to the next one. What the lecture leaves to Keras follows Keras's defaults:
Glorot weights, single precision, batches of 32 and a learning rate of 0.001.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.flowmap.pairs import Pairs
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.flowmap.task import Candidate, Task
from dynamend.io.names import listed
from dynamend.numerics.network import ACTIVATIONS, Layers, forward, initial_layers
from dynamend.progress import log
from dynamend.store.schema import storable

_WIDTHS, _ACTIVATIONS, _EPOCHS, _BATCH = (10, 10), ("sigmoid", "relu"), 1000, 32
_STEPS_AT_ONCE = 100_000


@storable("lecture network")
class LectureNetwork(Stepper):
    layers: Layers
    activations: tuple[str, ...]
    mean: Floats
    bounds: Floats
    noise: Floats
    process_noise: Floats

    def init(self, history: History) -> Floats:
        return self.init_otherwise(history, np.zeros_like(self.mean))

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        """The last row, with the network's own forecast where a state is missing."""
        states = np.where(np.isnan(history.states[:, 0]), self.mean + offset, history.states[:, 0])
        for number, row in enumerate(history.states.swapaxes(0, 1)[1:]):
            states = np.where(np.isnan(row), self.step(states, history.drive(number)), row)
        return states

    def step(self, hidden: Any, drive: Drive) -> Any:
        xp = hidden.__array_namespace__()
        return xp.clip(
            forward(self.layers, xp.concatenate([hidden, drive.before], axis=1), self.activations),
            *self.bounds,
        )


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("lecture")
    data, settings = task.train, task.settings
    widths = settings.widths or _WIDTHS
    activations = _activations(settings.activations, len(widths))
    pairs = Pairs.of(data, len(data))
    if not len(pairs):
        raise InputError(
            "no two complete rows follow one another, which --method lecture needs. Use --method field."
        )
    before, after = np.hstack([pairs.before, pairs.drive.before]), pairs.after
    sizes, rng = [before.shape[1], *widths, after.shape[1]], np.random.default_rng(settings.seed)
    layers = _trained(initial_layers(sizes, rng), activations, before, after, settings.epochs or _EPOCHS, rng)
    process_noise = np.sqrt(((forward(layers, before, activations) - after) ** 2).mean(axis=0))
    network = LectureNetwork(
        layers,
        activations,
        before.mean(axis=0)[: sizes[-1]],
        data.schema.bounds,
        0 * process_noise,
        process_noise,
    )
    yield Candidate(f"the lecture's network ({'-'.join(map(str, sizes))})", network)


def _activations(given: tuple[str, ...] | None, layers: int) -> tuple[str, ...]:
    names = given or (_ACTIVATIONS + _ACTIVATIONS[-1:] * layers)[:layers]
    if unknown := [name for name in names if name not in ACTIVATIONS]:
        raise InputError(f"--activations: there is no {unknown[0]!r}. Choose from: {listed(ACTIVATIONS)}.")
    if len(names) == layers + 1 and names[-1] == "linear":
        return names[:-1]
    if len(names) not in (1, layers):
        raise InputError(
            f"--activations names {len(names)} for {layers} hidden layers. Give one, or one for each."
        )
    return names * (layers // len(names))


def _trained(
    layers: Layers,
    activations: tuple[str, ...],
    before: Floats,
    after: Floats,
    epochs: int,
    rng: np.random.Generator,
) -> Layers:
    from dynamend.numerics.adam import adam, shuffled_batches

    def loss(layers: Layers, pairs: Any, rows: Any) -> Any:
        return ((forward(layers, pairs[0][rows], activations) - pairs[1][rows]) ** 2).mean()

    pairs, state = (before.astype(np.float32), after.astype(np.float32)), None
    layers = [(weights.astype(np.float32), bias.astype(np.float32)) for weights, bias in layers]
    total = epochs * -(-len(before) // _BATCH)
    rounds = -(-total // _STEPS_AT_ONCE)
    for done in range(1, rounds + 1):
        batches = shuffled_batches(np.arange(len(before)), _BATCH, -(-total // rounds), rng)
        layers, state, losses = adam(loss, layers, pairs, batches, state=state)
        log.info(f"  epoch {epochs * done // rounds}: mean squared error {losses[-1000:].mean():.3g}")
    return [(weights.astype(float), bias.astype(float)) for weights, bias in layers]
