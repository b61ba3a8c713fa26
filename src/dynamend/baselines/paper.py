"""The method of "Bridging the Gap": one network, from space-time cubes to all the corrected variables."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.baselines.cubes import Channels, cube_sites
from dynamend.core.field import Field
from dynamend.core.frames import bracket, spans
from dynamend.core.matching import Matches
from dynamend.core.sites import Sites
from dynamend.core.stencil import Corners
from dynamend.errors import InputError
from dynamend.numerics.device import on_device
from dynamend.numerics.threads import in_threads
from dynamend.progress import log
from dynamend.store.schema import storable

MOST_TRAINING_VALUES = 2**28
_BATCH = 64
_TILE_CUBES, _TILE_FRAMES = 2048, 64


@dataclass(frozen=True)
class PaperSettings:
    """The cube's size and the layers' widths. By default `dense` follows the paper's tables: (32,) along
    one axis, and (32, 64) otherwise. `time` says whether the time is among the coordinates."""

    k: int = 3
    dense: tuple[int, ...] | None = None
    lstm: tuple[int, ...] = (64, 32, 32)
    head: tuple[int, ...] = (10,)
    epochs: int = 50
    time: bool = True

    @classmethod
    def parse(cls, words: Sequence[str]) -> PaperSettings:
        """From words such as "k=5" and "lstm=64,32"."""
        chosen: dict[str, Any] = {}
        for word in words:
            found = re.fullmatch(
                r"(k|epochs|time)=(\d{1,6})|(dense|lstm|head)=(\d{1,4}(?:,\d{1,4})*)", word.replace(" ", "")
            )
            if not found:
                raise InputError(
                    f"--paper {word}: expected k=3, epochs=50, time=0, dense=32,64, lstm=64,32,32 or head=10."
                )
            chosen |= (
                {found[1]: int(found[2])} if found[1] else {found[3]: tuple(map(int, found[4].split(",")))}
            )
        return cls(**chosen)

    def __post_init__(self) -> None:
        if self.k not in range(1, 10, 2):
            raise InputError(f"A cube is centred, so its size must be 1, 3, 5, 7 or 9, not {self.k}.")
        if (
            self.dense == ()
            or not self.lstm
            or min(self.epochs, *self.lstm, *self.head, *self.dense or ()) < 1
        ):
            raise InputError(
                "The paper's network needs an epoch, a dense and an LSTM layer, of width 1 or more."
            )


@storable("paper network")
class PaperModel:
    """`names` are the fields it reads, the first `outputs` of which it corrects; it keeps the `statics`.

    Channel c enters as (value - centre[c]) / scale[c], and output c leaves the other way round, by `level`
    and `spread`.
    """

    names: list[str]
    outputs: int
    statics: dict[str, tuple[Sites, Floats, bool]]
    k: int
    wet: Bools
    centre: Floats
    scale: Floats
    level: Floats
    spread: Floats
    weights: dict[str, Any]

    def reader(self, fields: Mapping[str, Field]) -> Callable[[int, int], Floats]:
        """A function from (start, stop) to the corrected frames, as (time, site, output)."""
        given = {**{name: _static_field(name, *kept) for name, kept in self.statics.items()}, **fields}
        channels = Channels({name: given[name] for name in self.names})
        block = partial(self._block, channels, cube_sites(channels.sites, self.wet, self.k))

        def read(start: int, stop: int) -> Floats:
            parts = spans(stop - start, channels.width // 4)
            return np.concatenate([block(start + first, start + last) for first, last in parts])

        return read

    def corrected(self, fields: Mapping[str, Field], name: str) -> Field:
        read, output = self.reader(fields), self.names.index(name)
        return replace(fields[name], read=lambda start, stop: read(start, stop)[..., output])

    def inputs(self, values: Floats) -> Floats:
        """A missing value enters as the mean."""
        scaled: Any = ((values - self.centre) / self.scale).astype(np.float32)
        scaled[np.isnan(scaled)] = 0
        return scaled

    def _block(self, channels: Channels, around: Ints, start: int, stop: int) -> Floats:
        first = max(start - self.k + 1, 0)
        values = channels.read(first, stop)
        frames = np.arange(start - self.k + 1, stop).clip(0) - first
        outputs = predict(self.weights, self.inputs(values)[frames], around, self.k)
        return np.where(
            np.isnan(values[start - first :, :, : self.outputs]), np.nan, outputs * self.spread + self.level
        )


def _static_field(name: str, sites: Sites, values: Floats, circular: bool) -> Field:
    return Field(name, sites, None, lambda start, stop: values, circular=circular)


@on_device()
def predict(weights: Any, inputs: Floats, around: Ints, k: int) -> Floats:
    """(k - 1 + time, site, channel) to (time, site, output), in tiles that stay in the processor's cache."""
    import jax

    from dynamend.baselines.paper_network import on_series

    frames, sites, weights = len(inputs) - k + 1, len(around), jax.device_put(weights)
    long = min(max(_TILE_FRAMES, _TILE_CUBES // sites), 1 << (frames - 1).bit_length())
    wide = min(_TILE_CUBES // long, sites)
    outputs: Any = np.empty((frames, sites, len(weights["head"][-1][1])), np.float32)

    def fill(corner: tuple[int, int]) -> None:
        frame, site = corner
        # Tiles at the far edges repeat their last row or column, so that all have one shape.
        cubes = around.take(np.arange(site, site + wide), axis=0, mode="clip")
        slices = inputs[frame : frame + long + k - 1].take(cubes, axis=1)
        slices = slices.take(np.arange(long + k - 1), axis=0, mode="clip").reshape(long + k - 1, wide, -1)
        part = outputs[frame : frame + long, site : site + wide]
        part[:] = on_series(k)(weights, slices)[: part.shape[0], : part.shape[1]]

    in_threads(fill, product(range(0, frames, long), range(0, sites, wide)))
    return outputs


def fit_papers(
    fields: Mapping[str, Field], samples: Sequence[Mapping[str, Matches]], settings: PaperSettings, seed: int
) -> list[PaperModel]:
    """A network for each sample, trained side by side. `fields` starts with a sample's variables, in order."""
    trainings = [_epochs(*prepare(fields, matches, settings, seed), seed) for matches in samples]
    for epoch in range(1, settings.epochs + 1):
        models, losses = zip(*in_threads(next, trainings), strict=True)
        log.info("paper: epoch %d of %d, scaled loss %.3g", epoch, settings.epochs, losses[0])
    return list(models)


def _epochs(model: PaperModel, data: Any, seed: int) -> Iterator[tuple[PaperModel, float]]:
    from dynamend.baselines.paper_network import batch_error
    from dynamend.numerics.adam import adam, shuffled_batches

    rng, rows, state = np.random.default_rng([seed, 1]), np.arange(len(data.targets)), None
    while True:
        batches = shuffled_batches(rows, _BATCH, -(-len(rows) // _BATCH), rng)
        weights, state, losses = adam(batch_error, model.weights, data, batches, state=state)
        model = replace(model, weights=weights)
        yield model, losses.mean()


def prepare(
    fields: Mapping[str, Field], matches: Mapping[str, Matches], settings: PaperSettings, seed: int
) -> tuple[PaperModel, Any]:
    """The untrained model, and its `TrainingCubes`."""
    from dynamend.baselines.paper_network import TrainingCubes, initial_weights

    _refuse_unsuited(fields, list(matches))
    channels, k = Channels(fields), settings.k
    first = int(
        bracket(channels.times, np.array([min(m.points.times.min() for m in matches.values())]))[0][0]
    )
    wet = np.isfinite(channels.parts[0].read(first, first + 1)[0])
    wet |= not wet.any()
    frame, site, errors = _at_nodes(channels, wet, matches)
    around = cube_sites(channels.sites, wet, k)
    frames, history = np.unique((frame[:, None] + np.arange(1 - k, 1)).clip(0), return_inverse=True)
    centres, cube = np.unique(site, return_inverse=True)
    sites, cubes = np.unique(around[centres], return_inverse=True)
    values = _gathered(channels, frames, sites)
    targets = errors + values[history[:, -1], np.searchsorted(sites, site), : len(matches)]
    centre, scale = _moments(values.reshape(-1, channels.count))
    # Time is scaled by the whole simulation, or the network would meet wild values after its training period.
    centre[-1], scale[-1] = channels.times.mean(), (np.ptp(channels.times) or 1) if settings.time else np.inf
    level, spread = _moments(targets)
    dense = settings.dense or ((32,) if len(channels.sites.axes) < 2 else (32, 64))
    head, rng = (*settings.head, len(matches)), np.random.default_rng(seed)
    weights = initial_weights(around.shape[1] * channels.count, dense, settings.lstm, head, rng)
    statics = {name: (f.sites, f.read(0, 1), f.circular) for name, f in fields.items() if f.times is None}
    model = PaperModel(list(fields), len(matches), statics, k, wet, centre, scale, level, spread, weights)
    targets = ((targets - level) / spread).astype(np.float32)
    return model, TrainingCubes(model.inputs(values), history, cube, cubes, targets)


def _refuse_unsuited(fields: Mapping[str, Field], variables: list[str]) -> None:
    first = fields[variables[0]]
    for field in (fields[name] for name in variables):
        if field.circular:
            raise InputError(f"{field.name} is a direction, which --method paper cannot correct. Use auto.")
        if not (
            np.array_equal(field.sites.positions, first.sites.positions, equal_nan=True)
            and np.array_equal(np.asarray(field.times), np.asarray(first.times))
        ):
            raise InputError(
                f"--method paper fits one network, but {first.name} and {field.name} have different sites or "
                "times. Correct one at a time, with --var."
            )


def _at_nodes(channels: Channels, wet: Bools, matches: Mapping[str, Matches]) -> tuple[Ints, Ints, Floats]:
    """Frame, site and each variable's error. An error seen between nodes counts for the nearest one."""
    keys = []
    for found in matches.values():
        before, share, _ = bracket(channels.times, found.points.times)
        corners = Corners.of(channels.sites, wet, found.points.places)
        nearest = np.take_along_axis(corners.site, corners.weight.argmax(axis=1)[:, None], axis=1)[:, 0]
        keys.append((before + (share > 0.5)) * len(wet) + nearest[found.points.place])
    nodes = np.unique(np.concatenate(keys))
    errors = np.empty((len(nodes), len(matches)))
    for column, (key, found) in enumerate(zip(keys, matches.values(), strict=True)):
        row = np.searchsorted(nodes, key)
        with np.errstate(invalid="ignore"):
            total = np.bincount(row, found.observed - found.simulated, len(nodes))
            errors[:, column] = total / np.bincount(row, minlength=len(nodes))
    return nodes // len(wet), nodes % len(wet), errors


def _gathered(channels: Channels, frames: Ints, sites: Ints) -> Floats:
    if len(frames) * len(sites) * channels.count > MOST_TRAINING_VALUES:
        raise InputError(
            f"--method paper would hold {len(frames):,} frames of {len(sites):,} sites and "
            f"{channels.count} inputs, and its limit is {MOST_TRAINING_VALUES:,} values. Use fewer "
            "observations or predictors, or --method auto."
        )
    parts = []
    for start, stop in spans(frames[-1] + 1, channels.width):
        if len(wanted := frames[(frames >= start) & (frames < stop)]):
            parts.append(channels.read(wanted[0], wanted[-1] + 1)[np.ix_(wanted - wanted[0], sites)])
    return np.concatenate(parts)


def _moments(columns: Floats) -> tuple[Floats, Floats]:
    masked = np.ma.masked_invalid(columns)
    mean, deviation = masked.mean(axis=0).filled(0), masked.std(axis=0).filled(0)
    return mean, np.where(deviation > 1e-9 * np.abs(mean), deviation, 1.0)
