"""A small residual convolutional network as a term of a field's step."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.stepper import Drive
from dynamend.numerics.network import ACTIVATIONS, Layers
from dynamend.store.schema import storable

DILATIONS = (1, 2, 4, 1)
_SHORE = 3  # cells


def kernel_offsets(channels: Channels) -> Ints:
    """(offset, axis): 5 cells on a line, 9 in a plane, and 7 in a volume."""
    lattice = channels.lattice
    reach = 2 if len(lattice.axes) == 1 else 1
    ranges = [range(-reach, reach + 1) if axis in lattice.axes else [0] for axis in range(len(lattice.shape))]
    box = np.array(list(product(*ranges)))
    return box if len(lattice.axes) < 3 else box[np.abs(box).sum(axis=1) <= 1]


@storable("convolution term")
class ConvolutionTerm:
    """It reads the step so far, its increment over `pace`, the inputs, the distance to the shore, and `static` maps.

    `layers` are one convolution for each of the `DILATIONS`, and a linear read-out, in units of `size`.
    """

    channels: Channels
    pace: Floats
    size: Floats
    static: Floats
    layers: Layers

    @cached_property
    def _reads(self) -> list[Ints]:
        offsets = kernel_offsets(self.channels)
        return [self.channels.lattice.shifted(dilation * offsets) for dilation in DILATIONS]

    @cached_property
    def _shore(self) -> Floats:
        return 1 - self.channels.lattice.shore_distance(_SHORE)[None] / _SHORE

    def read(self, states: Any, solved: Any, drive: Drive, static: Any) -> Any:
        """(batch, site, channel)."""
        xp, channels = states.__array_namespace__(), self.channels
        start, end = channels.states(states), channels.states(solved)
        maps = xp.concatenate([static, self._shore])
        parts = [
            end,
            (end - start) / self.pace[:, None, None],
            channels.inputs(drive.before),
            channels.inputs(drive.after),
            xp.broadcast_to(maps[:, None], (len(maps), *end.shape[1:])),
        ]
        return xp.concatenate(parts).transpose(1, 2, 0)

    def __call__(self, states: Any, solved: Any, drive: Drive) -> Any:
        return self.with_weights((self.static, self.layers), states, solved, drive)

    def with_weights(self, weights: tuple[Any, Layers], states: Any, solved: Any, drive: Drive) -> Any:
        (static, layers), xp = weights, states.__array_namespace__()
        values = self.read(states, solved, drive, static)
        batch, sites = values.shape[:2]
        for number, ((kernel, bias), reads) in enumerate(zip(layers, self._reads, strict=False)):
            patches = xp.take(values, reads, axis=1).reshape(batch * sites, -1)
            new = ACTIVATIONS["silu"](xp, patches @ kernel + bias).reshape(batch, sites, -1)
            values = values + new if number else new
        kernel, bias = layers[-1]
        found = (values.reshape(batch * sites, -1) @ kernel + bias) * self.size
        return self.channels.rows(found.T.reshape(-1, batch, sites))

    def __str__(self) -> str:
        return "a convolutional network"

    @property
    def flops(self) -> float:
        return 0.5 * self.channels.lattice.size * sum(kernel.size for kernel, _ in self.layers)
