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
    """One variable. Its `cells` are the sites that ever have a value; a plain series has one."""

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
    variances = np.ma.masked_invalid(rows).var(axis=0).filled(0)
    return by_layer(layers, [np.sqrt(variances[part].mean()) or 1 for _, part in columns(layers)])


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
        """Each cell's; its layer's for a cell that these runs never show."""
        own = np.ma.masked_invalid(self.states).mean(axis=0)
        usual = by_layer(self.layers, [own[part].mean() for _, part in columns(self.layers)])
        return np.where(np.ma.getmaskarray(own), usual, own.data)

    @cached_property
    def filled(self) -> Floats:
        """The states with each gap bridged by a straight line in time."""
        return bridged(self.states, empty=self.mean) if np.isnan(self.states).any() else self.states
