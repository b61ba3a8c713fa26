"""A step of a field as a polynomial of each cell's neighbours, refined in stages."""

from typing import Any, ClassVar

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.gridded.patches import Patches
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.numerics.basis import monomials, term_count
from dynamend.storable import storable


@storable
class Stage:
    """Features are 1, the patch, and products of its leading components: `ranks[0]` of them in pairs,
    `ranks[1]` in threes, and so on.

    `shared` (feature, variable) serves the ordinary cells. The others have their `own` (cell, feature,
    variable) weights, for as many of the first features as their data could settle.
    """

    components: Floats
    ranks: tuple[int, ...]
    shared: Floats
    own: Floats

    def features(self, patch: Any) -> Any:
        """(feature, sample) from (read, sample)."""
        xp = patch.__array_namespace__()
        blocks, leading = [xp.ones_like(patch[:1]), patch], self.components @ patch
        for degree, rank in enumerate(self.ranks, start=2):
            blocks.append(monomials(leading[:rank].T, degree).T[term_count(rank, degree - 1) :])
        return xp.concatenate(blocks)

    def __call__(self, sources: Any, reads: Ints, order: Ints) -> Any:
        """The increments (variable × cell, batch), from the (source, batch) values that `reads` index."""
        xp, batch, ordinary = sources.__array_namespace__(), sources.shape[1], len(order) - len(self.own)
        parts = []
        if ordinary:
            features = self.features(sources[reads[:, :ordinary]].reshape(len(reads), -1))
            parts.append((self.shared.T @ features).reshape(-1, ordinary, batch))
        if len(self.own):
            features = self.features(sources[reads[:, ordinary:]].reshape(len(reads), -1))[
                : self.own.shape[1]
            ]
            by_cell = features.reshape(-1, len(self.own), batch).swapaxes(0, 1)
            parts.append((self.own.swapaxes(1, 2) @ by_cell).swapaxes(0, 1))
        return xp.concatenate(parts, axis=1)[:, np.argsort(order)].reshape(-1, batch)


@storable
class StencilMap(Stepper):
    """The first stage sees the states and inputs, and each later one also the increment found so far.

    Like a Runge-Kutta method, that reaches a high order with few terms. `centre` and `scale` standardise
    a row of states and inputs. There is no ensemble: intervals are the held-out errors by lead and cell.
    """

    patches: Patches
    stages: tuple[Stage, ...]
    centre: Floats
    scale: Floats
    mean: Floats
    bounds: Floats
    noise = wobble = np.zeros(1)
    history_rows: ClassVar[int] = 8

    def start(self, history: History) -> Floats:
        """A gap takes the model's own forecast from the frames before."""
        frames = history.states.swapaxes(0, 1)
        if np.isfinite(frames[-1]).all():
            return frames[-1]
        states = np.broadcast_to(self.mean, frames[0].shape)
        for frame in frames[::-1]:
            states = np.where(np.isnan(frame), states, frame)
        for number, frame in enumerate(frames[1:]):
            states = np.where(np.isnan(frame), self.step(states, history.drive(number)), frame)
        return states

    def step(self, hidden: Any, drive: Drive) -> Any:
        known, increments = self.standardised(hidden, drive.before, drive.after), None
        for stage in self.stages:
            increments = stage(*self.sources(known, increments), self.patches.order)
        assert increments is not None
        return hidden.__array_namespace__().clip(
            hidden + increments.T * self.scale[: len(self.mean)], *self.bounds
        )

    def standardised(self, states: Any, before: Any, after: Any) -> Any:
        """(source, batch): the states, the inputs, and the inputs' change over the step."""
        xp = states.__array_namespace__()
        levels = (xp.concatenate([states, before], axis=1) - self.centre) / self.scale
        return xp.concatenate([levels, (after - before) / self.scale[len(self.mean) :]], axis=1).T

    def sources(self, known: Any, increments: Any) -> tuple[Any, Ints]:
        """What a stage reads, and where."""
        xp = known.__array_namespace__()
        if increments is None:
            return xp.concatenate([known, xp.zeros_like(known[:1])]), self.patches.first[0]
        return xp.concatenate([known, increments, xp.zeros_like(known[:1])]), self.patches.later[0]

    @property
    def effort(self) -> tuple[float, float]:
        return 0, 6.0 * len(self.patches.order) * sum(len(stage.shared) for stage in self.stages)
