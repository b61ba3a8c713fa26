"""Trajectories whose states are the cells of one or more fields."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.sites import Sites
from dynamend.core.trajectories import Trajectories
from dynamend.numerics.gaps import bridged
from dynamend.store.schema import storable


@storable("layer")
class Layer:
    """One variable. Its `cells` are the sites that are not land; a plain series has one."""

    name: str
    sites: Sites
    cells: Ints
    units: str | None = None

    def on_sites(self, values: Floats) -> Floats:
        """(..., cell) to (..., site), with NaN on land."""
        if len(self.cells) == len(self.sites):
            return values
        result = np.full((*values.shape[:-1], len(self.sites)), np.nan)
        result[..., self.cells] = values
        return result


def columns(layers: tuple[Layer, ...]) -> Iterator[tuple[Layer, slice]]:
    """Where each layer lies in a row of them all."""
    end = 0
    for layer in layers:
        yield layer, slice(end, end := end + len(layer.cells))


def by_layer(layers: tuple[Layer, ...], values: list[float]) -> Floats:
    """A row that repeats each layer's value for its cells."""
    return np.repeat(np.array(values, float), [len(layer.cells) for layer in layers])


def spreads(layers: tuple[Layer, ...], rows: Floats) -> Floats:
    """Each layer's typical variation in time, for all its cells alike, so that calm cells count little."""
    return by_layer(layers, [np.sqrt(_variance(rows[:, part])) or 1 for _, part in columns(layers)])


def _variance(rows: Floats) -> float:
    """In time, averaged over the cells that have a series. If none has, in space."""
    known = np.isfinite(rows)
    series = known.sum(axis=0) > 1
    if not series.any():
        return float(rows[known].var()) if known.any() else 0.0
    return float(np.nanvar(rows if series.all() else rows[:, series], axis=0).mean())


@storable("gridded trajectories")
class GriddedTrajectories(Trajectories):
    """A row of states, or of inputs, is its layers side by side."""

    layers: tuple[Layer, ...]
    input_layers: tuple[Layer, ...]

    @cached_property
    def spread(self) -> Floats:
        return spreads(self.layers, self.states)

    @cached_property
    def mean(self) -> Floats:
        """Each cell's; its layer's for a cell that these runs show once or never."""
        known = np.isfinite(self.states)
        counts, totals = known.sum(axis=0), self.states.sum(axis=0, where=known)
        usual = [totals[part].sum() / max(counts[part].sum(), 1) for _, part in columns(self.layers)]
        return np.where(counts > 1, totals / counts.clip(1), by_layer(self.layers, usual))

    @cached_property
    def filled(self) -> Floats:
        """The states with each gap bridged by a straight line in time."""
        return bridged(self.states, empty=self.mean) if np.isnan(self.states).any() else self.states
