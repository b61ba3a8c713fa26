"""A Gaussian copula: how errors go together in time, in space and between variables."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.sites import Sites
from dynamend.predictive.noise import Lattice, on_rows, on_tile, scrambled
from dynamend.store.schema import storable


@storable("error correlation")
class Correlation:
    """ρ(lag, distance) = Σ weights · exp(-(lag / spans)² - (distance / reaches)²).

    `weights` are (regime, term), and sum to 1 in each regime: at a station, between stations, and between stations
    whose readings of the time were used. An infinite span or reach is shared by all times or places.
    """

    spans: Floats
    reaches: Floats
    weights: Floats


@storable("copula")
class Copula:
    """A variable's normal score is Σ mixing · noise, over independent noises with these `names` and `correlations`."""

    names: list[str]
    mixing: Floats
    correlations: list[Correlation]


def coordinates_of(places: Sites) -> Floats:
    """Stations that have only names are set far apart on a line."""
    if places.axes:
        return np.nan_to_num(places.embedded)
    numbers = [zlib.crc32(name.encode()) for name in places.names] or range(len(places))
    return 4.0 * np.array(numbers)[:, None]


@dataclass(frozen=True)
class Scores:
    """Draws of a copula at a set of places. They depend on the `seed`, the time and the position alone."""

    copula: Copula
    coordinates: Floats
    seed: int
    samples: int

    @cached_property
    def _lattices(self) -> dict[float, Lattice]:
        reaches = {reach for each in self.copula.correlations for reach in each.reaches.tolist()}
        return {reach: _lattice(self.coordinates, reach) for reach in reaches}

    def __call__(self, times: Floats, place: Ints | None, regimes: Sequence[Floats | float]) -> Floats:
        """(sample, row), or without a `place` for each row (sample, time, place). `regimes` sum to 1."""
        copula = self.copula
        total = np.zeros((len(times), *([len(self.coordinates)] if place is None else []), self.samples))
        for name, share, correlation in zip(copula.names, copula.mixing, copula.correlations, strict=True):
            for term, (span, reach) in enumerate(zip(correlation.spans, correlation.reaches, strict=True)):
                weight = sum(
                    w * regime for w, regime in zip(correlation.weights[:, term], regimes, strict=True)
                )
                if not np.any(weight):
                    continue
                moments, places = _lattice(times[:, None], span), self._lattices[reach]
                key = zlib.crc32(f"{self.seed} {name} {term}".encode())
                streams = scrambled(np.arange(self.samples, dtype=np.uint64) + np.uint64(key << 32))
                noise = (
                    on_tile(moments, places, streams)
                    if place is None
                    else on_rows(moments, places, place, streams)
                )
                total += share * np.sqrt(weight)[..., None] * noise
        return np.moveaxis(total, -1, 0)


def _lattice(coordinates: Floats, step: float) -> Lattice:
    return Lattice.around(coordinates / step if np.isfinite(step) else coordinates[:, :0])
