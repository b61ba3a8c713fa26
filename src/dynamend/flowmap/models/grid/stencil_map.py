"""A step of a field as a polynomial of each cell's neighbours, refined in stages."""

from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.models.grid.patches import Patches
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.store.schema import storable


@storable("stencil stage")
class StencilStage:
    """Features are 1, the patch, and products of its leading components: `ranks[0]` of them in pairs,
    and perhaps `ranks[1]` in threes and `ranks[2]` in fours.

    `shared` (feature, variable) serves the ordinary cells. The others have their `own` (cell, feature,
    variable) weights, for as many of the first features as their data could settle.
    """

    components: Floats
    ranks: tuple[int, ...]
    shared: Floats
    own: Floats

    def features(self, patch: Any, count: int) -> Any:
        """The first `count`, as (feature, sample), from (read, sample)."""
        xp = patch.__array_namespace__()
        blocks, leading = [xp.ones_like(patch[:1]), patch[: count - 1]], self.components @ patch
        for degree, rank in enumerate(self.ranks, start=2):
            if (wanted := count - sum(len(block) for block in blocks)) > 0:
                left, right = _halves(leading[:rank], degree)
                rows, columns = _pairings(rank, degree)[:, :wanted]
                blocks.append(left[rows] * right[columns])
        return xp.concatenate(blocks)

    def __call__(self, sources: Any, reads: Ints, order: Ints) -> Any:
        """The increments (variable × cell, batch), from the (source, batch) values that `reads` index."""
        xp, batch, ordinary = sources.__array_namespace__(), sources.shape[1], len(order) - len(self.own)
        parts = []
        if ordinary:
            patch = sources[reads[:, :ordinary]].reshape(len(reads), -1)
            parts.append(self._shared_law(patch).reshape(-1, ordinary, batch))
        if len(self.own):
            features = self.features(sources[reads[:, ordinary:]].reshape(len(reads), -1), self.own.shape[1])
            by_cell = features.reshape(-1, len(self.own), batch).swapaxes(0, 1)
            parts.append((self.own.swapaxes(1, 2) @ by_cell).swapaxes(0, 1))
        return xp.concatenate(parts, axis=1)[:, np.argsort(order)].reshape(-1, batch)

    def _shared_law(self, patch: Any) -> Any:
        """`shared.T @ features`, as bilinear forms, which never build the many products."""
        value = self.shared[:1].T + self.shared[1 : 1 + len(patch)].T @ patch
        leading = self.components @ patch
        for degree, (rank, form) in enumerate(zip(self.ranks, self._forms, strict=True), start=2):
            left, right = _halves(leading[:rank], degree)
            value = value + ((form @ left).reshape(-1, *right.shape) * right).sum(axis=1)
        return value

    @cached_property
    def _forms(self) -> list[Floats]:
        """For each degree, the shared weights as (variable × right half, left half)."""
        forms, first = [], 1 + self.components.shape[1]
        for degree, rank in enumerate(self.ranks, start=2):
            rows, columns = _pairings(rank, degree)
            form = np.zeros((self.shared.shape[1], columns.max() + 1, rows.max() + 1))
            form[:, columns, rows] = self.shared[first : (first := first + len(rows))].T
            forms.append(form.reshape(-1, form.shape[2]))
        return forms


def product_count(ranks: tuple[int, ...]) -> int:
    return sum(_pairings(rank, degree).shape[1] for degree, rank in enumerate(ranks, start=2))


def _halves(factors: Any, degree: int) -> tuple[Any, Any]:
    """Each product of 2, 3 or 4 factors is a row of the first times a row of the second."""
    if degree == 2:
        return factors, factors
    first, second = _pairings(len(factors), 2)
    pairs = factors[first] * factors[second]
    return pairs, pairs if degree == 4 else factors


@cache
def _pairings(rank: int, degree: int) -> Ints:
    """(2, product): which rows of the halves make each product."""
    rows = {
        pick: row
        for size in (1, 2)
        for row, pick in enumerate(combinations_with_replacement(range(rank), size))
    }
    picks, cut = combinations_with_replacement(range(rank), degree), (degree + 1) // 2
    return np.array([(rows[pick[:cut]], rows[pick[cut:]]) for pick in picks]).T


@storable("stencil map")
class StencilMap(Stepper):
    """The first stage sees the states and inputs, and each later one also the increment found so far.

    Like a Runge-Kutta method, that reaches a high order with few terms. `centre` and `scale` standardise
    a row of states and inputs. There is no ensemble: intervals are the held-out errors by lead and cell.
    """

    patches: Patches
    stages: tuple[StencilStage, ...]
    centre: Floats
    scale: Floats
    mean: Floats
    bounds: Floats
    noise = process_noise = np.zeros(1)

    @property
    def history_rows(self) -> int:
        return 8

    def init(self, history: History) -> Floats:
        return self.init_otherwise(history, np.zeros_like(self.mean))

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        """A gap takes the model's own forecast from the frames before."""
        frames = history.states.swapaxes(0, 1)
        if np.isfinite(frames[-1]).all():
            return frames[-1]
        states = np.broadcast_to(self.mean, frames[0].shape)
        for frame in frames[::-1]:
            states = np.where(np.isnan(frame), states, frame)
        states = states + offset * np.isnan(frames[0])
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
    def arithmetic(self) -> tuple[float, float]:
        return 0, 2.0 * len(self.patches.order) * sum(len(stage.shared) for stage in self.stages)
