"""Fitting a stencil: linear least squares, stage by stage, steadied by noise on its inputs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.gridded import GriddedTrajectories, by_layer, columns, spreads
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.grid.patches import Patches, on_one_grid, require_one_grid
from dynamend.flowmap.models.grid.rings import rings_of
from dynamend.flowmap.models.grid.stencil_map import StencilMap, StencilStage, product_count
from dynamend.flowmap.pairs import drive_between
from dynamend.flowmap.task import Candidate, Task

_RADII = {1: (2, 6, 12, 24), 2: (1, 2, 3, 4), 3: (1, 2)}
_SHARED_SAMPLES = 30_000
_FEATURE_VALUES = 1.5e8  # computed for one stage
_OWN_FLOPS, _OWN_VALUES = 4e9, 3e7
_BLOCK_SAMPLES = 4096
_FAINT = 1e-7  # of a state's spread


class Design(NamedTuple):
    """`focus` scales the part of the patch that enters products, normally a quarter of its radius.

    `shaking` is the noise put on the training frames, in units of the states' spread.
    """

    rings: tuple[int, ...]
    radius: int
    ranks: tuple[int, ...]
    stages: int
    uniform: bool = True
    focus: float = 1.0
    shaking: float = _FAINT

    def __str__(self) -> str:
        kind = (
            f"{self.stages}-stage polynomial"
            if self.ranks
            else "linear"
            if self.uniform
            else "cell-by-cell linear"
        )
        return f"{kind} stencil of radius {self.radius}"


def worth_trying(task: Task) -> bool:
    data = task.train
    assert isinstance(data, GriddedTrajectories)
    if task.solver or task.good_enough:
        return False
    return on_one_grid(data, exactly=True)


def propose(task: Task) -> Iterator[Candidate]:
    data = task.train
    assert isinstance(data, GriddedTrajectories)
    require_one_grid(data, "stencil", exactly=True)
    rings = rings_of(data)
    small = len(data.layers[0].cells) <= 1000
    families = [
        Design(rings, 0, (20, 10, 5), 3) if small else Design(rings, 0, (12, 8), 2),
        Design(rings, 0, (), 1),
        Design(rings, 0, (), 1, uniform=False),
    ]
    found = sorted((_widest_useful(design, data) for design in families), key=lambda pair: pair[1])
    for design, misfit in found:
        # One step's error is a floor for the forecast's, so a model that starts far behind cannot win.
        if misfit < min(task.errors.values(), default=np.inf):
            design, stepper = _steadied(design, misfit, task)
            wrapping = [axis for axis, ring in zip(data.layers[0].sites.axes, rings, strict=True) if ring]
            name = str(design) + f", periodic in {' and '.join(wrapping)}" * bool(wrapping)
            yield Candidate(name, stepper, partial(_refit, design, _share(task)))


def _share(task: Task) -> float:
    return task.settings.by_effort(0.4, 1, 2)


def _refit(design: Design, share: float, data: Trajectories) -> StencilMap:
    assert isinstance(data, GriddedTrajectories)
    return _fit(design, data, 2 * share)


def _widest_useful(design: Design, data: GriddedTrajectories) -> tuple[Design, float]:
    best = design, np.inf
    for number, radius in enumerate(_RADII[len(data.layers[0].sites.shape)]):
        options = [best[0]._replace(radius=radius)]
        if number == 1 and design.ranks:
            options.append(options[0]._replace(focus=0.5))
        wider = min(
            ((option, _misfit(option, data, share=0.4)) for option in options), key=lambda pair: pair[1]
        )
        if number and not wider[1] < 0.8 * best[1]:
            break
        best = wider
    return best


def _steadied(design: Design, misfit: float, task: Task) -> tuple[Design, StencilMap]:
    """Clean data lack the ripples that an unstable stencil grows. Noise adds them, until it hurts."""
    assert isinstance(task.train, GriddedTrajectories)
    tried: list[tuple[float, Design, StencilMap]] = []
    for shaking in np.clip(misfit, _FAINT, 0.01) * 10.0 ** np.arange(8):
        stepper = _fit(shaken := design._replace(shaking=float(shaking)), task.train, _share(task))
        tried.append((task.judge(stepper), shaken, stepper))
        if shaking > 0.03 or min(error for error, *_ in tried) < min(0.3, 0.9 * tried[-1][0]):
            break
    # Of two that forecast about as well, the steadier is safer in a long run.
    least = min(error for error, *_ in tried)
    return next((shaken, stepper) for error, shaken, stepper in tried[::-1] if error <= 1.2 * least)


def _misfit(design: Design, data: GriddedTrajectories, share: float) -> float:
    """A quick fit's error over one step, on frames later than those that it saw."""
    rows = np.flatnonzero(data.rows_left > 0)
    seen, later = np.split(rows, [len(rows) - max(len(rows) // 6, 1)])
    stepper = _fit(design, data, share, seen)
    later = later[:: -(-len(later) // max(_BLOCK_SAMPLES // len(stepper.patches.order), 4))]
    with np.errstate(all="ignore"):
        misses = (
            stepper.step(data.filled[later], drive_between(data, later, later + 1)) - data.filled[later + 1]
        )
        return float(np.fmin(np.sqrt(np.mean((misses / data.spread) ** 2)), 1e3))


def _fit(design: Design, data: GriddedTrajectories, share: float, rows: Ints | None = None) -> StencilMap:
    """To the steps from `rows`, or from any. `share` scales how many of them are drawn."""
    stepper = _unfitted(design, data)
    patches, rng = stepper.patches, np.random.default_rng(0)
    cells, rows = (
        len(patches.order),
        rng.permutation(np.flatnonzero(data.rows_left > 0) if rows is None else rows),
    )
    terms = len(patches.later[0]) + product_count(design.ranks)
    wanted = max(_SHARED_SAMPLES // cells, 64) if patches.ordinary == cells else 4000
    rows = rows[: int(max(share * min(wanted, _FEATURE_VALUES / cells / terms) / 2, 8))]
    # Opposite noise on two copies of a frame cancels all that it would add but the penalty.
    noise = design.shaking * data.spread * rng.normal(size=(len(rows), len(data.spread)))
    rows, states = np.r_[rows, rows], np.vstack([data.filled[rows] + noise, data.filled[rows] - noise])
    known = stepper.standardised(states, data.inputs[rows], data.inputs[rows + 1])
    targets = ((data.states[rows + 1] - states) / data.spread).T
    increments, stages = None, []
    for number in range(design.stages):
        sources, reads = stepper.sources(known, increments)
        distances = (patches.later if number else patches.first)[1]
        taper = np.exp(-0.5 * (distances / design.focus / max(design.radius / 4, 1)) ** 2)
        stages.append(_stage(sources, reads, taper, targets, patches, design.ranks))
        if number + 1 < design.stages:
            increments = np.hstack(
                [stages[-1](part, reads, patches.order) for part in _blocks(sources, cells)]
            )
    return replace(stepper, stages=tuple(stages))


def _unfitted(design: Design, data: GriddedTrajectories) -> StencilMap:
    layers, usual = data.layers + data.input_layers, np.r_[data.mean, data.inputs.mean(axis=0)]
    centre = by_layer(layers, [usual[part].mean() for _, part in columns(layers)])
    scale = np.r_[data.spread, spreads(data.input_layers, data.inputs)]
    patches = Patches(data.layers, data.input_layers, design.rings, design.radius, design.uniform)
    return StencilMap(patches, (), centre, scale, data.mean, data.schema.bounds)


def _blocks(sources: Floats, cells: int) -> list[Floats]:
    return np.array_split(
        sources, min(-(-sources.shape[1] * cells // _BLOCK_SAMPLES), sources.shape[1]), axis=1
    )


def _stage(
    sources: Floats, reads: Ints, taper: Floats, targets: Floats, patches: Patches, ranks: tuple[int, ...]
) -> StencilStage:
    """`sources` and `targets` have a column for each frame."""
    cells, frames, ordinary = len(patches.order), sources.shape[1], patches.ordinary
    targets = targets.reshape(-1, cells, frames)[:, patches.order]
    count = (ordinary or cells) * frames // 2
    cell, frame = np.divmod(np.random.default_rng(0).permutation(count)[:_SHARED_SAMPLES], frames // 2)
    cell, frame = np.r_[cell, cell], np.r_[frame, frame + frames // 2]
    patch = sources[reads[:, cell], frame]
    components = _components(patch, taper, max(ranks, default=0))
    ranks = tuple(min(rank, len(components)) for rank in ranks)
    shared = np.zeros((1 + len(reads) + product_count(ranks), len(targets)))
    stage = StencilStage(components, ranks, shared, np.empty((0, 0, 0)))
    if ordinary:
        parts = np.array_split(np.arange(len(cell)), -(-len(cell) // _BLOCK_SAMPLES))
        shared[:] = _least_squares(
            (stage.features(patch[:, p], len(shared)), targets[:, cell[p], frame[p]]) for p in parts
        )
    if ordinary == cells:
        return stage
    return replace(stage, own=_own_weights(stage, sources, reads[:, ordinary:], targets[:, ordinary:]))


def _components(patch: Floats, taper: Floats, most: int) -> Floats:
    """(component, read): the main patterns near the centre, each of unit size."""
    weights = taper / np.sqrt(np.sqrt((patch**2).mean(axis=1)) + 1e-300)
    powers, patterns = np.linalg.eigh(patch @ patch.T * np.outer(weights, weights) / patch.shape[1])
    powers = np.maximum(powers, 1e-14 * powers[-1] + 1e-300)
    return (weights[:, None] * patterns / np.sqrt(powers)).T[::-1][:most].copy()


def _own_weights(stage: StencilStage, sources: Floats, reads: Ints, targets: Floats) -> Floats:
    cells, frames = targets.shape[1:]
    width = int(min(len(stage.shared), frames / 6, np.sqrt(min(_OWN_FLOPS / frames, _OWN_VALUES) / cells)))
    width = max(width, min(1 + len(reads), frames // 3))
    weights = []
    for part in np.array_split(np.arange(cells), min(-(-cells * frames // _BLOCK_SAMPLES), cells)):
        features = stage.features(sources[reads[:, part]].reshape(len(reads), -1), width)
        by_cell = features.reshape(width, len(part), frames).swapaxes(0, 1)
        weights.append(_least_squares(iter([(by_cell, targets[:, part].swapaxes(0, 1))])))
    return np.concatenate(weights)


def _least_squares(blocks: Iterator[tuple[Floats, Floats]]) -> Floats:
    """(..., feature, variable) from blocks of (..., feature, sample) and (..., variable, sample)."""
    gram = moments = np.zeros(1)
    for features, targets in blocks:
        seen = np.isfinite(targets).all(axis=-2, keepdims=True)
        features = features if seen.all() else features * seen
        gram, moments = gram + features @ features.mT, moments + features @ np.nan_to_num(targets).mT
    norms = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))[..., None] + 1e-150
    return np.linalg.solve(gram / norms / norms.mT + 1e-13 * np.eye(gram.shape[-1]), moments / norms) / norms
